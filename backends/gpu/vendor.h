// What differs between the vendors' drivers, beyond the functions of driver.h.
#ifndef HR_GPU_VENDOR_H
#define HR_GPU_VENDOR_H

#include "driver.h"

#include <headrace/backend.h>

// A GPU's compute units, split once into the smallest groups that the driver can keep apart.
typedef struct hr_gpu_groups {
    unsigned count, size; // there are none if it is too small to divide
    void *details;        // the vendor's own, from malloc, or NULL
} hr_gpu_groups;

typedef struct hr_gpu_group_range {
    unsigned first, count;
} hr_gpu_group_range;

struct hr_gpu_device;

typedef struct hr_gpu_vendor {
    const char *driver; // as in a device's properties, and in the setting gpu_driver
    const char *title;  // for messages

    // Querying an event can spoil another library's capture, so fences are read from semaphores.
    // Such a driver fails every call after a fault, so a guard is what tells of one.
    bool queries_spoil_captures;

    // Each change to a graph takes device memory, which only destroying the graph gives back.
    bool graph_changes_leak;

    // The driver points into a module's image until that is unloaded.
    bool borrows_images;

    // What the driver calls a handle that is no stream, if CUDA takes that code for a fault.
    cu_result no_such_stream;

    // Loads the driver into hr_gpu, which is all zeros, and initialises it, which makes no context.
    // A failure says what the user can do.
    hr_status (*load)(void);

    // Optional. The vendor's name for what `what` calls by CUDA's, or else `what`.
    const char *(*translate)(const char *what);

    // Undoes CtxPushCurrent. `previous` is what CtxGetCurrent gave before that.
    void (*restore_context)(cu_context previous);

    // Completes what the attributes have given: the architecture, the DLPack type, the range of
    // priorities, and whether it can limit units.
    hr_status (*describe)(int handle, hr_device_properties *properties);

    // Gives an image for the GPU, from the disk cache if it can. `desc` is complete.
    hr_status (*compile)(const hr_module_desc *desc, const hr_device_properties *gpu,
                         hr_bytes *out_image);

    // For compute limits, under a guard and the lock of the device's groups. The second makes a
    // stream that keeps to some groups, and sets `*out_green` if that has a context of its own. It
    // sets each result as soon as it exists, so that a failure leaks nothing.
    hr_status (*split)(struct hr_gpu_device *device, hr_gpu_groups *out_groups);
    hr_status (*create_limited_stream)(struct hr_gpu_device *device, hr_gpu_group_range groups,
                                       int priority, cu_green *out_green, cu_stream *out_stream);

    // The library that has NCCL's functions.
    struct {
        const char *title, *file;
        bool (*open)(void **out_library);
        hr_status (*advise)(const char *absence); // fails with that, and how to install it
    } collectives;
} hr_gpu_vendor;

#endif
