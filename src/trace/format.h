// The file that a recording writes. docs/recording.md describes it for other readers.
//
// Every later release must read what any earlier one wrote. So kinds of record, and the numbers and
// texts of each, are only ever appended; the version changes only if an old reader would misread.
#ifndef HR_TRACE_FORMAT_H
#define HR_TRACE_FORMAT_H

#include "base/file_type.h"
#include "trace/output.h"

enum {
    HR_FORMAT_VERSION = 1,
    HR_FORMAT_MAGIC_SIZE = sizeof HR_RECORDING_MAGIC - 1,
    HR_FORMAT_HEADER_SIZE = HR_FORMAT_MAGIC_SIZE + 4,

    HR_CHUNK_HEADER_SIZE = 8, // the size, its complement and the Adler-32 of the records
    HR_CHUNK_MOST_SIZE = UINT16_MAX,

    HR_FORMAT_MOST_NUMBERS = 15,
    HR_FORMAT_MOST_TEXTS = 2,
    HR_FORMAT_LONGEST_TEXT = 4096,
};

// Each with its numbers and then its texts. Memories, pools, streams and frames are numbered from 1
// in the order of the records that define them, and 0 is none.
typedef enum hr_format_kind {
    HR_FORMAT_END = 1,
    HR_FORMAT_PROPERTY = 2, // name, value
    // device, index, is_pinned, capacity, page_size, has_initial_state, padding; name
    HR_FORMAT_MEMORY = 3,
    HR_FORMAT_POOL = 4,   // memory, is_default, maps_pages; name
    HR_FORMAT_STREAM = 5, // device, id
    HR_FORMAT_FRAME = 6,  // caller, line; file, function
    HR_FORMAT_BEGIN = 7,  // memory, whose initial state is now complete

    // pool, block, size, address, stream, number, stack, flags, alignment, 0, max_size; tag
    HR_FORMAT_ALLOCATE = 8,
    HR_FORMAT_OUT_OF_MEMORY = 9, // the same, with the device's free bytes for the 0
    HR_FORMAT_USE = 10,          // pool, block, stream, number
    HR_FORMAT_FREE = 11,         // pool, block
    HR_FORMAT_GROW = 12,         // pool, size, address
    HR_FORMAT_SHRINK = 13,       // the same
    HR_FORMAT_TRIM = 14,         // pool, target
    HR_FORMAT_OPTION = 15,       // pool, value, option

    HR_FORMAT_WAIT = 16,       // stream, number, awaited stream
    HR_FORMAT_COMPLETION = 17, // stream, number
    HR_FORMAT_STEP = 18,       // name
    HR_FORMAT_NOTE = 19,       // text
} hr_format_kind;

// One record of the file. What it lacks reads as zero, or as empty.
typedef struct hr_format_record {
    hr_format_kind kind;
    uint64_t delay; // nanoseconds since the record before
    uint64_t numbers[HR_FORMAT_MOST_NUMBERS];
    struct {
        const char *start;
        size_t size;
    } texts[HR_FORMAT_MOST_TEXTS];
} hr_format_record;

// ---- Writing ----

// Gathers records into a chunk. After a failed write it drops everything.
typedef struct hr_chunk_writer {
    hr_output output;
    int error; // an errno value
    uint64_t time;
    size_t size; // of the records
    uint8_t chunk[HR_CHUNK_HEADER_SIZE + HR_CHUNK_MOST_SIZE];
} hr_chunk_writer;

// For a zeroed writer whose output is open.
void hr_chunks_begin(hr_chunk_writer *self, uint64_t time);

// Either text may be NULL.
void hr_chunks_put(hr_chunk_writer *self, hr_format_kind kind, uint64_t time,
                   const uint64_t *numbers, size_t count, const char *first_text,
                   const char *second_text);
void hr_chunks_flush(hr_chunk_writer *self);

// ---- Reading ----

uint32_t hr_format_version(const uint8_t header[HR_FORMAT_HEADER_SIZE]);

// The size of the chunk's records, or 0 if that is no chunk's header.
size_t hr_chunk_size(const uint8_t header[HR_CHUNK_HEADER_SIZE]);
bool hr_chunk_is_intact(const uint8_t header[HR_CHUNK_HEADER_SIZE], const uint8_t *records);

// Moves `*next` past a record. False, and not moved, if there is no whole one before `end`.
bool hr_format_decode(const uint8_t **next, const uint8_t *end, hr_format_record *out_record);

#endif
