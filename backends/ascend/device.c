// Loading AscendCL, and describing, opening and losing devices.
#include "device.h"

#include "base/fork.h"
#include "base/library.h"
#include "base/text.h"

const hr_core *hr_ascend_core;
struct hr_acl_functions hr_acl;

// ---- Errors ----

// NULL unless the code is a fault's.
static const char *fault_text(int code) {
#define IF_IS(name, value, text) \
    if (code == (value)) return text;
    HR_ACL_FAULTS(IF_IS)
#undef IF_IS
    return NULL;
}

static hr_status status_of(int code) {
    switch (code) {
    case HR_ACL_ERROR_INVALID_PARAM:
    case HR_ACL_ERROR_RT_PARAM_INVALID:
    case HR_ACL_ERROR_RT_STREAM_CONTEXT:
        return HR_ERROR_INVALID;
    case HR_ACL_ERROR_RT_FEATURE_NOT_SUPPORT:
        return HR_ERROR_UNSUPPORTED;
    case HR_ACL_ERROR_RT_NO_DEVICE:
        return HR_ERROR_NOT_FOUND;
    case HR_ACL_ERROR_RT_MEMORY_ALLOCATION:
    case HR_ACL_ERROR_RT_NO_EVENT_RESOURCE:
    case HR_ACL_ERROR_RT_NO_STREAM_RESOURCE:
        return HR_ERROR_OUT_OF_MEMORY;
    default:
        return HR_ERROR_SYSTEM;
    }
}

void hr_ascend_lose(hr_ascend_device *device, int code) {
    atomic_compare_exchange_strong(&device->loss, &(int){0}, code);
}

hr_status hr_ascend_check_alive(const hr_ascend_device *device) {
    int code = device->loss;
    if (HR_LIKELY(!code)) return HR_OK;
    return HR_ERROR(HR_ERROR_DEVICE_LOST, "%s (AscendCL's error %d)",
                    fault_text(code) ? fault_text(code) : "its work has stopped", code);
}

hr_status hr_ascend_fail(hr_ascend_device *device, int code, const char *call) {
    if (device && fault_text(code)) hr_ascend_lose(device, code);
    if (device && device->loss) return hr_ascend_check_alive(device);
    const char *detail = hr_acl.aclGetRecentErrMsg();
    if (!detail) detail = "";
    return HR_ERROR(status_of(code), "%s gave error %d%s%.*s", call, code, *detail ? ": " : "",
                    (int)strcspn(detail, "\n"), detail);
}

// ---- Contexts ----

acl_context hr_ascend_enter(const hr_ascend_device *device) {
    acl_context previous;
    if (hr_acl.aclrtGetCurrentContext(&previous) != 0) previous = NULL;
    if (previous == device->context) return NULL;
    hr_acl.aclrtSetCurrentContext(device->context);
    return previous;
}

void hr_ascend_leave(const acl_context *previous) {
    if (*previous) hr_acl.aclrtSetCurrentContext(*previous);
}

// ---- Finding and describing ----

static unsigned forks_at_count;

static hr_status load(void) {
    void *library;
    if (hr_library_open("libascendcl.so", &library) != HR_OK) {
        return hr_explain(HR_ERROR_NOT_FOUND, "it needs Huawei's CANN, whose set_env.sh adds its "
                                              "libraries to LD_LIBRARY_PATH");
    }
#define SYMBOL(result, name, parameters) {#name, (void *)&hr_acl.name},
    const hr_library_symbol symbols[] = {HR_ACL_FUNCTIONS(SYMBOL)};
#undef SYMBOL
    const char *missing = hr_library_bind(library, symbols, HR_COUNT_OF(symbols));
    if (!missing) return HR_OK;
    return HR_ERROR(HR_ERROR_UNSUPPORTED, "%s lacks %s; install a later CANN",
                    hr_library_path(library), missing);
}

// aclFinalize is never called, since it would end other libraries' use too.
hr_status hr_ascend_device_count(int *out_count) {
    HR_TRY(load());
    forks_at_count = hr_fork_count();
    int code = hr_acl.aclInit(NULL);
    if (code != HR_ACL_ERROR_REPEAT_INITIALIZE) HR_TRY(hr_ascend_check(NULL, code, "aclInit"));
    uint32_t count = 0;
    HR_TRY(HR_ACL(NULL, aclrtGetDeviceCount, &count));
    *out_count = (int)count;
    return HR_OK;
}

// What AscendCL cannot be asked. The first row whose name starts the chip's applies.
static const struct chip {
    const char *name;
    bool maps_pages;
    int padding;
    int events; // past which a record blocks until another event is given back
} chips[] = {
    {"Ascend950", true, 0, 65536},
    {"Ascend910_9", true, 32, 65536},
    {"Ascend910B1", true, 32, 65536},
    {"Ascend910B2", true, 32, 65536},
    {"Ascend910B3", true, 32, 65536},
    {"Ascend910B4", true, 32, 65536},
    {"", false, 32, 1023},
};

