// The back end on the HIP double, where HIP differs from CUDA. The conformance suite has the rest.
#include "hip_double.h"

#include "../cuda/gpu.h"

#include <signal.h>

#define assert_hip(call) assert_int_equal(call, hipSuccess)

enum { SIZE = 1000 };

static const char source[] = "#include <headrace/kernel.h>\n"
                             "HR_KERNEL(increase, HR_INOUT(uint8_t, y)) { HR_FOR(i) y[i]++; }\n"
                             "HR_KERNEL(refuse, HR_I32(unused)) { HR_FAIL(\"it refuses\"); }\n"
                             "HR_KERNEL(trap, HR_I32(unused)) { __builtin_trap(); }\n"
                             "extern \"C\" __global__ void plain(uint8_t *y) { y[0] = 9; }\n";

static hr_kernel *kernel_on(int index, const char *name, const char *signature) {
    return kernel_in(module_on(gpu(index), source), name, signature);
}

static hr_buffer zeros_on(hr_stream *stream) {
    hr_buffer buffer = buffer_on(stream, SIZE);
    assert_ok(hr_fill(stream, hr_whole(buffer), 0));
    return buffer;
}

static void increase(hr_stream *stream, hr_kernel *kernel, hr_buffer y) {
    assert_ok(hr_launch(stream, kernel, SIZE, HR_ARGS(hr_arg_buffer(y))));
}

TEST(a_device_is_described_by_hips_own_attributes) {
    const hr_device_properties *facts = hr_device_get_properties(gpu(1));
    assert_string_equal(facts->architecture, "gfx942:sramecc+:xnack-");
    assert_string_equal(facts->pci_address, "0000:2b:00.0");
    assert_int_equal(facts->warp_size, 64);
    assert_int_equal(facts->compute_units, 4);
    assert_true(facts->major == 9 && facts->minor == 4);
    assert_true(facts->highest_priority == -1 && facts->lowest_priority == 1);
    assert_int_equal(facts->dlpack_type, HR_DLPACK_ROCM);
    assert_int_equal(facts->capabilities & (HR_CAN_MAP_PAGES | HR_CAN_BLOCK_CALLS), 0);
}

TEST(the_threads_device_is_left_as_it_was) {
    for (int theirs = 0; theirs < 2; theirs++) {
        assert_hip(hipSetDevice(theirs));
        hr_stream *stream = stream_on(gpu(1 - theirs));
        hr_buffer y = zeros_on(stream);
        increase(stream, kernel_on(1 - theirs, "increase", NULL), y);
        assert_filled(stream, y, 1);
        int found;
        assert_hip(hipGetDevice(&found));
        assert_int_equal(found, theirs);
    }
}

TEST(no_error_is_left_for_another_library_to_find) {
    hr_module *module = module_on(gpu(0), source);
    kernel_in(module, "plain", "out y");
    assert_hip(hipGetLastError());
    hr_kernel_desc desc = {.struct_size = sizeof desc, .name = "absent", .module = module};
    assert_fails(hr_kernel_create(NULL, &desc, &(hr_kernel *){0}), HR_ERROR_NOT_FOUND, "plain HIP");
    assert_hip(hipGetLastError());
    assert_fails(hr_device_locate("gpu", (hr_address)&desc, &(hr_device *){0}), HR_ERROR_NOT_FOUND,
                 "no GPU");
    assert_hip(hipGetLastError());

    hr_stream *stream = stream_on(gpu(0));
    hr_buffer y = buffer_on(stream, SIZE);
    hip_double_fail("hipMemsetD8Async", 0, CUDA_ERROR_INVALID_VALUE);
    assert_fails(hr_fill(stream, hr_whole(y), 0), HR_ERROR_INVALID, "hipMemsetD8Async",
                 "hipErrorInvalidValue");
    assert_hip(hipGetLastError());
}

TEST(a_wait_that_another_gpu_refuses_is_made_on_the_host_and_leaves_no_error) {
    hr_stream *first = stream_on(gpu(0)), *second = stream_on(gpu(1));
    hr_event *event = new_event(0);
    gate *held = hold(first);
    assert_ok(hr_event_record(event, first));
    hip_double_fail("hipStreamWaitEvent", 0, CUDA_ERROR_INVALID_VALUE);
    assert_ok(hr_stream_wait_event(second, event));
    assert_int_equal(hip_double_count("hipStreamWaitEvent"), 1);
    assert_hip(hipGetLastError());
    assert_times_out(hr_stream_synchronize(second, MOMENT));
    gate_open(held);
    finish(second);
}

