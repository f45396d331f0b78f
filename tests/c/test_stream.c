// Streams: their identity, waits of the host, host functions and queues. test_ordering.c has the
// order between streams, and test_failure.c what happens when work fails.
#include "kernels.h"

#include <limits.h>

static hr_stream *current_stream(void) {
    hr_stream *stream;
    assert_ok(hr_current_stream(NULL, &stream));
    return stream;
}

TEST(streams_know_their_device_and_have_distinct_ids) {
    hr_stream *initial, *first = new_stream(), *second = new_stream();
    assert_ok(hr_default_stream(cpu(), &initial));
    assert_ptr_equal(current_stream(), initial);
    assert_ptr_equal(hr_stream_device(first), cpu());
    assert_int_equal(hr_stream_id(initial), 0);
    assert_true(hr_stream_id(first) && hr_stream_id(second));
    assert_int_not_equal(hr_stream_id(first), hr_stream_id(second));
}

TEST(a_stream_is_found_by_its_id_until_its_last_release) {
    hr_stream *stream, *found;
    assert_ok(hr_stream_find(cpu(), 0, &found));
    assert_ptr_equal(found, current_stream());
    assert_ok(hr_stream_create(cpu(), 0, &stream));
    uint64_t id = hr_stream_id(stream);
    for (int i = 0; i < 2; i++) {
        assert_ok(hr_stream_find(cpu(), id, &found));
        assert_ptr_equal(found, stream);
        hr_stream_release(stream); // the new reference is then the only one
    }
    hr_stream_release(stream);
    assert_int_equal(hr_stream_find(cpu(), id, &found), HR_ERROR_NOT_FOUND);
}

TEST(priority_is_clamped_to_the_range_of_the_device) {
    const hr_device_properties *properties = hr_device_get_properties(cpu());
    const int asked[] = {INT_MIN, -1, 0, INT_MAX};
    const int granted[] = {properties->highest_priority, -1, 0, properties->lowest_priority};
    for (size_t i = 0; i < COUNT(asked); i++) {
        hr_stream *stream;
        assert_ok(hr_stream_create(cpu(), asked[i], &stream));
        assert_int_equal(hr_stream_priority(stream), granted[i]);
        hr_stream_release(stream);
    }
}

TEST(the_cpu_has_no_native_streams) {
    hr_stream *stream;
    void *native = &stream;
    assert_fails(hr_stream_wrap(cpu(), native, &stream), HR_ERROR_UNSUPPORTED, "cpu");
    assert_fails(hr_stream_get_native(new_stream(), &native), HR_ERROR_UNSUPPORTED, "cpu");
}

static void *switch_to(void *stream) {
    assert_int_equal(hr_stream_id(current_stream()), 0);
    assert_ok(hr_set_current_stream(stream));
    return NULL;
}

TEST(the_current_stream_is_per_thread_and_retained) {
    hr_stream *stream, *initial = current_stream();
    assert_ok(hr_stream_create(cpu(), 0, &stream));
    uint64_t id = hr_stream_id(stream);
    assert_ok(hr_set_current_stream(stream));
    hr_stream_release(stream);
    join_thread(start_thread(switch_to, new_stream()));
    assert_int_equal(hr_stream_id(current_stream()), id);

    gate *held = hold(NULL);
    assert_false(is_done(stream));
    assert_ok(hr_set_current_stream(initial));
    finish(NULL); // the switch added no order
    gate_open(held);
}

TEST(query_and_synchronize_follow_the_work) {
    hr_stream *stream = new_stream();
    assert_true(is_done(stream));
    gate *held = hold(stream);
    assert_false(is_done(stream));
    assert_times_out(hr_stream_synchronize(stream, 0));
    uint64_t start = now();
    assert_times_out(hr_stream_synchronize(stream, MOMENT));
    assert_true(now() - start >= MOMENT);
    gate_open(held);
    assert_ok(hr_stream_synchronize(stream, HR_FOREVER));
    assert_true(is_done(stream));
    assert_ok(hr_stream_synchronize(stream, 0));
}

static void *open_soon(void *held) {
    sleep_for(MOMENT);
    gate_open(held);
    return NULL;
}

TEST(a_timeout_near_the_greatest_does_not_wrap_round) {
    hr_stream *stream = new_stream();
    pthread_t opener = start_thread(open_soon, hold(stream));
    assert_ok(hr_stream_synchronize(stream, HR_FOREVER - 1));
    join_thread(opener);
}

TEST(work_ends_with_no_further_call) {
    atomic_int calls = 0;
    assert_ok(hr_stream_launch_host(new_stream(), count_call, &calls, NULL));
    assert_eventually(calls == 1);
}

static hr_status note_thread(void *thread) {
    *(pthread_t *)thread = pthread_self();
    return HR_OK;
}

