// Replaying through our own pool.
//
// The trace's work is stood in for by points on the streams of a replay device, numbered as they
// were recorded. Buffers note them as their uses, so the pool sees the same hazards, clocks and
// completions as the recorded one did. A real pool's buffers note them too: a use may be on any
// device.
#include "replay/pool_player.h"

#include "base/text.h"
#include "memory/buffer.h"
#include "memory/lifecycle.h"
#include "trace/trace.h"

#include <headrace/stream.h>

// ---- The replay device ----
// It has addresses and no memory, and streams that do no work: a point on one ends when the replay
// says so, or as soon as the host waits for it. It is in no registry, so users never meet it.

// Each range has a slot of addresses to itself, which any range fits in.
#define SLOT_SIZE (2 * HR_MAX_SIZE)
#define MOST_SLOTS (FIRST_SEGMENT / SLOT_SIZE - 1)

// Segments follow one another from here, and their addresses are not reused.
#define FIRST_SEGMENT ((uint64_t)1 << 62)

// Never freed, like every device, and so reused. All but the first two fields are the user's.
typedef struct replay_device {
    struct replay_device *next; // fixed once it is listed
    _Atomic bool is_in_use;
    bool *is_slot_taken;
    size_t slot_capacity;
    hr_address next_segment, suggested;
    hr_device device;
} replay_device;

static _Atomic(replay_device *) devices; // the latest first

static replay_device *device_of(hr_device *device) {
    return HR_CONTAINER_OF(device, replay_device, device);
}

static hr_status run_out(void) {
    return HR_ERROR(HR_ERROR_UNSUPPORTED, "the replay has run out of addresses");
}

static hr_status device_open(int index, void **out_device) {
    replay_device *found = devices;
    while (found->device.index != index) found = found->next;
    *out_device = found;
    return HR_OK;
}

static void device_close(void *device) {
    replay_device *self = device;
    free(self->is_slot_taken);
    self->is_slot_taken = NULL;
    self->slot_capacity = 0;
}

static hr_status memory_allocate(void *device, uint64_t size, hr_address *out_address) {
    replay_device *self = device;
    *out_address = self->suggested;
    self->suggested = 0;
    if (*out_address) return HR_OK;
    if (size > UINT64_MAX - HR_MAX_SIZE - self->next_segment) return run_out();
    *out_address = self->next_segment;
    self->next_segment += size;
    return HR_OK;
}

static void memory_free(void *device, hr_address address, uint64_t size) {
    (void)device, (void)address, (void)size;
}

static hr_status range_reserve(void *device, uint64_t size, hr_address *out_address) {
    replay_device *self = device;
    size_t slot = 0;
    while (slot < self->slot_capacity && self->is_slot_taken[slot]) slot++;
    if (size > SLOT_SIZE || slot >= MOST_SLOTS) return run_out();
    HR_TRY(HR_RESERVE(self->is_slot_taken, self->slot_capacity, slot + 1));
    self->is_slot_taken[slot] = true;
    *out_address = (slot + 1) * SLOT_SIZE;
    return HR_OK;
}

static void range_free(void *device, hr_address address, uint64_t size) {
    (void)size;
    ((replay_device *)device)->is_slot_taken[address / SLOT_SIZE - 1] = false;
}

// The pool itself keeps within the capacity.
static void pages_unmap(void *device, hr_address address, uint64_t page_size, uint64_t count) {
    (void)device, (void)address, (void)page_size, (void)count;
}

static hr_status pages_map(void *device, hr_address address, uint64_t page_size, uint64_t count) {
    (void)device, (void)address, (void)page_size, (void)count;
    return HR_OK;
}

static hr_status queue_create(void *device, const hr_queue_desc *desc, void **out_queue) {
    (void)desc;
    *out_queue = device;
    return HR_OK;
}

static void queue_destroy(void *queue) { (void)queue; }

// A wait is all that a pool ever queues.
static hr_status queue_wait(void *queue, const hr_command *command) {
    (void)queue, (void)command;
    return HR_OK;
}