TEST(peers_get_access_to_each_other) {
    stream_on(gpu(0));
    stream_on(gpu(1));
    for (int device = 0; device < 2; device++) {
        assert_hip(hipSetDevice(device));
        assert_int_equal(hipDeviceEnablePeerAccess(1 - device, 0),
                         hipErrorPeerAccessAlreadyEnabled);
    }
}

// ---- Failures ----

TEST(a_kernel_fails_without_trapping) {
    hr_stream *stream = stream_on(gpu(0));
    assert_ok(hr_launch(stream, kernel_on(0, "refuse", NULL), 1, HR_ARGS(hr_arg_int(0))));
    assert_int_not_equal(hr_stream_synchronize(stream, PATIENCE), HR_OK);
    assert_contains(hr_error_message(), "it refuses");
    assert_ok(hr_stream_clear_error(stream));
    assert_filled(stream, zeros_on(stream), 0);
}

static void trap(const void *unused) {
    (void)unused;
    unsetenv("HIP_DOUBLE_LEAKS");
    hr_stream *stream = stream_on(gpu(0));
    assert_ok(hr_launch(stream, kernel_on(0, "trap", NULL), 1, HR_ARGS(hr_arg_int(0))));
    assert_fails(hr_stream_synchronize(stream, PATIENCE), HR_ERROR_DEVICE_LOST,
                 "hipErrorLaunchFailure");
}

TEST(a_trap_ends_the_process_or_else_loses_the_device) {
    assert_int_equal(run_in_subprocess(trap, NULL), 128 + SIGABRT);
    setenv("HIP_SKIP_ABORT_ON_GPU_ERROR", "1", 1);
    assert_int_equal(run_in_subprocess(trap, NULL), 0);
}

// ---- Launches and modules ----

TEST(a_grid_of_more_threads_than_32_bits_count_is_refused) {
    hr_stream *stream = stream_on(gpu(0));
    hr_kernel *plain = kernel_on(0, "plain", "out y");
    hr_buffer y = buffer_on(stream, 1);
    hr_grid grid = {.groups = {1 << 22, 1, 1}, .lanes = {1024, 1, 1}};
    assert_fails(hr_launch_grid(stream, plain, &grid, HR_ARGS(hr_arg_buffer(y))), HR_ERROR_INVALID,
                 "4194304x1x1 blocks of 1024x1x1", "hipModuleLaunchKernel");
    grid = (hr_grid){.groups = {1, 1, 1}, .lanes = {1, 1, 1}, .shared_bytes = 64 * KIB};
    assert_ok(hr_launch_grid(stream, plain, &grid, HR_ARGS(hr_arg_buffer(y))));
    assert_filled(stream, y, 9);
}

static hr_status load_binary(const void *data, size_t size) {
    hr_module_desc desc = {
        .struct_size = sizeof desc, .format = HR_MODULE_BINARY, .data = data, .size = size};
    stream_on(gpu(0));
    return hr_module_create(gpu(0), &desc, &(hr_module *){0});
}

TEST(the_runtime_is_given_no_image_that_it_would_read_past) {
    assert_fails(load_binary(".version 9.0", 12), HR_ERROR_COMPILE, "gfx942",
                 "hipErrorInvalidImage");
    struct {
        char magic[24];
        uint64_t count, offset, size, name_size;
        char name[8], code[8];
    } bundle = {.count = 1, .offset = 64, .size = 8, .name_size = 8};
    memcpy(bundle.magic, "__CLANG_OFFLOAD_BUNDLE__", sizeof bundle.magic);
    for (size_t size = sizeof bundle.magic; size < sizeof bundle; size++)
        assert_fails(load_binary(&bundle, size), HR_ERROR_INVALID, "cut short");
    const char compressed[20] = "CCOB\2\0\0\0\24";
    assert_fails(load_binary(compressed, sizeof compressed - 1), HR_ERROR_INVALID, "cut short");
    assert_int_equal(hip_double_count("hipModuleLoadData"), 0);

    // Whole ones reach it, though the double loads no bundles.
    assert_fails(load_binary(&bundle, sizeof bundle), HR_ERROR_COMPILE, "hipModuleLoadData");
    assert_fails(load_binary(compressed, sizeof compressed), HR_ERROR_COMPILE, "hipModuleLoadData");
    assert_int_equal(hip_double_count("hipModuleLoadData"), 2);
}

