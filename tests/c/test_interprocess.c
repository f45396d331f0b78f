// Events that processes share. A second hr_event from the same handle stands for another process,
// except where one has to die.
#include "support.h"

#include <signal.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

static hr_event *open_again(hr_event *event) {
    hr_event_handle handle;
    hr_event *other;
    assert_ok(hr_event_export(event, &handle));
    assert_ok(hr_event_open(&handle, 0, &other));
    defer(release_event, other);
    return other;
}

TEST(a_wait_keeps_to_the_record_that_it_was_given) {
    hr_event *here = new_event(HR_EVENT_INTERPROCESS), *there = open_again(here);
    hr_stream *first = new_stream(), *second = new_stream(), *early = new_stream();
    assert_false(hr_event_is_recorded(there));
    gate *first_gate = hold(first);
    assert_ok(hr_event_record(here, first));
    assert_true(hr_event_is_recorded(there));
    assert_ok(hr_stream_wait_event(early, there));

    // A later record that ends sooner does not end the earlier one.
    assert_ok(hr_event_record(here, second));
    assert_ok(hr_event_synchronize(there, PATIENCE));
    assert_times_out(hr_stream_synchronize(early, MOMENT));

    // Nor does one that ends later hold it up, even on the same stream.
    hold(first);
    assert_ok(hr_event_record(there, first));
    gate_open(first_gate);
    finish(early);
    assert_times_out(hr_event_synchronize(here, MOMENT));
}

TEST(each_record_has_its_own_outcome) {
    hr_event *here = new_event(HR_EVENT_INTERPROCESS), *there = open_again(here);
    hr_stream *recorder = new_stream(), *waiters[4];
    gate *late[4], *start = hold(recorder);
    for (size_t i = 0; i < COUNT(waiters); i++) {
        if (i % 2 == 0) poison(recorder, "on purpose");
        assert_ok(hr_event_record(here, recorder));
        assert_ok(hr_stream_clear_error(recorder));
        late[i] = hold(waiters[i] = new_stream());
        assert_ok(hr_stream_wait_event(waiters[i], there));
    }
    gate_open(start);
    finish(recorder);
    for (size_t i = 0; i < COUNT(waiters); i++) {
        gate_open(late[i]);
        if (i % 2 == 0) {
            assert_fails(hr_stream_synchronize(waiters[i], PATIENCE), HR_ERROR_EXECUTION,
                         "in process", "on purpose");
        } else {
            finish(waiters[i]);
        }
    }
}

TEST(only_so_many_streams_have_unfinished_records) {
    hr_event *event = new_event(HR_EVENT_INTERPROCESS);
    hr_stream *streams[32], *extra = new_stream();
    gate *held = NULL;
    for (size_t i = 0; i < COUNT(streams); i++) {
        held = hold(streams[i] = new_stream());
        for (int again = 0; again < 3; again++) assert_ok(hr_event_record(event, streams[i]));
    }
    assert_fails(hr_event_record(event, extra), HR_ERROR_STATE, "32 streams");
    gate_open(held);
    finish(streams[31]);

    // The lane carries on from numbers that are higher than its new stream's.
    held = hold(extra);
    assert_ok(hr_event_record(event, extra));
    hr_event *there = open_again(event);
    assert_times_out(hr_event_synchronize(there, MOMENT));
    gate_open(held);
    assert_ok(hr_event_synchronize(there, PATIENCE));
}

static void *record_often(void *event) {
    hr_stream *stream = new_stream();
    for (int i = 0; i < 300; i++) {
        assert_ok(hr_event_record(event, i % 2 ? stream : NULL));
        assert_ok(i % 3 ? hr_stream_wait_event(stream, event)
                        : hr_event_synchronize(event, PATIENCE));
    }
    finish(stream);
    return NULL;
}

TEST(threads_record_and_wait_at_once) {
    hr_event *event = new_event(HR_EVENT_INTERPROCESS);
    pthread_t threads[3];
    for (size_t i = 0; i < COUNT(threads); i++) threads[i] = start_thread(record_often, event);
    for (size_t i = 0; i < COUNT(threads); i++) join_thread(threads[i]);
    assert_ok(hr_event_synchronize(open_again(event), PATIENCE));
}

// Creates an event, records it behind a gate, sends its handle and sleeps.
static _Noreturn void export_and_sleep(int pipe_end) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    hr_event *event = new_event(HR_EVENT_INTERPROCESS);
    hr_event_handle handle;
    hr_stream *stream = new_stream();
    hold(stream);
    assert_ok(hr_event_record(event, stream));
    assert_ok(hr_event_export(event, &handle));
    assert_int_equal(write(pipe_end, &handle, sizeof handle), sizeof handle);
    for (;;) pause();
}

TEST(a_dead_exporter_fails_its_waiters_and_the_event_carries_on) {
    int ends[2];
    assert_int_equal(pipe(ends), 0);
    pid_t child = fork();
    assert_true(child >= 0);
    if (child == 0) export_and_sleep(ends[1]);
    hr_event_handle handle;
    hr_event *event;
    assert_int_equal(read(ends[0], &handle, sizeof handle), sizeof handle);
    assert_ok(hr_event_open(&handle, HR_EVENT_BLOCKING, &event));
    hr_stream *stream = new_stream();
    assert_ok(hr_stream_wait_event(stream, event));
    assert_times_out(hr_stream_synchronize(stream, MOMENT));

    kill(child, SIGKILL);
    assert_fails(hr_event_synchronize(event, PATIENCE), HR_ERROR_EXECUTION, "process ended");
    assert_fails(hr_stream_synchronize(stream, PATIENCE), HR_ERROR_EXECUTION, "process ended");
    assert_int_equal(waitpid(child, NULL, 0), child);
    assert_ok(hr_event_record(event, new_stream()));
    assert_ok(hr_event_synchronize(event, PATIENCE));
    hr_event_release(event);
    assert_fails(hr_event_open(&handle, 0, &event), HR_ERROR_NOT_FOUND, "gone");
}

TEST(misuse_is_refused) {
    hr_event *event = new_event(HR_EVENT_INTERPROCESS), *other;
    hr_event_handle handle = {0};
    assert_fails(hr_event_create(HR_EVENT_INTERPROCESS | HR_EVENT_TIMING, &other), HR_ERROR_INVALID,
                 "timing");
    assert_fails(hr_event_export(new_event(0), &handle), HR_ERROR_STATE, "interprocess");
    assert_fails(hr_event_open(&handle, 0, &other), HR_ERROR_INVALID, "no event handle");
    assert_ok(hr_event_export(event, &handle));
    handle.bytes[8] ^= 1;
    assert_fails(hr_event_open(&handle, 0, &other), HR_ERROR_NOT_FOUND, "gone");

    hr_stream *stream = new_stream();
    assert_ok(hr_capture_begin(stream, new_graph()));
    assert_fails(hr_event_record(event, stream), HR_ERROR_STATE, "captured");
    assert_fails(hr_stream_wait_event(stream, event), HR_ERROR_STATE, "captured");
    assert_ok(hr_capture_abandon(stream));
    assert_false(hr_event_is_recorded(event));
}
