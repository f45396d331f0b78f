// A recording has every device's events, and a trace one's, by default the busiest's. So a first
// pass takes in the records and counts each memory's events, and a second makes the trace.
#include "trace/recording.h"

#include "base/text.h"
#include "trace/format.h"

#include <headrace/buffer.h>
#include <headrace/device.h>

#define LARGEST_FILE (2 * HR_GIB)

// What tells apart the memories of devices that have the same index.
enum { INDEX_STEP = 100, LARGEST_INDEX = 1000000 };

typedef struct memory {
    uint64_t device, capacity, page_size, padding;
    bool is_pinned, has_initial_state;
    int index;
    size_t event_count;
    char name[64];
} memory;

typedef struct pool {
    size_t memory;
    bool is_default, maps_pages;
} pool;

typedef struct stream {
    uint64_t device, id;
    uint64_t memories; // a bit for each whose blocks it has used, modulo 64
} stream;

// Entry 0 of `memories`, `pools`, `streams` and `stacks` stands for none.
typedef struct reader {
    hr_reading *reading;
    uint8_t *records;
    size_t size, capacity;
    uint64_t offset; // in the file
    bool has_ended;

    memory *memories;
    pool *pools;
    stream *streams;
    uint32_t *stacks;
    struct {
        size_t memories, pools, streams, stacks;
    } count, room;

    size_t chosen;
    size_t pools_passed;
    bool is_initial;
    uint64_t time;
} reader;

