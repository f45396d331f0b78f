// Building a trace. Each event is checked as it is added, so whatever reads a trace can trust it.
#include "trace/trace.h"

#include "base/index.h"
#include "base/sync.h"
#include "base/text.h"

#include <headrace/device.h>

#include <stdarg.h>
#include <stdio.h>

// `trace` has the counts of the arrays throughout. It is given the arrays themselves, and the
// interners' counts, only when it is looked at, since they move as they grow.
struct hr_trace_builder {
    hr_trace trace;
    uint64_t seed; // of its hashes
    uint64_t live_bytes, reserved_bytes, text_bytes;

    hr_trace_event *events;
    int64_t *times;
    hr_trace_block *blocks;
    uint64_t *block_names; // what the source calls each block
    hr_trace_range *ranges;
    hr_trace_property *properties;
    uint32_t *warnings;
    int *devices;
    struct {
        size_t events, times, blocks, block_names, ranges, properties, warnings, devices;
    } room;

    hr_index live_blocks; // by name
    hr_interner texts, frames, streams, pools;
};

// Text 0 is empty, frame 0 is no stack, and pool 0 is the default one.
static hr_status start(hr_trace_builder *self, const hr_trace_desc *desc) {
    self->trace.features = desc->features;
    self->trace.device_index = -1;
    self->seed = hr_hash_mix(hr_now(), hr_address_of(self));
    self->frames.seed = self->streams.seed = self->pools.seed = self->texts.seed = self->seed;
    self->texts.has_strings = true;
    uint32_t index;
    HR_TRY(hr_index_reserve(&self->live_blocks));
    HR_TRY(hr_interner_add(&self->frames, &(hr_trace_frame){0}, sizeof(hr_trace_frame), &index));
    // A real frame may be all zeros too, and must not be taken for that one.
    memset(self->frames.index.slots, 0, self->frames.index.capacity * sizeof(hr_index_slot));
    HR_TRY(hr_interner_add(&self->pools, &(uint64_t){0}, sizeof(uint64_t), &index));
    HR_TRY(hr_trace_add_text(self, "", 0, &index));
    HR_TRY(hr_trace_add_text(self, desc->format, strlen(desc->format), &index));
    self->trace.format = hr_trace_so_far(self)->texts[index];
    return HR_OK;
}

hr_status hr_trace_builder_create(const hr_trace_desc *desc, hr_trace_builder **out_builder) {
    HR_REQUIRE(desc);
    HR_REQUIRE(out_builder);
    hr_trace_desc ours;
    HR_TRY(hr_struct_read(&ours, sizeof ours, desc, "hr_trace_desc"));
    HR_REQUIRE(ours.format);
    hr_trace_builder *self = HR_NEW_ARRAY(hr_trace_builder, 1);
    if (!self) return HR_NO_HOST_MEMORY();
    hr_status status = start(self, &ours);
    if (status != HR_OK) hr_trace_builder_release(self);
    *out_builder = status == HR_OK ? self : NULL;
    return status;
}

// What only building needs, and may be as large as the trace.
static void drop_indexes(hr_trace_builder *self) {
    hr_index *indexes[] = {&self->live_blocks, &self->frames.index, &self->texts.index};
    for (size_t i = 0; i < HR_COUNT_OF(indexes); i++) {
        free(indexes[i]->slots);
        indexes[i]->slots = NULL;
    }
    free(self->block_names);
    self->block_names = NULL;
}

void hr_trace_builder_release(hr_trace_builder *self) {
    if (!self) return;
    drop_indexes(self);
    hr_interner *interners[] = {&self->texts, &self->frames, &self->streams, &self->pools};
    for (size_t i = 0; i < HR_COUNT_OF(interners); i++) hr_interner_free(interners[i]);
    void *arrays[] = {self->events,     self->times,    self->blocks, self->ranges,
                      self->properties, self->warnings, self->devices};
    for (size_t i = 0; i < HR_COUNT_OF(arrays); i++) free(arrays[i]);
    free(self);
}

