// What the readers need of the builder, beyond its public functions.
#ifndef HR_TRACE_TRACE_H
#define HR_TRACE_TRACE_H

#include "base/common.h"

#include <headrace/trace.h>

// What one trace may hold. docs/traces.md states these.
#define HR_TRACE_MOST_EVENTS 100000000
#define HR_TRACE_MOST_STREAMS 65535 // and pools
#define HR_TRACE_MOST_DEVICES 1024
#define HR_TRACE_MOST_FRAMES 16000000
#define HR_TRACE_MOST_TEXT HR_GIB
#define HR_TRACE_LARGEST_SIZE ((uint64_t)1 << 56) // of a block, and of all that are live

// What has been built, until the builder's next change.
const hr_trace *hr_trace_so_far(hr_trace_builder *builder);

// hr_trace_add, for an entry that is known to be of our own size.
hr_status hr_trace_append(hr_trace_builder *self, const hr_trace_entry *entry);

// What the recorded device added to each request, or 0 if that is unknown.
uint64_t hr_trace_padding(const hr_trace *trace);

#endif
