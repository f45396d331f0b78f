// What the conformance suite cannot try on a device without a compiler, and AscendCL's own rules.
#include "ascend_double.h"
#include "pools.h"

static hr_device *npu;

static void use_npu(void) {
    hr_set_device(npu = device_named("Ascend"));
    defer(release_device, npu);
}

static hr_kernel *load(const double_kernel *kernel, const char *signature, bool is_matrix) {
    ascend_double_image image = {ASCEND_DOUBLE_MAGIC, "k", kernel};
    hr_module_desc desc = {.struct_size = sizeof desc,
                           .format = HR_MODULE_BINARY,
                           .data = &image,
                           .size = sizeof image};
    hr_module *module;
    assert_ok(hr_module_create(npu, &desc, &module));
    hr_kernel *made = new_kernel_on(
        npu, (hr_kernel_desc){
                 .name = "k", .module = module, .signature = signature, .is_matrix = is_matrix});
    hr_module_release(module);
    return made;
}

// ---- Kernels ----

typedef struct echo_arguments {
    int32_t a;
    int64_t *y;
    float b;
    uint32_t c;
    int64_t d;
    int32_t e;
} echo_arguments;

static void echo(const double_block *block, const char *arguments) {
    const echo_arguments *given = (const echo_arguments *)arguments;
    const int64_t all[] = {block->grid_size.x, given->a, (int64_t)given->b,
                           given->c,           given->d, given->e};
    memcpy(given->y, all, sizeof all);
}

static hr_kernel *load_echo(bool is_matrix) {
    static const double_kernel kernel = {
        echo, 1, 2, sizeof(echo_arguments), {{0, 4, 0}, {offsetof(echo_arguments, y), 8, 1}}};
    return load(&kernel, "i32 a, out y, f32 b, u32 c, i64 d, i32 e", is_matrix);
}

// Gives the number of blocks that ran, or 0 if the launch was refused.
static int64_t blocks_of(hr_stream *stream, hr_kernel *kernel, int64_t items, const hr_grid *grid) {
    int64_t got[6] = {0};
    hr_buffer y = take(stream, sizeof got);
    const hr_arg args[] = {hr_arg_int(-1),
                           hr_arg_buffer(y),
                           hr_arg_float(2),
                           hr_arg_uint(3),
                           hr_arg_int((int64_t)4 << 32),
                           hr_arg_int(5)};
    hr_status status = grid ? hr_launch_grid(stream, kernel, grid, args, COUNT(args))
                            : hr_launch(stream, kernel, items, args, COUNT(args));
    if (status == HR_OK) {
        assert_ok(hr_copy_to_host(stream, got, hr_whole(y), sizeof got, PATIENCE));
        assert_memory_equal(got + 1, ((int64_t[]){-1, 2, 3, (int64_t)4 << 32, 5}), 5 * sizeof *got);
    }
    drop(y);
    return got[0];
}

TEST(a_launch_takes_no_more_cores_than_it_has_items_or_may_have) {
    use_npu();
    hr_stream *stream = side_stream();
    hr_kernel *vector = load_echo(false), *cube = load_echo(true);
    assert_int_equal(blocks_of(stream, vector, 5, NULL), 5);
    assert_int_equal(blocks_of(stream, vector, 1000, NULL), 48);
    assert_int_equal(blocks_of(stream, cube, 1000, NULL), 24);
    assert_ok(hr_device_set_compute_limit(npu, (hr_compute_limit){0, 30}));
    assert_ok(hr_stream_set_compute_limit(stream, (hr_compute_limit){4, 0}));
    assert_int_equal(blocks_of(stream, vector, 1000, NULL), 30);
    assert_int_equal(blocks_of(stream, cube, 1000, NULL), 4);
    assert_int_equal(blocks_of(NULL, cube, 1000, NULL), 24);
}

TEST(a_grid_is_given_whole_or_refused) {
    use_npu();
    hr_stream *stream = side_stream();
    hr_kernel *kernel = load_echo(false);
    assert_int_equal(blocks_of(stream, kernel, 0, &(hr_grid){{100, 1, 1}, {1, 1, 1}, 0}), 100);
    assert_int_equal(blocks_of(stream, kernel, 0, &(hr_grid){{4, 1, 1}, {32, 1, 1}, 0}), 0);
    assert_contains(hr_error_message(), "one lane");
    assert_ok(hr_stream_set_compute_limit(stream, (hr_compute_limit){0, 8}));
    assert_int_equal(blocks_of(stream, kernel, 0, &(hr_grid){{8, 1, 1}, {1, 1, 1}, 0}), 8);
    assert_int_equal(blocks_of(stream, kernel, 0, &(hr_grid){{9, 1, 1}, {1, 1, 1}, 0}), 0);
    assert_contains(hr_error_message(), "9 blocks exceeds the stream's limit of 8");
}

