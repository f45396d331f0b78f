// Serving a library that has streams and graphs of its own.
#include "memory/allocate.h"
#include "memory/hazard.h"
#include "memory/stream_cache.h"

#include <headrace/allocator.h>

// ---- Graph pools. The allocator's lock guards them. ----
//
// A replay uses the addresses that its capture was given, even those that have since been freed.
// So a graph pool takes chunks from the pool, as buffers, and divides them itself: no free part of
// them is ever unmapped or given to anyone else.

// Smaller allocations share chunks of this size. A larger one has a chunk of its own size.
#define MIN_CHUNK_SIZE (2 * HR_MIB)

// A graph keeps the order of each stream's work, so freed memory is reused only on the same stream.
typedef struct stream_heap {
    hr_link link;
    void *stream;
    hr_link chunks;
    hr_heap heap;
} stream_heap;

typedef struct chunk {
    hr_link link;
    hr_buffer buffer;
    hr_block edge;
} chunk;

typedef struct allocation {
    hr_tree_node node; // while it is allocated
    hr_link link;      // while its free is deferred
    stream_heap *owner;
    hr_block *block;
    bool is_shared; // with another stream
} allocation;

typedef struct graph_pool {
    hr_link link;
    hr_graph_pool_id id;
    size_t references;
    hr_link heaps;             // the chunks of each stream
    hr_tree_node *allocations; // by address
    hr_link deferred; // allocations that are freed, but that another stream may still be using
    hr_buffer *kept; // ordinary buffers that its captures recorded a stream on; a reference to each
    size_t kept_count, kept_capacity;
} graph_pool;

static stream_heap *heap_of(graph_pool *self, void *stream) {
    HR_LIST_EACH (stream_heap, each, &self->heaps, link) {
        if (each->stream == stream) return each;
    }
    stream_heap *added = calloc(1, sizeof *added);
    if (!added) return NULL;
    added->stream = stream;
    hr_list_init(&added->chunks);
    hr_list_insert_before(&self->heaps, &added->link);
    return added;
}

// In host order, since a graph may be replayed on any stream. The heap has a spare.
static hr_status add_chunk(stream_heap *owner, hr_pool *source, uint64_t size) {
    chunk *added = calloc(1, sizeof *added);
    if (!added) return HR_NO_HOST_MEMORY();
    hr_status status = hr_pool_allocate_raw(source, size, "graph pool", true, &added->buffer);
    if (status != HR_OK) {
        free(added);
        return status;
    }
    hr_heap_add_range(&owner->heap, &added->edge, hr_buffer_impl_of(added->buffer)->address,
                      hr_padded_by(size, source->space->padding));
    hr_list_insert_before(&owner->chunks, &added->link);
    return HR_OK;
}

static hr_status graph_pool_allocate(graph_pool *self, hr_pool *source, void *stream, uint64_t size,
                                     hr_address *out_address) {
    stream_heap *owner = heap_of(self, stream);
    if (!owner) return HR_NO_HOST_MEMORY();
    hr_heap *heap = &owner->heap;
    HR_TRY(hr_heap_reserve_spares(heap, 2));
    uint64_t needed = hr_padded_by(size, source->space->padding);
    if (size > HR_MAX_SIZE || !hr_heap_best_fit(heap, needed)) {
        HR_TRY(add_chunk(owner, source, hr_max(size, MIN_CHUNK_SIZE)));
    }
    allocation *taken = malloc(sizeof *taken);
    if (!taken) return HR_NO_HOST_MEMORY();
    hr_block *block = hr_heap_allocate(heap, hr_heap_best_fit(heap, needed), needed);
    *taken = (allocation){.node = {.minor = block->address}, .owner = owner, .block = block};
    hr_tree_insert(&self->allocations, &taken->node);
    *out_address = block->address;
    return HR_OK;
}

static allocation *allocation_around(const graph_pool *self, hr_address address) {
    allocation *found = (allocation *)hr_tree_at_most(self->allocations, address);
    return found && address < hr_block_end(found->block) ? found : NULL;
}

static void return_to_heap(allocation *freed) {
    hr_heap_free(&freed->owner->heap, freed->block);
    free(freed);
}

// False if none of its allocations starts at the address.
static bool graph_pool_free(graph_pool *self, hr_address address) {
    allocation *found = allocation_around(self, address);
    if (!found || found->block->address != address) return false;
    hr_tree_remove(&self->allocations, &found->node);
    if (found->is_shared) {
        hr_list_insert_before(&self->deferred, &found->link);
    } else {
        return_to_heap(found);
    }
    return true;
}

