// Compute limits. A limited queue has a second stream, in a green context, for its work. Fences,
// waits, calls and other libraries keep to its own stream, and an event carries the order across.
#ifndef HR_CUDA_LIMIT_H
#define HR_CUDA_LIMIT_H

#include "queue.h"

bool hr_cuda_has_green_contexts(void);

hr_status hr_cuda_limit_grant(void *handle, hr_limit_command *limit);

// These are for hr_cuda_queue_put. After the second the queue's `stream` is the green one, and
// after the third its own; either way it follows all that was put so far.
hr_status hr_cuda_put_limit(hr_cuda_queue *queue, const hr_limit_command *limit);
hr_status hr_cuda_enter_partition(hr_cuda_queue *queue);
hr_status hr_cuda_leave_partition(hr_cuda_queue *queue);

// For a queue that has drained.
void hr_cuda_partitions_free(hr_cuda_queue *queue);

#endif
