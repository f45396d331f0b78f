// Queues: when a job may start, what it does, and how it is submitted.
#include "queue.h"

#include "memory.h"

#include <inttypes.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

// Both a fence and a stamp: it notes that a queue has got to it, and when.
typedef struct sim_marker {
    sim_device *device;
    size_t references;      // the core's, its own job's, and those of waits
    pthread_cond_t reached; // for the queues and hosts that wait for this marker alone
    bool is_reached;
    bool found_loss; // the device was lost by then
    uint64_t time;
} sim_marker;

// A copy of a command, or else a marker's place in its queue.
typedef struct sim_job {
    struct sim_job *next;
    bool is_marker;
    sim_marker *marker; // to reach, or to wait for
    uint64_t due;       // under reordering, when it stops holding back; else 0
    hr_command command;
    const hr_kernel_info *info; // of a launch or a native call
    uint32_t argument_count;    // with the members of its tables, which come last
    hr_value arguments[];       // as given, and then as the host's code gets them
} sim_job;

// Invariant: a job stays at the head of the list until it has ended.
typedef struct sim_queue {
    struct sim_queue *next; // in sim_queues
    sim_device *device;
    hr_stream *stream;
    int priority;
    hr_limit_command limit; // its thread's own; zeros until it reaches the first
    pthread_t thread;
    pthread_cond_t has_work;
    sim_job *head, **tail;
    uint64_t depth;  // jobs that are not markers
    uint64_t lag;    // under reordering, how far its jobs fall behind their submission
    bool wants_unit; // its head is a launch that needs only a compute unit
    bool holds_unit;
    sim_copy_engine *engine; // that its head holds, or NULL
    uint64_t copy_start;     // when it got that
    bool is_stopping;
} sim_queue;

static sim_queue *sim_queues; // of all devices

// ---- Scheduling, locked but for sim_now. Those that wait unlock meanwhile. ----
//
// When a queue may start its next job: after what it waits for, in its turn if the device reorders,
// and on a free compute unit or copy engine.
//
// Reordering gives each queue a seeded lag, which changes now and then, and a job is due that long
// after its submission. So queues overtake each other wherever no wait forbids it, and work is
// still pending when a careless host assumes it done. While the host waits, time skips ahead: jobs
// go one by one in the order in which they are due.

// The longest lag spans thousands of submissions, and is still short for a host that polls.
#define LONGEST_LAG (SIM_SECOND / 250)
enum { LAG_STEPS = 4, JOBS_PER_LAG = 8 };

// For queues that are held back: broadcast after every job, and when the host starts to wait.
static pthread_cond_t progress;
static size_t queues_held_back;
static size_t hosts_waiting;

// For copies under a bandwidth: broadcast when one ends, and when an option changes.
static pthread_cond_t copies_changed;

static uint64_t sim_now(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * SIM_SECOND + (uint64_t)now.tv_nsec;
}

// Its deadlines are by sim_now. On Linux, none of these calls can fail.
static void init_condition(pthread_cond_t *condition) {
    pthread_condattr_t attributes;
    pthread_condattr_init(&attributes);
    pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC);
    pthread_cond_init(condition, &attributes);
    pthread_condattr_destroy(&attributes);
}

// Before those of a program that has the static library, which may use a device in one.
__attribute__((constructor(101))) static void init_conditions(void) {
    init_condition(&progress);
    init_condition(&copies_changed);
}

static void await(pthread_cond_t *condition, uint64_t deadline) {
    struct timespec until = {(time_t)(deadline / SIM_SECOND), (long)(deadline % SIM_SECOND)};
    pthread_cond_timedwait(condition, &sim_lock, &until);
}

static void hold_back(uint64_t deadline) {
    queues_held_back++;
    await(&progress, deadline);
    queues_held_back--;
}

// A 64-bit linear congruential generator, of which the high bits are used.
static uint64_t draw(sim_device *device, uint64_t bound) {
    device->random_state = device->random_state * 6364136223846793005U + 1442695040888963407U;
    return (device->random_state >> 33) % bound;
}

// The `due` of a job that is being submitted.
static uint64_t draw_due(sim_queue *queue, const hr_command *command) {
    sim_device *device = queue->device;
    // Which waits reach a back end depends on timing, so they draw nothing.
    if (!device->reorders || command->kind == HR_COMMAND_WAIT) return 0;
    bool is_time_to_change = draw(device, JOBS_PER_LAG) == 0;
    uint64_t lag = draw(device, LAG_STEPS + 1) * (LONGEST_LAG / LAG_STEPS);
    if (is_time_to_change || queue->depth == 0) queue->lag = lag;
    return sim_now() + queue->lag;
}

