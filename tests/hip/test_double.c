// The HIP double does catch what would be right on CUDA.
#include "hip_double.h"
#include "support.h"

#pragma GCC diagnostic ignored "-Wdeprecated-declarations" // the functions for contexts

#define assert_hip(call) assert_int_equal(call, hipSuccess)

#define assert_misuse(call, part) \
    do { \
        hip_double_expect_misuse(); \
        assert_int_not_equal(call, hipSuccess); \
        assert_contains(hip_double_misuse(), part); \
    } while (0)

static hipStream_t new_hip_stream(void) {
    hipStream_t made;
    assert_hip(hipStreamCreateWithPriority(&made, hipStreamNonBlocking, 0));
    return made;
}

static void pass(hipStream_t on, hipError_t status, void *held) {
    (void)on;
    assert_hip(status);
    gate_pass(held);
}

static gate *hold_hip_stream(hipStream_t on) {
    gate *held = new_gate();
    assert_hip(hipStreamAddCallback(on, pass, held, 0));
    gate_await(held, 1);
    return held;
}

TEST(contexts_do_less_than_they_seem_to) {
    hipCtx_t other;
    int device;
    assert_hip(hipDevicePrimaryCtxRetain(&other, 1));
    assert_hip(hipCtxEnablePeerAccess(other, 0));
    assert_hip(hipDeviceEnablePeerAccess(1, 0)); // so it was not enabled
    assert_hip(hipCtxPushCurrent(other));
    assert_hip(hipCtxPopCurrent(&other));
    assert_hip(hipGetDevice(&device));
    assert_int_equal(device, 1);
}

TEST(what_cuda_would_take_is_misuse) {
    assert_misuse(
        hipDeviceGetAttribute(&(int){0}, (hipDeviceAttribute_t)CU_DEVICE_ATTRIBUTE_WARP_SIZE, 0),
        "CUDA's");
    assert_misuse(hipMemAddressReserve(&(void *){0}, 2 * MIB, 0, NULL, 0), "mapping");
    assert_misuse(hipFuncSetAttribute(NULL, hipFuncAttributeMaxDynamicSharedMemorySize, 1),
                  "compiled into");
    assert_misuse(hipLaunchKernel(NULL, (dim3){1, 1, 1}, (dim3){1, 1, 1}, NULL, 0, NULL),
                  "compiled into");
    assert_misuse(hipModuleLaunchKernel(NULL, 1 << 22, 1, 1, 1024, 1, 1, 0, NULL, NULL, NULL),
                  "overflow");
}

TEST(an_error_stays_until_it_is_read) {
    assert_int_equal(hipSetDevice(2), hipErrorInvalidDevice);
    assert_hip(hipSetDevice(0));
    assert_int_equal(hipGetLastError(), hipErrorInvalidDevice);
    assert_hip(hipGetLastError());
}

TEST(a_wait_for_a_value_needs_the_attribute_coherent_memory_and_a_mask) {
    hipStream_t on = new_hip_stream();
    _Atomic uint32_t *value;
    void *plain;
    assert_hip(hipHostMalloc((void **)&value, sizeof *value, hipHostMallocCoherent));
    assert_hip(hipHostMalloc(&plain, sizeof *value, 0));
    *value = 0;
    assert_misuse(hipStreamWaitValue32(on, (void *)value, 0, 0, UINT32_MAX), "no attribute");
    assert_hip(hipDeviceGetAttribute(&(int){0}, hipDeviceAttributeCanUseStreamWaitValue, 0));
    assert_misuse(hipStreamWaitValue32(on, plain, 0, 0, UINT32_MAX), "not coherent");
    assert_misuse(hipStreamWaitValue32(on, (void *)value, 0, 0, 0), "mask");

    *value = UINT32_MAX; // which CUDA takes to come before 1
    assert_hip(hipStreamWaitValue32(on, (void *)value, 1, hipStreamWaitValueGte, UINT32_MAX));
    assert_hip(hipStreamSynchronize(on));
}

TEST(a_mask_must_leave_no_die_empty) {
    assert_misuse(hipExtStreamCreateWithCUMask(&(hipStream_t){0}, 1, &(uint32_t){0x7f}), "a die");
}

TEST(a_mask_must_divide_no_pair_on_rdna) {
    setenv("HIP_DOUBLE_ARCHITECTURE", "1100", 1);
    assert_misuse(hipExtStreamCreateWithCUMask(&(hipStream_t){0}, 1, &(uint32_t){0x7}), "a pair");
}

