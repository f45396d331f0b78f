// Checking a pool's invariants.
#include "memory/buffer.h"
#include "memory/cache.h"
#include "memory/stream_cache.h"

#define EXPECT(condition) \
    do { \
        if (!(condition)) return HR_ERROR(HR_ERROR_STATE, "untrue: %s", #condition); \
    } while (0)

// What the blocks add up to.
typedef struct totals {
    hr_memory_usage usage;
    uint64_t buffers, gaps, hazards;
} totals;

static hr_status verify_gap(hr_block *gap, totals *sums) {
    EXPECT(!hr_block_is_gap(hr_block_after(gap)));
    EXPECT(gap->bin == hr_heap_bin_of(gap->size));
    hr_address clear_from = gap->address;
    HR_LIST_EACH (hr_hazard, hazard, &gap->hazards, in_gap) {
        EXPECT(clear_from <= hazard->start && hazard->start < hazard->end);
        EXPECT(hazard->end <= hr_block_end(gap) && hazard->points.count > 0);
        EXPECT(hr_region_is_mapped(gap->region, (hr_range){hazard->start, hazard->end}));
        clear_from = hazard->end;
        sums->usage.pending += hazard->end - hazard->start;
        sums->hazards++;
    }
    sums->gaps++;
    return HR_OK;
}

static hr_status verify_buffer(const hr_pool *pool, hr_block *block, totals *sums) {
    const hr_buffer_impl *impl = block->buffer;
    EXPECT(impl->block == block && impl->pool == pool && impl->address == block->address);
    uint64_t needed = hr_padded_by(impl->size + impl->red_zone, pool->space->padding);
    bool may_have_more = impl->cache || (impl->max_size && !pool->maps_pages);
    EXPECT(block->size == needed || (block->size > needed && may_have_more));
    EXPECT(hr_list_is_empty(&block->hazards));
    EXPECT(!hr_arena_is_resizable(block->region->arena) ||
           (impl->max_size && hr_block_before(block) == &block->region->edge));
    EXPECT(pool->state == HR_POOL_UNMAPPED || block->size == 0 ||
           hr_region_is_mapped(block->region, hr_block_range(block)));
    sums->usage.requested += impl->size;
    sums->usage.allocated += hr_buffer_allocated_size(impl);
    sums->buffers++;
    return HR_OK;
}

static hr_status verify_region(const hr_pool *pool, hr_region *region, totals *sums) {
    hr_address address = region->range.start;
    HR_BLOCKS_EACH (block, region) {
        EXPECT(block->address == address && address % HR_BUFFER_ALIGNMENT == 0);
        EXPECT(block->region == region);
        EXPECT(block->size > 0 || (!hr_block_is_gap(block) && block->buffer->max_size));
        HR_TRY(hr_block_is_gap(block) ? verify_gap(block, sums) : verify_buffer(pool, block, sums));
        address = hr_block_end(block);
    }
    EXPECT(address == region->range.end);
    EXPECT(region->mapped_size == hr_region_count_mapped(region, region->range));
    EXPECT(region->mapped_below == hr_region_find_run(region, region->range, false).start);
    sums->usage.reserved += region->mapped_size;
    return HR_OK;
}

// Subtracts the gaps that a search can reach from the totals.
static hr_status verify_bins(const hr_heap *heap, totals *sums) {
    const hr_block *previous = NULL;
    for (hr_block *gap = hr_heap_best_fit(heap, 0); gap; gap = hr_heap_next_larger(heap, gap)) {
        EXPECT(!previous || previous->size < gap->size ||
               (previous->size == gap->size && previous->address < gap->address));
        previous = gap;
        sums->gaps--;
    }
    EXPECT(previous == hr_heap_largest(heap));
    return HR_OK;
}

static hr_status verify_usage(hr_pool *pool, const totals *sums) {
    const hr_memory_usage *now = &pool->usage.now;
    EXPECT(now->requested + pool->unmapped.requested == sums->usage.requested);
    EXPECT(now->allocated + pool->unmapped.allocated == sums->usage.allocated);
    EXPECT(now->pending == sums->usage.pending && now->reserved == sums->usage.reserved);
    EXPECT(now->reserved == now->allocated + now->pending + now->idle);
    EXPECT(now->idle <= now->reserved && now->reserved <= pool->limit);
    EXPECT(pool->space->usage.now.reserved <= pool->space->limit);
    EXPECT(!memcmp(&pool->usage.leased, &(hr_memory_usage){0}, sizeof(hr_memory_usage)));
    EXPECT(pool->state != HR_POOL_UNMAPPED || now->reserved == 0);
    EXPECT(sums->buffers <= pool->live_buffers); // empty buffers have no block

    hr_memory_usage all = pool->space->usage.now;
    HR_LIST_EACH (hr_pool, each, &pool->space->pools, link) {
        all.requested -= each->usage.now.requested;
        all.allocated -= each->usage.now.allocated;
        all.pending -= each->usage.now.pending;
        all.idle -= each->usage.now.idle;
        all.reserved -= each->usage.now.reserved;
    }
    EXPECT(!all.requested && !all.allocated && !all.pending && !all.idle && !all.reserved);
    return HR_OK;
}

static hr_status verify(hr_pool *pool) {
    EXPECT(hr_list_is_empty(&pool->space->deferred_segments));
    totals sums = {0};
    HR_ARENAS_EACH (arena, pool) {
        HR_LIST_EACH (hr_region, region, &arena->regions, link) {
            HR_TRY(verify_region(pool, region, &sums));
        }
        HR_TRY(verify_bins(&arena->heap, &sums));
        EXPECT(sums.gaps == 0);
    }
    for (hr_link *link = pool->hazards.next; link != &pool->hazards; link = link->next) {
        sums.hazards--;
    }
    EXPECT(sums.hazards == 0);
    return verify_usage(pool, &sums);
}

hr_status hr_pool_verify(hr_pool *pool) {
    HR_REQUIRE(pool);
    HR_TRY(hr_device_check_process(pool->space->device));
    HR_TRY(hr_space_enter(pool->space));
    hr_stream_caches_flush(pool->space, pool);
    hr_status status = verify(pool);
    hr_pool_unlock(pool);
    return hr_explain(status, "the pool '%s' is corrupt", pool->desc.name);
}