TEST(what_cannot_be_loaded_says_why) {
    use_npu();
    hr_module *module;
    assert_fails(hr_module_create_from_source(npu, "", &module), HR_ERROR_UNSUPPORTED,
                 "no compiler for Ascend");
    ascend_double_image image = {ASCEND_DOUBLE_MAGIC, "k", NULL};
    hr_module_desc desc = {sizeof desc, NULL, HR_MODULE_BINARY, &image, sizeof image, NULL};
    assert_ok(hr_module_create(npu, &desc, &module));
    assert_fails(hr_kernel_create_from_module(module, "other", &(hr_kernel *){0}),
                 HR_ERROR_NOT_FOUND, "other");
    hr_module_release(module);
    desc.size--;
    assert_fails(hr_module_create(npu, &desc, &module), HR_ERROR_INVALID,
                 "aclrtBinaryLoadFromData gave error 107000: EE0000");
}

// ---- Limits ----

static hr_status read_limits(const hr_native_call *call) {
    uint32_t *cores = call->user;
    for (unsigned i = 0; i < 2; i++) assert_int_equal(aclrtGetResInCurrentThread(i, &cores[i]), 0);
    return HR_OK;
}

static void assert_granted(hr_stream *stream, int32_t cubes, int32_t vectors) {
    hr_compute_limit limit;
    assert_ok(hr_stream_get_compute_limit(stream, &limit));
    uint32_t seen[2];
    hr_kernel *reader = new_kernel_on(
        npu,
        (hr_kernel_desc){.name = "read", .signature = "", .native = read_limits, .user = seen});
    assert_ok(hr_launch(stream, reader, 1, NULL, 0));
    assert_true(limit.matrix == cubes && limit.vector == vectors);
    assert_true(seen[0] == (uint32_t)cubes && seen[1] == (uint32_t)vectors);
    assert_ok(read_limits(&(hr_native_call){.user = seen}));
    assert_true(seen[0] == 24 && seen[1] == 48); // the thread is left as it was
}

TEST(an_operator_sees_the_limits_of_its_stream) {
    use_npu();
    hr_stream *streams[] = {side_stream(), side_stream()};
    assert_granted(streams[0], 24, 48);
    assert_ok(hr_stream_set_compute_limit(streams[0], (hr_compute_limit){8, 40}));
    assert_granted(streams[0], 8, 40);
    assert_granted(streams[1], 24, 48);
    assert_fails(hr_stream_set_compute_limit(streams[0], (hr_compute_limit){25, 0}),
                 HR_ERROR_INVALID, "25 matrix units: npu:0 has 24");
    assert_ok(hr_streams_partition(streams, (int32_t[]){36, 12}, 2));
    assert_granted(streams[0], 18, 36);
    assert_granted(streams[1], 6, 12);
    assert_ok(hr_stream_reset_compute_limit(streams[0]));
    assert_granted(streams[0], 24, 48);
}

TEST(an_older_chip_is_not_told_of_more_vector_cores_than_it_has) {
    setenv("ASCEND_DOUBLE_CHIP", "Ascend310P3", 1); // with 8 AI cores, and 7 vector cores
    use_npu();
    uint32_t seen[2];
    hr_kernel *reader = new_kernel_on(
        npu,
        (hr_kernel_desc){.name = "read", .signature = "", .native = read_limits, .user = seen});
    assert_ok(hr_device_set_compute_limit(npu, (hr_compute_limit){4, 0}));
    assert_ok(hr_launch(NULL, reader, 1, NULL, 0));
    assert_true(seen[0] == 4 && seen[1] == 7);
}

// ---- Living with other libraries ----

static void *use_from_a_new_thread(void *unused) {
    hr_buffer buffer = take(NULL, 4 * MIB);
    fill(NULL, buffer, 3);
    assert_holds(NULL, buffer, 3);
    drop(buffer);
    return unused;
}

