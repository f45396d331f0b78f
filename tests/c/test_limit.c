// Compute limits: the rules, and their effect on the CPU's threads.
#include "kernels.h"

enum { UNITS = 6, MOST_THREADS = 16 };

static void use_units(void) { assert_ok(hr_setting_set("cpu_threads", "6")); }

static void limit(hr_stream *stream, int32_t matrix, int32_t vector) {
    assert_ok(hr_stream_set_compute_limit(stream, (hr_compute_limit){matrix, vector}));
}

#define assert_limit(stream, expected_matrix, expected_vector) \
    do { \
        hr_compute_limit granted_; \
        assert_ok(hr_stream_get_compute_limit(stream, &granted_)); \
        assert_int_equal(granted_.matrix, expected_matrix); \
        assert_int_equal(granted_.vector, expected_vector); \
    } while (0)

// ---- The rules ----

TEST(a_stream_has_its_own_numbers_or_else_the_present_ones_of_its_device) {
    use_units();
    hr_stream *stream = new_stream();
    assert_limit(stream, UNITS, UNITS);
    assert_false(hr_device_is_started(cpu()));
    assert_ok(hr_device_set_compute_limit(NULL, (hr_compute_limit){3, 0}));
    assert_limit(stream, 3, UNITS);
    limit(stream, 0, 5);
    assert_ok(hr_device_set_compute_limit(NULL, (hr_compute_limit){0, 2}));
    assert_limit(stream, 3, 5);
    limit(stream, 1, 0);
    assert_limit(stream, 1, 5);
    assert_ok(hr_stream_reset_compute_limit(stream));
    assert_limit(stream, 3, 2);
    assert_ok(hr_device_reset_compute_limit(NULL));
    assert_limit(stream, UNITS, UNITS);
}

TEST(a_refused_limit_changes_nothing) {
    use_units();
    limit(NULL, 2, 3);
    assert_fails(hr_stream_set_compute_limit(NULL, (hr_compute_limit){1, UNITS + 1}),
                 HR_ERROR_INVALID, "7 compute units", "cpu has 6");
    assert_fails(hr_device_set_compute_limit(NULL, (hr_compute_limit){-1, 1}), HR_ERROR_INVALID,
                 "-1 compute units");
    assert_fails(hr_device_get_compute_limit(NULL, NULL), HR_ERROR_INVALID, "out_limit is NULL");
    assert_limit(NULL, 2, 3);
}

TEST(a_refused_partition_changes_nothing) {
    use_units();
    hr_device *sim;
    hr_stream *first = new_stream(), *pair[] = {first, new_stream()};
    assert_fails(hr_streams_partition(pair, (int32_t[]){4, 3}, 2), HR_ERROR_INVALID,
                 "the 6 of cpu");
    assert_fails(hr_streams_partition(pair, (int32_t[]){4, 0}, 2), HR_ERROR_INVALID, "give 0");
    pair[1] = first;
    assert_fails(hr_streams_partition(pair, NULL, 2), HR_ERROR_INVALID, "0 and 1", "the same");
    pair[1] = NULL;
    assert_fails(hr_streams_partition(pair, NULL, 2), HR_ERROR_INVALID, "stream 1", "NULL");
    assert_ok(hr_device_find("sim", &sim));
    assert_ok(hr_default_stream(sim, &pair[1]));
    assert_fails(hr_streams_partition(pair, NULL, 2), HR_ERROR_INVALID, "cpu and sim:0");
    assert_limit(first, UNITS, UNITS);
}

TEST(a_new_stream_does_not_inherit_the_limit_of_a_released_one) {
    use_units();
    hr_stream *old;
    assert_ok(hr_stream_create(NULL, 0, &old));
    limit(old, 1, 1);
    hr_stream_release(old);
    assert_ptr_equal(new_stream(), old);
    assert_limit(old, UNITS, UNITS);
}

// ---- Threads ----

// Each thread that joins a launch stops at the gate, and is noted once.
typedef struct crowd {
    gate *gate;
    atomic_int count;
    _Atomic pthread_t threads[MOST_THREADS];
} crowd;

