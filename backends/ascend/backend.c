// The table.
#include "backend.h"

#include "memory.h"
#include "module.h"
#include "queue.h"

const hr_backend *hr_ascend_backend(const hr_core *core) {
    static const hr_backend table = {
        .struct_size = sizeof table,
        .version_major = HR_BACKEND_VERSION_MAJOR,
        .type = "npu",
        .device_count = hr_ascend_device_count,
        .device_describe = hr_ascend_device_describe,
        .device_open = hr_ascend_device_open,
        .device_close = hr_ascend_device_close,
        .memory_allocate = hr_ascend_memory_allocate,
        .memory_free = hr_ascend_memory_free,
        .memory_info = hr_ascend_memory_info,
        .host_allocate = hr_ascend_host_allocate,
        .host_free = hr_ascend_host_free,
        .range_reserve = hr_ascend_range_reserve,
        .range_free = hr_ascend_range_free,
        .pages_map = hr_ascend_pages_map,
        .pages_unmap = hr_ascend_pages_unmap,
        .queue_create = hr_ascend_queue_create,
        .queue_destroy = hr_ascend_queue_destroy,
        .queue_get_native = hr_ascend_queue_get_native,
        .queue_call = hr_ascend_queue_call,
        .queue_launch = hr_ascend_queue_submit,
        .queue_copy = hr_ascend_queue_submit,
        .queue_fill = hr_ascend_queue_submit,
        .queue_wait = hr_ascend_queue_submit,
        .queue_native = hr_ascend_queue_submit,
        .queue_limit = hr_ascend_queue_submit,
        .limit_grant = hr_ascend_limit_grant,
        .fence_record = hr_ascend_fence_record,
        .fence_release = hr_ascend_fence_release,
        .fence_query = hr_ascend_fence_query,
        .stamp_record = hr_ascend_stamp_record,
        .stamp_elapsed = hr_ascend_stamp_elapsed,
        .stamp_release = hr_ascend_stamp_release,
        .module_load = hr_ascend_module_load,
        .module_unload = hr_ascend_module_unload,
        .module_find = hr_ascend_module_find,
    };
    hr_ascend_core = core;
    return &table;
}
