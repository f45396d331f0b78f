// The back ends that are compiled into the library, in the order in which they are listed.
#include "base/builtin.h"

#include "cpu/cpu.h"
#include "cuda/driver.h"
#include "gpu/backend.h"
#include "hip/runtime.h"
#include "opencl/backend.h"

static const hr_backend *gpu_backend(const hr_core *core) {
    static const hr_gpu_vendor *const vendors[] = {&hr_cuda_vendor, &hr_hip_vendor, NULL};
    return hr_gpu_backend(core, vendors);
}

const hr_backend *(*const hr_builtin_backends[])(const hr_core *core) = {
    hr_cpu_backend,
    gpu_backend,
    hr_opencl_backend,
    NULL,
};
