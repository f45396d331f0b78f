// Sequences of calls on streams, events, buffers and pools. program.h has the idea.
#include "program.h"

HR_KERNEL(increase, HR_INOUT(uint8_t, y), HR_I32(step)) {
    HR_FOR (i) y[i] += step;
}

static hr_stream *any_stream(program *self) { return self->streams[choose(self, STREAMS)]; }
static hr_event *any_event(program *self) { return self->events[choose(self, EVENTS)]; }
static cell *any_cell(program *self) { return self->slots[choose(self, SLOTS)]; }

// ---- Work ----

void bring(program *self, cell *each, size_t stream) {
    if (each->stream == stream) return;
    hr_stream *from = self->streams[each->stream], *to = self->streams[stream];
    size_t way = choose(self, 4 * EVENTS);
    hr_event *event = self->events[way / 4];
    each->stream = stream;
    if (way % 4 == 0) assert_ok(hr_stream_wait_stream(to, from));
    if (way % 4 == 1 || way % 4 == 2) assert_ok(hr_event_record(event, from));
    if (way % 4 == 1) assert_ok(hr_stream_wait_event(to, event));
    if (way % 4 == 2) assert_ok(hr_event_synchronize(event, PATIENCE));
    if (way % 4 == 3) assert_ok(hr_buffer_synchronize(each->buffer, PATIENCE));
}

effect choose_effect(program *self) {
    uint8_t number = take_byte(self->in);
    effect work = {number % EFFECT_KINDS, any_cell(self), NULL, number};
    work.source = work.kind >= COPY ? any_cell(self) : work.target;
    if (work.kind == COPY && work.source == work.target) work.kind = INCREASE;
    return work;
}

void queue_effect(program *self, hr_stream *stream, effect work) {
    hr_span target = work.target->window, source = work.source->window;
    if (work.kind == FILL) assert_ok(hr_fill(stream, target, work.number));
    if (work.kind == COPY) assert_ok(hr_copy(stream, target, source));
    if (work.kind == INCREASE) {
        assert_ok(hr_launch(stream, self->increase, WINDOW,
                            HR_ARGS(hr_arg_span(target), hr_arg_int(work.number))));
    }
    if (work.kind != COPY_THROUGH_TEMP) return;
    hr_buffer temp;
    assert_ok(hr_buffer_allocate(stream, WINDOW, &temp));
    assert_ok(hr_copy(stream, hr_whole(temp), source));
    assert_ok(hr_copy(stream, target, hr_whole(temp)));
    assert_ok(hr_buffer_release(temp));
}

void apply_effect(effect work) {
    uint8_t start = work.kind == FILL ? 0 : work.source->value;
    work.target->value = work.kind >= COPY ? start : start + work.number;
}

static void do_work(program *self) {
    size_t stream = choose(self, STREAMS);
    effect work = choose_effect(self);
    bring(self, work.target, stream);
    bring(self, work.source, stream);
    queue_effect(self, self->streams[stream], work);
    apply_effect(work);
}

static void upload(program *self) {
    cell *each = any_cell(self);
    uint8_t bytes[WINDOW];
    memset(bytes, each->value = take_byte(self->in), WINDOW);
    assert_ok(hr_copy_from_host(self->streams[each->stream], each->window, bytes, WINDOW));
}

static void check_value(program *self, const cell *each) {
    uint8_t bytes[WINDOW];
    assert_ok(hr_copy_to_host(self->streams[each->stream], bytes, each->window, WINDOW, PATIENCE));
    for (size_t i = 0; i < WINDOW; i++) require_equal(bytes[i], each->value);
}

static void download(program *self) { check_value(self, any_cell(self)); }

static hr_status dawdle(void *user) { return (void)user, sleep_for(MOMENT / 100), HR_OK; }
static hr_status give_up(void *user) { return (void)user, hr_fail(HR_ERROR_INVALID, "on purpose"); }
static void count_off(void *self) { ((program *)self)->calls_pending--; }

