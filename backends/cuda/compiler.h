// CUDA C++ to an image that the driver loads. It needs neither a driver nor a GPU.
#ifndef HR_CUDA_COMPILER_H
#define HR_CUDA_COMPILER_H

#include "base/file.h"

#include <headrace/launch.h>

// Gives a cubin for `architecture` (90 for sm_90), or PTX if the GPU is newer than the compiler,
// from the disk cache if it can. The options may name another architecture. `desc` is complete.
hr_status hr_cuda_compile(const hr_module_desc *desc, int driver_major, int architecture,
                          hr_bytes *out_image);

#endif
