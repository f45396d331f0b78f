// Streams, ours and other libraries', and each command's calls to the driver.
#include "queue.h"

#include "limit.h"
#include "module.h"

// The core lets one thread at a time submit, and the fields are that thread's unless they say not.
struct hr_gpu_queue {
    hr_gpu_device *device; // these six are fixed
    hr_stream *owner;
    int priority;
    cu_stream own;             // which other libraries get
    bool is_foreign, is_green; // `own` is another library's; and of a green context

    cu_stream stream;                         // `own`, or that of `partition`
    hr_gpu_partition *partition, *partitions; // the one in force or NULL, and all
    _Atomic bool is_shared;                   // another library has the handle of `own`
    bool has_partial_work; // a submission failed, and may have left part of itself on the stream
    uint64_t number;       // of the command that is being submitted
    uint64_t operations;   // enqueued so far, counting a native call's as one

    hr_gpu_semaphore *progress; // the stream writes each fence's number there
    uint32_t fences_written;

    bool may_fail;
    hr_link link;        // the lock of the device's `fallible`; in that list if it may fail
    uint32_t running[2]; // what the stream has been told to store in its record, low half first

    hr_callback_thread *callbacks; // these two are set before the first host function
    hr_gpu_semaphore *resume;      // NULL if the driver cannot wait for a semaphore
};

hr_gpu_device *hr_gpu_queue_device(const hr_gpu_queue *queue) { return queue->device; }
cu_stream hr_gpu_queue_stream(const hr_gpu_queue *queue) { return queue->stream; }
hr_callback_thread *hr_gpu_queue_callbacks(const hr_gpu_queue *queue) { return queue->callbacks; }
bool hr_gpu_queue_is_foreign(const hr_gpu_queue *queue) { return queue->is_foreign; }
bool hr_gpu_queue_is_limited(const hr_gpu_queue *queue) {
    return queue->partition || queue->is_green;
}

static hr_status leave_partition(hr_gpu_queue *queue) {
    return hr_gpu_partition_leave(queue->partition, queue->own, &queue->stream);
}

// ---- Creating and destroying ----

static hr_status adopt(hr_gpu_queue *queue, cu_stream stream) {
    if (stream == HR_CU_STREAM_PER_THREAD) {
        return HR_ERROR(HR_ERROR_INVALID, "the per-thread default stream cannot be adopted: it is "
                                          "another stream on each thread");
    }
    cu_context context;
    cu_green green = NULL;
    HR_TRY(hr_gpu_has_green_contexts()
               ? HR_GPU_CALL(queue->device, StreamGetCtx_v2, stream, &context, &green)
               : HR_GPU_CALL(queue->device, StreamGetCtx, stream, &context));
    if (context != queue->device->context) {
        return HR_ERROR(HR_ERROR_INVALID,
                        "stream %p belongs to another GPU, or not to the primary context",
                        (void *)stream);
    }
    queue->own = stream;
    queue->is_green = green != NULL;
    return HR_OK;
}

hr_status hr_gpu_queue_create(void *device, const hr_queue_desc *desc, void **out_queue) {
    HR_TRY(hr_gpu_check_may_wait("start a stream"));
    HR_GPU_TRY_GUARD(device);
    hr_gpu_queue *queue = malloc(sizeof *queue);
    if (!queue) return HR_NO_HOST_MEMORY();
    *queue = (hr_gpu_queue){.device = device,
                            .priority = desc->priority,
                            .owner = desc->stream,
                            .is_foreign = desc->is_foreign,
                            .is_shared = desc->is_foreign};
    hr_status status = hr_gpu_semaphore_acquire(device, &queue->progress);
    if (status == HR_OK) {
        status = desc->is_foreign ? adopt(queue, desc->native)
                                  : HR_GPU_CALL(device, StreamCreateWithPriority, &queue->own,
                                                HR_CU_STREAM_NON_BLOCKING, desc->priority);
    }
    if (status == HR_OK) {
        queue->stream = queue->own;
        *out_queue = queue;
    } else {
        hr_gpu_semaphore_release(device, queue->progress);
        free(queue);
    }
    return status;
}

