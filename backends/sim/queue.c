// Submission, the queues' threads, fences and stamps.
#include "queue.h"

#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

sim_queue *sim_queues;

// Locked.
static void release_marker(sim_marker *marker) {
    if (!marker || --marker->references > 0) return;
    pthread_cond_destroy(&marker->reached);
    free(marker);
}

// ---- Life ----

// Locked. A real device takes no CPU from the threads that launch. Where launches have a cost, an
// empty queue therefore lets a few gather, rather than being woken for each.
static void let_work_gather(const sim_queue *queue) {
    const struct timespec nap = {0, SIM_SECOND / 20000};
    if (queue->head || queue->device->launch_cost == 0) return;
    pthread_mutex_unlock(&sim_lock);
    nanosleep(&nap, NULL);
    pthread_mutex_lock(&sim_lock);
}

static void *run_queue(void *argument) {
    sim_queue *queue = argument;
    pthread_mutex_lock(&sim_lock);
    for (;;) {
        let_work_gather(queue);
        while (!queue->head && !queue->is_stopping) pthread_cond_wait(&queue->has_work, &sim_lock);
        sim_job *job = queue->head;
        if (!job) break;
        sim_await_turn(queue);
        sim_execute(queue, job);
        queue->head = job->next;
        if (!queue->head) queue->tail = &queue->head;
        queue->depth -= !job->is_marker;
        sim_end_turn(queue, job);
        release_marker(job->marker);
        free(job);
    }
    pthread_mutex_unlock(&sim_lock);
    return NULL;
}

// Signals such as Ctrl-C belong to the program's own threads; a kernel's faults stay here.
static hr_status start_thread(sim_queue *queue) {
    static const int faults[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL};
    sigset_t blocked, previous;
    sigfillset(&blocked);
    for (size_t i = 0; i < SIM_COUNT_OF(faults); i++) sigdelset(&blocked, faults[i]);
    pthread_sigmask(SIG_SETMASK, &blocked, &previous);
    int error = pthread_create(&queue->thread, NULL, run_queue, queue);
    pthread_sigmask(SIG_SETMASK, &previous, NULL);
    if (!error) return HR_OK;
    return sim_core->fail(HR_ERROR_SYSTEM, "cannot start a thread: %s", strerror(error));
}

hr_status sim_queue_create(void *device, const hr_queue_desc *desc, void **out_queue) {
    sim_queue *queue = malloc(sizeof *queue);
    if (!queue) return sim_no_host_memory();
    *queue = (sim_queue){.device = device,
                         .stream = desc->stream,
                         .priority = desc->priority,
                         .has_work = PTHREAD_COND_INITIALIZER,
                         .tail = &queue->head};
    pthread_mutex_lock(&sim_lock);
    hr_status status = sim_admit(device, SIM_CALL_QUEUE);
    if (status == HR_OK) status = start_thread(queue);
    if (status == HR_OK) {
        queue->next = sim_queues;
        *out_queue = sim_queues = queue;
        queue->device->objects++;
    } else {
        free(queue);
    }
    pthread_mutex_unlock(&sim_lock);
    return status;
}

void sim_queue_destroy(void *handle) {
    sim_queue *queue = handle;
    pthread_mutex_lock(&sim_lock);
    if (queue->depth > 0 && !sim_is_lost(queue->device)) {
        sim_misuse(queue->device, "queue_destroy", "the queue has not drained");
    }
    queue->is_stopping = true;
    pthread_cond_signal(&queue->has_work);
    pthread_mutex_unlock(&sim_lock);
    pthread_join(queue->thread, NULL);

    pthread_mutex_lock(&sim_lock);
    sim_queue **link = &sim_queues;
    while (*link != queue) link = &(*link)->next;
    *link = queue->next;
    queue->device->objects--;
    pthread_mutex_unlock(&sim_lock);
    pthread_cond_destroy(&queue->has_work);
    free(queue);
}

// ---- Submission ----

// The core's command and arguments last only for the call, so the job has its own.
static sim_job *create_job(const hr_command *command) {
    const hr_kernel_info *info = NULL;
    const hr_value *arguments = NULL;
    if (command->kind == HR_COMMAND_LAUNCH) {
        info = command->as.launch.info;
        arguments = command->as.launch.arguments;
    } else if (command->kind == HR_COMMAND_NATIVE) {
        info = command->as.native.info;
        arguments = command->as.native.arguments;
    }
    uint32_t count = info ? info->parameter_count : 0;
    sim_job *job = malloc(sizeof *job + count * sizeof(hr_value));
    if (!job) return NULL;
    *job = (sim_job){.command = *command, .info = info, .argument_count = count};
    for (uint32_t i = 0; i < count; i++) {
        job->arguments[i] = arguments[i];
        if (info->parameters[i].kind <= HR_PARAMETER_INOUT) job->buffer_mask |= (uint64_t)1 << i;
    }
    if (command->kind == HR_COMMAND_WAIT) job->marker = command->as.wait.fence.handle;
    return job;
}

