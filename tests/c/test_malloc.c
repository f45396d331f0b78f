// A pool in place of malloc, and the bound on what a pool keeps idle.
#include "pools.h"

#include <sys/mman.h>

static char *get(hr_pool *pool, size_t size) {
    void *pointer;
    assert_ok(hr_malloc(pool, size, &pointer));
    return pointer;
}

static bool is_all(const char *bytes, size_t size, char byte) {
    return bytes[0] == byte && memcmp(bytes, bytes + 1, size - 1) == 0;
}

static hr_pool *keeping(uint64_t idle_limit) {
    hr_pool *pool = new_pool();
    assert_ok(hr_pool_set_option(pool, HR_POOL_IDLE_LIMIT, idle_limit));
    return pool;
}

TEST(allocations_are_counted_buffers) {
    hr_pool *pool = new_pool();
    char *empty = get(pool, 0), *some = get(pool, 1000);
    assert_true(empty && empty != some && (uintptr_t)some % HR_BUFFER_ALIGNMENT == 0);
    assert_int_equal(stats_of(pool).current.requested, 1001);
    assert_ok(hr_free(empty));
    assert_ok(hr_free(some));
    assert_ok(hr_free(NULL));
    assert_int_equal(stats_of(pool).live_buffers, 0);
}

TEST(other_pointers_are_not_found) {
    void *foreign = aligned_alloc(HR_BUFFER_ALIGNMENT, HR_BUFFER_ALIGNMENT), *before = foreign;
    assert_fails(hr_free(foreign), HR_ERROR_NOT_FOUND, "did not come from a pool");
    char *ours = get(new_pool(), 4 * KIB);
    assert_fails(hr_realloc(&foreign, MIB), HR_ERROR_NOT_FOUND, "pool");
    assert_ptr_equal(foreign, before);
    assert_fails(hr_free(ours + KIB), HR_ERROR_NOT_FOUND, "pool");
    assert_ok(hr_free(ours));
    assert_fails(hr_free(ours), HR_ERROR_NOT_FOUND, "pool");
    free(foreign);
}

TEST(only_the_cpus_own_memory_will_do) {
    hr_pool *pinned;
    void *pointer;
    assert_ok(hr_pinned_pool(cpu(), &pinned));
    assert_fails(hr_malloc(pinned, 1, &pointer), HR_ERROR_INVALID, "'pinned' of cpu");
    use_sim("");
    assert_fails(hr_malloc(default_pool(), 1, &pointer), HR_ERROR_INVALID, "of sim:0");
}

TEST(calloc_zeroes_used_memory_and_leaves_fresh_pages_alone) {
    hr_pool *pool = new_pool();
    char *first = get(pool, MIB + KIB), *dirty = get(pool, 9 * MIB);
    memset(first, 1, MIB + KIB);
    memset(dirty, 1, 9 * MIB);
    assert_int_equal(madvise(first + 4 * MIB, 1, MADV_DONTNEED), 0); // as if partly swapped out
    assert_ok(hr_free(dirty));
    void *zeroed;
    assert_ok(hr_calloc(pool, 8 * MIB, 4, &zeroed));
    assert_ptr_equal(zeroed, dirty);
    unsigned char residence;
    assert_int_equal(mincore(first + 20 * MIB, 1, &residence), 0);
    assert_int_equal(residence & 1, 0);
    assert_true(is_all(zeroed, 32 * MIB, 0) && is_all(first, MIB + KIB, 1));
    assert_ok(hr_free(zeroed));
    assert_ok(hr_free(first));
    assert_fails(hr_calloc(pool, SIZE_MAX / 2, 4, &zeroed), HR_ERROR_OUT_OF_MEMORY, "items");
}

TEST(realloc_keeps_the_contents_and_moves_seldom) {
    hr_pool *pool = new_pool();
    void *pointer = get(pool, KIB);
    for (size_t size = KIB; size <= 4 * MIB; size += KIB) {
        assert_ok(hr_realloc(&pointer, size));
        memset((char *)pointer + size - KIB, 7, KIB);
    }
    assert_true(is_all(pointer, 4 * MIB, 7));
    assert_in_range(stats_of(pool).allocations, 2, 40);
    assert_ok(hr_realloc(&pointer, 100));
    assert_true(is_all(pointer, 100, 7));
    assert_int_equal(stats_of(pool).current.requested, 100);
    assert_ok(hr_free(pointer));
}

