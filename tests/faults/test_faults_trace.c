// Faults while traces are recorded, read and replayed, and under the allocators for other
// libraries.
#include "programs.h"

#include <headrace/allocator.h>
#include <headrace/record.h>
#include <headrace/replay.h>

static const char *path;

static void work(void) {
    hr_stream *first = own_stream(tried), *second = own_stream(tried);
    hr_buffer x = own_buffer_with((hr_buffer_desc){.stream = first, .tag = "x"}, 2 * MIB);
    STEP(hr_fill(first, start_of(x), 1));
    STEP(hr_stream_wait_stream(second, first));
    hr_buffer y = own_buffer(second, KIB);
    STEP(hr_copy(second, start_of(y), start_of(x)));
    disown(object_of(x));
    expect(second, y, ONES);
    disown(object_of(y));
}

static hr_status stop_status;

static void stop_recording(void *recording) { stop_status = hr_recording_stop(recording); }

static const hr_trace *own_trace(void) {
    const hr_trace *trace;
    STEP(hr_trace_create_from_file(path, NULL, &trace));
    OWN((void *)trace, hr_trace_release);
    return trace;
}

// A recording that says it is whole must be.
static void recordings(void) {
    hr_recording *recording;
    STEP(hr_recording_start(path, NULL, &recording));
    own(recording, stop_recording);
    work();
    LAST_CHANCE((disown(recording), stop_status));
    assert_true(own_trace()->peak_live_bytes >= 2 * MIB + KIB);
}

TEST(recordings_on_cpu) {
    path = scratch_path("recorded");
    assert_int_equal(sweep(recordings, "cpu"), 0);
}

static void stop_timeline(void *unused) {
    (void)unused;
    stop_status = hr_timeline_stop(PATIENCE, NULL);
}

static void timelines(void) {
    STEP(hr_timeline_start(path,
                           &(hr_timeline_options){sizeof(hr_timeline_options), .capacity = 64}));
    own(&stop_status, stop_timeline);
    work();
    LAST_CHANCE((disown(&stop_status), stop_status));
}

TEST(timelines_on_sim) {
    path = scratch_path("timeline.json");
    assert_int_equal(sweep(timelines, "sim"), 0);
}

static void record_work(const void *unused) {
    (void)unused;
    hr_recording *recording;
    assert_ok(hr_recording_start(path, NULL, &recording));
    hr_stream *streams[] = {new_stream(), new_stream()};
    for (size_t i = 0; i < 4; i++) {
        hr_buffer buffer;
        assert_ok(hr_buffer_allocate(streams[i % 2], (i + 1) * MIB, &buffer));
        assert_ok(hr_fill(streams[1], start_of(buffer), 0));
        assert_ok(hr_buffer_release(buffer));
    }
    assert_ok(hr_recording_stop(recording));
}

// Running out of the host's memory must never read as the trace's not fitting.
static void replays(void) {
    const hr_trace *trace = own_trace();
    hr_replay_options options = {.struct_size = sizeof options, .limit = 4096 * MIB};
    for (; options.allocator <= HR_REPLAY_MINDSPORE_VMM; options.allocator++) {
        hr_replay_result result = {.struct_size = sizeof result};
        STEP(hr_replay(trace, &options, &result));
        assert_true(result.fits);
    }
    const hr_holdings *holdings;
    STEP(hr_holdings_create(trace, trace->peak_event, true, &holdings));
    hr_holdings_release(holdings);
}

TEST(replays_on_the_host) {
    path = scratch_path("recorded");
    assert_int_equal(run_in_subprocess(record_work, NULL), 0);
    assert_int_equal(sweep(replays, "cpu"), 0);
}

static void free_block(void *pointer) { assert_ok(hr_free(*(void **)pointer)); }

static void host_blocks(void) {
    static void *small, *large;
    hr_pool *pool = own_pool(NULL);
    STEP(hr_malloc(pool, 100, &small));
    own((void *)&small, free_block);
    memset(small, 7, 100);
    STEP(hr_calloc(pool, 2, MIB, &large));
    own((void *)&large, free_block);
    STEP(hr_realloc(&small, 3 * MIB));
    assert_int_equal(((char *)small)[99] + ((char *)large)[MIB], 7);
}
SWEEP(host_blocks, cpu)