TEST(another_librarys_context_and_references_are_left_alone) {
    void *theirs, *now;
    assert_int_equal(aclInit(NULL), 0);
    assert_int_equal(aclrtSetDevice(1), 0);
    assert_int_equal(aclrtGetCurrentContext(&theirs), 0);
    use_npu();
    assert_int_equal(ascend_double_count("contexts"), 1);
    use_from_a_new_thread(NULL);
    join_thread(start_thread(use_from_a_new_thread, NULL));
    assert_int_equal(ascend_double_count("contexts"), 2);
    assert_ok(hr_device_release(npu));
    assert_int_equal(aclrtGetCurrentContext(&now), 0);
    assert_ptr_equal(now, theirs);
    assert_int_equal(aclrtResetDevice(1), 0);
    assert_int_equal(ascend_double_leaks(), 0);
}

TEST(a_forked_child_is_refused) {
    hr_stream *stream;
    assert_ok(hr_stream_create(device_named("npu"), 0, &stream));
    defer(release_stream, stream);
    IN_A_CHILD assert_fails(hr_buffer_allocate(stream, 1, &(hr_buffer){0}), HR_ERROR_DEVICE_LOST,
                            "spawn");
}

// ---- Host functions ----

static hr_status await_stream(void *stream) { return hr_stream_synchronize(stream, PATIENCE); }

// The device has one thread for its host functions. The later one here is ready first, and would
// keep that thread from the earlier one, for which it waits.
TEST(a_host_function_may_wait_for_an_earlier_one_on_another_stream) {
    use_npu();
    hr_stream *first = side_stream(), *second = side_stream(), *on_cpu = new_stream_on(cpu(), 0);
    atomic_int calls = 0;
    void *native;
    assert_ok(hr_stream_get_native(first, &native));
    gate *late = hold(first);
    gate_await(late, 1);
    for (int i = 0; i < 20; i++) assert_ok(hr_stream_launch_host(first, count_call, &calls, NULL));
    assert_ok(hr_stream_wait_stream(on_cpu, first));
    assert_ok(hr_stream_launch_host(second, await_stream, on_cpu, NULL));
    assert_times_out(hr_stream_synchronize(second, MOMENT));
    gate_open(late);
    finish(second);
    assert_int_equal(calls, 20);
}

static hr_status drop_in_host_function(void *buffer) {
    drop(*(hr_buffer *)buffer);
    return hr_pool_trim(default_pool(), 0, NULL);
}

TEST(a_host_function_may_free_memory) {
    use_npu();
    hr_buffer buffer = take(NULL, 4 * MIB);
    assert_ok(hr_stream_launch_host(NULL, drop_in_host_function, &buffer, NULL));
    finish(NULL);
    assert_int_equal(ascend_double_count("handles"), 0);
}

static void *fill_many_times(void *buffer) {
    for (int i = 0; i < 3000; i++) fill(NULL, *(hr_buffer *)buffer, (uint8_t)i);
    return NULL;
}

TEST(a_held_stream_is_never_filled_until_the_driver_blocks) {
    use_npu();
    hr_buffer buffer = take(NULL, 64);
    gate *held = hold(NULL);
    pthread_t thread = start_thread(fill_many_times, &buffer);
    assert_eventually(ascend_double_count("aclrtMemsetAsync") > 800);
    assert_times_out(hr_stream_synchronize(NULL, MOMENT));
    assert_true(ascend_double_count("aclrtMemsetAsync") < 1000);
    gate_open(held);
    join_thread(thread);
    assert_holds(NULL, buffer, (uint8_t)2999);
    drop(buffer);
}

// ---- Failures ----

static void trap(const double_block *block, const char *arguments) {
    (void)arguments;
    block->trap();
}

TEST(a_fault_loses_the_device_until_it_is_released) {
    use_npu();
    static const double_kernel faulty = {trap, 1, 0, 0, {{0}}};
    hr_kernel *kernel = load(&faulty, "", false);
    hr_stream *stream = side_stream(), *waiter = side_stream();
    atomic_int counter = 0;
    gate *held = hold(stream);
    assert_ok(hr_launch(stream, kernel, 1, NULL, 0));
    assert_ok(hr_stream_launch_host(stream, count_call, &counter, count_release));
    assert_ok(hr_stream_wait_stream(waiter, stream));
    gate_open(held);
    assert_fails(hr_stream_synchronize(stream, PATIENCE), HR_ERROR_DEVICE_LOST,
                 "faulted on a vector core", "507035");
    assert_int_not_equal(hr_stream_synchronize(waiter, PATIENCE), HR_OK);
    assert_int_equal(counter, 1); // released, and not called
    assert_int_not_equal(hr_stream_synchronize(stream, PATIENCE), HR_OK);
    assert_ok(hr_device_release(npu));
    use_from_a_new_thread(NULL);
}

