// The checker against an oracle, on seeded random programs. The oracle shares no idea with it: it
// has no clocks and no shadow, but an edge for each ordering, a search for paths, and bytes.
#include "checking.h"
#include "pools.h"

enum { STREAMS = 4, EVENTS = 3, BUFFERS = 3, SIZE = 24, STEPS = 120, MOST_NODES = 2 * STEPS };

// ---- The oracle ----

typedef struct node {
    int stream; // -1 for the host
    int after[STREAMS + 1], after_count;
    int life; // of the buffer that it touches, or 0
    size_t from, until;
    unsigned mode;
} node;

static node nodes[MOST_NODES];
static int node_count; // node 0 is the start, and precedes nothing that matters
static int last_of_stream[STREAMS], last_of_host, recorded[EVENTS];
static int lives[BUFFERS], lives_made;
static bool is_written[BUFFERS][SIZE];

static void add_edge(int from, int to) { nodes[to].after[nodes[to].after_count++] = from; }

// Everything is asked for by the host, after all that the host has waited for.
static int add_node(int stream) {
    int added = ++node_count, *last = stream < 0 ? &last_of_host : &last_of_stream[stream];
    nodes[added] = (node){.stream = stream};
    add_edge(last_of_host, added);
    if (stream >= 0) add_edge(*last, added);
    return *last = added;
}

// NOLINTNEXTLINE(misc-no-recursion)
static void mark_ancestors(int of, bool *is_marked) {
    if (is_marked[of]) return;
    is_marked[of] = true;
    for (int i = 0; i < nodes[of].after_count; i++) mark_ancestors(nodes[of].after[i], is_marked);
}

static bool conflict(const node *a, const node *b) {
    return a->life == b->life && a->from < b->until && b->from < a->until &&
           (a->mode | b->mode) & HR_ACCESS_WRITE;
}

// ---- The program ----

static uint64_t seed, random_state;
static hr_device *device;
static hr_stream *streams[STREAMS];
static hr_event *events[EVENTS];
static hr_buffer buffers[BUFFERS];
static hr_address addresses[BUFFERS]; // 0 until the program has asked
static size_t races, unwritten_reads, clean_accesses;

static size_t pick(size_t count) { return random_below(&random_state, count); }

