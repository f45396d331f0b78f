// Pools on one stream: where blocks go, how much is held, and what running out says.
#include "pools.h"

#include <sys/resource.h>
#include <unistd.h>

TEST(the_smallest_gap_that_fits_is_taken_and_the_lowest_of_equals) {
    // The first three sizes share a bin.
    const size_t sizes[] = {513 * KIB + 1024, 513 * KIB, 513 * KIB + 512, 513 * KIB + 512, KIB};
    hr_buffer gaps[COUNT(sizes)], walls[COUNT(sizes)];
    hr_address at[COUNT(sizes)];
    for (size_t i = 0; i < COUNT(sizes); i++) {
        at[i] = address_of(gaps[i] = take(NULL, sizes[i]));
        walls[i] = take(NULL, 1);
    }
    drop_each(gaps, COUNT(gaps));
    const size_t order[] = {2, 3, 0};
    for (size_t i = 0; i < COUNT(order); i++) {
        assert_int_equal(address_of(gaps[i] = take(NULL, 513 * KIB + 1)), at[order[i]]);
    }
    drop_each(gaps, COUNT(order));
    drop_each(walls, COUNT(walls));
    assert_int_equal(stats_of(default_pool()).current.idle, 4 * MIB);
}

// Leaves every other one of eight buffers of 16 MiB.
static void leave_gaps(hr_buffer kept[4]) {
    hr_buffer gaps[4];
    for (uint8_t i = 0; i < 4; i++) {
        gaps[i] = take(NULL, 16 * MIB);
        fill(NULL, kept[i] = take(NULL, 16 * MIB), i + 1);
    }
    drop_each(gaps, 4);
}

static void assert_gaps_become_one_buffer(void) {
    hr_buffer kept[4];
    leave_gaps(kept);
    hr_buffer large = take(NULL, 64 * MIB);
    fill(NULL, large, 9);
    hr_memory_stats stats = stats_of(default_pool());
    assert_int_equal(stats.peak.reserved, 128 * MIB);
    assert_int_equal(stats.retries, 1);
    assert_holds(NULL, large, 9);
    for (uint8_t i = 0; i < 4; i++) assert_holds(NULL, kept[i], i + 1);
    drop_each(kept, 4);
    drop(large);
}

TEST(idle_pages_move_at_the_limit) {
    limited_to(128 * MIB);
    assert_gaps_become_one_buffer();
    assert_int_equal(stats_of(default_pool()).page_operations, 16 + 8 + 8);
}

TEST(idle_pages_move_when_the_device_is_full) {
    use_sim("capacity=128MiB");
    assert_gaps_become_one_buffer();
}

TEST(idle_segments_are_given_back_where_pages_cannot_be_mapped) {
    use_sim("capacity=128MiB,map_pages=off");
    assert_gaps_become_one_buffer();
}

TEST(only_the_pages_that_are_needed_move) {
    hr_pool *pool = limited_to(128 * MIB);
    hr_buffer kept[4];
    leave_gaps(kept);
    drop(take(NULL, 24 * MIB));
    assert_int_equal(stats_of(pool).page_operations, 16 + 3 + 3);
    drop_each(kept, 4);
}

TEST(a_repeated_step_needs_no_driver) {
    uint64_t calls = 0;
    for (int step = 0; step < 3; step++) {
        calls = stats_of(default_pool()).driver_calls;
        hr_buffer a = take(NULL, 30 * MIB), b = take(NULL, 100), c = take(NULL, 5 * MIB);
        drop(a);
        DROP(take(NULL, 50 * MIB), b, c);
    }
    assert_int_equal(stats_of(default_pool()).driver_calls, calls);
}

TEST(at_the_limit_a_buffer_goes_among_those_of_another_class) {
    hr_pool *pool = limited_to(6 * MIB);
    drop(take(NULL, 5 * MIB + 1)); // less than one large page is allowed
    limited_to(8 * MIB);
    hr_buffer large = take(NULL, 7 * MIB);
    DROP(take(NULL, MIB), large);
    assert_int_equal(stats_of(pool).peak.reserved, 8 * MIB);
}

TEST(persistent_buffers_split_no_short_lived_space) {
    hr_buffer_desc persistent = {.flags = HR_BUFFER_PERSISTENT};
    hr_buffer first = take(NULL, 4 * MIB), weight = take_with(persistent, 4 * MIB);
    hr_buffer second = take(NULL, 4 * MIB);
    assert_int_equal(address_of(second), address_of(first) + 4 * MIB);
    DROP(first, second);
    assert_ok(hr_pool_trim(default_pool(), 0, NULL));
    assert_int_equal(reserved_by(default_pool()), 8 * MIB);
    drop(weight);
}

