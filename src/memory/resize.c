// Resizing buffers.
//
// Where pages can be mapped, a resizable buffer is the first block of a region of its own. It grows
// into the gap behind it, and shrinks by releasing its tail into that gap, with a hazard like any
// released memory. Elsewhere it is an ordinary block with room to spare, and moves when that is
// used up.
//
// Invariant: whoever uses the buffer follows the hazards behind it, as far as their bytes conflict.
// They are its own earlier uses, or else its `ready_after` covers them. So growing adds no wait,
// except on a device that has padding.
#include "memory/allocate.h"
#include "memory/hold.h"
#include "memory/place.h"
#include "memory/sanitizer.h"
#include "observe/checker.h"
#include "stream/submit.h"

// A buffer that moves gets this fraction more than it needs, so that it is copied only a few times
// its final size in all.
enum { SPARE_DIVISOR = 4 };

static uint64_t with_spare(const hr_buffer_impl *impl, uint64_t size) {
    return impl->pool->maps_pages ? size : hr_min(size + size / SPARE_DIVISOR, impl->max_size);
}

static bool is_outgrown(const hr_buffer_impl *impl, uint64_t size) {
    return hr_padded_by(size, impl->space->padding) > hr_buffer_block_size(impl);
}

static hr_buffer handle_of(const hr_buffer_impl *impl) { return (hr_buffer){impl->last_id}; }

// What the buffer was allocated with.
static hr_buffer_desc desc_of(const hr_buffer_impl *impl, hr_stream *stream) {
    const hr_arena *arena = impl->block ? impl->block->region->arena : impl->pool->arenas;
    bool is_persistent = (arena - impl->pool->arenas) & HR_ARENA_PERSISTENT;
    return (hr_buffer_desc){.pool = impl->pool,
                            .stream = stream,
                            .flags = (is_persistent ? HR_BUFFER_PERSISTENT : 0) |
                                     (impl->uses.is_unordered ? HR_BUFFER_UNORDERED : 0),
                            .tag = hr_buffer_tag(impl),
                            .max_size = impl->max_size};
}

// ---- With the space's lock held ----

static void tell_release(const hr_buffer_impl *impl, hr_points ends, bool is_resize) {
    HR_OBSERVE(
        HR_OBSERVED_RELEASE, .name = hr_buffer_tag(impl), .pool = impl->pool, .access_count = 1,
        .accesses = &(hr_access){handle_of(impl), impl->address, impl->size, 0}, .ends = ends.items,
        .end_count = ends.count, .max_size = impl->max_size, .is_resize = is_resize);
}

// The last step of each resize. The buffer's block is large enough, and was until now `former`'s.
static void set_size(hr_buffer_impl *impl, hr_stream *stream, uint64_t size, hr_buffer former) {
    hr_pool *pool = impl->pool;
    if (size > impl->size && pool->space->has_sanitizer) {
        hr_memory_mark(impl->address + impl->size, impl->address + size + pool->space->padding,
                       HR_MARK_DEFINED);
    }
    HR_USAGES_EACH (usage, pool) usage->now.requested += size - impl->size;
    hr_pool_update_peaks(pool);
    impl->size = size;
    hr_access accesses[] = {{handle_of(impl), impl->address, size, 0}, {.buffer = former}};
    HR_OBSERVE(HR_OBSERVED_ALLOCATE, .name = hr_buffer_tag(impl), .point = hr_stream_latest(stream),
               .pool = pool, .access_count = 1, .accesses = accesses,
               .flags = desc_of(impl, stream).flags, .max_size = impl->max_size, .is_resize = true);
    HR_TELL_CHECKER(HR_CHECKED_RESIZE, .access_count = 2, .accesses = accesses);
}

// Makes sure that release_block cannot fail, and lists the buffer's ends for it.
static hr_status prepare_release(hr_buffer_impl *impl) {
    HR_TRY(hr_hazards_reserve_spare(impl->pool));
    return hr_buffer_list_ends(impl);
}

// For memory that is no longer the buffer's. It is not trimmed, since that may drop the lock.
static void release_block(hr_buffer_impl *impl, hr_block *block) {
    hr_pool *pool = impl->pool;
    bool is_pending = impl->ends.count;
    if (is_pending) {
        (void)hr_hazard_add(pool, block, &impl->ends);
    } else if (pool->space->has_sanitizer) {
        hr_sanitizer_poison(pool, hr_block_range(block));
    }
    HR_USAGES_EACH (usage, pool) hr_usage_release(usage, 0, block->size, is_pending);
    hr_heap_free(&block->region->arena->heap, block);
}

