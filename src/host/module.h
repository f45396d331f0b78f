// Modules whose kernels run on the host: C source, compiled on the spot, or a shared library.
// These have the contracts of backend.h's module_load, module_unload and module_find.
#ifndef HR_HOST_MODULE_H
#define HR_HOST_MODULE_H

#include "base/common.h"

#include <headrace/launch.h>

hr_status hr_host_module_load(const hr_module_desc *desc, void **out_module);
void hr_host_module_unload(void *module);
hr_status hr_host_module_find(void *module, const char *name, void **out_entry,
                              const char **out_signature);

#endif