static bool has_thread(crowd *self, pthread_t thread) {
    for (int i = 0; i < self->count; i++) {
        if (pthread_equal(self->threads[i], thread)) return true;
    }
    return false;
}

static void join_crowd(const hr_value *arguments, hr_tile *tile) {
    (void)tile;
    crowd *self = arguments[0].pointer;
    if (!has_thread(self, pthread_self())) self->threads[self->count++] = pthread_self();
    gate_pass(self->gate);
}

static hr_kernel *crowd_kernel(bool is_matrix) {
    return new_kernel((hr_kernel_desc){
        .name = "crowd", .signature = "u64 crowd", .function = join_crowd, .is_matrix = is_matrix});
}

static crowd *new_crowd(void) {
    crowd *self = contents(new_buffer(sizeof *self));
    self->gate = new_gate();
    return self;
}

static crowd *gather(hr_stream *stream, bool is_matrix) {
    crowd *self = new_crowd();
    assert_ok(
        hr_launch(stream, crowd_kernel(is_matrix), 1000, HR_ARGS(hr_arg_uint((uintptr_t)self))));
    return self;
}

// So many are in the kernel at once, and no more come while they are held there.
static void expect_threads(crowd *self, int expected) {
    gate_await(self->gate, expected);
    sleep_for(MOMENT);
    assert_int_equal(self->count, expected);
    gate_open(self->gate);
}

TEST(each_kernel_has_the_limit_under_which_it_was_queued) {
    use_units();
    hr_stream *stream = new_stream();
    gate *held = hold(stream);
    crowd *unlimited = gather(stream, false);
    limit(stream, 4, 2);
    crowd *matrix = gather(stream, true), *vector = gather(stream, false);
    assert_ok(hr_device_set_compute_limit(NULL, (hr_compute_limit){1, 3}));
    assert_ok(hr_stream_reset_compute_limit(stream));
    crowd *alone = gather(stream, true), *inherited = gather(stream, false);
    assert_ok(hr_device_reset_compute_limit(NULL));
    crowd *freed = gather(stream, true);

    gate_open(held);
    expect_threads(unlimited, UNITS);
    expect_threads(matrix, 4);
    expect_threads(vector, 2);
    expect_threads(alone, 1);
    expect_threads(inherited, 3);
    expect_threads(freed, UNITS);
    finish(stream);
    assert_int_equal(matrix->count + vector->count + alone->count + inherited->count, 10);
}

TEST(a_limit_outlasts_the_release_of_its_device) {
    use_units();
    limit(NULL, 0, 2);
    atomic_int calls = 0;
    assert_ok(hr_stream_launch_host(NULL, count_call, &calls, NULL));
    assert_ok(hr_device_release(NULL));
    expect_threads(gather(NULL, false), 2);
    finish(NULL);
}

TEST(shares_have_no_thread_in_common) {
    use_units();
    hr_stream *streams[] = {new_stream(), new_stream()};
    for (int i = 0; i < 2; i++) { // under plain limits, both would now start from the same worker
        limit(streams[i], 1, 1);
        expect_threads(gather(streams[i], false), 1);
    }
    assert_ok(hr_streams_partition(streams, (int32_t[]){4, 2}, 2));
    limit(streams[0], 1, 1); // and back, which keeps the share
    limit(streams[0], 4, 4);
    crowd *crowds[2];
    for (int i = 0; i < 2; i++) {
        crowds[i] = gather(streams[i], false);
        expect_threads(crowds[i], i ? 2 : 4);
        finish(streams[i]);
    }
    for (int i = 0; i < crowds[1]->count; i++) {
        assert_false(has_thread(crowds[0], crowds[1]->threads[i]));
    }
}

TEST(workers_that_were_kept_out_for_long_come_back) {
    use_units();
    hr_buffer y = new_buffer(MIB);
    hr_kernel *kernel = KERNEL(increase);
    limit(NULL, 2, 2);
    for (int i = 0; i < 200; i++) {
        launch_over(NULL, kernel, y, 1);
        finish(NULL);
    }
    assert_int_equal(value_in(y), 200);
    assert_ok(hr_stream_reset_compute_limit(NULL));
    expect_threads(gather(NULL, false), UNITS);
    finish(NULL);
}

