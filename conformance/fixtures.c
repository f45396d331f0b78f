// Objects that last for a case, and the host's twins of the kernels.
#include "suite.h"

#include <time.h>

// ---- What a case owns ----

typedef enum fixture_kind { BYTES, STREAM, EVENT, POOL, GRAPH, KERNEL, BUFFER } fixture_kind;

typedef struct fixture {
    struct fixture *older;
    fixture_kind kind;
    void *object;
} fixture;

static _Atomic(fixture *) newest;
static hr_module *module;
static bool lacks_compiler;

static void *own(fixture_kind kind, void *object) {
    fixture *entry = malloc(sizeof *entry);
    EXPECT(entry && object);
    *entry = (fixture){newest, kind, object};
    while (!atomic_compare_exchange_weak(&newest, &entry->older, entry)) continue;
    return object;
}

static void release(const fixture *entry) {
    if (entry->kind == BYTES) free(entry->object);
    if (entry->kind == STREAM) hr_stream_release(entry->object);
    if (entry->kind == EVENT) hr_event_release(entry->object);
    if (entry->kind == GRAPH) hr_graph_release(entry->object);
    if (entry->kind == KERNEL) hr_kernel_release(entry->object);
    if (entry->kind == BUFFER) OK(hr_buffer_release(*(hr_buffer *)entry->object));
    if (entry->kind == POOL) {
        OK(hr_pool_verify(entry->object));
        hr_pool_release(entry->object);
    }
}

void end_case(void) {
    let_go();
    for (const fixture *entry = newest; entry; entry = entry->older) {
        if (entry->kind == STREAM) finish(entry->object);
    }
    OK(hr_device_synchronize(device, HR_FOREVER));
    for (fixture *entry; (entry = newest); free(entry)) {
        newest = entry->older;
        release(entry);
    }
    OK(hr_device_synchronize(device, HR_FOREVER));
    OK(hr_pool_verify(pool_of(device)));
    EXPECT_EQUAL(stats_of(pool_of(device)).live_buffers, 0);
}

void end_suite(void) {
    hr_module_release(module);
    OK(hr_device_release(device));
}

// ---- Objects ----

void *new_bytes(size_t size) { return own(BYTES, calloc(1, size)); }

hr_stream *new_stream(void) { return new_stream_on(device, 0); }

hr_stream *new_stream_on(hr_device *owner, int priority) {
    hr_stream *stream;
    OK(hr_stream_create(owner, priority, &stream));
    return open_queue(own(STREAM, stream));
}

// Streams open their queues for their first command, and a stamp is the least of those.
hr_stream *open_queue(hr_stream *stream) {
    hr_event *timed;
    OK(hr_event_create(HR_EVENT_TIMING, &timed));
    OK(hr_event_record(timed, stream));
    hr_event_release(timed);
    finish(stream);
    return stream;
}

hr_event *new_event(unsigned flags) {
    hr_event *event;
    OK(hr_event_create(flags, &event));
    return own(EVENT, event);
}

hr_pool *new_pool(void) {
    hr_pool *pool;
    OK(hr_pool_create(device, NULL, &pool));
    return own(POOL, pool);
}

hr_graph *new_graph(void) {
    hr_graph *graph;
    OK(hr_graph_create(device, NULL, &graph));
    return own(GRAPH, graph);
}

hr_kernel *new_kernel(hr_kernel_desc desc) {
    hr_kernel *created;
    desc.struct_size = sizeof desc;
    OK(hr_kernel_create(device, &desc, &created));
    return own(KERNEL, created);
}

bool has_compiler(void) {
    if (module || lacks_compiler) return module;
    hr_status status = hr_module_create_from_source(device, kernel_source, &module);
    lacks_compiler = status == HR_ERROR_UNSUPPORTED;
    if (!lacks_compiler) OK(status);
    return module;
}

void need_compiler(void) {
    if (!has_compiler()) skip("the device has no compiler");
}

hr_module *suite_module(void) {
    need_compiler();
    return module;
}

hr_kernel *kernel(const char *name) {
    for (const fixture *entry = newest; entry; entry = entry->older) {
        if (entry->kind == KERNEL && strcmp(hr_kernel_get_info(entry->object)->name, name) == 0)
            return entry->object;
    }
    return new_kernel((hr_kernel_desc){.name = name, .module = suite_module()});
}

hr_device *cpu(void) {
    hr_device *found;
    OK(hr_device_find("cpu", &found));
    return found;
}

hr_device *peer(void) {
    int count;
    OK(hr_device_count(hr_device_type(device), &count, NULL));
    if (count < 2) skip("there is no second %s device", hr_device_type(device));
    char name[64];
    snprintf(name, sizeof name, "%s:%d", hr_device_type(device), hr_device_index(device) == 0);
    hr_device *found;
    OK(hr_device_find(name, &found));
    return found;
}

hr_pool *pool_of(hr_device *owner) {
    hr_pool *pool;
    OK(hr_default_pool(owner, &pool));
    return pool;
}

hr_pool *pinned_pool(void) {
    hr_pool *pool;
    OK(hr_pinned_pool(device, &pool));
    return pool;
}

hr_status try_allocate(hr_pool *pool, hr_stream *stream, size_t size, hr_buffer *out) {
    hr_buffer_desc desc = {.struct_size = sizeof desc, .pool = pool, .stream = stream};
    return hr_buffer_allocate_with(&desc, size, out);
}

size_t size_that_takes(size_t bytes) { return bytes - hr_device_get_properties(device)->padding; }

