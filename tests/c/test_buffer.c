// Buffers: their handles, their descriptions and their life in stream order. How a pool places
// them is in test_pool*.c.
#include "kernels.h"
#include "pools.h"

TEST(a_buffer_describes_itself) {
    hr_pool *pool;
    assert_ok(hr_default_pool(NULL, &pool));
    hr_buffer buffer = take(NULL, 513);
    hr_buffer_info info = info_of(buffer);
    assert_ptr_equal(info.device, cpu());
    assert_ptr_equal(info.pool, pool);
    assert_int_equal(info.address % HR_BUFFER_ALIGNMENT, 0);
    assert_int_equal((uintptr_t)info.host_pointer, info.address);
    assert_int_equal(info.size, 513);
    assert_int_equal(info.allocated_size, 1024);
    assert_string_equal(info.tag, "");
    drop(buffer);
}

TEST(an_older_and_shorter_info_is_not_overrun) {
    hr_buffer_info info = {.struct_size = offsetof(hr_buffer_info, host_pointer), .tag = "mine"};
    assert_ok(hr_buffer_get_info(new_buffer(7), &info));
    assert_int_equal(info.size, 7);
    assert_null(info.host_pointer);
    assert_string_equal(info.tag, "mine");
}

TEST(a_struct_whose_size_was_not_set_is_refused) {
    hr_buffer buffer;
    hr_buffer_desc desc = {0};
    hr_buffer_info info = {0};
    assert_fails(hr_buffer_allocate_with(&desc, 1, &buffer), HR_ERROR_INVALID, "struct_size");
    assert_fails(hr_buffer_get_info(new_buffer(1), &info), HR_ERROR_INVALID, "struct_size");
}

TEST(an_empty_buffer_is_valid) {
    hr_buffer buffer = take(NULL, 0);
    assert_int_not_equal(buffer.id, 0);
    assert_int_equal(info_of(buffer).address, 0);
    assert_int_equal(info_of(buffer).allocated_size, 0);
    launch_over(NULL, KERNEL(set), buffer, 1);
    assert_ok(hr_buffer_synchronize(buffer, PATIENCE));
    drop(buffer);
}

TEST(a_tag_is_copied_and_alignment_is_kept) {
    char tag[] = "weights";
    new_buffer(1);
    for (size_t alignment = 1; alignment <= 16 * MIB; alignment *= 16) {
        tag[0] = 'w';
        hr_buffer buffer = take_with((hr_buffer_desc){.alignment = alignment, .tag = tag}, 10);
        tag[0] = 'h';
        assert_string_equal(info_of(buffer).tag, "weights");
        assert_int_equal(info_of(buffer).address % alignment, 0);
        assert_int_equal(info_of(buffer).address % HR_BUFFER_ALIGNMENT, 0);
        drop(buffer);
    }
}

TEST(bad_requests_are_named_and_change_nothing) {
    hr_buffer buffer;
    hr_buffer_desc desc = {.struct_size = sizeof desc, .alignment = 48};
    assert_fails(hr_buffer_allocate_with(&desc, 1, &buffer), HR_ERROR_INVALID, "alignment", "48");
    desc = (hr_buffer_desc){.struct_size = sizeof desc, .flags = 1 << 20};
    assert_fails(hr_buffer_allocate_with(&desc, 1, &buffer), HR_ERROR_INVALID, "flags");

    desc.flags = 0;
    const size_t sizes[] = {SIZE_MAX, SIZE_MAX - 511, SIZE_MAX / 2, SIZE_MAX / 2, (size_t)1 << 50};
    hr_buffer pieces[2];
    for (size_t i = 0; i < COUNT(sizes); i++)
        assert_int_not_equal(hr_buffer_allocate(NULL, sizes[i], &buffer), HR_OK);
    assert_int_not_equal(hr_buffer_allocate_contiguous(&desc, &sizes[2], 2, pieces), HR_OK);
    assert_int_equal(memory_stats().live_buffers, 0);
    assert_int_equal(memory_stats().current.reserved, 0);
}