void hr_gpu_queue_destroy(void *handle) {
    hr_gpu_queue *queue = handle;
    hr_callback_thread_destroy(queue->callbacks);
    hr_gpu_semaphore_release(queue->device, queue->resume);
    if (queue->may_fail) {
        hr_mutex_lock(&queue->device->fallible.lock);
        hr_list_remove(&queue->link);
        hr_mutex_unlock(&queue->device->fallible.lock);
    }
    hr_gpu_partitions_free(queue->partitions);
    HR_GPU_GUARD(guard, queue->device);
    if (guard.status == HR_OK) {
        // The core may have learnt otherwise than by its last fence that the queue has drained.
        // A foreign stream's last fence follows any partial work, and the stream may have gone.
        if ((queue->has_partial_work && !queue->is_foreign) ||
            !hr_gpu_semaphore_has_reached(queue->progress, queue->fences_written))
            hr_gpu.StreamSynchronize(queue->own);
        if (!queue->is_foreign) hr_gpu.StreamDestroy(queue->own);
        hr_gpu_semaphore_release(queue->device, queue->progress);
    }
    free(queue);
}

void *hr_gpu_queue_get_native(void *handle) {
    hr_gpu_queue *queue = handle;
    queue->is_shared = true;
    if (queue->stream != queue->own) {
        HR_GPU_GUARD(guard, queue->device);
        // This function cannot fail, and others are about to count on the order.
        if (guard.status == HR_OK && leave_partition(queue) != HR_OK)
            hr_gpu.StreamSynchronize(queue->stream);
    }
    return queue->own;
}

// ---- HR_FAIL ----

static cu_address record_of(const hr_gpu_queue *queue) {
    return queue->progress->address + offsetof(hr_gpu_semaphore, failure) -
           offsetof(hr_gpu_semaphore, value);
}

cu_address hr_gpu_failure_expect(hr_gpu_queue *queue) {
    if (!queue->may_fail) {
        hr_mutex_lock(&queue->device->fallible.lock);
        hr_list_insert_before(&queue->device->fallible.queues, &queue->link);
        hr_mutex_unlock(&queue->device->fallible.lock);
        queue->may_fail = true;
    }
    hr_gpu_core->stream_may_fail(queue->owner, queue->number);
    return record_of(queue);
}

// By halves, as no driver is sure to store 64 bits. The upper one seldom changes.
hr_status hr_gpu_enqueue_running_number(hr_gpu_queue *queue) {
    cu_address running = record_of(queue) + offsetof(hr_failure_record, running);
    for (size_t i = 0; i < HR_COUNT_OF(queue->running); i++) {
        uint32_t half = (uint32_t)(queue->number >> 32 * i);
        if (half == queue->running[i]) continue;
        HR_TRY(HR_GPU_CALL(queue->device, MemsetD32Async, running + i * sizeof half, half, 1,
                           queue->stream));
        queue->running[i] = half;
    }
    return HR_OK;
}

void hr_gpu_failures_report(hr_gpu_device *device) {
    hr_mutex_lock(&device->fallible.lock);
    HR_LIST_EACH (hr_gpu_queue, queue, &device->fallible.queues, link) {
        hr_failure_record_report(&queue->progress->failure, hr_gpu_core, queue->owner);
    }
    hr_mutex_unlock(&device->fallible.lock);
}

// ---- Enqueuing ----

// What is captured does not run, so its fences would mean nothing, and asking after one would
// spoil the capture.
hr_status hr_gpu_check_not_captured(hr_gpu_device *device, cu_stream stream) {
    unsigned capture = HR_CU_STREAM_CAPTURE_STATUS_NONE;
    cu_result result = hr_gpu.StreamIsCapturing(stream, &capture);
    if (result != HR_CUDA_ERROR_STREAM_CAPTURE_IMPLICIT) {
        HR_TRY(hr_gpu_check(device, result, "cuStreamIsCapturing"));
        if (capture == HR_CU_STREAM_CAPTURE_STATUS_NONE) return HR_OK;
    }
    return HR_ERROR(HR_ERROR_STATE, "another library is capturing the stream into a %s graph",
                    hr_gpu.vendor->title);
}