TEST(a_host_function_runs_off_the_calling_thread) {
    pthread_t thread = pthread_self();
    assert_ok(hr_stream_launch_host(NULL, note_thread, &thread, NULL));
    finish(NULL);
    assert_false(pthread_equal(thread, pthread_self()));
}

static void release_after_call(void *calls) { assert_int_equal((*(atomic_int *)calls)++, 1); }

TEST(a_host_function_is_released_once_after_it_ran_or_was_refused) {
    atomic_int calls = 0;
    assert_ok(hr_stream_launch_host(NULL, count_call, &calls, release_after_call));
    finish(NULL);
    assert_int_equal(calls, 2);
    assert_fails(hr_stream_launch_host(NULL, NULL, &calls, count_release), HR_ERROR_INVALID,
                 "function");
    assert_int_equal(calls, 3);
}

static hr_status wait_for_own_stream(void *stream) {
    assert_fails(hr_stream_synchronize(stream, HR_FOREVER), HR_ERROR_STATE, "own");
    assert_fails(hr_device_synchronize(cpu(), HR_FOREVER), HR_ERROR_STATE, "own");
    assert_fails(hr_device_release(cpu()), HR_ERROR_STATE, "");
    assert_false(is_done(stream));
    return HR_OK;
}

TEST(a_host_function_may_not_wait_for_its_own_stream) {
    hr_stream *stream = new_stream();
    assert_ok(hr_stream_launch_host(stream, wait_for_own_stream, stream, NULL));
    finish(stream);
}

static atomic_int nested_calls;

static hr_status queue_more(void *stream) {
    return hr_stream_launch_host(stream, count_call, &nested_calls, NULL);
}

TEST(a_host_function_may_queue_work_on_the_cpu) {
    hr_stream *stream = new_stream();
    assert_ok(hr_stream_launch_host(stream, queue_more, stream, NULL));
    assert_ok(hr_stream_launch_host(stream, queue_more, new_stream(), NULL));
    assert_eventually(nested_calls == 2);
}

TEST(a_released_stream_finishes_its_work) {
    hr_buffer buffer = new_buffer(KIB);
    hr_stream *stream;
    assert_ok(hr_stream_create(cpu(), 0, &stream));
    hr_stream_retain(stream);
    gate *held = hold(stream);
    launch_over(stream, KERNEL(set), buffer, 3);
    hr_stream_release(stream);
    hr_stream_release(stream);
    assert_true(is_done(new_stream()));
    gate_open(held);
    assert_ok(hr_device_synchronize(cpu(), PATIENCE));
    assert_int_equal(value_in(buffer), 3);
}

TEST(a_stream_may_be_released_by_its_own_host_function) {
    hr_stream *stream;
    assert_ok(hr_stream_create(cpu(), 0, &stream));
    gate *held = hold(stream);
    assert_ok(hr_stream_launch_host(stream, queue_more, stream, release_stream));
    gate_open(held);
    assert_eventually(nested_calls == 1);
    assert_ok(hr_device_synchronize(cpu(), PATIENCE));
}

TEST(blocked_streams_hold_up_no_other) {
    setenv("HEADRACE_CPU_THREADS", "2", 1);
    for (int i = 0; i < 50; i++) gate_await(hold(new_stream()), 1);
    hr_stream *stream = new_stream();
    hr_buffer buffer = new_buffer(4 * MIB);
    launch_over(stream, KERNEL(set), buffer, 9);
    finish(stream);
    assert_int_equal(value_in(buffer), 9);
}

TEST(a_thousand_streams_pass_a_count_along) {
    hr_kernel *kernel = KERNEL(increase);
    hr_buffer count = new_buffer(4);
    hr_stream *previous = new_stream();
    gate *held = hold(previous);
    for (int i = 0; i < 1000; i++) {
        hr_stream *stream = new_stream();
        assert_ok(hr_stream_wait_stream(stream, previous));
        launch_over(stream, kernel, count, 1);
        previous = stream;
    }
    assert_false(is_done(previous));
    gate_open(held);
    finish(previous);
    assert_int_equal(value_in(count), 1000);
}

TEST(streams_that_come_and_go_leave_no_threads_behind) {
    atomic_int calls = 0;
    for (int i = 0; i < 2000; i++) {
        hr_stream *stream;
        assert_ok(hr_stream_create(cpu(), 0, &stream));
        assert_ok(hr_stream_launch_host(stream, count_call, &calls, NULL));
        finish(stream);
        hr_stream_release(stream);
    }
    assert_int_equal(calls, 2000);
    assert_eventually(thread_count() < 10 + hr_device_get_properties(cpu())->compute_units);
}

// ---- A full queue, and interrupts ----

typedef struct flood {
    hr_stream *stream;
    hr_kernel *kernel;
    hr_buffer count;
    atomic_int queued;
    atomic_bool is_stopping;
} flood;

