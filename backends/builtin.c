// The back ends that are compiled into the library, in the order in which they are listed.
#include "base/builtin.h"

#include "cpu/cpu.h"
#if __has_include("cuda/backend.h")
#include "cuda/backend.h"
#endif
#if __has_include("opencl/backend.h")
#include "opencl/backend.h"
#endif

const hr_backend *(*const hr_builtin_backends[])(const hr_core *core) = {
    hr_cpu_backend,
#if __has_include("cuda/backend.h")
    hr_cuda_backend,
#endif
#if __has_include("opencl/backend.h")
    hr_opencl_backend,
#endif
    NULL,
};