const hr_trace *hr_trace_so_far(hr_trace_builder *builder) {
    static const uint64_t only_stream = 0; // for the events of a trace that names none
    hr_trace *trace = &builder->trace;
    trace->devices = builder->devices;
    trace->events = builder->events;
    trace->times = builder->times;
    trace->blocks = builder->blocks;
    trace->ranges = builder->ranges;
    trace->properties = builder->properties;
    trace->warnings = builder->warnings;
    trace->frames = builder->frames.items;
    trace->frame_count = builder->frames.count;
    trace->texts = builder->texts.items;
    trace->text_count = builder->texts.count;
    trace->streams = builder->streams.count ? builder->streams.items : &only_stream;
    trace->stream_count = hr_max(builder->streams.count, 1);
    trace->pools = builder->pools.items;
    trace->pool_count = builder->pools.count;
    return trace;
}

static hr_status check_figures(hr_trace_builder *self) {
    uint64_t live = self->trace.peak_live_bytes,
             reserved = self->trace.recorded_peak_reserved_bytes;
    if (!reserved || live <= reserved) return HR_OK;
    return hr_trace_add_warning(self,
                                "%s is live at the peak, but the file says that at most %s was "
                                "reserved, which is impossible; it may lack frees or segments",
                                HR_SIZE(live), HR_SIZE(reserved));
}

hr_status hr_trace_create(hr_trace_builder *builder, const hr_trace **out_trace) {
    HR_REQUIRE(builder);
    if (!out_trace) hr_trace_builder_release(builder);
    HR_REQUIRE(out_trace);
    hr_status status = check_figures(builder);
    if (status != HR_OK) {
        hr_trace_builder_release(builder);
        return status;
    }
    drop_indexes(builder);
    *out_trace = hr_trace_so_far(builder);
    return HR_OK;
}

void hr_trace_release(const hr_trace *trace) {
    hr_trace_builder_release(hr_pointer_of(hr_address_of(trace))); // it is the first member
}

// ---- Texts and frames ----

hr_status hr_trace_add_text(hr_trace_builder *builder, const char *text, size_t length,
                            uint32_t *out_text) {
    enum { OVERHEAD = 48 }; // so that the limit also bounds their number
    HR_REQUIRE(builder);
    HR_REQUIRE(text);
    HR_REQUIRE(out_text);
    length = strnlen(text, length);
    if (hr_interner_find(&builder->texts, text, length, out_text)) return HR_OK;
    if (builder->text_bytes + length > HR_TRACE_MOST_TEXT)
        return HR_ERROR(HR_ERROR_INVALID, "a trace may hold at most 1 GiB of names");
    HR_TRY(hr_interner_add(&builder->texts, text, length, out_text));
    builder->text_bytes += length + OVERHEAD;
    return HR_OK;
}

hr_status hr_trace_add_frame(hr_trace_builder *builder, const hr_trace_frame *frame,
                             uint32_t *out_stack) {
    HR_REQUIRE(builder);
    HR_REQUIRE(frame);
    HR_REQUIRE(out_stack);
    hr_interner *frames = &builder->frames;
    if (hr_max(frame->file, frame->function) >= builder->texts.count ||
        frame->caller >= frames->count)
        return HR_ERROR(HR_ERROR_INVALID, "a frame names a text or a caller that was never added");
    if (hr_interner_find(frames, frame, sizeof *frame, out_stack)) return HR_OK;
    if (frames->count <= HR_TRACE_MOST_FRAMES)
        return hr_interner_add(frames, frame, sizeof *frame, out_stack);
    return HR_ERROR(HR_ERROR_INVALID, "a trace may hold at most %d different stack frames",
                    HR_TRACE_MOST_FRAMES);
}

// ---- Facts about the whole ----

hr_status hr_trace_add_property(hr_trace_builder *builder, const char *name, const char *value) {
    HR_REQUIRE(name);
    HR_REQUIRE(value);
    hr_trace_property property;
    HR_TRY(hr_trace_add_text(builder, name, strlen(name), &property.name));
    HR_TRY(hr_trace_add_text(builder, value, strlen(value), &property.value));
    size_t *count = &builder->trace.property_count;
    HR_TRY(HR_RESERVE(builder->properties, builder->room.properties, *count + 1));
    builder->properties[(*count)++] = property;
    return HR_OK;
}

