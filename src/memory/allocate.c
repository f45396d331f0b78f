// Allocating buffers from a pool.
//
// A small buffer comes from its stream's cache if possible. Next, the fast path takes the best fit
// if it can be used as it is, with no call to the driver. Anything else takes the general path,
// where hr_pool_place finds the address. Both paths then make the buffer with the same steps:
// take_from_gap, make_impl, count and publish.
#include "memory/allocate.h"

#include "memory/lifecycle.h"
#include "memory/place.h"
#include "memory/sanitizer.h"
#include "memory/stream_cache.h"
#include "observe/checker.h"
#include "observe/observer.h"

static hr_arena *arena_for(hr_pool *pool, uint64_t size, unsigned flags) {
    return &pool->arenas[(size > HR_SMALL_SIZE ? HR_ARENA_LARGE : 0) |
                         (flags & HR_BUFFER_PERSISTENT ? HR_ARENA_PERSISTENT : 0)];
}

// The stream in whose order the memory is taken, or NULL for the host's.
static hr_stream *requester_for(const hr_pool *pool, hr_stream *stream, unsigned flags) {
    return flags & HR_BUFFER_HOST_ORDERED || pool->space->is_pinned ? NULL : stream;
}

// Makes a buffer of `block`, which is NULL for an empty one. The space has a spare impl.
HR_INLINE hr_buffer_impl *make_impl(hr_pool *pool, hr_block *block, uint64_t size,
                                    uint16_t red_zone) {
    hr_buffer_impl *impl = hr_buffer_impl_take(pool->space);
    impl->pool = pool;
    impl->block = block;
    impl->size = size;
    if (red_zone) impl->red_zone = red_zone;
    impl->address = block ? block->address : 0;
    if (block) block->buffer = impl;
    hr_buffer_add_to_index(impl);
    return impl;
}

// True if the caller must update the peaks.
HR_INLINE bool count_allocation(hr_pool *pool, uint64_t size, uint64_t block_size) {
    pool->live_buffers++;
    pool->counts.allocations++;
    bool exceeds = hr_usage_allocate(&pool->usage, size, block_size);
    return hr_usage_allocate(&pool->space->usage, size, block_size) || exceeds;
}

// Makes the handle valid. All but `impl` are only for observers.
HR_INLINE hr_buffer publish(hr_buffer_impl *impl, hr_stream *stream, unsigned flags,
                            size_t alignment, bool is_joined) {
    hr_buffer buffer = hr_buffer_publish(impl);
    HR_OBSERVE(HR_OBSERVED_ALLOCATE, .name = hr_buffer_tag(impl), .point = hr_stream_latest(stream),
               .pool = impl->pool, .access_count = 1,
               .accesses = &(hr_access){buffer, impl->address, impl->size, 0}, .flags = flags,
               .is_joined = is_joined, .alignment = alignment, .max_size = impl->max_size);
    return buffer;
}

// Takes the first `size` bytes of a gap, of which the program may touch `usable`. Their hazards
// have been cleared, which gave `ready_after`, and the heap has a spare.
HR_INLINE hr_block *take_from_gap(hr_pool *pool, hr_heap *heap, hr_block *gap, uint64_t size,
                                  uint64_t usable, hr_point ready_after) {
    hr_block *block = hr_heap_allocate(heap, gap, size);
    if (HR_UNLIKELY(pool->space->has_sanitizer)) {
        uint64_t touched = hr_min(usable + pool->space->padding, size);
        hr_sanitizer_unpoison(pool->space, block->address, touched, ready_after);
    }
    return block;
}

