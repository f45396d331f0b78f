// The builder, as the readers see it.
#ifndef HR_TRACE_TRACE_H
#define HR_TRACE_TRACE_H

#include "base/index.h"

#include <headrace/trace.h>

// What one trace may hold. docs/traces.md states these.
#define HR_TRACE_MOST_EVENTS 100000000
#define HR_TRACE_MOST_STREAMS 65535 // and pools
#define HR_TRACE_MOST_DEVICES 1024
#define HR_TRACE_MOST_FRAMES 16000000
#define HR_TRACE_MOST_TEXT HR_GIB
#define HR_TRACE_LARGEST_SIZE ((uint64_t)1 << 56) // of a block, and of all that are live

// Gives each distinct number an index, in order of appearance.
typedef struct hr_numbering {
    uint64_t *numbers;
    size_t count, capacity;
    size_t latest; // the index that was last asked for
    hr_index index;
} hr_numbering;

// `trace` has the counts throughout, and is given the arrays when building ends.
struct hr_trace_builder {
    hr_trace trace;
    uint64_t seed;
    uint64_t live_bytes, reserved_bytes, text_bytes;

    hr_trace_event *events;
    int64_t *times;
    hr_trace_block *blocks;
    uint64_t *block_names; // what the source calls each block
    hr_trace_range *ranges;
    hr_trace_frame *frames;
    char **texts;
    hr_trace_property *properties;
    uint32_t *warnings;
    int *devices;
    struct {
        size_t events, times, blocks, block_names, ranges, frames, texts, properties, warnings,
            devices;
    } room;

    hr_index live_blocks, frame_index, text_index;
    hr_numbering streams, pools;
};

// hr_trace_add, for an entry that is known to be of our own size.
hr_status hr_trace_append(hr_trace_builder *self, const hr_trace_entry *entry);

#endif
