// Random programs on many streams, against a model that does one thing after another. Two programs
// run at once, on the same streams and pools, and each has two threads that take turns.
//
// They run on the CPU and the simulator, or else on the two devices that TEST_DEVICES names.
#include "pools.h"

#include <sched.h>

enum { DEVICES = 2, STREAMS = 3 * DEVICES, BUFFERS = 4 * DEVICES, ITEMS = 64, GRAPHS = 3 };
enum { PROGRAMS = 2, THREADS_EACH = 2, STEPS = 150, MOST_NODES = 4 };

// Buffers are far larger than their items, so that the pools run short.
#define BUFFER_SIZE (400 * KIB)
#define POOL_LIMIT (8 * MIB)

typedef enum order_kind { BY_DEFAULT, BY_WAITS, NOT_AT_ALL } order_kind;

// Stream i and buffer i belong to device i % DEVICES.
static hr_device *devices[DEVICES];
static hr_stream *streams[STREAMS];
static hr_kernel *mixers[DEVICES];

static const char source[] =
    "#include <headrace/kernel.h>\n"
    "HR_KERNEL(mix, HR_INOUT(uint32_t, y), HR_IN(uint32_t, x), HR_U32(k)) {\n"
    "    HR_FOR(i) y[i] = 31 * y[i] + x[i] + k;\n"
    "}\n";

typedef enum action_kind { MIX, COPY, FILL, UPLOAD, DOWNLOAD } action_kind;

typedef struct slice {
    size_t buffer, first;
} slice;

typedef struct operation {
    action_kind action;
    slice y, x; // the first is written, and the second read
    size_t count;
    uint8_t number;
} operation;

static bool writes(operation op) { return op.action != DOWNLOAD; }
static bool reads(operation op) { return op.action != FILL && op.action != UPLOAD; }

typedef struct recipe {
    hr_graph *graph; // or NULL
    operation nodes[MOST_NODES];
    size_t count;
} recipe;

// The events behind the latest accesses to one item.
typedef struct history {
    hr_event *write, *reads[STREAMS];
} history;

typedef struct program {
    pthread_mutex_t turn; // over all the rest
    uint64_t random;
    order_kind ordering;
    int steps_left, mismatches;
    hr_buffer buffers[BUFFERS];
    uint32_t model[BUFFERS][ITEMS];
    recipe recipes[GRAPHS];
    hr_stream *capturing[DEVICES][2];
    history histories[BUFFERS][ITEMS];
    hr_event *events[STEPS + BUFFERS];
    size_t event_count;
} program;

static size_t pick(program *self, size_t bound) { return random_below(&self->random, bound); }

static size_t pick_on(program *self, size_t device, size_t count) {
    return pick(self, count / DEVICES) * DEVICES + device;
}

// ---- The right waits ----

static void wait_for(hr_stream *stream, hr_event *event) {
    if (event) assert_ok(hr_stream_wait_event(stream, event));
}

static void wait_for_conflicts(program *self, hr_stream *stream, operation op) {
    for (size_t i = 0; self->ordering == BY_WAITS && i < op.count; i++) {
        if (reads(op)) wait_for(stream, self->histories[op.x.buffer][op.x.first + i].write);
        if (!writes(op)) continue;
        const history *past = &self->histories[op.y.buffer][op.y.first + i];
        wait_for(stream, past->write);
        for (size_t k = 0; k < STREAMS; k++) wait_for(stream, past->reads[k]);
    }
}

static void remember(program *self, size_t stream, const operation *ops, size_t count) {
    if (self->ordering != BY_WAITS) return;
    hr_event **event = &self->events[self->event_count++];
    assert_ok(hr_event_create(0, event));
    assert_ok(hr_event_record(*event, streams[stream]));
    for (const operation *op = ops; op < ops + count; op++) {
        for (size_t i = 0; i < op->count; i++) {
            if (reads(*op)) self->histories[op->x.buffer][op->x.first + i].reads[stream] = *event;
            if (writes(*op))
                self->histories[op->y.buffer][op->y.first + i] = (history){*event, {0}};
        }
    }
}

