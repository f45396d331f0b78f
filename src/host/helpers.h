// The table through which plug-ins reach what the built-in back ends call by name.
#ifndef HR_HOST_HELPERS_H
#define HR_HOST_HELPERS_H

#include <headrace/backend_helpers.h>

extern const hr_backend_helpers hr_helpers;

#endif
