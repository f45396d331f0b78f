// The double enforces AscendCL's rules, so that passing on it means something.
#include "ascend_double.h"
#include "support.h"

#define assert_misuse(call, text) \
    do { \
        ascend_double_expect_misuse(); \
        (void)(call); \
        assert_contains(ascend_double_misuse(), text); \
    } while (0)

static void *start(void) {
    void *stream;
    assert_int_equal(aclInit(NULL), 0);
    assert_int_equal(aclrtSetDevice(0), 0);
    assert_int_equal(aclrtCreateStreamWithConfig(&stream, 0, 0), 0);
    return stream;
}

static void *allocate_without_a_context(void *unused) {
    assert_int_equal(aclrtMalloc(&unused, 1, 0), 107002);
    return NULL;
}

TEST(a_context_is_a_threads_own_and_is_counted) {
    void *stream = start(), *memory;
    assert_int_equal(aclInit(NULL), 100002);
    join_thread(start_thread(allocate_without_a_context, NULL));
    assert_int_equal(aclrtSetDevice(1), 0);
    assert_int_equal(aclrtMalloc(&memory, 64, 0), 0);
    assert_int_equal(aclrtMemsetAsync(memory, 64, 0, 64, stream), 107003);
    assert_int_equal(aclrtSetDevice(1), 0);
    assert_int_equal(ascend_double_count("contexts"), 3);
    assert_misuse(aclFinalize(), "every other library");
}

TEST(events_need_a_flag_to_be_waited_for_and_run_out) {
    setenv("ASCEND_DOUBLE_CHIP", "Ascend310P3", 1);
    void *stream = start(), *event;
    for (int i = 0; i < 1023; i++) {
        assert_int_equal(aclrtCreateEventExWithFlag(&event, 8), 0);
        assert_int_equal(aclrtRecordEvent(event, stream), 0);
    }
    assert_misuse(aclrtStreamWaitEvent(stream, event), "not made to be waited for");
    assert_int_equal(aclrtCreateEventExWithFlag(&event, 1), 0);
    assert_misuse(aclrtRecordEvent(event, stream), "would block");
}

TEST(streams_run_out) {
    void *stream = start();
    for (int i = 1; i < 1984; i++) assert_int_equal(aclrtCreateStreamWithConfig(&stream, 0, 0), 0);
    assert_int_equal(aclrtCreateStreamWithConfig(&stream, 0, 0), 207008);
}

static void allocate_in_host_function(void *pointer) { aclrtMalloc(pointer, 1, 0); }

TEST(a_host_function_may_not_call_it) {
    void *stream = start(), *memory;
    ascend_double_expect_misuse();
    assert_int_equal(aclrtLaunchHostFunc(stream, allocate_in_host_function, &memory), 0);
    assert_int_equal(aclrtSynchronizeStream(stream), 0);
    assert_contains(ascend_double_misuse(), "from a host function");
}

static void trap(const double_block *block, const char *arguments) {
    (void)arguments;
    block->trap();
}

TEST(a_stream_carries_on_after_a_fault_unless_told_otherwise) {
    static const double_kernel kernel = {trap, 1, 0, 8, {{0}}};
    void *stream = start(), *event;
    atomic_int calls = 0;
    assert_int_equal(ascend_double_launch(&kernel, 1, stream, &(uint64_t){0}), 0);
    assert_int_equal(aclrtLaunchHostFunc(stream, count_release, &calls), 0);
    assert_int_equal(aclrtCreateEventExWithFlag(&event, 1), 0);
    assert_int_equal(aclrtRecordEvent(event, stream), 0);
    assert_int_equal(aclrtSynchronizeEvent(event), 0);
    assert_int_equal(calls, 1);
    assert_int_equal(aclrtSynchronizeStream(stream), 507035);
}

TEST(a_free_waits_for_nothing_and_a_copy_of_unpinned_memory_for_all) {
    void *stream = start(), *memory;
    assert_int_equal(aclrtMalloc(&memory, 64, 0), 0);
    assert_int_equal(aclrtMemsetAsync(memory, 64, 7, 64, stream), 0);
    assert_misuse(aclrtFree(memory), "still in use");
    assert_int_equal(aclrtMemcpyAsync(memory, 64, "abc", 4, 2, stream), 107000);
    assert_int_equal(aclrtMemcpyAsync(memory, 64, "abc", 4, 1, stream), 0);
    assert_int_equal(aclrtFree(memory), 0);
}

TEST(pages_have_their_own_rules) {
    start();
    void *range, *handle;
    assert_int_equal(aclrtReserveMemAddress(&range, 4 * MIB, 2 * MIB, NULL, 1), 107000);
    assert_int_equal(aclrtReserveMemAddress(&range, 4 * MIB, 0, NULL, 1), 0);
    _Alignas(8) const uint32_t as_cuda[8] = {0, 0, 4, 1, 0}, as_ascend[8] = {0, 0, 4, 0, 1};
    assert_int_equal(aclrtMallocPhysical(&handle, 4 * MIB, as_cuda, 0), 107000);
    assert_int_equal(aclrtMallocPhysical(&handle, 4 * MIB, as_ascend, 0), 0);
    assert_int_equal(aclrtMapMem(range, 2 * MIB, 0, handle, 0), 207000);
    assert_int_equal(aclrtMapMem(range, 4 * MIB, 0, handle, 0), 0);
    assert_misuse(aclrtFreePhysical(handle), "still mapped");
}

TEST(a_limit_is_not_seen_by_a_thread_that_has_not_asked_for_it) {
    uint32_t cores;
    assert_int_equal(aclrtSetStreamResLimit(start(), 1, 8), 0);
    assert_int_equal(aclrtGetResInCurrentThread(1, &cores), 0);
    assert_int_equal(cores, 48);
}
