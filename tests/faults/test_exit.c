// A program may exit whatever its streams and its other threads are doing.
#include "kernels.h"

enum { EXIT_CHOSEN = 7 };

static hr_kernel *kernel;
static hr_buffer buffer;

static hr_stream *start_on(const void *device_name) {
    hr_device *device;
    hr_stream *stream;
    hr_module *module;
    assert_ok(hr_device_find(device_name, &device));
    hr_set_device(device);
    assert_ok(hr_module_create_from_source(
        device,
        "#include <headrace/kernel.h>\n"
        "HR_KERNEL(mark, HR_OUT(int32_t, y), HR_I32(n)) { HR_FOR (i) y[i] = n; }",
        &module));
    assert_ok(hr_kernel_create_from_module(module, "mark", &kernel));
    assert_ok(hr_stream_create(device, 0, &stream));
    assert_ok(hr_buffer_allocate(stream, strcmp(device_name, "cpu") ? KIB : MIB, &buffer));
    launch_over(stream, kernel, buffer, 0);
    finish(stream);
    return stream;
}

static void *wait_for(void *stream) {
    (void)hr_stream_synchronize(stream, HR_FOREVER);
    return NULL;
}

static void release_at_exit(void) { assert_ok(hr_buffer_release(buffer)); }

static void exit_while_blocked(const void *device_name) {
    hr_stream *stream = start_on(device_name);
    gate_await(hold(stream), 1);
    launch_over(stream, kernel, buffer, 1);
    assert_ok(hr_stream_wait_stream(NULL, stream));
    start_thread(wait_for, stream);
    assert_int_equal(atexit(release_at_exit), 0);
    exit(EXIT_CHOSEN);
}

static void *keep_launching(void *stream) {
    for (;;) {
        for (int i = 0; i < 16; i++) launch_over(stream, kernel, buffer, i);
        finish(stream);
    }
    return NULL;
}

static void exit_while_busy(const void *device_name) {
    hr_stream *stream = start_on(device_name);
    start_thread(keep_launching, stream);
    for (int i = 0; i < 100; i++) launch_over(stream, kernel, buffer, i);
    exit(EXIT_CHOSEN);
}

static hr_status call_exit(void *unused) {
    (void)unused;
    exit(EXIT_CHOSEN);
}

static void exit_from_a_host_function(const void *device_name) {
    hr_stream *stream = start_on(device_name);
    assert_ok(hr_stream_launch_host(stream, call_exit, NULL, NULL));
    launch_over(stream, kernel, buffer, 1);
    finish(stream);
}

static void check_exits(const char *device_name) {
    setenv("HEADRACE_CACHE_DIR", KERNEL_CACHE, 1);
    assert_int_equal(run_in_subprocess(exit_while_blocked, device_name), EXIT_CHOSEN);
    assert_int_equal(run_in_subprocess(exit_while_busy, device_name), EXIT_CHOSEN);
    assert_int_equal(run_in_subprocess(exit_from_a_host_function, device_name), EXIT_CHOSEN);
}

TEST(on_cpu) { check_exits("cpu"); }
TEST(on_sim) { check_exits("sim"); }
TEST(on_opencl) { check_exits("opencl"); }
#ifdef HAS_CUDA_DOUBLE
TEST(on_the_cuda_double) { check_exits("gpu"); }
#endif