#define APPEND(self, array, ...) \
    ((self)->count.array == HR_TRACE_MOST_FRAMES \
         ? HR_ERROR(HR_ERROR_INVALID, "it defines too many " #array) \
     : HR_RESERVE((self)->array, (self)->room.array, (self)->count.array + 1) != HR_OK \
         ? HR_ERROR_OUT_OF_MEMORY \
         : ((self)->array[(self)->count.array++] = __VA_ARGS__, HR_OK))

static hr_status require_defined(uint64_t number, size_t count, const char *what) {
    if (HR_LIKELY(number < count)) return HR_OK;
    return HR_ERROR(HR_ERROR_INVALID, "a record names %s %" PRIu64 ", which is not defined", what,
                    number);
}

static bool is_about_pool(const hr_format_record *record) {
    return record->kind >= HR_FORMAT_ALLOCATE && record->kind <= HR_FORMAT_OPTION;
}

// ---- The first pass ----

static hr_status define_memory(reader *self, const hr_format_record *record) {
    const uint64_t *numbers = record->numbers;
    if (numbers[1] > LARGEST_INDEX || self->count.memories > HR_TRACE_MOST_DEVICES) {
        return HR_ERROR(HR_ERROR_INVALID, "it has too many devices");
    }
    if (numbers[6] > HR_MAX_PADDING) {
        return HR_ERROR(HR_ERROR_INVALID, "no device pads a buffer by %" PRIu64 " bytes",
                        numbers[6]);
    }
    memory defined = {numbers[0], numbers[3],      numbers[4], numbers[6], numbers[2],
                      numbers[5], (int)numbers[1], 0,          ""};
    hr_append(defined.name, sizeof defined.name, "%.*s%s", (int)record->texts[0].size,
              record->texts[0].start, defined.is_pinned ? " pinned" : "");
    return APPEND(self, memories, defined);
}

static hr_status scan_pool_event(reader *self, const hr_format_record *record) {
    HR_TRY(require_defined(record->numbers[0], self->count.pools, "pool"));
    size_t home = self->pools[record->numbers[0]].memory;
    bool is_request = record->kind == HR_FORMAT_ALLOCATE || record->kind == HR_FORMAT_OUT_OF_MEMORY;
    self->memories[home].event_count += is_request || record->kind == HR_FORMAT_FREE;
    if (!is_request && record->kind != HR_FORMAT_USE) return HR_OK;
    uint64_t user = record->numbers[is_request ? 4 : 2];
    HR_TRY(require_defined(user, self->count.streams, "stream"));
    self->streams[user].memories |= (uint64_t)1 << home % 64;
    return HR_OK;
}

static hr_status scan(reader *self, const hr_format_record *record) {
    const uint64_t *numbers = record->numbers;
    if (is_about_pool(record)) return scan_pool_event(self, record);
    switch (record->kind) {
    case HR_FORMAT_END:
        self->has_ended = true;
        return HR_OK;
    case HR_FORMAT_MEMORY:
        return define_memory(self, record);
    case HR_FORMAT_POOL:
        HR_TRY(require_defined(numbers[0], self->count.memories, "memory"));
        return APPEND(self, pools, (pool){numbers[0], numbers[1], numbers[2]});
    case HR_FORMAT_STREAM:
        return APPEND(self, streams, (stream){numbers[0], numbers[1], 0});
    case HR_FORMAT_WAIT:
    case HR_FORMAT_COMPLETION:
        return require_defined(hr_max(numbers[0], record->kind == HR_FORMAT_WAIT ? numbers[2] : 0),
                               self->count.streams, "stream");
    default:
        return HR_OK;
    }
}

// Less than `size` only at the end.
static hr_status take(reader *self, uint8_t *buffer, size_t size, size_t *out_count) {
    HR_TRY(hr_source_read(self->reading->source, buffer, size, out_count));
    self->offset += *out_count;
    return HR_OK;
}

// Keeps the whole records among the `count` bytes that were just taken.
static hr_status keep_records(reader *self, size_t count, bool is_whole) {
    const uint8_t *next = self->records + self->size, *end = next + count;
    for (hr_format_record record; hr_format_decode(&next, end, &record);)
        HR_TRY(scan(self, &record));
    self->size = (size_t)(next - self->records);
    return is_whole && next != end ? HR_ERROR(HR_ERROR_INVALID, "a record is malformed") : HR_OK;
}

typedef enum ending { NOT_YET, WHOLE, CUT, DAMAGED } ending;

// A recording that was cut short or damaged is read as far as it goes, since that is when it is
// most wanted. The last chunk of a killed program has no valid checksum, but its whole records are
// kept.
static hr_status take_chunk(reader *self, ending *out_ending) {
    uint8_t header[HR_CHUNK_HEADER_SIZE];
    size_t count;
    HR_TRY(take(self, header, sizeof header, &count));
    *out_ending = count == 0 && self->has_ended ? WHOLE : self->has_ended ? DAMAGED : CUT;
    if (count < sizeof header || self->has_ended) return HR_OK;
    size_t size = hr_chunk_size(header);
    *out_ending = DAMAGED;
    if (size == 0) return HR_OK;
    if (self->offset > LARGEST_FILE) {
        return HR_ERROR(HR_ERROR_INVALID, "a recording may have at most %s", HR_SIZE(LARGEST_FILE));
    }
    HR_TRY(HR_RESERVE(self->records, self->capacity, self->size + size));
    HR_TRY(take(self, self->records + self->size, size, &count));
    if (count == size && !hr_chunk_is_intact(header, self->records + self->size)) return HR_OK;
    *out_ending = count == size ? NOT_YET : CUT;
    return keep_records(self, count, count == size);
}

static hr_status take_file(reader *self) {
    uint8_t header[HR_FORMAT_HEADER_SIZE];
    size_t count;
    HR_TRY(take(self, header, sizeof header, &count));
    if (count == sizeof header && hr_format_version(header) != HR_FORMAT_VERSION) {
        return HR_ERROR(HR_ERROR_INVALID,
                        "it is a recording of format version %" PRIu32 ", and Headrace " HR_VERSION
                        " reads version %d",
                        hr_format_version(header), HR_FORMAT_VERSION);
    }
    ending end = NOT_YET;
    uint64_t start = 0;
    while (end == NOT_YET) {
        start = self->offset;
        HR_TRY(hr_explain(take_chunk(self, &end), "the chunk at byte %" PRIu64, start));
    }
    if (end == WHOLE) return HR_OK;
    hr_trace_add_features(self->reading->builder, HR_TRACE_IS_PARTIAL);
    return hr_trace_add_warning(self->reading->builder,
                                end == CUT ? "the recording is cut short at byte %" PRIu64
                                             ": its program is still running, "
                                             "was killed, or ran out of disk space"
                                           : "the recording is damaged from byte %" PRIu64
                                             " on, and is read up to there",
                                end == CUT ? self->offset : start);
}

// ---- Choosing a memory ----

// Devices' own memories come first, and the busier before the others.
static size_t busiest_without_index(const reader *self, const bool *has_index) {
    size_t best = 0;
    for (size_t i = 1; i < self->count.memories; i++) {
        const memory *each = &self->memories[i], *leader = &self->memories[best];
        if (has_index[i] || !each->event_count) continue;
        if (!best || (each->is_pinned == leader->is_pinned ? each->event_count > leader->event_count
                                                           : leader->is_pinned))
            best = i;
    }
    return best;
}

static bool is_taken(const reader *self, const bool *has_index, int index) {
    for (size_t i = 1; i < self->count.memories; i++) {
        if (has_index[i] && self->memories[i].index == index) return true;
    }
    return false;
}

static hr_status add_count(hr_trace_builder *builder, const char *name, uint64_t value) {
    char text[24] = "";
    hr_append(text, sizeof text, "%" PRIu64, value);
    return hr_trace_add_property(builder, name, text);
}

static hr_status choose(reader *self) {
    const hr_trace_options *options = &self->reading->options;
    hr_trace_builder *builder = self->reading->builder;
    bool has_index[HR_TRACE_MOST_DEVICES + 1] = {0};
    char list[1024] = "";
    for (size_t i; (i = busiest_without_index(self, has_index));) {
        memory *each = &self->memories[i];
        while (is_taken(self, has_index, each->index)) each->index += INDEX_STEP;
        has_index[i] = true;
        if (options->has_device_index ? each->index == options->device_index : !self->chosen) {
            self->chosen = i;
        }
        HR_TRY(hr_trace_add_device(builder, each->index, self->chosen == i));
        hr_append(list, sizeof list, "%s%d (%s)", *list ? ", " : "", each->index, each->name);
    }
    if (!self->chosen && options->has_device_index) {
        return HR_ERROR(HR_ERROR_INVALID, "it records nothing for device %d, only for %s",
                        options->device_index, *list ? list : "none");
    }
    if (!self->chosen) return HR_OK;
    const memory *chosen = &self->memories[self->chosen];
    self->is_initial = chosen->has_initial_state;
    HR_TRY(hr_trace_add_property(builder, "devices", list));
    HR_TRY(hr_trace_add_property(builder, "device", chosen->name));
    if (chosen->capacity) HR_TRY(add_count(builder, "capacity", chosen->capacity));
    if (chosen->padding) HR_TRY(add_count(builder, "request_padding", chosen->padding));
    return add_count(builder, "page_size", chosen->page_size);
}

// ---- The second pass ----

static hr_status add_text(reader *self, const hr_format_record *record, size_t which,
                          uint32_t *out_text) {
    *out_text = 0;
    if (!record->texts[which].size) return HR_OK;
    return hr_trace_add_text(self->reading->builder, record->texts[which].start,
                             record->texts[which].size, out_text);
}

static hr_status add_property(reader *self, const char *name, const hr_format_record *record,
                              size_t which) {
    hr_trace_builder *builder = self->reading->builder;
    uint32_t value;
    HR_TRY(add_text(self, record, which, &value));
    return hr_trace_add_property(builder, name, hr_trace_so_far(builder)->texts[value]);
}

static uint64_t pool_name(const reader *self, uint64_t number) {
    return self->pools[number].is_default ? 0 : number;
}

static hr_status describe_pool(reader *self, const hr_format_record *record) {
    const pool *defined = &self->pools[++self->pools_passed];
    if (defined->memory != self->chosen) return HR_OK;
    char name[48] = "";
    hr_append(name, sizeof name, "pool.%" PRIu64 ".", pool_name(self, self->pools_passed));
    size_t prefix = strlen(name);
    hr_append(name, sizeof name, "name");
    HR_TRY(add_property(self, name, record, 0));
    name[prefix] = '\0';
    hr_append(name, sizeof name, "maps_pages");
    return add_count(self->reading->builder, name, defined->maps_pages);
}

static hr_status add_frame(reader *self, const hr_format_record *record) {
    HR_TRY(require_defined(record->numbers[0], self->count.stacks, "frame"));
    hr_trace_frame frame = {.caller = self->stacks[record->numbers[0]],
                            .line = (uint32_t)record->numbers[1]};
    uint32_t stack;
    HR_TRY(add_text(self, record, 0, &frame.file));
    HR_TRY(add_text(self, record, 1, &frame.function));
    HR_TRY(hr_trace_add_frame(self->reading->builder, &frame, &stack));
    return APPEND(self, stacks, stack);
}

static bool is_local(const reader *self, uint64_t number) {
    return !number || self->streams[number].device == self->memories[self->chosen].device;
}

// Its id, with its device above that if it is another's.
static uint64_t stream_name(const reader *self, uint64_t number) {
    const stream *named = &self->streams[number];
    return is_local(self, number) ? named->id : (named->device + 1) << 48 | named->id;
}

static bool matters(const reader *self, uint64_t number) {
    return self->chosen &&
           (is_local(self, number) || self->streams[number].memories >> self->chosen % 64 & 1);
}

static hr_status add(reader *self, hr_trace_entry *entry) {
    entry->time = (int64_t)(self->time & INT64_MAX);
    entry->initial = self->is_initial;
    return hr_trace_append(self->reading->builder, entry);
}

static hr_status add_request(reader *self, const hr_format_record *record, hr_trace_entry *entry) {
    const uint64_t *numbers = record->numbers;
    HR_TRY(require_defined(numbers[6], self->count.stacks, "frame"));
    HR_TRY(add_text(self, record, 0, &entry->text));
    bool is_granted = record->kind == HR_FORMAT_ALLOCATE;
    entry->kind = is_granted ? HR_TRACE_ALLOCATE : HR_TRACE_OUT_OF_MEMORY;
    entry->size = numbers[2];
    uint64_t padding = entry->size ? self->memories[self->chosen].padding : 0;
    entry->padding = (uint32_t)(padding + (0 - entry->size - padding) % HR_BUFFER_ALIGNMENT);
    entry->address = numbers[3];
    entry->stream = stream_name(self, numbers[4]);
    entry->value = numbers[is_granted ? 5 : 9];
    entry->stack = self->stacks[numbers[6]];
    entry->flags = numbers[7] & (UINT8_MAX | HR_TRACE_JOINED | HR_TRACE_RESIZED);
    if (numbers[10]) entry->flags |= HR_TRACE_RESIZABLE;
    entry->option = (uint8_t)hr_log2_up(numbers[10]);
    entry->alignment = numbers[8];
    return add(self, entry);
}

static hr_status add_pool_event(reader *self, const hr_format_record *record) {
    const uint64_t *numbers = record->numbers;
    const pool *home = &self->pools[numbers[0]];
    if (!self->chosen || home->memory != self->chosen) return HR_OK;
    hr_trace_entry entry = {.pool = pool_name(self, numbers[0]), .block = numbers[1]};
    switch (record->kind) {
    case HR_FORMAT_USE:
        entry.stream = stream_name(self, numbers[2]);
        entry.value = numbers[3];
        // fall through
    case HR_FORMAT_FREE: {
        entry.kind = record->kind == HR_FORMAT_USE ? HR_TRACE_USE : HR_TRACE_FREE;
        // A device's very first allocations can slip by a recording that is just starting.
        hr_status status = add(self, &entry);
        return status == HR_ERROR_NOT_FOUND ? HR_OK : status;
    }
    case HR_FORMAT_GROW:
    case HR_FORMAT_SHRINK:
        entry.kind = record->kind == HR_FORMAT_GROW
                         ? (home->maps_pages ? HR_TRACE_MAP : HR_TRACE_SEGMENT_ALLOCATE)
                         : (home->maps_pages ? HR_TRACE_UNMAP : HR_TRACE_SEGMENT_FREE);
        entry.size = numbers[1];
        entry.address = numbers[2];
        return add(self, &entry);
    case HR_FORMAT_TRIM:
    case HR_FORMAT_OPTION:
        entry.kind = record->kind == HR_FORMAT_TRIM ? HR_TRACE_TRIM : HR_TRACE_POOL_OPTION;
        entry.value = numbers[1];
        entry.option = (uint8_t)numbers[2];
        return add(self, &entry);
    default:
        return add_request(self, record, &entry);
    }
}

static hr_status add_progress(reader *self, const hr_format_record *record) {
    uint64_t number = record->numbers[0],
             awaited = record->kind == HR_FORMAT_WAIT ? record->numbers[2] : 0;
    if (!matters(self, number) || !matters(self, awaited)) return HR_OK;
    return add(self, &(hr_trace_entry){.kind = record->kind == HR_FORMAT_WAIT ? HR_TRACE_WAIT
                                                                              : HR_TRACE_COMPLETED,
                                       .stream = stream_name(self, number),
                                       .awaited_stream = stream_name(self, awaited),
                                       .value = record->numbers[1]});
}

static hr_status add_record(reader *self, const hr_format_record *record) {
    self->time += record->delay;
    if (is_about_pool(record)) return add_pool_event(self, record);
    uint32_t text;
    switch (record->kind) {
    case HR_FORMAT_PROPERTY:
        HR_TRY(add_text(self, record, 0, &text));
        return add_property(self, hr_trace_so_far(self->reading->builder)->texts[text], record, 1);
    case HR_FORMAT_POOL:
        return describe_pool(self, record);
    case HR_FORMAT_FRAME:
        return add_frame(self, record);
    case HR_FORMAT_BEGIN:
        self->is_initial &= record->numbers[0] != self->chosen;
        return HR_OK;
    case HR_FORMAT_WAIT:
    case HR_FORMAT_COMPLETION:
        return add_progress(self, record);
    case HR_FORMAT_STEP:
    case HR_FORMAT_NOTE:
        HR_TRY(add_text(self, record, 0, &text));
        return add(self, &(hr_trace_entry){.kind = record->kind == HR_FORMAT_STEP ? HR_TRACE_STEP
                                                                                  : HR_TRACE_MARK,
                                           .text = text});
    default: // seen to in the first pass, or from a later release
        return HR_OK;
    }
}

static hr_status read_all(reader *self) {
    HR_TRY(hr_reading_begin(self->reading, "headrace",
                            HR_TRACE_HAS_WAITS | HR_TRACE_HAS_ADDRESSES | HR_TRACE_HAS_TIMES));
    HR_TRY(APPEND(self, memories, (memory){0}));
    HR_TRY(APPEND(self, pools, (pool){0}));
    HR_TRY(APPEND(self, streams, (stream){0}));
    HR_TRY(APPEND(self, stacks, 0));
    HR_TRY(HR_RESERVE(self->records, self->capacity, 1));
    HR_TRY(take_file(self));
    HR_TRY(choose(self));
    const uint8_t *next = self->records, *end = next + self->size;
    hr_format_record record;
    for (size_t number = 1; hr_format_decode(&next, end, &record); number++) {
        hr_status status = add_record(self, &record);
        if (status == HR_ERROR_STATE) status = HR_ERROR_INVALID; // the file is at fault
        if (HR_UNLIKELY(status != HR_OK)) return hr_explain(status, "record %zu", number);
    }
    return HR_OK;
}

hr_status hr_trace_read_recording(hr_reading *reading) {
    reader self = {.reading = reading};
    hr_status status = read_all(&self);
    free(self.records);
    free(self.memories);
    free(self.pools);
    free(self.streams);
    free(self.stacks);
    return hr_explain(status, "%s", reading->name);
}
