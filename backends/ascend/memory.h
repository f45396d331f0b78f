// Device memory, pages and pinned memory. backend.h has the contracts.
#ifndef HR_ASCEND_MEMORY_H
#define HR_ASCEND_MEMORY_H

#include "device.h"

hr_status hr_ascend_memory_allocate(void *device, uint64_t size, hr_address *out_address);
void hr_ascend_memory_free(void *device, hr_address address, uint64_t size);
hr_status hr_ascend_memory_info(void *device, uint64_t *out_free, uint64_t *out_total);

hr_status hr_ascend_host_allocate(void *device, uint64_t size, void **out_pointer);
void hr_ascend_host_free(void *device, void *pointer, uint64_t size);

hr_status hr_ascend_range_reserve(void *device, uint64_t size, hr_address *out_address);
void hr_ascend_range_free(void *device, hr_address address, uint64_t size);
hr_status hr_ascend_pages_map(void *device, hr_address address, uint64_t page_size, uint64_t count);
void hr_ascend_pages_unmap(void *device, hr_address address, uint64_t page_size, uint64_t count);

#endif