// Locked.
static void append(sim_queue *queue, sim_job *job) {
    if (job->marker) job->marker->references++;
    queue->depth += !job->is_marker;
    *queue->tail = job;
    queue->tail = &job->next;
    pthread_cond_signal(&queue->has_work);
}

// A lost device still takes commands: its calls must run, and its fences will tell of the loss.
hr_status sim_queue_submit(void *handle, const hr_command *command) {
    sim_queue *queue = handle;
    uint64_t start = sim_now();
    sim_job *job = create_job(command);
    if (!job) return sim_no_host_memory();

    pthread_mutex_lock(&sim_lock);
    sim_device *device = queue->device;
    uint64_t cost = device->launch_cost;
    bool is_full = queue->depth >= device->queue_depth && !sim_is_lost(device);
    sim_call call = command->kind == HR_COMMAND_LIMIT ? SIM_CALL_LIMIT : (sim_call)command->kind;
    hr_status status = is_full ? HR_ERROR_QUEUE_FULL : sim_inject(device, call);
    if (status == HR_OK) {
        job->due = sim_draw_due(queue, command);
        append(queue, job);
    } else {
        free(job);
    }
    pthread_mutex_unlock(&sim_lock);

    while (cost > 0 && sim_now() - start < cost) {
        // A driver's own work: it keeps this thread busy, and no other.
    }
    return status;
}

// ---- Fences and stamps ----

static hr_status record_marker(sim_queue *queue, sim_call call, void **out_marker) {
    sim_marker *marker = malloc(sizeof *marker);
    sim_job *job = malloc(sizeof *job);
    pthread_mutex_lock(&sim_lock);
    hr_status status = marker && job ? sim_inject(queue->device, call) : sim_no_host_memory();
    if (status == HR_OK) {
        *marker = (sim_marker){
            .device = queue->device, .references = 1, .reached = PTHREAD_COND_INITIALIZER};
        *job = (sim_job){.is_marker = true, .marker = marker};
        queue->device->objects++;
        append(queue, job);
        *out_marker = marker;
    } else {
        free(marker);
        free(job);
    }
    pthread_mutex_unlock(&sim_lock);
    return status;
}

hr_status sim_fence_record(void *queue, hr_fence *out_fence) {
    *out_fence = (hr_fence){0};
    return record_marker(queue, SIM_CALL_FENCE, &out_fence->handle);
}

hr_status sim_stamp_record(void *queue, void **out_stamp) {
    return record_marker(queue, SIM_CALL_STAMP, out_stamp);
}

void sim_stamp_release(void *stamp) {
    sim_marker *marker = stamp;
    pthread_mutex_lock(&sim_lock);
    marker->device->objects--;
    release_marker(marker);
    pthread_mutex_unlock(&sim_lock);
}

void sim_fence_release(hr_fence fence) { sim_stamp_release(fence.handle); }

// Once told of a loss, the core may free whatever the work so far used. So only a fence that has
// been reached tells of it: no kernel of its queue is running then, and none will start.
hr_status sim_fence_wait(hr_fence fence, uint64_t spin, uint64_t timeout) {
    (void)spin;
    sim_marker *marker = fence.handle;
    pthread_mutex_lock(&sim_lock);
    hr_status status = sim_await_marker(marker, timeout) ? HR_OK : HR_ERROR_TIMEOUT;
    if (marker->found_loss) {
        status = sim_core->fail(HR_ERROR_DEVICE_LOST, "%s", marker->device->loss);
    }
    pthread_mutex_unlock(&sim_lock);
    return status;
}

hr_status sim_fence_query(hr_fence fence, bool *out_reached) {
    hr_status status = sim_fence_wait(fence, 0, 0);
    *out_reached = status == HR_OK;
    return status == HR_ERROR_TIMEOUT ? HR_OK : status;
}

hr_status sim_stamp_elapsed(void *start, void *end, double *out_milliseconds) {
    const sim_marker *first = start, *second = end;
    pthread_mutex_lock(&sim_lock);
    bool are_reached = first->is_reached && second->is_reached;
    *out_milliseconds = (double)(int64_t)(second->time - first->time) * 1e-6;
    pthread_mutex_unlock(&sim_lock);
    return are_reached ? HR_OK : sim_core->fail(HR_ERROR_STATE, "a stamp has not been reached");
}
