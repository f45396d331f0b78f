// Compute limits. A limited stream has a second command queue, on a sub-device, for its work.
#ifndef HR_OPENCL_LIMIT_H
#define HR_OPENCL_LIMIT_H

#include "device.h"

bool hr_cl_can_partition(cl_device_id id);

hr_status hr_cl_limit_grant(void *device, hr_limit_command *limit);
hr_status hr_cl_queue_limit(void *self, const hr_command *command);

#endif
