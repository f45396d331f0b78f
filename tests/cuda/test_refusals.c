// What only the double can show: drivers that are old, poor or failing, and what is asked of them.
#include "../../backends/gpu/driver.h"
#include "gpu.h"

#include "../cuda_double/cuda_double.h"

#include <dlfcn.h>

static long count(const char *what) { return DRIVER(cuda_double_count)(what); }

static void refuse(const char *entry, int after, CUresult result) {
    DRIVER(cuda_double_fail)(entry, after, result);
}

static void assert_no_gpu(const char *cause) {
    int found;
    const char *reason;
    assert_ok(hr_device_count("gpu", &found, &reason));
    assert_int_equal(found, 0);
    assert_contains(reason, cause);

    hr_device *device;
    assert_fails(hr_device_find("gpu", &device), HR_ERROR_NOT_FOUND, cause);
}

// ---- No GPU ----

TEST(hidden_gpus_are_explained) {
    setenv("CUDA_DOUBLE_DEVICES", "0", 1);
    setenv("CUDA_VISIBLE_DEVICES", "", 1);
    assert_no_gpu("CUDA_VISIBLE_DEVICES=''");
}

TEST(an_old_driver_is_explained) {
    setenv("CUDA_DOUBLE_VERSION", "11080", 1);
    assert_no_gpu("is for CUDA 11.8");
}

static void fail_to_start(CUresult result, const char *cause) {
    assert_non_null(dlopen("libcuda.so.1", RTLD_NOW));
    refuse("cuInit", 0, result);
    assert_no_gpu(cause);
}

TEST(the_stub_is_explained) { fail_to_start(CUDA_ERROR_STUB_LIBRARY, "stub, not a driver"); }

TEST(a_driver_that_does_not_start_gives_its_own_reason) {
    fail_to_start(CUDA_ERROR_SYSTEM_DRIVER_MISMATCH, "(CUDA_ERROR_SYSTEM_DRIVER_MISMATCH, 803)");
}

TEST(a_gpu_that_is_busy_may_be_tried_again) {
    hr_stream *stream = unopened_stream_on(gpu(0));
    void *native;
    refuse("cuDevicePrimaryCtxRetain", 0, CUDA_ERROR_DEVICE_UNAVAILABLE);
    assert_fails(hr_stream_get_native(stream, &native), HR_ERROR_SYSTEM, "cannot start gpu:0",
                 "CUDA_ERROR_DEVICE_UNAVAILABLE");
    assert_ok(hr_stream_get_native(stream, &native));
}

// ---- Memory ----

TEST(pages_are_mapped_all_or_none) {
    hr_stream *stream = stream_on(gpu(0));
    buffer_on(stream, 1);
    const struct {
        const char *entry;
        int after;
    } faults[] = {{"cuMemCreate", 0}, {"cuMemCreate", 2}, {"cuMemMap", 2}, {"cuMemSetAccess", 0}};
    hr_buffer buffer;
    for (size_t i = 0; i < COUNT(faults); i++) {
        long mappings = count("mappings"), handles = count("handles");
        refuse(faults[i].entry, faults[i].after, CUDA_ERROR_UNKNOWN);
        assert_fails(hr_buffer_allocate(stream, 64 * MIB, &buffer), HR_ERROR_SYSTEM,
                     faults[i].entry);
        assert_int_equal(count("mappings"), mappings);
        assert_int_equal(count("handles"), handles);
    }
    buffer = buffer_on(stream, 64 * MIB);
    assert_ok(hr_fill(stream, hr_slice(buffer, 64 * MIB - 1, 1), 1));
    finish(stream);
}

static void assert_pages_are_plain(void) {
    hr_stream *stream = stream_on(gpu(0));
    hr_buffer buffer = buffer_on(stream, 20 * MIB);
    unsigned is_capable;
    assert_cuda(cuPointerGetAttribute, &is_capable, CU_POINTER_ATTRIBUTE_IS_GPU_DIRECT_RDMA_CAPABLE,
                info_of(buffer).address);
    assert_false(is_capable);
    assert_ok(hr_fill(stream, hr_whole(buffer), 1));
    assert_filled(stream, buffer, 1);
}

TEST(pages_are_plain_where_the_gpu_cannot_share_them) {
    setenv("CUDA_DOUBLE_WITHOUT", "sharing", 1);
    assert_pages_are_plain();
}

