// Which of a machine's GPUs a job uses, and in what order.
#ifndef HR_HOST_GPUS_H
#define HR_HOST_GPUS_H

#include "host/gpu_order.h"
#include "host/launcher.h"
#include "host/topology.h"

typedef struct hr_gpu_list {
    const hr_pci_device *items[HR_MAX_GPUS];
    size_t count;
    char notes[512]; // for the user, a sentence to a line
} hr_gpu_list;

// Lists one vendor's GPUs as its runtime would, after its variables for visible devices. The driver
// is asked for their order only if the topology `is_here`.
void hr_gpus_find(const hr_topology *topology, bool is_here, const hr_launcher *launcher,
                  hr_gpu_list *out_gpus);

#endif
