// What held the memory at one moment of a trace.
#include "base/common.h"

#include <headrace/replay.h>

static int by_origin(const void *a, const void *b) {
    const hr_holder *first = a, *second = b;
    int order = hr_compare(first->stack, second->stack);
    if (!order) order = hr_compare(first->tag, second->tag);
    return order ? order : hr_compare(first->block_size, second->block_size);
}

static int largest_first(const void *a, const void *b) {
    int order = hr_compare(((const hr_holder *)b)->bytes, ((const hr_holder *)a)->bytes);
    return order ? order : by_origin(a, b);
}

static bool is_held(const hr_trace_block *block, size_t event_count, bool with_released) {
    uint64_t end = with_released ? block->freed : hr_min(block->requested, block->freed);
    return block->allocated < event_count && end >= event_count;
}

static uint64_t find_reserved(const hr_trace *trace, size_t event_count) {
    uint64_t sum = 0;
    for (const hr_trace_event *event = trace->events; event_count-- > 0; event++) {
        if (event->kind == HR_TRACE_SEGMENT_ALLOCATE || event->kind == HR_TRACE_MAP) {
            sum += trace->ranges[event->subject].size;
        } else if (event->kind == HR_TRACE_SEGMENT_FREE || event->kind == HR_TRACE_UNMAP) {
            sum = hr_subtract_or_zero(sum, trace->ranges[event->subject].size);
        }
    }
    return sum;
}

hr_status hr_holdings_create(const hr_trace *trace, size_t event_count, bool with_released,
                             const hr_holdings **out_holdings) {
    HR_REQUIRE(trace);
    HR_REQUIRE(out_holdings);
    if (event_count > trace->event_count) {
        return HR_ERROR(HR_ERROR_INVALID, "the trace has %zu events, not %zu", trace->event_count,
                        event_count);
    }
    hr_holdings found = {.recorded_reserved_bytes = find_reserved(trace, event_count)};
    size_t count = 0;
    for (size_t i = 0; i < trace->block_count; i++) {
        count += is_held(&trace->blocks[i], event_count, with_released);
    }
    hr_holdings *holdings = malloc(sizeof *holdings + count * sizeof(hr_holder));
    if (!holdings) return HR_NO_HOST_MEMORY();
    hr_holder *holders = (hr_holder *)(holdings + 1);
    count = 0;
    for (size_t i = 0; i < trace->block_count; i++) {
        const hr_trace_block *block = &trace->blocks[i];
        if (!is_held(block, event_count, with_released)) continue;
        uint64_t block_size = block->stack || block->tag ? 0 : block->size;
        holders[count++] = (hr_holder){block->size, 1, block_size, block->stack, block->tag};
        found.live_bytes += block->size;
    }
    qsort(holders, count, sizeof *holders, by_origin);
    for (size_t i = 0; i < count; i++) {
        size_t groups = found.holder_count;
        if (groups && by_origin(&holders[groups - 1], &holders[i]) == 0) {
            holders[groups - 1].bytes += holders[i].bytes;
            holders[groups - 1].blocks++;
        } else {
            holders[found.holder_count++] = holders[i];
        }
    }
    qsort(holders, found.holder_count, sizeof *holders, largest_first);
    found.holders = holders;
    *holdings = found;
    *out_holdings = holdings;
    return HR_OK;
}

void hr_holdings_release(const hr_holdings *holdings) { free((void *)holdings); }
