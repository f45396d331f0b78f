// Ready-made objects on a GPU.
#include "gpu.h"

#include <dlfcn.h>

const char portable_kernels[] =
    "#include <headrace/kernel.h>\n"
    "HR_KERNEL(increase, HR_INOUT(uint8_t, y), HR_I32(step)) { HR_FOR(i) y[i] += step; }\n"
    "HR_GROUP_KERNEL(sum_rows, HR_OUT(float, sums), HR_IN(uint8_t, x), HR_I64(width)) {\n"
    "    HR_FOR_GROUP(row) {\n"
    "        float sum;\n"
    "        HR_SUM(sum, j, width, (float)x[row * width + j]);\n"
    "        if (HR_LEADER) sums[row] = sum + (float)row;\n"
    "    }\n"
    "}\n"
    "HR_KERNEL(trap, HR_I32(unused)) { __trap(); }\n";

hr_device *gpu(int index) {
    char name[16];
    snprintf(name, sizeof name, "gpu:%d", index);
    hr_device *device;
    hr_status status = hr_device_find(name, &device);
    if (status != HR_OK && index > 0) skip_because("there is only one GPU");
    assert_ok(status);
    return device;
}

#ifdef DRIVER
void *driver_function(const char *symbol) {
    void *driver = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
    void *function = driver ? dlsym(driver, symbol) : NULL;
    if (!function) fail_because("no driver with %s is loaded", symbol);
    return function;
}

static void release_context(void *index) {
    assert_cuda(cuCtxSetCurrent, NULL);
    assert_cuda(cuDevicePrimaryCtxRelease, (int)(intptr_t)index);
}

CUcontext use_context(int index) {
    gpu(index);
    CUcontext context;
    assert_cuda(cuDevicePrimaryCtxRetain, &context, index);
    assert_cuda(cuCtxSetCurrent, context);
    defer(release_context, (void *)(intptr_t)index);
    return context;
}
#endif

// The device is released after all else, which lets the double see what was left behind.
static hr_device *released_at_end(hr_device *device) {
    static bool is_arranged[2];
    if (!is_arranged[hr_device_index(device)]) defer(release_device, device);
    is_arranged[hr_device_index(device)] = true;
    return device;
}

hr_stream *unopened_stream_on(hr_device *device) {
    return new_stream_on(released_at_end(device), 0);
}

hr_stream *stream_on(hr_device *device) {
    hr_stream *stream = unopened_stream_on(device);
    assert_ok(hr_event_record(new_event(HR_EVENT_TIMING), stream));
    finish(stream);
    return stream;
}

static hr_buffer allocate(hr_stream *stream, hr_pool *pool, size_t size) {
    released_at_end(hr_stream_device(stream));
    hr_buffer_desc desc = {.struct_size = sizeof desc, .pool = pool, .stream = stream};
    hr_buffer buffer;
    assert_ok(hr_buffer_allocate_with(&desc, size, &buffer));
    defer(release_buffer, object_of(buffer));
    return buffer;
}

hr_buffer buffer_on(hr_stream *stream, size_t size) { return allocate(stream, NULL, size); }

hr_buffer pinned_on(hr_stream *stream, size_t size) {
    hr_pool *pool;
    assert_ok(hr_pinned_pool(hr_stream_device(stream), &pool));
    return allocate(stream, pool, size);
}

hr_module *module_on(hr_device *device, const char *source) {
    return new_module_on(released_at_end(device), source);
}

hr_kernel *kernel_in(hr_module *module, const char *name, const char *signature) {
    return new_kernel_on(NULL,
                         (hr_kernel_desc){.name = name, .signature = signature, .module = module});
}

hr_kernel *native_on(hr_device *device, hr_native_function function, void *user) {
    return new_kernel_on(
        device,
        (hr_kernel_desc){.name = "native", .signature = "out y", .native = function, .user = user});
}

hr_kernel *fatal_kernel(hr_device *device) {
    unsetenv("CUDA_DOUBLE_LEAKS");
    return kernel_in(module_on(device, portable_kernels), "trap", NULL);
}

void assert_filled(hr_stream *stream, hr_buffer buffer, uint8_t byte) {
    size_t size = info_of(buffer).size;
    uint8_t *bytes = malloc(size);
    assert_non_null(bytes);
    assert_ok(hr_copy_to_host(stream, bytes, hr_whole(buffer), size, PATIENCE));
    for (size_t i = 0; i < size; i++) {
        if (bytes[i] != byte) fail_because("byte %zu is %d, not %d", i, bytes[i], byte);
    }
    free(bytes);
}