static bool is_blocked(const sim_job *job) {
    return job->marker && !job->is_marker && !job->marker->is_reached;
}

static bool is_first_due(const sim_job *job) {
    for (const sim_queue *other = sim_queues; other; other = other->next) {
        if (other->head && other->head->due < job->due && !is_blocked(other->head)) return false;
    }
    return true;
}

static bool is_early(const sim_job *job) {
    return job->due != 0 && sim_now() < job->due && !(hosts_waiting > 0 && is_first_due(job));
}

// A launch takes one compute unit, and more urgent queues have the first claim on free ones.
static bool has_unit_for(const sim_queue *queue) {
    uint64_t claimed = 0;
    for (const sim_queue *other = sim_queues; other; other = other->next) {
        if (other->device != queue->device) continue;
        claimed += other->holds_unit || (other->wants_unit && other->priority < queue->priority);
    }
    return claimed < queue->device->compute_units;
}

static void await_engine(sim_queue *queue, const hr_copy_command *copy) {
    sim_direction direction = !copy->source_device   ? SIM_FROM_HOST
                              : !copy->target_device ? SIM_TO_HOST
                                                     : SIM_ON_DEVICES;
    sim_copy_engine *engine = &queue->device->engines[direction];
    uint64_t ticket = engine->arrived++;
    while (engine->ended != ticket) pthread_cond_wait(&copies_changed, &sim_lock);
    queue->engine = engine;
    queue->copy_start = sim_now();
}

// Sleeps out what is left of a copy's time, at the bandwidth as it stands on each waking.
static void await_transfer(const sim_queue *queue, uint64_t size) {
    const sim_device *device = queue->device;
    while (device->copy_bandwidth > 0 && !sim_is_lost(device)) {
        double left = (double)size * SIM_SECOND / (double)device->copy_bandwidth -
                      (double)(sim_now() - queue->copy_start);
        if (left <= 0) return;
        await(&copies_changed, sim_now() + (left < SIM_SECOND ? (uint64_t)left : SIM_SECOND));
    }
}

void sim_wake_copies(void) { pthread_cond_broadcast(&copies_changed); }

// The queue's thread brackets each job with this and end_turn.
static void await_turn(sim_queue *queue) {
    const sim_job *job = queue->head;
    while (is_blocked(job)) pthread_cond_wait(&job->marker->reached, &sim_lock);
    while (is_early(job)) hold_back(job->due);
    if (job->command.kind == HR_COMMAND_COPY && queue->device->copy_bandwidth > 0) {
        await_engine(queue, &job->command.as.copy);
    }
    if (job->is_marker || job->command.kind != HR_COMMAND_LAUNCH) return;
    queue->wants_unit = true;
    while (!has_unit_for(queue)) hold_back(HR_FOREVER);
    queue->wants_unit = false;
    queue->holds_unit = true;
}

static void end_turn(sim_queue *queue, const sim_job *job) {
    queue->holds_unit = false;
    if (queue->engine) {
        queue->engine->ended++;
        queue->engine = NULL;
        sim_wake_copies();
    }
    if (job->is_marker) pthread_cond_broadcast(&job->marker->reached);
    if (queues_held_back > 0) pthread_cond_broadcast(&progress);
}

// The host's wait. False if it timed out.
static bool await_marker(sim_marker *marker, uint64_t timeout) {
    if (marker->is_reached || timeout == 0) return marker->is_reached;
    uint64_t deadline;
    if (__builtin_add_overflow(sim_now(), timeout, &deadline)) deadline = HR_FOREVER;
    hosts_waiting++;
    if (queues_held_back > 0) pthread_cond_broadcast(&progress);
    while (!marker->is_reached && sim_now() < deadline) await(&marker->reached, deadline);
    hosts_waiting--;
    return marker->is_reached;
}

// ---- What jobs do, and which memory they touch; locked ----

typedef struct span {
    const sim_device *device; // NULL for pinned memory
    hr_address address;
    uint64_t size;
} span;

static bool is_buffer(const sim_job *job, uint32_t index) {
    const hr_kernel_info *info = job->info;
    return index >= info->parameter_count || info->parameters[index].kind <= HR_PARAMETER_INOUT;
}

