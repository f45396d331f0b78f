// Memory. With SVM an address is the driver's own pointer. Without it, an address is invented, and
// stands for a place in a cl_mem.
#ifndef HR_OPENCL_MEMORY_H
#define HR_OPENCL_MEMORY_H

#include "device.h"

hr_status hr_cl_memory_allocate(void *handle, uint64_t size, hr_address *out_address);
void hr_cl_memory_free(void *handle, hr_address address, uint64_t size);

hr_status hr_cl_host_allocate(void *handle, uint64_t size, void **out_pointer);
void hr_cl_host_free(void *handle, void *pointer, uint64_t size);

// What an invented address stands for.
typedef struct hr_cl_place {
    cl_mem buffer; // lent; NULL for address 0
    size_t offset;
} hr_cl_place;

hr_status hr_cl_locate(hr_cl_device *device, hr_address address, hr_cl_place *out_place);

// One command's arguments, for code that takes no offsets. A buffer's `pointer` is an SVM pointer,
// or else a cl_mem that starts where the slice does.
typedef struct hr_cl_views {
    hr_value arguments[HR_MAX_PARAMETERS];
    cl_mem retained[HR_MAX_PARAMETERS];
    size_t retained_count;
} hr_cl_views;

// Refuses a slice at which no sub-buffer can start. Close the views, even after a failure, once the
// command is queued.
hr_status hr_cl_views_open(hr_cl_device *device, const hr_kernel_info *info,
                           const hr_value *arguments, hr_cl_views *out_views);
void hr_cl_views_close(hr_cl_views *views);

#endif
