// A graph on the cpu: a list of tasks that one command runs.
#ifndef HR_CPU_GRAPH_H
#define HR_CPU_GRAPH_H

#include "task.h"

// As in backend.h.
hr_status hr_cpu_graph_create(void *device, const hr_step *const *steps, uint32_t step_count,
                              void **out_graph);
void hr_cpu_graph_destroy(void *handle);

// A run's changes travel with it through the queue as a patch, since earlier runs may be pending.
size_t hr_cpu_patch_size(const hr_graph_command *command);
void hr_cpu_patch_write(char *patch, const hr_graph_command *command);
void hr_cpu_patch_apply(void *handle, const char *patch, size_t size);

void hr_cpu_graph_run(void *handle, const hr_runner *runner, uint64_t number);

#endif