TEST(large_copies_and_fills_keep_to_the_vector_limit) {
    use_units();
    assert_ok(hr_device_set_compute_limit(NULL, (hr_compute_limit){UNITS, 1}));
    hr_buffer from = new_buffer(8 * MIB), to = new_buffer(8 * MIB);
    assert_ok(hr_fill(NULL, hr_slice(from, 0, 1), 0));
    finish(NULL);
    int threads = thread_count();
    assert_ok(hr_fill(NULL, hr_whole(from), 1));
    assert_ok(hr_copy(NULL, hr_whole(to), hr_whole(from)));
    finish(NULL);
    assert_int_equal(value_in(to), 0x01010101);
    assert_int_equal(thread_count(), threads); // workers start when they are first wanted
    assert_ok(hr_device_reset_compute_limit(NULL));
    assert_ok(hr_copy(NULL, hr_whole(to), hr_whole(from)));
    finish(NULL);
    assert_int_equal(thread_count(), threads + UNITS - 1);
}

// ---- Graphs ----

static hr_graph *graph_of(hr_graph_dispatch dispatch, int lanes, crowd *first, crowd *second) {
    hr_graph *graph = new_graph();
    assert_ok(hr_graph_set_option(graph, HR_GRAPH_DISPATCH, dispatch));
    assert_ok(hr_graph_set_option(graph, HR_GRAPH_STREAMS, lanes));
    assert_ok(hr_graph_add_launch(graph, crowd_kernel(true), hr_fixed(1000),
                                  HR_ARGS(hr_arg_uint((uintptr_t)first))));
    assert_ok(hr_graph_add_launch(graph, crowd_kernel(false), hr_fixed(1000),
                                  HR_ARGS(hr_arg_uint((uintptr_t)second))));
    return graph;
}

static const hr_graph_dispatch dispatches[] = {HR_DISPATCH_NODES, HR_DISPATCH_GROUPS,
                                               HR_DISPATCH_REPLAY};

TEST(a_graph_has_the_limit_of_the_stream_that_launches_it) {
    use_units();
    for (size_t i = 0; i < COUNT(dispatches); i++) {
        crowd *matrix = new_crowd(), *vector = new_crowd();
        hr_graph *graph = graph_of(dispatches[i], 1, matrix, vector);
        for (int32_t units = 4; units >= 3; units--) {
            limit(NULL, units, units - 2);
            assert_ok(hr_graph_launch(graph, NULL));
            expect_threads(matrix, units);
            expect_threads(vector, units - 2);
            finish(NULL);
            *matrix = (crowd){.gate = new_gate()};
            *vector = (crowd){.gate = new_gate()};
        }
    }
}

TEST(so_has_each_of_its_lanes) {
    use_units();
    limit(NULL, 1, 1);
    for (size_t i = 0; i < COUNT(dispatches); i++) {
        crowd *first = new_crowd(), *second = new_crowd();
        assert_ok(hr_graph_launch(graph_of(dispatches[i], 2, first, second), NULL));
        expect_threads(first, 1);
        expect_threads(second, 1);
        finish(NULL);
    }
}

// ---- Races ----

static atomic_bool is_over;

static void *change_limits(void *stream) {
    for (int32_t i = 0; !is_over; i++) {
        assert_ok(hr_device_set_compute_limit(NULL, (hr_compute_limit){0, 1 + i % UNITS}));
        assert_ok(i % 3 ? hr_stream_reset_compute_limit(stream)
                        : hr_streams_partition((hr_stream *[]){stream}, (int32_t[]){3}, 1));
        sleep_for(MOMENT / 1000);
    }
    return NULL;
}

TEST(limits_may_change_while_another_thread_launches) {
    use_units();
    hr_stream *stream = new_stream();
    hr_buffer y = new_buffer(256 * KIB);
    hr_kernel *kernel = KERNEL(increase);
    pthread_t changer = start_thread(change_limits, stream);
    for (int i = 1; i <= 500; i++) {
        launch_over(stream, kernel, y, 1);
        if (i % 10 == 0) finish(stream);
    }
    is_over = true;
    join_thread(changer);
    assert_int_equal(value_in(y), 500);
}
