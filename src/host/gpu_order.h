// The order in which each vendor's driver numbers this machine's devices. It is often not PCI
// order, and in a container it has only the devices that were given to that.
#ifndef HR_HOST_GPU_ORDER_H
#define HR_HOST_GPU_ORDER_H

#include "base/common.h"

#define HR_MAX_GPUS 128
#define HR_CUDA_VISIBLE_DEVICES "CUDA_VISIBLE_DEVICES"

typedef struct hr_gpu_order {
    char addresses[HR_MAX_GPUS][16]; // on the PCI bus
    size_t count;                    // 0 if there is no driver, or it does not say
    bool is_selection;               // the variable for visible devices has been applied already
} hr_gpu_order;

// Each fills in a zeroed order. None starts a driver in this process, whose forked children could
// then not use a device.
void hr_gpu_order_of_nvidia(hr_gpu_order *order);
void hr_gpu_order_of_amd(hr_gpu_order *order);
void hr_gpu_order_of_ascend(hr_gpu_order *order);

#endif
