// Starting, filling and flushing streams' caches.
#include "memory/stream_cache.h"

#include "memory/hazard.h"
#include "memory/region.h"

// Sixty-four live buffers of all sizes, replaced at random, fill about 5 MiB of a cache.
#define MAX_CAPACITY (8 * HR_MIB)
#define TOTAL_CAPACITY (64 * HR_MIB) // of a device's caches

hr_size_class hr_size_classes[HR_MAX_CACHED_SIZE / HR_BUFFER_ALIGNMENT];

__attribute__((constructor)) static void list_classes(void) {
    for (unsigned i = 0; i < HR_COUNT_OF(hr_size_classes); i++) {
        unsigned shift = hr_log2_up((i | 1 << HR_CLASS_BITS) + 1) - HR_CLASS_BITS - 1;
        hr_size_classes[i] = (hr_size_class){(uint8_t)((shift << HR_CLASS_BITS) + (i >> shift)),
                                             (uint8_t)(((i >> shift) + 1) << shift)};
    }
}

static hr_stream_cache *cache_of(hr_lease *lease) {
    return HR_CONTAINER_OF(lease, hr_stream_cache, lease);
}

static void lock(hr_stream_cache *self) { hr_mutex_lock(&self->lease.lock); }
static void unlock(hr_stream_cache *self) { hr_mutex_unlock(&self->lease.lock); }

// Where the buffer's uses end, or no point if they have. False unless all are on the stream.
static bool find_end(const hr_stream_cache *self, hr_uses *uses, hr_point *out_end) {
    hr_point end = uses->ready_after.stream ? uses->ready_after : (hr_point){self->stream, 0};
    if (uses->shared || end.stream != self->stream) return false;
    HR_USES_EACH (use, uses) {
        if (use->stream != self->stream) return false;
        end.number = hr_max(end.number, hr_use_end(use).number);
    }
    *out_end = hr_point_has_ended(end) ? (hr_point){0} : end;
    return true;
}

static bool push_until(hr_stream_cache *self, hr_buffer_impl *impl, hr_point end) {
    if (!hr_stream_cache_push(self, impl, end.stream)) return false;
    hr_uses_reset(&impl->uses);
    impl->uses.ready_after = end;
    return true;
}

bool hr_stream_cache_push_used(hr_stream_cache *self, hr_buffer_impl *impl) {
    hr_point end;
    return find_end(self, &impl->uses, &end) && push_until(self, impl, end);
}

// ---- Returning blocks to the heap. The caller holds both locks, and has settled the lease. ----

// No figure changes, and it cannot fail.
static void evict(hr_stream_cache *self, hr_buffer_impl **list) {
    hr_buffer_impl *impl = *list;
    hr_block *block = impl->block;
    *list = impl->next_cached;
    self->size -= block->size;
    if (impl->uses.ready_after.stream) {
        hr_hazard_add_spare(impl->pool, block, impl->hazard, impl->uses.ready_after);
        impl->hazard = NULL;
        impl->uses.ready_after.stream = NULL;
    }
    hr_buffer_remove_from_index(impl);
    hr_buffer_impl_recycle(impl);
    hr_heap_free(&block->region->arena->heap, block);
}

// The lists lose a block each in turn, so that sizes which are no longer used go in the end.
static void shrink_to(hr_stream_cache *self, uint64_t size) {
    while (self->size > size) {
        hr_buffer_impl **list = &self->lists[self->hand++ % HR_COUNT_OF(self->lists)];
        if (*list) evict(self, list);
    }
}

static void collect(hr_stream_cache *self, hr_buffer_impl **link) {
    while (*link) {
        hr_point *end = &(*link)->uses.ready_after;
        if (end->stream && !hr_point_has_ended(*end)) {
            evict(self, link);
            continue;
        }
        uint64_t size = end->stream ? (*link)->block->size : 0;
        HR_USAGES_EACH (usage, (*link)->pool) {
            usage->now.pending -= size;
            usage->now.idle += size;
        }
        end->stream = NULL;
        link = &(*link)->next_cached;
    }
}

void hr_stream_caches_collect(hr_space *space, const hr_pool *pool) {
    HR_LIST_EACH (hr_lease, lease, &space->leases, link) {
        if (pool && lease->pool != pool) continue;
        hr_stream_cache *each = cache_of(lease);
        lock(each);
        hr_lease_revoke(lease);
        for (size_t i = 0; i < HR_CLASS_COUNT; i++) collect(each, &each->lists[i]);
        unlock(each);
    }
}

// ---- Starting and stopping ----

static void after_fork_in_child(hr_fork_guard *guard) {
    hr_stream_cache *self = HR_CONTAINER_OF(guard, hr_stream_cache, guard);
    hr_pool *pool = self->lease.pool;
    if (pool && hr_pool_state_of(pool) == HR_POOL_ABANDONED) self->lease.pool = NULL;
}

