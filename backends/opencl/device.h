// The devices of every OpenCL platform. Each has a context of its own.
#ifndef HR_OPENCL_DEVICE_H
#define HR_OPENCL_DEVICE_H

#include "base/list.h"
#include "base/sync.h"
#include "base/tree.h"
#include "driver.h"

#include <headrace/backend.h>

extern const hr_core *hr_cl_core;

// Lives for good, and is the handle of the open device too.
typedef struct hr_cl_device {
    // Fixed by hr_cl_device_count.
    cl_platform_id platform;
    cl_device_id id;
    int major, minor;
    bool is_cpu, has_svm;
    cl_uint compute_units;
    cl_ulong total_memory, largest_allocation, local_memory;
    size_t argument_room; // the bytes that all of a kernel's arguments may take
    size_t sub_buffer_alignment;

    // Fixed by hr_cl_can_limit. If it is not 0, so is `sub_devices`, and the context lists them.
    int32_t unit_group;

    // Changed under `lock`, and not while the device is open.
    cl_context context; // NULL while closed
    cl_command_queue
        utility_queue; // for the back end's own short commands, which wait for no stream
    bool uses_svm;

    _Atomic size_t group_lanes; // for HR_GROUP_KERNEL

    hr_mutex lock;
    hr_tree_node *blocks;                 // lock; memory.c's, by address
    uint64_t bytes_taken;                 // lock; of the device's own memory
    struct hr_cl_sub_device *sub_devices; // lock; limit.c's
    hr_link fallible;                     // lock; failures.c's queues, while the device is open
} hr_cl_device;

hr_status hr_cl_device_count(int *out_count);
hr_status hr_cl_device_describe(int index, hr_device_properties *properties);
hr_status hr_cl_device_configure(int index, const char *option, const char *value);
hr_status hr_cl_device_open(int index, void **out_device);
void hr_cl_device_close(void *handle);

enum { HR_CL_TARGET_SIZE = 4096 };

// Names the hardware and the driver, for the compile cache.
void hr_cl_device_describe_target(const hr_cl_device *device, char out_text[HR_CL_TARGET_SIZE]);

#endif
