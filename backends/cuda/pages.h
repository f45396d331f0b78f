// Address ranges, and the pages that are mapped into them.
#ifndef HR_CUDA_PAGES_H
#define HR_CUDA_PAGES_H

#include "device.h"

// The least that device `index` maps at once, or 0 if the driver cannot say. Needs no context.
hr_status hr_cuda_page_size(int index, uint64_t *out_size);

hr_status hr_cuda_range_reserve(void *handle, uint64_t size, hr_address *out_address);
void hr_cuda_range_free(void *handle, hr_address address, uint64_t size);
hr_status hr_cuda_pages_map(void *handle, hr_address address, uint64_t page_size, uint64_t count);
void hr_cuda_pages_unmap(void *handle, hr_address address, uint64_t page_size, uint64_t count);

// Opens the device's pages, present and future, to device `index`, if the driver agrees. Dismissal
// only stops that for future pages.
void hr_cuda_pages_admit(hr_cuda_device *device, int index);
void hr_cuda_pages_dismiss(hr_cuda_device *device, int index);

#endif