static hr_status fence_query(hr_fence fence, bool *out_reached) {
    (void)fence;
    *out_reached = false;
    return HR_OK;
}

static hr_status fence_wait(hr_fence fence, uint64_t spin, uint64_t timeout) {
    (void)fence, (void)spin, (void)timeout;
    return HR_OK;
}

static const hr_backend backend = {
    .type = "replay",
    .device_open = device_open,
    .device_close = device_close,
    .memory_allocate = memory_allocate,
    .memory_free = memory_free,
    .range_reserve = range_reserve,
    .range_free = range_free,
    .pages_map = pages_map,
    .pages_unmap = pages_unmap,
    .queue_create = queue_create,
    .queue_destroy = queue_destroy,
    .queue_wait = queue_wait,
    .fence_query = fence_query,
    .fence_wait = fence_wait,
};

static replay_device *add_device(void) {
    static _Atomic int made;
    replay_device *added = calloc(1, sizeof *added);
    if (!added) return NULL;
    added->is_in_use = true;
    added->device.is_address_only = true;
    added->device.properties.capabilities = HR_CAN_COUNT_WORK;
    hr_device_init(&added->device, &backend, made++);
    added->next = devices;
    while (!atomic_compare_exchange_weak(&devices, &added->next, added)) {
    }
    return added;
}

// A device for the caller alone, with `capacity` bytes, which is positive.
static hr_status acquire_device(uint64_t capacity, uint64_t padding, hr_device **out_device) {
    replay_device *found = devices;
    while (found && atomic_exchange(&found->is_in_use, true)) found = found->next;
    if (!found && !(found = add_device())) return HR_NO_HOST_MEMORY();
    hr_memory *memory;
    hr_status status = hr_memory_of(&found->device, &memory);
    if (status != HR_OK) {
        found->is_in_use = false;
        return status;
    }
    hr_mutex_lock(&memory->own.lock);
    memory->own.capacity = capacity;
    memory->own.limit = HR_NO_LIMIT;
    memory->own.padding = (uint32_t)padding;
    hr_mutex_unlock(&memory->own.lock);
    found->next_segment = FIRST_SEGMENT;
    found->suggested = 0;
    *out_device = &found->device;
    return HR_OK;
}

// A pool of pages that are multiples of `page_size`, or with 0 of whole segments.
static hr_status create_device_pool(hr_device *device, uint64_t page_size, hr_pool **out_pool) {
    // A pool looks at the capability only as it is made.
    device->properties.capabilities = HR_CAN_COUNT_WORK | (page_size ? HR_CAN_MAP_PAGES : 0);
    if (page_size) device->properties.page_size = page_size;
    return hr_pool_create(device, NULL, out_pool);
}

// Where the next segment is to lie, or 0 for somewhere that no real device's do.
static void suggest_address(hr_device *device, hr_address address) {
    bool is_usable = address % HR_BUFFER_ALIGNMENT == 0 && address < FIRST_SEGMENT / 2;
    device_of(device)->suggested = is_usable ? address : 0;
}

// The caller has released its buffers, pools and streams.
static void release_device(hr_device *device) {
    // One that cannot be emptied, for want of host memory, is never used again.
    if (hr_device_release(device) != HR_OK) return;
    device_of(device)->is_in_use = false;
}

// ---- The player ----

// A stream's numbers carry on from one replay to the next, so each may take only a share of them.
#define MOST_NUMBER ((uint64_t)1 << 40)

// One of the trace's streams.
typedef struct replay_stream {
    hr_stream *work;      // of the replay device
    hr_stream *requester; // of the pool's device, and the same if that is the replay device
    uint64_t base;        // what the trace's number 0 is on `work`
} replay_stream;

typedef struct pool_player {
    hr_player player;
    const hr_trace *trace;
    hr_pool *real_pool; // or NULL
    bool has_limit;
    bool has_diverged; // a block is not at its recorded address
    hr_device *device; // the replay device
    hr_pool **pools;   // of that device, one for each of the trace's; NULL with a real pool
    replay_stream *streams;
    size_t stream_count;
    hr_buffer *buffers; // by slot
    hr_buffer resized;  // between the FREE and the ALLOCATE that stand for its resize
    hr_watcher *watcher;
    hr_memory_stats before;
} pool_player;

