// The gpu back end: NVIDIA's driver API, on each device's primary context.
#ifndef HR_GPU_BACKEND_H
#define HR_GPU_BACKEND_H

#include <headrace/backend.h>

const hr_backend *hr_gpu_backend(const hr_core *core);

#endif
