// Entry points, contexts, streams and events.
#include "cases.h"

#include <dlfcn.h>
#include <signal.h>
#include <unistd.h>

static void *entry_point(const char *name, int version) {
    void *function;
    assert_cuda(cuGetProcAddress(name, &function, version, 0, NULL));
    return function;
}

static CUresult call(void *function) { return ((CUresult(*)(void))function)(); }

TEST(symbols_have_versions_and_old_or_missing_ones_complain) {
    setenv("CUDA_DOUBLE_VERSION", "12040", 1);
    assert_ptr_equal(entry_point("cuMemAlloc", 12000), cuMemAlloc);
    assert_ptr_equal(entry_point("cuMemAlloc", 3010), dlsym(RTLD_DEFAULT, "cuMemAlloc"));
    assert_null(entry_point("cuMemMap", 10010));
    assert_null(entry_point("cuNothing", 12000));
    void *function;
    assert_refused(cuGetProcAddress("cuInit", &function, 12050, 0, NULL), INVALID_VALUE);
    assert_misuse(call(entry_point("cuMemAlloc", 3010)), "cuMemAlloc: an old version");
    assert_misuse(call(entry_point("cuMemAllocManaged", 12000)), "cuMemAllocManaged");

    const char *name;
    assert_cuda(cuGetErrorName(CUDA_ERROR_ILLEGAL_ADDRESS, &name));
    assert_string_equal(name, "CUDA_ERROR_ILLEGAL_ADDRESS");
    assert_refused(cuGetErrorString((CUresult)12345, &name), INVALID_VALUE);
}

static void release_too_often(const void *unused) {
    (void)unused;
    signal(SIGABRT, SIG_DFL);
    cuInit(0);
    cuDevicePrimaryCtxRelease(0);
}

TEST(misuse_aborts_unless_it_is_expected) {
    assert_int_equal(run_in_subprocess(release_too_often, NULL), 128 + SIGABRT);
}

static void leak(const void *unused) {
    (void)unused;
    setenv("CUDA_DOUBLE_LEAKS", "1", 1);
    use_device(0);
    exit(EXIT_SUCCESS);
}

TEST(a_leak_can_fail_the_process) {
    assert_int_equal(run_in_subprocess(leak, NULL), DOUBLE_LEAKED);
}

static void *allocate(void *result) {
    CUdeviceptr address;
    *(CUresult *)result = cuMemAlloc(&address, 1);
    return NULL;
}

TEST(calls_need_the_driver_and_a_live_context_on_their_thread) {
    CUresult result;
    CUdeviceptr address;
    assert_refused(cuMemAlloc(&address, 1), NOT_INITIALIZED);
    use_device(1);
    join_thread(start_thread(allocate, &result));
    assert_refused(result, INVALID_CONTEXT);
    IN_A_CHILD assert_refused(cuMemAlloc(&address, 1), NOT_INITIALIZED);

    use_device(1);
    CUstream stream = cuda_stream(0);
    assert_cuda(cuDevicePrimaryCtxRelease(1));
    assert_cuda(cuStreamQuery(stream));
    assert_cuda(cuDevicePrimaryCtxRelease(1));
    assert_refused(cuMemAlloc(&address, 1), CONTEXT_IS_DESTROYED);
    assert_int_equal(cuda_double_leaks(), 1);
    use_device(1);
    assert_misuse(cuStreamQuery(stream), "none of the live streams");
    assert_cuda(cuCtxPopCurrent(NULL));
    assert_misuse(cuCtxPopCurrent(NULL), "no context to pop");
}

TEST(calls_are_counted_and_can_be_made_to_fail) {
    use_device(0);
    CUdeviceptr address;
    cuda_double_fail("cuMemAlloc", 1, CUDA_ERROR_UNKNOWN);
    assert_cuda(cuMemAlloc(&address, 1));
    assert_refused(cuMemAlloc(&address, 1), UNKNOWN);
    assert_cuda(cuMemAlloc(&address, 1));
    assert_int_equal(cuda_double_count("cuMemAlloc"), 3);
    assert_int_equal(cuda_double_count("allocations"), 2);
}

