// Fences and stamps: the driver's events, which are used again and again.
#ifndef HR_GPU_EVENTS_H
#define HR_GPU_EVENTS_H

#include "device.h"

hr_status hr_gpu_fence_record(void *queue, hr_fence *out_fence);
void hr_gpu_fence_release(hr_fence fence);
hr_status hr_gpu_fence_query(hr_fence fence, bool *out_reached);
hr_status hr_gpu_queue_wait(void *queue, const hr_command *command);

hr_status hr_gpu_stamp_record(void *queue, void **out_stamp);
hr_status hr_gpu_stamp_elapsed(void *start, void *end, double *out_milliseconds);
void hr_gpu_stamp_release(void *stamp);

hr_status hr_gpu_native_wait(void *device, void *native, hr_fence fence);
hr_status hr_gpu_native_record(void *device, void *native, hr_fence *out_fence);

// For a device that is opening, and one that is closing or has failed to open.
hr_status hr_gpu_events_open(hr_gpu_device *device);
void hr_gpu_events_free(hr_gpu_device *device);

#endif