TEST(the_padding_before_an_aligned_buffer_is_not_lost) {
    hr_buffer first = take(NULL, 512);
    hr_buffer aligned = take_with((hr_buffer_desc){.alignment = 64 * KIB}, 512);
    hr_buffer between = take(NULL, 63 * KIB);
    assert_int_equal(address_of(aligned), address_of(first) + 64 * KIB);
    assert_int_equal(address_of(between), address_of(first) + 512);
    DROP(first, aligned, between);
}

TEST(segments_keep_any_alignment) {
    use_sim("map_pages=off");
    for (size_t alignment = KIB; alignment <= 64 * MIB; alignment *= 16) {
        hr_buffer buffer = take_with((hr_buffer_desc){.alignment = alignment}, 2 * MIB);
        assert_int_equal(address_of(buffer) % alignment, 0);
        drop(buffer);
    }
}

// ---- How much it holds ----

TEST(trimming_returns_the_bytes_released_and_spares_live_buffers) {
    hr_pool *pool = default_pool();
    hr_buffer kept[4];
    leave_gaps(kept);
    uint64_t released;
    assert_ok(hr_pool_trim(pool, 110 * MIB, &released));
    assert_int_equal(released, 24 * MIB);
    assert_ok(hr_device_empty_cache(NULL, &released));
    assert_int_equal(released, 40 * MIB);
    assert_int_equal(reserved_by(pool), 64 * MIB);
    for (uint8_t i = 0; i < 4; i++) assert_holds(NULL, kept[i], i + 1);
    drop_each(kept, 4);
}

TEST(emptying_the_cache_starts_no_device) {
    hr_device *unused = use_sim(""), *used;
    assert_ok(hr_device_find("sim:1", &used));
    hr_set_device(used);
    drop(take(NULL, 1));
    uint64_t released;
    assert_ok(hr_device_empty_cache(unused, &released));
    assert_int_equal(released, 0);
    assert_ok(hr_device_empty_cache(used, &released));
    assert_int_equal(released, 2 * MIB);
    assert_false(hr_device_is_started(unused));
}

static void assert_initial_size_and_step_are_kept(void) {
    hr_pool *pool = default_pool();
    assert_ok(hr_pool_set_option(pool, HR_POOL_INITIAL_SIZE, 66 * MIB));
    assert_ok(hr_pool_set_option(pool, HR_POOL_GROWTH_STEP, 40 * MIB));
    assert_int_equal(reserved_by(pool), 0);
    hr_buffer small = take(NULL, 1), large = take(NULL, 64 * MIB);
    assert_int_equal(reserved_by(pool), 66 * MIB);
    hr_buffer more = take(NULL, 3 * MIB);
    assert_int_equal(reserved_by(pool), 106 * MIB);
    limited_to(120 * MIB);
    DROP(take(NULL, 37 * MIB), take(NULL, 8 * MIB), small, large, more);
    assert_in_range(stats_of(pool).peak.reserved, 114 * MIB, 120 * MIB);
}

TEST(the_initial_size_and_the_growth_step_apply_to_pages) {
    assert_initial_size_and_step_are_kept();
}

TEST(the_initial_size_and_the_growth_step_apply_to_segments) {
    use_sim("map_pages=off");
    assert_initial_size_and_step_are_kept();
}

TEST(the_initial_size_serves_every_class_of_buffer) {
    hr_pool *pool = default_pool();
    assert_ok(hr_pool_set_option(pool, HR_POOL_INITIAL_SIZE, 128 * MIB));
    hr_buffer buffers[21] = {take(NULL, MIB)};
    buffers[1] = take_with((hr_buffer_desc){.flags = HR_BUFFER_PERSISTENT}, 96 * MIB);
    for (size_t i = 2; i < COUNT(buffers); i++) buffers[i] = take(NULL, MIB);
    assert_int_equal(stats_of(pool).peak.reserved, 128 * MIB);
    assert_int_equal(reserved_by(pool), 128 * MIB);
    assert_int_equal(stats_of(pool).retries, 0);
    assert_ok(hr_pool_pause(pool, false));
    assert_ok(hr_pool_set_option(pool, HR_POOL_INITIAL_SIZE, 256 * MIB));
    assert_ok(hr_pool_resume(pool));
    assert_int_equal(reserved_by(pool), 256 * MIB);
    drop_each(buffers, COUNT(buffers));

    assert_ok(hr_device_empty_cache(NULL, NULL)); // which the next buffer does not undo
    drop(take(NULL, 1));
    assert_int_equal(reserved_by(pool), 2 * MIB);
}

