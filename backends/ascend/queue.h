// Queues, their commands, and their fences and stamps. backend.h has the contracts.
#ifndef HR_ASCEND_QUEUE_H
#define HR_ASCEND_QUEUE_H

#include "device.h"

hr_status hr_ascend_queue_create(void *device, const hr_queue_desc *desc, void **out_queue);
void hr_ascend_queue_destroy(void *handle);
void *hr_ascend_queue_get_native(void *handle);

hr_status hr_ascend_queue_submit(void *handle, const hr_command *command); // any but a call
hr_status hr_ascend_queue_call(void *handle, const hr_command *command);
hr_status hr_ascend_limit_grant(void *device, hr_limit_command *limit);

hr_status hr_ascend_fence_record(void *handle, hr_fence *out_fence);
void hr_ascend_fence_release(hr_fence fence);
hr_status hr_ascend_fence_query(hr_fence fence, bool *out_reached);

hr_status hr_ascend_stamp_record(void *handle, void **out_stamp);
hr_status hr_ascend_stamp_elapsed(void *start, void *end, double *out_milliseconds);
void hr_ascend_stamp_release(void *stamp);

#endif
