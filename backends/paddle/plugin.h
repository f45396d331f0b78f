// A loaded plug-in of Paddle's, and its devices.
#ifndef HR_PADDLE_PLUGIN_H
#define HR_PADDLE_PLUGIN_H

#include "api.h"
#include "base/common.h"

#include <headrace/backend.h>

// It lives for good, and is the handle of the open device too. Its fields are fixed.
typedef struct hr_paddle_device {
    const pd_table *table;
    const hr_core *core;
    int id; // the plug-in's
} hr_paddle_device;

static inline hr_status hr_paddle_check(int status, const char *call) {
    if (HR_LIKELY(status == 0)) return HR_OK;
    return HR_ERROR(HR_ERROR_SYSTEM, "the plug-in's %s failed with status %d", call, status);
}

#define HR_PADDLE(device, name, ...) \
    hr_paddle_check((device)->table->name(&(pd_device){(device)->id}, __VA_ARGS__), #name)

// The thread's current device, which Paddle relies on too.
typedef struct hr_paddle_guard {
    const pd_table *table; // NULL if there is nothing to restore
    pd_device previous;
} hr_paddle_guard;

// For a call that may make the device current.
static inline hr_paddle_guard hr_paddle_save(const hr_paddle_device *device) {
    const pd_table *table = device->table;
    pd_device previous = {0};
    bool differs =
        table->get_device && table->get_device(&previous) == 0 && previous.id != device->id;
    return (hr_paddle_guard){differs && table->set_device ? table : NULL, previous};
}

// A failure shows in the calls that follow.
static inline hr_paddle_guard hr_paddle_enter(const hr_paddle_device *device) {
    hr_paddle_guard guard = hr_paddle_save(device);
    if (device->table->set_device) device->table->set_device(&(pd_device){device->id});
    return guard;
}

static inline void hr_paddle_leave(hr_paddle_guard *guard) {
    if (guard->table) guard->table->set_device(&guard->previous);
}

// The device is current to the end of the block, however that is left.
#define HR_PADDLE_ENTER(device) \
    __attribute__((cleanup(hr_paddle_leave), unused)) hr_paddle_guard guard_ = \
        hr_paddle_enter(device)

#endif
