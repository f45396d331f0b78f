// DLPack: arrays that pass between libraries without a copy.
//
// The structs here have the layouts of DLPack's own, so a pointer to one may be cast to the other,
// and its header is not needed.
#ifndef HEADRACE_DLPACK_H
#define HEADRACE_DLPACK_H

#include <headrace/status.h>

HR_BEGIN_DECLS

// ---- DLPack's types ----

// The newest that is written. Any tensor of the same major version is read.
#define HR_DLPACK_MAJOR 1
#define HR_DLPACK_MINOR 1

// Types of device.
enum {
    HR_DLPACK_CPU = 1,
    HR_DLPACK_CUDA = 2,
    HR_DLPACK_CUDA_HOST = 3,
    HR_DLPACK_ROCM = 10,
    HR_DLPACK_ROCM_HOST = 11,
    HR_DLPACK_CUDA_MANAGED = 13,
};

// Kinds of element.
enum {
    HR_DLPACK_INT = 0,
    HR_DLPACK_UINT = 1,
    HR_DLPACK_FLOAT = 2,
    HR_DLPACK_BFLOAT = 4,
    HR_DLPACK_COMPLEX = 5,
    HR_DLPACK_BOOL = 6,
};

// A versioned tensor's flags.
enum { HR_DLPACK_READ_ONLY = 1 << 0, HR_DLPACK_IS_COPY = 1 << 1 };

typedef struct hr_dlpack_place { // DLDevice
    int32_t type, index;
} hr_dlpack_place;

typedef struct hr_dlpack_dtype { // DLDataType
    uint8_t code, bits;
    uint16_t lanes;
} hr_dlpack_dtype;

typedef struct hr_dlpack_tensor { // DLTensor
    void *data;
    hr_dlpack_place place;
    int32_t ndim;
    hr_dlpack_dtype dtype;
    int64_t *shape, *strides;
    uint64_t byte_offset;
} hr_dlpack_tensor;

typedef struct hr_dlpack_versioned { // DLManagedTensorVersioned
    uint32_t major, minor;
    void *context;
    void (*deleter)(struct hr_dlpack_versioned *self);
    uint64_t flags;
    hr_dlpack_tensor tensor;
} hr_dlpack_versioned;

typedef struct hr_dlpack_legacy { // DLManagedTensor
    hr_dlpack_tensor tensor;
    void *context;
    void (*deleter)(struct hr_dlpack_legacy *self);
} hr_dlpack_legacy;

// ---- Places ----

// Where DLPack takes a buffer to be: on the CPU if the host can touch it, and else as its device's
// `dlpack_type` says. HR_ERROR_UNSUPPORTED if that is 0.
HR_API hr_status hr_dlpack_place_of(hr_buffer buffer, hr_dlpack_place *out_place);

// The device that a tensor from there is imported to. For pinned host memory it is the CPU.
HR_API hr_status hr_dlpack_find_device(hr_dlpack_place place, hr_device **out_device);

// ---- Arrays ----

// Of an array that is exported or imported.
#define HR_DLPACK_MAX_DIMENSIONS 64

// Elements in row-major order, with no gaps, from the start of a span.
typedef struct hr_dlpack_array {
    size_t struct_size;
    hr_span span;
    hr_dlpack_dtype dtype;
    int32_t ndim;
    const int64_t *shape;
} hr_dlpack_array;

// Lends the buffer (see exchange.h) until the tensor's deleter is called, on any thread. These do
// not wait: first call hr_span_synchronize or hr_native_stream_wait_span. A legacy tensor
// cannot say that it is read-only, so such a buffer is refused.
HR_API hr_status hr_dlpack_export(const hr_dlpack_array *array, hr_dlpack_versioned **out_tensor);
HR_API hr_status hr_dlpack_export_legacy(const hr_dlpack_array *array,
                                         hr_dlpack_legacy **out_tensor);

// Takes the tensor over as a wrapped buffer, for the caller to release; the array's shape lasts as
// long. The deleter is called once our work on it has ended too. `ready_on` is the stream that the
// producer was asked to order its work before, or NULL if that work has ended.
//
// HR_ERROR_UNSUPPORTED is a tensor that is strided, misaligned, of elements that are not whole
// bytes, or of another major version. After any failure it is still the caller's.
HR_API hr_status hr_dlpack_import(hr_dlpack_versioned *tensor, hr_stream *ready_on,
                                  hr_dlpack_array *array);
HR_API hr_status hr_dlpack_import_legacy(hr_dlpack_legacy *tensor, hr_stream *ready_on,
                                         hr_dlpack_array *array);

HR_END_DECLS
#endif
