// Many threads at once. These check their results, but chiefly give the sanitizers races to find.
#include "graphs.h"

enum { THREADS = 6, STREAMS = 4 };

typedef struct shared {
    hr_stream *streams[STREAMS];
    hr_kernel *set, *increase, *add;
    hr_event *event;
    hr_graph *graph;
    hr_buffer buffer;
} shared;

typedef struct actor {
    const shared *all;
    uint32_t seed;
} actor;

static uint32_t pick(actor *self, uint32_t count) {
    self->seed = self->seed * 1664525 + 1013904223;
    return (self->seed >> 8) % count;
}

static hr_stream *pick_stream(actor *self) { return self->all->streams[pick(self, STREAMS)]; }

static shared prepare(void) {
    setenv("HEADRACE_CPU_THREADS", "3", 1);
    shared all = {
        {0},         KERNEL(set), KERNEL(increase), KERNEL(add), new_event(HR_EVENT_TIMING),
        new_graph(), {0}};
    for (int i = 0; i < STREAMS; i++) all.streams[i] = new_stream();
    return all;
}

static void run_actors(const shared *all, void *(*act)(void *)) {
    actor actors[THREADS];
    pthread_t threads[THREADS];
    for (uint32_t i = 0; i < THREADS; i++) {
        actors[i] = (actor){all, i + 1};
        threads[i] = start_thread(act, &actors[i]);
    }
    for (int i = 0; i < THREADS; i++) join_thread(threads[i]);
    assert_ok(hr_device_synchronize(cpu(), PATIENCE));

    hr_pool *pool;
    assert_ok(hr_default_pool(cpu(), &pool));
    assert_ok(hr_pool_verify(pool));
    assert_int_equal(memory_stats().current.pending, 0);
}

static void *share_a_stream(void *argument) {
    actor *self = argument;
    hr_stream *stream = self->all->streams[0];
    for (int i = 0; i < 10000; i++) {
        launch_over(stream, self->all->increase, self->all->buffer, 1);
        if (pick(self, 50) == 0) is_done(stream);
        if (pick(self, 500) == 0) finish(stream);
    }
    return NULL;
}

TEST(threads_share_one_stream) {
    shared all = prepare();
    all.buffer = new_buffer(4);
    run_actors(&all, share_a_stream);
    assert_int_equal(value_in(all.buffer), THREADS * 10000);
}

// A value hops from stream to stream and from buffer to buffer, each released as soon as it is
// read.
static void *relay(void *argument) {
    actor *self = argument;
    for (int round = 0; round < 20; round++) {
        size_t size = (size_t)4 << pick(self, 16);
        hr_stream *stream = pick_stream(self);
        hr_buffer x, y;
        int32_t start = (int32_t)pick(self, 1000000), last;
        assert_ok(hr_buffer_allocate(stream, size, &x));
        launch_over(stream, self->all->set, x, start);
        for (int hop = 0; hop < 30; hop++) {
            hr_stream *next = pick_stream(self);
            assert_ok(hr_stream_wait_stream(next, stream));
            assert_ok(hr_buffer_allocate(pick_stream(self), size, &y));
            assert_ok(hr_launch(next, self->all->add, (int64_t)size / 4,
                                HR_ARGS(hr_arg_buffer(y), hr_arg_buffer(x), hr_arg_int(1))));
            assert_ok(hr_buffer_release(x));
            x = y, stream = next;
        }
        assert_ok(hr_copy_to_host(stream, &last, hr_slice(x, size - 4, 4), 4, PATIENCE));
        assert_int_equal(last, start + 30);
        assert_int_equal(value_in(x), last);
        assert_ok(hr_buffer_release(x));
        if (pick(self, 10) == 0) assert_ok(hr_device_empty_cache(cpu(), NULL));
    }
    return NULL;
}

TEST(values_are_relayed_through_shared_streams_and_one_pool) {
    shared all = prepare();
    run_actors(&all, relay);
}

// With no spinning, every hand-over goes through sleeping and waking.
TEST(no_wake_up_is_lost) {
    setenv("HEADRACE_SPIN_MICROSECONDS", "0", 1);
    shared all = prepare();
    run_actors(&all, relay);
}

