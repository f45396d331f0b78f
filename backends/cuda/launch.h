// Kernel launches.
#ifndef HR_CUDA_LAUNCH_H
#define HR_CUDA_LAUNCH_H

#include "queue.h"

// For hr_cuda_queue_put.
hr_status hr_cuda_put_launch(hr_cuda_queue *queue, const hr_launch_command *launch);

#endif
