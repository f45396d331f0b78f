// What the OpenCL tests share. They run on PoCL, and fail without it.
#ifndef HEADRACE_TESTS_POCL_H
#define HEADRACE_TESTS_POCL_H

#include "support.h"

// Two cases, one with SVM and one without.
#define TEST_BOTH(name) \
    static void name(void); \
    TEST(name##_with_svm) { run_with_memory("svm", name); } \
    TEST(name##_with_buffers) { run_with_memory("buffers", name); } \
    static void name(void)

void run_with_memory(const char *kind, void (*function)(void));
bool uses_svm(void);

// The first device. When the case ends it is released, which must leave nothing of the driver's.
hr_device *opencl(void);

// These last as long as the case.
hr_stream *stream_on(hr_device *device);
hr_buffer upload(const void *data, size_t size); // on the current stream
hr_buffer zeros(size_t size);
hr_module *compile(const char *source);
hr_kernel *kernel_in(hr_module *module, const char *name, const char *signature);
hr_kernel *native_call(const char *signature, hr_native_function function, void *user);

void download(hr_stream *stream, void *target, hr_buffer source, size_t size);
int32_t first_int(hr_stream *stream, hr_buffer buffer);

// A kernel of kernel.h, (inout int32_t y, i32 step), and a launch of it for one item.
hr_kernel *increase_kernel(void);
void increase(hr_stream *stream, hr_kernel *kernel, hr_buffer y, int32_t step);

#endif