TEST(contiguous_buffers_lie_back_to_back_and_are_released_one_by_one) {
    const size_t sizes[] = {1, 512, 513, 100};
    hr_buffer pieces[COUNT(sizes)];
    hr_buffer_desc desc = {.struct_size = sizeof desc, .alignment = 4096};
    new_buffer(1);
    assert_ok(hr_buffer_allocate_contiguous(&desc, sizes, COUNT(sizes), pieces));
    hr_address start = info_of(pieces[0]).address;
    assert_int_equal(start % 4096, 0);
    const size_t offsets[] = {0, 512, 1024, 2048}, left[] = {2560, 2048, 1024, 512};
    for (size_t i = 0; i < COUNT(sizes); i++) {
        assert_int_equal(info_of(pieces[i]).address, start + offsets[i]);
        assert_int_equal(info_of(pieces[i]).size, sizes[i]);
        drop(pieces[i]);
        assert_int_equal(memory_stats().current.allocated, left[i]);
    }
}

static void assert_not_live(hr_buffer buffer) {
    hr_buffer_info info = {.struct_size = sizeof info};
    assert_fails(hr_buffer_retain(buffer), HR_ERROR_INVALID, "buffer");
    assert_fails(hr_buffer_release(buffer), HR_ERROR_INVALID, "buffer");
    assert_fails(hr_buffer_get_info(buffer, &info), HR_ERROR_INVALID, "buffer");
    assert_fails(hr_buffer_record_stream(buffer, NULL), HR_ERROR_INVALID, "buffer");
    assert_fails(hr_buffer_synchronize(buffer, 0), HR_ERROR_INVALID, "buffer");
    assert_fails(hr_fill(NULL, hr_whole(buffer), 0), HR_ERROR_INVALID, "buffer");
}

TEST(a_handle_is_live_until_its_last_release_and_never_again) {
    hr_buffer buffer = take(NULL, 4);
    assert_ok(hr_buffer_retain(buffer));
    drop(buffer);
    assert_int_equal(info_of(buffer).size, 4);
    drop(buffer);
    assert_not_live(buffer);
    for (int i = 0; i < 1000; i++) {
        hr_buffer successor = take(NULL, 4);
        assert_not_live(buffer);
        drop(successor);
    }
}

TEST(a_made_up_handle_is_an_error) {
    hr_buffer real = new_buffer(4);
    const uint64_t ids[] = {1, UINT64_MAX, UINT32_MAX, real.id + 1, real.id ^ UINT64_C(1) << 32};
    for (size_t i = 0; i < COUNT(ids); i++)
        if (ids[i] != real.id) assert_not_live((hr_buffer){ids[i]});
    assert_int_equal(memory_stats().live_buffers, 1);
}

TEST(an_address_leads_to_its_buffer) {
    new_buffer(KIB);
    hr_buffer buffer = take(NULL, 1000);
    hr_address address = info_of(buffer).address;
    hr_span span;
    const size_t offsets[] = {0, 10, 999};
    for (size_t i = 0; i < COUNT(offsets); i++) {
        assert_ok(hr_buffer_find(NULL, address + offsets[i], &span));
        assert_int_equal(span.buffer.id, buffer.id);
        assert_int_equal(span.offset, offsets[i]);
        assert_int_equal(span.size, 1000 - offsets[i]);
    }
    assert_fails(hr_buffer_find(NULL, address + 1000, &span), HR_ERROR_NOT_FOUND, "0x");
    assert_fails(hr_buffer_find(NULL, (uintptr_t)&span, &span), HR_ERROR_NOT_FOUND, "0x");
    drop(buffer);
    assert_fails(hr_buffer_find(NULL, address, &span), HR_ERROR_NOT_FOUND, "0x");
}

TEST(wrapped_memory_is_given_back_once_its_uses_have_ended) {
    int32_t items[3] = {0};
    atomic_int releases = 0;
    hr_buffer buffer;
    assert_ok(
        hr_buffer_wrap(NULL, (uintptr_t)items, sizeof items, &releases, count_release, &buffer));
    assert_null(info_of(buffer).pool);
    assert_ptr_equal(contents(buffer), items);
    assert_int_equal(memory_stats().current.allocated, 0);
    assert_fails(hr_device_release(cpu()), HR_ERROR_STATE, "buffer");

    hr_stream *stream = new_stream();
    gate *held = hold(stream);
    launch_over(stream, KERNEL(set), buffer, 6);
    drop(buffer);
    finish(NULL);
    assert_int_equal(releases, 0);
    gate_open(held);
    finish(stream);
    assert_int_equal(items[2], 6);
    assert_int_equal(releases, 1);
}

