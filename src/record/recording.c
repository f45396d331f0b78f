// Recordings: an observer writes the pools' and streams' events to a file, which a thread flushes.
#include "base/fork.h"
#include "base/index.h"
#include "base/settings.h"
#include "base/text.h"
#include "device/registry.h"
#include "memory/stream_cache.h"
#include "memory/walk.h"
#include "trace/format.h"

#include <headrace/record.h>
#include <headrace/trace.h>

#include <errno.h>
#include <time.h>
#include <unistd.h>

typedef struct known_space {
    const hr_space *space;
    bool is_pending; // its initial state is yet to be written
} known_space;

typedef struct known_pool {
    const hr_pool *pool;
    uint64_t number;
} known_pool;

typedef struct known_stream {
    uint64_t number; // 0 until it is defined
    hr_clock clock;  // as far as the file knows it
} known_stream;

// What the file has defined, so that each is defined once. This grows with the program's pools,
// streams and call sites, and not with its events. One thread at a time.
typedef struct event_writer {
    bool has_stacks;
    bool has_grown; // a pool has, since the last flush
    uint64_t now;

    known_space *spaces;
    size_t space_count, space_capacity;
    known_pool *pools; // those that still exist
    size_t pool_count, pool_capacity, pools_defined;
    known_stream *streams; // by slot
    size_t stream_capacity, streams_defined;
    hr_interner sites; // their addresses

    hr_chunk_writer chunks; // its error is ENOMEM if one of the above could not grow
} event_writer;

#define RECORDED_KINDS \
    ((HR_OBSERVED_BIT(HR_OBSERVED_NOTE + 1) - 1) & \
     ~(HR_OBSERVED_BIT(HR_OBSERVED_COMMAND) | HR_OBSERVED_BIT(HR_OBSERVED_HOST_WAIT)))

#define PUT(self, kind, first_text, second_text, ...) \
    hr_chunks_put(&(self)->chunks, kind, (self)->now, (const uint64_t[]){__VA_ARGS__}, \
                  HR_COUNT_OF(((const uint64_t[]){__VA_ARGS__})), first_text, second_text)

// A file with a gap would mislead, so it ends here.
static bool had_room(event_writer *self, hr_status status) {
    if (status == HR_OK) return true;
    hr_chunks_flush(&self->chunks);
    if (!self->chunks.error) self->chunks.error = ENOMEM;
    return false;
}

// ---- Definitions. Each gives the number that the file knows a thing by, or 0. ----

static size_t space_number(event_writer *self, const hr_space *space, bool has_initial_state) {
    for (size_t i = 0; i < self->space_count; i++) {
        if (self->spaces[i].space == space) return i + 1;
    }
    if (!had_room(self, HR_RESERVE(self->spaces, self->space_capacity, self->space_count + 1))) {
        return 0;
    }
    self->spaces[self->space_count++] = (known_space){space, has_initial_state};
    const hr_device *device = space->device;
    PUT(self, HR_FORMAT_MEMORY, device->name, NULL, device->ordinal, (uint64_t)device->index,
        space->is_pinned, space->is_pinned ? 0 : device->properties.total_memory,
        device->properties.page_size, has_initial_state, space->padding);
    return self->space_count;
}

static known_pool *find_pool(event_writer *self, const hr_pool *pool) {
    for (size_t i = 0; i < self->pool_count; i++) {
        if (self->pools[i].pool == pool) return &self->pools[i];
    }
    return NULL;
}

static uint64_t pool_number(event_writer *self, const hr_pool *pool) {
    const known_pool *known = find_pool(self, pool);
    if (HR_LIKELY(known)) return known->number;
    size_t space = space_number(self, pool->space, false);
    if (!space || self->spaces[space - 1].is_pending ||
        !had_room(self, HR_RESERVE(self->pools, self->pool_capacity, self->pool_count + 1)))
        return 0;
    self->pools[self->pool_count++] = (known_pool){pool, ++self->pools_defined};
    PUT(self, HR_FORMAT_POOL, pool->desc.name, NULL, space, pool->space->pools.next == &pool->link,
        pool->maps_pages);
    return self->pools_defined;
}