TEST(pages_are_plain_where_the_gpu_only_claims_to_share_them) {
    gpu(0);
    refuse("cuMemCreate", 0, CUDA_ERROR_INVALID_DEVICE);
    assert_pages_are_plain();
    assert_int_equal(count("cuMemCreate"), count("mappings") + 1);
}

static void run_out_of_memory(void) {
    setenv("CUDA_DOUBLE_MEMORY", "134217728", 1);
    hr_stream *stream = stream_on(gpu(0));
    CUdeviceptr theirs;
    hr_buffer buffer;
    use_context(0);
    assert_cuda(cuMemAlloc, &theirs, 100 * MIB);
    assert_fails(hr_buffer_allocate(stream, 64 * MIB, &buffer), HR_ERROR_OUT_OF_MEMORY, "gpu:0");
    assert_cuda(cuMemFree, theirs);
    buffer = buffer_on(stream, 64 * MIB);
    assert_int_equal(info_of(buffer).address % HR_BUFFER_ALIGNMENT, 0);
    assert_ok(hr_fill(stream, hr_whole(buffer), 1));
    finish(stream);
}

TEST(running_out_of_pages_leaves_the_gpu_usable) { run_out_of_memory(); }

TEST(running_out_of_whole_blocks_leaves_the_gpu_usable) {
    setenv("CUDA_DOUBLE_WITHOUT", "mapping", 1);
    run_out_of_memory();
    assert_false(hr_device_get_properties(gpu(0))->capabilities & HR_CAN_MAP_PAGES);
    assert_int_equal(count("cuMemCreate"), 0);
}

// The double faults a kernel that touches what its GPU has no access to.
static void touch_from(hr_stream *stream, hr_kernel *increase, hr_buffer far) {
    hr_buffer_info info = info_of(far);
    hr_buffer last_byte;
    assert_ok(hr_buffer_wrap(hr_stream_device(stream), info.address + info.size - 1, 1, NULL, NULL,
                             &last_byte));
    assert_ok(hr_launch(stream, increase, 1, HR_ARGS(hr_arg_buffer(last_byte), hr_arg_int(1))));
    assert_ok(hr_buffer_release(last_byte));
    finish(stream);
}

static void check_peers(void) {
    hr_stream *first = stream_on(gpu(0)), *second = unopened_stream_on(gpu(1));
    hr_buffer before = buffer_on(first, 20 * MIB);
    assert_int_equal(count("contexts"), 1);
    hr_kernel *increase = kernel_in(module_on(gpu(1), portable_kernels), "increase", NULL);
    touch_from(second, increase, before);
    touch_from(second, increase, buffer_on(first, 20 * MIB));
    assert_int_equal(count("cuCtxEnablePeerAccess"), 2);
}

TEST(a_peer_reaches_pages_from_before_and_after_its_start) { check_peers(); }

TEST(a_gpu_says_that_its_peers_reach_its_pages) {
    assert_true(hr_device_get_properties(gpu(1))->capabilities & HR_CAN_SHARE_PAGES);
    assert_int_equal(count("contexts"), 0);
}

TEST(without_peers_a_pool_of_segments_suits_another_librarys_plain_copy) {
    setenv("CUDA_DOUBLE_WITHOUT", "peers", 1);
    hr_stream *stream = stream_on(gpu(0));
    assert_int_equal(hr_device_get_properties(gpu(0))->capabilities &
                         (HR_CAN_MAP_PAGES | HR_CAN_SHARE_PAGES),
                     HR_CAN_MAP_PAGES);
    hr_pool_desc desc = {.struct_size = sizeof desc, .uses_segments = true};
    hr_buffer_desc from = {.struct_size = sizeof from, .stream = stream};
    hr_buffer source;
    assert_ok(hr_pool_create(gpu(0), &desc, &from.pool));
    assert_ok(hr_buffer_allocate_with(&from, 4, &source));
    hr_pool_release(from.pool);
    defer(release_buffer, object_of(source));
    assert_int_equal(count("cuMemCreate"), 0);
    assert_ok(hr_fill(stream, hr_whole(source), 9));
    finish(stream);

    use_context(1);
    CUdeviceptr target;
    uint8_t byte;
    assert_cuda(cuMemAlloc, &target, 4);
    assert_cuda(cuMemcpyAsync, target, info_of(source).address, 4, NULL);
    assert_cuda(cuMemcpyDtoH, &byte, target, 1);
    assert_cuda(cuMemFree, target);
    assert_int_equal(byte, 9);
}