// ---- Streams ----

TEST(a_held_gpu_holds_up_no_host_function_of_another) {
    hr_stream *first = stream_on(gpu(0)), *second = stream_on(gpu(1));
    gate *held = hold(first);
    gate_await(held, 1);
    atomic_int calls = 0;
    assert_ok(hr_stream_launch_host(second, count_call, &calls, NULL));
    finish(second);
    assert_int_equal(calls, 1);
    gate_open(held);
    finish(first);
}

TEST(host_functions_keep_their_order_where_a_stream_cannot_wait_for_a_value) {
    setenv("HIP_DOUBLE_WITHOUT", "stream_values", 1);
    hr_stream *stream = stream_on(gpu(0));
    hr_buffer y = zeros_on(stream);
    gate *held = hold(stream);
    assert_ok(hr_fill(stream, hr_whole(y), 5));
    assert_times_out(hr_stream_synchronize(stream, MOMENT));
    gate_open(held);
    assert_filled(stream, y, 5);
}

TEST(waits_end_while_another_library_captures) {
    hr_stream *stream = stream_on(gpu(0));
    hr_buffer y = zeros_on(stream);
    hipStream_t theirs;
    hipGraph_t graph;
    assert_hip(hipStreamCreateWithPriority(&theirs, hipStreamNonBlocking, 0));
    assert_hip(hipStreamBeginCapture(theirs, hipStreamCaptureModeGlobal));
    assert_ok(hr_fill(stream, hr_whole(y), 3));
    finish(stream);
    assert_hip(hipGetLastError());
    assert_hip(hipStreamEndCapture(theirs, &graph));
    assert_hip(hipGraphDestroy(graph));
    assert_hip(hipStreamDestroy(theirs));
    assert_filled(stream, y, 3);
}

TEST(work_from_before_another_librarys_capture_of_its_stream_can_be_awaited) {
    hr_stream *shared = stream_on(gpu(0)), *other = stream_on(gpu(0));
    hr_event *event = new_event(0);
    void *theirs;
    hipGraph_t graph;
    assert_ok(hr_stream_get_native(shared, &theirs));
    zeros_on(shared);
    assert_ok(hr_event_record(event, shared));
    assert_hip(hipStreamBeginCapture(theirs, hipStreamCaptureModeThreadLocal));
    assert_ok(hr_event_synchronize(event, PATIENCE));
    assert_hip(hipStreamEndCapture(theirs, &graph));
    assert_hip(hipGraphDestroy(graph));

    gate *held = hold(shared);
    assert_ok(hr_event_record(event, shared));
    assert_hip(hipStreamBeginCapture(theirs, hipStreamCaptureModeThreadLocal));
    assert_ok(hr_stream_wait_event(other, event));
    assert_times_out(hr_stream_synchronize(other, MOMENT));
    gate_open(held);
    finish(other);
    assert_hip(hipStreamEndCapture(theirs, &graph));
    assert_hip(hipGraphDestroy(graph));
}

TEST(a_handle_that_is_no_stream_is_refused_and_loses_no_gpu) {
    hr_stream *stream = stream_on(gpu(0));
    assert_fails(hr_stream_wrap(gpu(0), &stream, &(hr_stream *){0}), HR_ERROR_INVALID,
                 "hipStreamGetDevice", "no such stream");
    assert_filled(stream, zeros_on(stream), 0);
}

TEST(a_stream_is_adopted_only_by_its_own_device) {
    hipStream_t theirs;
    assert_hip(hipSetDevice(1));
    assert_hip(hipStreamCreateWithPriority(&theirs, hipStreamNonBlocking, 0));
    stream_on(gpu(0));
    stream_on(gpu(1));
    hr_stream *adopted;
    assert_fails(hr_stream_wrap(gpu(0), theirs, &adopted), HR_ERROR_INVALID, "another GPU");
    assert_ok(hr_stream_wrap(gpu(1), theirs, &adopted));
    assert_filled(adopted, zeros_on(adopted), 0);
    defer(release_stream, adopted);
    unsetenv("HIP_DOUBLE_LEAKS");
}

// ---- Memory and graphs ----

