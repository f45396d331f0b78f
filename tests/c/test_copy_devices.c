// Copies between every two kinds of memory, on a stream of either side.
#include "pools.h"

typedef struct side {
    const char *device;
    bool is_pinned;
} side;

static hr_buffer take_on(side where, size_t size) {
    hr_device *device;
    hr_pool *pool;
    assert_ok(hr_device_find(where.device, &device));
    assert_ok(where.is_pinned ? hr_pinned_pool(device, &pool) : hr_default_pool(device, &pool));
    return take_from(pool, size);
}

static hr_stream *stream_of(hr_buffer buffer) {
    hr_stream *stream;
    assert_ok(hr_default_stream(info_of(buffer).device, &stream));
    return stream;
}

static void assert_copies(side to, side from, bool on_target, size_t size) {
    uint8_t *sent = malloc(size), *received = malloc(size + 2);
    for (size_t i = 0; i < size; i += 97)
        memset(sent + i, (int)(i % 251), size - i < 97 ? size - i : 97);
    hr_buffer source = take_on(from, size), target = take_on(to, size + 2);
    hr_stream *stream = stream_of(on_target ? target : source);
    assert_ok(hr_copy_from_host(NULL, hr_whole(source), sent, size));
    fill(NULL, target, 0xff);
    assert_ok(hr_stream_wait_stream(stream, stream_of(on_target ? source : target)));
    assert_ok(hr_copy(stream, hr_slice(target, 1, size), hr_whole(source)));

    // Whatever follows on that one stream follows the whole copy.
    assert_ok(hr_stream_wait_stream(stream_of(source), stream));
    fill(NULL, source, 0);
    drop(source);
    assert_ok(hr_stream_wait_stream(stream_of(target), stream));
    assert_ok(hr_copy_to_host(NULL, received, hr_whole(target), size + 2, PATIENCE));
    assert_true(received[0] == 0xff && received[size + 1] == 0xff);
    assert_true(memcmp(received + 1, sent, size) == 0);
    drop(target);
    free(sent);
    free(received);
}

static void assert_all_copy(const char *options) {
    const side sides[] = {{"cpu", false},  {"cpu", true},    {"sim:0", false},
                          {"sim:0", true}, {"sim:1", false}, {"sim:1", true}};
    use_sim(options);
    for (size_t to = 0; to < COUNT(sides); to++) {
        for (size_t from = 0; from < COUNT(sides); from++) {
            assert_copies(sides[to], sides[from], true, 1001);
            assert_copies(sides[to], sides[from], false, 1001);
        }
    }
    assert_copies(sides[2], sides[4], true, 17 * MIB);
    assert_copies(sides[2], sides[0], false, 17 * MIB);
}

TEST(with_peer_copies) { assert_all_copy("reorder=1"); }
TEST(through_the_host) { assert_all_copy("reorder=2,copy_peer=off"); }
TEST(with_no_pinned_memory) { assert_all_copy("reorder=3,copy_peer=off,pin_memory=off"); }

TEST(copies_keep_to_a_small_limit_on_pinned_memory) {
    hr_pool *pinned;
    assert_ok(hr_pinned_pool(use_sim(""), &pinned));
    assert_ok(hr_pool_set_option(pinned, HR_POOL_LIMIT, MIB));
    assert_copies((side){"sim:0", false}, (side){"cpu", false}, true, 5 * MIB);
    assert_copies((side){"cpu", false}, (side){"sim:0", false}, false, 5 * MIB);
    assert_true(stats_of(pinned).peak.reserved <= MIB);
}

TEST(an_upload_to_a_free_stream_pins_two_stages) {
    hr_pool *pinned;
    assert_ok(hr_pinned_pool(cpu(), &pinned));
    hr_buffer target = take(NULL, 80 * MIB);
    void *zeros = calloc(80, MIB);
    uint64_t start = now();
    assert_ok(hr_copy_from_host(NULL, hr_whole(target), zeros, 80 * MIB));
    bool may_have_stalled = now() - start >= 1000000000; // after which it rightly pins more
    if (stats_of(pinned).peak.reserved > 32 * MIB) assert_true(may_have_stalled);
    free(zeros);
    drop(target);
}

TEST(the_current_streams_capture_keeps_no_stage_of_another_streams_copy) {
    hr_pool *pinned;
    assert_ok(hr_pinned_pool(cpu(), &pinned));
    int32_t value = 7;
    hr_buffer target = new_buffer(sizeof value);
    assert_ok(hr_capture_begin(NULL, new_graph()));
    assert_ok(hr_copy_from_host(new_stream(), hr_whole(target), &value, sizeof value));
    assert_int_equal(stats_of(pinned).live_buffers, 0);
    assert_ok(hr_capture_end(NULL));
}

TEST(a_stream_of_neither_side_is_refused) {
    use_sim("");
    hr_buffer a = take_on((side){"sim:0", false}, 4), b = take_on((side){"sim:1", false}, 4);
    assert_fails(hr_copy(new_stream(), hr_whole(a), hr_whole(b)), HR_ERROR_INVALID, "cpu", "sim:0");
    DROP(a, b);
}

TEST(a_kernel_refuses_memory_that_its_device_cannot_touch) {
    hr_kernel *kernel =
        new_kernel((hr_kernel_desc){.name = "look", .signature = "in x", .function = idle_kernel});
    use_sim("");
    hr_buffer far = take(NULL, 4), pinned = take_on((side){"sim:0", true}, 4);
    assert_fails(hr_launch(NULL, kernel, 1, HR_ARGS(hr_arg_buffer(far))), HR_ERROR_INVALID, "look",
                 "on sim:0", "runs on cpu");
    assert_ok(hr_launch(NULL, kernel, 1, HR_ARGS(hr_arg_buffer(pinned))));
    DROP(far, pinned);
}
