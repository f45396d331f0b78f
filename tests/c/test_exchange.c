// Loans, and DLPack in both directions.
#include "support.h"

static const hr_dlpack_dtype float32 = {HR_DLPACK_FLOAT, 32, 1};

static hr_dlpack_array matrix_in(hr_span span) {
    static const int64_t shape[] = {2, 3};
    return (hr_dlpack_array){sizeof(hr_dlpack_array), span, float32, 2, shape};
}

static void count_deletion(hr_dlpack_versioned *self) { count_release(self->context); }

static hr_dlpack_versioned their_matrix(atomic_int *deletions) {
    static float elements[8];
    static int64_t shape[] = {2, 3};
    hr_dlpack_tensor tensor = {elements, {HR_DLPACK_CPU, 0}, 2, float32, shape, NULL, 8};
    return (hr_dlpack_versioned){1, 99, deletions, count_deletion, 0, tensor};
}

TEST(a_loan_keeps_its_buffer_and_forbids_a_pause) {
    hr_buffer buffer;
    assert_ok(hr_buffer_allocate(NULL, 100, &buffer));
    hr_pool *pool = info_of(buffer).pool;
    assert_fails(hr_buffer_end_loan(buffer), HR_ERROR_STATE, "not lent");
    assert_ok(hr_pool_pause(pool, false));
    assert_fails(hr_buffer_begin_loan(buffer), HR_ERROR_STATE, "paused");
    assert_ok(hr_pool_resume(pool));

    assert_ok(hr_buffer_begin_loan(buffer));
    assert_ok(hr_buffer_release(buffer));
    assert_fails(hr_pool_pause(pool, true), HR_ERROR_STATE, "1 loan");
    assert_false(hr_pool_is_paused(pool));
    assert_ok(hr_buffer_end_loan(buffer));
    assert_fails(hr_buffer_end_loan(buffer), HR_ERROR_INVALID, "released");
    assert_ok(hr_pool_pause(pool, true));
    assert_ok(hr_pool_resume(pool));
}

TEST(a_stream_waits_for_a_buffers_uses_and_gets_their_failure) {
    hr_stream *writer = new_stream(), *reader = new_stream();
    hr_buffer buffer = new_buffer(8);
    gate *held = hold(writer);
    poison(writer, "on purpose");
    assert_ok(hr_fill(writer, hr_whole(buffer), 1));
    hold(writer);
    assert_ok(hr_stream_wait_buffer(reader, buffer));
    assert_times_out(hr_stream_synchronize(reader, MOMENT));
    gate_open(held);
    assert_fails(hr_stream_synchronize(reader, PATIENCE), HR_ERROR_EXECUTION, "on purpose");
    assert_fails(hr_native_stream_wait_buffer(NULL, buffer), HR_ERROR_EXECUTION, "on purpose");
    assert_fails(hr_stream_wait_native(reader, NULL), HR_ERROR_UNSUPPORTED, "cpu cannot");
    hr_device *device;
    assert_fails(hr_device_locate("cpu", 1, &device), HR_ERROR_UNSUPPORTED, "cannot tell");
}

static void *delete_tensor(void *tensor) {
    ((hr_dlpack_versioned *)tensor)->deleter(tensor);
    return NULL;
}

