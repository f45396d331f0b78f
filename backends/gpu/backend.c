// Finding, describing, opening and closing GPUs, and the table.
#include "backend.h"

#include "base/fork.h"
#include "base/settings.h"
#include "base/text.h"
#include "collectives.h"
#include "events.h"
#include "graph.h"
#include "limit.h"
#include "memory.h"
#include "module.h"
#include "queue.h"

static const hr_gpu_vendor *const *vendors;
static int gpu_count;

static hr_status try_vendor(const hr_gpu_vendor *vendor) {
    hr_gpu = (struct hr_gpu_driver){.vendor = vendor, .forks_at_load = hr_fork_count()};
    HR_TRY(vendor->load());
    HR_TRY(HR_GPU_CALL(NULL, DeviceGetCount, &gpu_count));
    return gpu_count > 0 ? HR_OK : HR_ERROR(HR_ERROR_NOT_FOUND, "%s finds no GPU", vendor->title);
}

static hr_status device_count(int *out_count) {
    hr_setting_freeze(HR_SETTING_GPU_DRIVER);
    const char *wanted = hr_setting_text(HR_SETTING_GPU_DRIVER);
    char reasons[1024] = "";
    for (const hr_gpu_vendor *const *next = vendors; *next; next++) {
        if (strcmp(wanted, "any") != 0 && strcmp(wanted, (*next)->driver) != 0) continue;
        hr_status status = try_vendor(*next);
        if (status == HR_OK) *out_count = gpu_count;
        if (status == HR_OK || status == HR_ERROR_OUT_OF_MEMORY) return status;
        hr_append(reasons, sizeof reasons, "%s%s", *reasons ? "; and " : "", hr_error_message());
    }
    return HR_ERROR(HR_ERROR_NOT_FOUND, "%s", reasons);
}

static hr_status read_attributes(int handle, hr_device_properties *properties) {
    int has_priorities = 0, has_pages = 0;
    const struct {
        unsigned attribute;
        int *value;
    } wanted[] = {
        {HR_CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, &properties->compute_units},
        {HR_CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, &properties->major},
        {HR_CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, &properties->minor},
        {HR_CU_DEVICE_ATTRIBUTE_WARP_SIZE, &properties->warp_size},
        {HR_CU_DEVICE_ATTRIBUTE_STREAM_PRIORITIES_SUPPORTED, &has_priorities},
        {HR_CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED, &has_pages},
    };
    for (size_t i = 0; i < HR_COUNT_OF(wanted); i++) {
        HR_TRY(HR_GPU_CALL(NULL, DeviceGetAttribute, wanted[i].value, wanted[i].attribute, handle));
    }
    properties->capabilities = HR_CAN_PIN_MEMORY | HR_CAN_TIME | HR_CAN_CALL_NATIVE |
                               HR_CAN_SHARE_STREAMS | HR_CAN_COPY_PEER | HR_CAN_LAUNCH_GRID |
                               HR_CAN_RUN_GRAPHS | HR_CAN_PATCH_SIZES | HR_CAN_TAKE_TABLES |
                               (has_priorities ? HR_CAN_PRIORITIZE : 0) |
                               (has_pages ? HR_CAN_MAP_PAGES : 0);
    hr_append(properties->driver, sizeof properties->driver, "%s", hr_gpu.vendor->driver);
    properties->max_parameters = UINT32_MAX;
    return hr_gpu.vendor->describe(handle, properties);
}

static hr_status learn_peers(int index, int handle, hr_device_properties *properties) {
    for (int i = 0; i < gpu_count; i++) {
        int other, can;
        if (i == index) continue;
        HR_TRY(HR_GPU_CALL(NULL, DeviceGet, &other, i));
        HR_TRY(HR_GPU_CALL(NULL, DeviceCanAccessPeer, &can, other, handle));
        if (!can) return HR_OK;
    }
    properties->capabilities |= HR_CAN_SHARE_PAGES;
    return HR_OK;
}

static hr_status device_describe(int index, hr_device_properties *properties) {
    int handle;
    size_t total_memory;
    HR_TRY(HR_GPU_CALL(NULL, DeviceGet, &handle, index));
    HR_TRY(HR_GPU_CALL(NULL, DeviceGetName, properties->name, sizeof properties->name, handle));
    HR_TRY(HR_GPU_CALL(NULL, DeviceTotalMem, &total_memory, handle));
    properties->total_memory = total_memory;
    HR_TRY(read_attributes(handle, properties));

    // A device can do without either of these.
    char *pci = properties->pci_address;
    if (hr_gpu.DeviceGetPCIBusId(pci, sizeof properties->pci_address - 1, handle)) *pci = '\0';
    for (; *pci; pci++) *pci = hr_lower(*pci); // as Linux spells it
    if (properties->capabilities & HR_CAN_MAP_PAGES)
        HR_TRY(hr_gpu_page_size(index, &properties->page_size));
    if (properties->page_size == 0) properties->capabilities &= ~(uint64_t)HR_CAN_MAP_PAGES;
    return properties->page_size ? learn_peers(index, handle, properties) : HR_OK;
}