// Steps through the memory that a job touches. `*at` starts as 0.
static bool next_span(const sim_queue *queue, const sim_job *job, uint32_t *at, span *out_span) {
    const hr_command *command = &job->command;
    if (command->kind == HR_COMMAND_COPY) {
        const hr_copy_command *copy = &command->as.copy;
        *out_span = *at == 0 ? (span){copy->source_device, copy->source, copy->size}
                             : (span){copy->target_device, copy->target, copy->size};
        return ++*at <= 2;
    }
    if (command->kind == HR_COMMAND_FILL) {
        *out_span = (span){queue->device, command->as.fill.target, command->as.fill.size};
        return ++*at <= 1;
    }
    while (*at < job->argument_count) {
        hr_address address = job->arguments[*at].address;
        *out_span = (span){address & SIM_DEVICE_BIT ? queue->device : NULL, address, 1};
        if (is_buffer(job, (*at)++) && address != 0) return true;
    }
    return false;
}

bool sim_is_in_use(hr_address address, uint64_t size) {
    for (const sim_queue *queue = sim_queues; queue; queue = queue->next) {
        if (sim_is_lost(queue->device) && !queue->holds_unit) continue; // it will touch nothing
        for (const sim_job *job = queue->head; job; job = job->next) {
            span used;
            for (uint32_t at = 0; next_span(queue, job, &at, &used);) {
                if (used.address < address + size && address < used.address + used.size)
                    return true;
            }
        }
    }
    return false;
}

static const char *name_of(const sim_job *job) {
    return job->info ? job->info->name : sim_call_name((sim_call)job->command.kind);
}

static bool is_legal(const sim_device *device, const sim_job *job, span used) {
    if (!used.device && !(device->capabilities & HR_CAN_PIN_MEMORY)) {
        return !(used.address & SIM_DEVICE_BIT);
    }
    // A kernel's buffer may be empty, and so start just past the end of its memory.
    return sim_is_backed(used.device, used.address, used.size) ||
           (job->info && sim_is_backed(used.device, used.address - 1, 1));
}

// Loses the device over a bad address, as hardware would. True if there are real bytes to work on.
static bool check_addresses(const sim_queue *queue, const sim_job *job) {
    bool is_real = !queue->device->is_address_only;
    span used;
    for (uint32_t at = 0; next_span(queue, job, &at, &used);) {
        if (!is_legal(queue->device, job, used)) {
            sim_lose(queue->device, "'%s' used the address %#" PRIx64 ", which is not %s memory",
                     name_of(job), used.address, used.device ? "the device's" : "pinned");
            return false;
        }
        if (used.device && used.device->is_address_only) is_real = false;
    }
    return is_real;
}

// A launch is one tile for each compute unit that it occupies, and they run one after another.
static const char *run_tiles(const sim_queue *queue, const hr_launch_command *launch,
                             const hr_value *arguments) {
    hr_kernel_function kernel;
    memcpy((void *)&kernel, (const void *)&launch->entry, sizeof kernel);
    int64_t units = launch->info->is_matrix ? queue->limit.matrix : queue->limit.vector;
    if (units == 0) units = (int64_t)queue->device->compute_units;
    int64_t items = launch->items, grains = items / launch->info->grain;
    if (units > grains) units = grains > 0 ? grains : 1;

    hr_tile tile = {.items = items};
    for (; units > 0 && !tile.failure; units--) {
        tile.begin = tile.end;
        tile.end += (items - tile.begin) / units;
        kernel(arguments, &tile);
    }
    return tile.failure;
}

// Unlocked. Returns why it failed, or NULL.
static const char *perform(const sim_queue *queue, sim_job *job) {
    const hr_command *command = &job->command;
    hr_value *arguments = job->arguments + job->argument_count;
    for (uint32_t i = 0; i < job->argument_count; i++) {
        if (i < job->info->parameter_count && job->info->is_table[i]) continue; // see add_arguments
        arguments[i] = job->arguments[i];
        if (is_buffer(job, i)) arguments[i].pointer = sim_bytes_at(arguments[i].address);
    }
    if (command->kind == HR_COMMAND_LAUNCH) return run_tiles(queue, &command->as.launch, arguments);
    if (command->kind == HR_COMMAND_NATIVE) {
        const hr_native_command *native = &command->as.native;
        hr_native_call call = {arguments, native->items, NULL, native->user, NULL, 0};
        (void)sim_core->fail(HR_OK, "%s", ""); // so that an older message is not taken for its own
        return native->function(&call) == HR_OK ? NULL : sim_core->error_message();
    }
    if (command->kind == HR_COMMAND_COPY) {
        const hr_copy_command *copy = &command->as.copy;
        memcpy(sim_bytes_at(copy->target), sim_bytes_at(copy->source), copy->size);
    } else {
        memset(sim_bytes_at(command->as.fill.target), command->as.fill.byte, command->as.fill.size);
    }
    return NULL;
}