static void *pour(void *argument) {
    flood *self = argument;
    for (; !self->is_stopping; self->queued++)
        launch_over(self->stream, self->kernel, self->count, 1);
    return NULL;
}

static atomic_int checks;
static _Thread_local bool is_interrupted;

static bool check_interrupt(void) {
    checks++;
    memory_stats(); // takes locks, so none may be held
    return is_interrupted;
}

TEST(a_full_queue_blocks_its_launcher_alone_and_recovers) {
    flood self = {new_stream(), KERNEL(increase), new_buffer(4), 0, false};
    gate *held = hold(self.stream);
    hr_set_interrupt_check(check_interrupt);
    pthread_t launcher = start_thread(pour, &self);
    assert_eventually(checks > 0); // only a long wait checks
    int room = self.queued;
    assert_true(room >= 1000);

    assert_false(is_done(self.stream));
    assert_times_out(hr_stream_synchronize(self.stream, MOMENT));
    hr_stream *other = new_stream();
    launch_over(other, self.kernel, new_buffer(4), 1);
    finish(other);

    assert_int_equal(self.queued, room);

    gate_open(held);
    assert_eventually(self.queued > 2 * room);
    self.is_stopping = true;
    join_thread(launcher);
    finish(self.stream);
    assert_int_equal(value_in(self.count), self.queued);
}

TEST(an_interrupt_ends_each_kind_of_wait_and_the_work_carries_on) {
    hr_stream *stream = new_stream();
    hr_event *event = new_event(0);
    hr_kernel *kernel = KERNEL(increase);
    hr_buffer count = new_buffer(4);
    gate *held = hold(stream);
    launch_over(stream, kernel, count, 1);
    assert_ok(hr_event_record(event, stream));
    is_interrupted = true;
    hr_set_interrupt_check(check_interrupt);

    int32_t copy = -1, launches = 1;
    assert_fails(hr_stream_synchronize(stream, HR_FOREVER), HR_ERROR_INTERRUPTED, "interrupted");
    assert_fails(hr_event_synchronize(event, HR_FOREVER), HR_ERROR_INTERRUPTED, "interrupted");
    assert_fails(hr_device_synchronize(cpu(), HR_FOREVER), HR_ERROR_INTERRUPTED, "interrupted");
    assert_fails(hr_buffer_synchronize(count, HR_FOREVER), HR_ERROR_INTERRUPTED, "interrupted");
    assert_fails(hr_copy_to_host(stream, &copy, hr_whole(count), 4, HR_FOREVER),
                 HR_ERROR_INTERRUPTED, "interrupted");
    hr_status status;
    while (!(status = hr_launch(stream, kernel, 1, HR_ARGS(hr_arg_buffer(count), hr_arg_int(1)))))
        launches++;
    assert_fails(status, HR_ERROR_INTERRUPTED, "interrupted");

    hr_set_interrupt_check(NULL);
    assert_times_out(hr_stream_synchronize(stream, 10 * MOMENT));
    gate_open(held);
    finish(stream);
    assert_int_equal(value_in(count), launches);
    assert_int_equal(copy, -1);
}

// ---- Launch-blocking ----

TEST(launch_blocking_ends_each_command_before_its_call_returns) {
    setenv("HEADRACE_LAUNCH_BLOCKING", "1", 1);
    hr_stream *stream = new_stream();
    hr_buffer x = new_buffer(8 * MIB), y = new_buffer(8 * MIB);
    atomic_int calls = 0;
    launch_over(stream, KERNEL(set), x, 4);
    assert_int_equal(value_in(x), 4);
    assert_ok(hr_copy(stream, hr_whole(y), hr_whole(x)));
    assert_int_equal(value_in(y), 4);
    assert_ok(hr_fill(stream, hr_whole(y), 0xff));
    assert_int_equal(value_in(y), -1);
    assert_ok(hr_stream_launch_host(stream, count_call, &calls, NULL));
    assert_int_equal(calls, 1);
    assert_fails(hr_launch(stream, KERNEL(require_positive), 1, HR_ARGS(hr_arg_buffer(y))),
                 HR_ERROR_EXECUTION, "require_positive", "not positive");
}

TEST(launch_blocking_can_be_switched_while_running) {
    hr_stream *stream = new_stream();
    hr_buffer x = new_buffer(4);
    pthread_t opener = start_thread(open_soon, hold(stream));
    assert_ok(hr_setting_set("launch_blocking", "1"));
    launch_over(stream, KERNEL(set), x, 4);
    assert_int_equal(value_in(x), 4);
    join_thread(opener);
    assert_ok(hr_setting_set("launch_blocking", NULL));
    hold(stream);
    assert_false(is_done(stream));
}
