// An event may be recorded again at once, reached or not: a wait that is already queued keeps to
// the record that it was given.
#include "events.h"

#include "queue.h"

// The handle of a fence or a stamp. A fence's value counts the host functions before it.
typedef struct event {
    hr_gpu_device *device;
    cu_event handle; // NULL until it is first recorded
    bool is_timed;   // timing makes a record dearer
    bool was_idle;   // a fence that had nothing to follow, so `handle` was not recorded
    hr_callback_thread *callbacks;
    const hr_gpu_semaphore *progress; // of a fence, unless the driver cannot write one
    uint32_t number;                  // what that then reaches
} event;

static void release(event *spare) {
    hr_event_pool_give(spare->device->events[spare->is_timed], spare);
}

static hr_status record_on(cu_stream stream, event *recorded) {
    if (!recorded->handle) {
        cu_event handle;
        HR_TRY(HR_GPU_CALL(recorded->device, EventCreate, &handle,
                           recorded->is_timed ? HR_CU_EVENT_DEFAULT : HR_CU_EVENT_DISABLE_TIMING));
        recorded->handle = handle;
    }
    return hr_gpu_event_record(recorded->device, recorded->handle, stream);
}

// A fence is recorded only when somebody asks, and an event is not reached at once even on an idle
// stream. Without this, what was freed on another library's stream would be busy at the first ask.
static bool is_idle_foreign(hr_gpu_queue *queue) {
    if (!hr_gpu_queue_is_foreign(queue) || !hr_gpu_query_begin()) return false;
    bool is_idle = hr_gpu.StreamQuery(hr_gpu_queue_stream(queue)) == HR_CUDA_SUCCESS;
    hr_gpu_query_end();
    return is_idle;
}

// The signal comes before the record, so that it has landed by the time that the event is reached.
static hr_status enqueue_record(hr_gpu_queue *queue, void *argument) {
    event *recorded = argument;
    if (!recorded->is_timed) {
        recorded->was_idle = is_idle_foreign(queue);
        if (recorded->was_idle) return HR_OK;
        HR_TRY(hr_gpu_enqueue_signal(queue, &recorded->progress, &recorded->number));
    }
    return record_on(hr_gpu_queue_stream(queue), recorded);
}

// NULL if the host has no memory.
static event *take(hr_gpu_device *device, bool is_timed) {
    event *spare = hr_event_pool_take(device->events[is_timed]);
    if (spare) *spare = (event){.device = device, .handle = spare->handle, .is_timed = is_timed};
    return spare;
}

// On a lost device the event is not really recorded, so whoever reads one checks for that first.
static hr_status record(hr_gpu_queue *queue, bool is_timed, void **out_event) {
    event *recorded = take(hr_gpu_queue_device(queue), is_timed);
    if (!recorded) return HR_NO_HOST_MEMORY();
    recorded->callbacks = hr_gpu_queue_callbacks(queue);
    hr_status status = hr_gpu_queue_run(queue, enqueue_record, recorded);
    if (status == HR_OK) {
        *out_event = recorded;
    } else {
        release(recorded);
    }
    return status;
}

hr_status hr_gpu_events_open(hr_gpu_device *device) {
    for (size_t i = 0; i < HR_COUNT_OF(device->events); i++)
        HR_TRY(hr_event_pool_create(sizeof(event), &device->events[i]));
    return HR_OK;
}

static void destroy(void *record) {
    const event *spare = record;
    if (spare->handle) hr_gpu.EventDestroy(spare->handle);
}

static void forget(void *record) { (void)record; }

void hr_gpu_events_free(hr_gpu_device *device) {
    HR_GPU_GUARD(guard, device);
    for (size_t i = 0; i < HR_COUNT_OF(device->events); i++)
        hr_event_pool_destroy(device->events[i], guard.status == HR_OK ? destroy : forget);
}

// ---- Fences ----

hr_status hr_gpu_fence_record(void *queue, hr_fence *out_fence) {
    out_fence->value = hr_callback_thread_posted(hr_gpu_queue_callbacks(queue));
    return record(queue, false, &out_fence->handle);
}

void hr_gpu_fence_release(hr_fence fence) { release(fence.handle); }

static bool has_signalled(const event *recorded) {
    return recorded->progress && hr_gpu_semaphore_has_reached(recorded->progress, recorded->number);
}

static hr_status query_once(const event *recorded, bool *out_reached) {
    HR_GPU_TRY_GUARD(recorded->device);
    if (recorded->progress && hr_gpu.vendor->queries_spoil_captures) {
        *out_reached = has_signalled(recorded);
        return HR_OK;
    }
    cu_result result = hr_gpu.EventQuery(recorded->handle);
    // The last two are such a driver's answers until the capture ends.
    if (result == HR_CUDA_ERROR_NOT_READY || result == HR_CUDA_ERROR_CAPTURED_EVENT ||
        result == HR_CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED)
        return HR_OK;
    *out_reached = result == HR_CUDA_SUCCESS;
    return hr_gpu_check(recorded->device, result, "cuEventQuery");
}

