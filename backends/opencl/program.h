// Programs from source, from binaries and from the compile cache.
#ifndef HR_OPENCL_PROGRAM_H
#define HR_OPENCL_PROGRAM_H

#include "device.h"

hr_status hr_cl_program_build(const hr_cl_device *device, const hr_module_desc *desc,
                              cl_program *out_program);

#endif