// Unlocks meanwhile.
static void perform_and_report(const sim_queue *queue, sim_job *job, bool skips_work) {
    pthread_mutex_unlock(&sim_lock);
    const char *failure = perform(queue, job);
    bool is_fatal = failure && !skips_work && job->command.kind == HR_COMMAND_LAUNCH;
    if (failure && !is_fatal) {
        sim_core->stream_fail(queue->stream, job->command.number, name_of(job), failure);
    }
    pthread_mutex_lock(&sim_lock);
    if (is_fatal) sim_lose(queue->device, "'%s' failed: %s", name_of(job), failure);
}

// A launch, copy, fill or native call.
static void do_work(sim_queue *queue, sim_job *job) {
    sim_device *device = queue->device;
    bool skips_work = device->capabilities & HR_CAN_SKIP_WORK;
    if (device->work_until_loss > 0 && --device->work_until_loss == 0) {
        sim_lose(device, "injected loss");
    }
    if (sim_is_lost(device) || (skips_work && sim_core->stream_has_failed(queue->stream))) return;
    if (check_addresses(queue, job)) perform_and_report(queue, job, skips_work);
    if (queue->engine) await_transfer(queue, job->command.as.copy.size);
}

// Unlocks while the job runs.
static void execute(sim_queue *queue, sim_job *job) {
    if (job->is_marker) {
        job->marker->is_reached = true;
        job->marker->found_loss = sim_is_lost(queue->device);
        job->marker->time = sim_now();
    } else if (job->command.kind == HR_COMMAND_CALL) {
        pthread_mutex_unlock(&sim_lock);
        job->command.as.call.function(job->command.as.call.argument);
        pthread_mutex_lock(&sim_lock);
    } else if (job->command.kind == HR_COMMAND_LIMIT) {
        queue->limit = job->command.as.limit;
    } else if (job->command.kind != HR_COMMAND_WAIT) { // whose turn came when it was over
        do_work(queue, job);
    }
}

// ---- Creating and destroying ----

// Locked.
static void release_marker(sim_marker *marker) {
    if (!marker || --marker->references > 0) return;
    pthread_cond_destroy(&marker->reached);
    free(marker);
}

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
        await_turn(queue);
        execute(queue, job);
        queue->head = job->next;
        if (!queue->head) queue->tail = &queue->head;
        queue->depth -= !job->is_marker;
        end_turn(queue, job);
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
    *queue = (sim_queue){
        .device = device, .stream = desc->stream, .priority = desc->priority, .tail = &queue->head};
    init_condition(&queue->has_work);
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

// A table's entries mean nothing to the host, so its code gets the members' own pointers instead.
static void add_arguments(sim_job *job, const hr_value *arguments, const hr_access *buffers,
                          const hr_access *members) {
    hr_value *for_host = job->arguments + job->argument_count;
    for (uint32_t i = 0, next = job->info->parameter_count; i < job->info->parameter_count; i++) {
        job->arguments[i] = arguments[i];
        if (!is_buffer(job, i)) continue;
        uint64_t entries = buffers++->size / sizeof(hr_address);
        if (!job->info->is_table[i]) continue;
        for_host[i].pointer = &for_host[next];
        while (entries-- > 0) job->arguments[next++].address = members++->address;
    }
}

// The core's command and arguments last only for the call, so the job has its own.
static sim_job *create_job(const hr_command *command) {
    const hr_kernel_info *info = NULL;
    const hr_value *arguments = NULL;
    const hr_access *accesses = NULL;
    if (command->kind == HR_COMMAND_LAUNCH) {
        info = command->as.launch.info;
        arguments = command->as.launch.arguments;
        accesses = command->as.launch.accesses;
    } else if (command->kind == HR_COMMAND_NATIVE) {
        info = command->as.native.info;
        arguments = command->as.native.arguments;
        accesses = command->as.native.accesses;
    }
    uint32_t count = info ? info->parameter_count : 0, buffers = 0;
    for (uint32_t i = 0; info && i < info->parameter_count; i++) {
        if (info->is_table[i]) count += (uint32_t)(accesses[buffers].size / sizeof(hr_address));
        buffers += info->parameters[i].kind <= HR_PARAMETER_INOUT;
    }
    sim_job *job = malloc(sizeof *job + 2 * sizeof(hr_value) * count);
    if (!job) return NULL;
    *job = (sim_job){.command = *command, .info = info, .argument_count = count};
    if (info) add_arguments(job, arguments, accesses, accesses + buffers);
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
        job->due = draw_due(queue, command);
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
        *marker = (sim_marker){.device = queue->device, .references = 1};
        init_condition(&marker->reached);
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
    hr_status status = await_marker(marker, timeout) ? HR_OK : HR_ERROR_TIMEOUT;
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