// An error that is not sticky loses the device only if it stays, and want of memory never does.
static hr_status query_driver(const event *recorded, bool *out_reached) {
    enum { TRIES = 3 };
    hr_status status = HR_OK;
    for (int i = 0; i < TRIES; i++) {
        status = query_once(recorded, out_reached);
        if (status == HR_OK || status == HR_ERROR_DEVICE_LOST) return status;
    }
    if (status != HR_ERROR_OUT_OF_MEMORY) return status;
    *out_reached = has_signalled(recorded);
    return HR_OK;
}

// While a host function is pending the driver is asked only as a last resort: see device.h.
static hr_status query(const event *recorded, bool *out_reached) {
    HR_TRY(hr_gpu_check_alive(recorded->device));
    *out_reached = recorded->was_idle;
    if (*out_reached) return HR_OK;
    if (hr_gpu_query_begin()) {
        hr_status status = query_driver(recorded, out_reached);
        hr_gpu_query_end();
        return status;
    }
    if (recorded->progress) {
        *out_reached = has_signalled(recorded);
        if (*out_reached || hr_gpu_watch(recorded->device, recorded->handle)) return HR_OK;
    }
    return query_driver(recorded, out_reached);
}

hr_status hr_gpu_fence_query(hr_fence fence, bool *out_reached) {
    const event *recorded = fence.handle;
    *out_reached = false;
    hr_status status = query(recorded, out_reached);
    if (*out_reached) hr_gpu_failures_report(recorded->device);
    // A loss stops the GPU, but not a host function, and the core must not free what that uses.
    if (hr_callback_thread_wait(recorded->callbacks, fence.value, 0)) return status;
    *out_reached = false;
    return HR_OK;
}

static hr_status enqueue_wait(hr_gpu_queue *queue, void *command) {
    const event *awaited = ((const hr_command *)command)->as.wait.fence.handle;
    if (awaited->was_idle) return HR_OK;
    cu_stream stream = hr_gpu_queue_stream(queue);
    if (awaited->device == hr_gpu_queue_device(queue))
        return HR_GPU_CALL(awaited->device, StreamWaitEvent, stream, awaited->handle, 0);
    // If the other GPU is in trouble, the core waits on the host, and finds out there.
    bool has_failed = awaited->device->loss || hr_gpu.StreamWaitEvent(stream, awaited->handle, 0);
    return has_failed ? HR_ERROR_UNSUPPORTED : HR_OK;
}

hr_status hr_gpu_queue_wait(void *queue, const hr_command *command) {
    return hr_gpu_queue_submit_with(queue, enqueue_wait, command);
}

// ---- Other libraries' streams ----

static hr_status check_native(hr_gpu_device *device, const hr_gpu_guard *guard, void *native) {
    HR_TRY(guard->status);
    HR_TRY(hr_gpu_check_alive(device));
    return hr_gpu_check_not_captured(device, native);
}

hr_status hr_gpu_native_wait(void *device, void *native, hr_fence fence) {
    HR_GPU_GUARD(guard, device);
    HR_TRY(check_native(device, &guard, native));
    const event *awaited = fence.handle;
    if (awaited->was_idle) return HR_OK;
    return HR_GPU_CALL(device, StreamWaitEvent, native, awaited->handle, 0);
}

hr_status hr_gpu_native_record(void *device, void *native, hr_fence *out_fence) {
    HR_GPU_GUARD(guard, device);
    HR_TRY(check_native(device, &guard, native));
    event *recorded = take(device, false);
    if (!recorded) return HR_NO_HOST_MEMORY();
    *out_fence = (hr_fence){recorded, 0};
    hr_status status = record_on(native, recorded);
    if (status != HR_OK) release(recorded);
    return status;
}

// ---- Stamps ----

hr_status hr_gpu_stamp_record(void *queue, void **out_stamp) {
    return record(queue, true, out_stamp);
}

hr_status hr_gpu_stamp_elapsed(void *start, void *end, double *out_milliseconds) {
    const event *first = start, *last = end;
    HR_TRY(hr_gpu_check_alive(first->device));
    HR_GPU_TRY_GUARD(first->device);
    float milliseconds;
    HR_TRY(
        HR_GPU_CALL(first->device, EventElapsedTime, &milliseconds, first->handle, last->handle));
    *out_milliseconds = milliseconds;
    return HR_OK;
}

void hr_gpu_stamp_release(void *stamp) { release(stamp); }