static void assert_step_fits_again(void) {
    for (int step = 0; step < 3; step++) {
        hr_buffer small = take(NULL, 10 * MIB);
        DROP(take(NULL, 90 * MIB), small);
        drop(take(NULL, 96 * MIB));
    }
}

TEST(a_small_buffer_does_not_pin_a_large_segment_under_a_limit) {
    use_sim("map_pages=off");
    limited_to(100 * MIB);
    assert_step_fits_again();
}

TEST(nor_on_a_device_that_has_run_short) {
    use_sim("map_pages=off,capacity=100MiB");
    assert_step_fits_again();
}

TEST(an_initial_size_applies_late_too_and_is_clipped) {
    use_sim("capacity=100MiB");
    hr_pool *pool = limited_to(50 * MIB);
    drop(take(NULL, 1));
    assert_ok(hr_pool_set_option(pool, HR_POOL_INITIAL_SIZE, UINT64_MAX));
    assert_int_equal(reserved_by(pool), 50 * MIB);
    limited_to(HR_NO_LIMIT);
    assert_ok(hr_pool_set_option(pool, HR_POOL_INITIAL_SIZE, UINT64_MAX));
    assert_int_equal(reserved_by(pool), 100 * MIB);
}

TEST(a_lower_limit_trims_or_is_refused) {
    hr_buffer kept[4];
    leave_gaps(kept);
    hr_pool *pool = limited_to(80 * MIB);
    assert_int_equal(reserved_by(pool), 80 * MIB);
    assert_fails(hr_pool_set_option(pool, HR_POOL_LIMIT, 63 * MIB), HR_ERROR_STATE, "63.00 MiB",
                 "64.00 MiB");
    uint64_t limit;
    assert_ok(hr_pool_get_option(pool, HR_POOL_LIMIT, &limit));
    assert_int_equal(limit, 80 * MIB);
    assert_int_equal(reserved_by(pool), 80 * MIB);
    assert_fails(hr_pool_set_option(pool, (hr_pool_option)7, 0), HR_ERROR_INVALID, "7");
    drop_each(kept, 4);
}

TEST(pinned_memory_is_rounded_little_and_says_by_how_much) {
    use_sim("");
    hr_pool *pinned;
    assert_ok(hr_pinned_pool(NULL, &pinned));
    hr_buffer buffer = take_from(pinned, 256 * MIB + 1);
    hr_memory_usage usage = stats_of(pinned).current;
    assert_int_equal(usage.requested, 256 * MIB + 1);
    assert_int_equal(usage.allocated, 256 * MIB + 512);
    assert_int_equal(usage.reserved, 258 * MIB);
    drop(buffer);
}

TEST(the_cpus_memory_is_private_across_a_fork) {
    hr_buffer buffer = take_with((hr_buffer_desc){.flags = HR_BUFFER_HOST_ORDERED}, 3 * MIB);
    volatile char *byte = contents(buffer);
    *byte = 1;
    IN_A_CHILD assert_int_equal(++*byte, 2);
    assert_int_equal(*byte, 1);
    drop(buffer);
}

TEST(the_cpus_memory_asks_for_huge_pages) {
    if (access("/sys/kernel/mm/transparent_hugepage", F_OK) != 0) skip_because("no huge pages");
    hr_buffer buffer = take(NULL, 3 * MIB);
    assert_int_equal(address_of(buffer) % (2 * MIB), 0);
    FILE *maps = fopen("/proc/self/smaps", "r");
    char line[512];
    while (fgets(line, sizeof line, maps) && strtoull(line, NULL, 16) != address_of(buffer))
        continue;
    while (fgets(line, sizeof line, maps) && !strstr(line, "VmFlags:")) continue;
    fclose(maps);
    assert_contains(line, " hg");
    drop(buffer);
}