TEST(only_blocking_streams_are_ordered_with_the_legacy_stream) {
    use_device(0);
    CUstream blocking = cuda_stream(0), independent = cuda_stream(CU_STREAM_NON_BLOCKING);
    CUdeviceptr word = device_memory(4);
    atomic_uint *flag = stall(blocking);
    assert_cuda(cuMemsetD32(word, 1, 1));
    assert_cuda(cuMemsetD32Async(word, 2, 1, CU_STREAM_PER_THREAD));
    assert_cuda(cuMemsetD32Async(word, 3, 1, independent));
    assert_cuda(cuStreamSynchronize(independent));
    assert_refused(cuStreamQuery(NULL), NOT_READY);
    *flag = 1;
    assert_int_equal(word_at(word), 2);
}

TEST(a_wait_binds_to_the_record_in_force) {
    use_device(0);
    CUstream held = cuda_stream(1), waiter = cuda_stream(1), idle = cuda_stream(1);
    CUevent event = cuda_event(0), later = cuda_event(0),
            untimed = cuda_event(CU_EVENT_DISABLE_TIMING);
    float milliseconds;
    assert_cuda(cuEventQuery(event));
    assert_refused(cuEventElapsedTime(&milliseconds, event, event), INVALID_HANDLE);
    atomic_uint *flag = stall(held);
    assert_cuda(cuEventRecord(event, held));
    assert_cuda(cuStreamDestroy(held));
    assert_cuda(cuStreamWaitEvent(waiter, event, 0));
    assert_cuda(cuEventRecord(later, waiter));
    assert_cuda(cuEventRecord(untimed, idle));
    assert_cuda(cuEventRecord(event, idle));
    assert_cuda(cuEventSynchronize(event));
    sleep_for(MOMENT);
    assert_refused(cuEventElapsedTime(&milliseconds, event, later), NOT_READY);
    assert_refused(cuEventElapsedTime(&milliseconds, event, untimed), INVALID_HANDLE);
    *flag = 1;
    assert_cuda(cuEventSynchronize(later));
    assert_cuda(cuEventElapsedTime(&milliseconds, event, later));
    assert_true(milliseconds >= MOMENT / 1e6);
    use_device(1);
    assert_refused(cuEventRecord(event, NULL), INVALID_HANDLE);
}

TEST(device_work_can_be_held_back) {
    setenv("CUDA_DOUBLE_DELAY", "2000", 1);
    use_device(0);
    CUstream slow = cuda_stream(1);
    CUevent start = cuda_event(0), end = cuda_event(0);
    CUdeviceptr word = device_memory(4);
    float milliseconds;
    assert_cuda(cuEventRecord(start, slow));
    for (int i = 0; i < 50; i++) assert_cuda(cuMemsetD32Async(word, 0, 1, slow));
    assert_cuda(cuEventRecord(end, slow));
    assert_cuda(cuEventSynchronize(end));
    assert_cuda(cuEventElapsedTime(&milliseconds, start, end));
    assert_true(milliseconds > 25);
}

TEST(features_can_be_taken_away) {
    setenv("CUDA_DOUBLE_WITHOUT", "mapping,peers,stream_values", 1);
    CUcontext peer = use_device(1);
    use_device(0);
    int has_mapping;
    CUdeviceptr address;
    assert_cuda(cuDeviceGetAttribute(&has_mapping,
                                     CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED, 0));
    assert_false(has_mapping);
    assert_refused(cuMemAddressReserve(&address, 2 * MIB, 0, 0, 0), NOT_SUPPORTED);
    assert_refused(cuCtxEnablePeerAccess(peer, 0), PEER_ACCESS_UNSUPPORTED);
    assert_refused(cuStreamWriteValue32(NULL, device_memory(4), 0, 0), NOT_SUPPORTED);
}

static void call_cuda(void *result) { allocate(result); }

TEST(host_functions_take_turns_and_may_not_call_cuda) {
    use_device(0);
    CUstream first = cuda_stream(1), second = cuda_stream(1);
    gate *held = new_gate();
    CUresult result = CUDA_SUCCESS;
    assert_cuda(cuLaunchHostFunc(first, pass_gate_callback, held));
    gate_await(held, 1);
    cuda_double_expect_misuse();
    assert_cuda(cuLaunchHostFunc(second, call_cuda, &result));
    sleep_for(MOMENT);
    assert_refused(cuStreamQuery(second), NOT_READY);
    gate_open(held);
    assert_cuda(cuCtxSynchronize());
    assert_refused(result, NOT_PERMITTED);
    assert_contains(cuda_double_misuse(), "cuMemAlloc_v2: called from a host function");
}
