// Events: recording, asking, waiting and timing.
#include "support.h"

static bool has_ended(hr_event *event) {
    bool done;
    assert_ok(hr_event_query(event, &done));
    return done;
}

static hr_event *recorded(unsigned flags, hr_stream *stream) {
    hr_event *event = new_event(flags);
    assert_ok(hr_event_record(event, stream));
    return event;
}

TEST(an_event_that_was_never_recorded_is_done_and_has_no_device) {
    hr_event *event = new_event(0);
    assert_true(has_ended(event));
    assert_ok(hr_event_synchronize(event, 0));
    assert_false(hr_event_is_recorded(event));
    assert_null(hr_event_device(event));
    assert_false(hr_device_is_started(cpu()));
    assert_ok(hr_stream_wait_event(NULL, event));
    finish(NULL);
    assert_ok(hr_event_record(event, NULL));
    assert_true(hr_event_is_recorded(event));
    assert_ptr_equal(hr_event_device(event), cpu());
}

TEST(unknown_flags_are_refused) {
    hr_event *event;
    assert_fails(hr_event_create(1 << 20, &event), HR_ERROR_INVALID, "flag", "0x100000");
}

TEST(an_event_marks_the_work_before_it_and_no_more) {
    for (unsigned flags = 0; flags <= (HR_EVENT_TIMING | HR_EVENT_BLOCKING); flags++) {
        hr_stream *stream = new_stream();
        gate *before = hold(stream);
        hr_event *event = recorded(flags, stream);
        hold(stream);
        assert_false(has_ended(event));
        assert_times_out(hr_event_synchronize(event, MOMENT));
        gate_open(before);
        assert_ok(hr_event_synchronize(event, PATIENCE));
        assert_true(has_ended(event));
        assert_false(is_done(stream));
    }
}

TEST(each_record_replaces_the_last) {
    hr_stream *busy = new_stream();
    hold(busy);
    hr_event *event = recorded(0, busy);
    assert_ok(hr_event_record(event, new_stream()));
    assert_ok(hr_event_synchronize(event, PATIENCE));
    assert_ok(hr_event_record(event, busy));
    assert_false(has_ended(event));
}

TEST(an_event_outlives_its_stream) {
    hr_stream *stream;
    assert_ok(hr_stream_create(cpu(), 0, &stream));
    gate *held = hold(stream);
    hr_event *event = recorded(0, stream);
    hr_stream_release(stream);
    assert_false(has_ended(event));
    gate_open(held);
    assert_ok(hr_event_synchronize(event, PATIENCE));
    hold(new_stream()); // which may take the released one's place
    assert_true(has_ended(event));
}

TEST(a_timed_event_may_be_released_before_it_is_reached) {
    hr_event *event;
    gate *held = hold(NULL);
    assert_ok(hr_event_create(HR_EVENT_TIMING, &event));
    hr_event_retain(event);
    hr_event_release(event);
    for (int i = 0; i < 3; i++) assert_ok(hr_event_record(event, NULL));
    hr_event_release(event);
    gate_open(held);
    finish(NULL);
}

TEST(elapsed_time_is_that_of_the_stream_rather_than_of_the_calls) {
    uint64_t outer_start = now();
    hr_event *start = recorded(HR_EVENT_TIMING, NULL);
    gate *held = hold(NULL);
    hr_event *end = recorded(HR_EVENT_TIMING, NULL);
    gate_await(held, 1);
    sleep_for(MOMENT);
    gate_open(held);
    finish(NULL);
    uint64_t outer = now() - outer_start;
    sleep_for(MOMENT);

    double forward, backward;
    assert_ok(hr_event_elapsed(start, end, &forward));
    assert_in_range((uint64_t)(forward * 1e6), MOMENT, outer);
    assert_ok(hr_event_elapsed(end, start, &backward));
    assert_true(backward == -forward);
}

TEST(elapsed_time_on_one_stream_is_never_negative) {
    hr_event *start = new_event(HR_EVENT_TIMING), *end = new_event(HR_EVENT_TIMING);
    for (int i = 0; i < 1000; i++) {
        double milliseconds;
        assert_ok(hr_event_record(start, NULL));
        assert_ok(hr_event_record(end, NULL));
        assert_ok(hr_event_synchronize(end, PATIENCE));
        assert_ok(hr_event_elapsed(start, end, &milliseconds));
        assert_true(milliseconds >= 0);
    }
}

static void assert_not_measurable(hr_event *event, hr_status status, const char *cause) {
    hr_event *good = recorded(HR_EVENT_TIMING, new_stream());
    assert_ok(hr_event_synchronize(good, PATIENCE));
    double milliseconds;
    assert_fails(hr_event_elapsed(event, good, &milliseconds), status, "start", cause);
    assert_fails(hr_event_elapsed(good, event, &milliseconds), status, "end", cause);
}

TEST(elapsed_names_an_event_without_timing) {
    assert_not_measurable(recorded(0, NULL), HR_ERROR_STATE, "timing");
}

TEST(elapsed_names_an_event_that_was_never_recorded) {
    assert_not_measurable(new_event(HR_EVENT_TIMING), HR_ERROR_STATE, "recorded");
}

TEST(elapsed_names_an_event_that_has_not_finished) {
    hold(NULL);
    assert_not_measurable(recorded(HR_EVENT_TIMING, NULL), HR_ERROR_STATE, "finished");
}
