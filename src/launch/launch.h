// The steps of a launch, for graphs, which perform them separately, and for the checker.
#ifndef HR_LAUNCH_LAUNCH_H
#define HR_LAUNCH_LAUNCH_H

#include "launch/arguments.h"
#include "stream/stream.h"

// Writes the launch or the native call. The first has `entry` and `grid`, which may be NULL.
static inline void hr_kernel_command(const hr_kernel *kernel, void *entry, int64_t items,
                                     const hr_grid *grid, const hr_value *values,
                                     hr_command *command) {
    if (HR_UNLIKELY(kernel->native)) {
        command->kind = HR_COMMAND_NATIVE;
        command->as.native =
            (hr_native_command){&kernel->info, kernel->native, kernel->user, values, items, NULL};
    } else {
        command->kind = HR_COMMAND_LAUNCH;
        command->as.launch = (hr_launch_command){&kernel->info, entry, values, items, grid, NULL};
    }
}

// Gives the item count that goes with the grid: 1, or 0 if it is empty.
hr_status hr_kernel_check_grid(const hr_kernel *kernel, const hr_grid *grid, int64_t *out_items);

// A buffer or a graph's temp, and the bytes that nothing uses after it and the device's padding.
typedef struct hr_allocation {
    hr_address address;
    uint64_t size, red_zone; // the second is at most HR_RED_ZONE_SIZE
    const char *tag;
} hr_allocation;

// Queues a launch or a native call, once `operation` has its accesses and uses, loading the
// kernel again if need be. `grid` may be NULL. So may `temps`, which has for each of the kernel's
// buffers the planned temp that it lies in, or no tag. hr_stream_after_launch is left to the
// caller.
hr_status hr_kernel_submit(hr_stream *stream, hr_kernel *kernel, int64_t items, const hr_grid *grid,
                           const hr_value *values, const hr_operation *operation,
                           const hr_allocation *temps);

// The parameter that one of a submitted launch's accesses belongs to, as its argument or as a
// member of that. SIZE_MAX for what else a node declares.
size_t hr_kernel_parameter_of(const hr_kernel *kernel, const hr_access *accesses, size_t at);

// Unless NULL, each launch that has hooks goes through this, which calls hr_kernel_queue.
typedef hr_status (*hr_launch_watcher)(hr_stream *stream, hr_kernel *kernel,
                                       hr_operation *operation, const hr_allocation *temps);
extern _Atomic hr_launch_watcher hr_checker_watch_launch;

hr_status hr_kernel_queue(hr_stream *stream, hr_kernel *kernel, hr_operation *operation);

#endif
