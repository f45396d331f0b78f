// The handles and small values that the other headers share.
#ifndef HEADRACE_TYPES_H
#define HEADRACE_TYPES_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// The version of these headers.
#define HR_VERSION "0.1.0"

#define HR_API __attribute__((visibility("default")))

#ifdef __cplusplus
#define HR_BEGIN_DECLS extern "C" {
#define HR_END_DECLS }
#else
#define HR_BEGIN_DECLS
#define HR_END_DECLS
#endif

HR_BEGIN_DECLS

// Opaque handles, which device.h, stream.h, event.h, pool.h, launch.h and graph.h describe.
typedef struct hr_device hr_device;
typedef struct hr_stream hr_stream;
typedef struct hr_event hr_event;
typedef struct hr_pool hr_pool;
typedef struct hr_module hr_module;
typedef struct hr_kernel hr_kernel;
typedef struct hr_graph hr_graph;

// A place in a device's memory. It is a host pointer only where hr_buffer_info says so.
typedef uint64_t hr_address;

// A buffer's handle is a checked value rather than a pointer, so using one after its release is
// an error and never a crash. All zeros is no buffer.
typedef struct hr_buffer {
    uint64_t id;
} hr_buffer;

// `size` bytes of a buffer, from `offset`.
typedef struct hr_span {
    hr_buffer buffer;
    size_t offset;
    size_t size; // or HR_TO_END
} hr_span;

// As a span's size: all the rest of the buffer.
#define HR_TO_END SIZE_MAX

// A part of a buffer. The call that takes it checks the range.
static inline hr_span hr_slice(hr_buffer buffer, size_t offset, size_t size) {
    hr_span span = {buffer, offset, size};
    return span;
}

// All of a buffer.
static inline hr_span hr_whole(hr_buffer buffer) { return hr_slice(buffer, 0, HR_TO_END); }

// Timeouts are in nanoseconds. Zero only looks.
#define HR_FOREVER UINT64_MAX

// Tells the owner of `user` that Headrace has finished with it. Called once, on any thread.
typedef void (*hr_release_function)(void *user);

// The version of the library that is loaded, in the form of HR_VERSION.
HR_API const char *hr_version(void);

HR_END_DECLS
#endif
