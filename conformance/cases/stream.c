// Order and progress on one stream.
#include "suite.h"

#include <pthread.h>
#include <sched.h>

enum { WORDS = 300 };

CASE(work_is_queued_without_waiting) {
    hr_stream *stream = new_stream();
    mirror y = new_mirror(WORDS, 1), x = new_mirror(WORDS, 2);
    hold(stream);
    for (uint32_t i = 0; i < 50; i++) {
        mix(stream, y, x, i);
        copy(stream, x, y);
    }
    EXPECT(!is_done(stream));
    EXPECT_BLOCKED(stream);
    let_go();
    EXPECT_MIRRORED(stream, y);
    EXPECT(is_done(stream));
}

CASE(a_long_run_keeps_its_order) {
    hr_stream *stream = new_stream();
    mirror y = new_mirror(WORDS, 1), x = new_mirror(WORDS, 2);
    for (uint32_t i = 0; i < 2000; i++) mix(stream, y, x, i);
    EXPECT_MIRRORED(stream, y);
}

CASE(work_starts_with_no_further_call) {
    hr_stream *stream = new_stream();
    iota(stream, new_mirror(WORDS, 1), 2);
    hold(stream);
    OK(hr_event_record(new_event(0), stream));
    await_gate();
}

CASE(polling_alone_sees_work_end) {
    hr_stream *stream = new_stream();
    mirror y = new_mirror(WORDS, 1);
    iota(stream, y, 2);
    while (!is_done(stream)) sched_yield();
    EXPECT_MIRRORED(new_stream(), y);
}

// Sits between a copy out of the device and one back in.
typedef struct visit {
    uint32_t *word, expected;
    pthread_t submitter;
    atomic_int calls, releases;
} visit;

static hr_status pay_visit(void *user) {
    visit *self = user;
    EXPECT(!pthread_equal(pthread_self(), self->submitter));
    EXPECT_EQUAL(*self->word, self->expected);
    ++*self->word;
    return count_call(&self->calls);
}

static void end_visit(void *user) { ((visit *)user)->releases++; }

CASE(host_functions_run_once_and_in_order) {
    enum { VISITS = 40 };
    hr_stream *stream = new_stream();
    mirror y = new_mirror(WORDS, 1), x = new_mirror(WORDS, 2);
    mirror pinned = new_mirror_in(pinned_pool(), WORDS, 3);
    uint32_t *word = info_of(pinned.buffer).host_pointer;
    visit *visits = new_bytes(VISITS * sizeof *visits);
    for (uint32_t i = 0; i < VISITS; i++) {
        mix(stream, y, x, i);
        copy(stream, pinned, y);
        visits[i] = (visit){word, pinned.host[0]++, pthread_self(), 0, 0};
        OK(hr_stream_launch_host(stream, pay_visit, &visits[i], end_visit));
        copy(stream, y, pinned);
    }
    EXPECT_MIRRORED(stream, y);
    for (int i = 0; i < VISITS; i++) EXPECT(visits[i].calls == 1 && visits[i].releases == 1);
}

CASE(a_released_stream_finishes_its_work) {
    mirror y = new_mirror(WORDS, 1);
    hr_stream *stream;
    OK(hr_stream_create(device, 0, &stream));
    hold(stream);
    iota(stream, y, 2);
    hr_stream_release(stream);
    let_go();
    OK(hr_device_synchronize(device, HR_FOREVER));
    EXPECT_MIRRORED(new_stream(), y);
}

typedef struct submitter {
    pthread_t thread;
    hr_stream *shared;
    mirror y, x;
} submitter;