// The fast path. False, with nothing changed, unless the best fit is mapped and no work but the
// requester's own may still touch it. The buffer is to be `cache`'s, unless that is NULL. The
// caller holds the space's lock.
HR_INLINE bool take_best_fit(hr_arena *arena, hr_pool *pool, hr_stream *stream, uint64_t size,
                             unsigned flags, hr_stream_cache *cache, hr_buffer *out_buffer) {
    hr_heap *heap = &arena->heap;
    if (cache && !hr_stream_cache_prepare(pool)) cache = NULL;
    uint64_t block_size =
        cache ? hr_class_block_size(size) : hr_padded(size + pool->space->padding);
    hr_block *gap = hr_heap_best_fit(heap, block_size);
    if (!gap || !heap->spares || !pool->space->spare_impls ||
        hr_pool_state_of(pool) != HR_POOL_ACTIVE)
        return false;
    if (HR_UNLIKELY(pool->avoids_oversized) && hr_gap_is_oversized(gap, size)) return false;
    hr_range range = {gap->address, gap->address + block_size};
    if (range.end > gap->region->mapped_below && !hr_region_is_mapped(gap->region, range)) {
        return false;
    }
    hr_point ready_after = {0};
    if (!hr_list_is_empty(&gap->hazards)) {
        hr_stream *requester = requester_for(pool, stream, flags);
        if (!hr_hazards_are_own(gap, block_size, requester)) return false;
        ready_after = hr_hazards_clear(pool, gap, block_size, requester);
    }
    hr_block *block = take_from_gap(pool, heap, gap, block_size, size, ready_after);
    hr_buffer_impl *impl = make_impl(pool, block, size, 0);
    impl->uses.ready_after = ready_after;
    if (cache) {
        *out_buffer = hr_stream_cache_adopt(cache, impl);
        return true;
    }
    if (HR_UNLIKELY(count_allocation(pool, size, block_size))) hr_pool_raise_peaks(pool);
    *out_buffer = publish(impl, stream, flags, 0, false);
    return true;
}

// Takes the request's memory as one block. Once that has worked, nothing else can fail.
static hr_status take_block(const hr_request *request, size_t piece_count, uint64_t usable,
                            hr_block **out_block, hr_point *out_ready_after) {
    hr_block *gap;
    hr_address address;
    HR_TRY(hr_pool_place(request, &gap, &address));
    hr_heap *heap = &gap->region->arena->heap;
    HR_TRY(hr_buffer_impls_reserve(request->pool->space, piece_count, request->tag));
    HR_TRY(hr_heap_reserve_spares(heap, piece_count + 1));
    if (address > gap->address) {
        HR_TRY(hr_hazards_split(request->pool, gap, address));
        hr_hazards_move_to_lower(gap, hr_heap_split(heap, gap, address));
    }
    hr_point last = {0};
    if (request->region_size) {
        last = hr_hazards_last(gap, request->stream); // it may grow over any of them
        hr_list_remove(&gap->region->link);           // the region counts as new
        hr_list_insert_before(&request->arena->regions, &gap->region->link);
    }
    *out_ready_after = hr_hazards_clear(request->pool, gap, request->size, request->stream);
    if (last.stream) *out_ready_after = last;
    *out_block = take_from_gap(request->pool, heap, gap, request->size, usable, *out_ready_after);
    return HR_OK;
}

