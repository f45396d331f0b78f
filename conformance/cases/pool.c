// The pool on this device: the back end's segments or pages, as the pool really uses them.
#include "suite.h"

// Kernels touch only this much of a large buffer.
enum { WINDOW = 1024 };

// A buffer that takes `size` bytes. It is filled throughout, and mirrored at its start.
static mirror allocate_large(hr_pool *pool, hr_stream *stream, size_t size, uint32_t seed) {
    mirror pair = {.host = new_bytes(WINDOW * sizeof(uint32_t)), .words = WINDOW};
    OK(try_allocate(pool, stream, size_that_takes(size), &pair.buffer));
    OK(hr_fill(stream, hr_whole(pair.buffer), 0xee));
    iota(stream, pair, seed);
    return pair;
}

static void check_and_release(hr_stream *stream, mirror pair) {
    EXPECT_MIRRORED(stream, pair);
    OK(hr_buffer_release(pair.buffer));
}

static uint64_t reserved(hr_pool *pool) { return stats_of(pool).current.reserved; }

CASE(it_grows_and_keeps_buffers_apart) {
    static const size_t sizes[] = {1, 127, 128, 129, 5000, 100000, MIB / 4, MIB / 2 + 1, MIB};
    hr_pool *pool = new_pool();
    hr_stream *stream = new_stream();
    mirror all[COUNT_OF(sizes)];
    for (uint32_t i = 0; i < COUNT_OF(sizes); i++) {
        all[i] = allocate_mirror(pool, stream, sizes[i]);
        EXPECT_EQUAL(info_of(all[i].buffer).address % HR_BUFFER_ALIGNMENT, 0);
        iota(stream, all[i], i << 24);
    }
    for (size_t i = 0; i < COUNT_OF(sizes); i++) check_and_release(stream, all[i]);
}

// Each buffer's padding is overwritten, as the device's kernels may do.
CASE(padding_is_free_to_overwrite) {
    size_t padding = hr_device_get_properties(device)->padding;
    if (padding == 0) skip("the device asks for no padding");
    hr_pool *pool = new_pool();
    hr_stream *stream = new_stream();
    mirror all[] = {new_mirror_in(pool, 128, 1), new_mirror_in(pool, 127, 2),
                    new_mirror_in(pool, MIB / 2, 3), new_mirror_in(pool, MIB / 2, 4),
                    new_mirror_in(pool, 128, 5)};
    for (size_t i = 0; i < COUNT_OF(all); i++) {
        hr_buffer_info info = info_of(all[i].buffer);
        hr_buffer after;
        OK(hr_buffer_wrap(device, info.address + info.size, padding, NULL, NULL, &after));
        OK(hr_fill(stream, hr_whole(after), 0xee));
        OK(hr_buffer_release(after));
    }
    for (size_t i = 0; i < COUNT_OF(all); i++) EXPECT_MIRRORED(stream, all[i]);
}

CASE(trimming_spares_what_is_live) {
    hr_pool *pool = new_pool();
    hr_stream *stream = new_stream();
    size_t unit = find_unit(pool);
    mirror before = allocate_large(pool, stream, unit, 1),
           kept = allocate_large(pool, stream, unit, 2);
    mirror after = allocate_large(pool, stream, unit, 3);
    check_and_release(stream, before);
    check_and_release(stream, after);
    finish(stream);
    uint64_t released;
    OK(hr_pool_trim(pool, 0, &released));
    EXPECT_EQUAL(released, 2 * unit);
    EXPECT_EQUAL(reserved(pool), unit);
    check_and_release(stream, allocate_large(pool, stream, unit, 4));
    check_and_release(stream, kept);
}

CASE(a_resized_buffer_keeps_its_contents) {
    hr_pool *pool = new_pool();
    hr_stream *stream = new_stream();
    hr_buffer_desc desc = {
        .struct_size = sizeof desc, .pool = pool, .stream = stream, .max_size = 64 * MIB};
    mirror pair = {.host = new_bytes(WINDOW * sizeof(uint32_t)), .words = WINDOW};
    OK(hr_buffer_allocate_with(&desc, WINDOW * sizeof(uint32_t), &pair.buffer));
    hr_address address = info_of(pair.buffer).address;
    iota(stream, pair, 1);
    static const size_t sizes[] = {3 * MIB, 7 * MIB, MIB, 5 * MIB};
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        OK(hr_buffer_resize(stream, pair.buffer, sizes[i]));
        OK(hr_fill(stream, hr_slice(pair.buffer, MIB / 2, HR_TO_END), 0xee));
        EXPECT_MIRRORED(stream, pair);
        OK(hr_pool_trim(pool, 0, NULL));
    }
    EXPECT_EQUAL(info_of(pair.buffer).may_move, !can(HR_CAN_MAP_PAGES));
    if (can(HR_CAN_MAP_PAGES)) EXPECT_EQUAL(info_of(pair.buffer).address, address);
    OK(hr_buffer_release(pair.buffer));
}

static uint64_t free_memory(void) {
    uint64_t free_bytes, total;
    OK(hr_device_get_memory_info(device, &free_bytes, &total));
    return free_bytes;
}

