// Capture and graphs.
#include "cases.h"

static CUgraphExec instantiate(CUgraph graph) {
    CUgraphExec exec;
    assert_cuda(cuGraphInstantiateWithFlags(&exec, graph, 0));
    return exec;
}

static void count(void *counter) { ++*(int *)counter; }

// Sets a word on a fork, and copies it to the next after the join.
static CUgraph capture_fork(CUstream origin, CUdeviceptr words, unsigned value, int *calls) {
    CUstream branch = cuda_stream(1);
    CUevent event = cuda_event(0);
    CUgraph graph;
    assert_cuda(cuStreamBeginCapture(origin, CU_STREAM_CAPTURE_MODE_GLOBAL));
    assert_cuda(cuEventRecord(event, origin));
    assert_cuda(cuStreamWaitEvent(branch, event, 0));
    assert_cuda(cuMemsetD32Async(words, value, 1, branch));
    if (calls) assert_cuda(cuLaunchHostFunc(origin, count, calls));
    assert_cuda(cuEventRecord(event, branch));
    assert_cuda(cuStreamWaitEvent(origin, event, 0));
    assert_cuda(cuMemcpyDtoDAsync(words + 4, words, 4, origin));
    assert_cuda(cuStreamEndCapture(origin, &graph));
    return graph;
}

TEST(a_capture_runs_only_when_launched_and_updates_to_its_own_shape) {
    use_device(0);
    CUstream stream = cuda_stream(0);
    CUdeviceptr words = device_memory(8);
    int calls = 0;
    CUgraph graph = capture_fork(stream, words, 1, &calls);
    CUgraphExec exec = instantiate(graph);
    assert_cuda(cuGraphDestroy(graph));
    assert_int_not_equal(word_at(words), 1);
    assert_cuda(cuGraphLaunch(exec, stream));
    CUgraphExecUpdateResultInfo info;
    assert_cuda(cuGraphExecUpdate(exec, capture_fork(stream, words, 2, &calls), &info));
    assert_int_equal(word_at(words + 4), 1);
    assert_refused(cuGraphExecUpdate(exec, capture_fork(stream, words, 3, NULL), &info),
                   GRAPH_EXEC_UPDATE_FAILURE);
    assert_int_equal(info.result, CU_GRAPH_EXEC_UPDATE_ERROR_TOPOLOGY_CHANGED);
    assert_cuda(cuGraphLaunch(exec, stream));
    assert_int_equal(word_at(words + 4), 2);
    assert_int_equal(calls, 2);
    assert_cuda(cuMemFree(words));
    assert_misuse(cuGraphLaunch(exec, stream), "has been freed");
}

TEST(a_child_is_a_copy_and_is_replaced_only_by_its_own_shape) {
    use_device(0);
    CUstream stream = cuda_stream(0);
    CUdeviceptr words = device_memory(8);
    CUgraph parent, empty, child = capture_fork(stream, words, 1, NULL);
    CUgraphNode first, second;
    assert_cuda(cuGraphCreate(&parent, 0));
    assert_cuda(cuGraphCreate(&empty, 0));
    assert_cuda(cuGraphAddChildGraphNode(&first, parent, NULL, 0, empty));
    assert_cuda(cuGraphAddChildGraphNode(&second, parent, &first, 1, child));
    assert_cuda(cuGraphDestroy(child));
    CUgraphExec exec = instantiate(parent), unchanged = instantiate(parent);
    assert_refused(cuGraphExecChildGraphNodeSetParams(exec, second, empty), INVALID_VALUE);
    assert_cuda(
        cuGraphExecChildGraphNodeSetParams(exec, second, capture_fork(stream, words, 2, NULL)));
    assert_cuda(cuGraphLaunch(exec, stream));
    assert_int_equal(word_at(words + 4), 2);
    assert_cuda(cuGraphLaunch(unchanged, stream));
    assert_int_equal(word_at(words + 4), 1);
}

// The call is refused with `code`, and spoils a new capture of `stream`.
#define assert_spoils(call, code) \
    assert_cuda(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL)); \
    assert_cuda(cuEventRecord(inside, stream)); \
    assert_refused(call, code); \
    assert_refused(cuStreamEndCapture(stream, &graph), STREAM_CAPTURE_INVALIDATED)