TEST(a_peer_reaches_whole_blocks) {
    setenv("CUDA_DOUBLE_WITHOUT", "mapping", 1);
    check_peers();
}

// ---- What is asked of the driver ----

TEST(a_launch_asks_the_driver_only_for_the_context) {
    use_context(0);
    hr_stream *stream = stream_on(gpu(0));
    hr_kernel *increase = kernel_in(module_on(gpu(0), portable_kernels), "increase", NULL);
    hr_buffer y = buffer_on(stream, 1);
    const struct {
        const char *entry;
        long calls;
    } expected[] = {{"cuLaunchKernel", 1},   {"cuCtxGetCurrent", 1},
                    {"cuCtxPushCurrent", 0}, {"cuThreadExchangeStreamCaptureMode", 0},
                    {"cuEventRecord", 0},    {"cuStreamIsCapturing", 0}};
    for (size_t i = 0; i < COUNT(expected); i++) {
        long before = count(expected[i].entry);
        assert_ok(hr_launch(stream, increase, 1, HR_ARGS(hr_arg_buffer(y), hr_arg_int(1))));
        assert_int_equal(count(expected[i].entry) - before, expected[i].calls);
    }
}

TEST(events_are_used_again_and_launches_record_none) {
    hr_stream *stream = unopened_stream_on(gpu(0));
    hr_buffer y = buffer_on(stream, 4);
    hr_event *event = new_event(HR_EVENT_TIMING);
    for (int i = 0; i < 100; i++) assert_ok(hr_fill(stream, hr_whole(y), 1));
    assert_int_equal(count("cuEventRecord"), 0);
    for (int i = 0; i < 100; i++) {
        assert_ok(hr_event_record(event, stream));
        finish(stream);
    }
    assert_in_range(count("cuEventRecord"), 100, 200);
    assert_in_range(count("cuEventCreate"), 1, 20);
}

TEST(waits_between_streams_need_only_as_many_events_as_are_in_flight) {
    enum { WAITS = 10000, IN_FLIGHT = 100 };
    hr_stream *streams[] = {stream_on(gpu(0)), stream_on(gpu(0))};
    hr_buffer y = buffer_on(streams[0], 4);
    for (int round = 0; round < WAITS / IN_FLIGHT; round++) {
        gate *held = hold(streams[0]);
        for (int i = 0; i < IN_FLIGHT; i++) {
            assert_ok(hr_fill(streams[i % 2], hr_whole(y), 1));
            assert_ok(hr_stream_wait_stream(streams[1 - i % 2], streams[i % 2]));
        }
        gate_open(held);
        finish(streams[0]);
    }
    assert_int_equal(count("cuStreamWaitEvent"), WAITS);
    assert_in_range(count("cuEventCreate"), 1, 2 * IN_FLIGHT);
}

TEST(a_wait_between_gpu_streams_does_not_involve_the_host) {
    hr_stream *first = stream_on(gpu(0)), *second = stream_on(gpu(0));
    assert_ok(hr_fill(first, hr_whole(buffer_on(first, 4)), 1));
    assert_ok(hr_stream_wait_stream(second, first));
    finish(second);
    assert_int_equal(count("cuStreamWaitEvent"), 1);
    assert_int_equal(count("cuStreamAddCallback"), 0);
}

static const char checks[] = "#include <headrace/kernel.h>\n"
                             "#define REQUIRE(truth) if (!(truth)) HR_FAIL(#truth)\n"
                             "HR_KERNEL(check, HR_I32(n)) { REQUIRE(n > 0); }\n";

