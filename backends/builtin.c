// The back ends that are compiled into the library, in the order in which they are listed.
#include "base/builtin.h"

#include "ascend/backend.h"
#include "cpu/cpu.h"
#include "cuda/driver.h"
#include "gpu/backend.h"
#include "hip/runtime.h"
#include "opencl/backend.h"
#include "paddle/adapter.h"

#include <string.h>

static const hr_backend *gpu_backend(const hr_core *core) {
    static const hr_gpu_vendor *const vendors[] = {&hr_cuda_vendor, &hr_hip_vendor, NULL};
    return hr_gpu_backend(core, vendors);
}

const hr_backend *(*const hr_builtin_backends[])(const hr_core *core) = {
    hr_cpu_backend, gpu_backend, hr_opencl_backend, hr_ascend_backend, NULL,
};

bool hr_builtin_yields(const char *type) { return strcmp(type, "npu") == 0; }

const hr_plugin_adapter hr_builtin_adapter = {"CUSTOM_DEVICE_ROOT", hr_paddle_adapt,
                                              hr_paddle_discard};
