#include "harness.h"

// A stand-in for cuBLAS, on the host.
static void cublasSetStream(void *handle, void *stream) {}

static int cublasSscal(void *handle, int count, const float *factor, float *y, int stride) {
    for (int i = 0; i < count; i += stride) y[i] *= *factor;
    return 0;
}

#include "native_call.inc"
#include "negate.inc"

static void run_portable(hr_device *device) {
    char source[4096] = "";
    FILE *file = fopen("portable.inc", "r");
    EXPECT(file && fread(source, 1, sizeof source - 1, file) > 0 && fclose(file) == 0);
    hr_stream *stream = stream_on(device);
    hr_buffer x = all_of(stream, 3), y = all_of(stream, 1);
    hr_module *module;
    hr_kernel *saxpy, *row_means;
    int64_t n = COUNT;
#include "launch.inc"
    EXPECT(item(stream, y, COUNT - 1) == 7);
    OK(hr_kernel_create_from_module(module, "row_means", &row_means));
    OK(hr_launch(stream, row_means, 2, HR_ARGS(hr_arg_buffer(y), hr_arg_buffer(x), hr_arg_int(8))));
    EXPECT(item(stream, y, 1) == 3);
}

static void run_function(hr_device *cpu) {
    hr_kernel *kernel;
#include "create.inc"
    hr_buffer y = all_of(NULL, 3);
    OK(hr_launch(NULL, kernel, COUNT, HR_ARGS(hr_arg_buffer(y))));
    EXPECT(item(NULL, y, COUNT - 1) == -3);
}

static void run_native_call(hr_device *device) {
    void *handle = NULL;
    hr_kernel *kernel;
#include "create_native.inc"
    hr_buffer y = all_of(NULL, 3);
    OK(hr_launch(NULL, kernel, COUNT, HR_ARGS(hr_arg_buffer(y), hr_arg_float(2))));
    EXPECT(item(NULL, y, COUNT - 1) == 6);
}

static void run_grid(hr_device *device) {
    const char *source = "kernel void number(global float *y, local float *shared) {"
                         "    y[get_global_id(0)] = get_group_id(0);"
                         "}";
    hr_kernel_desc desc = {.struct_size = sizeof desc, .name = "number", .signature = "out y"};
    hr_kernel *kernel;
    OK(hr_module_create_from_source(device, source, &desc.module));
    OK(hr_kernel_create(device, &desc, &kernel));
    hr_stream *stream = stream_on(device);
    hr_buffer y = all_of(stream, 0);
    uint32_t rows = 4;
#include "grid.inc"
    EXPECT(item(stream, y, COUNT - 1) == 3);
}

int main(void) {
    run_portable(device_named("cpu"));
    run_function(device_named("cpu"));
    run_native_call(device_named("cpu"));
    run_grid(device_named("opencl"));
}