TEST(forbidden_calls_spoil_a_capture) {
    use_device(0);
    CUstream stream = cuda_stream(0), other = cuda_stream(1);
    CUevent inside = cuda_event(0), outside = cuda_event(0);
    CUdeviceptr word = device_memory(4);
    CUgraph graph;
    assert_cuda(cuEventRecord(outside, other));
    assert_refused(cuStreamBeginCapture(NULL, 0), STREAM_CAPTURE_UNSUPPORTED);
    assert_spoils(cuStreamQuery(stream), STREAM_CAPTURE_UNSUPPORTED);
    assert_spoils(cuCtxSynchronize(), STREAM_CAPTURE_UNSUPPORTED);
    assert_spoils(cuMemFree(word), STREAM_CAPTURE_UNSUPPORTED);
    assert_spoils(cuEventQuery(outside), STREAM_CAPTURE_UNSUPPORTED);
    assert_spoils(cuEventQuery(inside), CAPTURED_EVENT);
    assert_spoils(cuMemsetD8Async(word, 0, 4, NULL), STREAM_CAPTURE_IMPLICIT);
    assert_spoils(cuStreamWaitEvent(stream, outside, 0), STREAM_CAPTURE_ISOLATION);

    assert_cuda(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_RELAXED));
    assert_cuda(cuEventRecord(inside, stream));
    assert_cuda(cuStreamWaitEvent(other, inside, 0));
    assert_cuda(cuMemsetD8Async(word, 0, 4, other));
    assert_refused(cuStreamEndCapture(stream, &graph), STREAM_CAPTURE_UNJOINED);
    assert_cuda(cuStreamBeginCapture(other, CU_STREAM_CAPTURE_MODE_RELAXED));
    assert_spoils(cuStreamWaitEvent(other, inside, 0), STREAM_CAPTURE_MERGE);
    assert_refused(cuStreamEndCapture(other, &graph), STREAM_CAPTURE_INVALIDATED);
    assert_int_equal(cuda_double_count("graphs"), 0);
}

static void *allocate_in_mode(void *mode) {
    use_device(0);
    CUdeviceptr address;
    assert_cuda(cuThreadExchangeStreamCaptureMode(mode));
    return (void *)(uintptr_t)cuMemAlloc(&address, 1);
}

TEST(another_thread_spoils_a_capture_only_if_both_modes_are_global) {
    use_device(0);
    CUstream stream = cuda_stream(1);
    for (int modes = 0; modes < 9; modes++) {
        CUstreamCaptureMode of_thread = modes % 3;
        CUgraph graph;
        assert_cuda(cuStreamBeginCapture(stream, modes / 3));
        assert_int_equal(join_thread(start_thread(allocate_in_mode, &of_thread)) != NULL,
                         modes == 0);
        assert_int_equal(cuStreamEndCapture(stream, &graph) != CUDA_SUCCESS, modes == 0);
    }
}

TEST(a_missing_edge_shows_and_nodes_can_be_changed) {
    CUcontext context = use_device(0);
    CUdeviceptr word = device_memory(4);
    uint32_t *result = pinned_memory(4);
    CUDA_MEMSET_NODE_PARAMS fill = {
        .dst = word, .value = 1, .elementSize = 4, .width = 1, .height = 1};
    CUDA_MEMCPY3D copy = {.srcMemoryType = CU_MEMORYTYPE_DEVICE,
                          .srcDevice = word,
                          .dstMemoryType = CU_MEMORYTYPE_HOST,
                          .dstHost = result,
                          .WidthInBytes = 4,
                          .Height = 1,
                          .Depth = 1};
    CUgraph graph;
    CUgraphNode nodes[2];
    assert_cuda(cuGraphCreate(&graph, 0));
    assert_cuda(cuGraphAddMemsetNode(&nodes[0], graph, NULL, 0, &fill, context));
    assert_cuda(cuGraphAddMemcpyNode(&nodes[1], graph, NULL, 0, &copy, context));
    assert_cuda(cuGraphLaunch(instantiate(graph), NULL));
    assert_cuda(cuCtxSynchronize());
    assert_int_not_equal(*result, 1);

    assert_cuda(cuGraphAddDependencies(graph, &nodes[0], &nodes[1], NULL, 1));
    CUgraphExec exec = instantiate(graph);
    fill.value = 2;
    assert_cuda(cuGraphExecMemsetNodeSetParams(exec, nodes[0], &fill, context));
    assert_refused(cuGraphExecMemsetNodeSetParams(exec, nodes[1], &fill, context), INVALID_VALUE);
    fill.elementSize = 2;
    assert_refused(cuGraphExecMemsetNodeSetParams(exec, nodes[0], &fill, context), INVALID_VALUE);
    copy.dstMemoryType = CU_MEMORYTYPE_DEVICE;
    copy.dstDevice = device_memory(4);
    assert_refused(cuGraphExecMemcpyNodeSetParams(exec, nodes[1], &copy, context), INVALID_VALUE);
    assert_cuda(cuGraphLaunch(exec, NULL));
    assert_cuda(cuCtxSynchronize());
    assert_int_equal(*result, 2);

    assert_cuda(cuGraphAddDependencies(graph, &nodes[1], &nodes[0], NULL, 1));
    assert_refused(cuGraphInstantiateWithFlags(&exec, graph, 0), INVALID_VALUE);
    assert_cuda(cuGraphDestroy(graph));
    assert_misuse(cuGraphExecMemsetNodeSetParams(exec, nodes[0], &fill, context), "live nodes");
}