static hr_stream_cache *create(hr_stream *stream) {
    hr_stream_cache *self = hr_calloc_aligned(sizeof *self);
    if (!self) return NULL;
    self->lease.lock = (hr_mutex){.level = HR_LEVEL_LEASE};
    self->stream = stream;
    hr_fork_guard guard = {
        .lock = &self->lease.lock, .rank = HR_LEVEL_LEASE, .in_child = after_fork_in_child};
    hr_device_guard(hr_device_of(stream), &self->guard, guard);
    hr_stream_set_cache(stream, self);
    return self;
}

static void stop(hr_stream_cache *self) {
    lock(self);
    hr_lease_end(&self->lease);
    shrink_to(self, 0);
    unlock(self);
    self->misses = 0;
}

bool hr_stream_caches_flush(hr_space *space, const hr_pool *pool) {
    bool had_any = false;
    HR_LIST_EACH (hr_lease, lease, &space->leases, link) {
        if (pool && lease->pool != pool) continue;
        stop(cache_of(lease));
        had_any = true;
    }
    return had_any;
}

// Cached blocks make placement depend on history, and not on the live buffers alone. That matters
// under a limit, unless threads that race for the pool have made it so anyway.
static bool may_start(const hr_pool *pool) {
    const hr_space *space = pool->space;
    return hr_stream_caches_are_allowed() && pool->state == HR_POOL_ACTIVE && pool->references &&
           (!hr_pool_has_limit(pool) || space->was_contended) && pool->idle_limit == HR_NO_LIMIT &&
           !space->has_sanitizer && !space->padding && !space->device->is_address_only;
}

static void share_capacity(hr_space *space) {
    uint64_t count = 0;
    for (hr_link *link = space->leases.next; link != &space->leases; link = link->next) count++;
    uint64_t capacity = hr_min(TOTAL_CAPACITY / hr_max(count, 1), MAX_CAPACITY);
    HR_LIST_EACH (hr_lease, lease, &space->leases, link) {
        hr_stream_cache *each = cache_of(lease);
        if (each->capacity == capacity) continue;
        lock(each);
        hr_lease_settle(lease);
        shrink_to(each, each->capacity = capacity);
        unlock(each);
    }
}

hr_stream_cache *hr_stream_cache_for(hr_pool *pool, hr_stream *stream) {
    hr_stream_cache *self = hr_stream_cache_of(stream);
    if (self && hr_stream_cache_serves(self, pool)) {
        return hr_stream_caches_are_allowed() ? self : NULL;
    }
    if (!may_start(pool) || (!self && !(self = create(stream)))) return NULL;
    if (++self->misses < HR_CACHE_WARM_UP) return NULL;
    if (self->lease.pool) stop(self);
    self->misses = 0;
    lock(self);
    hr_lease_begin(&self->lease, pool);
    unlock(self);
    share_capacity(pool->space);
    return self;
}

// ---- Allocating and releasing ----

static void unlock_and_update_peaks(hr_stream_cache *self) {
    unlock(self);
    hr_pool_update_peaks(self->lease.pool);
    hr_lease_add_surplus(&self->lease);
}

bool hr_stream_cache_prepare(hr_pool *pool) {
    if (hr_heap_reserve_spares(&pool->arenas[0].heap, 1) != HR_OK ||
        hr_buffer_impls_reserve(pool->space, 1, NULL) != HR_OK) {
        return false;
    }
    hr_buffer_impl *impl = pool->space->spare_impls;
    return impl->hazard || (impl->hazard = hr_hazard_create_spare(pool));
}

bool hr_stream_cache_allocate_locked(hr_stream_cache *self, uint64_t size, hr_buffer *out_buffer) {
    lock(self);
    const hr_buffer_impl *impl = self->lists[hr_class_of(size)];
    if (!impl) {
        unlock(self);
        return false;
    }
    hr_lease_extend(&self->lease, hr_change_to_allocate(size, impl->uses.ready_after.stream));
    hr_stream_cache_pop(self, size, out_buffer);
    unlock_and_update_peaks(self);
    return true;
}

hr_buffer hr_stream_cache_adopt(hr_stream_cache *self, hr_buffer_impl *impl) {
    impl->cache = self;
    lock(self);
    hr_lease_extend(&self->lease, hr_change_to_allocate(impl->size, false));
    hr_lease_charge(&self->lease, hr_change_to_allocate(impl->size, false));
    self->lease.allocations++;
    hr_lease_settle(&self->lease);
    unlock_and_update_peaks(self);
    return hr_buffer_publish(impl);
}

bool hr_stream_cache_release_locked(hr_buffer_impl *impl) {
    hr_stream_cache *self = impl->cache;
    if (!self || !hr_stream_cache_serves(self, impl->pool)) return false;
    uint64_t size = impl->block->size;
    hr_point end;
    lock(self);
    hr_lease_settle(&self->lease);
    if (!hr_stream_caches_are_allowed() || hr_buffer_impl_is_spent(impl) || size > self->capacity ||
        !find_end(self, &impl->uses, &end)) {
        unlock(self);
        return false;
    }
    shrink_to(self, self->capacity - size);
    hr_lease_extend(&self->lease, hr_change_to_release(impl->size, end.stream));
    push_until(self, impl, end);
    unlock_and_update_peaks(self);
    return true;
}
