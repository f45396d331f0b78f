// The opencl back end: any device of OpenCL 1.2 or later, through the system's loader.
#ifndef HR_OPENCL_BACKEND_H
#define HR_OPENCL_BACKEND_H

#include <headrace/backend.h>

const hr_backend *hr_opencl_backend(const hr_core *core);

#endif
