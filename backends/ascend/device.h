// AscendCL, its errors, and the devices that it has.
#ifndef HR_ASCEND_DEVICE_H
#define HR_ASCEND_DEVICE_H

#include "api.h"
#include "base/list.h"
#include "base/mutex.h"
#include "base/tree.h"
#include "host/event_pool.h"

#include <headrace/backend.h>

extern const hr_core *hr_ascend_core;

// Fixed by hr_ascend_device_count.
extern struct hr_acl_functions {
// NOLINTNEXTLINE(bugprone-macro-parentheses)
#define HR_ACL_DECLARE(result, name, parameters) result(*name) parameters;
    HR_ACL_FUNCTIONS(HR_ACL_DECLARE)
#undef HR_ACL_DECLARE
} hr_acl;

// A device that is open. It holds one reference to the default context, which other libraries use.
typedef struct hr_ascend_device {
    int index; // these six are fixed
    hr_device_properties properties;
    int64_t vector_cores; // on older chips, fewer than its compute units, or none
    acl_context context;
    int most_events;          // in each pool
    hr_event_pool *events[2]; // without timing, and with
    _Atomic int events_in_use[2];
    _Atomic int loss; // the first error that said that its work has stopped

    hr_mutex pages_lock;
    hr_tree_node *pages; // pages_lock; memory.c's, by address

    hr_mutex fences_lock;
    hr_link fences; // fences_lock; queue.c's that still have an event, oldest first

    hr_mutex calls_lock;
    acl_event last_call; // calls_lock; behind its latest host function, or NULL
} hr_ascend_device;

// An event of a pool.
typedef struct hr_ascend_event {
    acl_event handle; // NULL until it is first recorded
    hr_ascend_device *device;
    bool is_timed;
} hr_ascend_event;

hr_status hr_ascend_device_count(int *out_count);
hr_status hr_ascend_device_describe(int index, hr_device_properties *properties);
hr_status hr_ascend_device_open(int index, void **out_device);
void hr_ascend_device_close(void *device);

// ---- Errors ----

// Describes a call's failure. A fault loses `device`, unless that is NULL.
hr_status hr_ascend_fail(hr_ascend_device *device, int code, const char *call);

static inline hr_status hr_ascend_check(hr_ascend_device *device, int code, const char *call) {
    return HR_LIKELY(code == 0) ? HR_OK : hr_ascend_fail(device, code, call);
}

#define HR_ACL(device, name, ...) hr_ascend_check(device, hr_acl.name(__VA_ARGS__), #name)

// For the result of a query or a wait, which fail only if the work has.
void hr_ascend_lose(hr_ascend_device *device, int code);

// HR_ERROR_DEVICE_LOST, with the first cause, if the device has been seen to be lost.
hr_status hr_ascend_check_alive(const hr_ascend_device *device);

// ---- Contexts ----

// Makes the device's context current, and returns the one to restore, or NULL. A thread that had
// none keeps the device's, as AscendCL cannot unset it. A failure shows in the calls that follow.
acl_context hr_ascend_enter(const hr_ascend_device *device);
void hr_ascend_leave(const acl_context *previous);

// The device's context is current to the end of the block, however that is left.
#define HR_ASCEND_ENTER(device) \
    __attribute__((cleanup(hr_ascend_leave), unused)) const acl_context previous_ = \
        hr_ascend_enter(device)

#endif