size_t find_unit(hr_pool *pool) {
    hr_buffer probe;
    OK(try_allocate(pool, NULL, size_that_takes(4 * MIB), &probe));
    size_t unit = stats_of(pool).current.reserved;
    OK(hr_buffer_release(probe));
    OK(hr_pool_trim(pool, 0, NULL));
    EXPECT_EQUAL(stats_of(pool).current.reserved, 0);
    return unit;
}

// ---- Mirrors ----

static void iota_on_host(mirror y, uint32_t seed) {
    for (size_t i = 0; i < y.words; i++) y.host[i] = (seed + (uint32_t)i) * 2654435761U;
}

mirror allocate_mirror(hr_pool *pool, hr_stream *stream, size_t words) {
    mirror pair = {.host = new_bytes(words * sizeof(uint32_t)), .words = words};
    OK(try_allocate(pool, stream, words * sizeof(uint32_t), &pair.buffer));
    return pair;
}

mirror new_mirror(size_t words, uint32_t seed) {
    // Now, so that a case need not load code behind a gate.
    if (has_compiler()) kernel("iota"), kernel("mix");
    return new_mirror_in(pool_of(device), words, seed);
}

mirror new_mirror_in(hr_pool *pool, size_t words, uint32_t seed) {
    hr_stream *stream;
    OK(hr_default_stream(hr_pool_device(pool), &stream));
    mirror pair = allocate_mirror(pool, stream, words);
    own(BUFFER, memcpy(new_bytes(sizeof pair.buffer), &pair.buffer, sizeof pair.buffer));
    iota_on_host(pair, seed);
    size_t size = words * sizeof(uint32_t);
    if (pool == pinned_pool()) {
        memcpy(info_of(pair.buffer).host_pointer, pair.host, size);
    } else {
        OK(hr_copy_from_host(stream, hr_whole(pair.buffer), pair.host, size));
        finish(stream);
    }
    return pair;
}

// Each quarter gets one byte of a hash of the seed.
static void iota_by_fills(hr_stream *stream, mirror y, uint32_t seed) {
    uint32_t hash = (seed ^ seed >> 24) * 2654435761U;
    for (size_t i = 0; i < 4; i++) {
        uint8_t byte = (uint8_t)((hash >> 8 * i) ^ (hash >> 24) * (i < 3));
        OK(hr_fill(stream, hr_slice(y.buffer, i * y.words, y.words), byte));
        memset((char *)y.host + i * y.words, byte, y.words);
    }
}

static void copy_part(hr_stream *stream, mirror y, size_t to, mirror x, size_t from, size_t size) {
    OK(hr_copy(stream, hr_slice(y.buffer, to, size), hr_slice(x.buffer, from, size)));
    memcpy((char *)y.host + to, (char *)x.host + from, size);
}

// Moves a piece of y's first half to its second, and puts one of x in its place. The pieces are
// small, and other ones each time, so that a result stays to be seen through many later calls.
static void mix_by_copies(hr_stream *stream, mirror y, mirror x, uint32_t salt) {
    static _Thread_local uint32_t calls;
    size_t half = y.words * sizeof(uint32_t) / 2, size = half / 32 + 1, places = half - size + 1;
    uint64_t hash = (++calls + ((uint64_t)salt << 32)) * 0x9e3779b97f4a7c15U;
    size_t place = (hash >> 12) % places;
    copy_part(stream, y, half + (hash >> 28) % places, y, place, size);
    copy_part(stream, y, place, x, (hash >> 44) % (half + places), size);
}

void iota(hr_stream *stream, mirror y, uint32_t seed) {
    if (!has_compiler()) {
        iota_by_fills(stream, y, seed);
        return;
    }
    OK(hr_launch(stream, kernel("iota"), (int64_t)y.words,
                 HR_ARGS(hr_arg_buffer(y.buffer), hr_arg_uint(seed))));
    iota_on_host(y, seed);
}

void mix_on_host(mirror y, mirror x, uint32_t salt) {
    for (size_t i = 0; i < y.words; i++) y.host[i] = y.host[i] * 31U + (x.host[i] ^ salt);
}

void mix(hr_stream *stream, mirror y, mirror x, uint32_t salt) {
    if (!has_compiler()) {
        mix_by_copies(stream, y, x, salt);
        return;
    }
    OK(hr_launch(stream, kernel("mix"), (int64_t)y.words,
                 HR_ARGS(hr_arg_buffer(y.buffer), hr_arg_buffer(x.buffer), hr_arg_uint(salt))));
    mix_on_host(y, x, salt);
}

void copy(hr_stream *stream, mirror target, mirror source) {
    size_t size = source.words * sizeof(uint32_t);
    OK(hr_copy(stream, hr_whole(target.buffer), hr_slice(source.buffer, 0, size)));
    memcpy(target.host, source.host, size);
}

// ---- Questions ----

hr_buffer_info info_of(hr_buffer buffer) {
    hr_buffer_info info = {.struct_size = sizeof info};
    OK(hr_buffer_get_info(buffer, &info));
    return info;
}

hr_memory_stats stats_of(hr_pool *pool) {
    hr_memory_stats stats = {.struct_size = sizeof stats};
    OK(hr_pool_get_stats(pool, &stats));
    return stats;
}

bool is_done(hr_stream *stream) {
    bool done;
    OK(hr_stream_query(stream, &done));
    return done;
}

void finish(hr_stream *stream) { OK(hr_stream_synchronize(stream, HR_FOREVER)); }

uint64_t now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (uint64_t)time.tv_sec * 1000000000 + (uint64_t)time.tv_nsec;
}

// ---- Host functions ----

hr_status count_call(void *counter) {
    count_release(counter);
    return HR_OK;
}

void count_release(void *counter) { atomic_fetch_add((atomic_int *)counter, 1); }

hr_status refuse(void *cause) { return hr_fail(HR_ERROR_STATE, "%s", (const char *)cause); }