TEST(memory_that_another_library_has_pinned_is_not_registered) {
    static char bytes[4 * KIB];
    stream_on(gpu(0));
    assert_hip(hipHostRegister(bytes + KIB, 2 * KIB, 0));
    for (size_t start = 0; start <= 2 * KIB; start += KIB) {
        const hr_wrap_desc desc = {sizeof desc, gpu(0), (hr_address)(bytes + start), 2 * KIB,
                                   .flags = HR_WRAP_PINNED};
        assert_fails(hr_buffer_wrap_with(&desc, &(hr_buffer){0}), HR_ERROR_STATE, "already pinned");
        assert_hip(hipGetLastError());
    }
    assert_hip(hipHostUnregister(bytes + KIB));
}

// HIP keeps the arguments of each change on the GPU until the graph is destroyed.
TEST(a_graph_that_keeps_changing_is_made_afresh_now_and_then) {
    enum { STEPS = 32, RUNS = 300 };
    hr_stream *stream = stream_on(gpu(0));
    hr_buffer y = zeros_on(stream);
    hr_kernel *kernel = kernel_on(0, "increase", NULL);
    const hr_buffer outputs[] = {buffer_on(stream, SIZE), buffer_on(stream, SIZE)};
    hr_graph *graph;
    hr_variable size;
    hr_tensor output;
    assert_ok(hr_graph_create(gpu(0), "changing", &graph));
    defer(release_graph, graph);
    assert_ok(hr_graph_set_option(graph, HR_GRAPH_DISPATCH, HR_DISPATCH_REPLAY));
    assert_ok(hr_graph_add_tensor(graph, HR_TENSOR_OUTPUT, "output", hr_fixed(SIZE), &output));
    assert_ok(hr_graph_add_fill(graph, hr_arg_tensor(output), 7));
    assert_ok(hr_graph_add_dimension(graph, "size", SIZE, &size));
    for (int i = 0; i < STEPS; i++)
        assert_ok(hr_graph_add_launch(graph, kernel, hr_times(1, size), HR_ARGS(hr_arg_buffer(y))));
    for (int run = 1; run <= RUNS; run++) {
        assert_ok(hr_graph_set(graph, size, hr_arg_int(run)));
        assert_ok(hr_graph_bind(graph, output, hr_whole(outputs[run % 2])));
        assert_ok(hr_graph_launch(graph, stream));
    }
    uint8_t found[RUNS];
    assert_ok(hr_copy_to_host(stream, found, hr_slice(y, 0, RUNS), RUNS, PATIENCE));
    for (int i = 0; i < RUNS; i++) assert_int_equal(found[i], (uint8_t)((RUNS - i) * STEPS));
    assert_int_equal(hip_double_count("hipGraphLaunch"), RUNS);
    assert_int_equal(hip_double_count("hipGraphInstantiateWithFlags"), 3);
    assert_int_equal(hip_double_count("hipGraphAddChildGraphNode"), 3); // the fill is in each
    assert_ok(hr_device_synchronize(gpu(0), PATIENCE));
    assert_int_equal(hip_double_count("execs"), 1);
}

// ---- Compute limits ----

TEST(a_limit_is_a_mask_of_whole_groups) {
    setenv("HIP_DOUBLE_MULTIPROCESSORS", "38", 1);
    hr_stream *stream = stream_on(gpu(0));
    hr_kernel *kernel = kernel_on(0, "increase", NULL);
    hr_buffer y = zeros_on(stream);
    const struct {
        int32_t asked, granted;
        uint64_t mask;
    } limits[] = {{1, 8, 0xff}, {23, 16, 0xffff}, {37, 32, 0xffffffff}, {38, 38, UINT64_MAX}};
    for (size_t i = 0; i < COUNT(limits); i++) {
        hr_compute_limit limit = {limits[i].asked, limits[i].asked};
        assert_ok(hr_stream_set_compute_limit(stream, limit));
        assert_ok(hr_stream_get_compute_limit(stream, &limit));
        assert_int_equal(limit.vector, limits[i].granted);
        increase(stream, kernel, y);
        assert_int_equal(hip_double_latest_mask(), limits[i].mask);
    }
    assert_filled(stream, y, COUNT(limits));
}

TEST(rdna_has_no_limits) {
    setenv("HIP_DOUBLE_ARCHITECTURE", "1100", 1);
    assert_int_equal(hr_device_get_properties(gpu(0))->capabilities & HR_CAN_LIMIT_UNITS, 0);
}
