// Seeded random use of a small pool from many threads and streams, on a device that reorders work.
// Every buffer is stamped and checked by kernels, so memory that is reused or unmapped too early
// fails a stream. The pool's invariants are checked after each step.
#include "pools.h"

enum { THREADS = 4, STREAMS = 6, SLOTS = 10, STEPS = 1200, STRIDE = 8 * 1024 / sizeof(uint32_t) };
#define LIMIT (48 * MIB)

HR_KERNEL(stamp, HR_OUT(uint32_t, words), HR_U32(value), HR_I64(last)) {
    HR_FOR (i) words[i + 1 == HR_ITEMS ? last : i * STRIDE] = value;
}

HR_KERNEL(check, HR_IN(uint32_t, words), HR_U32(value), HR_I64(last)) {
    HR_FOR (i)
        if (words[i + 1 == HR_ITEMS ? last : i * STRIDE] != value)
            HR_FAIL("a stamp is overwritten");
}

typedef struct slot {
    hr_buffer buffer;
    uint32_t value;
    hr_event *stamped;
} slot;

typedef struct user {
    uint64_t random;
    slot slots[SLOTS];
} user;

static hr_kernel *stamp_kernel, *check_kernel;
static hr_stream *streams[STREAMS];
static hr_pool *pools[2];
static _Atomic uint32_t last_value;
static _Atomic uint64_t largest_fit;

static uint64_t draw(user *self, uint64_t bound) { return random_below(&self->random, bound); }

static hr_stream *any_stream(user *self) { return streams[draw(self, STREAMS)]; }

static size_t any_size(user *self) {
    const size_t bounds[] = {4 * KIB, 256 * KIB, 2 * MIB, 6 * MIB, 24 * MIB};
    return 4 + draw(self, bounds[draw(self, COUNT(bounds))]);
}

static void run(hr_stream *stream, hr_kernel *kernel, const slot *held) {
    int64_t words = (int64_t)(info_of(held->buffer).size / sizeof(uint32_t));
    assert_ok(hr_launch(
        stream, kernel, (words - 1) / STRIDE + 2,
        HR_ARGS(hr_arg_buffer(held->buffer), hr_arg_uint(held->value), hr_arg_int(words - 1))));
}

static void allocate(user *self, slot *held) {
    hr_buffer_desc desc = {.pool = pools[draw(self, 8) == 0], .stream = any_stream(self)};
    size_t size = any_size(self);
    hr_status status;
    if (desc.pool == pools[0] && draw(self, 2)) {
        status = hr_buffer_allocate(desc.stream, size, &held->buffer);
    } else {
        desc.flags = draw(self, 4) ? 0 : (unsigned)draw(self, 4);
        desc.alignment = draw(self, 4) ? 0 : (size_t)1 << draw(self, 23);
        status = try_to_take(desc, size, &held->buffer);
    }
    if (status == HR_ERROR_OUT_OF_MEMORY) return;
    assert_ok(status);
    for (uint64_t seen = largest_fit; seen < size;) {
        atomic_compare_exchange_weak(&largest_fit, &seen, size);
    }
    // Now and then on another stream than the one that it was allocated for.
    hr_stream *stream = draw(self, 4) ? desc.stream : any_stream(self);
    held->value = ++last_value;
    run(stream, stamp_kernel, held);
    assert_ok(hr_event_record(held->stamped, stream));
}

static void check_on(hr_stream *stream, const slot *held) {
    assert_ok(hr_stream_wait_event(stream, held->stamped));
    run(stream, check_kernel, held);
}

static void take_step(user *self) {
    slot *held = &self->slots[draw(self, SLOTS)];
    uint64_t choice = draw(self, 100);
    if (choice < 2) {
        assert_ok(hr_pool_trim(pools[draw(self, 2)], draw(self, LIMIT), NULL));
    } else if (choice < 3) {
        finish(any_stream(self));
    } else if (choice < 8) {
        assert_ok(hr_stream_wait_stream(any_stream(self), any_stream(self)));
    } else if (!held->buffer.id) {
        allocate(self, held);
    } else {
        check_on(any_stream(self), held);
        if (choice < 25) return;
        drop(held->buffer);
        held->buffer.id = 0;
    }
}