const char *hr_trace_find_property(const hr_trace *trace, const char *name) {
    for (size_t i = trace && name ? trace->property_count : 0; i-- > 0;) {
        hr_trace_property property = trace->properties[i];
        if (strcmp(trace->texts[property.name], name) == 0) return trace->texts[property.value];
    }
    return NULL;
}

hr_status hr_trace_add_warning(hr_trace_builder *builder, const char *format, ...) {
    HR_REQUIRE(format);
    char text[1024];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    uint32_t index;
    HR_TRY(hr_trace_add_text(builder, text, sizeof text, &index));
    size_t *count = &builder->trace.warning_count;
    HR_TRY(HR_RESERVE(builder->warnings, builder->room.warnings, *count + 1));
    builder->warnings[(*count)++] = index;
    return HR_OK;
}

hr_status hr_trace_add_device(hr_trace_builder *builder, int index, bool is_this) {
    HR_REQUIRE(builder);
    if (index < 0 || index >= HR_TRACE_MOST_DEVICES) {
        return HR_ERROR(HR_ERROR_INVALID, "device %d is not between 0 and %d", index,
                        HR_TRACE_MOST_DEVICES - 1);
    }
    size_t *count = &builder->trace.device_count, place = 0;
    HR_TRY(HR_RESERVE(builder->devices, builder->room.devices, *count + 1));
    int *devices = builder->devices;
    while (place < *count && devices[place] < index) place++;
    if (place == *count || devices[place] != index) {
        memmove(&devices[place + 1], &devices[place], ((*count)++ - place) * sizeof *devices);
        devices[place] = index;
    }
    if (is_this) builder->trace.device_index = index;
    return HR_OK;
}

void hr_trace_add_features(hr_trace_builder *builder, unsigned features) {
    if (builder) builder->trace.features |= features & ~(unsigned)HR_TRACE_HAS_TIMES;
}

void hr_trace_add_reserved(hr_trace_builder *builder, uint64_t bytes) {
    if (builder && bytes > builder->trace.recorded_peak_reserved_bytes)
        builder->trace.recorded_peak_reserved_bytes = bytes;
}

// ---- Events ----

static hr_status index_of(hr_interner *names, uint64_t name, const char *what,
                          uint16_t *out_index) {
    uint32_t index = 0;
    bool is_first =
        names->count && *(uint64_t *)names->items == name; // in most traces, the only one
    if (!is_first && !hr_interner_find(names, &name, sizeof name, &index)) {
        if (names->count == HR_TRACE_MOST_STREAMS) {
            return HR_ERROR(HR_ERROR_INVALID, "a trace may have at most %d %s",
                            HR_TRACE_MOST_STREAMS, what);
        }
        HR_TRY(hr_interner_add(names, &name, sizeof name, &index));
    }
    *out_index = (uint16_t)index;
    return HR_OK;
}

static hr_status stream_of(hr_trace_builder *self, uint64_t name, uint16_t *out_index) {
    return index_of(&self->streams, name, "streams", out_index);
}

static hr_status pool_of(hr_trace_builder *self, uint64_t name, uint16_t *out_index) {
    return index_of(&self->pools, name, "pools", out_index);
}

static hr_status check_total(uint64_t total, uint64_t size) {
    if (HR_LIKELY(size <= HR_TRACE_LARGEST_SIZE - total)) return HR_OK;
    return HR_ERROR(HR_ERROR_INVALID,
                    "a size of %" PRIu64 " bytes takes the total past the limit of 64 PiB", size);
}

typedef struct block_key {
    const uint64_t *names;
    uint64_t name;
} block_key;

static bool is_block(const void *opaque, uint32_t item) {
    const block_key *key = opaque;
    return key->names[item] == key->name;
}

// A name is used again once its block is freed, so only live blocks are in the index.
static hr_index_slot *find_live(hr_trace_builder *self, uint64_t name, uint32_t *out_hash) {
    *out_hash = (uint32_t)hr_hash_mix(self->seed, name);
    return hr_index_find(&self->live_blocks, *out_hash, is_block,
                         &(block_key){self->block_names, name});
}