// No result depends on it: it only leaves later work pending. A gate could hold up the program.
static void delay_stream(program *self) {
    self->calls_pending++;
    assert_ok(hr_stream_launch_host(any_stream(self), dawdle, self, count_off));
}

// The work between a failure and its clearing is skipped, and nothing else notices.
static void fail_and_recover(program *self) {
    cell *each = any_cell(self);
    hr_stream *stream = self->streams[each->stream];
    self->calls_pending++;
    assert_ok(hr_stream_launch_host(stream, give_up, self, count_off));
    queue_effect(self, stream, (effect){INCREASE, each, each, 1});
    if (choose(self, 2))
        assert_fails(hr_stream_synchronize(stream, PATIENCE), HR_ERROR_EXECUTION, "on purpose");
    assert_ok(hr_stream_clear_error(stream));
    queue_effect(self, stream, (effect){INCREASE, each, each, 0});
}

// ---- Buffers and pools ----

static void release_cell(cell *each) {
    if (each) assert_ok(hr_buffer_release(each->buffer));
    if (each) each->is_released = true;
}

// Only the pools that the program made can have a limit.
static void allocate(program *self, size_t slot, hr_buffer_desc desc, size_t size, size_t stream) {
    desc.struct_size = sizeof desc;
    desc.stream = self->streams[stream];
    hr_buffer buffer;
    hr_status status = hr_buffer_allocate_with(&desc, size, &buffer);
    if (status == HR_ERROR_OUT_OF_MEMORY && desc.pool != self->pools[0]) return;
    assert_ok(status);
    hr_buffer_info info = {.struct_size = sizeof info};
    assert_ok(hr_buffer_get_info(buffer, &info));
    require(info.size == size && info.allocated_size >= size && info.pool == desc.pool);
    require(info.address % (desc.alignment ? desc.alignment : HR_BUFFER_ALIGNMENT) == 0);
    for (const cell *other = self->cells; other < self->cells + self->cell_count; other++) {
        require(other->buffer.id != buffer.id);
        require(other->is_released || info.address >= other->address + other->size ||
                other->address >= info.address + size);
    }
    release_cell(self->slots[slot]);
    cell *each = self->slots[slot] = &self->cells[self->cell_count++];
    *each = (cell){buffer,       hr_slice(buffer, slot % 2 ? size - WINDOW : 0, WINDOW),
                   info.address, size,
                   stream,       .value = (uint8_t)self->cell_count};
    assert_ok(hr_fill(desc.stream, each->window, each->value));
}

static const size_t sizes[] = {WINDOW, 512, 513, 64 * KIB, MIB, MIB + 1, 2 * MIB, 5 * MIB};

static void replace_buffer(program *self) {
    size_t slot = choose(self, SLOTS), size = sizes[choose(self, COUNT(sizes))];
    size_t stream = choose(self, STREAMS), pool = choose(self, POOLS), traits = choose(self, 16);
    hr_buffer_desc desc = {
        .pool = self->pools[pool], .flags = traits % 4, .alignment = traits < 12 ? 0 : 64 * KIB};
    allocate(self, slot, desc, size, stream);
}

// Every call refuses a handle that was released or made up, and so changes no value.
static void use_bad_handle(program *self) {
    const cell *old = &self->cells[choose(self, self->cell_count)], *live = any_cell(self);
    hr_buffer bad = {old->buffer.id ^ (uint64_t)take_byte(self->in) << 8 * (2 + choose(self, 6))};
    bool is_stale = bad.id == old->buffer.id && old->is_released && !old->may_be_kept;
    if (!is_stale &&
        hr_buffer_describe(bad, &(hr_buffer_info){sizeof(hr_buffer_info), .size = 0}) == HR_OK)
        return;
    hr_stream *stream = self->streams[live->stream];
    hr_span span = hr_slice(bad, 0, WINDOW);
    require(!accepts(hr_buffer_retain(bad)) && !accepts(hr_buffer_release(bad)));
    require(!accepts(hr_buffer_record_stream(bad, stream)) &&
            !accepts(hr_buffer_synchronize(bad, 0)));
    require(!accepts(hr_fill(stream, span, 1)) && !accepts(hr_copy(stream, live->window, span)));
    require(hr_launch(stream, self->increase, 1, HR_ARGS(hr_arg_span(span), hr_arg_int(1))) !=
            HR_OK);
}

