// Seeded random programs on several streams. Each has just the waits that its hazards need, so its
// result must be that of running it serially, which the mirrors do as it is queued.
#include "suite.h"

enum { STREAMS = 4, SLOTS = 6, WORDS = 512, STEPS = 150, HELD_STEPS = 30, PROGRAMS = 8 };

typedef enum use { UNUSED, READ, WRITTEN } use;

typedef struct slot {
    mirror data;
    use uses[STREAMS];         // that later work has yet to follow
    hr_event *events[STREAMS]; // behind those uses, where has_event
    bool has_event[STREAMS];
} slot;

typedef struct program {
    uint64_t state;
    hr_pool *pool;
    size_t unit;  // if not 0, buffers are 1 to 3 of these, and the pool grows only when it must
    bool is_held; // and so the host may neither wait nor allocate
    hr_stream *streams[STREAMS];
    mirror sums[STREAMS]; // each its stream's own, so that no wrong value is just overwritten
    slot slots[SLOTS];
} program;

static uint32_t draw(program *self, uint64_t bound) {
    self->state = self->state * 6364136223846793005U + 1442695040888963407U;
    return (uint32_t)((self->state >> 33) % bound);
}

static void follow(program *self, uint32_t stream, const slot *used, uint32_t other) {
    bool by_host = !self->is_held && draw(self, 16) == 0;
    if (by_host && used->has_event[other]) {
        OK(hr_event_synchronize(used->events[other], HR_FOREVER));
    } else if (by_host) {
        finish(self->streams[other]);
    } else if (used->has_event[other]) {
        OK(hr_stream_wait_event(self->streams[stream], used->events[other]));
    } else {
        OK(hr_stream_wait_stream(self->streams[stream], self->streams[other]));
    }
}

static void begin_use(program *self, uint32_t stream, slot *used, use kind) {
    for (uint32_t other = 0; other < STREAMS; other++) {
        use earlier = used->uses[other];
        if (other == stream || earlier == UNUSED || (earlier == READ && kind == READ)) continue;
        follow(self, stream, used, other);
        if (kind == WRITTEN) used->uses[other] = UNUSED;
    }
    if (kind > used->uses[stream]) used->uses[stream] = kind;
}

static void end_use(program *self, uint32_t stream, slot *used) {
    used->has_event[stream] = draw(self, 2);
    if (used->has_event[stream]) OK(hr_event_record(used->events[stream], self->streams[stream]));
}

static void allocate(program *self, uint32_t stream, slot *fresh) {
    hr_status status = HR_ERROR_OUT_OF_MEMORY;
    size_t size = WORDS * sizeof(uint32_t);
    if (self->unit) {
        size = self->unit + draw(self, 2 * self->unit);
        if (draw(self, 4) == 0) OK(hr_pool_trim(self->pool, 0, NULL));
        OK(hr_pool_set_option(self->pool, HR_POOL_LIMIT, stats_of(self->pool).current.reserved));
        status = try_allocate(self->pool, self->streams[stream], size, &fresh->data.buffer);
        OK(hr_pool_set_option(self->pool, HR_POOL_LIMIT, HR_NO_LIMIT));
    }
    if (status == HR_ERROR_OUT_OF_MEMORY) {
        status = try_allocate(self->pool, self->streams[stream], size, &fresh->data.buffer);
    }
    OK(status);
    memset(fresh->uses, 0, sizeof fresh->uses);
    begin_use(self, stream, fresh, WRITTEN);
    iota(self->streams[stream], fresh->data, draw(self, UINT32_MAX));
    end_use(self, stream, fresh);
}

static void add_to_sum(program *self, uint32_t stream, slot *source) {
    begin_use(self, stream, source, READ);
    mix(self->streams[stream], self->sums[stream], source->data, 0);
    end_use(self, stream, source);
}

static void take_step(program *self) {
    enum { MIX, COPY, FILL, SUM, REPLACE, KINDS };
    uint32_t kind = draw(self, self->is_held ? REPLACE : KINDS), stream = draw(self, STREAMS);
    uint32_t index = draw(self, SLOTS);
    slot *y = &self->slots[index], *x = &self->slots[(index + 1 + draw(self, SLOTS - 1)) % SLOTS];
    hr_stream *queue = self->streams[stream];

    if (kind != MIX) add_to_sum(self, stream, y);
    if (kind == SUM) return;
    if (kind == REPLACE) {
        // With its uses still queued, and no wait: keeping them safe is the pool's job.
        OK(hr_buffer_release(y->data.buffer));
        allocate(self, draw(self, STREAMS), y);
        return;
    }
    begin_use(self, stream, y, WRITTEN);
    if (kind == FILL) {
        uint32_t size = 1 + draw(self, WORDS), offset = draw(self, WORDS), byte = draw(self, 256);
        OK(hr_fill(queue, hr_slice(y->data.buffer, offset, size), (uint8_t)byte));
        memset((char *)y->data.host + offset, (int)byte, size);
    } else {
        begin_use(self, stream, x, READ);
        if (kind == MIX) mix(queue, y->data, x->data, draw(self, UINT32_MAX));
        if (kind == COPY) copy(queue, y->data, x->data);
        end_use(self, stream, x);
    }
    end_use(self, stream, y);
}

static void run_program(program *self, uint64_t seed) {
    note("the program of --seed %" PRIu64, seed);
    self->state = seed;
    for (int i = 0; i < SLOTS; i++) allocate(self, draw(self, STREAMS), &self->slots[i]);

    // One stream starts late, so that even a quick device has work pending when waits are queued.
    hold(self->streams[draw(self, STREAMS)]);
    for (int i = 0; i < STEPS; i++) {
        if (i == HELD_STEPS) let_go();
        self->is_held = i < HELD_STEPS;
        take_step(self);
    }

    for (int i = 0; i < SLOTS; i++) {
        add_to_sum(self, draw(self, STREAMS), &self->slots[i]);
        OK(hr_buffer_release(self->slots[i].data.buffer));
    }
    for (int i = 0; i < STREAMS; i++) EXPECT_MIRRORED(self->streams[i], self->sums[i]);
    OK(hr_pool_verify(self->pool));
}

static void run_programs(hr_pool *pool, size_t unit) {
    program self = {.pool = pool, .unit = unit};
    for (int i = 0; i < STREAMS; i++) {
        self.streams[i] = new_stream_on(device, i - 1);
        self.sums[i] = new_mirror(WORDS, 0);
    }
    for (slot *each = self.slots; each < self.slots + SLOTS; each++) {
        each->data = (mirror){.host = new_bytes(WORDS * sizeof(uint32_t)), .words = WORDS};
        for (int i = 0; i < STREAMS; i++) each->events[i] = new_event(0);
    }
    for (uint64_t i = 0; i < PROGRAMS; i++) run_program(&self, random_seed + i);
}

// Buffers of one size, so that a reused block is the very bytes that its last owner used.
CASE(programs_that_reuse_blocks) { run_programs(new_pool(), 0); }

// Pages or segments keep changing hands. Only the start of each large buffer is used.
CASE(programs_short_of_memory) {
    hr_pool *pool = new_pool();
    run_programs(pool, find_unit(pool));
    EXPECT(stats_of(pool).retries >= PROGRAMS);
}