static hr_status allocate_locked(const hr_request *request, const hr_buffer_desc *desc,
                                 const size_t *sizes, size_t count, hr_buffer *out_buffers) {
    hr_pool *pool = request->pool;
    hr_block *rest = NULL;
    hr_point ready_after = {0};
    HR_TRY(hr_pool_require_unpaused(pool));
    uint64_t size = count == 1 ? sizes[0] : request->size;
    hr_status status = request->size || request->region_size
                           ? take_block(request, count, size, &rest, &ready_after)
                           : hr_buffer_impls_reserve(pool->space, count, request->tag);
    if (status == HR_ERROR_OUT_OF_MEMORY) hr_request_tell_refusal(request, desc, size);
    HR_TRY(status);
    bool is_joined = false; // to an earlier buffer, which took the alignment
    for (size_t i = 0; i < count; i++) {
        hr_block *block = sizes[i] || request->region_size ? rest : NULL;
        uint64_t needed = hr_padded_by(sizes[i] + request->red_zone, pool->space->padding);
        if (block && needed < rest->size) {
            block = hr_heap_cut(&rest->region->arena->heap, rest, needed);
        }
        hr_buffer_impl *impl = make_impl(pool, block, sizes[i], request->red_zone);
        count_allocation(pool, sizes[i], hr_buffer_block_size(impl));
        if (block) impl->uses.ready_after = ready_after;
        impl->uses.is_unordered = desc->flags & HR_BUFFER_UNORDERED;
        impl->is_resizable = desc->max_size;
        impl->max_size = desc->max_size;
        impl->has_tag = request->tag;
        if (request->tag) memcpy(impl->tag, request->tag, strlen(request->tag) + 1);
        out_buffers[i] =
            publish(impl, desc->stream, desc->flags, is_joined ? 0 : desc->alignment, is_joined);
        if (block) is_joined = true;
    }
    hr_pool_update_peaks(pool);
    if (!pool->has_initial_size && request->size)
        hr_cache_reserve_initial(pool, request->native_stream);
    return HR_OK;
}

static hr_status add_up(hr_request *request, const size_t *sizes, size_t count) {
    uint64_t padding = request->pool->space->padding;
    for (size_t i = 0; i < count; i++) {
        if (sizes[i] > hr_subtract_or_zero(HR_MAX_SIZE - request->size, padding)) {
            return HR_ERROR(HR_ERROR_OUT_OF_MEMORY,
                            "cannot allocate %zu bytes%s: no device has that much memory", sizes[i],
                            i ? " more" : "");
        }
        request->size += hr_padded_by(sizes[i], padding);
    }
    return HR_OK;
}

// For one buffer. If its block may not be enlarged, only what rounds it up serves as the red zone.
static void add_red_zone(hr_request *request, uint64_t size) {
    if (size == 0 || hr_this_thread.is_unobserved) return;
    size += request->pool->space->padding;
    if (size > HR_MAX_SIZE - HR_RED_ZONE_SIZE) return;
    if (hr_pool_adds_red_zones(request->pool)) request->size = hr_padded(size + HR_RED_ZONE_SIZE);
    request->red_zone = (uint16_t)hr_min(request->size - size, HR_RED_ZONE_SIZE);
}

// On failure the buffers are released.
static hr_status tell_capture(const hr_request *request, const hr_buffer_desc *desc,
                              const hr_buffer *buffers, size_t count) {
    hr_stream *stream = desc->stream;
    const hr_capture_ops *capture = hr_stream_capture(stream);
    hr_address_constraint constraint = request->stream ? HR_ADDRESS_FREE : HR_ADDRESS_FOR_HOST;
    if (count > 1 || request->alignment > HR_BUFFER_ALIGNMENT || desc->max_size)
        constraint = HR_ADDRESS_FIXED;
    hr_status status = HR_OK;
    for (size_t i = 0; capture && i < count && status == HR_OK; i++) {
        status = capture->adopt(stream, buffers[i], constraint);
    }
    for (size_t i = 0; i < count && status != HR_OK; i++) (void)hr_buffer_release(buffers[i]);
    return status;
}