// Alternates between a stream that all use and short-lived ones of its own.
static void *submit_from_thread(void *argument) {
    const submitter *self = argument;
    for (uint32_t i = 0; i < 10; i++) {
        hr_stream *own;
        OK(hr_stream_create(device, 0, &own));
        OK(hr_stream_wait_stream(own, self->shared));
        for (uint32_t j = 0; j < 5; j++) mix(own, self->y, self->x, i + j);
        OK(hr_stream_wait_stream(self->shared, own));
        hr_stream_release(own);
        for (uint32_t j = 0; j < 5; j++) mix(self->shared, self->x, self->y, j);
    }
    EXPECT_MIRRORED(self->shared, self->x);
    return NULL;
}

CASE(threads_submit_at_once) {
    submitter all[4];
    hr_stream *shared = new_stream();
    for (uint32_t i = 0; i < COUNT_OF(all); i++) {
        all[i] =
            (submitter){.shared = shared, .y = new_mirror(WORDS, i), .x = new_mirror(WORDS, 9)};
    }
    for (size_t i = 0; i < COUNT_OF(all); i++) {
        EXPECT_EQUAL(pthread_create(&all[i].thread, NULL, submit_from_thread, &all[i]), 0);
    }
    for (size_t i = 0; i < COUNT_OF(all); i++) pthread_join(all[i].thread, NULL);
}

// A priority is only a hint, so no more can be asked than that each level works.
CASE(prioritize) {
    need(HR_CAN_PRIORITIZE);
    const hr_device_properties *properties = hr_device_get_properties(device);
    hr_stream *urgent = new_stream_on(device, INT32_MIN), *idle = new_stream_on(device, INT32_MAX);
    EXPECT_EQUAL(hr_stream_priority(urgent), properties->highest_priority);
    EXPECT_EQUAL(hr_stream_priority(idle), properties->lowest_priority);
    mirror y = new_mirror(WORDS, 1), x = new_mirror(WORDS, 2);
    mix(idle, y, x, 3);
    OK(hr_stream_wait_stream(urgent, idle));
    mix(urgent, y, x, 4);
    EXPECT_MIRRORED(urgent, y);
}

CASE(block_calls) {
    need(HR_CAN_BLOCK_CALLS);
    mirror y = new_mirror(WORDS, 1);
    atomic_int *calls = new_bytes(sizeof *calls);
    hr_stream *others[12]; // more than a driver has hardware queues to share among them
    for (size_t i = 0; i < COUNT_OF(others); i++) others[i] = new_stream();
    hold(new_stream());
    await_gate();
    for (size_t i = 0; i < COUNT_OF(others); i++) {
        hr_stream *other = others[i];
        iota(other, y, 2);
        OK(hr_stream_launch_host(other, count_call, calls, NULL));
        finish(other);
        EXPECT_EQUAL(*calls, i + 1);
    }
}

// With no fence between them, the end of a launch is seen while later work is held.
CASE(count_work) {
    need(HR_CAN_COUNT_WORK);
    hr_stream *stream = new_stream();
    mirror y = new_mirror(WORDS, 1);
    iota(stream, y, 2);
    hold(stream);
    OK(hr_buffer_synchronize(y.buffer, HR_FOREVER));
    EXPECT(!is_done(stream));
}

CASE(share_streams) {
    hr_stream *owner = new_stream(), *adopted;
    void *native, *adopted_native;
    NEED_OR_REFUSED(HR_CAN_SHARE_STREAMS, hr_stream_get_native(owner, &native));
    mirror y = new_mirror(WORDS, 1), x = new_mirror(WORDS, 2);
    OK(hr_stream_get_native(owner, &native));
    OK(hr_stream_wrap(device, native, &adopted));
    OK(hr_stream_get_native(adopted, &adopted_native));
    EXPECT(adopted_native == native);

    // To each of the two, the other's work is another library's.
    hold(owner);
    mix(owner, y, x, 3);
    EXPECT_BLOCKED(adopted);
    mix(adopted, y, x, 4);
    let_go();
    finish(adopted);
    hr_stream_release(adopted);
    mix(owner, y, x, 5);
    EXPECT_MIRRORED(owner, y);
}
