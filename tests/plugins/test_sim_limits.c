// Compute limits on the simulator, where a launch has one tile for each unit that it occupies.
#include "on_sim.h"

static void count_tile(const hr_value *arguments, hr_tile *tile) {
    (void)tile;
    count_release(arguments[0].pointer);
}

static hr_status launch_counter(hr_stream *stream, bool is_matrix, atomic_int *tiles) {
    hr_kernel_desc desc = {.struct_size = sizeof desc,
                           .name = "count_tile",
                           .signature = "u64 tiles",
                           .function = count_tile,
                           .is_matrix = is_matrix};
    hr_kernel *kernel;
    assert_ok(hr_kernel_create(sim, &desc, &kernel));
    hr_status status = hr_launch(stream, kernel, 100, HR_ARGS(hr_arg_uint((uintptr_t)tiles)));
    hr_kernel_release(kernel);
    return status;
}

static int units_taken(hr_stream *stream, bool is_matrix) {
    atomic_int tiles = 0;
    assert_ok(launch_counter(stream, is_matrix, &tiles));
    finish(stream);
    return tiles;
}

static void expect_units(hr_stream *stream, int matrix, int vector) {
    hr_compute_limit granted;
    assert_ok(hr_stream_get_compute_limit(stream, &granted));
    assert_int_equal(granted.matrix, matrix);
    assert_int_equal(granted.vector, vector);
    assert_int_equal(units_taken(stream, true), matrix);
    assert_int_equal(units_taken(stream, false), vector);
}

TEST(a_launch_occupies_what_was_granted) {
    start("");
    expect_units(NULL, 16, 16);
    assert_ok(hr_device_set_compute_limit(sim, (hr_compute_limit){5, 3}));
    expect_units(NULL, 5, 3);
    expect_units(sim_stream(0), 5, 3);
}

TEST(one_partition_has_the_larger_number_in_whole_groups) {
    start("unit_group=4");
    static const struct {
        hr_compute_limit asked;
        int granted;
    } steps[] = {{{0, 2}, 16}, {{11, 0}, 8}, {{1, 0}, 4}, {{0, 13}, 12}};
    for (size_t i = 0; i < COUNT(steps); i++) {
        assert_ok(hr_stream_set_compute_limit(NULL, steps[i].asked));
        expect_units(NULL, steps[i].granted, steps[i].granted);
    }
}

TEST(shares_are_refused_when_the_groups_run_out) {
    start("unit_group=6");
    hr_stream *streams[] = {sim_stream(0), sim_stream(0), sim_stream(0)};
    assert_fails(hr_streams_partition(streams, NULL, 3), HR_ERROR_INVALID, "share 2", "no group");
    expect_units(streams[0], 16, 16);
    assert_ok(hr_streams_partition(streams, NULL, 2));
    expect_units(streams[1], 6, 6);
}

TEST(no_work_runs_past_a_limit_that_could_not_be_applied) {
    start("");
    assert_ok(hr_stream_set_compute_limit(NULL, (hr_compute_limit){2, 2}));
    configure("fail", "limit:1");
    atomic_int tiles = 0;
    assert_fails(launch_counter(NULL, false, &tiles), HR_ERROR_SYSTEM, "compute limit", "injected");
    expect_units(NULL, 2, 2);
    assert_int_equal(tiles, 0);
}

TEST(a_change_does_not_wait_for_a_full_queue) {
    start("queue_depth=1");
    gate *held = hold(NULL);
    assert_ok(hr_stream_set_compute_limit(NULL, (hr_compute_limit){2, 7}));
    gate_open(held);
    expect_units(NULL, 2, 7);
}

TEST(a_device_that_cannot_says_so) {
    start("limit_units=off");
    assert_fails(hr_device_set_compute_limit(sim, (hr_compute_limit){1, 1}), HR_ERROR_UNSUPPORTED,
                 "sim:0", "limit_units");
    assert_ok(hr_device_reset_compute_limit(sim));
    expect_units(NULL, 16, 16);
}