// A handle keeps its number each time that it is reused, as it keeps its clock and its commands'
// numbers.
static uint64_t stream_number(event_writer *self, const hr_stream *stream) {
    if (HR_UNLIKELY(hr_slot_of(stream) >= self->stream_capacity) &&
        !had_room(self, HR_RESERVE(self->streams, self->stream_capacity, hr_slot_of(stream) + 1)))
        return 0;
    known_stream *known = &self->streams[hr_slot_of(stream)];
    if (HR_UNLIKELY(!known->number)) {
        known->number = ++self->streams_defined;
        PUT(self, HR_FORMAT_STREAM, NULL, NULL, hr_device_of(stream)->ordinal,
            hr_stream_id(stream));
    }
    return known->number;
}

// NOLINTNEXTLINE(misc-no-recursion): at most HR_MAX_SITE_FRAMES deep
static uint64_t frame_number(event_writer *self, const hr_site *site) {
    uint32_t index;
    if (!site) return 0;
    if (hr_interner_find(&self->sites, (const void *)&site, sizeof(void *), &index))
        return index + 1;
    uint64_t caller = frame_number(self, hr_site_caller(site)); // which is defined first
    if (!had_room(self, hr_interner_add(&self->sites, (const void *)&site, sizeof(void *), &index)))
        return 0;
    hr_source_line source = hr_site_source(site);
    PUT(self, HR_FORMAT_FRAME, source.file, source.function, caller, source.line);
    return index + 1;
}

// No two live buffers share it, and it stays small.
static uint64_t block_number(hr_buffer buffer) { return buffer.id % (1 << HR_BUFFER_INDEX_BITS); }

// ---- The beginning and the end ----

static void put_count(event_writer *self, const char *name, uint64_t value) {
    char text[24] = "";
    hr_append(text, sizeof text, "%" PRIu64, value);
    PUT(self, HR_FORMAT_PROPERTY, name, text, 0);
}

static void put_header(event_writer *self) {
    hr_chunks_begin(&self->chunks, self->now = hr_now());
    PUT(self, HR_FORMAT_PROPERTY, "headrace_version", HR_VERSION, 0);
    PUT(self, HR_FORMAT_PROPERTY, "program", program_invocation_short_name, 0);
    put_count(self, "process_id", (uint64_t)getpid());
    put_count(self, "unix_time", (uint64_t)time(NULL));
}

typedef struct pool_writer {
    event_writer *writer;
    uint64_t pool;
} pool_writer;

static void put_pages(void *user, hr_range pages) {
    const pool_writer *self = user;
    PUT(self->writer, HR_FORMAT_GROW, NULL, NULL, self->pool, hr_range_size(pages), pages.start);
}

static void put_buffer(void *user, const hr_buffer_impl *impl, bool is_persistent) {
    const pool_writer *self = user;
    PUT(self->writer, HR_FORMAT_ALLOCATE, hr_buffer_tag(impl), NULL, self->pool,
        block_number((hr_buffer){impl->last_id}), impl->size, impl->address, 0, 0, 0,
        is_persistent ? HR_BUFFER_PERSISTENT : 0, 0, 0, impl->max_size);
}

static void put_option(event_writer *self, uint64_t pool, int option, uint64_t value) {
    PUT(self, HR_FORMAT_OPTION, NULL, NULL, pool, value, (uint64_t)option);
}

static void put_pool(event_writer *self, hr_pool *pool) {
    uint64_t number = pool_number(self, pool);
    if (pool->limit != HR_NO_LIMIT) put_option(self, number, HR_POOL_LIMIT, pool->limit);
    if (pool->space->limit != HR_NO_LIMIT)
        put_option(self, number, HR_POOL_DEVICE_LIMIT, pool->space->limit);
    if (pool->initial_size) put_option(self, number, HR_POOL_INITIAL_SIZE, pool->initial_size);
    if (pool->growth_step) put_option(self, number, HR_POOL_GROWTH_STEP, pool->growth_step);
    if (pool->idle_limit != HR_NO_LIMIT)
        put_option(self, number, HR_POOL_IDLE_LIMIT, pool->idle_limit);
    hr_pool_walk_pages(pool, put_pages, &(pool_writer){self, number});
}

static void put_initial_state(event_writer *self, hr_space *space) {
    size_t number = space_number(self, space, true);
    if (!number) return;
    self->spaces[number - 1].is_pending = false;
    HR_LIST_EACH (hr_pool, pool, &space->pools, link) put_pool(self, pool);
    HR_LIST_EACH (hr_pool, pool, &space->pools, link) {
        hr_pool_walk_buffers(pool, put_buffer, &(pool_writer){self, pool_number(self, pool)});
    }
    PUT(self, HR_FORMAT_BEGIN, NULL, NULL, number);
}

