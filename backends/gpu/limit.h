// Compute limits. A limited queue has a second stream for its work, which keeps to a partition of
// the GPU: by a green context on CUDA, and by a mask on HIP. Fences, waits, host functions and
// other libraries keep to the queue's own stream, and an event carries the order from one to the
// other.
#ifndef HR_GPU_LIMIT_H
#define HR_GPU_LIMIT_H

#include "device.h"

typedef struct hr_gpu_partition hr_gpu_partition;

hr_status hr_gpu_limit_grant(void *handle, hr_limit_command *limit);

// The next three need a guard. This one looks in a queue's `list`, and adds to it if it must. The
// whole device is NULL.
hr_status hr_gpu_partition_find(hr_gpu_device *device, const hr_limit_command *limit, int priority,
                                hr_gpu_partition **list, hr_gpu_partition **out_partition);

// Each replaces `*stream` with one that follows all its work: the partition's, or `own` again.
hr_status hr_gpu_partition_enter(hr_gpu_partition *self, cu_stream *stream);
hr_status hr_gpu_partition_leave(hr_gpu_partition *self, cu_stream own, cu_stream *stream);

// For a queue that has drained.
void hr_gpu_partitions_free(hr_gpu_partition *list);

#endif