// Other processes move the figure too, so one good round is enough.
CASE(trimming_gives_the_device_its_memory_back) {
    enum { ROUNDS = 8 };
    if (can(HR_CAN_HOST_ACCESS)) skip("its free memory is the host's, which is only estimated");
    hr_pool *pool = new_pool();
    hr_stream *stream = new_stream();
    for (int round = 0; round < ROUNDS; round++) {
        check_and_release(stream, allocate_large(pool, stream, 16 * MIB, 1));
        finish(stream);
        uint64_t before = free_memory(), released;
        OK(hr_pool_trim(pool, 0, &released));
        EXPECT(released >= 16 * MIB);
        if (free_memory() >= before + released) return;
    }
    FAIL("free memory never rose by what was given back, in %d rounds", ROUNDS);
}

CASE(a_limit_holds) {
    hr_pool *pool = new_pool();
    hr_stream *stream = new_stream();
    size_t unit = find_unit(pool);
    OK(hr_pool_set_option(pool, HR_POOL_LIMIT, unit));
    mirror all = allocate_large(pool, stream, unit, 1);
    hr_buffer more;
    EXPECT_ERROR(try_allocate(pool, stream, 1, &more), HR_ERROR_OUT_OF_MEMORY, "limit");
    check_and_release(stream, all);
    check_and_release(stream, allocate_large(pool, stream, unit, 2));
    EXPECT_EQUAL(stats_of(pool).peak.reserved, unit);
}

CASE(running_out_leaves_the_device_usable) {
    hr_pool *pool = new_pool();
    hr_stream *stream = new_stream();
    mirror kept = new_mirror_in(pool, WINDOW, 1);
    hr_buffer huge;
    size_t total = hr_device_get_properties(device)->total_memory;
    EXPECT_ERROR(try_allocate(pool, stream, 2 * total, &huge), HR_ERROR_OUT_OF_MEMORY, "");
    check_and_release(stream, allocate_large(pool, stream, 4 * MIB, 2));
    EXPECT_MIRRORED(stream, kept);
}

// The pool has room for x alone, so the second stream can only get x's memory.
CASE(memory_changes_streams_behind_its_last_use) {
    hr_pool *pool = new_pool();
    hr_stream *first = new_stream(), *second = new_stream();
    size_t unit = find_unit(pool);
    OK(hr_pool_set_option(pool, HR_POOL_LIMIT, unit));
    mirror y = new_mirror(WINDOW, 1), x = allocate_large(pool, first, unit, 2);
    finish(first);
    hold(first);
    mix(first, y, x, 3);
    OK(hr_buffer_release(x.buffer));
    mirror heir = allocate_large(pool, second, unit, 4);
    EXPECT_BLOCKED(second);
    let_go();
    EXPECT_MIRRORED(first, y);
    check_and_release(second, heir);
}

// Two gaps, neither large enough, must give their pages or segments to one new buffer.
CASE(idle_memory_moves_to_where_it_is_needed) {
    hr_pool *pool = new_pool();
    hr_stream *stream = new_stream();
    size_t unit = find_unit(pool);
    OK(hr_pool_set_option(pool, HR_POOL_LIMIT, 4 * unit));
    mirror all[4];
    for (uint32_t i = 0; i < COUNT_OF(all); i++) all[i] = allocate_large(pool, stream, unit, i);
    OK(hr_buffer_release(all[0].buffer));
    OK(hr_buffer_release(all[2].buffer));
    check_and_release(stream, allocate_large(pool, stream, 2 * unit, 5));
    check_and_release(stream, all[1]);
    check_and_release(stream, all[3]);
    EXPECT_EQUAL(stats_of(pool).peak.reserved, 4 * unit);
}

CASE(map_pages_pauses_and_resumes) {
    hr_pool *pool = new_pool();
    NEED_OR_REFUSED(HR_CAN_MAP_PAGES, hr_pool_pause(pool, true));
    hr_stream *stream = new_stream();
    mirror small = new_mirror_in(pool, WINDOW, 1), large = new_mirror_in(pool, MIB, 2);
    hr_address address = info_of(large.buffer).address;
    for (int keeps_contents = 1; keeps_contents >= 0; keeps_contents--) {
        note("%s its contents", keeps_contents ? "keeping" : "dropping");
        mix(stream, small, large, 3);
        OK(hr_pool_pause(pool, keeps_contents));
        EXPECT_EQUAL(reserved(pool), 0);
        EXPECT_ERROR(hr_fill(stream, hr_whole(small.buffer), 0), HR_ERROR_STATE, "paused");
        OK(hr_pool_resume(pool));
        EXPECT_EQUAL(info_of(large.buffer).address, address);
        if (!keeps_contents) iota(stream, small, 4), iota(stream, large, 5);
        EXPECT_MIRRORED(stream, small);
        EXPECT_MIRRORED(stream, large);
    }
}

CASE(addresses_allow_arithmetic) {
    hr_stream *stream = new_stream();
    mirror whole = new_mirror(WINDOW, 1), part = {.host = whole.host + 128, .words = 100};
    OK(hr_buffer_wrap(device, info_of(whole.buffer).address + 128 * sizeof(uint32_t),
                      part.words * sizeof(uint32_t), NULL, NULL, &part.buffer));
    iota(stream, part, 2);
    OK(hr_buffer_release(part.buffer));
    EXPECT_MIRRORED(stream, whole);
}