// Writes the last record and closes the file, unless it is closed.
static void put_end(event_writer *self) {
    hr_chunk_writer *chunks = &self->chunks;
    if (chunks->output.file < 0) return;
    self->now = hr_now();
    PUT(self, HR_FORMAT_END, NULL, NULL, 0);
    hr_chunks_flush(chunks);
    chunks->error = hr_output_finish(&chunks->output, chunks->error);
}

static void free_writer(event_writer *self) {
    for (size_t i = 0; i < self->stream_capacity; i++) hr_clock_free(&self->streams[i].clock);
    free(self->spaces);
    free(self->pools);
    free(self->streams);
    hr_interner_free(&self->sites);
}

// ---- Events ----

static void put_request(event_writer *self, hr_format_kind kind, uint64_t pool,
                        const hr_observation *seen) {
    const hr_access *access = seen->accesses;
    uint64_t stream = stream_number(self, seen->point.stream);
    uint64_t stack = self->has_stacks ? frame_number(self, hr_site_here(HR_SITE_STACK)) : 0;
    unsigned flags = seen->flags | (seen->is_joined ? HR_TRACE_JOINED : 0) |
                     (seen->is_resize ? HR_TRACE_RESIZED : 0) |
                     (seen->pool->space->is_pinned ? HR_BUFFER_HOST_ORDERED : 0);
    PUT(self, kind, seen->name, NULL, pool, block_number(access->buffer), access->size,
        access->address, stream, seen->point.number, stack, flags, seen->alignment, seen->amount,
        seen->max_size);
    // If want of memory ends the process, these are the records that say why.
    if (self->has_grown || kind == HR_FORMAT_OUT_OF_MEMORY) hr_chunks_flush(&self->chunks);
    self->has_grown = false;
}

static void put_release(event_writer *self, uint64_t pool, const hr_observation *seen) {
    uint64_t block = block_number(seen->accesses->buffer);
    for (size_t i = 0; i < seen->end_count; i++) {
        uint64_t stream = stream_number(self, seen->ends[i].stream);
        PUT(self, HR_FORMAT_USE, NULL, NULL, pool, block, stream, seen->ends[i].number);
    }
    PUT(self, HR_FORMAT_FREE, NULL, NULL, pool, block);
}

// Each entry of the clock that rose is a wait of its own, so a reader needs no clocks.
static void put_waits(event_writer *self, const hr_observation *seen) {
    const hr_stream *stream = seen->point.stream;
    uint64_t number = stream_number(self, stream);
    if (!number || !stream_number(self, seen->awaited.stream)) return;
    const hr_clock *clock = hr_stream_clock(stream);
    hr_clock *written = &self->streams[hr_slot_of(stream)].clock;
    for (size_t slot = 0; slot < hr_min(clock->size, self->stream_capacity); slot++) {
        uint64_t followed = clock->numbers[slot], awaited = self->streams[slot].number;
        if (!awaited || awaited == number || followed <= hr_clock_at(written, slot)) continue;
        if (!had_room(self, hr_clock_raise(written, slot, followed))) return;
        PUT(self, HR_FORMAT_WAIT, NULL, NULL, number, followed, awaited);
    }
}

static void put_pool_event(event_writer *self, uint64_t pool, const hr_observation *seen) {
    const hr_access *access = seen->accesses;
    switch (seen->kind) {
    case HR_OBSERVED_ALLOCATE: // an empty buffer takes no memory, unless it grows
        if (access->size || seen->max_size) put_request(self, HR_FORMAT_ALLOCATE, pool, seen);
        break;
    case HR_OBSERVED_RELEASE:
        if (access->size || seen->max_size) put_release(self, pool, seen);
        break;
    case HR_OBSERVED_OUT_OF_MEMORY:
        put_request(self, HR_FORMAT_OUT_OF_MEMORY, pool, seen);
        break;
    case HR_OBSERVED_GROW:
        self->has_grown = true;
        PUT(self, HR_FORMAT_GROW, NULL, NULL, pool, access->size, access->address);
        break;
    case HR_OBSERVED_SHRINK:
        PUT(self, HR_FORMAT_SHRINK, NULL, NULL, pool, access->size, access->address);
        break;
    case HR_OBSERVED_TRIM:
        PUT(self, HR_FORMAT_TRIM, NULL, NULL, pool, seen->amount);
        break;
    case HR_OBSERVED_POOL_OPTION:
        put_option(self, pool, seen->option, seen->amount);
        break;
    default: // HR_OBSERVED_POOL_END
        *find_pool(self, seen->pool) = self->pools[self->pool_count - 1];
        self->pool_count--;
    }
}