static hr_status shrink_block(hr_buffer_impl *impl, hr_stream *stream, uint64_t size,
                              uint64_t kept) {
    hr_block *tail = impl->block;
    hr_heap *heap = &tail->region->arena->heap;
    HR_TRY(hr_heap_reserve_spares(heap, 1));
    HR_TRY(prepare_release(impl));
    tell_release(impl, impl->ends, true);
    impl->block = hr_heap_cut(heap, tail, kept);
    impl->block->buffer = impl;
    hr_range released = hr_block_range(tail);
    release_block(impl, tail);
    set_size(impl, stream, size, handle_of(impl));
    if (hr_pool_exceeds_idle_limit(impl->pool)) {
        hr_cache_trim_after_release(impl->pool, tail, released);
    }
    return HR_OK;
}

static hr_status extend_block(hr_buffer_impl *impl, hr_stream *stream, uint64_t added) {
    hr_pool *pool = impl->pool;
    hr_block *block = impl->block, *gap;
    hr_request request = {.pool = pool,
                          .arena = block->region->arena,
                          .stream = stream,
                          .size = added,
                          .alignment = HR_BUFFER_ALIGNMENT,
                          .tag = hr_buffer_tag(impl),
                          .extended = block};
    hr_status status = hr_pool_place(&request, &gap, &(hr_address){0});
    if (status == HR_ERROR_OUT_OF_MEMORY) {
        hr_request_tell_refusal(&request, &(hr_buffer_desc){.stream = stream},
                                hr_round_up(added, request.arena->page_size));
    }
    HR_TRY(status);
    hr_heap *heap = &request.arena->heap;
    HR_TRY(hr_heap_reserve_spares(heap, 1));
    hr_hazards_clear(pool, gap, added, stream);
    hr_heap_discard(heap, hr_heap_allocate(heap, gap, added));
    block->size += added;
    HR_USAGES_EACH (usage, pool) hr_usage_allocate(usage, 0, added);
    return HR_OK;
}

static hr_status resize_in_place(hr_buffer_impl *impl, hr_stream *stream, uint64_t size) {
    uint64_t block_size = hr_buffer_block_size(impl);
    uint64_t kept = hr_padded_by(with_spare(impl, size), impl->space->padding);
    if (!impl->pool->maps_pages) kept = hr_max(kept, HR_BUFFER_ALIGNMENT);
    if (size < impl->size && kept < block_size) return shrink_block(impl, stream, size, kept);
    if (is_outgrown(impl, size)) HR_TRY(extend_block(impl, stream, kept - block_size));
    tell_release(impl, (hr_points){0}, true);
    set_size(impl, stream, size, handle_of(impl));
    return HR_OK;
}

// The buffer releases its block, and takes that of `target`, which ceases to exist.
static hr_status take_over(hr_buffer_impl *impl, hr_buffer_impl *target, hr_stream *stream,
                           uint64_t size) {
    hr_pool *pool = impl->pool;
    hr_buffer former = handle_of(target);
    HR_TRY(prepare_release(impl));
    HR_TELL_CHECKER(HR_CHECKED_MOVE, .access_count = 2,
                    .accesses = ((hr_access[]){{.buffer = handle_of(impl)}, {.buffer = former}}));
    HR_TELL_CHECKER(HR_CHECKED_RELEASE, HR_OF_BUFFER(handle_of(impl)));
    tell_release(impl, impl->ends, false);
    hr_buffer_remove_from_index(impl);
    if (impl->block) release_block(impl, impl->block);
    HR_USAGES_EACH (usage, pool) usage->now.requested -= impl->size;
    pool->live_buffers--;

    tell_release(target, (hr_points){0}, true);
    hr_buffer_remove_from_index(target);
    hr_uses_reset(&impl->uses);
    hr_uses spare = impl->uses;
    impl->uses = target->uses;
    target->uses = spare;
    impl->block = target->block;
    impl->block->buffer = impl;
    impl->address = target->address;
    impl->size = target->size;
    hr_buffer_add_to_index(impl);
    target->references = 0;
    atomic_store_explicit(&target->id, 0, memory_order_relaxed);
    hr_buffer_impl_recycle(target);
    set_size(impl, stream, size, former);
    return HR_OK;
}

// ---- Moving ----

