// AMD's HIP runtime, as a vendor of the gpu back end.
#ifndef HR_HIP_RUNTIME_H
#define HR_HIP_RUNTIME_H

#include "../gpu/vendor.h"

extern const hr_gpu_vendor hr_hip_vendor;

#endif
