// Queues, their commands, and their fences and stamps.
#include "queue.h"

#include "base/parameter.h"
#include "host/callback_thread.h"
#include "limit.h"
#include "memory.h"
#include "module.h"

// The core lets one thread at a time submit, and the fields are that thread's.
typedef struct hr_cl_queue {
    hr_cl_device *device;
    cl_command_queue own;          // which other libraries get
    cl_command_queue limited;      // on a sub-device, for its work under a compute limit; or NULL
    cl_command_queue handle;       // whichever of the two has the latest command
    bool is_shared;                // another library has `own`
    hr_callback_thread *callbacks; // NULL until the first host function
    hr_cl_failures failures;
} hr_cl_queue;

// Makes `target` the queue's handle, following all that has been queued so far.
static hr_status switch_to(hr_cl_queue *queue, cl_command_queue target) {
    if (queue->handle == target) return HR_OK;
    cl_event event;
    HR_TRY(HR_CL(EnqueueMarkerWithWaitList, queue->handle, 0, NULL, &event));
    hr_status status = HR_CL(Flush, queue->handle);
    if (status == HR_OK) status = HR_CL(EnqueueBarrierWithWaitList, target, 1, &event, NULL);
    hr_cl.ReleaseEvent(event);
    if (status == HR_OK) queue->handle = target;
    return status;
}

// Ends every submission, since a driver may hold work back until it is flushed. If that fails the
// work is queued all the same, and the next fence reports it.
static hr_status end_command(hr_cl_queue *queue, hr_status queued) {
    hr_status status = queue->is_shared ? switch_to(queue, queue->own) : HR_OK;
    hr_cl.Flush(queue->handle);
    return queued == HR_OK ? status : queued;
}

// ---- Creating and destroying ----

static hr_status adopt(hr_cl_queue *queue, cl_command_queue native) {
    if (!native) return HR_ERROR(HR_ERROR_INVALID, "the cl_command_queue is NULL");
    cl_context context;
    cl_ulong properties;
    HR_TRY(HR_CL(GetCommandQueueInfo, native, CL_QUEUE_CONTEXT, HR_CL_INTO(context)));
    HR_TRY(HR_CL(GetCommandQueueInfo, native, CL_QUEUE_PROPERTIES, HR_CL_INTO(properties)));
    if (context != queue->device->context) {
        return HR_ERROR(HR_ERROR_INVALID, "the queue belongs to another context; create it in the "
                                          "CL_QUEUE_CONTEXT of one of Headrace's own queues");
    }
    if (properties & CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE) {
        return HR_ERROR(HR_ERROR_INVALID, "the queue runs its commands out of order");
    }
    queue->handle = native;
    return HR_CL(RetainCommandQueue, native);
}

hr_status hr_cl_queue_create(void *device, const hr_queue_desc *desc, void **out_queue) {
    hr_cl_queue *queue = calloc(1, sizeof *queue);
    if (!queue) return HR_NO_HOST_MEMORY();
    queue->device = device;
    queue->failures = (hr_cl_failures){.device = device, .owner = desc->stream};
    hr_status status = desc->is_foreign
                           ? adopt(queue, desc->native)
                           : HR_CL_MAKE(queue->handle, CreateCommandQueue, queue->device->context,
                                        queue->device->id, CL_QUEUE_PROFILING_ENABLE);
    if (status == HR_OK) {
        queue->own = queue->handle;
        queue->is_shared = desc->is_foreign;
        *out_queue = queue;
    } else {
        free(queue);
    }
    return status;
}

void hr_cl_queue_destroy(void *self) {
    hr_cl_queue *queue = self;
    hr_callback_thread_destroy(queue->callbacks);
    hr_cl_failures_free(&queue->failures);
    if (queue->limited) hr_cl.ReleaseCommandQueue(queue->limited);
    hr_cl.ReleaseCommandQueue(queue->own);
    free(queue);
}

void *hr_cl_queue_get_native(void *self) {
    hr_cl_queue *queue = self;
    queue->is_shared = true;
    // This function cannot fail, and others are about to count on the order.
    if (switch_to(queue, queue->own) != HR_OK) hr_cl.Finish(queue->handle);
    return queue->own;
}

hr_status hr_cl_queue_limit(void *self, const hr_command *command) {
    hr_cl_queue *queue = self;
    cl_device_id id;
    cl_command_queue limited = NULL;
    HR_TRY(hr_cl_find_sub_device(queue->device, &command->as.limit, &id));
    HR_TRY(switch_to(queue, queue->own));
    if (id) {
        HR_TRY(HR_CL_MAKE(limited, CreateCommandQueue, queue->device->context, id,
                          CL_QUEUE_PROFILING_ENABLE));
    }
    if (queue->limited) hr_cl.ReleaseCommandQueue(queue->limited); // its work still runs
    queue->limited = limited;
    return HR_OK;
}

// ---- Host functions ----
// Each is a marker that the callback thread waits for, and then a barrier that waits for the
// thread.