TEST(an_export_describes_its_span_and_is_deleted_on_any_thread) {
    hr_buffer buffer;
    assert_ok(hr_buffer_allocate(NULL, 32, &buffer));
    hr_dlpack_array array = matrix_in(hr_slice(buffer, 8, HR_TO_END));
    hr_dlpack_versioned *versioned;
    hr_dlpack_legacy *legacy;
    assert_ok(hr_dlpack_export(&array, &versioned));
    assert_ok(hr_dlpack_export_legacy(&array, &legacy));
    assert_int_equal(versioned->major, 1);
    assert_int_equal(versioned->flags, 0);
    const hr_dlpack_tensor *both[] = {&versioned->tensor, &legacy->tensor};
    for (size_t i = 0; i < COUNT(both); i++) {
        assert_ptr_equal(both[i]->data, (char *)contents(buffer) + 8);
        assert_int_equal(both[i]->place.type, HR_DLPACK_CPU);
        assert_memory_equal(both[i]->shape, array.shape, 2 * sizeof(int64_t));
        assert_memory_equal(both[i]->strides, ((int64_t[]){3, 1}), 2 * sizeof(int64_t));
    }
    array.span.offset = 12;
    assert_fails(hr_dlpack_export(&array, &versioned), HR_ERROR_INVALID, "needs 24", "has 20");

    assert_ok(hr_buffer_release(buffer));
    join_thread(start_thread(delete_tensor, versioned));
    assert_ok(hr_dlpack_import_legacy(legacy, NULL, &array));
    assert_int_not_equal(memory_stats().current.allocated, 0);
    assert_ok(hr_buffer_release(array.span.buffer));
    assert_int_equal(memory_stats().current.allocated, 0);
}

TEST(an_import_follows_its_producer_and_outlives_our_work) {
    atomic_int deletions = 0;
    hr_dlpack_versioned theirs = their_matrix(&deletions);
    hr_stream *producer = new_stream(), *user = new_stream();
    hr_dlpack_array array = {.struct_size = sizeof array};
    gate *held = hold(producer);
    assert_ok(hr_dlpack_import(&theirs, producer, &array));
    assert_ptr_equal(contents(array.span.buffer), (char *)theirs.tensor.data + 8);
    assert_int_equal(array.span.size, 24);
    assert_ok(hr_fill(user, array.span, 1));
    assert_ok(hr_buffer_release(array.span.buffer));
    assert_times_out(hr_stream_synchronize(user, MOMENT));
    assert_int_equal(deletions, 0);
    gate_open(held);
    finish(user);
    assert_int_equal(deletions, 1);
}

TEST(a_tensor_needs_no_deleter_and_an_empty_one_no_address) {
    hr_dlpack_versioned theirs = their_matrix(NULL);
    theirs.deleter = theirs.tensor.data = NULL;
    theirs.tensor.shape = (int64_t[]){0, 3};
    theirs.tensor.strides = (int64_t[]){-7, 7};
    hr_dlpack_array array = {.struct_size = sizeof array};
    assert_ok(hr_dlpack_import(&theirs, NULL, &array));
    assert_int_equal(info_of(array.span.buffer).size, 0);
    assert_ok(hr_buffer_release(array.span.buffer));
}

TEST(a_refused_tensor_stays_the_callers) {
    atomic_int deletions = 0;
    hr_dlpack_array array = {.struct_size = sizeof array};
#define REFUSES(change, status, cause) \
    do { \
        hr_dlpack_versioned theirs = their_matrix(&deletions); \
        theirs.change; \
        assert_fails(hr_dlpack_import(&theirs, NULL, &array), HR_ERROR_##status, cause); \
    } while (0)
    REFUSES(major = 2, UNSUPPORTED, "DLPack 2.99");
    REFUSES(tensor.strides = ((int64_t[]){1, 2}), UNSUPPORTED, "strided");
    REFUSES(tensor.byte_offset = 2, UNSUPPORTED, "misaligned");
    REFUSES(tensor.dtype.bits = 4, UNSUPPORTED, "whole bytes");
    REFUSES(tensor.dtype.lanes = 0, UNSUPPORTED, "0 lanes");
    REFUSES(tensor.place.type = 0, UNSUPPORTED, "device type 0");
    REFUSES(tensor.ndim = -1, INVALID, "dimensions");
    REFUSES(tensor.shape = NULL, INVALID, "NULL");
    REFUSES(tensor.shape = ((int64_t[]){2, -3}), INVALID, "-3 elements");
    REFUSES(tensor.shape = ((int64_t[]){1L << 40, 1L << 40}), INVALID, "axis 1");
    REFUSES(tensor.data = NULL, INVALID, "no address");
    REFUSES(tensor.byte_offset = UINT64_MAX, INVALID, "no address");
    array.struct_size = 0;
    REFUSES(flags = 0, INVALID, "struct_size");
    assert_int_equal(deletions, 0);
}
