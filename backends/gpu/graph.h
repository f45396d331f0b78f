// The core's captured programs, as CUDA graphs.
#ifndef HR_GPU_GRAPH_H
#define HR_GPU_GRAPH_H

#include "device.h"

hr_status hr_gpu_graph_create(void *device, const hr_step *const *steps, uint32_t step_count,
                              void **out_graph);
void hr_gpu_graph_destroy(void *handle);
hr_status hr_gpu_queue_graph(void *queue, const hr_command *command);

#endif