static void use_bad_span(program *self) {
    const cell *each = any_cell(self);
    size_t excess = 1 + choose(self, 8),
           offset = choose(self, 2) ? each->size - WINDOW + excess : 0 - excess;
    require(!accepts(
        hr_fill(self->streams[each->stream], hr_slice(each->buffer, offset, WINDOW), 0xee)));
}

static void declare_use(program *self) {
    hr_stream *stream = any_stream(self);
    assert_ok(hr_buffer_record_stream(any_cell(self)->buffer, stream));
}

static void replace_pool(program *self, size_t index) {
    hr_pool_release(self->pools[index]);
    assert_ok(hr_pool_create(self->device, NULL, &self->pools[index]));
}

static void adjust_pool(program *self) {
    size_t index = choose(self, POOLS), action = choose(self, 8), bytes = choose(self, 16) * MIB;
    hr_pool *pool = self->pools[index];
    if (action <= HR_POOL_IDLE_LIMIT && (index || action != HR_POOL_LIMIT))
        accepts(hr_pool_set_option(pool, (hr_pool_option)action, bytes));
    if (action == 4) assert_ok(hr_pool_trim(pool, bytes, NULL));
    if (action == 5) assert_ok(hr_device_empty_cache(self->device, NULL));
    if (action == 6 && index) replace_pool(self, index);
    if (action == 7 && accepts(hr_pool_pause(pool, true))) {
        hr_buffer_desc desc = {.struct_size = sizeof desc, .pool = pool};
        assert_fails(hr_buffer_allocate_with(&desc, 1, &(hr_buffer){0}), HR_ERROR_STATE, "paused");
        assert_ok(hr_pool_resume(pool));
    }
}

static void check_pool(hr_pool *pool) {
    hr_memory_stats stats = {.struct_size = sizeof stats};
    uint64_t limit;
    assert_ok(hr_pool_verify(pool));
    assert_ok(hr_pool_get_stats(pool, &stats));
    assert_ok(hr_pool_get_option(pool, HR_POOL_LIMIT, &limit));
    hr_memory_usage held = stats.current;
    require_equal(held.reserved, held.allocated + held.pending + held.idle);
    require(held.requested <= held.allocated && held.reserved <= limit);
    require(held.reserved <= stats.peak.reserved);
}

// ---- Streams and events ----

static void replace_stream(program *self) {
    size_t index = 1 + choose(self, STREAMS - 1);
    hr_stream *old = self->streams[index];
    assert_ok(hr_stream_create(self->device, -(int)choose(self, 2), &self->streams[index]));
    assert_ok(hr_stream_wait_stream(self->streams[index], old));
    hr_stream_release(old);
}

static void replace_event(program *self) {
    size_t index = choose(self, EVENTS);
    hr_event_release(self->events[index]);
    assert_ok(hr_event_create((unsigned)choose(self, 4), &self->events[index]));
}

static void record_or_wait(program *self) {
    hr_event *event = any_event(self);
    hr_stream *stream = any_stream(self);
    assert_ok(choose(self, 2) ? hr_event_record(event, stream)
                              : hr_stream_wait_event(stream, event));
}

static void wait_and_ask(program *self) {
    hr_event *event = any_event(self);
    hr_stream *stream = any_stream(self);
    size_t waits = choose(self, 4);
    bool is_done;
    if (waits & 1) assert_ok(hr_event_synchronize(event, PATIENCE));
    if (waits & 2) assert_ok(hr_stream_synchronize(stream, PATIENCE));
    assert_ok(hr_event_query(event, &is_done));
    require(is_done || !(waits & 1));
    assert_ok(hr_stream_query(stream, &is_done));
    require(is_done || !(waits & 2));
    double milliseconds;
    if (accepts(hr_event_elapsed(event, event, &milliseconds))) require(milliseconds == 0);
}

