// What the tests of pools share. They work on the current device.
#ifndef HEADRACE_TESTS_POOLS_H
#define HEADRACE_TESTS_POOLS_H

#include "support.h"

// Makes sim the current device. Releasing it at the end shows up leaks, and unmapped busy pages.
static inline hr_device *use_sim(const char *options) {
    setenv("HEADRACE_SIM", options, 1);
    hr_device *device = device_named("sim");
    hr_set_device(device);
    defer(release_device, device);
    return device;
}

static inline hr_stream *side_stream(void) { return new_stream_on(NULL, 0); }

static inline void release_pool(void *pool) { hr_pool_release(pool); }

static inline hr_pool *new_pool(void) {
    hr_pool *pool;
    hr_pool_desc desc = {.struct_size = sizeof desc, .name = "mine"};
    assert_ok(hr_pool_create(NULL, &desc, &pool));
    defer(release_pool, pool);
    return pool;
}

static inline hr_pool *default_pool(void) {
    hr_pool *pool;
    assert_ok(hr_default_pool(NULL, &pool));
    return pool;
}

static inline hr_pool *limited_to(uint64_t limit) {
    assert_ok(hr_pool_set_option(default_pool(), HR_POOL_LIMIT, limit));
    return default_pool();
}

// Also checks the pool's invariants.
static inline hr_memory_stats stats_of(hr_pool *pool) {
    hr_memory_stats stats = {.struct_size = sizeof stats};
    assert_ok(hr_pool_verify(pool));
    assert_ok(hr_pool_get_stats(pool, &stats));
    return stats;
}

static inline uint64_t reserved_by(hr_pool *pool) { return stats_of(pool).current.reserved; }

static inline hr_status try_to_take(hr_buffer_desc desc, size_t size, hr_buffer *out_buffer) {
    desc.struct_size = sizeof desc;
    return hr_buffer_allocate_with(&desc, size, out_buffer);
}

static inline hr_buffer take_with(hr_buffer_desc desc, size_t size) {
    hr_buffer buffer;
    assert_ok(try_to_take(desc, size, &buffer));
    return buffer;
}

static inline hr_buffer take_from(hr_pool *pool, size_t size) {
    return take_with((hr_buffer_desc){.pool = pool}, size);
}

static inline hr_buffer take(hr_stream *stream, size_t size) {
    hr_buffer buffer;
    assert_ok(hr_buffer_allocate(stream, size, &buffer));
    return buffer;
}

static inline void drop(hr_buffer buffer) { assert_ok(hr_buffer_release(buffer)); }

static inline void drop_each(const hr_buffer *buffers, size_t count) {
    for (size_t i = 0; i < count; i++) drop(buffers[i]);
}

#define DROP(...) drop_each((hr_buffer[]){__VA_ARGS__}, COUNT(((hr_buffer[]){__VA_ARGS__})))

static inline hr_address address_of(hr_buffer buffer) { return info_of(buffer).address; }

static inline void fill(hr_stream *stream, hr_buffer buffer, uint8_t byte) {
    assert_ok(hr_fill(stream, hr_whole(buffer), byte));
}

static inline void assert_holds(hr_stream *stream, hr_buffer buffer, uint8_t byte) {
    size_t size = info_of(buffer).size;
    uint8_t *bytes = malloc(size);
    assert_ok(hr_copy_to_host(stream, bytes, hr_whole(buffer), size, PATIENCE));
    assert_int_equal(bytes[0], byte);
    assert_true(memcmp(bytes, bytes + 1, size - 1) == 0);
    free(bytes);
}

// The allocation runs out of memory with these words, and changes nothing but the counts of that.
#define assert_no_room(in_pool, size, ...) \
    do { \
        hr_memory_stats before_ = stats_of(in_pool); \
        assert_fails(try_to_take((hr_buffer_desc){.pool = (in_pool)}, size, &(hr_buffer){0}), \
                     HR_ERROR_OUT_OF_MEMORY, __VA_ARGS__); \
        hr_memory_stats after_ = stats_of(in_pool); \
        assert_memory_equal(&after_.current, &before_.current, sizeof(hr_memory_usage)); \
        assert_int_equal(after_.page_operations, before_.page_operations); \
        assert_int_equal(after_.failures, before_.failures + 1); \
    } while (0)

#endif