static const struct chip *chip_named(const char *name) {
    const struct chip *chip = chips;
    while (strncmp(name, chip->name, strlen(chip->name)) != 0) chip++;
    return chip;
}

hr_status hr_ascend_device_describe(int index, hr_device_properties *properties) {
    int64_t cubes, vectors, memory;
    uint32_t id = (uint32_t)index;
    HR_TRY(HR_ACL(NULL, aclrtGetDeviceInfo, id, HR_ACL_DEV_ATTR_CUBE_CORE_NUM, &cubes));
    HR_TRY(HR_ACL(NULL, aclrtGetDeviceInfo, id, HR_ACL_DEV_ATTR_VECTOR_CORE_NUM, &vectors));
    HR_TRY(HR_ACL(NULL, aclrtGetDeviceInfo, id, HR_ACL_DEV_ATTR_TOTAL_GLOBAL_MEM_SIZE, &memory));
    const char *name = hr_acl.aclrtGetSocName();
    if (!name) name = "Ascend";
    const struct chip *chip = chip_named(name);
    *properties = (hr_device_properties){
        .capabilities = HR_CAN_PIN_MEMORY | HR_CAN_TIME | HR_CAN_CALL_NATIVE |
                        HR_CAN_SHARE_STREAMS | HR_CAN_LAUNCH_GRID | HR_CAN_LIMIT_UNITS |
                        (chip->maps_pages ? HR_CAN_MAP_PAGES : 0),
        .total_memory = (uint64_t)memory,
        .page_size = chip->maps_pages ? 2 * HR_MIB : 0,
        // On older chips one core does both kinds of work.
        .compute_units = (int32_t)(vectors > cubes ? vectors : cubes),
        .matrix_units = (int32_t)cubes,
        .warp_size = 1,
        .max_parameters = UINT32_MAX,
        .padding = (uint64_t)chip->padding,
    };
    hr_append(properties->name, sizeof properties->name, "%s", name);
    return HR_OK;
}

// ---- Opening ----

// aclrtSetDevice counts a reference, so it is called only here.
static hr_status take_context(hr_ascend_device *device) {
    __attribute__((cleanup(hr_ascend_leave))) acl_context previous = NULL;
    if (hr_acl.aclrtGetCurrentContext(&previous) != 0) previous = NULL;
    HR_TRY(HR_ACL(NULL, aclrtSetDevice, device->index));
    hr_status status = HR_ACL(NULL, aclrtGetCurrentContext, &device->context);
    if (status != HR_OK) hr_acl.aclrtResetDevice(device->index);
    return status;
}

static void destroy_event(void *record) {
    const hr_ascend_event *event = record;
    if (event->handle) hr_acl.aclrtDestroyEvent(event->handle);
}

static void destroy(hr_ascend_device *device) {
    for (int i = 0; i < 2; i++) hr_event_pool_destroy(device->events[i], destroy_event);
    free(device);
}

static hr_status start(hr_ascend_device *device) {
    HR_TRY(hr_ascend_device_describe(device->index, &device->properties));
    HR_TRY(HR_ACL(NULL, aclrtGetDeviceInfo, (uint32_t)device->index,
                  HR_ACL_DEV_ATTR_VECTOR_CORE_NUM, &device->vector_cores));
    // Our two pools leave a third to other libraries.
    device->most_events = chip_named(device->properties.name)->events / 3;
    for (int i = 0; i < 2; i++) {
        HR_TRY(hr_event_pool_create(sizeof(hr_ascend_event), &device->events[i]));
    }
    return take_context(device);
}

hr_status hr_ascend_device_open(int index, void **out_device) {
    if (forks_at_count != hr_fork_count()) {
        return HR_ERROR(HR_ERROR_DEVICE_LOST,
                        "AscendCL does not work in a process that was forked after its devices "
                        "were looked for; spawn the process instead");
    }
    hr_ascend_device *device = calloc(1, sizeof *device);
    if (!device) return HR_NO_HOST_MEMORY();
    device->index = index;
    hr_list_init(&device->fences);
    hr_status status = start(device);
    if (status == HR_OK) {
        *out_device = device;
    } else {
        destroy(device);
    }
    return status;
}

void hr_ascend_device_close(void *device) {
    hr_ascend_device *self = device;
    HR_ASCEND_ENTER(self);
    int index = self->index;
    if (self->last_call) hr_acl.aclrtDestroyEvent(self->last_call);
    destroy(self);
    hr_acl.aclrtResetDevice(index);
}
