// Binary modules, and launches of their kernels.
#ifndef HR_ASCEND_MODULE_H
#define HR_ASCEND_MODULE_H

#include "device.h"

hr_status hr_ascend_module_load(void *device, const hr_module_desc *desc, void **out_module);
void hr_ascend_module_unload(void *handle);
hr_status hr_ascend_module_find(void *handle, const char *name, void **out_entry,
                                const char **out_signature);

// The device's context is current. `limit` is the queue's, or zeros if it has none.
hr_status hr_ascend_launch(hr_ascend_device *device, acl_stream stream, hr_limit_command limit,
                           const hr_launch_command *launch);

#endif
