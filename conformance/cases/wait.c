// Waits between streams. In each case a held producer will change x, and the consumer reads it.
#include "suite.h"

enum { WORDS = 1000 };

typedef struct relay {
    hr_stream *producer, *consumer;
    mirror x, y;
} relay;

static relay start_relay(hr_device *from, hr_device *to) {
    relay self = {new_stream_on(from, 0), new_stream_on(to, 0),
                  new_mirror_in(pool_of(from), WORDS, 1), new_mirror_in(pool_of(to), WORDS, 2)};
    mirror fresh = new_mirror_in(pool_of(from), WORDS, 3);
    hold(self.producer);
    copy(self.producer, self.x, fresh);
    return self;
}

static void finish_relay(relay self) {
    // A copy between devices may open a queue and take memory, so it cannot go behind the gate.
    bool is_local = hr_stream_device(self.producer) == hr_stream_device(self.consumer);
    if (is_local) copy(self.consumer, self.y, self.x);
    EXPECT_BLOCKED(self.consumer);
    let_go();
    if (!is_local) copy(self.consumer, self.y, self.x);
    EXPECT_MIRRORED(self.consumer, self.y);
}

static void relay_between(hr_device *from, hr_device *to) {
    note("from %s to %s", hr_device_name(from), hr_device_name(to));
    relay self = start_relay(from, to);
    OK(hr_stream_wait_stream(self.consumer, self.producer));
    finish_relay(self);
}

CASE(for_a_stream) { relay_between(device, device); }

CASE(for_an_event_that_is_then_recorded_again) {
    hr_stream *elsewhere = new_stream();
    relay self = start_relay(device, device);
    hr_event *event = new_event(0);
    OK(hr_event_record(event, self.producer));
    OK(hr_stream_wait_event(self.consumer, event));
    OK(hr_event_record(event, elsewhere));
    finish_relay(self);
}

CASE(through_a_stream_that_is_then_released) {
    hr_stream *between;
    OK(hr_stream_create(device, 0, &between));
    open_queue(between);
    relay self = start_relay(device, device);
    OK(hr_stream_wait_stream(between, self.producer));
    OK(hr_stream_wait_stream(self.consumer, between));
    hr_stream_release(between);
    finish_relay(self);
}

CASE(after_the_awaited_stream_is_gone) {
    mirror y = new_mirror(WORDS, 1), x = new_mirror(WORDS, 2);
    hr_stream *consumer = new_stream(), *producer;
    OK(hr_stream_create(device, 0, &producer));
    hr_event *event = new_event(0);
    for (uint32_t i = 0; i < 20; i++) mix(producer, x, y, i);
    OK(hr_event_record(event, producer));
    hold(consumer);
    OK(hr_stream_wait_event(consumer, event));
    mix(consumer, y, x, 3);
    finish(producer);
    hr_stream_release(producer);
    let_go();
    EXPECT_MIRRORED(consumer, y);
}

CASE(it_covers_no_later_work) {
    need(HR_CAN_BLOCK_CALLS);
    mirror y = new_mirror(WORDS, 1), x = new_mirror(WORDS, 2);
    hr_stream *producer = new_stream(), *consumer = new_stream();
    hr_event *event = new_event(0);
    iota(producer, x, 3);
    OK(hr_event_record(event, producer));
    hold(producer);
    OK(hr_stream_wait_event(consumer, event));
    mix(consumer, y, x, 4);
    finish(consumer);
    let_go();
    EXPECT_MIRRORED(consumer, y);
}

CASE(with_the_cpu) {
    relay_between(cpu(), device);
    relay_between(device, cpu());
}

CASE(with_a_peer) {
    relay_between(peer(), device);
    relay_between(device, peer());
}

// The handles of two of our own streams stand for another library's.
CASE(with_a_stream_that_is_not_adopted) {
    need(HR_CAN_SHARE_STREAMS);
    mirror y = new_mirror(WORDS, 1), x = new_mirror(WORDS, 2);
    hr_stream *first = new_stream(), *second = new_stream(), *third = new_stream();
    void *native;
    OK(hr_stream_get_native(second, &native));
    if (hr_stream_wait_native(third, native) == HR_ERROR_UNSUPPORTED) skip("no native_record");
    iota(first, y, 5);
    OK(hr_native_stream_wait_buffer(native, y.buffer)); // perhaps on the host, so not while held
    hold(second);
    iota(second, x, 3);
    OK(hr_stream_wait_native(third, native));
    mix(third, y, x, 4);
    EXPECT_BLOCKED(third);
    let_go();
    EXPECT_MIRRORED(third, y);
}
