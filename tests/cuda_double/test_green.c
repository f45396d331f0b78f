// The double's green contexts.
#include "cases.h"

enum { MOST_GROUPS = 32 };

static unsigned split(CUdevResource *groups, unsigned least) {
    CUdevResource whole;
    unsigned count = MOST_GROUPS;
    setenv("CUDA_DOUBLE_MULTIPROCESSORS", "36", 1);
    use_device(0);
    assert_cuda(cuDeviceGetDevResource(0, &whole, CU_DEV_RESOURCE_TYPE_SM));
    assert_cuda(cuDevSmResourceSplitByCount(groups, &count, &whole, NULL, 0, least));
    return count;
}

static CUgreenCtx green_of(CUdevResource *groups, unsigned count) {
    CUdevResourceDesc desc;
    CUgreenCtx made;
    assert_cuda(cuDevResourceGenerateDesc(&desc, groups, count));
    assert_refused(cuGreenCtxCreate(&made, desc, 0, 0), INVALID_VALUE);
    assert_cuda(cuGreenCtxCreate(&made, desc, 0, CU_GREEN_CTX_DEFAULT_STREAM));
    return made;
}

TEST(groups_round_up_and_only_those_of_one_split_are_disjoint) {
    CUdevResource small[MOST_GROUPS], large[MOST_GROUPS];
    assert_int_equal(split(small, 1), 4);
    assert_int_equal(split(large, 9), 2);
    assert_int_equal(large[0].sm.smCount, 16);
    CUgreenCtx first = green_of(small, 1);
    assert_int_equal(cuda_double_shared_multiprocessors(first, green_of(small + 1, 3)), 0);
    assert_int_equal(cuda_double_shared_multiprocessors(first, green_of(large, 1)), 8);

    CUdevResourceDesc desc;
    unsigned count = 1;
    small[1] = large[1];
    assert_refused(cuDevResourceGenerateDesc(&desc, small, 2), INVALID_RESOURCE_CONFIGURATION);
    assert_refused(cuDevSmResourceSplitByCount(NULL, &count, large, NULL, 0, 8),
                   INVALID_RESOURCE_CONFIGURATION);
}

TEST(a_green_context_outlives_its_streams_and_their_work) {
    CUdevResource groups[MOST_GROUPS];
    split(groups, 8);
    CUgreenCtx green = green_of(groups, 1);
    CUstream stream;
    CUevent event = cuda_event(0);
    assert_refused(cuGreenCtxStreamCreate(&stream, green, CU_STREAM_DEFAULT, 0), INVALID_VALUE);
    assert_cuda(cuGreenCtxStreamCreate(&stream, green, CU_STREAM_NON_BLOCKING, 0));
    atomic_uint *flag = stall(stream);
    assert_refused(cuEventRecord(event, stream), INVALID_HANDLE);
    assert_cuda(cuGreenCtxRecordEvent(green, event));
    assert_refused(cuEventQuery(event), NOT_READY);
    assert_misuse(cuGreenCtxDestroy(green), "has a stream");
    assert_cuda(cuStreamDestroy(stream));
    assert_misuse(cuGreenCtxDestroy(green), "at work");
    *flag = 1;
    assert_cuda(cuEventSynchronize(event));
    assert_int_equal(cuda_double_count("contexts"), 2);
    assert_cuda(cuGreenCtxDestroy(green));
    assert_int_equal(cuda_double_count("contexts"), 1);
}
