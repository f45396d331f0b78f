// A worker: random launches, allocations, events and waits, on streams and graphs that it keeps
// replacing. Each buffer counts the launches that it was given, so a lost wait or an early reuse
// shows as a wrong count. Nothing here waits for a whole device or empties a cache, since that
// would tidy up what a long-running program never does.
#include "soak.h"

#include <fcntl.h>

#define DO(call) (self->operations++, assert_ok(call))

enum { LAUNCHES_PER_GRAPH = 3, STEPS_PER_WAIT = 256, STEPS_PER_LEAK = 128 };

uint64_t operations_wanted = 100000000;
_Atomic uint64_t operations_done, operations_allowed;

HR_KERNEL(increase, HR_INOUT(uint8_t, y)) {
    HR_FOR (i) y[i]++;
}

typedef struct counter {
    hr_buffer buffer;
    size_t stream; // of its latest use
    uint8_t value; // of its first byte, once its work has ended
} counter;

typedef struct worker {
    const workload *load;
    uint64_t random, operations;
    hr_stream *streams[WORKER_STREAMS]; // the first is the device's default, which all share
    hr_event *events[WORKER_EVENTS];
    counter counters[WORKER_BUFFERS];
    hr_graph *graphs[WORKER_GRAPHS]; // each increases the counter that has its index
} worker;

static size_t below(worker *self, size_t bound) { return random_below(&self->random, bound); }

static hr_span first_byte(hr_buffer buffer) { return hr_slice(buffer, 0, 1); }

static hr_stream *stream_of(const worker *self, const counter *each) {
    return self->streams[each->stream];
}

static void queue_increase(worker *self, hr_stream *stream, hr_buffer buffer) {
    DO(hr_launch(stream, self->load->increase, 1, HR_ARGS(hr_arg_buffer(buffer))));
}

// ---- Steps ----

static void move(worker *self, counter *each, size_t stream) {
    if (below(self, 2)) {
        DO(hr_stream_wait_stream(self->streams[stream], stream_of(self, each)));
    } else {
        hr_event *event = self->events[below(self, WORKER_EVENTS)];
        DO(hr_event_record(event, stream_of(self, each)));
        DO(hr_stream_wait_event(self->streams[stream], event));
    }
    each->stream = stream;
}

static hr_buffer allocate(worker *self, hr_stream *stream) {
    hr_buffer buffer;
    size_t most = below(self, 64) ? 16 * KIB : 2 * MIB;
    DO(hr_buffer_allocate(stream, 1 + below(self, most), &buffer));
    return buffer;
}

// The count moves to a new buffer, and the old one is released with that copy still queued.
static void replace_buffer(worker *self, counter *each) {
    hr_buffer fresh = allocate(self, stream_of(self, each));
    DO(hr_copy(stream_of(self, each), first_byte(fresh), first_byte(each->buffer)));
    DO(hr_buffer_release(each->buffer));
    each->buffer = fresh;
}

static void replace_event(worker *self, size_t index) {
    static const unsigned flags[] = {0, HR_EVENT_TIMING, HR_EVENT_BLOCKING};
    hr_event_release(self->events[index]);
    DO(hr_event_create(flags[below(self, COUNT(flags))], &self->events[index]));
}

static void replace_stream(worker *self, size_t index) {
    hr_stream *old = self->streams[index];
    DO(hr_stream_create(self->load->device, -(int)below(self, 2), &self->streams[index]));
    if (old) DO(hr_stream_wait_stream(self->streams[index], old));
    hr_stream_release(old);
}

// Captures the launches, by way of a temp, and gives the graph any way of running.
static void replace_graph(worker *self, size_t index) {
    hr_stream *stream = self->streams[1];
    hr_buffer buffer = self->counters[index].buffer;
    hr_graph_release(self->graphs[index]);
    DO(hr_graph_create(self->load->device, "soak", &self->graphs[index]));
    hr_graph *graph = self->graphs[index];
    DO(hr_capture_begin(stream, graph));
    hr_buffer temp = allocate(self, stream);
    DO(hr_copy(stream, first_byte(temp), first_byte(buffer)));
    for (int i = 0; i < LAUNCHES_PER_GRAPH; i++) queue_increase(self, stream, temp);
    DO(hr_copy(stream, first_byte(buffer), first_byte(temp)));
    DO(hr_buffer_release(temp));
    DO(hr_capture_end(stream));
    DO(hr_graph_set_option(graph, HR_GRAPH_MEMORY, (int64_t)below(self, 2)));
    DO(hr_graph_set_option(graph, HR_GRAPH_DISPATCH, HR_DISPATCH_NODES + (int64_t)below(self, 4)));
}

static void launch_graph(worker *self, size_t index) {
    DO(hr_graph_launch(self->graphs[index], stream_of(self, &self->counters[index])));
    self->counters[index].value += LAUNCHES_PER_GRAPH;
}

static void check(worker *self, const counter *each) {
    uint8_t value;
    DO(hr_copy_to_host(stream_of(self, each), &value, hr_whole(each->buffer), 1, HR_FOREVER));
    if (value != each->value) fail_because("a buffer has counted %d, not %d", value, each->value);
}

