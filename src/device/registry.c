// Checks back ends' tables, keeps them, and enumerates their devices.
#include "device/registry.h"

#include "base/builtin.h"
#include "base/settings.h"

#include <headrace/buffer.h>

// ---- Checking a table ----

// Stands beside the capabilities, for a back end that shows any sign of kernels.
#define HAS_KERNELS ((uint64_t)1 << 63)

// A function is needed by every device that has all of `with` and none of `without`.
static const struct requirement {
    const char *name;
    size_t offset;
    uint64_t with, without;
} requirements[] = {
#define NEEDS(function, with, without) \
    { #function, offsetof(hr_backend, function), with, without }
    NEEDS(device_count, 0, 0),
    NEEDS(device_describe, 0, 0),
    NEEDS(device_open, 0, 0),
    NEEDS(device_close, 0, 0),
    NEEDS(memory_allocate, 0, 0),
    NEEDS(memory_free, 0, 0),
    NEEDS(queue_create, 0, 0),
    NEEDS(queue_destroy, 0, 0),
    NEEDS(queue_copy, 0, 0),
    NEEDS(queue_fill, 0, 0),
    NEEDS(queue_call, 0, 0),
    NEEDS(queue_wait, 0, 0),
    NEEDS(fence_record, 0, HR_CAN_COUNT_WORK),
    NEEDS(fence_release, 0, HR_CAN_COUNT_WORK),
    NEEDS(fence_query, 0, 0),
    NEEDS(queue_launch, HAS_KERNELS, 0),
    NEEDS(module_load, HAS_KERNELS, 0),
    NEEDS(module_unload, HAS_KERNELS, 0),
    NEEDS(module_find, HAS_KERNELS, 0),
    NEEDS(queue_native, HR_CAN_CALL_NATIVE, 0),
    NEEDS(queue_get_native, HR_CAN_SHARE_STREAMS, 0),
    NEEDS(host_allocate, HR_CAN_PIN_MEMORY, 0),
    NEEDS(host_free, HR_CAN_PIN_MEMORY, 0),
    NEEDS(stamp_record, HR_CAN_TIME, 0),
    NEEDS(stamp_elapsed, HR_CAN_TIME, 0),
    NEEDS(stamp_release, HR_CAN_TIME, 0),
    NEEDS(range_reserve, HR_CAN_MAP_PAGES, 0),
    NEEDS(range_free, HR_CAN_MAP_PAGES, 0),
    NEEDS(pages_map, HR_CAN_MAP_PAGES, 0),
    NEEDS(pages_unmap, HR_CAN_MAP_PAGES, 0),
    NEEDS(graph_create, HR_CAN_RUN_GRAPHS, 0),
    NEEDS(graph_destroy, HR_CAN_RUN_GRAPHS, 0),
    NEEDS(queue_graph, HR_CAN_RUN_GRAPHS, 0),
    NEEDS(queue_limit, HR_CAN_LIMIT_UNITS, 0),
    NEEDS(queue_claim, HR_CAN_RUN_ON_CALLER, 0),
    NEEDS(queue_run_claimed, HR_CAN_RUN_ON_CALLER, 0),
#undef NEEDS
};

static hr_status check_functions(const hr_backend *backend, uint64_t capabilities) {
    if (backend->queue_launch || backend->module_load || backend->module_unload ||
        backend->module_find || capabilities & (HR_CAN_HOST_KERNELS | HR_CAN_LAUNCH_GRID))
        capabilities |= HAS_KERNELS;
    for (size_t i = 0; i < HR_COUNT_OF(requirements); i++) {
        const struct requirement *need = &requirements[i];
        void (*function)(void);
        memcpy(&function, (const char *)backend + need->offset, sizeof function);
        if (function || (need->with & ~capabilities) || (need->without & capabilities)) continue;
        if (!(need->with & ~HAS_KERNELS)) {
            return HR_ERROR(HR_ERROR_INVALID, "its table lacks the required function %s",
                            need->name);
        }
        return HR_ERROR(HR_ERROR_INVALID, "it claims %s, but its table lacks %s",
                        hr_capability_name(need->with), need->name);
    }
    return HR_OK;
}

static hr_status copy_table(const hr_backend *table, hr_platform *platform) {
    hr_backend *backend = &platform->backend;
    if (table->version_major != HR_BACKEND_VERSION_MAJOR) {
        return HR_ERROR(HR_ERROR_UNSUPPORTED,
                        "it was built for version %" PRIu32 " of the back-end table, and Headrace "
                        "%s has version %d",
                        table->version_major, HR_VERSION, HR_BACKEND_VERSION_MAJOR);
    }
    // A shorter table keeps the zeros behind it; a longer one's extra functions go unused.
    memcpy(backend, table,
           hr_round_down(hr_min(table->struct_size, sizeof *backend), sizeof(void *)));
    const char *type = backend->type ? backend->type : "";
    size_t length = strlen(type);
    if (length == 0 || length >= sizeof platform->type ||
        strspn(type, HR_TYPE_NAME_LETTERS) != length) {
        return HR_ERROR(HR_ERROR_INVALID,
                        "its type '%s' is not 1 to %d lower-case letters, digits and underscores",
                        type, HR_TYPE_NAME_SIZE - 1);
    }
    backend->type = memcpy(platform->type, type, length);
    if (backend->native_record && !backend->fence_release) {
        return HR_ERROR(HR_ERROR_INVALID, "its table has native_record, but not fence_release");
    }
    if (!backend->host_allocate != !backend->host_free) {
        return HR_ERROR(HR_ERROR_INVALID, "its table has only one of host_allocate and host_free");
    }
    if (!backend->host_register != !backend->host_unregister) {
        return HR_ERROR(HR_ERROR_INVALID,
                        "its table has only one of host_register and host_unregister");
    }
    // What depends on capabilities is checked when the devices have been described.
    return check_functions(backend, HR_CAN_COUNT_WORK);
}

static hr_status check_properties(const hr_backend *backend, hr_device_properties *properties) {
    properties->name[sizeof properties->name - 1] = '\0';
    properties->pci_address[sizeof properties->pci_address - 1] = '\0';
    properties->driver[sizeof properties->driver - 1] = '\0';
    properties->architecture[sizeof properties->architecture - 1] = '\0';
    uint64_t claims = properties->capabilities, page = properties->page_size;
    if ((claims & HR_CAN_MAP_PAGES) && (page < HR_BUFFER_ALIGNMENT || (page & (page - 1)))) {
        return HR_ERROR(HR_ERROR_INVALID, "its page_size %" PRIu64 " is not a power of two from %d",
                        page, HR_BUFFER_ALIGNMENT);
    }
    if ((claims & HR_CAN_COUNT_WORK) && (claims & HR_CAN_SHARE_STREAMS)) {
        return HR_ERROR(HR_ERROR_INVALID, "it claims count_work and share_streams, but the work "
                                          "that others queue cannot be counted");
    }
    if ((claims & HR_CAN_RUN_ON_CALLER) && !(claims & HR_CAN_COUNT_WORK)) {
        return HR_ERROR(HR_ERROR_INVALID, "it claims run_on_caller, but not count_work");
    }
    if ((claims & HR_CAN_PATCH_SIZES) && !(claims & HR_CAN_RUN_GRAPHS)) {
        return HR_ERROR(HR_ERROR_INVALID, "it claims patch_sizes, but not run_graphs");
    }
    if (properties->matrix_units < 0 || properties->matrix_units > properties->compute_units) {
        return HR_ERROR(HR_ERROR_INVALID, "its matrix_units are not from 0 to its compute_units");
    }
    if (properties->padding > HR_MAX_PADDING) {
        return HR_ERROR(HR_ERROR_INVALID, "its padding of %" PRIu64 " bytes is more than %d",
                        properties->padding, HR_MAX_PADDING);
    }
    if (properties->highest_priority > 0 || properties->lowest_priority < 0) {
        return HR_ERROR(HR_ERROR_INVALID, "its range of priorities does not include 0");
    }
    return check_functions(backend, claims);
}

// ---- The list ----

// Read without a lock: each link is stored, with release, after its platform is complete.
static _Atomic(hr_platform *) first_platform;
static hr_mutex append_lock, start_lock;

HR_FORK_GUARD(appending, .lock = &append_lock, .rank = HR_LEVEL_LEAF)
HR_FORK_GUARD(starting, .lock = &start_lock) // starting twice is harmless

// A back end's devices share its state, so one that was in use takes the others with it.
static void inherit(hr_fork_guard *guard) {
    hr_platform *platform = HR_CONTAINER_OF(guard, hr_platform, guard);
    hr_device *devices = platform->devices;
    int count = platform->is_enumerated ? platform->device_count : 0;
    bool was_in_use = guard->was_held;
    for (int i = 0; i < count; i++) {
        was_in_use |= hr_mutex_inherit(&devices[i].lifecycle_lock) || devices[i].is_started;
    }
    if (!was_in_use || platform->backend.device_inherit) return;
    platform->is_lost_by_fork = true;
    for (int i = 0; i < count; i++) devices[i].is_lost_by_fork = true;
}

hr_platform *hr_registry_first(void) { return first_platform; }

hr_platform *hr_registry_find(const char *type) {
    hr_platform *platform = first_platform;
    while (platform && strcmp(platform->type, type) != 0) platform = platform->next;
    return platform;
}

hr_platform *hr_registry_find_library(const void *library) {
    hr_platform *platform = first_platform;
    while (platform && platform->library != library) platform = platform->next;
    return platform;
}

// Its devices may have been handed out, and can then no longer be started. Not if one has been.
static bool give_way(hr_platform *holder) {
    if (holder->library || !hr_builtin_yields(holder->type)) return false;
    int count = holder->is_enumerated ? holder->device_count : 0;
    bool is_unused = true;
    for (int i = 0; i < count; i++) {
        holder->devices[i].is_replaced = true;
        is_unused &= !holder->devices[i].was_wanted;
    }
    for (int i = 0; i < count; i++) holder->devices[i].is_replaced = is_unused;
    return is_unused;
}

hr_status hr_registry_add(const hr_backend *table, void *library, hr_platform **out_platform) {
    hr_platform *platform = calloc(1, sizeof *platform);
    if (!platform) return HR_NO_HOST_MEMORY();
    platform->library = library;
    hr_status status = copy_table(table, platform);
    if (status != HR_OK) {
        free(platform);
        return status;
    }

    hr_mutex_lock(&append_lock);
    _Atomic(hr_platform *) *link = &first_platform;
    while (*link && strcmp((*link)->type, platform->type) != 0) link = &(*link)->next;
    if (!*link || (library && give_way(*link))) {
        platform->next = *link ? (*link)->next : NULL; // the old one stays valid for its readers
        platform->guard = (hr_fork_guard){.lock = &platform->lock, .in_child = inherit};
        hr_fork_register(&platform->guard);
        *link = platform;
    }
    hr_platform *holder = *link;
    hr_mutex_unlock(&append_lock);

    if (holder != platform) free(platform);
    if (library && holder->library != library) { // the built-in ones may be added twice
        return HR_ERROR(HR_ERROR_STATE, "the device type '%s' already belongs to %s", holder->type,
                        holder->library ? "another plug-in" : "a built-in back end");
    }
    *out_platform = holder;
    return HR_OK;
}

const hr_core *hr_core_services;

static hr_status add_builtin_backends(void) {
    for (size_t i = 0; hr_builtin_backends[i]; i++) {
        hr_platform *platform;
        HR_TRY(hr_registry_add(hr_builtin_backends[i](hr_core_services), NULL, &platform));
    }
    return HR_OK;
}

static hr_starter *starters; // start_lock, once the library is loaded; those yet to succeed

void hr_registry_add_starter(hr_starter *starter) {
    starter->next = starters;
    starters = starter;
}

hr_status hr_registry_start(void) {
    static _Atomic bool is_started;
    if (HR_LIKELY(is_started)) return HR_OK;
    HR_TRY(hr_settings_load());
    hr_mutex_lock(&start_lock);
    hr_status status = HR_OK;
    while (starters && (status = starters->start()) == HR_OK) starters = starters->next;
    if (!is_started && status == HR_OK && (status = add_builtin_backends()) == HR_OK) {
        status = hr_plugins_search();
        is_started = status == HR_OK;
    }
    hr_mutex_unlock(&start_lock);
    return status;
}

const char *hr_backend_name(size_t index) {
    if (hr_registry_start() != HR_OK) return NULL;
    hr_platform *platform = first_platform;
    while (platform && index-- > 0) platform = platform->next;
    return platform ? platform->type : NULL;
}

// ---- Devices ----

static hr_status describe_devices(hr_platform *platform) {
    const hr_backend *backend = &platform->backend;
    platform->device_count = 0;
    if (platform->is_lost_by_fork) {
        return HR_ERROR(HR_ERROR_DEVICE_LOST, "this process was forked while its driver started");
    }
    if (platform->counted <= 0) {
        int answer = 0;
        HR_TRY(backend->device_count(&answer));
        platform->counted = answer;
    }
    int count = platform->counted;
    if (count <= 0) return HR_ERROR(HR_ERROR_NOT_FOUND, "the back end found no devices");
    hr_device *devices = calloc((size_t)count, sizeof *devices);
    if (!devices) return HR_NO_HOST_MEMORY();
    for (int i = 0; i < count; i++) {
        // With room for the fields that a newer back end may fill in.
        union {
            hr_device_properties known;
            char room[2048];
        } properties = {.room = {0}};
        hr_status status = backend->device_describe(i, &properties.known);
        if (status == HR_OK) status = check_properties(backend, &properties.known);
        if (status != HR_OK) {
            free(devices);
            return hr_explain(status, "device %d", i);
        }
        devices[i].properties = properties.known;
    }
    for (int i = 0; i < count; i++) hr_device_init(&devices[i], backend, i);
    platform->devices = devices;
    platform->device_count = count;
    return HR_OK;
}

hr_status hr_platform_enumerate(hr_platform *platform) {
    if (HR_LIKELY(platform->is_enumerated)) return HR_OK;
    hr_mutex_lock(&platform->lock);
    hr_status status = platform->is_enumerated ? HR_OK : describe_devices(platform);
    // A shortage may pass, so it is not kept as the reason that there are no devices.
    if (status != HR_OK && status != HR_ERROR_OUT_OF_MEMORY) {
        platform->absence = strdup(hr_error_message());
        status = platform->absence ? HR_OK : HR_NO_HOST_MEMORY();
    }
    platform->is_enumerated = status == HR_OK;
    hr_mutex_unlock(&platform->lock);
    return status;
}