TEST(an_event_keeps_to_its_device_and_cannot_be_queried_during_a_global_capture) {
    hipEvent_t made;
    assert_hip(hipEventCreateWithFlags(&made, 0));
    assert_hip(hipSetDevice(1));
    hipStream_t on = new_hip_stream();
    assert_int_equal(hipEventRecord(made, on), hipErrorInvalidHandle);
    assert_hip(hipStreamBeginCapture(on, hipStreamCaptureModeGlobal));
    assert_hip(
        hipThreadExchangeStreamCaptureMode(&(hipStreamCaptureMode){hipStreamCaptureModeRelaxed}));
    assert_int_equal(hipEventQuery(made), hipErrorStreamCaptureUnsupported);
    assert_int_equal(hipStreamEndCapture(on, &(hipGraph_t){0}), hipErrorStreamCaptureInvalidated);
}

TEST(an_event_counts_as_captured_once_its_stream_captures) {
    hipStream_t on = new_hip_stream();
    hipEvent_t made;
    assert_hip(hipEventCreateWithFlags(&made, 0));
    assert_hip(hipEventRecord(made, on));
    assert_hip(hipStreamBeginCapture(on, hipStreamCaptureModeRelaxed));
    assert_int_equal(hipStreamWaitEvent(new_hip_stream(), made, 0), hipErrorStreamCaptureIsolation);
    assert_int_equal(hipEventQuery(made), hipErrorCapturedEvent);
    assert_int_equal(hipStreamEndCapture(on, &(hipGraph_t){0}), hipErrorStreamCaptureInvalidated);
}

TEST(what_hip_would_silently_get_wrong_is_misuse) {
    hipStream_t on = new_hip_stream();
    void *pinned;
    assert_hip(hipHostMalloc(&pinned, 1, 0));
    assert_misuse(hipHostRegister(pinned, 1, 0), "twice");
    assert_hip(hipStreamBeginCapture(on, hipStreamCaptureModeRelaxed));
    assert_misuse(hipMemcpyPeerAsync(NULL, 0, NULL, 1, 1, on), "out of the graph");
}

// ---- What blocks ----

static atomic_bool has_returned;
static hipStream_t stream;

static void note_return(hipStream_t on, hipError_t status, void *unused) {
    (void)on, (void)status, (void)unused;
    has_returned = true;
}

static void assert_blocked_until_open(gate *held) {
    sleep_for(MOMENT);
    assert_false(has_returned);
    gate_open(held);
    assert_eventually(has_returned);
}

TEST(all_devices_share_one_thread_for_callbacks) {
    gate *held = hold_hip_stream(new_hip_stream());
    assert_hip(hipSetDevice(1));
    assert_hip(hipStreamAddCallback(new_hip_stream(), note_return, NULL, 0));
    assert_blocked_until_open(held);
}

TEST(the_fifth_stream_shares_the_queue_of_the_first) {
    gate *held = hold_hip_stream(new_hip_stream());
    hipEvent_t made;
    assert_hip(hipEventCreateWithFlags(&made, 0));
    for (int i = 2; i <= 5; i++) {
        assert_hip(hipEventRecord(made, new_hip_stream()));
        if (i < 5) assert_eventually(hipEventQuery(made) == hipSuccess);
    }
    sleep_for(MOMENT);
    assert_int_equal(hipEventQuery(made), hipErrorNotReady);
    gate_open(held);
}

static void *free_memory(void *pointer) {
    assert_hip(hipFree(pointer));
    has_returned = true;
    return NULL;
}

TEST(freeing_waits_for_every_stream) {
    void *pointer;
    assert_hip(hipMalloc(&pointer, 1));
    gate *held = hold_hip_stream(new_hip_stream());
    pthread_t thread = start_thread(free_memory, pointer);
    assert_blocked_until_open(held);
    join_thread(thread);
}

static void *synchronize(void *unused) {
    assert_hip(hipStreamSynchronize(stream));
    return unused;
}

static void *query(void *unused) {
    (void)hipStreamQuery(stream);
    has_returned = true;
    return unused;
}

TEST(a_thread_that_synchronizes_a_stream_keeps_others_from_it) {
    gate *held = hold_hip_stream(stream = new_hip_stream());
    pthread_t first = start_thread(synchronize, NULL);
    assert_eventually(hip_double_count("hipStreamSynchronize") == 1);
    pthread_t second = start_thread(query, NULL);
    assert_blocked_until_open(held);
    join_thread(first);
    join_thread(second);
}