TEST(realloc_takes_what_the_limit_leaves_or_changes_nothing) {
    hr_pool *pool = limited_to(64 * MIB);
    void *pointer = get(pool, 30 * MIB);
    assert_ok(hr_realloc(&pointer, 33 * MIB));
    void *before = pointer;
    assert_fails(hr_realloc(&pointer, 40 * MIB), HR_ERROR_OUT_OF_MEMORY, "limit");
    assert_ptr_equal(pointer, before);
    assert_int_equal(stats_of(pool).current.requested, 33 * MIB);
    assert_ok(hr_free(pointer));
}

TEST(malloc_neither_takes_pending_memory_nor_waits_for_it) {
    hr_pool *pool = limited_to(16 * MIB);
    hr_stream *stream = new_stream();
    gate *held = hold(stream);
    hr_buffer buffer = take(stream, 16 * MIB);
    fill(stream, buffer, 1);
    drop(buffer);
    void *pointer;
    assert_fails(hr_malloc(pool, 16 * MIB, &pointer), HR_ERROR_OUT_OF_MEMORY, "may not wait");
    gate_open(held);
    finish(stream);
    assert_ok(hr_free(get(pool, 16 * MIB)));
}

static void *churn(void *pool) {
    for (size_t i = 1; i < 300; i++) {
        size_t size = i % 50 ? i * 100 : 3 * MIB;
        char *bytes = get(pool, size);
        memset(bytes, (char)i, size);
        assert_true(is_all(bytes, size, (char)i));
        assert_ok(hr_free(bytes));
    }
    return NULL;
}

TEST(threads_share_a_pool_that_keeps_little) {
    hr_pool *pool = keeping(4 * MIB);
    pthread_t other = start_thread(churn, pool);
    churn(pool);
    join_thread(other);
    assert_in_range(reserved_by(pool), 0, 4 * MIB);
}

// ---- The idle limit ----

TEST(idle_memory_is_kept_up_to_the_limit) {
    hr_pool *pool = keeping(32 * MIB);
    drop(take_from(pool, 32 * MIB));
    assert_int_equal(reserved_by(pool), 32 * MIB);
    hr_buffer kept = take_from(pool, 16 * MIB);
    drop(take_from(pool, 80 * MIB));
    assert_int_equal(stats_of(pool).current.idle, 32 * MIB);
    assert_ok(hr_pool_set_option(pool, HR_POOL_IDLE_LIMIT, 8 * MIB));
    assert_int_equal(stats_of(pool).current.idle, 8 * MIB);
    drop(kept);
    assert_int_equal(reserved_by(pool), 8 * MIB);
}

TEST(the_last_small_buffer_of_a_page_takes_it_along) {
    hr_pool *pool = keeping(0);
    hr_buffer first = take_from(pool, 1), second = take_from(pool, 1);
    drop(first);
    assert_int_equal(reserved_by(pool), 2 * MIB);
    drop(second);
    assert_int_equal(reserved_by(pool), 0);
}

TEST(the_initial_size_outranks_the_idle_limit) {
    hr_pool *pool = keeping(0);
    assert_ok(hr_pool_set_option(pool, HR_POOL_INITIAL_SIZE, 16 * MIB));
    drop(take_from(pool, 64 * MIB));
    assert_int_equal(reserved_by(pool), 16 * MIB);
}

TEST(pending_memory_is_shed_only_once_its_work_has_ended) {
    use_sim("");
    hr_pool *pool = keeping(0);
    hr_stream *stream = side_stream();
    gate *held = hold(stream);
    hr_buffer busy = take_with((hr_buffer_desc){.pool = pool, .stream = stream}, 16 * MIB);
    hr_buffer other = take_from(pool, 1);
    fill(stream, busy, 1);
    drop(busy);
    assert_int_equal(reserved_by(pool), 18 * MIB);
    gate_open(held);
    finish(stream);
    drop(other);
    assert_int_equal(reserved_by(pool), 0);
}

static void *allocate_segment(size_t size, int device, void *stream) {
    (void)device, (void)stream;
    return memset(aligned_alloc(HR_BUFFER_ALIGNMENT, size), 1, size);
}

static void free_segment(void *pointer, size_t size, int device, void *stream) {
    (void)size, (void)device, (void)stream;
    free(pointer);
}

TEST(a_pluggable_allocator_serves_calloc_and_gets_idle_segments_back) {
    hr_pool *pool;
    hr_pool_desc desc = {sizeof desc, .allocate = allocate_segment, .free = free_segment};
    assert_ok(hr_pool_create(NULL, &desc, &pool));
    defer(release_pool, pool);
    assert_ok(hr_pool_set_option(pool, HR_POOL_IDLE_LIMIT, 0));
    void *pointer;
    assert_ok(hr_calloc(pool, 5, MIB, &pointer));
    assert_true(is_all(pointer, 5 * MIB, 0));
    assert_ok(hr_free(pointer));
    assert_int_equal(reserved_by(pool), 0);
}