static hr_status device_open(int index, void **out_device) {
    HR_TRY(hr_gpu_check_may_wait("start a GPU"));
    HR_TRY(hr_gpu_check_process());
    hr_device_properties properties = {0};
    hr_gpu_device *device;
    HR_TRY(device_describe(index, &properties));
    HR_TRY(hr_gpu_device_create(index, &properties, &device));
    hr_status status = hr_gpu_events_open(device);
    if (status == HR_OK) status = hr_gpu_memory_open(device, gpu_count);
    if (status == HR_OK) {
        *out_device = device;
    } else {
        hr_gpu_events_free(device);
        hr_gpu_device_destroy(device);
    }
    return status;
}

// Another library may keep the context alive, so nothing is left for its reset to clear.
static void device_close(void *handle) {
    hr_gpu_device *device = handle;
    hr_releaser_destroy(device->releaser); // first, since its thread may query an event
    device->releaser = NULL;
    hr_gpu_modules_collect(device);
    hr_gpu_events_free(device);
    hr_gpu_memory_close(device);
    hr_gpu_device_destroy(device);
}

// There is no fence_wait, since no driver has a wait that can time out: the core polls.
const hr_backend *hr_gpu_backend(const hr_core *core, const hr_gpu_vendor *const *candidates) {
    static const hr_backend table = {
        .struct_size = sizeof table,
        .version_major = HR_BACKEND_VERSION_MAJOR,
        .type = "gpu",
        .device_count = device_count,
        .device_describe = device_describe,
        .device_open = device_open,
        .device_close = device_close,
        .memory_allocate = hr_gpu_memory_allocate,
        .memory_free = hr_gpu_memory_free,
        .memory_info = hr_gpu_memory_info,
        .host_allocate = hr_gpu_host_allocate,
        .host_free = hr_gpu_host_free,
        .range_reserve = hr_gpu_range_reserve,
        .range_free = hr_gpu_range_free,
        .pages_map = hr_gpu_pages_map,
        .pages_unmap = hr_gpu_pages_unmap,
        .queue_create = hr_gpu_queue_create,
        .queue_destroy = hr_gpu_queue_destroy,
        .queue_get_native = hr_gpu_queue_get_native,
        .queue_launch = hr_gpu_queue_submit,
        .queue_copy = hr_gpu_queue_submit,
        .queue_fill = hr_gpu_queue_submit,
        .queue_call = hr_gpu_queue_call,
        .queue_wait = hr_gpu_queue_wait,
        .queue_native = hr_gpu_queue_submit,
        .queue_graph = hr_gpu_queue_graph,
        .fence_record = hr_gpu_fence_record,
        .fence_release = hr_gpu_fence_release,
        .fence_query = hr_gpu_fence_query,
        .stamp_record = hr_gpu_stamp_record,
        .stamp_elapsed = hr_gpu_stamp_elapsed,
        .stamp_release = hr_gpu_stamp_release,
        .module_load = hr_gpu_module_load,
        .module_unload = hr_gpu_module_unload,
        .module_find = hr_gpu_module_find,
        .graph_create = hr_gpu_graph_create,
        .graph_destroy = hr_gpu_graph_destroy,
        .limit_grant = hr_gpu_limit_grant,
        .queue_limit = hr_gpu_queue_submit,
        .comm_find = hr_gpu_comm_find,
        .comm_make_id = hr_gpu_comm_make_id,
        .comm_open = hr_gpu_comm_open,
        .comm_close = hr_gpu_comm_close,
        .comm_queue = hr_gpu_comm_queue,
        .comm_check = hr_gpu_comm_check,
        .comm_abort = hr_gpu_comm_abort,
        .comm_skip = hr_gpu_comm_skip,
        .host_register = hr_gpu_host_register,
        .host_unregister = hr_gpu_host_unregister,
        .native_wait = hr_gpu_native_wait,
        .native_record = hr_gpu_native_record,
        .memory_locate = hr_gpu_memory_locate,
    };
    hr_gpu_core = core;
    vendors = candidates;
    return &table;
}