TEST(only_a_kernel_that_may_fail_takes_a_wait_through_the_host) {
    hr_stream *first = stream_on(gpu(0)), *second = stream_on(gpu(0));
    hr_kernel *increase = kernel_in(module_on(gpu(0), portable_kernels), "increase", NULL);
    hr_kernel *check = kernel_in(module_on(gpu(0), checks), "check", NULL);
    hr_buffer y = buffer_on(first, 4);
    void *native;
    assert_ok(hr_stream_get_native(first, &native));
    use_context(0);
    gate *held = new_gate();
    assert_cuda(cuLaunchHostFunc, native, pass_gate_callback, held);
    assert_ok(hr_launch(first, increase, 1, HR_ARGS(hr_arg_buffer(y), hr_arg_int(1))));
    assert_ok(hr_stream_wait_stream(second, first));
    assert_int_equal(count("cuStreamAddCallback"), 0);
    assert_ok(hr_launch(first, check, 1, HR_ARGS(hr_arg_int(0))));
    assert_ok(hr_stream_wait_stream(second, first));
    assert_int_equal(count("cuStreamAddCallback"), 1);
    gate_open(held);
    assert_fails(hr_stream_synchronize(second, PATIENCE), HR_ERROR_EXECUTION, "'check'", "n > 0");
    assert_cuda(cuCtxSynchronize); // other libraries still have their context
    assert_ok(hr_stream_clear_error(first));
}

TEST(a_graph_that_may_fail_keeps_its_nodes_between_replays) {
    hr_stream *stream = stream_on(gpu(0));
    hr_kernel *check = kernel_in(module_on(gpu(0), checks), "check", NULL);
    hr_graph *graph;
    assert_ok(hr_graph_create(gpu(0), "checks", &graph));
    defer(release_graph, graph);
    for (int n = 1; n <= 2; n++)
        assert_ok(hr_graph_add_launch(graph, check, hr_fixed(1), HR_ARGS(hr_arg_int(n))));
    assert_ok(hr_graph_set_option(graph, HR_GRAPH_DISPATCH, HR_DISPATCH_REPLAY));
    assert_ok(hr_graph_set_option(graph, HR_GRAPH_STREAMS, 1));
    for (int run = 0; run < 10; run++) assert_ok(hr_graph_launch(graph, stream));
    finish(stream);
    assert_in_range(count("cuGraphLaunch"), 9, 10);
    assert_int_equal(count("cuGraphExecKernelNodeSetParams"), 2);
    assert_int_equal(count("cuStreamAddCallback"), 0);
}

TEST(a_module_is_not_unloaded_while_a_host_function_is_pending) {
    hr_stream *stream = stream_on(gpu(0));
    hr_module *module;
    assert_ok(hr_module_create_from_source(gpu(0), "", &module));
    gate *held = hold(stream);
    hr_module_release(module);
    assert_int_equal(count("modules"), 1);
    gate_open(held);
    assert_ok(hr_device_release(gpu(0)));
    assert_int_equal(count("cuModuleUnload"), 1);
}

// ---- Host functions ----

static void check_that_calls_hold_the_stream(hr_stream *stream) {
    hr_buffer y = buffer_on(stream, 4), seen = pinned_on(stream, 4);
    *(uint8_t *)contents(seen) = 0;
    assert_ok(hr_fill(stream, hr_whole(y), 1));
    gate *held = hold(stream);
    assert_ok(hr_copy(stream, hr_whole(seen), hr_whole(y)));
    gate_await(held, 1);
    assert_times_out(hr_stream_synchronize(stream, MOMENT));
    assert_int_equal(*(uint8_t *)contents(seen), 0);
    gate_open(held);
    finish(stream);
    assert_int_equal(*(uint8_t *)contents(seen), 1);
}

TEST(calls_hold_the_stream_even_if_the_driver_cannot_wait_for_a_value) {
    setenv("CUDA_DOUBLE_WITHOUT", "stream_values", 1);
    hr_stream *stream = stream_on(gpu(0));
    check_that_calls_hold_the_stream(stream);
    check_that_calls_hold_the_stream(stream);
}

TEST(a_call_that_the_driver_refuses_never_runs_and_spoils_no_later_one) {
    hr_stream *stream = stream_on(gpu(0));
    const char *const entries[] = {"cuMemHostGetDevicePointer", "cuStreamWaitValue32",
                                   "cuStreamAddCallback", "cuStreamWaitValue32"};
    atomic_int calls = 0;
    for (size_t i = 0; i < COUNT(entries); i++) {
        refuse(entries[i], 0, CUDA_ERROR_UNKNOWN);
        assert_fails(hr_stream_launch_host(stream, count_call, &calls, NULL), HR_ERROR_SYSTEM,
                     entries[i]);
    }
    check_that_calls_hold_the_stream(stream);
    assert_int_equal(calls, 0);
}

