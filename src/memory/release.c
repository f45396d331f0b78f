// Releasing buffers.
#include "device/checker.h"
#include "device/observer.h"
#include "device/retire.h"
#include "memory/buffer.h"
#include "memory/cache.h"
#include "memory/marks.h"

// Only a release that clears a page looks through the cache. Otherwise each one would, for as long
// as the gaps between live buffers alone exceed the idle limit.
static HR_NOINLINE void shed_if_cleared(hr_pool *pool, const hr_block *gap, hr_range released) {
    hr_range cleared = hr_range_within(hr_region_pages_around(gap->region, released),
                                       hr_region_pages_inside(gap->region, hr_block_range(gap)));
    // Some drivers forbid every call from a host function.
    if (hr_range_size(cleared) == 0 || hr_this_thread.inside.stream) return;
    hr_cache_shed(pool);
    hr_segments_return(pool->space);
}

// Returns a dead buffer's memory to its pool, and unlocks it.
HR_INLINE void unbind_and_unlock(hr_buffer_record *record, hr_buffer buffer,
                                 hr_points pending_until) {
    hr_pool *pool = record->pool;
    hr_block *block = record->block;
    uint64_t size = record->size;
    bool is_pending = pending_until.count;
    HR_OBSERVE(HR_OBSERVED_RELEASE, .name = hr_record_tag(record), .pool = pool, .access_count = 1,
               .accesses = &(hr_access){buffer, record->address, size, 0},
               .ends = pending_until.items, .end_count = pending_until.count);
    if (HR_UNLIKELY(hr_pool_state_of(pool) == HR_POOL_VACATED)) {
        pool->vacated.requested -= size;
        pool->vacated.allocated -= hr_padded(size);
    } else {
        hr_ledger_release(&pool->ledger, size, hr_padded(size), is_pending);
        hr_ledger_release(&pool->space->ledger, size, hr_padded(size), is_pending);
    }
    hr_range range = {record->address, record->address + size};
    hr_record_recycle(record);
    if (block) {
        if (HR_UNLIKELY(pool->space->is_marked) && !is_pending)
            hr_marks_forbid(pool, hr_block_range(block));
        hr_heap_give(&block->region->arena->heap, block);
        if (HR_UNLIKELY(pool->ledger.now.idle + pool->ledger.now.pending > pool->idle_limit)) {
            shed_if_cleared(pool, block, range);
        }
    }
    pool->live_buffers--;
    if (HR_UNLIKELY(hr_pool_is_unused(pool))) {
        hr_pool_unlock_and_retire(pool);
    } else {
        hr_pool_unlock(pool);
    }
}

// With one queue on the device, only a later stream could want the fence, and it can record one.
static bool needs_fence(const hr_buffer_record *record, hr_point end) {
    // Some drivers forbid every call from a host function.
    if (hr_this_thread.inside.stream) return false;
    return !record->pool || record->space->is_pinned || end.stream->device->open_queues > 1;
}

// Leaves in `record->ends` the points that have yet to end. If there is no room to note one, or
// `must_wait`, it waits for it instead. False if it could not do that either.
static bool find_ends(hr_buffer_record *record, bool must_wait) {
    hr_points *ends = &record->ends;
    ends->count = 0;
    hr_point end = record->uses.birth;
    for (hr_use *use = &record->uses.first;; use = use->next) {
        if (end.stream && !hr_point_has_ended(end)) {
            if (needs_fence(record, end)) (void)hr_point_mark(end); // a poll would try again
            hr_status status = must_wait ? HR_ERROR_STATE : hr_points_add(ends, end);
            if (status != HR_OK && hr_point_wait(end, HR_FOREVER) != HR_OK) return false;
        }
        if (!use || !use->stream) return true;
        end = hr_use_end(use);
    }
}

// The same where that takes no other lock: for a buffer of one stream, which needs no fence.
static bool find_ends_at_once(hr_buffer_record *record) {
    const hr_uses *uses = &record->uses;
    hr_point end = {uses->first.stream, uses->first.number};
    if (!end.stream || uses->second.stream || end.number & HR_USE_OPEN || !record->ends.capacity ||
        (needs_fence(record, end) && !hr_device_can(end.stream->device, HR_CAN_COUNT_WORK)))
        return false;
    if (uses->birth.stream && (uses->birth.stream != end.stream || uses->birth.number > end.number))
        return false;
    record->ends.items[0] = end;
    record->ends.count = !hr_point_has_ended(end);
    return true;
}

