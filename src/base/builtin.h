// The back ends that are compiled into the library. backends/builtin.c lists them.
#ifndef HR_BASE_BUILTIN_H
#define HR_BASE_BUILTIN_H

#include <headrace/backend.h>

// Ends with NULL. Each has the contract of hr_plugin_entry.
extern const hr_backend *(*const hr_builtin_backends[])(const hr_core *core);

#endif
