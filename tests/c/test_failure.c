// Failed work: how it poisons its stream, whom it reaches, and how it is cleared.
#include "kernels.h"

static void assert_poisoned(hr_stream *stream, const char *cause) {
    assert_fails(hr_stream_synchronize(stream, PATIENCE), HR_ERROR_EXECUTION, cause);
}

static void assert_runs_work(hr_stream *stream) {
    hr_buffer buffer = new_buffer(4);
    launch_over(stream, KERNEL(set), buffer, 1);
    finish(stream);
    assert_int_equal(value_in(buffer), 1);
}

TEST(a_failed_kernel_is_named_with_its_cause_every_time) {
    hr_stream *stream = new_stream();
    hr_buffer zeros = new_buffer(4 * MIB);
    assert_ok(hr_launch(stream, KERNEL(require_positive), MIB, HR_ARGS(hr_arg_buffer(zeros))));
    for (int i = 0; i < 2; i++)
        assert_fails(hr_stream_synchronize(stream, PATIENCE), HR_ERROR_EXECUTION,
                     "require_positive", "an item is not positive");
    bool done = false;
    assert_fails(hr_stream_query(stream, &done), HR_ERROR_EXECUTION, "require_positive");
    assert_true(done);
    assert_fails(hr_buffer_synchronize(zeros, PATIENCE), HR_ERROR_EXECUTION, "require_positive");
}

TEST(later_work_is_accepted_and_skipped) {
    hr_stream *stream = new_stream();
    hr_buffer x = new_buffer(4), y = new_buffer(4);
    atomic_int calls = 0, releases = 0;
    int32_t number = 5;
    launch_over(stream, KERNEL(set), x, 1);
    poison(stream, "first cause");
    assert_poisoned(stream, "first cause");

    launch_over(stream, KERNEL(set), y, 2);
    assert_ok(hr_fill(stream, hr_whole(y), 3));
    assert_ok(hr_copy(stream, hr_whole(y), hr_whole(x)));
    assert_ok(hr_copy_from_host(stream, hr_whole(y), &number, 4));
    assert_ok(hr_stream_launch_host(stream, count_call, &calls, NULL));
    assert_ok(hr_stream_launch_host(stream, count_call, &releases, count_release));
    poison(stream, "second cause");
    assert_fails(hr_copy_to_host(stream, &number, hr_whole(x), 4, PATIENCE), HR_ERROR_EXECUTION,
                 "first cause");
    assert_int_equal(value_in(x), 1);
    assert_int_equal(value_in(y), 0);
    assert_int_equal(calls, 0);
    assert_int_equal(releases, 1);
}

TEST(other_streams_carry_on) {
    hr_stream *failed = new_stream();
    poison(failed, "local");
    assert_poisoned(failed, "local");
    assert_runs_work(new_stream());
    assert_runs_work(NULL);
}

TEST(an_event_reports_only_what_came_before_it) {
    hr_stream *stream = new_stream(), *follower = new_stream();
    hr_event *before = new_event(0), *after = new_event(0);
    gate *held = hold(stream);
    assert_ok(hr_event_record(before, stream));
    poison(stream, "between");
    assert_ok(hr_event_record(after, stream));
    gate_open(held);
    bool done;
    assert_fails(hr_event_synchronize(after, PATIENCE), HR_ERROR_EXECUTION, "between");
    assert_fails(hr_event_query(after, &done), HR_ERROR_EXECUTION, "between");
    assert_ok(hr_event_synchronize(before, 0));
    assert_ok(hr_stream_wait_event(follower, before));
    assert_runs_work(follower);
}

static void pass_along_a_chain(bool wait_first) {
    hr_stream *first = new_stream(), *second = new_stream(), *third = new_stream();
    hr_buffer y = new_buffer(4);
    gate *held = hold(first);
    poison(first, "upstream");
    if (!wait_first) {
        gate_open(held);
        assert_poisoned(first, "upstream");
    }
    assert_ok(hr_stream_wait_stream(second, first));
    assert_ok(hr_stream_wait_stream(third, second));
    launch_over(third, KERNEL(set), y, 1);
    gate_open(held);
    assert_poisoned(third, "upstream");
    assert_poisoned(second, "upstream");
    assert_int_equal(value_in(y), 0);
}