static void resume_release(void *record);

// Memory that work may still touch must not be reused, so the release is left for later.
static void postpone(hr_buffer_record *record) {
    hr_retire_later(record->space->device, resume_release, record);
}

// The handle is dead, so the record is this thread's alone until it is recycled.
static HR_NOINLINE void release_used(hr_buffer_record *record, hr_buffer buffer) {
    hr_space *space = record->space;
    if (hr_is_checked() || !find_ends_at_once(record)) {
        hr_mutex_unlock(&space->lock);
        if (!find_ends(record, false)) {
            postpone(record);
            return;
        }
        HR_TELL_CHECKER(releases, buffer, record);
        hr_mutex_lock(&space->lock);
    }
    bool is_pending = record->block && record->ends.count && record->pool->state < HR_POOL_AT_REST;
    hr_points ends = record->ends; // which the hazard takes over
    if (is_pending && hr_hazard_add(record->pool, record->block, &record->ends) != HR_OK) {
        hr_mutex_unlock(&space->lock);
        if (!find_ends(record, true)) {
            postpone(record);
            return;
        }
        hr_mutex_lock(&space->lock);
        is_pending = false;
    }
    hr_uses_reset(&record->uses);
    unbind_and_unlock(record, buffer, is_pending ? ends : (hr_points){0});
}

static HR_NOINLINE void release_wrapped(hr_buffer_record *record) {
    hr_space *space = record->space;
    hr_release_function release = record->release;
    void *user = record->user;
    hr_points ends = {0};
    hr_mutex_unlock(&space->lock);
    if (release) {
        if (!find_ends(record, false)) {
            postpone(record);
            return;
        }
        ends = record->ends;
        record->ends = (hr_points){0};
    }
    hr_uses_reset(&record->uses);
    hr_mutex_lock(&space->lock);
    space->wrapped_buffers--;
    hr_record_recycle(record);
    hr_mutex_unlock(&space->lock);
    if (release) hr_retire_after(space->device, ends, release, user);
}

static void resume_release(void *record) {
    hr_buffer_record *dead = record;
    hr_mutex_lock(&dead->space->lock);
    if (dead->pool) {
        release_used(dead, (hr_buffer){dead->last_id});
    } else {
        release_wrapped(dead);
    }
}

bool hr_buffer_set_watch(hr_buffer buffer, hr_buffer_watch *watch) {
    hr_buffer_record *record = hr_record_at(buffer);
    hr_mutex_lock(&record->space->lock);
    bool is_shared = hr_record_is(record, buffer) && record->references > 1;
    if (is_shared) record->watch = watch;
    hr_mutex_unlock(&record->space->lock);
    return is_shared;
}

static HR_NOINLINE void end_watch(hr_buffer_record *record) {
    hr_buffer_watch *watch = record->watch;
    record->watch = NULL;
    watch->next = *watch->list;
    while (!atomic_compare_exchange_weak(watch->list, &watch->next, watch)) {
    }
}

hr_status hr_buffer_release(hr_buffer buffer) {
    hr_buffer_record *record;
    HR_TRY(hr_buffer_lock(buffer, &record));
    hr_space *space = record->space;
    if (HR_UNLIKELY(--record->references > 0)) {
        if (record->references == 1 && record->watch) end_watch(record);
        hr_mutex_unlock(&space->lock);
        return HR_OK;
    }
    atomic_store_explicit(&record->id, 0, memory_order_relaxed);
    if (HR_UNLIKELY(space->is_indexed) && record->block) {
        hr_tree_remove(&space->index, &record->in_index);
    }
    if (HR_UNLIKELY(!record->pool)) {
        HR_TELL_CHECKER(releases, buffer, record);
        release_wrapped(record);
    } else if (!hr_uses_are_none(&record->uses)) {
        release_used(record, buffer);
    } else {
        unbind_and_unlock(record, buffer, (hr_points){0});
    }
    return HR_OK;
}