static pool_player *self_of(hr_player *player) { return (pool_player *)player; }

static hr_pool *pool_at(const pool_player *self, size_t index) {
    return self->real_pool ? self->real_pool : self->pools[index];
}

static const replay_stream *stream_at(const pool_player *self, size_t stream) {
    return &self->streams[self->stream_count == 1 ? 0 : stream];
}

// ---- The recorded work ----

static hr_status wait_for(const replay_stream *waiter, hr_point point) {
    HR_TRY(hr_stream_assume_follows(waiter->work, point));
    return hr_stream_assume_follows(waiter->requester, point);
}

// The point that has a recorded number. All the work up to it now counts as queued.
static hr_status queue_up_to(const replay_stream *on, uint64_t number, hr_point *out_point) {
    if (number > MOST_NUMBER) {
        return HR_ERROR(HR_ERROR_INVALID,
                        "the trace numbers a command %" PRIu64 ", and at most %" PRIu64
                        " can be replayed",
                        number, MOST_NUMBER);
    }
    *out_point = (hr_point){on->work, on->base + number};
    HR_TRY(hr_point_assume_queued(*out_point));
    return on->requester == on->work ? HR_OK : hr_stream_assume_follows(on->requester, *out_point);
}

static hr_status note_use(const replay_stream *on, hr_buffer buffer, hr_point point) {
    hr_buffer_impl *impl;
    HR_TRY(hr_buffer_resolve(buffer, &impl));
    // As a launch would, had the buffer lain here when the use was recorded.
    if (impl->uses.ready_after.stream) HR_TRY(wait_for(on, impl->uses.ready_after));
    return hr_uses_assume(&impl->uses, point);
}

static hr_status play_work(pool_player *self, const hr_trace_event *event) {
    const replay_stream *own = stream_at(self, event->stream);
    hr_point point;
    switch (event->kind) {
    case HR_TRACE_USE:
        HR_TRY(queue_up_to(own, event->value, &point));
        return note_use(own, self->buffers[event->subject], point);
    case HR_TRACE_WAIT:
        HR_TRY(queue_up_to(stream_at(self, event->subject), event->value, &point));
        return wait_for(own, point);
    case HR_TRACE_HOST_WAIT:
    case HR_TRACE_COMPLETED:
        HR_TRY(queue_up_to(own, event->value, &point));
        hr_point_assume_ended(point);
        return HR_OK;
    case HR_TRACE_COMMAND:
        return queue_up_to(own, event->value, &point);
    default:
        return HR_OK;
    }
}

// ---- Playing ----

static hr_status set_option(pool_player *self, const hr_trace_event *event) {
    bool is_limit = event->option == HR_POOL_LIMIT || event->option == HR_POOL_DEVICE_LIMIT;
    if (self->real_pool || (is_limit && self->has_limit)) return HR_OK;
    // A recording has what that limit gave back as trims, after the completions that they rested
    // on.
    if (event->option == HR_POOL_IDLE_LIMIT && hr_trace_has_waits(self->trace)) return HR_OK;
    hr_status status = hr_pool_set_option(self->pools[event->subject], event->option, event->value);
    if (status == HR_ERROR_INVALID) return HR_OK; // a later version's option
    return status == HR_ERROR_STATE ? HR_DOES_NOT_FIT : status;
}

static hr_status play(hr_player *player, size_t index) {
    pool_player *self = self_of(player);
    const hr_trace_event *event = &self->trace->events[index];
    if (event->kind == HR_TRACE_POOL_OPTION) return set_option(self, event);
    if (event->kind == HR_TRACE_TRIM) {
        return hr_pool_trim(pool_at(self, event->subject), event->value, NULL);
    }
    return hr_trace_has_waits(self->trace) ? play_work(self, event) : HR_OK;
}