TEST(gates_are_made_as_needed_and_used_again) {
    enum { STREAMS = 260 };
    stream_on(gpu(0));
    atomic_int calls = 0;
    for (int round = 0; round < 2; round++) {
        hr_stream *streams[STREAMS];
        for (int i = 0; i < STREAMS; i++) {
            assert_ok(hr_stream_create(gpu(0), 0, &streams[i]));
            assert_ok(hr_stream_launch_host(streams[i], count_call, &calls, NULL));
        }
        assert_ok(hr_device_synchronize(gpu(0), PATIENCE));
        for (int i = 0; i < STREAMS; i++) hr_stream_release(streams[i]);
        assert_int_equal(count("pinned"), 3); // each stream has two words
    }
    assert_int_equal(calls, 2 * STREAMS);
}

static gate *driver_lock;

static cu_result query_under_the_lock(cu_event event) {
    gate_pass(driver_lock);
    return DRIVER(cuEventQuery)((CUevent)event);
}

// As if another thread were loading a module, and held the driver's lock until the GPU drained.
TEST(a_chain_through_the_cpu_ends_while_the_driver_answers_no_query) {
    hr_stream *first = stream_on(gpu(0)), *middle = new_stream(), *last = stream_on(gpu(0));
    gate *held = hold(first);
    driver_lock = hold(new_stream());
    hr_gpu.EventQuery = query_under_the_lock;
    assert_ok(hr_stream_wait_stream(middle, first));
    assert_ok(hr_stream_wait_stream(last, middle));
    gate *end = hold(last);
    gate_await(driver_lock, 2);
    gate_open(held);
    gate_await(end, 1);
    gate_open(driver_lock);
    gate_open(end);
    finish(last);
}

// ---- Losing a GPU ----

static CUresult refusal;
static atomic_int refusals_left;

static cu_result refuse_query(cu_event event) {
    return refusals_left-- > 0 ? refusal : DRIVER(cuEventQuery)((CUevent)event);
}

static hr_status wait_despite(hr_stream *stream, CUresult result, int times) {
    refusal = result;
    refusals_left = times;
    assert_ok(hr_event_record(new_event(HR_EVENT_TIMING), stream));
    return hr_stream_synchronize(stream, PATIENCE);
}

TEST(a_query_loses_the_gpu_only_if_it_keeps_failing_and_not_for_want_of_memory) {
    unsetenv("CUDA_DOUBLE_LEAKS");
    hr_stream *stream = stream_on(gpu(0));
    hr_gpu.EventQuery = refuse_query;
    assert_ok(wait_despite(stream, CUDA_ERROR_UNKNOWN, 1));
    assert_ok(wait_despite(stream, CUDA_ERROR_OUT_OF_MEMORY, INT32_MAX));
    assert_fails(wait_despite(stream, CUDA_ERROR_UNKNOWN, INT32_MAX), HR_ERROR_DEVICE_LOST,
                 "cuEventQuery");
}

TEST(a_loss_does_not_end_a_wait_while_a_host_function_is_still_running) {
    hr_stream *stream = stream_on(gpu(0)), *other = stream_on(gpu(0));
    hr_kernel *trap = fatal_kernel(gpu(0));
    gate *held = hold(stream);
    gate_await(held, 1);
    assert_ok(hr_launch(other, trap, 1, HR_ARGS(hr_arg_int(0))));
    assert_fails(hr_stream_synchronize(other, PATIENCE), HR_ERROR_DEVICE_LOST, "CUDA_ERROR_");
    assert_times_out(hr_stream_synchronize(stream, MOMENT));
    gate_open(held);
    assert_fails(hr_stream_synchronize(stream, PATIENCE), HR_ERROR_DEVICE_LOST, "CUDA_ERROR_");
}

TEST(one_lost_gpu_fails_those_that_wait_for_it_but_does_not_lose_them) {
    hr_stream *lost = stream_on(gpu(0)), *well = stream_on(gpu(1));
    hr_kernel *trap = fatal_kernel(gpu(0));
    hr_buffer y = buffer_on(well, 4);
    assert_ok(hr_launch(lost, trap, 1, HR_ARGS(hr_arg_int(0))));
    assert_ok(hr_stream_wait_stream(well, lost));
    assert_fails(hr_stream_synchronize(well, PATIENCE), HR_ERROR_EXECUTION, "gpu:0 is lost");
    assert_ok(hr_stream_clear_error(well));
    assert_ok(hr_fill(well, hr_whole(y), 2));
    assert_filled(well, y, 2);
}
