// The loaded driver, and its errors.
#include "driver.h"

#include "vendor.h"

struct hr_gpu_driver hr_gpu;

bool hr_gpu_is_sticky(cu_result result) {
#define OR_IS(name, value) || result == HR_##name
    return result != hr_gpu.vendor->no_such_stream && (false HR_CUDA_STICKY_ERRORS(OR_IS));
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
        if (result == hr_gpu.vendor->no_such_stream) return HR_ERROR_INVALID;
        return hr_gpu_is_sticky(result) ? HR_ERROR_DEVICE_LOST : HR_ERROR_SYSTEM;
    }
}

hr_status hr_gpu_fail(cu_result result, const char *what) {
    const char *name = NULL, *text = NULL;
    if (hr_gpu.GetErrorName(result, &name) != HR_CUDA_SUCCESS) name = "code";
    if (hr_gpu.GetErrorString(result, &text) != HR_CUDA_SUCCESS) text = "it failed";
    if (hr_gpu.vendor->translate) what = hr_gpu.vendor->translate(what);
    return hr_fail(status_of(result), "%s: %s (%s, %u)", what, text, name, result);
}
