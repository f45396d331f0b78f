// NVIDIA's driver, as a vendor of the gpu back end.
#ifndef HR_CUDA_DRIVER_H
#define HR_CUDA_DRIVER_H

#include "../gpu/vendor.h"

extern const hr_gpu_vendor hr_cuda_vendor;

#endif
