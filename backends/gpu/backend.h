// The gpu back end.
#ifndef HR_GPU_BACKEND_H
#define HR_GPU_BACKEND_H

#include "vendor.h"

// Its devices are those of the first candidate that has any. The list ends with NULL.
const hr_backend *hr_gpu_backend(const hr_core *core, const hr_gpu_vendor *const *candidates);

#endif