#define EXPECT(condition) \
    if (!(condition)) fail_because("seed %d, node %d: not %s", (int)seed, node_count, #condition)

// The reports must name true races, and waiting for what they name must end all that there are.
static void compare(size_t buffer, bool is_exact) {
    const node *self = &nodes[node_count];
    bool is_ordered[MOST_NODES] = {0}, is_fixed[MOST_NODES] = {0}, says_unwritten = false;
    mark_ancestors(node_count, is_ordered);
    mark_ancestors(node_count, is_fixed);
    bool is_clean = true;
    for (hr_check_report *report; hr_check_take_report(&report) == HR_OK && report;) {
        is_clean = false;
        EXPECT(report->buffer.id == buffers[buffer].id);
        if (report->kind == HR_CHECK_UNWRITTEN) {
            says_unwritten = true;
        } else {
            int rival = (int)strtol(report->first->name, NULL, 10);
            const node *other = &nodes[rival];
            size_t from = report->address - report->buffer_address;
            EXPECT(report->kind == HR_CHECK_RACE && !is_ordered[rival] && conflict(other, self));
            EXPECT(report->first->stream_id == hr_stream_id(streams[other->stream]));
            EXPECT(from == (self->from > other->from ? self->from : other->from));
            EXPECT(from + report->size ==
                   (self->until < other->until ? self->until : other->until));
            mark_ancestors(rival, is_fixed);
            races++;
        }
        hr_check_report_release(report);
    }
    for (int i = 1; i < node_count; i++) EXPECT(is_fixed[i] || !conflict(&nodes[i], self));

    size_t blank = 0;
    for (size_t i = self->from; i < self->until; i++) {
        blank += !is_written[buffer][i];
        is_written[buffer][i] |= self->mode & HR_ACCESS_WRITE;
    }
    bool reads_blank = is_exact ? blank > 0 : blank == self->until - self->from;
    EXPECT(says_unwritten == (self->mode & HR_ACCESS_READ && reads_blank));
    unwritten_reads += says_unwritten;
    clean_accesses += is_clean;
}

static node *add_access(int stream, size_t buffer) {
    node *self = &nodes[add_node(stream)];
    self->life = lives[buffer];
    self->from = pick(SIZE);
    self->until = self->from + 1 + pick(SIZE - self->from);
    self->mode = (unsigned[]){1, 1, 2, 3}[pick(4)];
    return self;
}

static void launch(int stream, size_t buffer) {
    const node *self = add_access(stream, buffer);
    char name[16];
    (void)snprintf(name, sizeof name, "%d", node_count);
    hr_kernel_desc desc = {.struct_size = sizeof desc,
                           .name = name,
                           .signature =
                               (const char *[]){"", "in x", "out x", "inout x"}[self->mode],
                           .native = idle_native};
    hr_kernel *kernel;
    assert_ok(hr_kernel_create(device, &desc, &kernel));
    hr_span span = hr_slice(buffers[buffer], self->from, self->until - self->from);
    hr_buffer alias = {0};
    if (addresses[buffer] && pick(2)) {
        assert_ok(
            hr_buffer_wrap(device, addresses[buffer] + span.offset, span.size, NULL, NULL, &alias));
        assert_ok(hr_buffer_record_stream(buffers[buffer], streams[stream]));
        span = hr_whole(alias);
    }
    assert_ok(hr_launch(streams[stream], kernel, 1, HR_ARGS(hr_arg_span(span))));
    compare(buffer, false);
    if (alias.id) assert_ok(hr_buffer_release(alias));
    hr_kernel_release(kernel);
}

static void touch_from_host(size_t buffer) {
    hr_buffer_info info = info_of(buffers[buffer]);
    addresses[buffer] = info.address;
    memset(is_written[buffer], true, SIZE);
    // A block's earlier life is the scenarios' business: which block comes back is the pool's
    // choice.
    bool is_used = false;
    for (int i = 1; i <= node_count; i++) is_used |= nodes[i].life == lives[buffer];
    if (!info.host_pointer || !is_used) return;
    const node *self = add_access(-1, buffer);
    assert_ok(hr_check_host_access((char *)info.host_pointer + self->from, self->until - self->from,
                                   self->mode));
    compare(buffer, true);
}

static void renew(size_t buffer, int stream) {
    if (buffers[buffer].id) assert_ok(hr_buffer_release(buffers[buffer]));
    assert_ok(hr_buffer_allocate(streams[stream], SIZE, &buffers[buffer]));
    lives[buffer] = ++lives_made;
    addresses[buffer] = 0;
    memset(is_written[buffer], false, SIZE);
}

static void step(void) {
    int stream = (int)pick(STREAMS), other = (int)pick(STREAMS), tail = last_of_stream[other];
    size_t event = pick(EVENTS), buffer = pick(BUFFERS), choice = pick(100);
    if (choice < 40) {
        launch(stream, buffer);
    } else if (choice < 55) {
        assert_ok(hr_stream_wait_stream(streams[stream], streams[other]));
        add_edge(tail, add_node(stream));
    } else if (choice < 65) {
        assert_ok(hr_event_record(events[event], streams[other]));
        recorded[event] = tail;
    } else if (choice < 78) {
        assert_ok(hr_stream_wait_event(streams[stream], events[event]));
        add_edge(recorded[event], add_node(stream));
    } else if (choice < 80) {
        finish(streams[other]);
        add_edge(tail, add_node(-1));
    } else if (choice < 83) {
        assert_ok(hr_event_synchronize(events[event], PATIENCE));
        add_edge(recorded[event], add_node(-1));
    } else if (choice < 87) {
        touch_from_host(buffer);
    } else if (choice < 94) {
        renew(buffer, stream);
    } else {
        let_finish(streams[stream]); // changes the timing, and must change nothing else
    }
}

static void run_programs(hr_device *on, uint64_t count) {
    device = on;
    assert_ok(hr_check_start());
    for (seed = 1; seed <= seed_count(count); seed++) {
        random_state = seed;
        node_count = last_of_host = 0;
        memset(last_of_stream, 0, sizeof last_of_stream);
        memset(recorded, 0, sizeof recorded);
        memset(buffers, 0, sizeof buffers);
        for (int i = 0; i < STREAMS; i++) assert_ok(hr_stream_create(device, 0, &streams[i]));
        for (int i = 0; i < EVENTS; i++) assert_ok(hr_event_create(0, &events[i]));
        for (int i = 0; i < BUFFERS; i++) renew(i, 0);
        for (int i = 0; i < STEPS; i++) step();
        for (int i = 0; i < BUFFERS; i++) assert_ok(hr_buffer_release(buffers[i]));
        for (int i = 0; i < EVENTS; i++) hr_event_release(events[i]);
        for (int i = 0; i < STREAMS; i++) hr_stream_release(streams[i]);
        assert_ok(hr_device_synchronize(device, PATIENCE));
        assert_silent();
    }
    printf("%zu races, %zu unwritten reads, %zu clean accesses\n", races, unwritten_reads,
           clean_accesses);
    assert_true(races > seed && unwritten_reads > seed && clean_accesses > seed);
    assert_int_equal(check_stats().lapses, 0);
}

TEST(the_checker_agrees_with_the_oracle_on_the_cpu) { run_programs(cpu(), 200); }

TEST(the_checker_agrees_with_the_oracle_on_a_device_with_fences) {
    run_programs(use_sim("reorder=1"), 100);
}