// The general path. `desc` has been checked, and names its pool and its stream.
static HR_NOINLINE hr_status allocate(const hr_buffer_desc *desc, const size_t *sizes, size_t count,
                                      bool is_tentative, hr_buffer *out_buffers) {
    hr_pool *pool = desc->pool;
    hr_request request = {.pool = pool,
                          .alignment = hr_max(desc->alignment, HR_BUFFER_ALIGNMENT),
                          .tag = desc->tag && *desc->tag ? desc->tag : NULL,
                          .is_tentative = is_tentative};
    HR_TRY(add_up(&request, sizes, count));
    hr_device_finish_releases(pool->space->device);
    // A resizable buffer could grow over its red zone while a kernel is being watched.
    if (hr_is_checked() && count == 1 && !(desc->flags & HR_BUFFER_UNORDERED) && !desc->max_size) {
        add_red_zone(&request, sizes[0]);
    }
    request.arena = arena_for(pool, request.size, desc->flags);
    if (desc->max_size && pool->maps_pages) {
        // With few sizes of region, one that has been released is likely to suit the next buffer.
        request.arena = &pool->arenas[HR_ARENA_RESIZABLE];
        uint64_t most = ((uint64_t)1 << hr_log2_up(desc->max_size)) + pool->space->padding;
        request.region_size = hr_round_up(most, request.arena->page_size);
    }
    request.stream = requester_for(pool, desc->stream, desc->flags);
    if (pool->desc.allocate && hr_device_can(pool->space->device, HR_CAN_SHARE_STREAMS)) {
        HR_TRY(hr_stream_get_native(desc->stream, &request.native_stream));
    }
    HR_TRY(hr_space_enter(pool->space));
    hr_status status = allocate_locked(&request, desc, sizes, count, out_buffers);
    hr_pool_unlock(pool);
    return status == HR_OK ? tell_capture(&request, desc, out_buffers, count) : status;
}

hr_status hr_pool_allocate(const hr_buffer_desc *desc, size_t size, bool is_tentative,
                           hr_buffer *out_buffer) {
    return allocate(desc, &size, 1, is_tentative, out_buffer);
}

hr_status hr_pool_allocate_raw(hr_pool *pool, size_t size, const char *tag, bool may_wait,
                               hr_buffer *out_buffer) {
    hr_request request = {
        .pool = pool, .alignment = HR_BUFFER_ALIGNMENT, .tag = tag, .never_waits = !may_wait};
    hr_buffer_desc desc = {.flags = HR_BUFFER_HOST_ORDERED}; // its stream is only for observers
    HR_TRY(add_up(&request, &size, 1));
    HR_TRY(hr_default_stream(pool->space->device, &desc.stream));
    request.arena = arena_for(pool, request.size, 0);
    hr_device_finish_releases(pool->space->device);
    HR_TRY(hr_space_enter(pool->space));
    hr_status status =
        !tag && take_best_fit(request.arena, pool, desc.stream, size, desc.flags, NULL, out_buffer)
            ? HR_OK
            : allocate_locked(&request, &desc, &size, 1, out_buffer);
    hr_pool_unlock(pool);
    if (status == HR_OK) HR_TELL_CHECKER(HR_CHECKED_EXPOSE, HR_OF_BUFFER(*out_buffer));
    return status;
}

static HR_NOINLINE hr_status allocate_uncached(hr_pool *pool, hr_stream *stream, uint64_t size,
                                               unsigned flags, hr_buffer *out_buffer) {
    if (HR_LIKELY(size && size <= HR_MAX_SIZE) && !hr_stream_is_captured(stream) &&
        !hr_is_checked()) {
        HR_TRY(hr_space_enter(pool->space));
        hr_stream_cache *cache = size <= HR_MAX_CACHED_SIZE && !flags && !pool->space->is_pinned
                                     ? hr_stream_cache_for(pool, stream)
                                     : NULL;
        bool is_done = (cache && hr_stream_cache_allocate_locked(cache, size, out_buffer)) ||
                       take_best_fit(arena_for(pool, size, flags), pool, stream, size, flags, cache,
                                     out_buffer);
        hr_pool_unlock(pool);
        if (HR_LIKELY(is_done)) return HR_OK;
    }
    return hr_pool_allocate(&(hr_buffer_desc){.pool = pool, .stream = stream, .flags = flags}, size,
                            false, out_buffer);
}