TEST(under_a_limit_on_addresses_the_pool_leaves_most_to_others) {
#ifdef HEADRACE_SANITIZED
    skip_because("sanitizers need all the addresses");
#endif
    assert_int_equal(setrlimit(RLIMIT_AS, &(struct rlimit){2048 * MIB, 2048 * MIB}), 0);
    hr_buffer small = take(NULL, 1), large = take(NULL, 2 * MIB);
    for (size_t size = 300 * MIB; size < 700 * MIB; size += 50 * MIB) drop(take(NULL, size));
    assert_ok(hr_device_empty_cache(NULL, NULL));
    void *volatile others = malloc(1024 * MIB);
    assert_non_null(others);
    free(others);
    DROP(small, large);
}

// ---- Running out ----

TEST(running_out_names_the_limit_and_the_live_data) {
    hr_pool *pool = limited_to(64 * MIB);
    hr_buffer weights = take_with((hr_buffer_desc){.tag = "weights"}, 40 * MIB);
    drop(take(NULL, 16 * MIB));
    assert_no_room(pool, 65 * MIB, "65.00 MiB", "1.00 MiB more than its whole limit of 64.00 MiB");
    assert_no_room(pool, 25 * MIB, "'default' of cpu",
                   "live buffers hold 40.00 MiB of its limit of 64.00 MiB, which leaves 24.00 MiB",
                   "reserved 56.00 MiB: 40.00 MiB allocated in 1 buffer, 0 B pending and 16.00 MiB",
                   "40.00 MiB for 'weights'");
    DROP(take(NULL, 24 * MIB), weights);
}

TEST(running_out_names_the_size_of_a_page_and_a_shortfall_of_one_byte) {
    assert_no_room(limited_to(MIB), 1, "leaves 1.00 MiB", "whole pages of 2.00 MiB or 8.00 MiB. ");
    assert_no_room(limited_to(64 * MIB), 64 * MIB + 1, "512 B more than its whole limit");
}

TEST(the_cpus_pinned_memory_comes_out_of_the_same_supply) {
    hr_pool *pinned;
    uint64_t free_size, total;
    assert_ok(hr_pinned_pool(NULL, &pinned));
    hr_buffer buffer = take_from(pinned, 16 * MIB);
    assert_ok(hr_device_get_memory_info(NULL, &free_size, &total));
    assert_int_equal(total - free_size, 16 * MIB);
    drop(buffer);
}

TEST(running_out_names_pages_that_live_buffers_pin) {
    hr_pool *pool = limited_to(32 * MIB);
    hr_buffer gaps[4], kept[4];
    for (size_t i = 0; i < COUNT(kept); i++) {
        gaps[i] = take(NULL, 6 * MIB);
        kept[i] = take(NULL, 2 * MIB);
    }
    drop_each(gaps, COUNT(gaps));
    assert_no_room(pool, 7 * MIB, "leaves 24.00 MiB", "whole pages", "24.00 MiB idle");
    drop_each(kept, COUNT(kept));
}

TEST(running_out_names_the_device_and_who_holds_it) {
    use_sim("capacity=64MiB");
    hr_pool *pool = limited_to(100 * MIB);
    hr_buffer mine = take(NULL, 16 * MIB), theirs = take_from(new_pool(), 32 * MIB);
    drop(take(NULL, 8 * MIB));
    assert_no_room(pool, 17 * MIB, "the device has 8.00 MiB free of 64.00 MiB",
                   "this pool holds 24.00 MiB, other pools 32.00 MiB and all else 0 B");
    DROP(mine, theirs);
}

TEST(a_device_that_has_less_than_the_books_say_is_asked) {
    hr_device *device = use_sim("");
    hr_buffer kept[4];
    leave_gaps(kept);
    assert_ok(hr_device_configure(device, "capacity", "128MiB"));
    assert_no_room(default_pool(), 65 * MIB, "0 B free of 128.00 MiB");
    hr_buffer large = take(NULL, 64 * MIB);
    assert_ok(hr_device_configure(device, "capacity", "1GiB"));
    DROP(take(NULL, 512 * MIB), large);
    drop_each(kept, 4);
}

TEST(each_refusal_of_the_driver_is_survived) {
    hr_device *device = use_sim("");
    const char *faults[] = {"reserve:1+", "map:1+", "open:1+"};
    for (size_t i = 0; i < COUNT(faults); i++) {
        assert_ok(hr_device_configure(device, "fail", faults[i]));
        assert_int_not_equal(hr_buffer_allocate(NULL, 20 * MIB, &(hr_buffer){0}), HR_OK);
        assert_int_equal(reserved_by(default_pool()), 0);
        assert_ok(hr_device_configure(device, "fail", "off"));
        drop(take(NULL, 20 * MIB));
        assert_ok(hr_device_release(device));
    }
}