TEST(running_out_of_events_is_an_error_and_not_a_hang) {
    setenv("ASCEND_DOUBLE_CHIP", "Ascend310P3", 1);
    use_npu();
    hr_status status = HR_OK;
    for (int i = 0; i < 1100 && status == HR_OK; i++) {
        status = hr_event_record(new_event(HR_EVENT_TIMING), NULL);
    }
    assert_fails(status, HR_ERROR_OUT_OF_MEMORY, "timed events are in use");
}

TEST(work_may_have_more_fences_than_the_device_has_events) {
    setenv("ASCEND_DOUBLE_CHIP", "Ascend310P3", 1);
    use_npu();
    hr_buffer buffer = take(NULL, 64);
    hr_event *event = new_event(0);
    hr_stream *stream = NULL;
    for (int i = 0; i < 1000;
         i++) { // the later streams are too short for their fences to be polled
        if (i >= 500 && i % 10 == 0) stream = side_stream();
        fill(stream, buffer, (uint8_t)i);
        assert_ok(hr_event_record(event, stream));
    }
    atomic_int calls = 0;
    assert_ok(hr_stream_launch_host(stream, count_call, &calls, NULL));
    finish(stream);
    assert_int_equal(calls, 1);
    assert_holds(NULL, buffer, (uint8_t)999);
    drop(buffer);
}

TEST(a_held_stream_that_takes_every_event_gives_them_back) {
    setenv("ASCEND_DOUBLE_CHIP", "Ascend310P3", 1);
    use_npu();
    hr_buffer buffer = take(NULL, 64);
    hr_event *event = new_event(0);
    gate *held = hold(NULL);
    hr_status status = HR_OK;
    for (int i = 0; i < 400 && status == HR_OK; i++) {
        fill(NULL, buffer, 1);
        status = hr_event_record(event, NULL);
    }
    assert_fails(status, HR_ERROR_OUT_OF_MEMORY, "untimed events are in use");
    gate_open(held);
    assert_holds(NULL, buffer, 1);
    drop(buffer);
}

static hr_status do_everything(void) {
    static atomic_int calls;
    hr_buffer buffer;
    hr_status status = hr_buffer_allocate(NULL, 5 * MIB, &buffer);
    if (status != HR_OK) return status;
    status = hr_fill(NULL, hr_whole(buffer), 1);
    for (int i = 0; i < 2 && status == HR_OK; i++) {
        status = hr_stream_launch_host(NULL, count_call, &calls, NULL);
    }
    if (status == HR_OK) status = hr_copy_from_host(NULL, hr_whole(buffer), "abc", 4);
    drop(buffer);
    return status;
}

TEST(any_call_may_fail_and_nothing_leaks) {
    static const char *const calls[] = {"aclrtReserveMemAddress",
                                        "aclrtMallocPhysical",
                                        "aclrtMapMem",
                                        "aclrtMallocHost",
                                        "aclrtMemsetAsync",
                                        "aclrtMemcpyAsync",
                                        "aclrtCreateStreamWithConfig",
                                        "aclrtSetStreamFailureMode",
                                        "aclrtRecordEvent",
                                        "aclrtStreamWaitEvent",
                                        "aclrtCreateEventExWithFlag",
                                        "aclrtLaunchHostFunc"};
    use_npu();
    ascend_double_fail("aclrtSetDevice", 0, CUDA_ERROR_UNKNOWN);
    assert_fails(hr_device_get_memory_info(npu, &(uint64_t){0}, &(uint64_t){0}), HR_ERROR_SYSTEM,
                 "cannot start npu:0");
    for (size_t i = 0; i < COUNT(calls); i++) {
        for (int after = 0; after < 4; after++) {
            ascend_double_fail(calls[i], after, CUDA_ERROR_UNKNOWN);
            long before = ascend_double_count(calls[i]);
            hr_status status = do_everything(); // a pool may try again
            assert_true(ascend_double_count(calls[i]) > before);
            if (status != HR_OK) assert_fails(status, HR_ERROR_SYSTEM, calls[i]);
            ascend_double_fail("", 0, CUDA_SUCCESS);
            assert_ok(do_everything());
            assert_ok(hr_device_release(npu));
            assert_int_equal(ascend_double_leaks(), 0);
        }
    }
}
