// Ready-made objects on the OpenCL device.
#include "pocl.h"

#include <CL/cl.h>

void run_with_memory(const char *kind, void (*function)(void)) {
    setenv("HEADRACE_OPENCL_MEMORY", kind, 1);
    function();
}

bool uses_svm(void) {
    const char *kind = getenv("HEADRACE_OPENCL_MEMORY");
    return !kind || strcmp(kind, "svm") == 0;
}

static cl_uint references_to(cl_context context) {
    cl_uint count = 0;
    clGetContextInfo(context, CL_CONTEXT_REFERENCE_COUNT, sizeof count, &count, NULL);
    return count;
}

// Each of PoCL's objects holds a reference to its context. So this finds the leaks that the
// sanitizer, which is told to overlook PoCL's allocations, cannot.
static void release_and_find_leaks(void *device) {
    hr_stream *stream;
    void *queue;
    cl_context context;
    assert_ok(hr_default_stream(device, &stream));
    assert_ok(hr_stream_get_native(stream, &queue));
    assert_int_equal(
        clGetCommandQueueInfo(queue, CL_QUEUE_CONTEXT, sizeof(cl_context), &context, NULL), 0);
    clRetainContext(context);
    assert_ok(hr_device_release(device));
    assert_eventually(references_to(context) == 1);
    clReleaseContext(context);
}

hr_device *opencl(void) {
    static hr_device *device;
    if (!device) {
        device = device_named("opencl");
        hr_set_device(device);
        defer(release_and_find_leaks, device);
    }
    return device;
}

hr_stream *stream_on(hr_device *device) { return new_stream_on(device, 0); }

hr_buffer zeros(size_t size) {
    opencl();
    hr_buffer buffer;
    assert_ok(hr_buffer_allocate(NULL, size, &buffer));
    defer(release_buffer, object_of(buffer));
    assert_ok(hr_fill(NULL, hr_whole(buffer), 0));
    finish(NULL);
    return buffer;
}

hr_buffer upload(const void *data, size_t size) {
    hr_buffer buffer = zeros(size);
    assert_ok(hr_copy_from_host(NULL, hr_whole(buffer), data, size));
    return buffer;
}

void download(hr_stream *stream, void *target, hr_buffer source, size_t size) {
    assert_ok(hr_copy_to_host(stream, target, hr_whole(source), size, PATIENCE));
}

int32_t first_int(hr_stream *stream, hr_buffer buffer) {
    int32_t value = 0;
    download(stream, &value, buffer, sizeof value);
    return value;
}

hr_module *compile(const char *source) { return new_module_on(opencl(), source); }

hr_kernel *kernel_in(hr_module *module, const char *name, const char *signature) {
    return new_kernel_on(opencl(),
                         (hr_kernel_desc){.name = name, .signature = signature, .module = module});
}

hr_kernel *native_call(const char *signature, hr_native_function function, void *user) {
    return new_kernel_on(
        opencl(), (hr_kernel_desc){
                      .name = "native", .signature = signature, .native = function, .user = user});
}

hr_kernel *increase_kernel(void) {
    return kernel_in(compile("#include <headrace/kernel.h>\n"
                             "HR_KERNEL(increase, HR_INOUT(int32_t, y), HR_I32(step)) {\n"
                             "    HR_FOR (i) y[i] += step;\n"
                             "}\n"),
                     "increase", NULL);
}

void increase(hr_stream *stream, hr_kernel *kernel, hr_buffer y, int32_t step) {
    assert_ok(hr_launch(stream, kernel, 1, HR_ARGS(hr_arg_buffer(y), hr_arg_int(step))));
}