static void release_free_chunks(stream_heap *owner) {
    HR_LIST_EACH (chunk, each, &owner->chunks, link) {
        hr_block *first = hr_block_after(&each->edge);
        if (!hr_block_is_gap(first) || hr_block_after(first) != &each->edge) continue;
        hr_heap_remove_range(&owner->heap, first);
        (void)hr_buffer_release(each->buffer);
        hr_list_remove(&each->link);
        free(each);
    }
}

// For when the device has drained and nothing is being captured. Deferred frees are made. With no
// references, the graph pool releases its free chunks, and is destroyed once it has none.
static void graph_pool_collect(graph_pool *self) {
    HR_LIST_EACH (allocation, each, &self->deferred, link) return_to_heap(each);
    hr_list_init(&self->deferred);
    if (self->references > 0) return;

    while (self->kept_count > 0) (void)hr_buffer_release(self->kept[--self->kept_count]);
    HR_LIST_EACH (stream_heap, each, &self->heaps, link) {
        release_free_chunks(each);
        if (!hr_list_is_empty(&each->chunks)) continue;
        hr_heap_free_spares(&each->heap);
        hr_list_remove(&each->link);
        free(each);
    }
    if (!hr_list_is_empty(&self->heaps)) return;
    hr_list_remove(&self->link);
    free(self->kept);
    free(self);
}

// ---- The allocator ----

typedef struct wrapped_stream {
    void *native;
    hr_stream *stream;
} wrapped_stream;

typedef struct capture {
    hr_link link;
    graph_pool *memory;
    hr_capture_filter filter;
    void *user;
    hr_release_function release;
} capture;

// Invariant: an allocation is either part of a graph pool's chunk or a whole buffer of `pool`,
// which is in use on each of its streams until it is released.
struct hr_allocator {
    hr_pool *pool; // these three are fixed
    hr_drain_function drain;
    void *user;

    // Has no level, since it is taken first. Holding it keeps captures from beginning.
    hr_mutex lock;
    hr_deferred frees; // needs no lock; run by whoever takes it next
    wrapped_stream *streams;
    size_t stream_count, stream_capacity;
    hr_link captures; // those under way, latest first
    hr_link graph_pools;
};

hr_status hr_allocator_create(hr_pool *pool, hr_drain_function drain, void *user,
                              hr_allocator **out_allocator) {
    HR_REQUIRE(pool);
    HR_REQUIRE(drain);
    HR_REQUIRE(out_allocator);
    HR_TRY(hr_device_require(pool->space->device, HR_CAN_SHARE_STREAMS, "adopt a stream"));
    if (pool->space->is_pinned) {
        return HR_ERROR(HR_ERROR_INVALID, "an allocator needs a pool of the device's own memory");
    }
    hr_allocator *self = malloc(sizeof *self);
    if (!self) return HR_NO_HOST_MEMORY();
    *self = (hr_allocator){.pool = pool, .drain = drain, .user = user};
    hr_list_init(&self->captures);
    hr_list_init(&self->graph_pools);
    hr_pool_retain(pool);
    *out_allocator = self;
    return HR_OK;
}

static void unlock(hr_allocator **self) { hr_mutex_unlock(&(*self)->lock); }

// Holds the lock until the calling function returns. A forked child, which cannot use the device,
// may have inherited it held.
#define LOCK_OR_RETURN(self) \
    HR_TRY(hr_device_check_process((self)->pool->space->device)); \
    hr_mutex_lock(&(self)->lock); \
    __attribute__((cleanup(unlock), unused)) hr_allocator *locked_ = (self); \
    hr_deferred_run(&(self)->frees)

// ---- With the lock held ----

static hr_status wrap_stream(hr_allocator *self, void *native, hr_stream **out_stream) {
    size_t i = 0;
    while (i < self->stream_count && self->streams[i].native != native) i++;
    if (i == self->stream_count) {
        HR_TRY(HR_RESERVE(self->streams, self->stream_capacity, i + 1));
        HR_TRY(hr_stream_wrap(self->pool->space->device, native, &self->streams[i].stream));
        self->streams[self->stream_count++].native = native;
    }
    *out_stream = self->streams[i].stream;
    return HR_OK;
}

// NULL if the stream is not being captured.
static graph_pool *capturing_into(hr_allocator *self, void *stream) {
    HR_LIST_EACH (capture, each, &self->captures, link) {
        if (each->filter(each->user, stream)) return each->memory;
    }
    return NULL;
}

static graph_pool *graph_pool_named(hr_allocator *self, hr_graph_pool_id id) {
    HR_LIST_EACH (graph_pool, each, &self->graph_pools, link) {
        if (each->id.high == id.high && each->id.low == id.low) return each;
    }
    return NULL;
}

