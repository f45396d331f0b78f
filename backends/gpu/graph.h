// The core's captured programs, as CUDA graphs.
#ifndef HR_CUDA_GRAPH_H
#define HR_CUDA_GRAPH_H

#include "device.h"

hr_status hr_cuda_graph_create(void *device, const hr_step *const *steps, uint32_t step_count,
                               void **out_graph);
void hr_cuda_graph_destroy(void *handle);
hr_status hr_cuda_queue_graph(void *queue, const hr_command *command);

#endif