// ---- Operations ----

static operation pick_operation(program *self, action_kind action, size_t device,
                                size_t source_device) {
    operation op = {action, .number = (uint8_t)pick(self, 256)};
    op.count = pick(self, 4) ? 1 + pick(self, ITEMS / 4) : ITEMS;
    do {
        op.y = (slice){pick_on(self, device, BUFFERS), pick(self, ITEMS - op.count + 1)};
        op.x = (slice){pick_on(self, source_device, BUFFERS), pick(self, ITEMS - op.count + 1)};
    } while (op.y.buffer == op.x.buffer && op.y.first < op.x.first + op.count &&
             op.x.first < op.y.first + op.count);
    return op;
}

// A device that has no compiler copies instead.
static action_kind action_of(operation op) {
    return op.action == MIX && !mixers[op.y.buffer % DEVICES] ? COPY : op.action;
}

static void update_model(program *self, operation op) {
    op.action = action_of(op);
    uint32_t *y = &self->model[op.y.buffer][op.y.first];
    const uint32_t *x = &self->model[op.x.buffer][op.x.first];
    for (size_t i = 0; i < op.count; i++) {
        if (op.action == MIX) y[i] = 31 * y[i] + x[i] + op.number;
        if (op.action == COPY) y[i] = x[i];
        if (op.action == FILL || op.action == UPLOAD) y[i] = op.number * 0x01010101U;
    }
}

static hr_span span_of(const program *self, slice part, size_t count) {
    return hr_slice(self->buffers[part.buffer], 4 * part.first, 4 * count);
}

static void queue(program *self, hr_stream *stream, operation op) {
    hr_span y = span_of(self, op.y, op.count), x = span_of(self, op.x, op.count);
    uint32_t items[ITEMS];
    memset(items, op.number, sizeof items);
    switch (action_of(op)) {
    case MIX:
        assert_ok(hr_launch(stream, mixers[op.y.buffer % DEVICES], (int64_t)op.count,
                            HR_ARGS(hr_arg_span(y), hr_arg_span(x), hr_arg_uint(op.number))));
        break;
    case COPY:
        assert_ok(hr_copy(stream, y, x));
        break;
    case FILL:
        assert_ok(hr_fill(stream, y, op.number));
        break;
    case UPLOAD:
        assert_ok(hr_copy_from_host(stream, y, items, y.size));
        break;
    case DOWNLOAD:
        assert_ok(hr_copy_to_host(stream, items, x, x.size, PATIENCE));
        self->mismatches += memcmp(items, &self->model[op.x.buffer][op.x.first], x.size) != 0;
    }
}

static void perform(program *self, size_t stream, operation op) {
    wait_for_conflicts(self, streams[stream], op);
    queue(self, streams[stream], op);
    update_model(self, op);
    remember(self, stream, &op, 1);
}

// ---- Graphs ----

// The nodes go to two streams, with no waits but the fork and the join. A copy goes through a temp.
static void capture(program *self, recipe *made, size_t device) {
    hr_stream *const *pair = self->capturing[device];
    assert_ok(hr_graph_create(devices[device], "random", &made->graph));
    assert_ok(hr_capture_begin(pair[0], made->graph));
    assert_ok(hr_stream_wait_stream(pair[1], pair[0]));
    made->count = 1 + pick(self, MOST_NODES);
    for (size_t i = 0; i < made->count; i++) {
        operation op = made->nodes[i] = pick_operation(self, pick(self, FILL + 1), device, device);
        hr_stream *stream = pair[pick(self, 2)];
        if (op.action != COPY) {
            queue(self, stream, op);
            continue;
        }
        hr_buffer temp = take(stream, 4 * op.count);
        assert_ok(hr_copy(stream, hr_whole(temp), span_of(self, op.x, op.count)));
        assert_ok(hr_copy(pair[pick(self, 2)], span_of(self, op.y, op.count), hr_whole(temp)));
        drop(temp);
    }
    assert_ok(hr_stream_wait_stream(pair[0], pair[1]));
    assert_ok(hr_capture_end(pair[0]));
    int64_t dispatch = HR_DISPATCH_NODES + (int64_t)pick(self, HR_DISPATCH_REPLAY);
    assert_ok(hr_graph_set_option(made->graph, HR_GRAPH_DISPATCH, dispatch));
}