static hr_status allocate(hr_trace_builder *self, const hr_trace_entry *entry,
                          hr_trace_event *event) {
    hr_trace *trace = &self->trace;
    HR_TRY(check_total(self->live_bytes, entry->size));
    if (entry->alignment & (entry->alignment - 1)) {
        return HR_ERROR(HR_ERROR_INVALID, "alignment %" PRIu64 " is not a power of two",
                        entry->alignment);
    }
    HR_TRY(HR_RESERVE(self->blocks, self->room.blocks, trace->block_count + 1));
    HR_TRY(HR_RESERVE(self->block_names, self->room.block_names, trace->block_count + 1));
    HR_TRY(hr_index_reserve(&self->live_blocks));
    uint32_t hash;
    hr_index_slot *slot = find_live(self, entry->block, &hash);
    if (slot->item) return HR_ERROR(HR_ERROR_STATE, "a block is allocated while it is still live");
    uint16_t pool;
    HR_TRY(stream_of(self, entry->stream, &event->stream));
    HR_TRY(pool_of(self, entry->pool, &pool));

    event->subject = (uint32_t)trace->block_count++;
    hr_index_put(&self->live_blocks, slot, hash, event->subject);
    self->block_names[event->subject] = entry->block;
    self->blocks[event->subject] = (hr_trace_block){
        .size = entry->size,
        .address = entry->address,
        .allocated = (uint32_t)trace->event_count,
        .requested = HR_TRACE_NONE,
        .freed = HR_TRACE_NONE,
        .stack = entry->stack,
        .tag = entry->text,
        .padding = entry->padding,
        .stream = event->stream,
        .pool = pool,
        .flags = (uint16_t)entry->flags,
        .alignment_log2 = entry->alignment ? (uint16_t)__builtin_ctzll(entry->alignment) : 0,
    };
    self->live_bytes += entry->size;
    if (self->live_bytes > trace->peak_live_bytes) {
        trace->peak_live_bytes = self->live_bytes;
        trace->peak_event = trace->event_count;
    }
    return HR_OK;
}

static hr_status free_or_use(hr_trace_builder *self, const hr_trace_entry *entry,
                             hr_trace_event *event) {
    uint32_t hash;
    hr_index_slot *slot = find_live(self, entry->block, &hash);
    if (!slot->item)
        return HR_ERROR(HR_ERROR_NOT_FOUND, "a block that is not live is freed or used");
    event->subject = slot->item - 1;
    if (entry->kind == HR_TRACE_USE) return stream_of(self, entry->stream, &event->stream);
    hr_trace_block *block = &self->blocks[event->subject];
    event->stream = block->stream;
    if (entry->kind == HR_TRACE_FREE) {
        block->freed = (uint32_t)self->trace.event_count;
        self->live_bytes -= block->size;
        hr_index_remove(&self->live_blocks, slot);
    } else if (block->requested == HR_TRACE_NONE) {
        block->requested = (uint32_t)self->trace.event_count;
    } else {
        return HR_ERROR(HR_ERROR_STATE, "a block's free is requested twice");
    }
    return HR_OK;
}

static hr_status add_range(hr_trace_builder *self, const hr_trace_entry *entry,
                           hr_trace_event *event) {
    bool grows = entry->kind == HR_TRACE_SEGMENT_ALLOCATE || entry->kind == HR_TRACE_MAP;
    bool is_refusal = entry->kind == HR_TRACE_OUT_OF_MEMORY; // of any size, however absurd
    if (!is_refusal) HR_TRY(check_total(grows ? self->reserved_bytes : 0, entry->size));
    HR_TRY(HR_RESERVE(self->ranges, self->room.ranges, self->trace.range_count + 1));
    uint16_t pool;
    HR_TRY(stream_of(self, entry->stream, &event->stream));
    HR_TRY(pool_of(self, entry->pool, &pool));
    event->subject = (uint32_t)self->trace.range_count++;
    self->ranges[event->subject] = (hr_trace_range){
        entry->size, entry->address, entry->stack, entry->text, pool, (uint16_t)entry->flags};
    if (is_refusal) {
        self->trace.out_of_memory_count++;
    } else if (grows) {
        self->reserved_bytes += entry->size;
        hr_trace_add_reserved(self, self->reserved_bytes);
    } else {
        self->reserved_bytes = hr_subtract_or_zero(self->reserved_bytes, entry->size);
    }
    return HR_OK;
}

