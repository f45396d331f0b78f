// What jobs do, and which memory they touch.
#include "memory.h"
#include "queue.h"

#include <inttypes.h>
#include <string.h>

typedef struct span {
    const sim_device *device; // NULL for pinned memory
    hr_address address;
    uint64_t size;
} span;

static size_t list_spans(const sim_queue *queue, const sim_job *job,
                         span spans[static HR_MAX_PARAMETERS]) {
    const hr_command *command = &job->command;
    size_t count = 0;
    if (command->kind == HR_COMMAND_COPY) {
        const hr_copy_command *copy = &command->as.copy;
        spans[count++] = (span){copy->target_device, copy->target, copy->size};
        spans[count++] = (span){copy->source_device, copy->source, copy->size};
    } else if (command->kind == HR_COMMAND_FILL) {
        spans[count++] = (span){queue->device, command->as.fill.target, command->as.fill.size};
    }
    for (uint32_t i = 0; i < job->argument_count; i++) {
        hr_address address = job->arguments[i].address;
        if (!(job->buffer_mask >> i & 1) || address == 0) continue;
        spans[count++] = (span){address & SIM_DEVICE_BIT ? queue->device : NULL, address, 1};
    }
    return count;
}

bool sim_is_in_use(hr_address address, uint64_t size) {
    for (const sim_queue *queue = sim_queues; queue; queue = queue->next) {
        if (sim_is_lost(queue->device) && !queue->holds_unit) continue; // it will touch nothing
        for (const sim_job *job = queue->head; job; job = job->next) {
            span spans[HR_MAX_PARAMETERS];
            for (size_t i = list_spans(queue, job, spans); i-- > 0;) {
                if (spans[i].address < address + size && address < spans[i].address + spans[i].size)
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
    span spans[HR_MAX_PARAMETERS];
    for (size_t i = list_spans(queue, job, spans); i-- > 0;) {
        span used = spans[i];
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
static const char *perform(const sim_queue *queue, const sim_job *job) {
    const hr_command *command = &job->command;
    hr_value arguments[HR_MAX_PARAMETERS];
    for (uint32_t i = 0; i < job->argument_count; i++) {
        arguments[i] = job->arguments[i];
        if (job->buffer_mask >> i & 1) arguments[i].pointer = sim_bytes_at(arguments[i].address);
    }
    if (command->kind == HR_COMMAND_LAUNCH) return run_tiles(queue, &command->as.launch, arguments);
    if (command->kind == HR_COMMAND_NATIVE) {
        const hr_native_command *native = &command->as.native;
        hr_native_call call = {arguments, native->items, NULL, native->user};
        sim_core->fail(HR_OK, "%s", ""); // so that an older message is not taken for its own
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

// A launch, copy, fill or native call.
static void do_work(sim_queue *queue, const sim_job *job) {
    sim_device *device = queue->device;
    bool skips_work = device->capabilities & HR_CAN_SKIP_WORK;
    if (device->work_until_loss > 0 && --device->work_until_loss == 0) {
        sim_lose(device, "injected loss");
    }
    if (sim_is_lost(device) || (skips_work && sim_core->stream_has_failed(queue->stream))) return;
    if (!check_addresses(queue, job)) return;

    pthread_mutex_unlock(&sim_lock);
    const char *failure = perform(queue, job);
    bool is_fatal = failure && !skips_work && job->command.kind == HR_COMMAND_LAUNCH;
    if (failure && !is_fatal) {
        sim_core->stream_fail(queue->stream, job->command.number, name_of(job), failure);
    }
    pthread_mutex_lock(&sim_lock);
    if (is_fatal) sim_lose(device, "'%s' failed: %s", name_of(job), failure);
}

void sim_execute(sim_queue *queue, const sim_job *job) {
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
