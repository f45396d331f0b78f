// What users may choose about a device.
#ifndef HR_OPENCL_OPTIONS_H
#define HR_OPENCL_OPTIONS_H

#include "device.h"

// Gives each option the value of its environment variable, or else "auto".
hr_status hr_cl_options_init(hr_cl_device *device);

hr_status hr_cl_option_set(hr_cl_device *device, const char *name, const char *value);

#endif