// Inlined, so that a launch makes no call through a pointer.
HR_INLINE hr_status run_guarded(hr_gpu_queue *queue, hr_gpu_guard (*enter)(hr_gpu_device *),
                                bool is_limited, hr_gpu_enqueue enqueue, void *argument) {
    hr_gpu_device *device = queue->device;
    if (HR_UNLIKELY(device->loss)) return HR_OK;
    hr_gpu_guard guard = enter(device);
    hr_status status = guard.status;
    if (status == HR_OK && queue->is_shared) status = hr_gpu_check_not_captured(device, queue->own);
    if (status == HR_OK && HR_UNLIKELY(queue->partition)) {
        status = is_limited ? hr_gpu_partition_enter(queue->partition, &queue->stream)
                            : leave_partition(queue);
    }
    if (status == HR_OK) {
        status = enqueue(queue, argument);
        // Limited work stays on the green stream, unless another library may add to `own` next.
        hr_status left = is_limited && queue->is_shared ? leave_partition(queue) : HR_OK;
        if (status == HR_OK) status = left;
    }
    queue->operations++;
    if (HR_UNLIKELY(status != HR_OK)) queue->has_partial_work = true;
    hr_gpu_guard_leave(&guard);
    return status == HR_ERROR_DEVICE_LOST && device->loss ? HR_OK : status;
}

hr_status hr_gpu_queue_run(hr_gpu_queue *queue, hr_gpu_enqueue enqueue, void *argument) {
    return run_guarded(queue, hr_gpu_guard_enter, false, enqueue, argument);
}

static hr_status begin_command(hr_gpu_queue *queue, const hr_command *command) {
    queue->number = command->number;
    if (HR_LIKELY(!queue->callbacks)) return HR_OK;
    return hr_callback_thread_check_room(queue->callbacks, queue->operations);
}

hr_status hr_gpu_queue_submit_with(hr_gpu_queue *queue, hr_gpu_enqueue enqueue,
                                   const hr_command *command) {
    HR_TRY(begin_command(queue, command));
    bool is_limited =
        queue->partition && command->kind != HR_COMMAND_WAIT && command->kind != HR_COMMAND_LIMIT;
    return run_guarded(queue, hr_gpu_guard_enter, is_limited, enqueue, (void *)command);
}

// ---- Commands ----

static hr_status enqueue_launch(hr_gpu_queue *queue, void *argument) {
    const hr_launch_command *command = &((const hr_command *)argument)->as.launch;
    HR_TRY_SCRATCH(void *, arguments, hr_gpu_argument_count(command));
    hr_gpu_launch launch;
    HR_TRY(hr_gpu_launch_prepare(queue->device, command, arguments, &launch));
    if (hr_gpu_launch_may_fail(command)) {
        launch.record = hr_gpu_failure_expect(queue);
        launch.number = queue->number;
    }
    const unsigned *blocks = launch.driver.blocks, *threads = launch.driver.threads;
    hr_status status = HR_GPU_CALL(queue->device, LaunchKernel, launch.driver.function, blocks[0],
                                   blocks[1], blocks[2], threads[0], threads[1], threads[2],
                                   launch.driver.shared_bytes, queue->stream, arguments, NULL);
    return hr_gpu_launch_explain(status, command, &launch);
}

static hr_status enqueue_copy(hr_gpu_queue *queue, const hr_copy_command *copy) {
    hr_gpu_device *device = queue->device;
    hr_gpu_device *to = copy->target_device, *from = copy->source_device;
    // A sticky error may be another GPU's, so the loss of this one is left for a fence to find.
    if ((to && to != device) || (from && from != device)) device = NULL;
    if (!from) {
        return HR_GPU_CALL(device, MemcpyHtoDAsync, copy->target, hr_pointer_of(copy->source),
                           copy->size, queue->stream);
    }
    if (!to) {
        return HR_GPU_CALL(device, MemcpyDtoHAsync, hr_pointer_of(copy->target), copy->source,
                           copy->size, queue->stream);
    }
    if (device) {
        return HR_GPU_CALL(device, MemcpyDtoDAsync, copy->target, copy->source, copy->size,
                           queue->stream);
    }
    // Unlike the plain copy, this one reaches mapped pages that the other GPU may not touch.
    return HR_GPU_CALL(device, MemcpyPeerAsync, copy->target, to->context, copy->source,
                       from->context, copy->size, queue->stream);
}