static void *use_pools(void *argument) {
    user *self = argument;
    for (int step = 0; step < STEPS; step++) {
        take_step(self);
        for (size_t i = 0; i < COUNT(pools); i++) assert_ok(hr_pool_verify(pools[i]));
    }
    return NULL;
}

// Takes the sizes in turn, freeing as it goes, and says which fitted.
static uint64_t what_fits(uint64_t seed) {
    user self = {.random = seed};
    uint64_t fits = 0;
    for (int i = 0; i < 64; i++) {
        hr_buffer *buffer = &self.slots[draw(&self, SLOTS)].buffer;
        if (buffer->id) drop(*buffer);
        buffer->id = 0;
        if (hr_buffer_allocate(NULL, any_size(&self), buffer) == HR_OK) fits |= UINT64_C(1) << i;
    }
    for (size_t i = 0; i < SLOTS; i++)
        if (self.slots[i].buffer.id) drop(self.slots[i].buffer);
    return fits;
}

static hr_kernel *create(hr_kernel_desc desc) {
    hr_kernel *kernel;
    assert_ok(hr_kernel_create(NULL, &desc, &kernel));
    return kernel;
}

static void run_model(const char *options, uint64_t seed, bool maps_pages) {
    use_sim(options);
    pools[0] = limited_to(LIMIT);
    pools[1] = new_pool();
    stamp_kernel = create((hr_kernel_desc)HR_KERNEL_DESC(stamp));
    check_kernel = create((hr_kernel_desc)HR_KERNEL_DESC(check));
    for (size_t i = 0; i < STREAMS; i++) streams[i] = side_stream();
    uint64_t fits[8];
    for (size_t i = 0; i < COUNT(fits); i++) {
        assert_ok(hr_device_empty_cache(NULL, NULL));
        fits[i] = what_fits(seed + i);
    }

    static user users[THREADS];
    pthread_t threads[THREADS];
    for (size_t i = 0; i < THREADS; i++) {
        users[i].random = seed * THREADS + i;
        for (size_t j = 0; j < SLOTS; j++) users[i].slots[j].stamped = new_event(0);
        threads[i] = start_thread(use_pools, &users[i]);
    }
    for (size_t i = 0; i < THREADS; i++) {
        join_thread(threads[i]);
        for (slot *held = users[i].slots; held < users[i].slots + SLOTS; held++) {
            if (!held->buffer.id) continue;
            check_on(streams[i], held);
            drop(held->buffer);
        }
    }
    drop(take(NULL, largest_fit));
    drop(take(NULL, LIMIT));
    assert_ok(hr_device_synchronize(NULL, PATIENCE));

    hr_memory_stats stats = stats_of(pools[0]);
    assert_true(stats.failures && stats.retries && stats.stream_waits && stats.host_waits);
    assert_true(stats.peak.reserved <= LIMIT && stats.current.pending == 0);
    // With segments, that holds for single requests, as above, but not exactly for sequences: the
    // driver's addresses break ties, and a new segment is rounded only if there is room.
    for (size_t i = 0; maps_pages && i < COUNT(fits); i++) {
        assert_int_equal(what_fits(seed + i), fits[i]);
    }
    hr_kernel_release(stamp_kernel);
    hr_kernel_release(check_kernel);
}

TEST(pages_under_a_limit) { run_model("reorder=1", 1, true); }
TEST(pages_on_a_device_that_pools_share) { run_model("reorder=2,capacity=64MiB", 2, true); }
TEST(segments) { run_model("reorder=3,capacity=64MiB,map_pages=off", 3, false); }