// It is the library's own step, so observers are not told of it.
static hr_status queue_copy(hr_stream *stream, hr_buffer_impl *to, hr_buffer_impl *from) {
    hr_device *device = from->space->device;
    if (from->size == 0 || device->is_address_only) return HR_OK;
    hr_access accesses[] = {{handle_of(to), to->address, from->size, HR_ACCESS_WRITE},
                            {handle_of(from), from->address, from->size, HR_ACCESS_READ}};
    hr_operation operation = {.command = {.kind = HR_COMMAND_COPY,
                                          .as.copy = {to->address, from->address, device->handle,
                                                      device->handle, from->size}},
                              .access_count = HR_COUNT_OF(accesses),
                              .accesses = accesses,
                              .uses = (hr_uses *[]){&to->uses, &from->uses}};
    return hr_stream_submit(stream, &operation);
}

static hr_status move(hr_buffer_impl *impl, hr_stream *stream, uint64_t size) {
    hr_buffer_desc desc = desc_of(impl, stream);
    uint64_t roomy = with_spare(impl, size);
    hr_buffer target;
    hr_status status = hr_pool_allocate(&desc, roomy, roomy > size, &target);
    if (status == HR_ERROR_OUT_OF_MEMORY && roomy > size) {
        status = hr_pool_allocate(&desc, size, false, &target);
    }
    HR_TRY(hr_explain(status, "cannot move a buffer of %" PRIu64 " bytes to a larger block",
                      impl->size));
    status = queue_copy(stream, hr_buffer_impl_of(target), impl);
    if (status == HR_OK && (status = hr_space_enter(impl->space)) == HR_OK) {
        status = take_over(impl, hr_buffer_impl_of(target), stream, size);
        hr_pool_unlock(impl->pool);
    }
    if (status != HR_OK) (void)hr_buffer_release(target);
    return status;
}

// ---- The public call ----

static hr_status check_size(const hr_buffer_impl *impl, uint64_t size) {
    if (!impl->max_size) {
        return HR_ERROR(HR_ERROR_INVALID,
                        "the buffer cannot be resized, since it was given no maximum size");
    }
    if (size <= impl->max_size) return HR_OK;
    return HR_ERROR(HR_ERROR_INVALID,
                    "%" PRIu64 " bytes exceed the buffer's maximum size of %" PRIu64, size,
                    impl->max_size);
}

// The caller holds the space's lock.
static hr_status check_state(const hr_buffer_impl *impl, uint64_t size, bool moves) {
    HR_TRY(hr_pool_require_unpaused(impl->pool));
    if (!impl->loans || (size >= impl->size && !moves)) return HR_OK;
    return HR_ERROR(HR_ERROR_STATE, "the buffer cannot %s while another library shares its memory",
                    moves ? "move to a larger block" : "shrink");
}

// Work that is queued may overwrite the padding, which is about to be the buffer's. So a write
// of that padding is queued which counts as an update of the whole buffer, for later work to
// follow.
static hr_status follow_writers_of_padding(hr_stream *stream, hr_buffer_impl *impl) {
    uint64_t padding = impl->space->padding;
    if (!padding || !impl->size || impl->space->device->is_address_only) return HR_OK;
    hr_access all = {handle_of(impl), impl->address, impl->size + padding,
                     HR_ACCESS_READ | HR_ACCESS_WRITE};
    hr_command fill = {.kind = HR_COMMAND_FILL,
                       .as.fill = {impl->address + impl->size, padding, 0}};
    return hr_stream_submit(stream, &(hr_operation){.command = fill,
                                                    .access_count = 1,
                                                    .accesses = &all,
                                                    .uses = (hr_uses *[]){&impl->uses}});
}

static hr_status resize(hr_stream *stream, hr_buffer buffer, size_t size) {
    hr_buffer_impl *impl;
    HR_TRY(hr_buffer_lock(buffer, &impl));
    bool moves = !impl->pool->maps_pages && is_outgrown(impl, size);
    hr_status status = check_state(impl, size, moves);
    if (status == HR_OK && !moves && size != impl->size)
        status = resize_in_place(impl, stream, size);
    hr_pool_unlock(impl->pool);
    return status == HR_OK && moves ? move(impl, stream, size) : status;
}

hr_status hr_buffer_resize(hr_stream *stream, hr_buffer buffer, size_t size) {
    hr_buffer_impl *impl;
    HR_TRY(hr_buffer_resolve(buffer, &impl));
    HR_TRY(check_size(impl, size));
    HR_TRY(hr_stream_resolve(&stream, impl->space->device));
    HR_TRY(hr_stream_require_live(stream, "resize a buffer on"));
    hr_device_finish_releases(impl->space->device);
    HR_TRY(hr_buffer_begin_resize(impl));
    hr_status status = hr_pool_require_unpaused(impl->pool);
    if (status == HR_OK && size > impl->size) status = follow_writers_of_padding(stream, impl);
    if (status == HR_OK) status = resize(stream, buffer, size);
    hr_buffer_end_resize(impl);
    return status;
}
