// Releases that are deferred to a thread of their own. backend_helpers.h has the contracts.
#ifndef HR_HOST_RELEASER_H
#define HR_HOST_RELEASER_H

#include "base/common.h"

#include <headrace/backend_helpers.h>

hr_status hr_releaser_create(void *device, void (*poll)(void *device), hr_releaser **out_releaser);
void hr_releaser_destroy(hr_releaser *releaser);
void hr_releaser_release(hr_releaser *releaser, hr_release what, bool defers);
void hr_releaser_flush(hr_releaser *releaser);
bool hr_releaser_poll(hr_releaser *releaser);

#endif
