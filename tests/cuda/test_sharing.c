// Living beside other users of the driver: contexts, streams, pointers and captures. On any driver.
#include "gpu.h"

#include <unistd.h>

static bool has_context(int index) {
    unsigned flags;
    int is_active;
    assert_cuda(cuDevicePrimaryCtxGetState, index, &flags, &is_active);
    return is_active;
}

static CUcontext current_context(void) {
    CUcontext context;
    assert_cuda(cuCtxGetCurrent, &context);
    return context;
}

static void destroy_stream(void *stream) { assert_cuda(cuStreamDestroy, stream); }

static CUstream their_stream(void) {
    CUstream stream;
    assert_cuda(cuStreamCreate, &stream, CU_STREAM_NON_BLOCKING);
    defer(destroy_stream, stream);
    return stream;
}

// Goes through each part of the back end.
static void work_on(hr_device *device) {
    hr_stream *stream = stream_on(device);
    hr_kernel *increase = kernel_in(module_on(device, portable_kernels), "increase", NULL);
    hr_buffer y = buffer_on(stream, 1000);
    assert_ok(hr_fill(stream, hr_whole(y), 3));
    assert_ok(hr_launch(stream, increase, 1000, HR_ARGS(hr_arg_buffer(y), hr_arg_int(4))));
    assert_ok(hr_event_record(new_event(HR_EVENT_TIMING), stream));
    poison(stream, "on purpose");
    assert_ok(hr_stream_clear_error(stream));
    assert_filled(stream, y, 7);
}

// ---- Contexts ----

TEST(describing_a_gpu_makes_no_context) {
    const hr_device_properties *properties = hr_device_get_properties(gpu(0));
    assert_false(has_context(0));
    int units, major;
    size_t total;
    assert_cuda(cuDeviceGetAttribute, &units, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, 0);
    assert_cuda(cuDeviceGetAttribute, &major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, 0);
    assert_cuda(cuDeviceTotalMem, &total, 0);
    assert_int_equal(properties->compute_units, units);
    assert_int_equal(properties->major, major);
    assert_int_equal(properties->total_memory, total);
    assert_int_equal(properties->warp_size, 32);
    assert_int_equal(properties->page_size, 2 * MIB);
    assert_int_equal(strlen(properties->pci_address), strlen("0000:3b:00.0"));
    assert_null(strpbrk(properties->pci_address, "ABCDEF"));
}

TEST(releasing_a_gpu_gives_its_context_back) {
    for (int round = 0; round < 2; round++) {
        uint64_t free_bytes, total;
        assert_ok(hr_device_get_memory_info(gpu(0), &free_bytes, &total));
        assert_in_range(free_bytes, 1, total);
        assert_true(has_context(0));
        assert_ok(hr_device_release(gpu(0)));
        assert_false(has_context(0));
    }
}

TEST(a_thread_with_no_context_is_left_with_none) {
    work_on(gpu(0));
    assert_null(current_context());
}

TEST(a_thread_keeps_its_context_and_its_capture_mode) {
    CUcontext theirs = use_context(0);
    CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_THREAD_LOCAL;
    assert_cuda(cuThreadExchangeStreamCaptureMode, &mode);
    work_on(gpu(0));
    assert_ptr_equal(current_context(), theirs);
    assert_cuda(cuThreadExchangeStreamCaptureMode, &mode);
    assert_int_equal(mode, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL);
}

TEST(a_thread_keeps_the_context_of_another_gpu) {
    CUcontext theirs = use_context(1);
    work_on(gpu(0));
    assert_ptr_equal(current_context(), theirs);
}

TEST(a_forked_child_is_told_why_it_has_no_gpu) {
    hr_device *device = gpu(0);
    IN_A_CHILD {
        uint64_t free_bytes, total;
        assert_fails(hr_device_get_memory_info(device, &free_bytes, &total), HR_ERROR_DEVICE_LOST,
                     "forked");
    }
}

// ---- Streams and pointers ----

TEST(our_streams_have_their_priority_and_ignore_the_default_stream) {
    use_context(0);
    int lowest, highest;
    assert_cuda(cuCtxGetStreamPriorityRange, &lowest, &highest);
    assert_int_equal(hr_device_get_properties(gpu(0))->lowest_priority, lowest);
    assert_int_equal(hr_device_get_properties(gpu(0))->highest_priority, highest);
    stream_on(gpu(0));
    for (int asked = highest; asked <= lowest; asked++) {
        hr_stream *stream;
        void *native;
        int priority;
        unsigned flags;
        assert_ok(hr_stream_create(gpu(0), asked, &stream));
        assert_ok(hr_stream_get_native(stream, &native));
        assert_cuda(cuStreamGetPriority, native, &priority);
        assert_cuda(cuStreamGetFlags, native, &flags);
        assert_int_equal(priority, asked);
        assert_int_equal(flags, CU_STREAM_NON_BLOCKING);
        hr_stream_release(stream);
    }
}