// Allocates the block together with those that are joined to it.
static hr_status allocate_joined(pool_player *self, const hr_buffer_desc *desc, size_t first) {
    const hr_trace *trace = self->trace;
    size_t count = 1;
    while (first + count < trace->block_count &&
           trace->blocks[first + count].flags & HR_TRACE_JOINED)
        count++;
    size_t *sizes = HR_NEW_ARRAY(size_t, count);
    if (!sizes) return HR_NO_HOST_MEMORY();
    for (size_t i = 0; i < count; i++) sizes[i] = trace->blocks[first + i].size;
    hr_status status = hr_buffer_allocate_contiguous(desc, sizes, count, &self->buffers[first]);
    free(sizes);
    return status;
}

// A status alone does not tell the pool's memory from the host's.
static bool is_shortage(hr_status status) {
    return status == HR_ERROR_OUT_OF_MEMORY && !strstr(hr_error_message(), HR_NO_HOST_MEMORY_TEXT);
}

// MindSpore's own table has the padding in its sizes, and a real pool would add it again.
static size_t size_to_ask(const pool_player *self, const hr_trace_block *block) {
    uint64_t padding = self->real_pool ? self->real_pool->space->padding : 0;
    bool has_it = block->size > padding && padding && !strcmp(self->trace->format, "memory_block");
    return block->size - (has_it ? padding : 0);
}

// 0 unless the block can be resized.
static size_t max_size_of(const hr_trace *trace, const hr_trace_block *block, size_t slot) {
    if (!(block->flags & HR_TRACE_RESIZABLE) || slot >= trace->block_count) return 0;
    unsigned log2 =
        (unsigned)hr_min(trace->events[block->allocated].option, hr_log2_up(HR_MAX_SIZE));
    return (size_t)1 << log2;
}

// Whether the block's FREE is the first half of a resize.
static bool is_resized(const hr_trace *trace, size_t slot) {
    if (slot >= trace->block_count || !(trace->blocks[slot].flags & HR_TRACE_RESIZABLE))
        return false;
    for (size_t i = trace->blocks[slot].freed + 1; i < trace->event_count; i++) {
        const hr_trace_event *event = &trace->events[i];
        if (event->kind == HR_TRACE_FREE) break;
        if (event->kind == HR_TRACE_ALLOCATE) {
            return trace->blocks[event->subject].flags & HR_TRACE_RESIZED;
        }
    }
    return false;
}

static hr_status allocate(hr_player *player, const hr_trace_block *block, size_t slot,
                          hr_address *out_address) {
    pool_player *self = self_of(player);
    const hr_trace *trace = self->trace;
    const replay_stream *own = stream_at(self, block->stream);
    hr_buffer *buffer = &self->buffers[slot];
    if (hr_trace_has_waits(trace) && slot < trace->block_count) {
        HR_TRY(queue_up_to(own, trace->events[block->allocated].value, &(hr_point){0}));
    }
    if (self->resized.id && slot < trace->block_count) {
        *buffer = self->resized;
        self->resized.id = 0;
        hr_status status = hr_buffer_resize(own->requester, *buffer, block->size);
        if (status != HR_OK) return is_shortage(status) ? HR_DOES_NOT_FIT : status;
    } else if (!buffer->id) {
        hr_buffer_desc desc = {
            .struct_size = sizeof desc,
            .pool = pool_at(self, block->pool),
            .stream = own->requester,
            .alignment = block->alignment_log2 ? (size_t)1 << block->alignment_log2 : 0,
            .flags = block->flags & (HR_BUFFER_HOST_ORDERED | HR_BUFFER_PERSISTENT),
            .max_size = max_size_of(trace, block, slot),
        };
        if (desc.pool->space->is_pinned) desc.max_size = 0;
        // Equal gaps are chosen by address, so the order of the recorded segments matters.
        suggest_address(self->device, self->has_diverged ? 0 : block->address);
        bool has_joined = slot + 1 < trace->block_count && block[1].flags & HR_TRACE_JOINED;
        hr_status status = has_joined
                               ? allocate_joined(self, &desc, slot)
                               : hr_buffer_allocate_with(&desc, size_to_ask(self, block), buffer);
        if (status != HR_OK) return is_shortage(status) ? HR_DOES_NOT_FIT : status;
    }
    hr_buffer_impl *impl = hr_buffer_impl_of(*buffer);
    if (own->requester != own->work && impl->uses.ready_after.stream == own->requester) {
        impl->uses.ready_after = hr_stream_latest(own->work); // which is where its work is numbered
    }
    *out_address = impl->address;
    self->has_diverged |= block->size && *out_address != block->address;
    return HR_OK;
}

