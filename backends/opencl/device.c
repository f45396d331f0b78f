// Finding, describing, opening and configuring devices.
#include "device.h"

#include "base/fork.h"
#include "base/text.h"
#include "limit.h"
#include "options.h"

#include <limits.h>
#include <signal.h>

enum { MOST_AT_ONCE = 256 }; // platforms, and devices of one

const hr_core *hr_cl_core;

// Fixed by hr_cl_device_count.
static hr_cl_device *devices;
static size_t device_count, device_capacity;

// Empty if the driver does not say.
typedef struct info_string {
    char text[HR_CL_TARGET_SIZE / 4];
} info_string;

static info_string device_info(cl_device_id id, cl_uint parameter) {
    info_string info = {""};
    hr_cl.GetDeviceInfo(id, parameter, sizeof info.text - 1, info.text, NULL);
    return info;
}

// ---- Finding ----

// The text reads "OpenCL <major>.<minor> <anything>".
static hr_status read_version(hr_cl_device *device) {
    info_string version = device_info(device->id, CL_DEVICE_VERSION);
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
    HR_TRY(
        HR_CL(GetDeviceInfo, id, CL_DEVICE_MAX_COMPUTE_UNITS, HR_CL_INTO(device->compute_units)));
    HR_TRY(HR_CL(GetDeviceInfo, id, CL_DEVICE_GLOBAL_MEM_SIZE, HR_CL_INTO(device->total_memory)));
    HR_TRY(HR_CL(GetDeviceInfo, id, CL_DEVICE_LOCAL_MEM_SIZE, HR_CL_INTO(device->local_memory)));
    HR_TRY(
        HR_CL(GetDeviceInfo, id, CL_DEVICE_MAX_PARAMETER_SIZE, HR_CL_INTO(device->argument_room)));
    HR_TRY(HR_CL(GetDeviceInfo, id, CL_DEVICE_MAX_MEM_ALLOC_SIZE,
                 HR_CL_INTO(device->largest_allocation)));
    HR_TRY(HR_CL(GetDeviceInfo, id, CL_DEVICE_MEM_BASE_ADDR_ALIGN, HR_CL_INTO(alignment_bits)));
    device->sub_buffer_alignment = hr_max(alignment_bits / CHAR_BIT, 1);

    cl_ulong type, svm = 0;
    HR_TRY(HR_CL(GetDeviceInfo, id, CL_DEVICE_TYPE, HR_CL_INTO(type)));
    device->is_cpu = type & CL_DEVICE_TYPE_CPU;
    if (hr_cl.has_svm && device->major >= 2) {
        hr_cl.GetDeviceInfo(id, CL_DEVICE_SVM_CAPABILITIES, HR_CL_INTO(svm));
    }
    device->has_svm = svm & CL_DEVICE_SVM_COARSE_GRAIN_BUFFER;
    return HR_OK;
}

// One broken driver must not hide the others' devices, so a refusal only leaves its message.
static hr_status add_devices(cl_platform_id platform) {
    const cl_ulong types = CL_DEVICE_TYPE_CPU | CL_DEVICE_TYPE_GPU | CL_DEVICE_TYPE_ACCELERATOR;
    cl_device_id ids[MOST_AT_ONCE];
    cl_uint count = 0;
    if (hr_cl.GetDeviceIDs(platform, types, MOST_AT_ONCE, ids, &count) != CL_SUCCESS) return HR_OK;
    for (size_t i = 0; i < hr_min(count, MOST_AT_ONCE); i++) {
        HR_TRY(HR_RESERVE(devices, device_capacity, device_count + 1));
        hr_cl_device *device = &devices[device_count];
        *device = (hr_cl_device){.platform = platform, .id = ids[i]};
        hr_status status = examine(device);
        device_count += hr_explain(status, "cannot use the OpenCL device '%s'",
                                   device_info(ids[i], CL_DEVICE_NAME).text) == HR_OK;
    }
    return HR_OK;
}

static hr_status find_devices(int *out_count) {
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
        HR_TRY(add_devices(platforms[i]));
    }
    for (size_t i = 0; i < device_count; i++) HR_TRY(hr_cl_options_init(&devices[i]));
    *out_count = (int)device_count;
    return device_count > 0 ? HR_OK : absence;
}

// Drivers start their threads when they are asked for devices.
static unsigned forks_at_count;

// OpenCL forbids a trap on division by zero, so a driver for the CPU may need its own handler.
static struct sigaction drivers_sigfpe;
static bool has_drivers_sigfpe;

