// Launches.
#ifndef HR_OPENCL_LAUNCH_H
#define HR_OPENCL_LAUNCH_H

#include <headrace/backend.h>

hr_status hr_cl_queue_launch(void *self, const hr_command *command);

#endif
