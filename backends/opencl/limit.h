// Compute limits, as sub-devices, and contexts that allow queues on those.
#ifndef HR_OPENCL_LIMIT_H
#define HR_OPENCL_LIMIT_H

#include "device.h"

enum { HR_CL_MOST_IN_CONTEXT = 21 }; // the device, which is first, and its sub-devices

// Finds out what the driver needs, before the device is opened.
bool hr_cl_can_limit(hr_cl_device *device);

hr_status hr_cl_create_context(const hr_cl_device *device, cl_context *out_context);

hr_status hr_cl_limit_grant(void *device, hr_limit_command *limit);

// The sub-device that has a granted limit's compute units, or NULL for the whole device.
hr_status hr_cl_find_sub_device(hr_cl_device *device, const hr_limit_command *limit,
                                cl_device_id *out_id);

#endif