static void step(worker *self) {
    size_t index = below(self, WORKER_BUFFERS), choice = below(self, 4096);
    counter *each = &self->counters[index];
    if (choice < 2400) {
        queue_increase(self, stream_of(self, each), each->buffer);
        each->value++;
    } else if (choice < 3600) {
        if (index >= WORKER_GRAPHS) replace_buffer(self, each);
    } else if (choice < 3750) {
        move(self, each, below(self, WORKER_STREAMS));
    } else if (choice < 3850) {
        DO(hr_event_query(self->events[index % WORKER_EVENTS], &(bool){false}));
    } else if (choice < 3950) {
        replace_event(self, index % WORKER_EVENTS);
    } else if (choice < 4000) {
        DO(hr_stream_launch_host(stream_of(self, each), idle_call, NULL, NULL));
    } else if (choice < 4088) {
        launch_graph(self, index % WORKER_GRAPHS);
    } else if (choice < 4094) {
        replace_graph(self, index % WORKER_GRAPHS);
    } else {
        replace_stream(self, 2 + index % (WORKER_STREAMS - 2)); // the others are to grow old
    }
}

static void make_mistake(worker *self) {
    hr_stream *stream = self->streams[1];
    hr_buffer buffer;
    hr_event *event;
    switch (self->load->leak) {
    case NO_LEAK:
        return;
    case LEAK_BUFFER:
        DO(hr_buffer_allocate(stream, 512 * KIB, &buffer));
        DO(hr_fill(stream, hr_whole(buffer), 1));
        return;
    case LEAK_EVENT:
        for (int i = 0; i < WORKER_EVENTS; i++) {
            DO(hr_event_create(HR_EVENT_TIMING, &event));
            DO(hr_event_record(event, stream));
        }
        return;
    case LEAK_STREAM:
        hr_stream_retain(stream);
        replace_stream(self, 1);
        return;
    case LEAK_DESCRIPTOR:
        if (open("/dev/null", O_RDONLY) < 0) fail_because("descriptors have run out");
    }
}

// ---- A life ----

// Work touches only first bytes, so the pool's pages would else become resident one by one, for
// minutes on end.
static void touch_pool(hr_device *device) {
    enum { SMALL_COUNT = 8, LARGE_COUNT = 16 };
    hr_stream *stream;
    hr_buffer buffers[SMALL_COUNT + LARGE_COUNT];
    assert_ok(hr_default_stream(device, &stream));
    for (size_t i = 0; i < COUNT(buffers); i++) {
        assert_ok(hr_buffer_allocate(stream, i < SMALL_COUNT ? MIB : 2 * MIB, &buffers[i]));
        assert_ok(hr_fill(stream, hr_whole(buffers[i]), 1));
    }
    assert_ok(hr_stream_synchronize(stream, HR_FOREVER));
    for (size_t i = 0; i < COUNT(buffers); i++) assert_ok(hr_buffer_release(buffers[i]));
}

workload workload_on(const char *device_name, leak mistake) {
    workload load = {.device = device_named(device_name), .leak = mistake};
    hr_kernel_desc desc = HR_KERNEL_DESC(increase);
    assert_ok(hr_kernel_create(load.device, &desc, &load.increase));
    touch_pool(load.device);
    return load;
}

static void begin(worker *self) {
    DO(hr_default_stream(self->load->device, &self->streams[0]));
    for (size_t i = 1; i < WORKER_STREAMS; i++) replace_stream(self, i);
    for (size_t i = 0; i < WORKER_EVENTS; i++) replace_event(self, i);
    for (size_t i = 0; i < WORKER_BUFFERS; i++) {
        counter *each = &self->counters[i];
        each->stream = i % WORKER_STREAMS;
        each->buffer = allocate(self, stream_of(self, each));
        DO(hr_fill(stream_of(self, each), first_byte(each->buffer), 0));
    }
    for (size_t i = 0; i < WORKER_GRAPHS; i++) replace_graph(self, i);
}

static void end(worker *self) {
    for (size_t i = 0; i < WORKER_GRAPHS; i++) hr_graph_release(self->graphs[i]);
    for (size_t i = 0; i < WORKER_BUFFERS; i++) {
        check(self, &self->counters[i]);
        DO(hr_buffer_release(self->counters[i].buffer));
    }
    for (size_t i = 0; i < WORKER_EVENTS; i++) hr_event_release(self->events[i]);
    for (size_t i = 1; i < WORKER_STREAMS; i++) hr_stream_release(self->streams[i]);
}

void work(const workload *load, uint64_t seed, uint64_t operations) {
    worker self = {.load = load, .random = seed};
    begin(&self);
    uint64_t reported = 0;
    for (size_t steps = 1; self.operations < operations && operations_done < operations_wanted;
         steps++) {
        step(&self);
        if (steps % STEPS_PER_LEAK == 0) make_mistake(&self);
        if (steps % STEPS_PER_WAIT) continue;
        check(&self, &self.counters[below(&self, WORKER_BUFFERS)]); // which bounds the queues too
        operations_done += self.operations - reported;
        reported = self.operations;
        while (operations_done >= operations_allowed) sleep_for(MOMENT / 30);
    }
    end(&self);
    operations_done += self.operations - reported;
}
