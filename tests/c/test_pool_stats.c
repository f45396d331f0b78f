// Statistics, watchers and snapshots.
#include "pools.h"

static void assert_usage(hr_memory_usage actual, hr_memory_usage expected) {
    assert_int_equal(actual.requested, expected.requested);
    assert_int_equal(actual.allocated, expected.allocated);
    assert_int_equal(actual.pending, expected.pending);
    assert_int_equal(actual.idle, expected.idle);
    assert_int_equal(actual.reserved, expected.reserved);
}

TEST(bytes_pass_from_allocated_through_pending_to_idle) {
    hr_pool *pool = default_pool();
    hr_buffer buffer = take(NULL, 7 * MIB - 1);
    assert_usage(stats_of(pool).current, (hr_memory_usage){7 * MIB - 1, 7 * MIB, 0, MIB, 8 * MIB});
    assert_int_equal(stats_of(pool).peak.idle, MIB);
    gate *held = hold(NULL);
    fill(NULL, buffer, 1);
    drop(buffer);
    assert_usage(stats_of(pool).current, (hr_memory_usage){0, 0, 7 * MIB, MIB, 8 * MIB});
    gate_open(held);
    finish(NULL);
    hr_memory_stats stats = stats_of(pool);
    assert_usage(stats.current, (hr_memory_usage){0, 0, 0, 8 * MIB, 8 * MIB});
    assert_usage(stats.peak, (hr_memory_usage){7 * MIB - 1, 7 * MIB, 7 * MIB, 8 * MIB, 8 * MIB});
    assert_int_equal(stats.allocations, 1);
    assert_int_equal(stats.driver_calls, 2); // a range and a page
}

TEST(a_reset_changes_only_the_chosen_peaks) {
    hr_pool *pool = default_pool();
    hr_buffer kept = take(NULL, KIB);
    drop(take(NULL, 16 * MIB));
    assert_ok(hr_pool_trim(pool, 0, NULL));
    hr_memory_stats before = stats_of(pool);
    assert_ok(hr_pool_reset_peaks(pool, HR_PEAK_ALLOCATED));
    before.peak.allocated = KIB;
    assert_usage(stats_of(pool).peak, before.peak);
    assert_ok(hr_pool_reset_peaks(pool, HR_PEAK_ALL));
    assert_usage(stats_of(pool).peak, before.current);
    assert_usage(stats_of(pool).current, before.current);
    assert_int_equal(memory_stats().peak.allocated, 16 * MIB + KIB);
    assert_fails(hr_pool_reset_peaks(pool, 1 << 9), HR_ERROR_INVALID, "0x200");
    drop(kept);
}

TEST(a_devices_peak_is_that_of_the_sum_and_outlasts_its_pools) {
    hr_pool *pool;
    assert_ok(hr_pool_create(NULL, NULL, &pool));
    drop(take(NULL, 5 * KIB));
    DROP(take_from(pool, 4 * KIB), take(NULL, 2 * KIB));
    hr_pool_release(pool);
    hr_memory_stats stats = memory_stats();
    assert_int_equal(stats.peak.allocated, 6 * KIB);
    assert_int_equal(stats.allocations, 3);
    assert_int_equal(stats.current.reserved, 2 * MIB);
}

TEST(watchers_nest_and_overlap_whatever_is_reset) {
    hr_pool *pool = default_pool();
    hr_watcher *outer, *inner, *whole;
    drop(take(NULL, 9 * KIB));
    assert_ok(hr_watcher_create_for_pool(pool, &outer));
    drop(take(NULL, 5 * KIB));
    hr_buffer kept = take(NULL, KIB);
    assert_ok(hr_watcher_create_for_pool(pool, &inner));
    assert_ok(hr_watcher_create_for_device(NULL, &whole));
    drop(take(NULL, 2 * KIB));
    drop(take_from(new_pool(), 3 * KIB));
    assert_ok(hr_pool_reset_peaks(pool, HR_PEAK_ALL));
    assert_ok(hr_device_reset_peaks(NULL, HR_PEAK_ALL));
    assert_int_equal(hr_watcher_peak(outer).allocated, 5 * KIB);
    hr_watcher_release(outer);
    assert_int_equal(hr_watcher_peak(inner).allocated, 3 * KIB);
    assert_int_equal(hr_watcher_peak(whole).allocated, 4 * KIB);
    hr_watcher_release(inner);
    hr_watcher_release(whole);
    drop(kept);
}

TEST(a_snapshot_shows_each_reserved_byte_once_with_its_tag) {
    hr_buffer first = take_with((hr_buffer_desc){.tag = "first"}, 2 * MIB - 1);
    hr_buffer busy = take(NULL, 2 * MIB), trimmed = take(NULL, 14 * MIB),
              last = take(NULL, 6 * MIB);
    hr_address start = address_of(first);
    hold(NULL);
    fill(NULL, busy, 1);
    DROP(busy, trimmed);
    assert_ok(hr_pool_trim(default_pool(), 0, NULL));
    hr_snapshot *snapshot;
    assert_ok(hr_snapshot_create(default_pool(), &snapshot));
    DROP(first, last);

    const hr_block_info expected[] = {
        {start, 2 * MIB, 2 * MIB - 1, start, HR_BLOCK_LIVE, false, "first"},
        {start + 2 * MIB, 2 * MIB, 0, start, HR_BLOCK_PENDING, false, ""},
        {start + 4 * MIB, 4 * MIB, 0, start, HR_BLOCK_IDLE, false, ""},
        {start + 16 * MIB, 2 * MIB, 0, start, HR_BLOCK_IDLE, false, ""},
        {start + 18 * MIB, 6 * MIB, 6 * MIB, start, HR_BLOCK_LIVE, false, ""},
    };
    for (size_t i = 0; i < COUNT(expected); i++) {
        const hr_block_info *block = hr_snapshot_block(snapshot, i);
        assert_memory_equal(block, &expected[i], offsetof(hr_block_info, persistent) + 1);
        assert_string_equal(block->tag, expected[i].tag);
    }
    assert_null(hr_snapshot_block(snapshot, COUNT(expected)));
    hr_snapshot_release(snapshot);
}