static hr_status release(hr_player *player, size_t slot) {
    pool_player *self = self_of(player);
    hr_buffer buffer = self->buffers[slot];
    self->buffers[slot].id = 0;
    if (!is_resized(self->trace, slot) || !hr_buffer_impl_of(buffer)->max_size) {
        return hr_buffer_release(buffer);
    }
    self->resized = buffer;
    return HR_OK;
}

// ---- Figures ----

// Straight from the usage counters, since asking for statistics looks at every pending block.
static uint64_t reserved(hr_player *player) {
    pool_player *self = self_of(player);
    hr_pool *pool = pool_at(self, 0);
    hr_pool_lock(pool);
    uint64_t bytes = (self->real_pool ? &pool->usage : &pool->space->usage)->now.reserved;
    hr_pool_unlock(pool);
    return bytes;
}

static hr_status get_stats(const pool_player *self, hr_memory_stats *stats) {
    stats->struct_size = sizeof *stats;
    return self->real_pool ? hr_pool_get_stats(self->real_pool, stats)
                           : hr_device_get_memory_stats(self->device, stats);
}

static hr_status raise_to_largest_idle(hr_pool *pool, uint64_t *largest) {
    hr_snapshot *snapshot;
    HR_TRY(hr_snapshot_create(pool, &snapshot));
    const hr_block_info *block;
    for (size_t i = 0; (block = hr_snapshot_block(snapshot, i)); i++) {
        if (block->state == HR_BLOCK_IDLE) *largest = hr_max(*largest, block->size);
    }
    hr_snapshot_release(snapshot);
    return HR_OK;
}

static hr_status get_result(hr_player *player, hr_replay_result *result) {
    pool_player *self = self_of(player);
    hr_memory_stats now;
    HR_TRY(get_stats(self, &now));
    hr_memory_usage peak = hr_watcher_peak(self->watcher);
    result->streams_were_merged = self->stream_count < self->trace->stream_count;
    result->peak_allocated_bytes = peak.allocated;
    result->peak_reserved_bytes = peak.reserved;
    result->driver_calls = now.driver_calls - self->before.driver_calls;
    result->page_operations = now.page_operations - self->before.page_operations;
    result->retries = now.retries - self->before.retries;
    result->stream_waits = now.stream_waits - self->before.stream_waits;
    result->host_waits = now.host_waits - self->before.host_waits;
    if (result->fits) return HR_OK;
    result->at_failure = now.current;
    for (size_t i = 0; i < (self->real_pool ? 1 : self->trace->pool_count); i++) {
        HR_TRY(raise_to_largest_idle(pool_at(self, i), &result->largest_idle_bytes));
    }
    return HR_OK;
}

// ---- Setting up ----

static void destroy(hr_player *player) {
    pool_player *self = self_of(player);
    for (size_t i = 0; i < self->stream_count; i++) {
        hr_stream *work = self->streams[i].work;
        if (work) hr_point_assume_ended(hr_stream_latest(work));
    }
    if (self->resized.id) (void)hr_buffer_release(self->resized);
    for (size_t i = 0; self->buffers && i < hr_trace_slot_count(self->trace); i++) {
        if (self->buffers[i].id) (void)hr_buffer_release(self->buffers[i]);
    }
    for (size_t i = 0; i < self->stream_count; i++) {
        replay_stream *each = &self->streams[i];
        if (each->requester && each->requester != each->work) {
            // The pool may have made it wait for the replay device.
            hr_point_wait_uninterruptibly(hr_stream_latest(each->requester));
            hr_stream_release(each->requester);
        }
    }
    for (size_t i = 0; i < self->stream_count; i++) hr_stream_release(self->streams[i].work);
    hr_watcher_release(self->watcher);
    for (size_t i = 0; self->pools && i < self->trace->pool_count; i++) {
        hr_pool_release(self->pools[i]);
    }
    if (self->device) release_device(self->device);
    free((void *)self->pools);
    free(self->streams);
    free(self->buffers);
    free(self);
}

