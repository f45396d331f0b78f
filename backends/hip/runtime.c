// Loads libamdhip64, and fills in the table of what differs.
#include "runtime.h"

#include "../gpu/device.h"
#include "adapters.h"
#include "base/library.h"
#include "base/text.h"
#include "compiler.h"

#include <headrace/dlpack.h>

#define HYGON "libgalaxyhip"
#define RCCL_FILE "librccl.so.1"

enum { VERSIONS_PER_MAJOR = 10000000, OLDEST_MAJOR = 6 };

static hr_path folder; // of the runtime, where the rest of its installation is too

// ---- Loading ----

// One that the process has loaded comes first, since its streams and memory are those to share.
static bool open_runtime(void **out_library) {
    static const char *const files[] = {"libamdhip64.so.7", "libamdhip64.so.6", "libamdhip64.so"};
    const char *root = secure_getenv("ROCM_PATH");
    hr_path chosen;
    if (!root || !*root || hr_path_format(&chosen, "%s/lib", root) != HR_OK) *chosen.text = '\0';
    const char *const folders[] = {chosen.text, "", "/opt/rocm/lib"};
    for (size_t i = 0; i < HR_COUNT_OF(files); i++) {
        if (hr_library_open_loaded(files[i], out_library)) return true;
    }
    for (size_t k = 0; k < HR_COUNT_OF(folders); k++) {
        for (size_t i = 0; i < HR_COUNT_OF(files); i++) {
            if (hr_library_open_in(folders[k], files[i], out_library)) return true;
        }
    }
    return false;
}

static hr_status check_version(const char *path, const char *missing) {
    int version = 0;
    if (hr_gpu.DriverGetVersion && hr_gpu.DriverGetVersion(&version) == HR_CUDA_SUCCESS &&
        version / VERSIONS_PER_MAJOR < OLDEST_MAJOR) {
        return HR_ERROR(HR_ERROR_UNSUPPORTED, "%s is of ROCm %d; install ROCm %d or later", path,
                        version / VERSIONS_PER_MAJOR, OLDEST_MAJOR);
    }
    hr_gpu.major = version / VERSIONS_PER_MAJOR;
    return missing ? HR_ERROR(HR_ERROR_UNSUPPORTED, "%s lacks %s", path, missing) : HR_OK;
}

static hr_status refuse_no_device(void) {
    static const char *const variables[] = {"ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES",
                                            "CUDA_VISIBLE_DEVICES"};
    char hints[256] = "";
    for (size_t i = 0; i < HR_COUNT_OF(variables); i++) {
        const char *value = getenv(variables[i]);
        if (value) hr_append(hints, sizeof hints, " with %s='%s'", variables[i], value);
    }
    return HR_ERROR(HR_ERROR_NOT_FOUND,
                    "AMD's HIP runtime finds no GPU%s (it needs access to /dev/kfd and /dev/dri)",
                    hints);
}

// No library is ever closed: they start threads, and Hygon's crashes after that.
static hr_status load(void) {
    void *library;
    bool is_open = open_runtime(&library);
    if (is_open ? hr_library_file_is_named(library, HYGON)
                : hr_library_open_in("", HYGON ".so", &library)) {
        return HR_ERROR(
            HR_ERROR_UNSUPPORTED,
            "the HIP runtime is Hygon's " HYGON ", whose attributes and structs are not "
            "AMD's; use the device through 'opencl', or through a plug-in that is built "
            "against Hygon's toolkit");
    }
    if (!is_open) {
        return HR_ERROR(HR_ERROR_NOT_FOUND, "there is no HIP runtime for AMD's GPUs (install ROCm, "
                                            "or set ROCM_PATH to where it is)");
    }
    const char *path = hr_library_path(library), *slash = strrchr(path, '/');
    HR_TRY(hr_path_format(&folder, "%.*s", slash ? (int)(slash - path) : 0, path));
    HR_TRY(check_version(path, hr_hip_bind(library)));
    cu_result result = hr_gpu.Init(0);
    if (result == HR_CUDA_ERROR_NO_DEVICE || result == HR_CUDA_ERROR_INVALID_DEVICE ||
        result == HR_hipErrorInsufficientDriver)
        return refuse_no_device();
    return result ? hr_gpu_fail(result, "AMD's HIP runtime does not start") : HR_OK;
}

