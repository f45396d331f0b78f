// Loads libcuda, and fills in the table of what differs.
#include "driver.h"

#include "base/library.h"
#include "base/text.h"
#include "compiler.h"
#include "green.h"
#include "rtc.h"

#include <headrace/dlpack.h>

#define NCCL_FILE "libnccl.so.2"

// Only a context can tell the real range. This is the widest that drivers offer, and they clamp.
enum { HIGHEST_PRIORITY = -5 };

enum { VERSIONS_PER_MAJOR = 1000, VERSIONS_PER_MINOR = 10 };

// Returns the first symbol that is missing, or NULL.
static const char *find_functions(void *library) {
#define SYMBOL(name, suffix, parameters) {"cu" #name suffix, &hr_gpu.name},
    static const hr_library_symbol needed[] = {HR_CUDA_FUNCTIONS(SYMBOL)},
                                   newer[] = {HR_CUDA_NEWER_FUNCTIONS(SYMBOL)},
                                   older[] = {SYMBOL(EventElapsedTime, "", )};
#undef SYMBOL
    hr_library_bind(library, newer, HR_COUNT_OF(newer));
    const char *missing = hr_library_bind(library, needed, HR_COUNT_OF(needed));
    return missing || hr_gpu.EventElapsedTime ? missing : hr_library_bind(library, older, 1);
}

static hr_status check_version(const char *missing) {
    int version = 0;
    if (!hr_gpu.DriverGetVersion || hr_gpu.DriverGetVersion(&version) != HR_CUDA_SUCCESS) {
        version = 0; // as from the stub, which cuInit will name
    }
    hr_gpu.major = version / VERSIONS_PER_MAJOR;
    if (version != 0 && hr_gpu.major < HR_CUDA_OLDEST_MAJOR) {
        return HR_ERROR(HR_ERROR_UNSUPPORTED,
                        "the NVIDIA driver is for CUDA %d.%d; install one for CUDA %d or later",
                        hr_gpu.major, version % VERSIONS_PER_MAJOR / VERSIONS_PER_MINOR,
                        HR_CUDA_OLDEST_MAJOR);
    }
    return missing ? HR_ERROR(HR_ERROR_UNSUPPORTED, "libcuda.so.1 lacks %s", missing) : HR_OK;
}

static hr_status initialise(void) {
    cu_result result = hr_gpu.Init(0);
    if (result == HR_CUDA_ERROR_STUB_LIBRARY) {
        return HR_ERROR(HR_ERROR_NOT_FOUND,
                        "libcuda.so.1 is the CUDA toolkit's stub, not a driver; "
                        "take its stubs folder out of LD_LIBRARY_PATH");
    }
    if (result == HR_CUDA_ERROR_NO_DEVICE) {
        const char *visible = getenv("CUDA_VISIBLE_DEVICES");
        if (!visible) return HR_ERROR(HR_ERROR_NOT_FOUND, "the NVIDIA driver finds no GPU");
        return HR_ERROR(HR_ERROR_NOT_FOUND,
                        "the NVIDIA driver finds no GPU with CUDA_VISIBLE_DEVICES='%s'", visible);
    }
    return result ? hr_gpu_fail(result, "the NVIDIA driver does not start") : HR_OK;
}

// The library is never closed: a driver that has been loaded may have started threads.
static hr_status load(void) {
    void *library;
    if (hr_library_open("libcuda.so.1", &library) != HR_OK) {
        return hr_explain(HR_ERROR_NOT_FOUND, "there is no NVIDIA driver (install one, or start "
                                              "this container with access to the GPU)");
    }
    if (hr_library_file_is_named(library, "libxpucuda")) {
        return HR_ERROR(
            HR_ERROR_UNSUPPORTED,
            "libcuda.so.1 is Kunlun's libxpucuda, whose devices cannot run what NVIDIA's "
            "compiler makes; use Paddle's or PyTorch's own build for them, or write a "
            "plug-in");
    }
    HR_TRY(check_version(find_functions(library)));
    return initialise();
}

static void restore_context(cu_context previous) { hr_gpu.CtxPopCurrent(&previous); }

static hr_status describe(int handle, hr_device_properties *properties) {
    (void)handle;
    hr_append(properties->architecture, sizeof properties->architecture, "sm_%d%d",
              properties->major, properties->minor);
    properties->dlpack_type = HR_DLPACK_CUDA;
    if (properties->capabilities & HR_CAN_PRIORITIZE)
        properties->highest_priority = HIGHEST_PRIORITY;
    if (hr_gpu_has_green_contexts()) properties->capabilities |= HR_CAN_LIMIT_UNITS;
    return HR_OK;
}

static hr_status compile(const hr_module_desc *desc, const hr_device_properties *gpu,
                         hr_bytes *out_image) {
    return hr_cuda_compile(desc, hr_gpu.major, gpu->major * 10 + gpu->minor, out_image);
}

static bool open_nccl(void **out_library) {
    hr_path folder;
    return hr_library_open(NCCL_FILE, out_library) == HR_OK ||
           (hr_cuda_wheel_folder("nccl", &folder) == HR_OK &&
            hr_library_open_in(folder.text, NCCL_FILE, out_library));
}

static hr_status advise_nccl(const char *absence) {
    return HR_ERROR(HR_ERROR_UNSUPPORTED,
                    "%s; run pip install nvidia-nccl-cu%d, or put NCCL in LD_LIBRARY_PATH", absence,
                    hr_gpu.major);
}

const hr_gpu_vendor hr_cuda_vendor = {
    .driver = "cuda",
    .title = "CUDA",
    .load = load,
    .restore_context = restore_context,
    .describe = describe,
    .compile = compile,
    .split = hr_cuda_split,
    .create_limited_stream = hr_cuda_create_green_stream,
    .collectives = {"NCCL", NCCL_FILE, open_nccl, advise_nccl},
};