static hr_status start_stream(pool_player *self, replay_stream *out_stream) {
    HR_TRY(hr_stream_create(self->device, 0, &out_stream->work));
    hr_stream *work = out_stream->requester = out_stream->work;
    out_stream->base = hr_stream_latest(work).number;
    hr_status status = hr_point_assume_queued((hr_point){work, out_stream->base});
    if (status != HR_OK || !self->real_pool) return status;
    return hr_stream_create(hr_pool_device(self->real_pool), 0, &out_stream->requester);
}

static uint64_t recorded_number(const hr_trace *trace, const char *name, uint64_t otherwise) {
    const char *text = hr_trace_find_property(trace, name);
    uint64_t number;
    return text && hr_parse_natural(text, strlen(text), UINT64_MAX, &number) ? number : otherwise;
}

// Like the recorded pool, if it was one of ours, and else like one on a GPU.
static hr_status create_pool(pool_player *self, size_t index) {
    char name[64] = "";
    hr_append(name, sizeof name, "pool.%" PRIu64 ".maps_pages", self->trace->pools[index]);
    uint64_t page_size = recorded_number(self->trace, "page_size", 0);
    if (!page_size || page_size & (page_size - 1) || page_size > HR_GIB) page_size = 2 * HR_MIB;
    return create_device_pool(self->device, recorded_number(self->trace, name, 1) ? page_size : 0,
                              &self->pools[index]);
}

static uint64_t capacity_for(const hr_trace *trace, uint64_t limit) {
    enum { TIMES_LIVE = 16 };
    if (!limit) limit = recorded_number(trace, "capacity", 0);
    // More than any gaps could take, yet few enough pages that their tables are small.
    if (!limit) limit = TIMES_LIVE * hr_min(trace->peak_live_bytes, HR_MAX_SIZE) + 1024 * HR_GIB;
    return hr_min(limit, HR_MAX_SIZE);
}

static hr_status start(pool_player *self, uint64_t limit) {
    const hr_trace *trace = self->trace;
    size_t stream_count = hr_trace_has_waits(trace) ? trace->stream_count : 1;
    self->buffers = HR_NEW_ARRAY(hr_buffer, hr_trace_slot_count(trace));
    self->streams = HR_NEW_ARRAY(replay_stream, stream_count);
    if (!self->buffers || !self->streams) return HR_NO_HOST_MEMORY();
    self->stream_count = stream_count;
    HR_TRY(acquire_device(capacity_for(trace, limit), hr_trace_padding(trace), &self->device));
    for (size_t i = 0; i < stream_count; i++) HR_TRY(start_stream(self, &self->streams[i]));
    HR_TRY(get_stats(self, &self->before));
    if (self->real_pool) return hr_watcher_create_for_pool(self->real_pool, &self->watcher);

    if (!(self->pools = HR_NEW_ARRAY(hr_pool *, trace->pool_count))) return HR_NO_HOST_MEMORY();
    for (size_t i = 0; i < trace->pool_count; i++) HR_TRY(create_pool(self, i));
    return hr_watcher_create_for_device(self->device, &self->watcher);
}

hr_status hr_pool_player_create(const hr_trace *trace, const hr_replay_options *options,
                                hr_player **out_player) {
    pool_player *self = malloc(sizeof *self);
    if (!self) return HR_NO_HOST_MEMORY();
    *self = (pool_player){.player = {allocate, release, play, reserved, get_result, destroy},
                          .trace = trace,
                          .real_pool = options->pool,
                          .has_limit = options->limit};
    *out_player = &self->player;
    return start(self, options->limit);
}
