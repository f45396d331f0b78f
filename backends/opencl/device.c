// Finding, describing, opening and configuring devices.
#include "device.h"

#include "base/text.h"

#include <limits.h>

#define MEMORY_VARIABLE "HEADRACE_OPENCL_MEMORY"

enum { MOST_AT_ONCE = 256 }; // platforms, and devices of one

// Fixed by hr_cl_device_count.
static hr_cl_device *devices;
static size_t device_count, device_capacity;

// Empty if the driver does not say.
typedef struct answer {
    char text[HR_CL_TARGET_SIZE / 4];
} answer;

static answer ask_device(cl_device_id id, cl_uint question) {
    answer said = {""};
    hr_cl.GetDeviceInfo(id, question, sizeof said.text - 1, said.text, NULL);
    return said;
}

static hr_status parse_memory_kind(const char *text, hr_cl_memory_kind *out_kind) {
    static const char *const words[] = {
        [HR_CL_MEMORY_AUTO] = "auto",
        [HR_CL_MEMORY_SVM] = "svm",
        [HR_CL_MEMORY_BUFFERS] = "buffers",
    };
    for (size_t i = 0; i < HR_COUNT_OF(words); i++) {
        *out_kind = (hr_cl_memory_kind)i;
        if (hr_is_word(text, strlen(text), words[i])) return HR_OK;
    }
    return HR_ERROR(HR_ERROR_INVALID, "'%s' is not auto, svm or buffers", text);
}

// ---- Finding ----

// The text reads "OpenCL <major>.<minor> <anything>".
static hr_status read_version(hr_cl_device *device) {
    answer version = ask_device(device->id, CL_DEVICE_VERSION);
    char *rest = version.text + strcspn(version.text, "0123456789");
    device->major = (int)strtol(rest, &rest, 10);
    device->minor = *rest == '.' ? (int)strtol(rest + 1, NULL, 10) : 0;
    if (device->major > 1 || (device->major == 1 && device->minor >= 2)) return HR_OK;
    return HR_ERROR(HR_ERROR_UNSUPPORTED, "it has '%s', and OpenCL 1.2 is needed", version.text);
}

static hr_status examine(hr_cl_device *device) {
    cl_device_id id = device->id;
    cl_uint is_available, alignment_bits;
    HR_TRY(read_version(device));
    HR_TRY(HR_CL(GetDeviceInfo, id, CL_DEVICE_AVAILABLE, HR_CL_INTO(is_available)));
    if (!is_available) return HR_ERROR(HR_ERROR_STATE, "its driver says that it is not available");
    HR_TRY(HR_CL(GetDeviceInfo, id, CL_DEVICE_GLOBAL_MEM_SIZE, HR_CL_INTO(device->total_memory)));
    HR_TRY(HR_CL(GetDeviceInfo, id, CL_DEVICE_LOCAL_MEM_SIZE, HR_CL_INTO(device->local_memory)));
    HR_TRY(HR_CL(GetDeviceInfo, id, CL_DEVICE_MAX_MEM_ALLOC_SIZE,
                 HR_CL_INTO(device->largest_allocation)));
    HR_TRY(HR_CL(GetDeviceInfo, id, CL_DEVICE_MEM_BASE_ADDR_ALIGN, HR_CL_INTO(alignment_bits)));
    device->sub_buffer_alignment = hr_max(alignment_bits / CHAR_BIT, 1);

    cl_ulong svm = 0;
    if (hr_cl.has_svm && device->major >= 2) {
        hr_cl.GetDeviceInfo(id, CL_DEVICE_SVM_CAPABILITIES, HR_CL_INTO(svm));
    }
    device->has_svm = svm & CL_DEVICE_SVM_COARSE_GRAIN_BUFFER;
    return HR_OK;
}

// One broken driver must not hide the others' devices, so a refusal only leaves its message.
static hr_status add_devices(cl_platform_id platform, hr_cl_memory_kind chosen) {
    const cl_ulong types = CL_DEVICE_TYPE_CPU | CL_DEVICE_TYPE_GPU | CL_DEVICE_TYPE_ACCELERATOR;
    cl_device_id ids[MOST_AT_ONCE];
    cl_uint count = 0;
    if (hr_cl.GetDeviceIDs(platform, types, MOST_AT_ONCE, ids, &count) != CL_SUCCESS) return HR_OK;
    for (size_t i = 0; i < hr_min(count, MOST_AT_ONCE); i++) {
        HR_TRY(HR_RESERVE(devices, device_capacity, device_count + 1));
        hr_cl_device *device = &devices[device_count];
        *device = (hr_cl_device){.platform = platform, .id = ids[i], .chosen = chosen};
        hr_status status = examine(device);
        device_count += hr_explain(status, "cannot use the OpenCL device '%s'",
                                   ask_device(ids[i], CL_DEVICE_NAME).text) == HR_OK;
    }
    return HR_OK;
}

