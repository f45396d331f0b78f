// What the tests of the gpu back end share. They act as a second library that uses the same driver.
#ifndef HEADRACE_TESTS_GPU_H
#define HEADRACE_TESTS_GPU_H

#include "support.h"

// An AMD GPU's owner runs the tests of collectives too, and has no such header.
#if __has_include(<cuda.h>)
#include <cuda.h>

// A function of the driver that Headrace has loaded, by the name that cuda.h gives it.
#define DRIVER(name) DRIVER_(name)
#define DRIVER_(name) ((__typeof__(&(name)))driver_function(#name))
#define assert_cuda(name, ...) assert_int_equal(DRIVER(name)(__VA_ARGS__), CUDA_SUCCESS)

void *driver_function(const char *symbol);

// Makes the GPU's primary context current, as the CUDA runtime would, until the case ends.
CUcontext use_context(int index);
#endif

// Skips the case if `index` is not 0 and there is no such GPU.
hr_device *gpu(int index);

// These are released when the case ends. A driver may not make a stream while another is held, so
// only the first leaves that to the stream's first command.
hr_stream *unopened_stream_on(hr_device *device);
hr_stream *stream_on(hr_device *device);
hr_buffer buffer_on(hr_stream *stream, size_t size);
hr_buffer pinned_on(hr_stream *stream, size_t size);
hr_module *module_on(hr_device *device, const char *source);
hr_kernel *kernel_in(hr_module *module, const char *name, const char *signature);
hr_kernel *native_on(hr_device *device, hr_native_function function, void *user); // takes "out y"

// Has the kernels `increase(y, step)`, `sum_rows(sums, x, width)` and `trap(unused)`.
extern const char portable_kernels[];

// `trap`, which loses the GPU. The driver then frees nothing, so leaks are no longer counted.
hr_kernel *fatal_kernel(hr_device *device);

// Checks, in stream order, that each byte of the buffer is `byte`.
void assert_filled(hr_stream *stream, hr_buffer buffer, uint8_t byte);

#endif
