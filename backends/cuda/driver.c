// Loads libcuda, and describes its errors.
#include "driver.h"

#include "base/fork.h"
#include "base/library.h"

enum { VERSIONS_PER_MAJOR = 1000, VERSIONS_PER_MINOR = 10 };

struct hr_gpu_driver hr_gpu;

bool hr_gpu_is_sticky(cu_result result) {
#define OR_IS(name, value) || result == HR_##name
    return false HR_CUDA_STICKY_ERRORS(OR_IS);
#undef OR_IS
}

bool hr_gpu_has_green_contexts(void) {
#define AND_HAS(name, suffix, parameters) &&hr_gpu.name
    return true HR_CUDA_GREEN_FUNCTIONS(AND_HAS);
#undef AND_HAS
}

static hr_status status_of(cu_result result) {
    switch (result) {
    case HR_CUDA_ERROR_OUT_OF_MEMORY:
        return HR_ERROR_OUT_OF_MEMORY;
    case HR_CUDA_ERROR_INVALID_VALUE:
    case HR_CUDA_ERROR_INVALID_HANDLE:
    case HR_CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES:
        return HR_ERROR_INVALID;
    case HR_CUDA_ERROR_NOT_SUPPORTED:
        return HR_ERROR_UNSUPPORTED;
    default:
        return hr_gpu_is_sticky(result) ? HR_ERROR_DEVICE_LOST : HR_ERROR_SYSTEM;
    }
}

hr_status hr_gpu_fail(cu_result result, const char *what) {
    const char *name = NULL, *text = NULL;
    if (hr_gpu.GetErrorName(result, &name) != HR_CUDA_SUCCESS) name = "CUresult";
    if (hr_gpu.GetErrorString(result, &text) != HR_CUDA_SUCCESS) text = "it failed";
    return hr_fail(status_of(result), "%s: %s (%s, %u)", what, text, name, result);
}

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
hr_status hr_cuda_driver_load(void) {
    void *library;
    if (hr_library_open("libcuda.so.1", &library) != HR_OK) {
        return hr_explain(HR_ERROR_NOT_FOUND, "there is no NVIDIA driver (install one, or start "
                                              "this container with access to the GPU)");
    }
    HR_TRY(check_version(find_functions(library)));
    hr_gpu.forks_at_load = hr_fork_count();
    return initialise();
}

// Headrace's own wheel puts this library in site-packages/headrace/lib.
hr_status hr_cuda_wheel_folder(const char *package, hr_path *out_folder) {
    hr_path own;
    HR_TRY(hr_library_own_folder(&own));
    return hr_path_format(out_folder, "%s/../../nvidia/%s/lib", own.text, package);
}