TEST(a_failure_reaches_streams_that_were_already_waiting) { pass_along_a_chain(true); }
TEST(a_failure_that_the_host_has_seen_still_reaches_waiters) { pass_along_a_chain(false); }

TEST(a_poisoned_stream_still_performs_its_waits) {
    hr_stream *failed = new_stream(), *slow = new_stream();
    poison(failed, "early");
    gate *held = hold(slow);
    assert_ok(hr_stream_wait_stream(failed, slow));
    assert_times_out(hr_stream_synchronize(failed, MOMENT));
    assert_false(is_done(failed));
    gate_open(held);
    assert_poisoned(failed, "early");
    finish(slow);
}

TEST(clearing_lets_work_run_again_until_the_next_failure) {
    hr_stream *stream = new_stream();
    assert_ok(hr_stream_clear_error(stream));
    const char *causes[] = {"one", "two", "three"};
    for (size_t i = 0; i < COUNT(causes); i++) {
        poison(stream, causes[i]);
        assert_poisoned(stream, causes[i]);
        assert_ok(hr_stream_clear_error(stream));
        finish(stream);
        assert_runs_work(stream);
        assert_ok(hr_device_synchronize(cpu(), PATIENCE));
    }
}

TEST(clearing_takes_effect_in_stream_order) {
    hr_stream *stream = new_stream(), *early = new_stream(), *late = new_stream();
    hr_kernel *kernel = KERNEL(increase);
    hr_event *failed = new_event(0);
    hr_buffer count = new_buffer(4);
    gate *held = hold(stream);
    poison(stream, "confined");
    launch_over(stream, kernel, count, 1);
    assert_ok(hr_event_record(failed, stream));
    assert_ok(hr_stream_clear_error(stream));
    launch_over(stream, kernel, count, 10);
    assert_ok(hr_stream_wait_stream(late, stream));
    gate_open(held);

    finish(stream);
    assert_int_equal(value_in(count), 10);
    assert_runs_work(late);
    assert_fails(hr_event_synchronize(failed, 0), HR_ERROR_EXECUTION, "confined");
    assert_ok(hr_stream_wait_event(early, failed));
    assert_poisoned(early, "confined");
}

TEST(a_cleared_stream_is_poisoned_again_by_waiting_again) {
    hr_stream *source = new_stream(), *waiter = new_stream();
    poison(source, "lasting");
    for (int i = 0; i < 2; i++) {
        assert_ok(hr_stream_wait_stream(waiter, source));
        assert_poisoned(waiter, "lasting");
        assert_ok(hr_stream_clear_error(waiter));
        assert_runs_work(waiter);
    }
}

TEST(a_new_stream_gets_a_released_ones_failure_only_by_waiting) {
    hr_stream *stream;
    hr_event *event = new_event(0);
    assert_ok(hr_stream_create(cpu(), 0, &stream));
    poison(stream, "departed");
    assert_ok(hr_event_record(event, stream));
    assert_poisoned(stream, "departed");
    hr_stream_release(stream);
    hr_stream *successor = new_stream();
    assert_runs_work(successor);
    assert_fails(hr_event_synchronize(event, 0), HR_ERROR_EXECUTION, "departed");

    // Though it may have the same handle, it is another stream.
    assert_ok(hr_stream_wait_event(successor, event));
    assert_poisoned(successor, "departed");
}

TEST(reusing_a_failed_streams_memory_passes_no_failure_on) {
    hr_stream *failed = new_stream(), *healthy = new_stream();
    hr_pool *pool;
    hr_buffer buffer;
    assert_ok(hr_default_pool(cpu(), &pool));
    assert_ok(hr_pool_set_option(pool, HR_POOL_LIMIT, 32 * MIB));
    assert_ok(hr_buffer_allocate(failed, 32 * MIB, &buffer));
    gate *held = hold(failed);
    poison(failed, "not yours");
    launch_over(failed, KERNEL(set), buffer, 1);
    assert_ok(hr_buffer_release(buffer));

    assert_ok(hr_buffer_allocate(healthy, 32 * MIB, &buffer));
    launch_over(healthy, KERNEL(set), buffer, 2);
    gate_open(held);
    finish(healthy);
    assert_ok(hr_buffer_synchronize(buffer, PATIENCE));
    assert_int_equal(value_in(buffer), 2);
    assert_ok(hr_buffer_release(buffer));
}
