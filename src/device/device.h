// A device, as the layers above see it.
#ifndef HR_DEVICE_DEVICE_H
#define HR_DEVICE_DEVICE_H

#include "base/deferred.h"
#include "base/fork.h"
#include "base/list.h"

#include <headrace/backend.h>
#include <headrace/limit.h>
#include <headrace/observer.h>

#define HR_COMMAND_KINDS (HR_COMMAND_GRAPH + 1)
#define HR_TYPE_NAME_SIZE 24
#define HR_TYPE_NAME_LETTERS "abcdefghijklmnopqrstuvwxyz0123456789_"

// State that a higher layer keeps for each device, embedded first in that layer's own struct. It
// is how releasing a device reaches layers that this one may not name.
typedef struct hr_layer_state {
    hr_status (*check_unused)(struct hr_layer_state *state);      // may be NULL
    hr_status (*release_resources)(struct hr_layer_state *state); // all that it has of the driver's
} hr_layer_state;

// A part that lists the objects that hold something of the driver's, in order to take that back.
typedef struct hr_resource_list {
    hr_layer_state state;
    hr_device *device;
    hr_mutex lock; // held across calls to the back end
    hr_fork_guard guard;
    hr_link members; // lock
} hr_resource_list;

// In the order in which they give back.
typedef enum hr_state_kind {
    HR_STATE_GRAPHS,
    HR_STATE_MODULES,
    HR_STATE_TIMELINE,
    HR_STATE_TIMESTAMPS,
    HR_STATE_MEMORY,
    HR_STATE_COUNT
} hr_state_kind;

// What a thread can make current on each device.
typedef enum hr_binding_kind {
    HR_BINDING_STREAM,
    HR_BINDING_POOL,
    HR_BINDING_COUNT
} hr_binding_kind;

// Never freed. The back end's device is open from the first hold until hr_device_release finds no
// holds; every queue, region of memory and loaded module is one.
struct hr_device {
    const hr_backend *backend;
    hr_submit_function submit[HR_COMMAND_KINDS]; // the back end's, by kind; limit.c sends limits
    int index;
    size_t ordinal; // among all devices
    char name[HR_TYPE_NAME_SIZE + 12];
    hr_device_properties properties;
    bool is_address_only; // a replay's, whose ranges take none of the process's addresses
    _Atomic(hr_stream *) default_stream;              // set once
    _Atomic(hr_stream *) communication_stream;        // set once
    _Atomic(hr_layer_state *) states[HR_STATE_COUNT]; // each set once
    void (*_Atomic after_wait)(hr_device *device); // set once, if at all; see hr_device_after_wait

    hr_mutex lifecycle_lock;
    void *handle;            // lifecycle_lock; also readable under a hold
    size_t holds;            // lifecycle_lock
    _Atomic bool is_started; // written under lifecycle_lock
    // A start sets the first and then reads the second. A plug-in that takes the type does the
    // reverse, so they cannot both go ahead.
    _Atomic bool was_wanted, is_replaced;
    uint64_t loss_cause;  // see stream/unseen.h; one for all its streams, until it is started again
    bool is_lost_by_fork; // by a fork; set while the child has one thread

    hr_mutex collect_lock; // only ever tried; see hr_streams_collect

    hr_mutex lock;
    hr_fork_guard guard;
    hr_link streams;                 // lock; those that have an owner
    hr_link draining_streams;        // lock; released, perhaps still at work
    hr_link spare_streams;           // lock; done, and free to be reused
    hr_compute_limit limit;          // lock; as asked for, and 0 for none
    uint64_t last_stream_id;         // lock
    bool has_unseen_failure;         // lock; of a stream that was released before anyone saw it
    char *unseen_failure;            // lock; its message, if there was memory for that
    uint64_t unseen_cause;           // lock; and its number, see stream/unseen.h
    hr_link retired;                 // lock; see retire.h
    _Atomic size_t pending_cleanups; // draining streams and retired things

    hr_deferred deferred; // releases that found a lock of this device's stuck
    _Atomic uint64_t supplied_waits;
};

void hr_device_init(hr_device *device, const hr_backend *backend, int index);

static inline bool hr_device_can(const hr_device *device, hr_capability capability) {
    return device->properties.capabilities & capability;
}

// HR_ERROR_UNSUPPORTED, saying that the device cannot do `what`, unless it has the capability.
hr_status hr_device_require(const hr_device *device, hr_capability capability, const char *what);

// Fails in a child whose fork left the device behind. Nothing may then call its back end.
hr_status hr_device_check_process(const hr_device *device);

// Registers a guard for a lock that is held across calls to the device's back end. A fork waits for
// it only if the device survives forks.
void hr_device_guard(const hr_device *device, hr_fork_guard *guard, hr_fork_guard wanted);

// Called as each device starts. It is set once, when the library is loaded.
extern void (*hr_device_on_start)(const hr_device *device);

// Starts the device if need be, and keeps it open until the matching drop.
hr_status hr_device_hold(hr_device *device);
void hr_device_drop(hr_device *device);

// The device's part of that kind. The first call makes it: `size` zeroed bytes, given to `init`.
hr_status hr_device_get_state(hr_device *device, hr_state_kind kind, size_t size,
                              void (*init)(hr_layer_state *state, hr_device *device),
                              hr_layer_state **out_state);

// For an `init` whose part is an hr_resource_list.
void hr_resource_list_init(hr_layer_state *state, hr_device *device,
                           hr_status (*release_resources)(hr_layer_state *state));

static inline hr_layer_state *hr_device_peek_state(hr_device *device, hr_state_kind kind) {
    // Acquires the release in hr_device_get_state.
    return atomic_load_explicit(&device->states[kind], memory_order_acquire);
}

static inline size_t hr_binding_key(const hr_device *device, hr_binding_kind kind) {
    return device->ordinal * HR_BINDING_COUNT + kind;
}

#endif
