// Copies and fills.
#include "kernels.h"

static void write_pattern(uint8_t *bytes, size_t size) {
    for (size_t i = 0; i < size; i++) bytes[i] = (uint8_t)(i % 251 + 1);
}

// Small, odd, and large enough to be shared among threads.
static const size_t sizes[] = {0, 1, 63, 4097, 9 * MIB + 5};

TEST(a_copy_writes_its_bytes_and_no_others) {
    setenv("HEADRACE_CPU_THREADS", "3", 1);
    for (size_t i = 0; i < COUNT(sizes); i++) {
        size_t size = sizes[i];
        hr_buffer source = new_buffer(size + 3), target = new_buffer(size + 6);
        uint8_t *from = contents(source), *to = contents(target);
        write_pattern(from, size + 3);
        assert_ok(hr_copy(NULL, hr_slice(target, 5, HR_TO_END), hr_slice(source, 3, size)));
        finish(NULL);
        assert_true(memcmp(to + 5, from + 3, size) == 0);
        assert_true(to[4] == 0 && to[size + 5] == 0);
    }
}

TEST(a_fill_writes_its_bytes_and_no_others) {
    setenv("HEADRACE_CPU_THREADS", "3", 1);
    for (size_t i = 0; i < COUNT(sizes); i++) {
        size_t size = sizes[i], filled = 0;
        hr_buffer target = new_buffer(size + 4);
        assert_ok(hr_fill(NULL, hr_slice(target, 3, size), 0xab));
        finish(NULL);
        const uint8_t *to = contents(target);
        while (to[3 + filled] == 0xab) filled++;
        assert_int_equal(filled, size);
        assert_int_equal(to[2], 0);
    }
}

TEST(bytes_from_the_host_are_set_aside_and_come_back) {
    for (size_t i = 0; i < COUNT(sizes); i++) {
        size_t size = sizes[i];
        uint8_t *sent = malloc(size + 1), *received = calloc(size + 1, 1);
        hr_span span = hr_slice(new_buffer(size + 9), 7, HR_TO_END);
        write_pattern(sent, size);
        gate *held = hold(NULL);
        assert_ok(hr_copy_from_host(NULL, span, sent, size));
        memset(sent, 0, size);
        gate_open(held);
        assert_ok(hr_copy_to_host(NULL, received, span, size, PATIENCE));
        write_pattern(sent, size);
        assert_true(memcmp(received, sent, size) == 0);
        assert_int_equal(received[size], 0);
        free(sent);
        free(received);
    }
}

TEST(many_copies_from_the_host_each_keep_their_own_bytes) {
    hr_buffer target = new_buffer(100 * sizeof(int32_t));
    gate *held = hold(NULL);
    for (int32_t i = 0; i < 100; i++)
        assert_ok(hr_copy_from_host(NULL, hr_slice(target, (size_t)i * 4, 4), &i, 4));
    assert_int_equal(value_in(target), 0);
    gate_open(held);
    finish(NULL);
    for (int32_t i = 0; i < 100; i++) assert_int_equal(((int32_t *)contents(target))[i], i);
}

TEST(nothing_reaches_the_host_after_a_timeout) {
    hr_buffer source = new_buffer(4);
    int32_t target = -1;
    gate *held = hold(NULL);
    assert_times_out(hr_copy_to_host(NULL, &target, hr_whole(source), 4, MOMENT));
    gate_open(held);
    finish(NULL);
    assert_int_equal(target, -1);
}

TEST(a_pinned_buffer_is_read_in_stream_order) {
    hr_buffer_desc desc = {.struct_size = sizeof desc};
    hr_buffer pinned, target = new_buffer(4);
    assert_ok(hr_pinned_pool(cpu(), &desc.pool));
    assert_ok(hr_buffer_allocate_with(&desc, 4, &pinned));
    gate *held = hold(NULL);
    assert_ok(hr_copy(NULL, hr_whole(target), hr_whole(pinned)));
    *(int32_t *)contents(pinned) = 8;
    assert_ok(hr_buffer_release(pinned));
    gate_open(held);
    finish(NULL);
    assert_int_equal(value_in(target), 8);
}

TEST(a_target_that_is_too_small_is_refused_with_both_sizes) {
    hr_span small = hr_whole(new_buffer(100)), large = hr_whole(new_buffer(101));
    char host[101] = {0};
    assert_fails(hr_copy(NULL, small, large), HR_ERROR_INVALID, "100", "101");
    assert_fails(hr_copy_from_host(NULL, small, host, 101), HR_ERROR_INVALID, "100", "101");
    assert_fails(hr_copy_to_host(NULL, host, small, 101, 0), HR_ERROR_INVALID, "100", "101");
}

TEST(a_span_outside_its_buffer_is_refused) {
    hr_buffer buffer = new_buffer(100);
    hr_span good = hr_whole(new_buffer(KIB));
    const hr_span spans[] = {
        hr_slice(buffer, 0, 101),          hr_slice(buffer, 100, 1),
        hr_slice(buffer, 101, HR_TO_END),  hr_slice(buffer, SIZE_MAX, 2),
        hr_slice(buffer, 2, SIZE_MAX - 1),
    };
    char host[1] = {0};
    for (size_t i = 0; i < COUNT(spans); i++) {
        assert_fails(hr_fill(NULL, spans[i], 1), HR_ERROR_INVALID, "100");
        assert_fails(hr_copy(NULL, good, spans[i]), HR_ERROR_INVALID, "100");
        assert_fails(hr_copy(NULL, spans[i], hr_slice(good.buffer, 0, 1)), HR_ERROR_INVALID, "100");
        assert_fails(hr_copy_from_host(NULL, spans[i], host, 1), HR_ERROR_INVALID, "100");
        assert_fails(hr_copy_to_host(NULL, host, spans[i], 1, 0), HR_ERROR_INVALID, "100");
    }
    assert_ok(hr_fill(NULL, hr_slice(buffer, 100, HR_TO_END), 1));
    finish(NULL);
    assert_int_equal(value_in(buffer), 0);
}

TEST(overlap_is_refused_but_neighbours_are_not) {
    hr_buffer buffer = new_buffer(100), alias;
    hr_span low = hr_slice(buffer, 0, 50);
    assert_fails(hr_copy(NULL, hr_slice(buffer, 49, 50), low), HR_ERROR_INVALID, "overlap");
    assert_fails(hr_copy(NULL, low, hr_slice(buffer, 49, 50)), HR_ERROR_INVALID, "overlap");
    assert_ok(hr_buffer_wrap(NULL, info_of(buffer).address, 100, NULL, NULL, &alias));
    assert_fails(hr_copy(NULL, hr_whole(alias), low), HR_ERROR_INVALID, "overlap");
    assert_ok(hr_buffer_release(alias));
    assert_ok(hr_copy(NULL, hr_slice(buffer, 50, 50), low));
    assert_ok(hr_copy(NULL, low, hr_slice(buffer, 50, 50)));
}

TEST(a_null_host_pointer_is_refused) {
    hr_span span = hr_whole(new_buffer(4));
    assert_fails(hr_copy_from_host(NULL, span, NULL, 4), HR_ERROR_INVALID, "NULL");
    assert_fails(hr_copy_to_host(NULL, NULL, span, 4, PATIENCE), HR_ERROR_INVALID, "NULL");
}
