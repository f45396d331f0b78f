// A device's name, its start, and the parts that higher layers keep for it.
#include "device/device.h"

#include "base/text.h"

static void inherit(hr_fork_guard *guard) {
    hr_device *device = HR_CONTAINER_OF(guard, hr_device, guard);
    hr_mutex_inherit(&device->collect_lock);
    free(device->unseen_failure);
    device->unseen_failure = NULL;
    device->has_unseen_failure = false;
    if (device->backend->device_inherit && device->is_started) {
        device->backend->device_inherit(device->handle);
    }
}

void hr_device_init(hr_device *device, const hr_backend *backend, int index) {
    static _Atomic size_t devices_made;
    device->backend = backend;
    device->submit[HR_COMMAND_LAUNCH] = backend->queue_launch;
    device->submit[HR_COMMAND_COPY] = backend->queue_copy;
    device->submit[HR_COMMAND_FILL] = backend->queue_fill;
    device->submit[HR_COMMAND_CALL] = backend->queue_call;
    device->submit[HR_COMMAND_WAIT] = backend->queue_wait;
    device->submit[HR_COMMAND_NATIVE] = backend->queue_native;
    device->submit[HR_COMMAND_GRAPH] = backend->queue_graph;
    device->index = index;
    device->lock.level = HR_LEVEL_LEAF;
    device->ordinal = atomic_fetch_add(&devices_made, 1);
    hr_append(device->name, sizeof device->name, "%s", backend->type);
    if (strcmp(backend->type, "cpu") != 0) {
        hr_append(device->name, sizeof device->name, ":%d", index);
    }
    hr_list_init(&device->streams);
    hr_list_init(&device->draining_streams);
    hr_list_init(&device->spare_streams);
    hr_list_init(&device->retired);
    device->guard =
        (hr_fork_guard){.lock = &device->lock, .rank = HR_LEVEL_LEAF, .in_child = inherit};
    hr_fork_register(&device->guard);
}

// ---- Questions ----

const char *hr_device_type(const hr_device *device) { return device->backend->type; }
int hr_device_index(const hr_device *device) { return device->index; }
const char *hr_device_name(const hr_device *device) { return device->name; }
bool hr_device_is_started(const hr_device *device) { return atomic_load(&device->is_started); }

const hr_device_properties *hr_device_get_properties(const hr_device *device) {
    return &device->properties;
}

const char *hr_capability_name(uint64_t capability) {
    static const char *const names[] = {
        "host_access", "host_kernels", "map_pages",     "pin_memory",  "prioritize",
        "time",        "skip_work",    "count_work",    "call_native", "share_streams",
        "copy_peer",   "launch_grid",  "run_graphs",    "block_calls", "limit_units",
        "share_pages", "patch_sizes",  "run_on_caller", "take_tables",
    };
    for (size_t i = 0; i < HR_COUNT_OF(names); i++) {
        if (capability == (uint64_t)1 << i) return names[i];
    }
    return NULL;
}

hr_status hr_device_require(const hr_device *device, hr_capability capability, const char *what) {
    if (hr_device_can(device, capability)) return HR_OK;
    return HR_ERROR(HR_ERROR_UNSUPPORTED, "%s cannot %s: it lacks the capability %s", device->name,
                    what, hr_capability_name(capability));
}

// ---- Starting ----

void (*hr_device_on_start)(const hr_device *device);

hr_status hr_device_check_process(const hr_device *device) {
    if (!device->is_lost_by_fork) return HR_OK;
    return HR_ERROR(HR_ERROR_DEVICE_LOST,
                    "%s was in use before this process was forked, and its driver stayed behind; "
                    "spawn the process instead",
                    device->name);
}

void hr_device_guard(const hr_device *device, hr_fork_guard *guard, hr_fork_guard wanted) {
    *guard = wanted;
    if (!device->backend->device_inherit) guard->rank = HR_LEVEL_NONE;
    hr_fork_register(guard);
}

static hr_status open_device(hr_device *device) {
    device->was_wanted = true;
    if (device->is_replaced) return HR_ERROR(HR_ERROR_STATE, "a plug-in has taken its type");
    device->handle = NULL;
    HR_TRY(device->backend->device_open(device->index, &device->handle));
    if (device->handle) return HR_OK;
    device->backend->device_close(NULL);
    return HR_ERROR(HR_ERROR_INVALID,
                    "its back end's device_open gave a NULL handle, which would mean the host");
}

hr_status hr_device_hold(hr_device *device) {
    HR_TRY(hr_device_check_process(device));
    hr_status status = HR_OK;
    hr_mutex_lock(&device->lifecycle_lock);
    if (!hr_device_is_started(device)) {
        device->loss_cause = 0;
        status = open_device(device);
        if (status == HR_OK) hr_device_on_start(device);
        atomic_store(&device->is_started, status == HR_OK);
    }
    if (status == HR_OK) device->holds++;
    hr_mutex_unlock(&device->lifecycle_lock);
    return hr_explain(status, "cannot start %s", device->name);
}

void hr_device_drop(hr_device *device) {
    hr_mutex_lock(&device->lifecycle_lock);
    device->holds--;
    hr_mutex_unlock(&device->lifecycle_lock);
}

// ---- Higher layers' state ----

hr_status hr_device_get_state(hr_device *device, hr_state_kind kind, size_t size,
                              void (*init)(hr_layer_state *state, hr_device *device),
                              hr_layer_state **out_state) {
    *out_state = hr_device_peek_state(device, kind);
    if (HR_LIKELY(*out_state)) return HR_OK;
    hr_mutex_lock(&device->lock);
    hr_layer_state *state = hr_device_peek_state(device, kind);
    if (!state && (state = hr_calloc_aligned(size))) {
        init(state, device);
        atomic_store_explicit(&device->states[kind], state, memory_order_release);
    }
    hr_mutex_unlock(&device->lock);
    *out_state = state;
    return state ? HR_OK : HR_NO_HOST_MEMORY();
}

void hr_resource_list_init(hr_layer_state *state, hr_device *device,
                           hr_status (*release_resources)(hr_layer_state *state)) {
    hr_resource_list *list = (hr_resource_list *)state;
    state->release_resources = release_resources;
    list->device = device;
    hr_list_init(&list->members);
    hr_device_guard(device, &list->guard,
                    (hr_fork_guard){.lock = &list->lock, .rank = HR_LEVEL_RESOURCES});
}
