// How the CPU shares a kernel's range among its threads.
#include "graphs.h"

static void use_threads(const char *count) { setenv("HEADRACE_CPU_THREADS", count, 1); }

static hr_kernel *kernel_of(hr_kernel_function function, const char *signature, int64_t grain) {
    return new_kernel((hr_kernel_desc){
        .name = "sample", .signature = signature, .function = function, .grain = grain});
}

static void count_visits(const hr_value *arguments, hr_tile *tile) {
    assert_true(0 <= tile->begin && tile->begin < tile->end && tile->end <= tile->items);
    assert_int_equal(tile->items, arguments[1].i64);
    atomic_int *visits = arguments[0].pointer;
    for (int64_t i = tile->begin; i < tile->end; i++)
        atomic_fetch_add_explicit(&visits[i], 1, memory_order_relaxed);
}

static void visit_every_item(const void *threads) {
    use_threads(threads);
    const int64_t grains[] = {1, 7, 4096, INT64_MAX};
    const int64_t counts[] = {1, 2, 3, 13, 14, 15, 64, 1000, 8191, 8192, 100003};
    for (size_t g = 0; g < COUNT(grains); g++) {
        hr_kernel *kernel = kernel_of(count_visits, "inout visits, i64 items", grains[g]);
        for (size_t c = 0; c < COUNT(counts); c++) {
            hr_buffer visits = new_buffer((size_t)counts[c] * sizeof(atomic_int));
            for (int i = 0; i < 5; i++) launch_over(NULL, kernel, visits, (int32_t)counts[c]);
            finish(NULL);
            assert_int_equal(value_in(visits), 5);
        }
    }
}

TEST(every_item_is_visited_exactly_once) {
    const char *threads[] = {"1", "2", "3", "16"};
    for (size_t i = 0; i < COUNT(threads); i++)
        assert_int_equal(run_in_subprocess(visit_every_item, threads[i]), 0);
}

static _Atomic int64_t items_seen;
static atomic_int tiles_seen;

static void count_items(const hr_value *arguments, hr_tile *tile) {
    (void)arguments;
    items_seen += tile->end - tile->begin;
    tiles_seen++;
}

TEST(the_largest_range_is_divided_without_overflow) {
    use_threads("3");
    assert_ok(hr_launch(NULL, kernel_of(count_items, "", 1), INT64_MAX, NULL, 0));
    finish(NULL);
    assert_true(items_seen == INT64_MAX);
}

TEST(a_range_within_the_grain_is_not_divided) {
    use_threads("4");
    assert_ok(hr_launch(NULL, kernel_of(count_items, "", 1000), 1000, NULL, 0));
    finish(NULL);
    assert_int_equal(tiles_seen, 1);
}

// Each thread that joins the launch stops at the gate.
typedef struct crowd {
    gate *gate;
    atomic_int arrivals;
} crowd;

static void join_crowd(const hr_value *arguments, hr_tile *tile) {
    (void)tile;
    crowd *self = (crowd *)(uintptr_t)arguments[0].u64;
    self->arrivals++;
    gate_pass(self->gate);
}

static void gather(crowd *self, hr_stream *stream) {
    self->gate = new_gate();
    hr_kernel *kernel = kernel_of(join_crowd, "u64 crowd", 1);
    assert_ok(hr_launch(stream, kernel, 1000, HR_ARGS(hr_arg_uint((uintptr_t)self))));
}

static void count_threads_at_once(const void *threads) {
    use_threads(threads);
    int expected = (int)strtol(threads, NULL, 10);
    assert_int_equal(hr_device_get_properties(cpu())->compute_units, expected);
    for (int round = 0; round < 2; round++) { // the second finds the workers asleep
        crowd all = {0};
        gather(&all, NULL);
        gate_await(all.gate, expected);
        sleep_for(MOMENT);
        assert_int_equal(all.arrivals, expected);
        gate_open(all.gate);
        finish(NULL);
        sleep_for(MOMENT);
    }
}