hr_status hr_cl_device_count(int *out_count) {
    hr_cl_memory_kind chosen = HR_CL_MEMORY_AUTO;
    const char *choice = secure_getenv(MEMORY_VARIABLE);
    if (choice && *choice) HR_TRY(hr_explain(parse_memory_kind(choice, &chosen), MEMORY_VARIABLE));
    HR_TRY(hr_cl_load("libOpenCL.so.1"));

    cl_platform_id platforms[MOST_AT_ONCE];
    cl_uint count = 0;
    if (hr_cl.GetPlatformIDs(MOST_AT_ONCE, platforms, &count) != CL_SUCCESS || count == 0) {
        return HR_ERROR(HR_ERROR_NOT_FOUND,
                        "the OpenCL loader found no driver; install your device's, or PoCL for "
                        "the CPU (Debian: pocl-opencl-icd)");
    }
    hr_status absence = HR_ERROR(HR_ERROR_NOT_FOUND, "no installed OpenCL driver found a device");
    for (size_t i = 0; i < hr_min(count, MOST_AT_ONCE); i++) {
        HR_TRY(add_devices(platforms[i], chosen));
    }
    *out_count = (int)device_count;
    return device_count > 0 ? HR_OK : absence;
}

// ---- Describing ----

hr_status hr_cl_device_describe(int index, hr_device_properties *properties) {
    const hr_cl_device *device = &devices[index];
    cl_uint units;
    HR_TRY(HR_CL(GetDeviceInfo, device->id, CL_DEVICE_MAX_COMPUTE_UNITS, HR_CL_INTO(units)));
    *properties = (hr_device_properties){
        .capabilities = HR_CAN_TIME | HR_CAN_CALL_NATIVE | HR_CAN_SHARE_STREAMS |
                        HR_CAN_LAUNCH_GRID | HR_CAN_BLOCK_CALLS,
        .total_memory = device->total_memory,
        .compute_units = (int32_t)units,
        .major = device->major,
        .minor = device->minor,
        .warp_size = 1, // OpenCL 1.2 promises no lanes in step
    };
    hr_append(properties->name, sizeof properties->name, "%s",
              ask_device(device->id, CL_DEVICE_NAME).text);
    return HR_OK;
}

void hr_cl_device_describe_target(const hr_cl_device *device, char out_text[HR_CL_TARGET_SIZE]) {
    static const cl_uint questions[] = {CL_DEVICE_NAME, CL_DEVICE_VERSION, CL_DRIVER_VERSION};
    memset(out_text, 0, HR_CL_TARGET_SIZE);
    hr_cl.GetPlatformInfo(device->platform, CL_PLATFORM_VERSION, sizeof(answer) - 1, out_text,
                          NULL);
    for (size_t i = 0; i < HR_COUNT_OF(questions); i++) {
        hr_append(out_text, HR_CL_TARGET_SIZE, "\n%s", ask_device(device->id, questions[i]).text);
    }
}

// ---- Opening ----

static hr_status decide(const hr_cl_device *device, hr_cl_memory_kind kind, bool *out_uses_svm) {
    *out_uses_svm = device->has_svm && kind != HR_CL_MEMORY_BUFFERS;
    if (*out_uses_svm || kind != HR_CL_MEMORY_SVM) return HR_OK;
    return HR_ERROR(HR_ERROR_UNSUPPORTED, "svm was asked for, but it has no shared virtual memory");
}

hr_status hr_cl_device_configure(int index, const char *option, const char *value) {
    if (!hr_is_word(option, strlen(option), "memory")) {
        return HR_ERROR(HR_ERROR_NOT_FOUND, "there is no option '%s'; the only one is memory",
                        option);
    }
    hr_cl_device *device = &devices[index];
    hr_cl_memory_kind kind;
    bool uses_svm;
    HR_TRY(hr_explain(parse_memory_kind(value, &kind), "option memory"));
    HR_TRY(decide(device, kind, &uses_svm));
    hr_mutex_lock(&device->lock);
    bool is_too_late = device->context && device->uses_svm != uses_svm;
    if (!is_too_late) device->chosen = kind;
    hr_mutex_unlock(&device->lock);
    if (!is_too_late) return HR_OK;
    return HR_ERROR(HR_ERROR_STATE, "it has started with %s; release it to change its memory",
                    uses_svm ? "buffers" : "svm");
}

static hr_status open_locked(hr_cl_device *device) {
    HR_TRY(decide(device, device->chosen, &device->uses_svm));
    const intptr_t properties[] = {CL_CONTEXT_PLATFORM, (intptr_t)device->platform, 0};
    cl_context context;
    HR_TRY(HR_CL_MAKE(context, CreateContext, properties, 1, &device->id, NULL, NULL));
    hr_status status = HR_CL_MAKE(device->chores, CreateCommandQueue, context, device->id, 0);
    if (status == HR_OK) {
        device->context = context;
    } else {
        hr_cl.ReleaseContext(context);
    }
    return status;
}

hr_status hr_cl_device_open(int index, void **out_device) {
    hr_cl_device *device = &devices[index];
    hr_mutex_lock(&device->lock);
    hr_status status = open_locked(device);
    hr_mutex_unlock(&device->lock);
    *out_device = device;
    return status;
}

void hr_cl_device_close(void *handle) {
    hr_cl_device *device = handle;
    hr_mutex_lock(&device->lock);
    hr_cl.Finish(device->chores);
    hr_cl.ReleaseCommandQueue(device->chores);
    hr_cl.ReleaseContext(device->context);
    device->context = NULL;
    hr_mutex_unlock(&device->lock);
}