static void share_stream_and_memory(CUstream theirs) {
    enum { SIZE = 4096 };
    hr_stream *own = stream_on(gpu(0)), *adopted;
    hr_kernel *increase = kernel_in(module_on(gpu(0), portable_kernels), "increase", NULL);
    CUdeviceptr memory;
    hr_buffer y;
    assert_cuda(cuMemAlloc, &memory, SIZE);
    assert_ok(hr_buffer_wrap(gpu(0), memory, SIZE, NULL, NULL, &y));
    assert_ok(hr_stream_wrap(gpu(0), theirs, &adopted));

    // Their work waits for our host function, and our other stream for their work.
    gate *held = hold(adopted);
    assert_cuda(cuMemsetD8Async, memory, 5, SIZE, theirs);
    assert_ok(hr_stream_wait_stream(own, adopted));
    assert_ok(hr_launch(own, increase, SIZE, HR_ARGS(hr_arg_buffer(y), hr_arg_int(1))));
    assert_times_out(hr_stream_synchronize(own, MOMENT));
    assert_int_equal(DRIVER(cuStreamQuery)(theirs), CUDA_ERROR_NOT_READY);
    gate_open(held);
    assert_filled(own, y, 6);

    hr_stream_release(adopted);
    assert_ok(hr_buffer_release(y));
    assert_ok(hr_device_release(gpu(0)));
    assert_cuda(cuStreamSynchronize, theirs);
    assert_cuda(cuMemFree, memory);
}

TEST(a_stream_and_memory_of_theirs_are_adopted_and_left_alive) {
    use_context(0);
    share_stream_and_memory(their_stream());
}

TEST(a_busy_stream_may_be_destroyed_once_its_adoption_is_released) {
    use_context(0);
    stream_on(gpu(0));
    CUstream theirs;
    hr_stream *adopted;
    gate *held = new_gate();
    assert_cuda(cuStreamCreate, &theirs, CU_STREAM_NON_BLOCKING);
    assert_ok(hr_stream_wrap(gpu(0), theirs, &adopted));
    assert_cuda(cuLaunchHostFunc, theirs, pass_gate_callback, held);
    hr_stream_release(adopted);
    destroy_stream(theirs);
    assert_times_out(hr_device_synchronize(gpu(0), MOMENT));
    gate_open(held);
    assert_ok(hr_device_synchronize(gpu(0), PATIENCE));
}

TEST(the_default_stream_is_adopted) {
    use_context(0);
    share_stream_and_memory(NULL);
}

TEST(the_per_thread_stream_is_refused) {
    hr_stream *stream;
    stream_on(gpu(0));
    assert_fails(hr_stream_wrap(gpu(0), CU_STREAM_PER_THREAD, &stream), HR_ERROR_INVALID,
                 "per-thread");
}

TEST(a_stream_of_another_gpu_is_refused) {
    use_context(1);
    hr_stream *stream;
    stream_on(gpu(0));
    assert_fails(hr_stream_wrap(gpu(0), their_stream(), &stream), HR_ERROR_INVALID, "another GPU");
}

static hr_status fill_natively(const hr_native_call *call) {
    if (call->items == 0) return hr_fail(HR_ERROR_INVALID, "nothing to fill");
    *(CUcontext *)call->user = current_context();
    assert_cuda(cuMemsetD8Async, call->arguments[0].address, 9, (size_t)call->items, call->stream);
    return HR_OK;
}

TEST(a_native_call_gets_the_stream_with_its_context_current) {
    hr_stream *stream = stream_on(gpu(0));
    hr_buffer y = buffer_on(stream, 100);
    CUcontext seen = NULL;
    hr_kernel *fill = native_on(gpu(0), fill_natively, &seen);
    assert_fails(hr_launch(stream, fill, 0, HR_ARGS(hr_arg_buffer(y))), HR_ERROR_INVALID,
                 "nothing to fill");
    assert_ok(hr_launch(stream, fill, 100, HR_ARGS(hr_arg_buffer(y))));
    assert_filled(stream, y, 9);
    assert_null(current_context());
    assert_ptr_equal(seen, use_context(0));
}

// ---- Their captures ----

static void end_capture(CUstream stream) {
    CUgraph graph;
    assert_cuda(cuStreamEndCapture, stream, &graph);
    assert_cuda(cuGraphDestroy, graph);
}

TEST(our_work_does_not_spoil_a_capture_of_theirs) {
    use_context(0);
    CUstream theirs = their_stream();
    assert_cuda(cuStreamBeginCapture, theirs, CU_STREAM_CAPTURE_MODE_GLOBAL);
    work_on(gpu(0));
    end_capture(theirs);
}

TEST(a_stream_that_they_are_capturing_takes_no_work) {
    use_context(0);
    hr_stream *stream = stream_on(gpu(0));
    hr_buffer y = buffer_on(stream, 100);
    void *native;
    atomic_int calls = 0;
    assert_ok(hr_stream_get_native(stream, &native));
    assert_ok(hr_fill(stream, hr_whole(y), 1));

    assert_cuda(cuStreamBeginCapture, native, CU_STREAM_CAPTURE_MODE_GLOBAL);
    assert_fails(hr_fill(stream, hr_whole(y), 2), HR_ERROR_STATE, "capturing");
    assert_fails(hr_stream_launch_host(stream, count_call, &calls, NULL), HR_ERROR_STATE,
                 "capturing");
    assert_fails(hr_stream_synchronize(stream, PATIENCE), HR_ERROR_STATE, "capturing");
    end_capture(native);
    assert_filled(stream, y, 1);
    assert_int_equal(calls, 0);
}
