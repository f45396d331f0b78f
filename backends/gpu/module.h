// Modules, their kernels, and the arguments with which the driver launches one.
#ifndef HR_GPU_MODULE_H
#define HR_GPU_MODULE_H

#include "base/parameter.h"
#include "device.h"

hr_status hr_gpu_module_load(void *device, const hr_module_desc *desc, void **out_module);
void hr_gpu_module_unload(void *handle);
hr_status hr_gpu_module_find(void *handle, const char *name, void **out_entry,
                             const char **out_signature);

// Unloads the modules that had to wait for that, unless they still have to.
void hr_gpu_modules_collect(hr_gpu_device *device);

// A launch as the driver takes it. It points into itself, its arguments' room and its command.
typedef struct hr_gpu_launch {
    cu_launch driver;
    cu_address record; // these two start as 0, and are for a kernel that may fail; see queue.h
    uint64_t number;
} hr_gpu_launch;

bool hr_gpu_launch_may_fail(const hr_launch_command *command);

// A kernel made with kernel.h takes one argument before its own, and two after them.
static inline size_t hr_gpu_argument_count(const hr_launch_command *command) {
    return (size_t)command->info->parameter_count + 3;
}

// Under a guard. `arguments` has room for that many.
hr_status hr_gpu_launch_prepare(hr_gpu_device *device, const hr_launch_command *command,
                                void **arguments, hr_gpu_launch *out_launch);

// Puts the kernel's name and geometry before the message, unless `status` is HR_OK.
hr_status hr_gpu_launch_explain(hr_status status, const hr_launch_command *command,
                                const hr_gpu_launch *launch);

#endif