static hr_status enqueue_native(hr_gpu_queue *queue, const hr_native_command *native) {
    return native->function(&(hr_native_call){.arguments = native->arguments,
                                              .items = native->items,
                                              .stream = queue->stream,
                                              .user = native->user});
}

hr_status hr_gpu_enqueue_command(hr_gpu_queue *queue, void *argument) {
    const hr_command *command = argument;
    switch (command->kind) {
    case HR_COMMAND_LAUNCH:
        return enqueue_launch(queue, argument);
    case HR_COMMAND_COPY:
        return enqueue_copy(queue, &command->as.copy);
    case HR_COMMAND_FILL:
        return HR_GPU_CALL(queue->device, MemsetD8Async, command->as.fill.target,
                           command->as.fill.byte, command->as.fill.size, queue->stream);
    case HR_COMMAND_NATIVE:
        return enqueue_native(queue, &command->as.native);
    case HR_COMMAND_LIMIT:
        return hr_gpu_partition_find(queue->device, &command->as.limit, queue->priority,
                                     &queue->partitions, &queue->partition);
    default:
        return HR_ERROR(HR_ERROR_UNSUPPORTED, "a GPU has no command of kind %d", command->kind);
    }
}

hr_status hr_gpu_queue_submit(void *handle, const hr_command *command) {
    hr_gpu_queue *queue = handle;
    if (HR_UNLIKELY(command->kind != HR_COMMAND_LAUNCH || queue->partition))
        return hr_gpu_queue_submit_with(queue, hr_gpu_enqueue_command, command);
    HR_TRY(begin_command(queue, command));
    return run_guarded(queue, hr_gpu_guard_enter_to_launch, false, enqueue_launch, (void *)command);
}

// The write follows the stream's earlier work, with a memory fence.
hr_status hr_gpu_enqueue_signal(hr_gpu_queue *queue, const hr_gpu_semaphore **out_semaphore,
                                uint32_t *out_value) {
    cu_result result = hr_gpu.StreamWriteValue32(queue->stream, queue->progress->address,
                                                 queue->fences_written + 1, 0);
    if (result == HR_CUDA_ERROR_NOT_SUPPORTED) return HR_OK;
    HR_TRY(hr_gpu_check(queue->device, result, "cuStreamWriteValue32"));
    queue->operations++;
    *out_semaphore = queue->progress;
    *out_value = ++queue->fences_written;
    return HR_OK;
}

// ---- Host functions ----
//
// The driver's will not do. They may not call it, they are skipped after a fault, and those of all
// streams may share one thread, so that one which waits for another stream can wait for ever. So a
// queue runs them on a callback thread. For its nth host function, the stream gets two things:
//
//   1. on_reached, which only wakes that thread, and which the driver calls even after a fault;
//   2. a wait for the semaphore `resume` to reach n. The thread stores n there when the function
//      has returned. If the driver has no such wait, on_reached blocks until then instead.
//
// The thread itself needs nothing of the driver's, not even a lock, so it cannot be held up by a
// thread that is inside the driver waiting for this stream. Nor do the waits that the core makes in
// host functions, directly or through CPU streams: see device.h. A user's function that calls the
// driver, as by queuing work, has no such promise. Streams may share a hardware queue, which the
// wait then blocks for all of them. That delays, but cannot deadlock a function that waits only for
// work that was queued before it, as all of the core's own do.

typedef struct callback {
    hr_callback base; // its position is the queue's `operations`, up to and with its own
    hr_gpu_queue *queue;
    uint64_t number;      // the core's
    bool is_on_stream;    // on_reached has been enqueued
    hr_call_command body; // empty if its submission failed after that
} callback;

static void on_reached(cu_stream stream, cu_result result, void *user) {
    (void)stream;
    hr_gpu_queue *queue = user;
    if (result != HR_CUDA_SUCCESS) hr_gpu_lose(queue->device, result);
    hr_callback_thread_arrive(queue->callbacks, !queue->resume && !queue->device->loss);
}