static hr_status describe(hr_trace_builder *self, const hr_trace_entry *entry,
                          hr_trace_event *event) {
    uint16_t index = 0;
    switch (entry->kind) {
    case HR_TRACE_ALLOCATE:
        return allocate(self, entry, event);
    case HR_TRACE_FREE:
    case HR_TRACE_FREE_REQUESTED:
    case HR_TRACE_USE:
        return free_or_use(self, entry, event);
    case HR_TRACE_SEGMENT_ALLOCATE:
    case HR_TRACE_SEGMENT_FREE:
    case HR_TRACE_MAP:
    case HR_TRACE_UNMAP:
    case HR_TRACE_OUT_OF_MEMORY:
        return add_range(self, entry, event);
    case HR_TRACE_WAIT:
        HR_TRY(stream_of(self, entry->awaited_stream, &index));
        event->subject = index;
        return stream_of(self, entry->stream, &event->stream);
    case HR_TRACE_COMMAND:
        event->subject = entry->text;
        return stream_of(self, entry->stream, &event->stream);
    case HR_TRACE_HOST_WAIT:
    case HR_TRACE_COMPLETED:
        return stream_of(self, entry->stream, &event->stream);
    case HR_TRACE_TRIM:
    case HR_TRACE_POOL_OPTION:
        HR_TRY(pool_of(self, entry->pool, &index));
        event->subject = index;
        return HR_OK;
    case HR_TRACE_STEP:
    case HR_TRACE_MARK:
        self->trace.step_count += entry->kind == HR_TRACE_STEP;
        event->subject = entry->text;
        return HR_OK;
    }
    return HR_ERROR(HR_ERROR_INVALID, "%d is not a kind of event", (int)entry->kind);
}

hr_status hr_trace_append(hr_trace_builder *self, const hr_trace_entry *entry) {
    hr_trace *trace = &self->trace;
    size_t index = trace->event_count;
    if (index == HR_TRACE_MOST_EVENTS) {
        return HR_ERROR(HR_ERROR_INVALID, "a trace may have at most %d events",
                        HR_TRACE_MOST_EVENTS);
    }
    if (entry->stack >= self->frames.count || entry->text >= self->texts.count)
        return HR_ERROR(HR_ERROR_INVALID, "an event names a stack or a text that was never added");
    if (entry->initial && trace->initial_event_count != index)
        return HR_ERROR(HR_ERROR_INVALID, "an initial event follows a recorded one");
    HR_TRY(HR_RESERVE(self->events, self->room.events, index + 1));
    if (trace->features & HR_TRACE_HAS_TIMES) {
        HR_TRY(HR_RESERVE(self->times, self->room.times, index + 1));
        self->times[index] = entry->time;
    }
    self->events[index] = (hr_trace_event){
        .value = entry->value, .kind = (uint8_t)entry->kind, .option = entry->option};
    HR_TRY(describe(self, entry, &self->events[index]));
    trace->event_count++;
    trace->initial_event_count += entry->initial;
    return HR_OK;
}

hr_status hr_trace_add(hr_trace_builder *builder, const hr_trace_entry *entry) {
    HR_REQUIRE(builder);
    HR_REQUIRE(entry);
    if (entry->struct_size == sizeof *entry) return hr_trace_append(builder, entry);
    hr_trace_entry ours;
    HR_TRY(hr_struct_read(&ours, sizeof ours, entry, "hr_trace_entry"));
    return hr_trace_append(builder, &ours);
}

uint64_t hr_trace_padding(const hr_trace *trace) {
    const char *text = hr_trace_find_property(trace, "request_padding");
    uint64_t padding;
    return text && hr_parse_natural(text, strlen(text), HR_MAX_PADDING, &padding) ? padding : 0;
}