typedef struct callback {
    hr_callback base;
    hr_cl_device *device;
    hr_call_command body;
    cl_event reached; // the marker
    cl_event resume;  // the user event that the barrier waits for
} callback;

static void run_callback(hr_callback *base, uint64_t index) {
    (void)index;
    callback *self = (callback *)base;
    hr_cl.WaitForEvents(1, &self->reached); // a failure is for the fences to report
    // The core skips the function if earlier work has failed, so it has to know by now.
    while (!hr_cl_failures_report(self->device)) hr_sleep(HR_MILLISECOND);
    self->body.function(self->body.argument);
}

// Also takes one that is half enqueued.
static void resume_queue(hr_callback *base, uint64_t index) {
    (void)index;
    callback *self = (callback *)base;
    if (self->reached) hr_cl.ReleaseEvent(self->reached);
    if (!self->resume) return;
    hr_cl.SetUserEventStatus(self->resume, CL_COMPLETE);
    hr_cl.ReleaseEvent(self->resume);
}

static hr_status enqueue_callback(hr_cl_queue *queue, hr_call_command body) {
    static const hr_callback_ops ops = {
        .thread_name = "hr-opencl-calls", .run = run_callback, .resume = resume_queue};
    if (!queue->callbacks) HR_TRY(hr_callback_thread_create(&ops, &queue->callbacks));
    callback *added = malloc(sizeof *added);
    if (!added) return HR_NO_HOST_MEMORY();
    *added = (callback){.device = queue->device, .body = body};
    hr_status status = HR_CL_MAKE(added->resume, CreateUserEvent, queue->device->context);
    if (status == HR_OK)
        status = HR_CL(EnqueueMarkerWithWaitList, queue->handle, 0, NULL, &added->reached);
    if (status == HR_OK)
        status = HR_CL(EnqueueBarrierWithWaitList, queue->handle, 1, &added->resume, NULL);
    if (status == HR_OK) {
        hr_callback_thread_post(queue->callbacks, &added->base);
    } else {
        resume_queue(&added->base, 0);
        free(added);
    }
    return status;
}

hr_status hr_cl_queue_call(void *self, const hr_command *command) {
    hr_cl_queue *queue = self;
    HR_TRY(hr_cl_failures_fetch(&queue->failures, queue->handle));
    return end_command(queue, enqueue_callback(queue, command->as.call));
}

// ---- Launches, copies, fills and native calls ----

static hr_status copy_spans(hr_cl_queue *queue, const hr_copy_command *copy, hr_cl_span to,
                            hr_cl_span from) {
    void *target = hr_pointer_of(copy->target);
    const void *source = hr_pointer_of(copy->source);
    if (!copy->target_device) {
        return HR_CL(EnqueueReadBuffer, queue->handle, from.buffer, CL_FALSE, from.offset,
                     copy->size, target, HR_CL_NO_EVENTS);
    }
    if (!copy->source_device) {
        return HR_CL(EnqueueWriteBuffer, queue->handle, to.buffer, CL_FALSE, to.offset, copy->size,
                     source, HR_CL_NO_EVENTS);
    }
    return HR_CL(EnqueueCopyBuffer, queue->handle, from.buffer, to.buffer, from.offset, to.offset,
                 copy->size, HR_CL_NO_EVENTS);
}

static hr_status enqueue_copy(hr_cl_queue *queue, const hr_copy_command *copy) {
    if (queue->device->uses_svm) {
        return HR_CL(EnqueueSVMMemcpy, queue->handle, CL_FALSE, hr_pointer_of(copy->target),
                     hr_pointer_of(copy->source), copy->size, HR_CL_NO_EVENTS);
    }
    hr_cl_span sides[] = {{.address = copy->target, .size = copy->target_device ? copy->size : 0},
                          {.address = copy->source, .size = copy->source_device ? copy->size : 0}};
    hr_status status = hr_cl_spans_open(queue->device, sides, HR_COUNT_OF(sides));
    if (status == HR_OK) status = copy_spans(queue, copy, sides[0], sides[1]);
    hr_cl_spans_close(sides, HR_COUNT_OF(sides));
    return status;
}

static hr_status enqueue_fill(hr_cl_queue *queue, const hr_fill_command *fill) {
    if (queue->device->uses_svm) {
        return HR_CL(EnqueueSVMMemFill, queue->handle, hr_pointer_of(fill->target), &fill->byte, 1,
                     fill->size, HR_CL_NO_EVENTS);
    }
    hr_cl_span to = {.address = fill->target, .size = fill->size};
    hr_status status = hr_cl_spans_open(queue->device, &to, 1);
    if (status == HR_OK)
        status = HR_CL(EnqueueFillBuffer, queue->handle, to.buffer, &fill->byte, 1, to.offset,
                       fill->size, HR_CL_NO_EVENTS);
    hr_cl_spans_close(&to, 1);
    return status;
}