static void run_graph(program *self, recipe *chosen) {
    if (!chosen->graph) capture(self, chosen, pick(self, DEVICES));
    size_t stream = pick_on(self, chosen->nodes[0].y.buffer % DEVICES, STREAMS);
    for (size_t i = 0; i < chosen->count; i++) {
        wait_for_conflicts(self, streams[stream], chosen->nodes[i]);
        update_model(self, chosen->nodes[i]);
    }
    assert_ok(hr_graph_launch(chosen->graph, streams[stream]));
    remember(self, stream, chosen->nodes, chosen->count);
}

// ---- Buffers ----

static void allocate(program *self, size_t buffer) {
    size_t device = buffer % DEVICES;
    hr_buffer_desc desc = {.stream = streams[pick_on(self, device, STREAMS)],
                           .flags = self->ordering == NOT_AT_ALL ? HR_BUFFER_UNORDERED : 0};
    self->buffers[buffer] = take_with(desc, BUFFER_SIZE);
    memset(self->histories[buffer], 0, sizeof self->histories[buffer]);
    perform(self, pick_on(self, device, STREAMS),
            (operation){FILL, {buffer, 0}, .count = ITEMS, .number = (uint8_t)pick(self, 256)});
}

static void release(program *self, size_t buffer) {
    for (recipe *each = self->recipes; each < self->recipes + GRAPHS; each++) {
        for (size_t i = 0; i < each->count; i++) {
            if (each->nodes[i].y.buffer != buffer && each->nodes[i].x.buffer != buffer) continue;
            hr_graph_release(each->graph);
            *each = (recipe){0};
        }
    }
    drop(self->buffers[buffer]);
}

// ---- Programs ----

// It stands for a slow kernel, and orders nothing.
static hr_status lag(void *unused) {
    (void)unused;
    sleep_for(MOMENT / 100);
    return HR_OK;
}

static void step(program *self) {
    size_t kind = pick(self, 20), stream = pick(self, STREAMS), device = stream % DEVICES;
    size_t other = pick(self, DEVICES);
    if (kind < 6) {
        perform(self, stream, pick_operation(self, MIX, device, device));
    } else if (kind < 9) {
        perform(self, stream,
                pick(self, 2) ? pick_operation(self, COPY, device, other)
                              : pick_operation(self, COPY, other, device));
    } else if (kind < 12) {
        perform(self, stream, pick_operation(self, FILL + (kind - 9), device, device));
    } else if (kind < 15) {
        run_graph(self, &self->recipes[pick(self, GRAPHS)]);
    } else if (kind < 17) {
        size_t buffer = pick(self, BUFFERS);
        release(self, buffer);
        allocate(self, buffer);
    } else {
        assert_ok(hr_stream_launch_host(streams[stream], lag, NULL, NULL));
    }
}

static void *take_turns(void *argument) {
    program *self = argument;
    for (bool goes_on = true; goes_on; sched_yield()) {
        pthread_mutex_lock(&self->turn);
        if ((goes_on = self->steps_left-- > 0)) step(self);
        pthread_mutex_unlock(&self->turn);
    }
    return NULL;
}