static void release_too_early(program *self) {
    assert_fails(hr_device_release(self->device), HR_ERROR_STATE, "buffer");
}

// ---- The program ----

static void begin(program *self, const char *device) {
    hr_kernel_desc desc = HR_KERNEL_DESC(increase);
    assert_ok(hr_device_find(device, &self->device));
    assert_ok(hr_kernel_create(self->device, &desc, &self->increase));
    assert_ok(hr_default_stream(self->device, &self->streams[0]));
    assert_ok(hr_default_pool(self->device, &self->pools[0]));
    for (size_t i = 1; i < STREAMS; i++)
        assert_ok(hr_stream_create(self->device, 0, &self->streams[i]));
    for (size_t i = 1; i < POOLS; i++) replace_pool(self, i);
    for (size_t i = 0; i < EVENTS; i++) assert_ok(hr_event_create(i % 2, &self->events[i]));
    for (size_t i = 0; i < SLOTS; i++)
        allocate(self, i, (hr_buffer_desc){.pool = self->pools[0]}, WINDOW, 0);
}

// Releasing the device fails if a buffer is left, and loses sim for good if anything else is.
static void end(program *self) {
    for (size_t i = 0; i < GRAPHS; i++) hr_graph_release(self->graphs[i].graph);
    for (size_t i = 0; i < SLOTS; i++) {
        check_value(self, self->slots[i]);
        release_cell(self->slots[i]);
    }
    for (size_t i = 1; i < STREAMS; i++) hr_stream_release(self->streams[i]);
    for (size_t i = 1; i < POOLS; i++) hr_pool_release(self->pools[i]);
    for (size_t i = 0; i < EVENTS; i++) hr_event_release(self->events[i]);
    hr_kernel_release(self->increase);
    assert_ok(hr_device_release(self->device));
    hr_memory_stats stats = {.struct_size = sizeof stats};
    assert_ok(hr_device_get_memory_stats(self->device, &stats));
    require(stats.current.reserved == 0 && stats.live_buffers == 0 && self->calls_pending == 0);
    for (hr_pool_option option = HR_POOL_INITIAL_SIZE; option <= HR_POOL_IDLE_LIMIT; option++)
        assert_ok(hr_pool_set_option(self->pools[0], option,
                                     option == HR_POOL_IDLE_LIMIT ? HR_NO_LIMIT : 0));
}

// A step is a letter, from 'a' on, and then its choices. Any text is a program.
static void (*const steps[])(program *) = {
    do_work,       replace_buffer, download,          delay_stream,
    capture_graph, build_graph,    launch_graph,      adjust_graph,
    adjust_pool,   replace_stream, replace_event,     record_or_wait,
    wait_and_ask,  upload,         fail_and_recover,  use_bad_handle,
    use_bad_span,  declare_use,    release_too_early,
};

FUZZ_TARGET(calls, SEED("0d1a1100b05200a23020c0c2n3xl111m113j11k13o11q111r12sc1"),
            SEED("1d1a1100b07110b17210i108b27210i170i040i160p01\0\0c0"),
            SEED("0d1a1000b00200b10200m012c1"), // a block that a delayed stream is still to write
            SEED("2d2b04200a2100b04100i031i051a12012c0"),
            SEED("0e0123101120212320130g01000000h011g02000000h023g00000000c0c1"),
            SEED("1f131102120323h112g11000000h124g12000000h130b00000g13000000h141c2")) {
    static const char *const devices[] = {"cpu", "sim:0", "sim:1"};
    setenv("HEADRACE_SIM", "1:map_pages=off,1:time=off", 1);
    assert_ok(hr_setting_set("capture_skip", NULL));
    program self = {.in = in};
    begin(&self, devices[choose(&self, COUNT(devices))]);
    for (size_t count = 0; in->size && count < MOST_STEPS; count++) {
        steps[(uint8_t)(take_byte(in) - 'a') % COUNT(steps)](&self);
        for (size_t i = 0; i < POOLS; i++) check_pool(self.pools[i]);
    }
    end(&self);
}