static void *churn(void *argument) {
    actor *self = argument;
    hr_event *event = self->all->event;
    for (int i = 0; i < 300; i++) {
        hr_stream *stream;
        hr_kernel *kernel;
        hr_buffer y;
        hr_kernel_desc desc = HR_KERNEL_DESC(set);
        assert_ok(hr_stream_create(cpu(), -(int)pick(self, 2), &stream));
        assert_ok(hr_set_current_stream(stream));
        assert_ok(hr_kernel_create(cpu(), &desc, &kernel));
        assert_ok(hr_buffer_allocate(NULL, KIB, &y));
        assert_ok(hr_stream_wait_event(stream, event));
        launch_over(NULL, kernel, y, i);
        assert_ok(hr_event_record(event, stream));
        assert_ok(hr_stream_wait_event(pick_stream(self), event));
        hr_kernel_release(kernel);
        hr_stream_release(stream);
        if (pick(self, 8) == 0) {
            assert_ok(hr_buffer_synchronize(y, PATIENCE));
            assert_int_equal(value_in(y), i);
        }
        assert_ok(hr_buffer_release(y));
        if (pick(self, 20) == 0) assert_ok(hr_event_synchronize(event, PATIENCE));
        if (pick(self, 50) == 0) assert_ok(hr_device_synchronize(cpu(), PATIENCE));
    }
    return NULL;
}

TEST(objects_come_and_go_around_one_event) {
    shared all = prepare();
    run_actors(&all, churn);
}

static void *fail_and_clear(void *argument) {
    actor *self = argument;
    for (int i = 0; i < 500; i++) {
        hr_stream *stream = pick_stream(self);
        if (pick(self, 4) == 0) poison(stream, "planned");
        assert_ok(hr_stream_wait_stream(pick_stream(self), stream));
        hr_status status = hr_stream_synchronize(stream, PATIENCE);
        if (status != HR_OK) assert_fails(status, HR_ERROR_EXECUTION, "planned");
        assert_ok(hr_stream_clear_error(stream));
    }
    for (int i = 0; i < STREAMS; i++) assert_ok(hr_stream_clear_error(self->all->streams[i]));
    return NULL;
}

TEST(failures_spread_and_are_cleared) {
    shared all = prepare();
    run_actors(&all, fail_and_clear);
}

static void *run_graph(void *argument) {
    actor *self = argument;
    for (int i = 0; i < 200; i++) assert_ok(hr_graph_launch(self->all->graph, pick_stream(self)));
    return NULL;
}

TEST(threads_run_one_graph_on_several_streams) {
    shared all = prepare();
    const size_t size = 64 * KIB;
    hr_tensor x = add_tensor(all.graph, HR_TENSOR_TEMP, "x", size);
    hr_tensor y = add_tensor(all.graph, HR_TENSOR_TEMP, "y", size);
    assert_ok(hr_graph_add_fill(all.graph, hr_arg_tensor(x), 0));
    assert_ok(add_step(all.graph, y, x, size));
    assert_ok(hr_graph_add_launch(all.graph, KERNEL(require_positive), hr_fixed(size / 4),
                                  HR_ARGS(hr_arg_tensor(y))));
    run_actors(&all, run_graph);
}

static void *work_or_restart(void *argument) {
    actor *self = argument;
    for (int i = 0; i < 100; i++) {
        hr_stream *stream = pick_stream(self);
        hr_buffer y;
        atomic_int calls = 0;
        assert_ok(hr_buffer_allocate(stream, 64 * KIB, &y));
        launch_over(stream, self->all->set, y, i);
        assert_ok(hr_buffer_release(y));
        assert_ok(hr_stream_launch_host(stream, count_call, &calls, NULL));
        assert_ok(hr_event_record(self->all->event, stream));
        finish(stream);
        assert_int_equal(calls, 1);
        hr_status status = hr_device_release(cpu());
        if (status != HR_OK) assert_fails(status, HR_ERROR_STATE, "");
    }
    return NULL;
}

TEST(the_device_is_released_under_working_threads) {
    shared all = prepare();
    run_actors(&all, work_or_restart);
}