TEST(a_refused_wrap_does_not_call_release) {
    atomic_int releases = 0;
    hr_buffer buffer;
    assert_fails(hr_buffer_wrap(NULL, 0, 8, &releases, count_release, &buffer), HR_ERROR_INVALID,
                 "address");
    assert_fails(hr_buffer_wrap(NULL, UINT64_MAX - 3, 8, &releases, count_release, &buffer),
                 HR_ERROR_INVALID, "address");
    assert_int_equal(releases, 0);
}

TEST(synchronize_waits_for_the_uses_on_every_stream_and_for_nothing_else) {
    hr_buffer buffer = new_buffer(8 * KIB), other = new_buffer(4);
    gate *held[8];
    for (size_t i = 0; i < COUNT(held); i++) {
        hr_stream *stream = new_stream();
        held[i] = hold(stream);
        assert_ok(hr_fill(stream, hr_slice(buffer, i * KIB, KIB), 0xff));
        hold(stream);
    }
    assert_ok(hr_buffer_synchronize(other, 0));
    for (size_t i = 0; i < COUNT(held); i++) {
        assert_times_out(hr_buffer_synchronize(buffer, MOMENT / 10));
        gate_open(held[i]);
    }
    assert_ok(hr_buffer_synchronize(buffer, PATIENCE));
    assert_int_equal(value_in(buffer), -1);
}

// Leaves a released block that `stream` has yet to write, and returns its address.
static hr_address leave_pending(hr_stream *stream, hr_pool *pool) {
    hr_buffer buffer = take_with((hr_buffer_desc){.stream = stream, .pool = pool}, KIB);
    hr_address address = info_of(buffer).address;
    hold(stream);
    assert_ok(hr_fill(stream, hr_whole(buffer), 1));
    drop(buffer);
    return address;
}

static hr_address next_address(hr_buffer_desc desc) {
    hr_buffer buffer = take_with(desc, KIB);
    hr_address address = info_of(buffer).address;
    drop(buffer);
    return address;
}

TEST(memory_is_reused_by_a_stream_once_it_follows_the_last_use) {
    hr_stream *first = new_stream(), *second = new_stream();
    hr_address address = leave_pending(first, NULL);
    hr_buffer early = take(second, KIB);
    assert_int_not_equal(info_of(early).address, address);
    assert_ok(hr_stream_wait_stream(second, first));
    assert_int_equal(next_address((hr_buffer_desc){.stream = second}), address);
    drop(early);
}

TEST(host_ordered_memory_is_clear_of_queued_work) {
    hr_stream *stream = new_stream();
    hr_address address = leave_pending(stream, NULL);
    hr_buffer_desc desc = {.stream = stream, .flags = HR_BUFFER_HOST_ORDERED};
    assert_int_not_equal(next_address(desc), address);
    assert_int_equal(next_address((hr_buffer_desc){.stream = stream}), address);
}

TEST(pinned_memory_is_always_host_ordered) {
    hr_stream *stream = new_stream();
    hr_pool *pinned;
    assert_ok(hr_pinned_pool(cpu(), &pinned));
    hr_address address = leave_pending(stream, pinned);
    assert_int_not_equal(next_address((hr_buffer_desc){.stream = stream, .pool = pinned}), address);
    assert_int_equal(memory_stats().current.reserved, 0);
}

TEST(a_recorded_stream_covers_work_up_to_the_release) {
    hr_stream *hidden = new_stream();
    hr_buffer buffer = take(NULL, KIB);
    assert_ok(hr_buffer_record_stream(buffer, hidden));
    gate *held = hold(hidden);
    assert_times_out(hr_buffer_synchronize(buffer, MOMENT));
    drop(buffer);
    hold(hidden);
    assert_int_equal(memory_stats().current.pending, KIB);
    gate_open(held);
    assert_eventually(memory_stats().current.pending == 0);
}