static void run_callback(hr_callback *base, uint64_t index) {
    const callback *self = (callback *)base;
    hr_gpu_queue *queue = self->queue;
    hr_callback_thread_await_arrival(queue->callbacks, index, HR_FOREVER);
    if (self->body.function) {
        hr_gpu_failures_report(queue->device);
        queue->progress->failure.is_taken = 0;
        // The work before it may never have run, so the core must skip a user's function.
        if (hr_gpu_check_alive(queue->device) != HR_OK)
            hr_gpu_core->stream_fail(queue->owner, self->number, "earlier work",
                                     hr_error_message());
        self->body.function(self->body.argument);
    }
    hr_gpu_callback_end(queue->device);
}

// The store releases what the function wrote, to the work that waits for it.
static void resume_stream(hr_callback *base, uint64_t index) {
    hr_gpu_semaphore *resume = ((callback *)base)->queue->resume;
    if (resume) atomic_store(&resume->value, (uint32_t)index);
}

static hr_status enqueue_resume_wait(hr_gpu_queue *queue, const hr_gpu_semaphore *resume,
                                     uint64_t index) {
    return HR_GPU_CALL(queue->device, StreamWaitValue32, queue->stream, resume->address,
                       (uint32_t)index, HR_CU_STREAM_WAIT_VALUE_GEQ);
}

// A wait that is already satisfied shows whether the driver can do such a thing.
static hr_status probe_semaphore_wait(hr_gpu_queue *queue, void *out_semaphore) {
    hr_gpu_semaphore **semaphore = out_semaphore;
    HR_TRY(hr_gpu_semaphore_acquire(queue->device, semaphore));
    hr_status status = enqueue_resume_wait(queue, *semaphore, 0);
    if (status != HR_ERROR_UNSUPPORTED) return status;
    hr_gpu_semaphore_release(queue->device, *semaphore);
    *semaphore = NULL;
    return HR_OK;
}

static hr_status start_callbacks(hr_gpu_queue *queue) {
    static const hr_callback_ops ops = {.thread_name = "hr-gpu-calls",
                                        .type = "gpu",
                                        .spins = true,
                                        .run = run_callback,
                                        .resume = resume_stream};
    if (queue->callbacks) return HR_OK;
    hr_gpu_semaphore *resume = NULL;
    hr_status status = hr_gpu_queue_run(queue, probe_semaphore_wait, (void *)&resume);
    if (status == HR_OK) status = hr_callback_thread_create(&ops, &queue->callbacks);
    if (status == HR_OK) {
        queue->resume = resume;
    } else {
        hr_gpu_semaphore_release(queue->device, resume);
    }
    return status;
}

static hr_status enqueue_callback(hr_gpu_queue *queue, void *argument) {
    HR_TRY(HR_GPU_CALL(queue->device, StreamAddCallback, queue->stream, on_reached, queue, 0));
    ((callback *)argument)->is_on_stream = true;
    queue->operations++;
    uint64_t index = hr_callback_thread_posted(queue->callbacks) + 1;
    return queue->resume ? enqueue_resume_wait(queue, queue->resume, index) : HR_OK;
}

// on_reached cannot be taken back, and counts. So once it is on the stream a callback is posted for
// it, even if the submission then fails.
hr_status hr_gpu_queue_call(void *handle, const hr_command *command) {
    hr_gpu_queue *queue = handle;
    HR_TRY(begin_command(queue, command));
    callback *added = malloc(sizeof *added);
    hr_status status = added ? start_callbacks(queue) : HR_NO_HOST_MEMORY();
    if (status != HR_OK) {
        queue->has_partial_work = true;
        free(added);
        return status;
    }
    *added = (callback){.queue = queue, .number = command->number};
    hr_gpu_callback_begin(queue->device);
    status = hr_gpu_queue_run(queue, enqueue_callback, added);
    if (status != HR_OK && !added->is_on_stream) {
        hr_gpu_callback_end(queue->device);
        free(added);
        return status;
    }
    // A lost device has nothing to wait for.
    if (!added->is_on_stream) hr_callback_thread_arrive(queue->callbacks, false);
    if (status == HR_OK) added->body = command->as.call;
    added->base.position = queue->operations;
    hr_callback_thread_post(queue->callbacks, &added->base);
    return status;
}
