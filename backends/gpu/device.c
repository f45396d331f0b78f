// A GPU's context, its loss, and what must wait while a host function is pending.
#include "device.h"

#include "base/fork.h"
#include "base/thread.h"

#define QUERY_NAP (HR_MILLISECOND / 100)

const hr_core *hr_gpu_core;

// A device, with the fields that no other file sees.
typedef struct device_state {
    hr_gpu_device shared;
    _Atomic size_t pending_callbacks;
    _Atomic cu_event watched; // or NULL
} device_state;

static device_state *state_of(const hr_gpu_device *device) { return (device_state *)device; }

static void check_for_fault(void *device) {
    cu_event event = state_of(device)->watched;
    if (!event) return;
    HR_GPU_GUARD(guard, device);
    if (guard.status != HR_OK || hr_gpu.vendor->queries_spoil_captures) return;
    cu_result result = hr_gpu.EventQuery(event);
    if (hr_gpu_is_sticky(result)) hr_gpu_lose(device, result);
}

hr_status hr_gpu_device_create(int index, const hr_device_properties *properties,
                               hr_gpu_device **out_device) {
    device_state *state = calloc(1, sizeof *state);
    if (!state) return HR_NO_HOST_MEMORY();
    hr_gpu_device *device = *out_device = &state->shared;
    device->index = index;
    device->properties = *properties;
    hr_list_init(&device->fallible.queues);
    hr_status status = hr_releaser_create(device, check_for_fault, &device->releaser);
    if (status == HR_OK) status = HR_GPU_CALL(NULL, DeviceGet, &device->handle, index);
    if (status == HR_OK)
        status = HR_GPU_CALL(NULL, DevicePrimaryCtxRetain, &device->context, device->handle);
    if (status != HR_OK) {
        hr_releaser_destroy(device->releaser);
        free(state);
    }
    return status;
}

void hr_gpu_device_destroy(hr_gpu_device *device) {
    hr_releaser_destroy(device->releaser);
    hr_gpu.DevicePrimaryCtxRelease(device->handle);
    free(device->groups.all.details);
    free(device);
}

// ---- Calling the driver ----

hr_status hr_gpu_check_process(void) {
    if (hr_gpu.forks_at_load == hr_fork_count()) return HR_OK;
    return HR_ERROR(HR_ERROR_DEVICE_LOST,
                    "%s does not work in a process that was forked after "
                    "its parent looked for GPUs; spawn it instead",
                    hr_gpu.vendor->title);
}

hr_gpu_guard hr_gpu_guard_enter(hr_gpu_device *device) {
    hr_gpu_guard guard = hr_gpu_guard_enter_to_launch(device);
    guard.capture_mode = HR_CU_STREAM_CAPTURE_MODE_RELAXED;
    guard.has_relaxed =
        guard.status == HR_OK && !hr_gpu.ThreadExchangeStreamCaptureMode(&guard.capture_mode);
    return guard;
}

void hr_gpu_lose(hr_gpu_device *device, cu_result cause) {
    cu_result none = HR_CUDA_SUCCESS;
    atomic_compare_exchange_strong(&device->loss, &none, cause);
}

hr_status hr_gpu_check_alive(hr_gpu_device *device) {
    cu_result loss = device->loss;
    if (HR_LIKELY(loss == HR_CUDA_SUCCESS)) return HR_OK;
    // Naming the call that happened to meet the error would only mislead.
    (void)hr_gpu_fail(loss, "the GPU has stopped for good");
    return HR_ERROR_DEVICE_LOST;
}

hr_status hr_gpu_device_fail(hr_gpu_device *device, cu_result result, const char *what) {
    if (!device || !hr_gpu_is_sticky(result)) return hr_gpu_fail(result, what);
    hr_gpu_lose(device, result);
    return hr_gpu_check_alive(device);
}

// cuEventRecord may insist on an event of the stream's own context. The other call is the second
// choice, since it covers all of that context's streams.
hr_status hr_gpu_event_record(hr_gpu_device *device, cu_event handle, cu_stream stream) {
    cu_result result = hr_gpu.EventRecord(handle, stream);
    cu_context context;
    cu_green green;
    if ((result == HR_CUDA_ERROR_INVALID_HANDLE || result == HR_CUDA_ERROR_INVALID_CONTEXT) &&
        hr_gpu_has_green_contexts() && !hr_gpu.StreamGetCtx_v2(stream, &context, &green) && green)
        return HR_GPU_CALL(device, GreenCtxRecordEvent, green, handle);
    return hr_gpu_check(device, result, "cuEventRecord");
}

// ---- Pending host functions ----

// Of all GPUs, since the driver's lock may be too. Each side raises its own before it reads the
// other, so at least one of them sees the other.
static _Atomic size_t callbacks, queries;

void hr_gpu_callback_begin(hr_gpu_device *device) {
    callbacks++;
    while (queries > 0) hr_sleep(QUERY_NAP);
    state_of(device)->pending_callbacks++;
}

void hr_gpu_callback_end(hr_gpu_device *device) {
    state_of(device)->pending_callbacks--;
    callbacks--;
}

bool hr_gpu_has_pending_callbacks(const hr_gpu_device *device) {
    return state_of(device)->pending_callbacks > 0;
}

bool hr_gpu_query_begin(void) {
    if (callbacks > 0) return false;
    queries++;
    if (callbacks == 0) return true;
    queries--;
    return false;
}

void hr_gpu_query_end(void) { queries--; }

hr_status hr_gpu_check_may_wait(const char *action) {
    if (HR_LIKELY(!hr_gpu_core->awaits_caller("gpu"))) return HR_OK;
    return HR_ERROR(HR_ERROR_STATE,
                    "this host function cannot %s: that may wait for the GPU, which is waiting "
                    "for the function; do it before queuing the function",
                    action);
}

void hr_gpu_free_or_defer(hr_gpu_device *device, hr_release what) {
    hr_releaser_release(device->releaser, what, hr_gpu_core->awaits_caller("gpu"));
}

bool hr_gpu_watch(hr_gpu_device *device, cu_event event) {
    state_of(device)->watched = event;
    return hr_releaser_poll(device->releaser);
}
