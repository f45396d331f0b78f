// The table.
#include "backend.h"

#include "limit.h"
#include "memory.h"
#include "module.h"
#include "queue.h"

const hr_backend *hr_opencl_backend(const hr_core *core) {
    static const hr_backend table = {
        .struct_size = sizeof table,
        .version_major = HR_BACKEND_VERSION_MAJOR,
        .type = "opencl",
        .device_count = hr_cl_device_count,
        .device_describe = hr_cl_device_describe,
        .device_open = hr_cl_device_open,
        .device_close = hr_cl_device_close,
        .device_configure = hr_cl_device_configure,
        .memory_allocate = hr_cl_memory_allocate,
        .memory_free = hr_cl_memory_free,
        .host_allocate = hr_cl_host_allocate,
        .host_free = hr_cl_host_free,
        .queue_create = hr_cl_queue_create,
        .queue_destroy = hr_cl_queue_destroy,
        .queue_launch = hr_cl_queue_submit,
        .queue_copy = hr_cl_queue_submit,
        .queue_fill = hr_cl_queue_submit,
        .queue_call = hr_cl_queue_call,
        .queue_wait = hr_cl_queue_wait,
        .queue_native = hr_cl_queue_submit,
        .queue_get_native = hr_cl_queue_get_native,
        .fence_record = hr_cl_fence_record,
        .fence_release = hr_cl_fence_release,
        .fence_query = hr_cl_fence_query,
        .fence_wait = hr_cl_fence_wait,
        .stamp_record = hr_cl_stamp_record,
        .stamp_elapsed = hr_cl_stamp_elapsed,
        .stamp_release = hr_cl_stamp_release,
        .module_load = hr_cl_module_load,
        .module_unload = hr_cl_module_unload,
        .module_find = hr_cl_module_find,
        .limit_grant = hr_cl_limit_grant,
        .queue_limit = hr_cl_queue_limit,
    };
    hr_cl_core = core;
    return &table;
}