// ---- Devices ----

// Only on CDNA is a bit of a mask one of the units that are counted. On RDNA they count in pairs,
// and a mask that divides a pair may hang its stream.
static bool is_cdna(const char *architecture) {
    return hr_skip_prefix(&architecture, "gfx908") || hr_skip_prefix(&architecture, "gfx90a") ||
           hr_skip_prefix(&architecture, "gfx94") || hr_skip_prefix(&architecture, "gfx95");
}

static hr_status describe(int handle, hr_device_properties *properties) {
    hip_properties facts;
    HR_TRY(hr_gpu_check(NULL, hr_hip.GetDevicePropertiesR0600(&facts, handle),
                        "hipGetDeviceProperties"));
    hr_append(properties->architecture, sizeof properties->architecture, "%s", facts.architecture);
    properties->dlpack_type = HR_DLPACK_ROCM;
    if (properties->capabilities & HR_CAN_PRIORITIZE) {
        properties->highest_priority = -1;
        properties->lowest_priority = 1;
    }
    if (is_cdna(facts.architecture)) properties->capabilities |= HR_CAN_LIMIT_UNITS;
    return HR_OK;
}

static hr_status compile(const hr_module_desc *desc, const hr_device_properties *gpu,
                         hr_bytes *out_image) {
    return hr_hip_compile(desc, folder.text, hr_gpu.major, gpu->architecture, out_image);
}

// ---- Compute limits ----

// Linux deals a mask's bits to the dies in turn, of which there are up to 8, and each needs some.
enum { UNITS_IN_GROUP = 8, MASK_WORDS = 32, WORD_BITS = 32 };

static hr_status split(hr_gpu_device *device, hr_gpu_groups *out_groups) {
    uint64_t units =
        hr_min((uint64_t)device->properties.compute_units, (uint64_t)MASK_WORDS * WORD_BITS);
    *out_groups = (hr_gpu_groups){(unsigned)units / UNITS_IN_GROUP, UNITS_IN_GROUP, NULL};
    return HR_OK;
}

// Such a stream has no priority of its own, and orders itself with the null stream.
static hr_status create_masked_stream(hr_gpu_device *device, hr_gpu_group_range groups,
                                      int priority, cu_green *out_green, cu_stream *out_stream) {
    (void)priority, (void)out_green;
    uint32_t mask[MASK_WORDS] = {0};
    unsigned end = (groups.first + groups.count) * UNITS_IN_GROUP;
    for (unsigned unit = groups.first * UNITS_IN_GROUP; unit < end; unit++)
        mask[unit / WORD_BITS] |= 1U << unit % WORD_BITS;
    uint64_t words = hr_divide_up((uint64_t)device->properties.compute_units, WORD_BITS);
    cu_stream stream;
    HR_TRY(hr_gpu_check(
        device,
        hr_hip.ExtStreamCreateWithCUMask(&stream, (uint32_t)hr_min(words, MASK_WORDS), mask),
        "hipExtStreamCreateWithCUMask"));
    *out_stream = stream;
    return HR_OK;
}

// ---- Collectives ----

static bool open_rccl(void **out_library) {
    return hr_library_open_loaded(RCCL_FILE, out_library) ||
           hr_library_open_in(folder.text, RCCL_FILE, out_library) ||
           hr_library_open_in("", RCCL_FILE, out_library);
}

static hr_status advise_rccl(const char *absence) {
    return HR_ERROR(HR_ERROR_UNSUPPORTED,
                    "%s; install ROCm's package rccl, or put RCCL in LD_LIBRARY_PATH", absence);
}

const hr_gpu_vendor hr_hip_vendor = {
    .driver = "hip",
    .title = "HIP",
    .queries_spoil_captures = true,
    .graph_changes_leak = true,
    .borrows_images = true,
    .no_such_stream = HR_CUDA_ERROR_CONTEXT_IS_DESTROYED,
    .load = load,
    .translate = hr_hip_translate,
    .restore_context = hr_hip_restore_context,
    .describe = describe,
    .compile = compile,
    .split = split,
    .create_limited_stream = create_masked_stream,
    .collectives = {"RCCL", RCCL_FILE, open_rccl, advise_rccl},
};
