// Queues and fences. backend.h has the contracts.
#ifndef HR_PADDLE_QUEUE_H
#define HR_PADDLE_QUEUE_H

#include "plugin.h"

hr_status hr_paddle_queue_create(void *handle, const hr_queue_desc *desc, void **out_queue);
void hr_paddle_queue_destroy(void *handle);
hr_status hr_paddle_queue_submit(void *handle, const hr_command *command);

hr_status hr_paddle_fence_record(void *handle, hr_fence *out_fence);
void hr_paddle_fence_release(hr_fence fence);
hr_status hr_paddle_fence_query(hr_fence fence, bool *out_reached);
hr_status hr_paddle_fence_wait(hr_fence fence, uint64_t spin, uint64_t timeout);

#endif
