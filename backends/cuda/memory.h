// Whole blocks of device memory and of pinned host memory.
#ifndef HR_CUDA_MEMORY_H
#define HR_CUDA_MEMORY_H

#include "device.h"

hr_status hr_cuda_memory_info(void *device, uint64_t *out_free, uint64_t *out_total);

hr_status hr_cuda_memory_allocate(void *device, uint64_t size, hr_address *out_address);
void hr_cuda_memory_free(void *device, hr_address address, uint64_t size);

// Every GPU can touch it.
hr_status hr_cuda_host_allocate(void *device, uint64_t size, void **out_pointer);
void hr_cuda_host_free(void *device, void *pointer, uint64_t size);
hr_status hr_cuda_memory_locate(hr_address address, int *out_index);

#endif
