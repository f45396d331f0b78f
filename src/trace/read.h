// What the readers of the formats have in common.
#ifndef HR_TRACE_READ_H
#define HR_TRACE_READ_H

#include "base/table.h"
#include "trace/trace.h"

// One file that is being read.
typedef struct hr_reading {
    const char *name;      // for messages
    hr_byte_source source; // unpacked, from its first byte
    hr_trace_options options;
    hr_trace_builder *builder; // made by hr_reading_begin, and not the reader's to release
} hr_reading;

hr_status hr_reading_begin(hr_reading *self, const char *format, unsigned features);

// A format that is a table. `read` is given one that stands at its header.
typedef struct hr_table_format {
    hr_table_layout layout;
    hr_status (*read)(hr_reading *reading, hr_table *table);
} hr_table_format;

extern const hr_table_format hr_events_format;

#endif
