// The core's captured programs, as CUDA graphs.
#ifndef HR_CUDA_GRAPH_H
#define HR_CUDA_GRAPH_H

#include "queue.h"

hr_status hr_cuda_graph_create(void *device, const hr_step *const *steps, uint32_t step_count,
                               void **out_graph);
void hr_cuda_graph_destroy(void *handle);

// For hr_cuda_queue_put.
hr_status hr_cuda_put_graph(hr_cuda_queue *queue, const hr_graph_command *command);

#endif