TEST(a_launch_gets_as_many_threads_as_the_setting_says) {
    const char *threads[] = {"1", "2", "5"};
    for (size_t i = 0; i < COUNT(threads); i++)
        assert_int_equal(run_in_subprocess(count_threads_at_once, threads[i]), 0);
}

TEST(a_replayed_graph_shares_out_a_large_kernel_between_small_ones) {
    use_threads("2");
    crowd all = {.gate = new_gate()};
    hr_buffer total = new_buffer(4);
    hr_graph *graph = new_graph();
    set_option(graph, HR_GRAPH_DISPATCH, HR_DISPATCH_REPLAY);
    add_increase(graph, total, hr_arg_int(1));
    assert_ok(hr_graph_add_launch(graph, kernel_of(join_crowd, "u64 crowd", 1), hr_fixed(1000),
                                  HR_ARGS(hr_arg_uint((uintptr_t)&all))));
    add_increase(graph, total, hr_arg_int(2));
    assert_ok(hr_graph_launch(graph, NULL));
    gate_await(all.gate, 2);
    assert_int_equal(value_in(total), 1);
    gate_open(all.gate);
    finish(NULL);
    assert_int_equal(value_in(total), 3);
}

TEST(a_launch_that_holds_every_worker_does_not_stop_another_stream) {
    use_threads("3");
    static crowd all;
    gather(&all, new_stream());
    gate_await(all.gate, 3);
    hr_buffer y = new_buffer(4 * MIB);
    launch_over(NULL, KERNEL(set), y, 2);
    finish(NULL);
    assert_int_equal(value_in(y), 2);
}

// The only worker is kept busy while two launches begin. Returns which of them it then joins.
static int chosen_by_the_worker(int first_priority, int second_priority) {
    crowd blocker = {0}, rivals[2] = {{0}};
    const int priorities[] = {first_priority, second_priority};
    gather(&blocker, NULL);
    gate_await(blocker.gate, 2);
    for (size_t i = 0; i < COUNT(rivals); i++) {
        hr_stream *stream;
        assert_ok(hr_stream_create(cpu(), priorities[i], &stream));
        gather(&rivals[i], stream);
        gate_await(rivals[i].gate, 1);
        hr_stream_release(stream);
    }
    gate_open(blocker.gate);
    assert_eventually(rivals[0].arrivals + rivals[1].arrivals == 3);
    int chosen = rivals[1].arrivals == 2;
    for (size_t i = 0; i < COUNT(rivals); i++) gate_open(rivals[i].gate);
    assert_ok(hr_device_synchronize(cpu(), PATIENCE));
    return chosen;
}

TEST(a_free_worker_joins_the_more_urgent_launch) {
    use_threads("2");
    assert_int_equal(chosen_by_the_worker(-1, 0), 0);
    assert_int_equal(chosen_by_the_worker(0, -1), 1);
}

TEST(a_failure_in_any_tile_fails_the_launch) {
    use_threads("4");
    hr_kernel *kernel = KERNEL(require_positive);
    hr_buffer x = new_buffer(MIB);
    const size_t items = MIB / 4, places[] = {0, items / 2, items - 1};
    for (size_t i = 0; i < COUNT(places); i++) {
        launch_over(NULL, KERNEL(set), x, 1);
        assert_ok(hr_launch(NULL, kernel, (int64_t)items, HR_ARGS(hr_arg_buffer(x))));
        finish(NULL);
        assert_ok(hr_fill(NULL, hr_slice(x, places[i] * 4, 4), 0));
        assert_ok(hr_launch(NULL, kernel, (int64_t)items, HR_ARGS(hr_arg_buffer(x))));
        assert_fails(hr_stream_synchronize(NULL, PATIENCE), HR_ERROR_EXECUTION, "not positive");
        assert_ok(hr_stream_clear_error(NULL));
    }
}
