// Records that are used again, each with a driver's event. backend_helpers.h has the contracts.
#ifndef HR_HOST_EVENT_POOL_H
#define HR_HOST_EVENT_POOL_H

#include "base/common.h"

#include <headrace/backend_helpers.h>

hr_status hr_event_pool_create(size_t record_size, hr_event_pool **out_pool);
void hr_event_pool_destroy(hr_event_pool *pool, void (*destroy)(void *record));
void *hr_event_pool_take(hr_event_pool *pool);
void hr_event_pool_give(hr_event_pool *pool, void *record);

#endif