// PoCL and its LLVM replace the handlers of a dozen signals as they start, such as the SIGUSR1 that
// asks a job for a checkpoint. The program gets its own back.
hr_status hr_cl_device_count(int *out_count) {
    forks_at_count = hr_fork_count();
    struct sigaction before[SIGSYS + 1] = {0}, after;
    for (int number = 1; number <= SIGSYS; number++) sigaction(number, NULL, &before[number]);
    hr_status status = find_devices(out_count);
    for (int number = 1; number <= SIGSYS; number++) {
        if (sigaction(number, NULL, &after) != 0 || after.sa_handler == before[number].sa_handler)
            continue;
        sigaction(number, &before[number], NULL);
        if (number != SIGFPE) continue;
        drivers_sigfpe = after;
        has_drivers_sigfpe = true;
    }
    return status;
}

// ---- Describing ----

hr_status hr_cl_device_describe(int index, hr_device_properties *properties) {
    hr_cl_device *device = &devices[index];
    *properties = (hr_device_properties){
        .capabilities = HR_CAN_TIME | HR_CAN_CALL_NATIVE | HR_CAN_SHARE_STREAMS |
                        HR_CAN_LAUNCH_GRID | HR_CAN_BLOCK_CALLS,
        .total_memory = device->total_memory,
        .compute_units = (int32_t)device->compute_units,
        .major = device->major,
        .minor = device->minor,
        .warp_size = 1, // OpenCL 1.2 promises no lanes in step
        .max_parameters = UINT32_MAX,
    };
    if (device->has_svm) properties->capabilities |= HR_CAN_TAKE_TABLES;
    if (hr_cl_can_limit(device)) properties->capabilities |= HR_CAN_LIMIT_UNITS;
    hr_append(properties->name, sizeof properties->name, "%s",
              device_info(device->id, CL_DEVICE_NAME).text);
    return HR_OK;
}

void hr_cl_device_describe_target(const hr_cl_device *device, char out_text[HR_CL_TARGET_SIZE]) {
    static const cl_uint parameters[] = {CL_DEVICE_NAME, CL_DEVICE_VERSION, CL_DRIVER_VERSION};
    memset(out_text, 0, HR_CL_TARGET_SIZE);
    hr_cl.GetPlatformInfo(device->platform, CL_PLATFORM_VERSION, sizeof(info_string) - 1, out_text,
                          NULL);
    for (size_t i = 0; i < HR_COUNT_OF(parameters); i++) {
        hr_append(out_text, HR_CL_TARGET_SIZE, "\n%s", device_info(device->id, parameters[i]).text);
    }
    // The variables through which drivers take further compiler options.
    static const char *const variables[] = {"POCL_EXTRA_BUILD_FLAGS", "AMD_OCL_BUILD_OPTIONS",
                                            "AMD_OCL_BUILD_OPTIONS_APPEND"};
    for (size_t i = 0; i < HR_COUNT_OF(variables); i++) {
        const char *value = getenv(variables[i]);
        hr_append(out_text, HR_CL_TARGET_SIZE, "\n%s", value ? value : "");
    }
}

// ---- Opening ----

hr_status hr_cl_device_configure(int index, const char *option, const char *value) {
    return hr_cl_option_set(&devices[index], option, value);
}

static hr_status open_locked(hr_cl_device *device) {
    cl_context context;
    HR_TRY(hr_cl_create_context(device, &context));
    hr_status status =
        HR_CL_MAKE(device->utility_queue, CreateCommandQueue, context, device->id, 0);
    if (status == HR_OK) {
        device->context = context;
        hr_list_init(&device->fallible);
    } else {
        hr_cl.ReleaseContext(context);
    }
    return status;
}

hr_status hr_cl_device_open(int index, void **out_device) {
    if (forks_at_count != hr_fork_count()) {
        return HR_ERROR(HR_ERROR_DEVICE_LOST,
                        "OpenCL does not work in a process that was forked after its devices were "
                        "looked for; spawn the process instead");
    }
    hr_cl_device *device = &devices[index];
    if (device->is_cpu && has_drivers_sigfpe) sigaction(SIGFPE, &drivers_sigfpe, NULL);
    hr_mutex_lock(&device->lock);
    hr_status status = open_locked(device);
    hr_mutex_unlock(&device->lock);
    *out_device = device;
    return status;
}

void hr_cl_device_close(void *handle) {
    hr_cl_device *device = handle;
    hr_mutex_lock(&device->lock);
    hr_cl.Finish(device->utility_queue);
    hr_cl.ReleaseCommandQueue(device->utility_queue);
    hr_cl.ReleaseContext(device->context);
    device->context = NULL;
    hr_mutex_unlock(&device->lock);
}
