// A GPU that is open, and the rules for calling the driver on its behalf.
#ifndef HR_GPU_DEVICE_H
#define HR_GPU_DEVICE_H

#include "base/stack.h"
#include "base/sync.h"
#include "host/event_pool.h"
#include "host/releaser.h"
#include "vendor.h"

#include <headrace/backend.h>

extern const hr_core *hr_gpu_core;

// It holds one reference to the primary context.
typedef struct hr_gpu_device {
    int index, handle; // these five are fixed
    hr_device_properties properties;
    cu_context context;
    hr_releaser *releaser;
    _Atomic cu_result loss; // the first sticky error that was seen; see hr_gpu_lose

    // What other files keep for each device. Only the one that is named touches it.
    struct hr_gpu_memory *memory; // memory.c
    hr_event_pool *events[2];     // events.c: without timing, and with
    hr_stack retired_modules;     // module.c
    struct {
        hr_mutex lock;
        hr_link queues; // lock; those that have had a command that may fail
    } fallible;         // queue.c
    struct {
        hr_mutex lock;
        hr_gpu_groups all; // set once, under lock
        bool is_split;     // lock
    } groups;              // limit.c
} hr_gpu_device;

hr_status hr_gpu_device_create(int index, const hr_device_properties *properties,
                               hr_gpu_device **out_device);
void hr_gpu_device_destroy(hr_gpu_device *device);

// ---- Errors ----

// Fails in a forked child, which must not call the driver.
hr_status hr_gpu_check_process(void);

// Calls no driver function, so a stream's callback may use it.
void hr_gpu_lose(hr_gpu_device *device, cu_result cause);

// HR_ERROR_DEVICE_LOST, with the first cause, if the device has been seen to be lost.
hr_status hr_gpu_check_alive(hr_gpu_device *device);

// As hr_gpu_fail, and a sticky error loses `device`, unless that is NULL.
hr_status hr_gpu_device_fail(hr_gpu_device *device, cu_result result, const char *what);

static inline hr_status hr_gpu_check(hr_gpu_device *device, cu_result result, const char *what) {
    return HR_LIKELY(result == HR_CUDA_SUCCESS) ? HR_OK : hr_gpu_device_fail(device, result, what);
}

#define HR_GPU_CALL(device, name, ...) hr_gpu_check(device, hr_gpu.name(__VA_ARGS__), "cu" #name)

// ---- The context guard ----

// Under a guard, the device's context is current, and what the thread does cannot
// spoil a stream capture that another library has begun. Then the thread is left as it was found,
// since other libraries take their current device from the same place.
typedef struct hr_gpu_guard {
    hr_status status; // unless HR_OK, the driver must not be called
    bool has_pushed, has_relaxed;
    unsigned capture_mode;
    cu_context previous;
} hr_gpu_guard;

hr_gpu_guard hr_gpu_guard_enter(hr_gpu_device *device);

static inline void hr_gpu_guard_leave(hr_gpu_guard *guard) {
    if (guard->has_relaxed) hr_gpu.ThreadExchangeStreamCaptureMode(&guard->capture_mode);
    if (guard->has_pushed) hr_gpu.vendor->restore_context(guard->previous);
}

// Declares a guard that lasts to the end of the block, however that is left.
#define HR_GPU_GUARD(name, device) \
    __attribute__((cleanup(hr_gpu_guard_leave))) hr_gpu_guard name = hr_gpu_guard_enter(device)

// The same, and returns from the calling function if the driver must not be called.
#define HR_GPU_TRY_GUARD(device) \
    HR_GPU_GUARD(guard_, device); \
    HR_TRY(guard_.status)

// A guard that leaves the capture mode alone, since no mode forbids launching a kernel.
static inline hr_gpu_guard hr_gpu_guard_enter_to_launch(hr_gpu_device *device) {
    cu_context current;
    hr_status status = HR_GPU_CALL(device, CtxGetCurrent, &current);
    if (status != HR_OK || current == device->context) return (hr_gpu_guard){.status = status};
    status = HR_GPU_CALL(device, CtxPushCurrent, device->context);
    return (hr_gpu_guard){.status = status, .has_pushed = status == HR_OK, .previous = current};
}

// Under a guard. The stream is of the primary context, or of one of its green contexts.
hr_status hr_gpu_event_record(hr_gpu_device *device, cu_event handle, cu_stream stream);

// ---- While a host function is pending ----
//
// The stream stands still until the function returns, and some driver calls wait for the whole GPU
// to drain: freeing memory, or loading a module. Two things follow, or there would be a deadlock.
//
// The function itself must make no such call. Most are refused, but the core cannot be refused a
// free, so that is deferred to the device's releaser.
//
// Such a call on another thread may hold a lock of the driver's, which cuEventQuery needs too, and
// the function may be waiting for a fence. So fences are then read from a semaphore that the stream
// writes. A semaphore cannot tell of a fault, so the releaser's thread asks the driver about that.

// These bracket a host function, from before it is enqueued until it has returned.
void hr_gpu_callback_begin(hr_gpu_device *device);
void hr_gpu_callback_end(hr_gpu_device *device);
bool hr_gpu_has_pending_callbacks(const hr_gpu_device *device);

// Comes before whatever the driver may hold up until a GPU is idle. In a host function of any
// device that a GPU is waiting for, it fails with HR_ERROR_STATE, and names `action`.
hr_status hr_gpu_check_may_wait(const char *action);

// False if a host function is pending on any GPU. Otherwise none begins until hr_gpu_query_end.
bool hr_gpu_query_begin(void);
void hr_gpu_query_end(void);

// A release's `count` is of pages; anything else is one piece.
void hr_gpu_free_or_defer(hr_gpu_device *device, hr_release what);

// Has the releaser's thread soon query the event, and lose the device if it has failed. False if
// there can be no such thread.
bool hr_gpu_watch(hr_gpu_device *device, cu_event event);

#endif
