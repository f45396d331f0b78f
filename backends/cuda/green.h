// Compute limits by green contexts. vendor.h has the contracts.
#ifndef HR_CUDA_GREEN_H
#define HR_CUDA_GREEN_H

#include "../gpu/device.h"

hr_status hr_cuda_split(hr_gpu_device *device, hr_gpu_groups *out_groups);
hr_status hr_cuda_create_green_stream(hr_gpu_device *device, hr_gpu_group_range groups,
                                      int priority, cu_green *out_green, cu_stream *out_stream);

#endif