static bool can_collect(hr_allocator *self) {
    if (!hr_list_is_empty(&self->captures)) return false;
    HR_LIST_EACH (graph_pool, each, &self->graph_pools, link) {
        if (each->references == 0 || !hr_list_is_empty(&each->deferred)) return true;
    }
    return false;
}

static hr_status collect(hr_allocator *self) {
    HR_TRY(self->drain(self->user));
    HR_LIST_EACH (graph_pool, each, &self->graph_pools, link) graph_pool_collect(each);
    return HR_OK;
}

static hr_status find_buffer(hr_allocator *self, hr_address address, hr_span *out_span) {
    hr_pool_lock(self->pool);
    if (hr_space_find_and_unlock(self->pool->space, address, out_span)) {
        const hr_buffer_impl *impl = hr_buffer_impl_of(out_span->buffer);
        // One with a tag is a chunk, in which the caller has found no allocation.
        if (impl->pool == self->pool && !impl->has_tag) return HR_OK;
    }
    return HR_ERROR(HR_ERROR_NOT_FOUND, "no allocation holds the address %#" PRIx64, address);
}

static hr_status deallocate(hr_allocator *self, hr_address address) {
    HR_LIST_EACH (graph_pool, each, &self->graph_pools, link) {
        if (graph_pool_free(each, address)) return HR_OK;
    }
    hr_span span;
    HR_TRY(find_buffer(self, address, &span));
    if (span.offset == 0) return hr_buffer_release(span.buffer);
    return HR_ERROR(HR_ERROR_INVALID, "%#" PRIx64 " lies %zu bytes into its allocation", address,
                    span.offset);
}

static void deallocate_later(void *self, uint64_t address) { (void)deallocate(self, address); }

static void destroy_capture(capture *ended) {
    hr_list_remove(&ended->link);
    if (ended->release) ended->release(ended->user);
    free(ended);
}

// ---- The interface ----

hr_status hr_allocator_allocate(hr_allocator *allocator, void *stream, size_t size,
                                hr_address *out_address) {
    HR_REQUIRE(allocator);
    HR_REQUIRE(out_address);
    *out_address = 0;
    if (size == 0) return HR_OK;
    LOCK_OR_RETURN(allocator);
    graph_pool *memory = capturing_into(allocator, stream);
    if (memory) return graph_pool_allocate(memory, allocator->pool, stream, size, out_address);

    hr_buffer_desc desc = {.struct_size = sizeof desc, .pool = allocator->pool};
    hr_buffer buffer;
    HR_TRY(wrap_stream(allocator, stream, &desc.stream));
    hr_status status = hr_buffer_allocate_with(&desc, size, &buffer);
    if (status == HR_ERROR_OUT_OF_MEMORY && can_collect(allocator)) {
        HR_TRY(collect(allocator));
        status = hr_buffer_allocate_with(&desc, size, &buffer);
    }
    HR_TRY(status);
    *out_address = hr_buffer_impl_of(buffer)->address;
    status = hr_buffer_record_stream(buffer, desc.stream);
    if (status != HR_OK) (void)hr_buffer_release(buffer);
    return status;
}

hr_status hr_allocator_free(hr_allocator *allocator, hr_address address) {
    HR_REQUIRE(allocator);
    if (address == 0) return HR_OK;
    HR_TRY(hr_device_check_process(allocator->pool->space->device));
    // Finding the buffer takes the space's lock too, whose holder may be waiting for this function.
    hr_deferred *frees = &allocator->frees;
    if (hr_this_thread.host_function.stream &&
        hr_deferred_add(frees, deallocate_later, allocator, address))
        return HR_OK;
    if (!hr_lock_or_defer(&allocator->lock, frees, deallocate_later, allocator, address))
        return HR_OK;
    hr_deferred_run(frees);
    hr_status status = deallocate(allocator, address);
    unlock(&allocator);
    return status;
}

hr_status hr_allocator_record_stream(hr_allocator *allocator, hr_address address, void *stream) {
    HR_REQUIRE(allocator);
    LOCK_OR_RETURN(allocator);
    HR_LIST_EACH (graph_pool, each, &allocator->graph_pools, link) {
        allocation *found = allocation_around(each, address);
        if (!found) continue;
        found->is_shared |= stream != found->owner->stream;
        return HR_OK;
    }
    hr_span span;
    HR_TRY(find_buffer(allocator, address, &span));
    // A use that is being captured comes again with each replay.
    graph_pool *memory = capturing_into(allocator, stream);
    if (memory) {
        HR_TRY(HR_RESERVE(memory->kept, memory->kept_capacity, memory->kept_count + 1));
        HR_TRY(hr_buffer_retain(span.buffer));
        memory->kept[memory->kept_count++] = span.buffer;
        return HR_OK;
    }
    hr_stream *wrapped;
    HR_TRY(wrap_stream(allocator, stream, &wrapped));
    return hr_buffer_record_stream(span.buffer, wrapped);
}

