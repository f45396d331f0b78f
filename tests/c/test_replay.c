// Replaying traces through our pool and through the models.
#include "support.h"

enum { MOST_BLOCKS = 512, ALLOCATORS = HR_REPLAY_MINDSPORE_VMM + 1 };

// ---- Making traces ----

#define EVENT(what, ...) \
    { .struct_size = sizeof(hr_trace_entry), .kind = HR_TRACE_##what, __VA_ARGS__ }
#define ALLOCATE(name, ...) EVENT(ALLOCATE, .block = (name), .size = __VA_ARGS__)
#define FREE(name) EVENT(FREE, .block = (name))
#define USE(name, on, number) EVENT(USE, .block = (name), .stream = (on), .value = (number))
#define WAIT(on, awaited, number) \
    EVENT(WAIT, .stream = (on), .awaited_stream = (awaited), .value = (number))
#define COMPLETED(on, number) EVENT(COMPLETED, .stream = (on), .value = (number))

#define TRACE(features, ...) \
    make_trace(features, (hr_trace_entry[]){__VA_ARGS__}, COUNT(((hr_trace_entry[]){__VA_ARGS__})))

static const hr_trace *make_trace(unsigned features, const hr_trace_entry *entries, size_t count) {
    hr_trace_builder *builder;
    const hr_trace *trace;
    hr_trace_desc desc = {sizeof desc, "events", features};
    assert_ok(hr_trace_builder_create(&desc, &builder));
    for (size_t i = 0; i < count; i++) assert_ok(hr_trace_add(builder, &entries[i]));
    assert_ok(hr_trace_create(builder, &trace));
    defer(release_trace, (void *)trace);
    return trace;
}

// Blocks of every class on three streams, with every kind of order between those.
static const hr_trace *random_trace(uint64_t seed) {
    enum { EVENTS = 400, NAMES = 24, STREAMS = 3 };
    static hr_trace_entry entries[EVENTS];
    bool is_live[NAMES] = {0};
    uint64_t numbers[STREAMS] = {0};
    for (size_t i = 0; i < EVENTS; i++) {
        uint64_t name = random_below(&seed, NAMES), on = random_below(&seed, STREAMS),
                 roll = random_below(&seed, 40);
        uint64_t other = (on + 1) % STREAMS,
                 size = random_below(&seed, 64 * MIB >> 2 * random_below(&seed, 5));
        hr_trace_entry choices[] = {
            EVENT(TRIM, .value = 0),
            WAIT(on, other, numbers[other]),
            COMPLETED(on, numbers[on]),
            USE(name, on, ++numbers[on]),
            FREE(name),
            ALLOCATE(name, size, .stream = on, .flags = roll % 8 ? 0 : HR_BUFFER_PERSISTENT),
        };
        size_t choice = roll < 7 ? (roll + 2) / 3 : !is_live[name] ? 5 : roll < 20 ? 3 : 4;
        if (choice > 3) is_live[name] = !is_live[name];
        entries[i] = choices[choice];
    }
    return make_trace(HR_TRACE_HAS_WAITS, entries, EVENTS);
}

// ---- Replaying them ----

static _Thread_local hr_address at[MOST_BLOCKS];     // of the latest replay
static _Thread_local uint64_t reserved[MOST_BLOCKS]; // likewise

static hr_replay_result replay_with(const hr_trace *trace, hr_replay_options options) {
    hr_replay_result result = {.struct_size = sizeof result};
    options.struct_size = sizeof options;
    options.addresses = memset(at, 0, sizeof at);
    options.reserved = reserved;
    assert_ok(hr_replay(trace, &options, &result));
    return result;
}

static hr_replay_result replay(const hr_trace *trace, hr_replay_allocator allocator,
                               uint64_t limit) {
    return replay_with(trace, (hr_replay_options){.allocator = allocator, .limit = limit});
}

static hr_replay_limit find_limit(const hr_trace *trace, hr_replay_allocator allocator,
                                  uint64_t effort) {
    hr_replay_options options = {.struct_size = sizeof options, .allocator = allocator};
    hr_replay_limit found = {.struct_size = sizeof found};
    assert_ok(hr_replay_find_limit(trace, &options, effort, &found));
    return found;
}

// ---- PyTorch ----

TEST(pytorch_rounds_blocks_and_segments) {
    static const uint64_t cases[][3] = {
        // request, block, reserved
        {0, 0, 0},
        {1, 512, 2 * MIB},
        {MIB, MIB, 2 * MIB},
        {MIB + 1, MIB + 512, 20 * MIB},
        {10 * MIB, 10 * MIB, 10 * MIB},
        {21 * MIB / 2, 21 * MIB / 2, 12 * MIB},
        {11 * MIB, 12 * MIB, 12 * MIB},
    };
    for (size_t i = 0; i < COUNT(cases); i++) {
        hr_replay_result result = replay(TRACE(0, ALLOCATE(0, cases[i][0])), HR_REPLAY_PYTORCH, 0);
        assert_int_equal(result.peak_allocated_bytes, cases[i][1]);
        assert_int_equal(result.peak_reserved_bytes, cases[i][2]);
    }
}

TEST(pytorch_gives_a_stream_the_cache_of_another_only_by_emptying_it) {
    const hr_trace *trace =
        TRACE(0, ALLOCATE(0, 30 * MIB), FREE(0), ALLOCATE(1, 30 * MIB, .stream = 1));
    assert_int_equal(replay(trace, HR_REPLAY_PYTORCH, 0).peak_reserved_bytes, 60 * MIB);
    hr_replay_result result = replay(trace, HR_REPLAY_PYTORCH, 59 * MIB);
    assert_true(result.fits);
    assert_int_equal(result.peak_reserved_bytes, 30 * MIB);
    assert_int_equal(result.driver_calls, 3);
    assert_int_equal(result.retries, 1);
    assert_int_equal(result.host_waits, 1);
}

TEST(a_small_block_pins_a_segment_of_pytorch_but_only_a_page_of_an_expandable_one) {
    const hr_trace *trace =
        TRACE(0, ALLOCATE(0, 100 * MIB), FREE(0), ALLOCATE(1, 2 * MIB - 1), ALLOCATE(2, 110 * MIB));
    hr_replay_result result = replay(trace, HR_REPLAY_PYTORCH, 128 * MIB);
    assert_false(result.fits);
    assert_int_equal(result.failed_event, 3);
    assert_int_equal(result.failed_size, 110 * MIB);
    hr_memory_usage expected = {2 * MIB - 1, 2 * MIB, 0, 98 * MIB, 100 * MIB};
    assert_memory_equal(&result.at_failure, &expected, sizeof expected);
    assert_int_equal(result.largest_idle_bytes, 98 * MIB);

    assert_int_equal(replay(trace, HR_REPLAY_PYTORCH_EXPANDABLE, 128 * MIB).peak_reserved_bytes,
                     120 * MIB);
    assert_int_equal(at[2], at[1] + 2 * MIB);
}

TEST(an_expandable_segment_unmaps_the_whole_pages_of_a_gap_when_it_must) {
    const hr_trace *trace = TRACE(0, ALLOCATE(0, 10 * MIB), ALLOCATE(1, 60 * MIB),
                                  ALLOCATE(2, 10 * MIB), FREE(1), ALLOCATE(3, 80 * MIB));
    hr_replay_result result = replay(trace, HR_REPLAY_PYTORCH_EXPANDABLE, 120 * MIB);
    assert_true(result.fits);
    assert_int_equal(reserved[3], 80 * MIB);
    assert_int_equal(reserved[4], 120 * MIB);
    assert_int_equal(result.page_operations, 4 + 2 + 4);
    assert_false(replay(trace, HR_REPLAY_PYTORCH_EXPANDABLE, 118 * MIB).fits);
}

TEST(an_expandable_segment_uses_the_gap_that_could_grow_last) {
    const hr_trace *trace = TRACE(0, ALLOCATE(0, 10 * MIB), ALLOCATE(1, 6 * MIB), FREE(0),
                                  ALLOCATE(2, 3 * MIB)); // the 4 MiB at the end fit best
    replay(trace, HR_REPLAY_PYTORCH_EXPANDABLE, 0);
    assert_int_equal(at[2], at[0]);
}

TEST(pytorch_waits_for_a_requested_free_before_it_fails) {
    const hr_trace *trace = TRACE(0, ALLOCATE(0, 30 * MIB), EVENT(FREE_REQUESTED, .block = 0),
                                  ALLOCATE(1, 30 * MIB), FREE(0));
    assert_int_equal(replay(trace, HR_REPLAY_PYTORCH, 0).peak_reserved_bytes, 60 * MIB);
    assert_int_equal(replay(trace, HR_REPLAY_PYTORCH, 30 * MIB).host_waits, 1);
    assert_int_equal(find_limit(trace, HR_REPLAY_PYTORCH, 0).limit, 30 * MIB);
}

TEST(as_recorded_pytorch_starts_from_the_recorded_segments_and_counts_its_misses) {
    const hr_address low = 8 * GIB, high = 9 * GIB;
    const hr_trace *trace = TRACE(
        HR_TRACE_HAS_ADDRESSES,
        EVENT(SEGMENT_ALLOCATE, .address = high, .size = 20 * MIB, .initial = true),
        ALLOCATE(0, 4 * MIB, .address = high + 6 * MIB, .initial = true),
        ALLOCATE(1, 7 * MIB, .address = high + 10 * MIB), ALLOCATE(2, 5 * MIB, .address = high),
        EVENT(SEGMENT_ALLOCATE, .address = low, .size = 30 * MIB),
        ALLOCATE(3, 30 * MIB, .address = low), ALLOCATE(4, 2 * MIB, .address = 512));
    hr_replay_result result = replay_with(
        trace, (hr_replay_options){.allocator = HR_REPLAY_PYTORCH, .flags = HR_REPLAY_AS_RECORDED});
    assert_int_equal(result.matching_addresses, 3);
    assert_int_equal(at[4], high + 17 * MIB);
    assert_int_equal(replay(trace, HR_REPLAY_PYTORCH, 0).matching_addresses, 0);
}

// ---- MindSpore ----

#define WEIGHT(name, size) ALLOCATE(name, size, .flags = HR_BUFFER_PERSISTENT)

TEST(mindspore_grows_by_whole_units_or_by_all_that_is_left) {
    const hr_trace *trace = TRACE(0, ALLOCATE(0, 0), ALLOCATE(1, GIB + 1));
    replay(trace, HR_REPLAY_MINDSPORE, 0);
    assert_int_equal(reserved[0], GIB);
    assert_int_equal(reserved[1], 3 * GIB);
    assert_int_equal(replay(trace, HR_REPLAY_MINDSPORE, 5 * GIB / 2).peak_reserved_bytes,
                     5 * GIB / 2);
    assert_false(replay(trace, HR_REPLAY_MINDSPORE, 2 * GIB).fits);
}

TEST(mindspore_spills_weights_into_common_memory_and_back_only_when_short) {
    const hr_trace *trace =
        TRACE(0, WEIGHT(0, 600 * MIB), WEIGHT(1, 700 * MIB), ALLOCATE(2, 400 * MIB));
    assert_int_equal(replay(trace, HR_REPLAY_MINDSPORE, 0).peak_reserved_bytes, 3 * GIB);
    assert_true(replay(trace, HR_REPLAY_MINDSPORE, 2 * GIB).fits);
    assert_int_equal(at[2], at[0] + 600 * MIB);
}

TEST(mindspore_with_vmm_moves_idle_chunks_between_streams_only_when_short) {
    const hr_trace *trace = TRACE(0, ALLOCATE(0, 9 * MIB), FREE(0), ALLOCATE(1, 11 * MIB), FREE(1),
                                  ALLOCATE(2, 10 * MIB, .stream = 1));
    replay(trace, HR_REPLAY_MINDSPORE_VMM, 0);
    assert_int_equal(at[1], at[0]);
    assert_int_equal(reserved[2], 12 * MIB);
    assert_int_equal(reserved[4], 22 * MIB);
    hr_replay_result result = replay(trace, HR_REPLAY_MINDSPORE_VMM, 12 * MIB);
    assert_true(result.fits);
    assert_int_equal(result.host_waits, 1);
    assert_int_equal(result.page_operations, 6 + 6 + 5);
}

// ---- Streams ----

// Stream 1 uses a block that stream 0 frees, and then stream 0 asks for another.
static bool reuses_after(hr_replay_allocator allocator, hr_trace_entry between) {
    replay(TRACE(HR_TRACE_HAS_WAITS, ALLOCATE(0, 16 * MIB), USE(0, 1, 5), FREE(0), between,
                 ALLOCATE(1, 16 * MIB)),
           allocator, 0);
    return at[0] == at[1];
}

TEST(a_block_that_another_stream_uses_is_reused_by_the_rules_of_each_allocator) {
    for (hr_replay_allocator each = 0; hr_replay_allocator_name(each); each++) {
        bool is_pytorch = each == HR_REPLAY_PYTORCH || each == HR_REPLAY_PYTORCH_EXPANDABLE;
        assert_false(reuses_after(each, (hr_trace_entry)COMPLETED(1, 4)));
        assert_true(reuses_after(each, (hr_trace_entry)COMPLETED(1, 5)));
        assert_false(reuses_after(each, (hr_trace_entry)WAIT(0, 1, 4)));
        assert_false(reuses_after(each, (hr_trace_entry)WAIT(2, 1, 5)));
        assert_int_equal(reuses_after(each, (hr_trace_entry)WAIT(0, 1, 5)), !is_pytorch);
    }
}

static const hr_trace *contested(unsigned flags) {
    return TRACE(HR_TRACE_HAS_WAITS, ALLOCATE(0, 16 * MIB), USE(0, 1, 5), FREE(0),
                 ALLOCATE(1, 16 * MIB, .flags = flags));
}

TEST(under_a_limit_our_pool_makes_the_stream_wait_where_the_models_stop_the_host) {
    for (hr_replay_allocator each = 0; hr_replay_allocator_name(each); each++) {
        hr_replay_result result = replay(contested(0), each, 20 * MIB);
        assert_true(result.fits);
        assert_int_equal(result.stream_waits, each == HR_REPLAY_HEADRACE);
        assert_int_equal(result.host_waits, each != HR_REPLAY_HEADRACE);
    }
    assert_int_equal(replay(contested(HR_BUFFER_HOST_ORDERED), 0, 20 * MIB).host_waits, 1);
}

TEST(without_waits_our_pool_is_given_one_stream) {
    const hr_trace *trace =
        TRACE(0, ALLOCATE(0, 16 * MIB), FREE(0), ALLOCATE(1, 16 * MIB, .stream = 7));
    assert_true(replay(trace, HR_REPLAY_HEADRACE, 0).streams_were_merged);
    assert_int_equal(at[0], at[1]);
    assert_false(replay(trace, HR_REPLAY_PYTORCH, 0).streams_were_merged);
    assert_false(replay(contested(0), HR_REPLAY_HEADRACE, 0).streams_were_merged);
}

// ---- Our pool ----

TEST(alignments_groups_trims_and_recorded_limits_are_honoured) {
    const hr_trace *trace = TRACE(
        0, ALLOCATE(0, 1), ALLOCATE(1, 1, .alignment = 4096), ALLOCATE(2, 1),
        ALLOCATE(3, 2 * MIB, .flags = HR_TRACE_JOINED), FREE(2), FREE(3), EVENT(TRIM, .value = 0),
        EVENT(POOL_OPTION, .option = HR_POOL_LIMIT, .value = 4 * MIB), ALLOCATE(4, 5 * MIB));
    assert_int_equal(replay(trace, HR_REPLAY_HEADRACE, 0).failed_event, 8);
    assert_int_equal(at[1], at[0] + 4096);
    assert_int_equal(at[3], at[2] + 512);
    assert_int_equal(reserved[5], 10 * MIB);
    assert_int_equal(reserved[6], 2 * MIB);
    assert_true(replay(trace, HR_REPLAY_HEADRACE, GIB).fits);
}

TEST(a_recorded_idle_limit_applies_and_an_unknown_option_does_not) {
    replay(TRACE(0, EVENT(POOL_OPTION, .option = HR_POOL_IDLE_LIMIT, .value = 8 * MIB),
                 EVENT(POOL_OPTION, .option = 200), ALLOCATE(0, 32 * MIB), FREE(0)),
           HR_REPLAY_HEADRACE, 0);
    assert_int_equal(reserved[3], 8 * MIB);
}

static void count_observation(void *counter, const hr_observation *observation) {
    (void)observation;
    count_release(counter);
}

TEST(a_replay_is_seen_by_no_observer_and_no_device) {
    atomic_int observations = 0;
    int threads = thread_count();
    assert_ok(hr_observer_add(count_observation, &observations));
    assert_true(replay(random_trace(1), HR_REPLAY_HEADRACE, 0).fits);
    assert_int_equal(observations, 0);
    assert_false(hr_device_is_started(cpu()));
    assert_int_equal(memory_stats().allocations, 0);
    assert_int_equal(thread_count(), threads);
    new_buffer(1);
    assert_int_not_equal(observations, 0);
    hr_observer_remove(count_observation, &observations);
}

TEST(a_real_pool_sees_the_recorded_work_and_gets_everything_back) {
    hr_pool *pool;
    assert_ok(hr_default_pool(cpu(), &pool));
    for (uint64_t seed = 0; seed < 4; seed++) {
        const hr_trace *trace = random_trace(seed);
        uint64_t expected = replay(trace, HR_REPLAY_HEADRACE, 0).peak_reserved_bytes;
        assert_ok(hr_pool_trim(pool, 0, NULL));
        assert_int_equal(replay_with(trace, (hr_replay_options){.pool = pool}).peak_reserved_bytes,
                         expected);
    }
    assert_ok(hr_pool_trim(pool, 0, NULL));
    assert_ok(hr_pool_set_option(pool, HR_POOL_LIMIT, 20 * MIB));
    assert_int_equal(replay_with(contested(0), (hr_replay_options){.pool = pool}).stream_waits, 1);
    assert_false(replay_with(random_trace(1), (hr_replay_options){.pool = pool}).fits);
    hr_memory_usage left = memory_stats().current;
    assert_int_equal(left.idle, left.reserved);
    assert_ok(hr_pool_verify(pool));
}

static void *replay_often(void *trace) {
    static _Thread_local hr_address first[MOST_BLOCKS];
    replay(trace, HR_REPLAY_HEADRACE, 200 * MIB);
    memcpy(first, at, sizeof at);
    for (int i = 0; i < 20; i++) {
        replay(trace, HR_REPLAY_HEADRACE, 200 * MIB);
        assert_memory_equal(at, first, sizeof at);
    }
    return NULL;
}

TEST(replays_repeat_themselves_even_on_several_threads) {
    void *trace = (void *)random_trace(2);
    pthread_t threads[] = {start_thread(replay_often, trace), start_thread(replay_often, trace)};
    for (size_t i = 0; i < COUNT(threads); i++) join_thread(threads[i]);
}

// ---- Every allocator ----

static void assert_no_overlap(const hr_trace *trace, size_t event_count) {
    const hr_trace_block *blocks = trace->blocks;
    for (size_t late = 0; late < trace->block_count && blocks[late].allocated < event_count;
         late++) {
        for (size_t early = 0; early < late; early++) {
            assert_true(blocks[early].freed < blocks[late].allocated || !blocks[early].size ||
                        !blocks[late].size || at[early] + blocks[early].size <= at[late] ||
                        at[late] + blocks[late].size <= at[early]);
        }
    }
}

TEST(live_blocks_never_overlap_and_the_books_add_up) {
    size_t failures = 0, fits = 0;
    for (uint64_t seed = 0; seed < 200; seed++) {
        const hr_trace *trace = random_trace(seed);
        uint64_t limit = trace->peak_live_bytes + seed * MIB;
        for (hr_replay_allocator each = 0; hr_replay_allocator_name(each); each++) {
            hr_replay_result result = replay(trace, each, limit);
            assert_no_overlap(trace, result.fits ? trace->event_count : result.failed_event);
            assert_in_range(result.peak_allocated_bytes, result.peak_live_bytes,
                            result.peak_reserved_bytes);
            assert_in_range(result.peak_reserved_bytes, 0, limit);
            ++*(result.fits ? &fits : &failures);
            if (result.fits) continue;
            const hr_memory_usage *held = &result.at_failure;
            const hr_holdings *holdings;
            assert_ok(hr_holdings_create(trace, result.failed_event, true, &holdings));
            assert_int_equal(held->requested, holdings->live_bytes);
            assert_in_range(held->idle, result.largest_idle_bytes, held->reserved);
            assert_int_equal(held->allocated + held->pending + held->idle, held->reserved);
            hr_holdings_release(holdings);
        }
    }
    assert_in_range(failures, 100, 900);
    assert_int_equal(fits + failures, 200 * ALLOCATORS);
}

TEST(the_least_limit_is_found_even_where_more_memory_fails) {
    size_t missed_by_halving = 0;
    for (uint64_t seed = 0; seed < 8 || (seed < 200 && !missed_by_halving); seed++) {
        const hr_trace *trace = random_trace(seed);
        for (hr_replay_allocator each = 0; each <= HR_REPLAY_PYTORCH_EXPANDABLE; each++) {
            uint64_t least = HR_REPLAY_LIMIT_STEP;
            while (!replay(trace, each, least).fits) least += HR_REPLAY_LIMIT_STEP;
            hr_replay_limit found = find_limit(trace, each, 0), quick = find_limit(trace, each, 1);
            assert_int_equal(found.limit, least);
            assert_true(found.is_least);
            assert_true(replay(trace, each, quick.limit).fits);
            assert_false(replay(trace, each, quick.limit - HR_REPLAY_LIMIT_STEP).fits);
            assert_true(quick.limit == least || !quick.is_least);
            missed_by_halving += quick.limit != least;
        }
    }
    assert_int_not_equal(missed_by_halving, 0);
}

TEST(an_empty_trace_fits_and_an_absurd_one_does_not) {
    const hr_trace *empty = make_trace(0, NULL, 0), *absurd = TRACE(0, ALLOCATE(0, GIB << 25));
    for (hr_replay_allocator each = 0; hr_replay_allocator_name(each); each++) {
        assert_true(replay(empty, each, 1).fits);
        assert_int_equal(find_limit(empty, each, 0).limit, HR_REPLAY_LIMIT_STEP);
        assert_false(replay(absurd, each, UINT64_MAX).fits);
        assert_int_equal(find_limit(absurd, each, 0).limit, 0);
    }
}

TEST(only_the_last_refused_request_is_made_again_and_only_if_asked) {
    const hr_trace *trace =
        TRACE(0, EVENT(OUT_OF_MEMORY, .size = UINT64_MAX), ALLOCATE(0, 20 * MIB),
              EVENT(OUT_OF_MEMORY, .size = 20 * MIB), ALLOCATE(1, 20 * MIB));
    for (hr_replay_allocator each = 0; hr_replay_allocator_name(each); each++) {
        hr_replay_options options = {.allocator = each, .limit = 40 * MIB};
        options.flags = HR_REPLAY_REFUSED_TOO;
        assert_true(replay_with(trace, options).fits);
        options.limit = 30 * MIB;
        assert_int_equal(replay_with(trace, options).failed_event, 2);
        assert_int_equal(replay(trace, each, 30 * MIB).failed_event, 3);
    }
}

// Persistent buffers have pages of their own.
TEST(a_refused_request_is_made_again_with_its_flags) {
    hr_replay_options options = {.flags = HR_REPLAY_REFUSED_TOO};
    const hr_trace *plain = TRACE(0, ALLOCATE(0, 512), EVENT(OUT_OF_MEMORY, .size = 512));
    const hr_trace *persistent = TRACE(
        0, ALLOCATE(0, 512), EVENT(OUT_OF_MEMORY, .size = 512, .flags = HR_BUFFER_PERSISTENT));
    assert_int_equal(replay_with(plain, options).peak_reserved_bytes, 2 * MIB);
    assert_int_equal(replay_with(persistent, options).peak_reserved_bytes, 4 * MIB);
}

TEST(holdings_group_the_live_blocks_at_a_moment) {
    const hr_trace *trace =
        TRACE(0, EVENT(SEGMENT_ALLOCATE, .size = 99), ALLOCATE(0, 10), ALLOCATE(1, 15),
              ALLOCATE(2, 10), EVENT(FREE_REQUESTED, .block = 1), ALLOCATE(3, 1), FREE(1));
    const hr_holdings *with, *without;
    assert_ok(hr_holdings_create(trace, 5, true, &with));
    assert_ok(hr_holdings_create(trace, 5, false, &without));
    const hr_holder expected[] = {{20, 2, 10, 0, 0}, {15, 1, 15, 0, 0}};
    assert_int_equal(with->holder_count, 2);
    assert_memory_equal(with->holders, expected, sizeof expected);
    assert_int_equal(with->recorded_reserved_bytes, 99);
    assert_int_equal(without->live_bytes, 20);
    hr_holdings_release(with);
    hr_holdings_release(without);
    assert_fails(hr_holdings_create(trace, 8, true, &with), HR_ERROR_INVALID, "7 events");
}

static bool stop(void *user, double fraction) {
    (void)user, (void)fraction;
    return false;
}

TEST(bad_requests_are_refused) {
    const hr_trace *trace = contested(0);
    hr_replay_result result = {.struct_size = sizeof result};
    hr_replay_limit found = {.struct_size = sizeof found};
    hr_pool *pool;
    assert_ok(hr_default_pool(cpu(), &pool));
#define WITH(...) (&(hr_replay_options){.struct_size = sizeof(hr_replay_options), __VA_ARGS__})
    assert_fails(hr_replay(trace, WITH(.allocator = 99), &result), HR_ERROR_INVALID, "99");
    assert_fails(hr_replay(trace, WITH(.flags = 64), &result), HR_ERROR_INVALID, "0x40");
    assert_fails(hr_replay(trace, WITH(.flags = HR_REPLAY_AS_RECORDED), &result), HR_ERROR_INVALID,
                 "pytorch");
    assert_fails(hr_replay(trace, WITH(.pool = pool, .limit = 1), &result), HR_ERROR_INVALID,
                 "real pool");
    assert_fails(hr_replay(trace, WITH(.progress = stop), &result), HR_ERROR_INTERRUPTED,
                 "interrupted");
    assert_fails(hr_replay_find_limit(trace, WITH(.limit = 1), 0, &found), HR_ERROR_INVALID,
                 "no limit");
    assert_fails(hr_replay_find_limit(trace, WITH(.progress = stop), 0, &found),
                 HR_ERROR_INTERRUPTED, "interrupted");
    assert_fails(hr_replay(TRACE(HR_TRACE_HAS_WAITS, COMPLETED(0, UINT64_MAX)), NULL, &result),
                 HR_ERROR_INVALID, "numbers a command");
    assert_ok(hr_replay(trace, NULL, &result));
}