static program *start(uint64_t seed, order_kind ordering) {
    program *self = calloc(1, sizeof *self);
    assert_non_null(self);
    pthread_mutex_init(&self->turn, NULL);
    self->random = seed;
    self->ordering = ordering;
    self->steps_left = STEPS;
    for (size_t i = 0; i < (size_t)2 * DEVICES; i++) {
        assert_ok(hr_stream_create(devices[i / 2], 0, &self->capturing[i / 2][i % 2]));
    }
    for (size_t i = 0; i < BUFFERS; i++) allocate(self, i);
    return self;
}

// Gives how many reads differed from the model's.
static int conclude(program *self) {
    for (size_t i = 0; i < BUFFERS; i++) {
        hr_stream *stream = streams[pick_on(self, i % DEVICES, STREAMS)];
        operation op = {DOWNLOAD, .x = {i, 0}, .count = ITEMS};
        wait_for_conflicts(self, stream, op);
        queue(self, stream, op);
        release(self, i);
    }
    for (size_t i = 0; i < self->event_count; i++) hr_event_release(self->events[i]);
    for (size_t i = 0; i < (size_t)2 * DEVICES; i++)
        hr_stream_release(self->capturing[i / 2][i % 2]);
    int mismatches = self->mismatches;
    free(self);
    return mismatches;
}

static int count_mismatches(uint64_t seed, order_kind ordering) {
    program *programs[PROGRAMS];
    pthread_t threads[PROGRAMS * THREADS_EACH];
    for (size_t i = 0; i < PROGRAMS; i++) programs[i] = start(seed * PROGRAMS + i, ordering);
    for (size_t i = 0; i < COUNT(threads); i++) {
        threads[i] = start_thread(take_turns, programs[i % PROGRAMS]);
    }
    for (size_t i = 0; i < COUNT(threads); i++) join_thread(threads[i]);
    int mismatches = 0;
    for (size_t i = 0; i < PROGRAMS; i++) mismatches += conclude(programs[i]);
    return mismatches;
}

static void set_up(void) {
    char names[DEVICES][16] = {"cpu", "sim"};
    const char *given = getenv("TEST_DEVICES");
    if (given) assert_int_equal(sscanf(given, "%15[^,],%15s", names[0], names[1]), DEVICES);
    for (size_t i = 0; i < DEVICES; i++) {
        hr_device *device = devices[i] = device_named(names[i]);
        hr_pool *pool;
        if (device != cpu()) defer(release_device, device);
        assert_ok(hr_default_pool(device, &pool));
        assert_ok(hr_pool_set_option(pool, HR_POOL_LIMIT, POOL_LIMIT));
        hr_module *module;
        hr_status status = hr_module_create_from_source(device, source, &module);
        if (status == HR_ERROR_UNSUPPORTED) continue;
        assert_ok(status);
        mixers[i] = new_kernel_on(device, (hr_kernel_desc){.name = "mix", .module = module});
        hr_module_release(module);
    }
    for (size_t i = 0; i < STREAMS; i++) streams[i] = new_stream_on(devices[i % DEVICES], 0);
}

static uint64_t supplied_waits(void) {
    return hr_device_supplied_waits(devices[0]) + hr_device_supplied_waits(devices[1]);
}

static void agree_with_the_model(order_kind ordering) {
    set_up();
    for (uint64_t seed = 0; seed < seed_count(10); seed++) {
        if (count_mismatches(seed, ordering)) fail_because("seed %d differs", (int)seed);
    }
}

TEST(programs_with_no_waits_agree_with_the_model) {
    agree_with_the_model(BY_DEFAULT);
    assert_true(supplied_waits() > 0);
}

TEST(programs_with_the_right_waits_are_supplied_none) {
    agree_with_the_model(BY_WAITS);
    assert_int_equal(supplied_waits(), 0);
}

TEST(on_unordered_buffers_they_do_not_agree) {
#ifdef __SANITIZE_THREAD__
    skip_because("the programs race on purpose");
#endif
    set_up();
    uint64_t seed = 0;
    while (count_mismatches(seed, NOT_AT_ALL) == 0) assert_true(++seed < 100);
    assert_int_equal(supplied_waits(), 0);
}
