// The back ends that are compiled into the library, in the order in which they are listed.
#include "base/builtin.h"

#include "cpu/cpu.h"
#include "gpu/backend.h"
#include "opencl/backend.h"

const hr_backend *(*const hr_builtin_backends[])(const hr_core *core) = {
    hr_cpu_backend,
    hr_gpu_backend,
    hr_opencl_backend,
    NULL,
};