// The caller is an observer, and so holds the lock of whatever the observation is about.
static void put_observation(event_writer *self, const hr_observation *observation) {
    if (self->chunks.error || self->chunks.output.file < 0) return;
    self->now = hr_now();
    if (observation->pool) {
        uint64_t pool = pool_number(self, observation->pool);
        if (pool) put_pool_event(self, pool, observation);
    } else if (observation->kind == HR_OBSERVED_WAIT) {
        put_waits(self, observation);
    } else if (observation->kind == HR_OBSERVED_COMPLETION) {
        uint64_t stream = stream_number(self, observation->awaited.stream);
        PUT(self, HR_FORMAT_COMPLETION, NULL, NULL, stream, observation->awaited.number);
    } else {
        PUT(self, observation->kind == HR_OBSERVED_STEP ? HR_FORMAT_STEP : HR_FORMAT_NOTE,
            observation->name, NULL, 0);
    }
}

// ---- A recording ----

struct hr_recording {
    hr_link link;      // list_lock
    bool is_inherited; // by a fork; set while the child has one thread
    pthread_t flusher;
    hr_counter stops;
    hr_mutex lock; // a leaf
    event_writer writer;
};

static hr_mutex list_lock; // before a recording's own
static hr_link recordings = {&recordings, &recordings};

static void observe(void *user, const hr_observation *observation) {
    hr_recording *self = user;
    if (self->is_inherited) return;
    hr_mutex_lock(&self->lock);
    put_observation(&self->writer, observation);
    hr_mutex_unlock(&self->lock);
}

static hr_status explain(const hr_recording *self, int error) {
    if (!error) return HR_OK;
    return hr_output_fail(&self->writer.chunks.output, error, "the recording ", " is cut short");
}

// These two give the writer's error.

static int flush(hr_recording *self, bool waits_for_reader) {
    hr_chunk_writer *chunks = &self->writer.chunks;
    hr_mutex_lock(&self->lock);
    hr_chunks_flush(chunks);
    if (waits_for_reader && !chunks->error) chunks->error = hr_output_drain(&chunks->output);
    int error = chunks->error;
    hr_mutex_unlock(&self->lock);
    return error;
}

static int complete(hr_recording *self) {
    hr_mutex_lock(&self->lock);
    put_end(&self->writer);
    int error = self->writer.chunks.error;
    hr_mutex_unlock(&self->lock);
    return error;
}

static void *keep_flushing(void *argument) {
    hr_recording *self = argument;
    while (!hr_counter_wait(&self->stops, 1, 0, HR_FLUSH_PERIOD)) flush(self, false);
    return NULL;
}

// ---- Exits and forks ----

// A destructor runs after the program's own exit handlers, whose releases are thus recorded.
__attribute__((destructor)) static void complete_at_exit(void) {
    hr_mutex_lock(&list_lock);
    HR_LIST_EACH (hr_recording, each, &recordings, link) {
        if (explain(each, complete(each)) != HR_OK) hr_output_report_at_exit();
    }
    hr_mutex_unlock(&list_lock);
}

static void after_fork_in_child(hr_fork_guard *guard) {
    (void)guard;
    HR_LIST_EACH (hr_recording, each, &recordings, link) {
        each->is_inherited = true;
        hr_output_close_in_child(&each->writer.chunks.output);
        if (each->writer.has_stacks) hr_site_unwant(HR_SITE_STACK);
    }
    hr_list_init(&recordings);
}

HR_FORK_GUARD(recordings, .lock = &list_lock, .rank = HR_LEVEL_OBSERVER,
              .in_child = after_fork_in_child)

// ---- Starting ----

static void expect(hr_recording *self, hr_space *space) {
    hr_mutex_lock(&self->lock);
    space_number(&self->writer, space, true);
    hr_mutex_unlock(&self->lock);
}

static void catch_up(hr_recording *self, hr_space *space) {
    hr_mutex_lock(&space->lock);
    hr_stream_caches_flush(space, NULL);
    hr_mutex_lock(&self->lock);
    put_initial_state(&self->writer, space);
    hr_mutex_unlock(&self->lock);
    hr_mutex_unlock(&space->lock);
}

