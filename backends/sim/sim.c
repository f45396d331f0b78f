// A simulated accelerator, and the model for back ends. docs/backends.md describes it.
//
// This file has the plug-in's entry point, its table, its devices and its modules.
#include "memory.h"
#include "queue.h"

#include <stdlib.h>

enum { PRIORITY_LEVELS = 2 }; // on each side of normal

static sim_device devices[SIM_MOST_DEVICES];

// ---- Devices ----

static hr_status device_count(int *out_count) {
    pthread_mutex_lock(&sim_lock);
    hr_status status = sim_options_load(devices, out_count);
    pthread_mutex_unlock(&sim_lock);
    return status;
}

static hr_status device_describe(int index, hr_device_properties *properties) {
    const sim_device *device = &devices[index];
    pthread_mutex_lock(&sim_lock);
    int levels = device->capabilities & HR_CAN_PRIORITIZE ? PRIORITY_LEVELS : 0;
    *properties = (hr_device_properties){
        .name = "Simulated accelerator",
        .capabilities = device->capabilities,
        .total_memory = device->capacity,
        .page_size = device->capabilities & HR_CAN_MAP_PAGES ? SIM_PAGE_SIZE : 0,
        .compute_units = (int32_t)device->compute_units,
        .highest_priority = -levels,
        .lowest_priority = levels,
        .warp_size = 1,
        .max_parameters = UINT32_MAX,
        .padding = device->padding,
    };
    pthread_mutex_unlock(&sim_lock);
    return HR_OK;
}

static hr_status device_configure(int index, const char *option, const char *value) {
    pthread_mutex_lock(&sim_lock);
    hr_status status = sim_option_set(&devices[index], option, value);
    sim_wake_copies();
    pthread_mutex_unlock(&sim_lock);
    return status;
}

static hr_status device_open(int index, void **out_device) {
    sim_device *device = *out_device = &devices[index];
    pthread_mutex_lock(&sim_lock);
    hr_status status = sim_inject(device, SIM_CALL_OPEN);
    pthread_mutex_unlock(&sim_lock);
    return status;
}

static void device_close(void *handle) {
    sim_device *device = handle;
    pthread_mutex_lock(&sim_lock);
    if (device->objects > 0) {
        sim_misuse(device, "device_close", "queues, memory, modules, fences or stamps are left");
    }
    if (!device->is_loss_final) device->loss[0] = '\0';
    pthread_mutex_unlock(&sim_lock);
}

static hr_status limit_grant(void *handle, hr_limit_command *limit) {
    const sim_device *device = handle;
    int32_t group = (int32_t)device->unit_group, all = (int32_t)device->compute_units;
    if (group == 0) return HR_OK;
    int32_t units = limit->matrix > limit->vector ? limit->matrix : limit->vector;
    if (units < all) units = units < group ? group : units - units % group;
    if (units > all - (limit->first == HR_ANY_UNITS ? 0 : limit->first)) {
        return sim_core->fail(HR_ERROR_INVALID, "no group of %d units is left", (int)group);
    }
    limit->matrix = limit->vector = units;
    return HR_OK;
}

// ---- Modules. The simulator's instruction set is the host's, so the core compiles them. ----

typedef struct module {
    sim_device *device;
    void *code;
} module;

static hr_status module_load(void *device, const hr_module_desc *desc, void **out_module) {
    if (desc->format == HR_MODULE_SOURCE && ((sim_device *)device)->lacks_compiler) {
        return sim_core->fail(HR_ERROR_UNSUPPORTED, "its compiler is turned off");
    }
    module *loaded = malloc(sizeof *loaded);
    if (!loaded) return sim_no_host_memory();
    loaded->device = device;
    pthread_mutex_lock(&sim_lock);
    hr_status status = sim_admit(device, SIM_CALL_MODULE);
    pthread_mutex_unlock(&sim_lock);
    if (status == HR_OK) status = sim_core->host_module_load(desc, &loaded->code);
    if (status != HR_OK) {
        free(loaded);
        return status;
    }
    pthread_mutex_lock(&sim_lock);
    loaded->device->objects++;
    pthread_mutex_unlock(&sim_lock);
    *out_module = loaded;
    return HR_OK;
}

static void module_unload(void *handle) {
    module *loaded = handle;
    sim_core->host_module_unload(loaded->code);
    pthread_mutex_lock(&sim_lock);
    loaded->device->objects--;
    pthread_mutex_unlock(&sim_lock);
    free(loaded);
}

static hr_status module_find(void *handle, const char *name, void **out_entry,
                             const char **out_signature) {
    return sim_core->host_module_find(((module *)handle)->code, name, out_entry, out_signature);
}

// ---- The table ----

const hr_backend *hr_plugin_entry(const hr_core *core) {
    static const hr_backend table = {
        .struct_size = sizeof table,
        .version_major = HR_BACKEND_VERSION_MAJOR,
        .type = "sim",

        // Required.
        .device_count = device_count,
        .device_describe = device_describe,
        .device_open = device_open,
        .device_close = device_close,
        .memory_allocate = sim_memory_allocate,
        .memory_free = sim_memory_free,
        .queue_create = sim_queue_create,
        .queue_destroy = sim_queue_destroy,
        .queue_launch = sim_queue_submit,
        .queue_copy = sim_queue_submit,
        .queue_fill = sim_queue_submit,
        .queue_call = sim_queue_submit,
        .queue_wait = sim_queue_submit,
        .fence_record = sim_fence_record,
        .fence_release = sim_fence_release,
        .fence_query = sim_fence_query,
        .module_load = module_load,
        .module_unload = module_unload,
        .module_find = module_find,

        // Optional.
        .fence_wait = sim_fence_wait,
        .memory_info = sim_memory_info,
        .device_configure = device_configure,
        .queue_native = sim_queue_submit,
        .host_allocate = sim_host_allocate,
        .host_free = sim_host_free,
        .stamp_record = sim_stamp_record,
        .stamp_elapsed = sim_stamp_elapsed,
        .stamp_release = sim_stamp_release,
        .range_reserve = sim_range_reserve,
        .range_free = sim_range_free,
        .pages_map = sim_pages_map,
        .pages_unmap = sim_pages_unmap,
        .limit_grant = limit_grant,
        .queue_limit = sim_queue_submit,
        .host_register = sim_host_register,
        .host_unregister = sim_host_unregister,
    };
    sim_core = core;
    return &table;
}