static hr_status enqueue_native(hr_cl_queue *queue, const hr_native_command *native) {
    HR_TRY_SCRATCH(hr_value, values, native->info->parameter_count);
    HR_TRY_SCRATCH(hr_cl_span, spans, native->info->parameter_count);
    hr_cl_arguments resolved = {values, spans, 0};
    hr_status status = hr_cl_arguments_open(queue->device, native->info, native->arguments,
                                            native->accesses, false, &resolved);
    if (status == HR_OK) {
        hr_native_call call = {resolved.values, native->items, queue->handle,
                               native->user,    NULL,          0};
        status = native->function(&call);
    }
    hr_cl_arguments_close(&resolved);
    return status;
}

static hr_status enqueue_command(hr_cl_queue *queue, const hr_command *command) {
    if (command->kind == HR_COMMAND_COPY) return enqueue_copy(queue, &command->as.copy);
    if (command->kind == HR_COMMAND_FILL) return enqueue_fill(queue, &command->as.fill);
    if (command->kind == HR_COMMAND_NATIVE) return enqueue_native(queue, &command->as.native);
    return hr_cl_enqueue_launch(queue->device, queue->handle, &queue->failures, command);
}

hr_status hr_cl_queue_submit(void *self, const hr_command *command) {
    hr_cl_queue *queue = self;
    if (HR_UNLIKELY(queue->limited)) HR_TRY(switch_to(queue, queue->limited));
    return end_command(queue, enqueue_command(queue, command));
}

// ---- Fences ----
// A fence is {the event of a marker, the address of its device}.

static hr_status enqueue_marker(hr_cl_queue *queue, void **out_event) {
    cl_event event;
    HR_TRY(HR_CL(EnqueueMarkerWithWaitList, queue->handle, 0, NULL, &event));
    // Unflushed, it might never be reached.
    hr_status status = HR_CL(Flush, queue->handle);
    if (status == HR_OK) {
        *out_event = event;
    } else {
        hr_cl.ReleaseEvent(event);
    }
    return status;
}

hr_status hr_cl_fence_record(void *self, hr_fence *out_fence) {
    hr_cl_queue *queue = self;
    out_fence->value = hr_address_of(queue->device);
    HR_TRY(hr_cl_failures_fetch(&queue->failures, queue->handle));
    return enqueue_marker(queue, &out_fence->handle);
}

void hr_cl_fence_release(hr_fence fence) { hr_cl.ReleaseEvent(fence.handle); }

// OpenCL leaves a context undefined once a command has failed in it.
hr_status hr_cl_fence_query(hr_fence fence, bool *out_reached) {
    *out_reached = false;
    cl_int state;
    hr_status status = hr_cl_event_state(fence.handle, &state);
    if (status != HR_OK) return status == HR_ERROR_OUT_OF_MEMORY ? HR_OK : status;
    *out_reached = state == CL_COMPLETE && hr_cl_failures_report(hr_pointer_of(fence.value));
    if (state >= CL_COMPLETE) return HR_OK;
    (void)hr_cl_fail("a queued command", state);
    return HR_ERROR_DEVICE_LOST;
}

// OpenCL's wait has no timeout, so the core polls for any other than HR_FOREVER.
hr_status hr_cl_fence_wait(hr_fence fence, uint64_t spin, uint64_t timeout) {
    (void)spin; // drivers choose for themselves
    if (timeout != HR_FOREVER) return HR_ERROR_UNSUPPORTED;
    cl_event event = fence.handle;
    hr_cl.WaitForEvents(1, &event);
    // Some drivers report a failed command only to the query, and a wait may fail by itself.
    bool reached;
    HR_TRY(hr_cl_fence_query(fence, &reached));
    return reached ? HR_OK : HR_ERROR_UNSUPPORTED;
}

hr_status hr_cl_queue_wait(void *self, const hr_command *command) {
    hr_cl_queue *queue = self;
    hr_fence fence = command->as.wait.fence;
    // An event means nothing in another context.
    if (fence.value != hr_address_of(queue->device)) return HR_ERROR_UNSUPPORTED;
    cl_event event = fence.handle;
    return end_command(queue, HR_CL(EnqueueBarrierWithWaitList, queue->handle, 1, &event, NULL));
}

// ---- Stamps ----

hr_status hr_cl_stamp_record(void *self, void **out_stamp) {
    return enqueue_marker(self, out_stamp);
}

static hr_status read_stamp(cl_event event, cl_ulong *out_nanoseconds) {
    hr_status status =
        HR_CL(GetEventProfilingInfo, event, CL_PROFILING_COMMAND_END, HR_CL_INTO(*out_nanoseconds));
    if (status != HR_ERROR_UNSUPPORTED) return status;
    return hr_explain(status, "an adopted queue is timed only with CL_QUEUE_PROFILING_ENABLE");
}

hr_status hr_cl_stamp_elapsed(void *start, void *end, double *out_milliseconds) {
    cl_ulong from, to;
    HR_TRY(read_stamp(start, &from));
    HR_TRY(read_stamp(end, &to));
    *out_milliseconds = (double)(int64_t)(to - from) / HR_MILLISECOND;
    return HR_OK;
}

void hr_cl_stamp_release(void *stamp) { hr_cl.ReleaseEvent(stamp); }
