// Makes back ends of Paddle's custom-device plug-ins. docs/paddle.md describes them.
#ifndef HR_PADDLE_ADAPTER_H
#define HR_PADDLE_ADAPTER_H

#include <headrace/backend.h>

// As in hr_plugin_adapter.
hr_status hr_paddle_adapt(void *library, const hr_core *core, const hr_backend **out_table);
void hr_paddle_discard(const hr_backend *table);

#endif