// It starts no device, and looks for none.
static void visit_spaces(hr_recording *self, void (*visit)(hr_recording *, hr_space *)) {
    for (hr_platform *platform = hr_registry_first(); platform; platform = platform->next) {
        for (int i = 0; platform->is_enumerated && i < platform->device_count; i++) {
            hr_device *device = &platform->devices[i];
            hr_memory *memory = (hr_memory *)hr_device_peek_state(device, HR_STATE_MEMORY);
            if (!memory || device->is_lost_by_fork) continue;
            visit(self, &memory->own);
            visit(self, &memory->pinned);
        }
    }
}

// Other threads go on allocating meanwhile. A space's events are ignored until its state has been
// written under its lock, so each block is either in that state or has an event, and never both.
static hr_status attach(hr_recording *self) {
    put_header(&self->writer);
    visit_spaces(self, expect);
    HR_TRY(hr_observer_add_for(RECORDED_KINDS, observe, self));
    visit_spaces(self, catch_up);
    int error = flush(self, false);
    if (error) return hr_output_fail(&self->writer.chunks.output, error, "cannot write ", "");
    return hr_thread_start(&self->flusher, "hr-record", HR_ROLE_STREAMS, keep_flushing, self);
}

static void destroy(hr_recording *self) {
    hr_observer_remove(observe, self);
    if (self->writer.has_stacks && !self->is_inherited) hr_site_unwant(HR_SITE_STACK);
    if (self->writer.chunks.output.file >= 0) hr_output_cancel(&self->writer.chunks.output);
    free_writer(&self->writer);
    free(self);
}

static hr_status start(const char *path, bool has_stacks, bool is_from_setting,
                       hr_recording **out_recording) {
    hr_recording *self = calloc(1, sizeof *self);
    if (!self) return HR_NO_HOST_MEMORY();
    hr_status status = hr_output_open(path, is_from_setting, &self->writer.chunks.output);
    if (status != HR_OK) {
        free(self);
        return status;
    }
    self->writer.has_stacks = has_stacks;
    if (has_stacks) hr_site_want(HR_SITE_STACK);
    if ((status = attach(self)) != HR_OK) {
        destroy(self);
        return status;
    }
    hr_mutex_lock(&list_lock);
    hr_list_insert_before(&recordings, &self->link);
    hr_mutex_unlock(&list_lock);
    *out_recording = self;
    return HR_OK;
}

hr_status hr_recording_start(const char *path, const hr_recording_options *options,
                             hr_recording **out_recording) {
    HR_REQUIRE(path);
    HR_REQUIRE(out_recording);
    hr_recording_options wanted = {0};
    if (options) HR_TRY(hr_struct_read(&wanted, sizeof wanted, options, "hr_recording_options"));
    return start(path, wanted.stacks, false, out_recording);
}

static hr_status record_if_set(void) {
    const char *path = hr_setting_text(HR_SETTING_RECORD);
    hr_recording *until_exit;
    if (*path) {
        HR_TRY(
            hr_explain(start(path, hr_setting_number(HR_SETTING_RECORD_STACKS), true, &until_exit),
                       "HEADRACE_RECORD"));
    }
    hr_setting_freeze(HR_SETTING_RECORD);
    hr_setting_freeze(HR_SETTING_RECORD_STACKS);
    return HR_OK;
}

HR_AT_START(record_if_set)

// ---- Flushing and stopping ----

hr_status hr_recording_flush(hr_recording *recording) {
    HR_REQUIRE(recording);
    return recording->is_inherited ? HR_OK : explain(recording, flush(recording, true));
}

hr_status hr_recording_stop(hr_recording *recording) {
    if (!recording) return HR_OK;
    hr_status status = HR_OK;
    if (!recording->is_inherited) {
        hr_counter_set(&recording->stops, 1);
        pthread_join(recording->flusher, NULL);
        hr_observer_remove(observe, recording);
        hr_mutex_lock(&list_lock);
        hr_list_remove(&recording->link);
        hr_mutex_unlock(&list_lock);
        // No other thread can reach it now, so the wait for a slow reader holds no lock.
        recording->writer.chunks.output.is_interruptible = true;
        put_end(&recording->writer);
        status = explain(recording, recording->writer.chunks.error);
    }
    destroy(recording);
    return status;
}