hr_status hr_allocator_empty_cache(hr_allocator *allocator) {
    HR_REQUIRE(allocator);
    LOCK_OR_RETURN(allocator);
    if (can_collect(allocator)) HR_TRY(collect(allocator));
    if (hr_list_is_empty(&allocator->captures)) {
        hr_points pending = {0};
        hr_pool_lock(allocator->pool);
        hr_stream_caches_flush(allocator->pool->space, allocator->pool);
        hr_status status = hr_hazards_get_points(allocator->pool, &pending);
        hr_pool_unlock(allocator->pool);
        if (status == HR_OK) status = hr_points_wait(&pending, HR_FOREVER);
        free(pending.items);
        HR_TRY(status);
    }
    return hr_pool_trim(allocator->pool, 0, NULL);
}

static hr_status begin_capture(hr_allocator *self, hr_graph_pool_id id, capture wanted) {
    LOCK_OR_RETURN(self);
    wanted.memory = graph_pool_named(self, id);
    if (!wanted.memory) {
        wanted.memory = calloc(1, sizeof *wanted.memory);
        if (!wanted.memory) return HR_NO_HOST_MEMORY();
        wanted.memory->id = id;
        hr_list_init(&wanted.memory->heaps);
        hr_list_init(&wanted.memory->deferred);
        hr_list_insert_before(&self->graph_pools, &wanted.memory->link);
    }
    capture *begun = malloc(sizeof *begun);
    if (!begun) return HR_NO_HOST_MEMORY();
    *begun = wanted;
    begun->memory->references++;
    hr_list_insert_before(self->captures.next, &begun->link);
    return HR_OK;
}

hr_status hr_allocator_begin_capture(hr_allocator *allocator, hr_graph_pool_id id,
                                     hr_capture_filter filter, void *user,
                                     hr_release_function release) {
    capture wanted = {.filter = filter, .user = user, .release = release};
    hr_status status = allocator && filter ? begin_capture(allocator, id, wanted)
                                           : HR_ERROR(HR_ERROR_INVALID,
                                                      "a capture needs an allocator and a filter");
    if (status != HR_OK && release) release(user);
    return status;
}

hr_status hr_allocator_end_capture(hr_allocator *allocator, hr_graph_pool_id id) {
    HR_REQUIRE(allocator);
    LOCK_OR_RETURN(allocator);
    const graph_pool *memory = graph_pool_named(allocator, id);
    HR_LIST_EACH (capture, each, &allocator->captures, link) {
        if (each->memory != memory) continue;
        destroy_capture(each);
        return HR_OK;
    }
    return HR_ERROR(HR_ERROR_STATE,
                    "nothing is being captured into the graph pool (%" PRIu64 ", %" PRIu64 ")",
                    id.high, id.low);
}

hr_status hr_allocator_release_graph_pool(hr_allocator *allocator, hr_graph_pool_id id) {
    HR_REQUIRE(allocator);
    LOCK_OR_RETURN(allocator);
    graph_pool *memory = graph_pool_named(allocator, id);
    if (!memory || memory->references == 0) {
        return HR_ERROR(HR_ERROR_NOT_FOUND, "there is no graph pool (%" PRIu64 ", %" PRIu64 ")",
                        id.high, id.low);
    }
    if (--memory->references > 0) return HR_OK;
    // A capture that failed may never be ended, and its filter may refer to its graph.
    HR_LIST_EACH (capture, each, &allocator->captures, link) {
        if (each->memory == memory) destroy_capture(each);
    }
    return HR_OK;
}

void hr_allocator_release(hr_allocator *allocator) {
    if (!allocator) return;
    hr_deferred_run(&allocator->frees);
    HR_LIST_EACH (capture, each, &allocator->captures, link) destroy_capture(each);
    HR_LIST_EACH (graph_pool, each, &allocator->graph_pools, link) each->references = 0;
    // If the device cannot be drained, a replay may still need the graphs' memory.
    if (can_collect(allocator)) (void)collect(allocator);
    for (size_t i = 0; i < allocator->stream_count; i++) {
        hr_stream_release(allocator->streams[i].stream);
    }
    hr_pool_release(allocator->pool);
    free(allocator->streams);
    free(allocator);
}