// For one buffer that asks for nothing but its class and order.
HR_INLINE hr_status allocate_plain(hr_pool *pool, hr_stream *stream, uint64_t size, unsigned flags,
                                   hr_buffer *out_buffer) {
    if (!flags && hr_stream_cache_allocate(pool, stream, size, out_buffer)) return HR_OK;
    return allocate_uncached(pool, stream, size, flags, out_buffer);
}

hr_status hr_buffer_allocate(hr_stream *stream, size_t size, hr_buffer *out_buffer) {
    HR_REQUIRE(out_buffer);
    HR_TRY(hr_stream_resolve(&stream, NULL));
    hr_pool *pool;
    HR_TRY(hr_pool_resolve(hr_device_of(stream), &pool));
    return allocate_plain(pool, stream, size, 0, out_buffer);
}

hr_status hr_buffer_allocate_with(const hr_buffer_desc *desc, size_t size, hr_buffer *out_buffer) {
    HR_REQUIRE(out_buffer);
    return hr_buffer_allocate_contiguous(desc, &size, 1, out_buffer);
}

static hr_status check_resizable(const hr_buffer_desc *desc, const size_t *sizes, size_t count) {
    if (count != 1) return HR_ERROR(HR_ERROR_INVALID, "contiguous buffers cannot be resizable");
    if (desc->alignment > HR_BUFFER_ALIGNMENT) {
        return HR_ERROR(HR_ERROR_INVALID, "a resizable buffer is aligned to %d bytes, not %zu",
                        HR_BUFFER_ALIGNMENT, desc->alignment);
    }
    if (desc->pool->space->is_pinned) {
        return HR_ERROR(HR_ERROR_UNSUPPORTED, "a pinned buffer cannot be resizable");
    }
    if (desc->max_size > HR_MAX_SIZE) {
        return HR_ERROR(HR_ERROR_INVALID, "a maximum size of %zu bytes is more than any device has",
                        desc->max_size);
    }
    if (sizes[0] <= desc->max_size) return HR_OK;
    return HR_ERROR(HR_ERROR_INVALID, "%zu bytes exceed the buffer's maximum size of %zu", sizes[0],
                    desc->max_size);
}

hr_status hr_buffer_allocate_contiguous(const hr_buffer_desc *desc, const size_t *sizes,
                                        size_t count, hr_buffer *out_buffers) {
    HR_REQUIRE(desc);
    if (count) {
        HR_REQUIRE(sizes);
        HR_REQUIRE(out_buffers);
    }
    hr_buffer_desc wanted;
    HR_TRY(hr_struct_read(&wanted, sizeof wanted, desc, "hr_buffer_desc"));
    if (wanted.flags &
        ~(unsigned)(HR_BUFFER_HOST_ORDERED | HR_BUFFER_PERSISTENT | HR_BUFFER_UNORDERED)) {
        return HR_ERROR(HR_ERROR_INVALID, "unknown buffer flags: %#x", wanted.flags);
    }
    if (wanted.alignment & (wanted.alignment - 1) || wanted.alignment > HR_MAX_SIZE) {
        return HR_ERROR(HR_ERROR_INVALID, "the alignment %zu is %s", wanted.alignment,
                        wanted.alignment > HR_MAX_SIZE ? "too large" : "not a power of two");
    }
    HR_TRY(hr_stream_resolve(&wanted.stream, wanted.pool ? wanted.pool->space->device : NULL));
    if (!wanted.pool) HR_TRY(hr_pool_resolve(hr_device_of(wanted.stream), &wanted.pool));
    if (wanted.max_size) HR_TRY(check_resizable(&wanted, sizes, count));

    bool is_plain = count == 1 && !wanted.max_size && !(wanted.tag && *wanted.tag) &&
                    wanted.alignment <= HR_BUFFER_ALIGNMENT &&
                    !(wanted.flags & HR_BUFFER_UNORDERED);
    if (is_plain) {
        return allocate_plain(wanted.pool, wanted.stream, sizes[0], wanted.flags, out_buffers);
    }
    return allocate(&wanted, sizes, count, false, out_buffers);
}
