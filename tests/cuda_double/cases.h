// What the double's own tests share.
#ifndef CUDA_DOUBLE_CASES_H
#define CUDA_DOUBLE_CASES_H

#include "cuda_double.h"
#include "support.h"

#define assert_cuda(call) assert_int_equal(call, CUDA_SUCCESS)
#define assert_refused(call, code) assert_int_equal(call, CUDA_ERROR_##code)

#define assert_misuse(call, part) \
    do { \
        cuda_double_expect_misuse(); \
        assert_int_not_equal(call, CUDA_SUCCESS); \
        assert_contains(cuda_double_misuse(), part); \
    } while (0)

// Retains a device's context and makes it current.
static inline CUcontext use_device(CUdevice device) {
    CUcontext context;
    assert_cuda(cuInit(0));
    assert_cuda(cuDevicePrimaryCtxRetain(&context, device));
    assert_cuda(cuCtxSetCurrent(context));
    return context;
}

static inline CUstream cuda_stream(unsigned flags) {
    CUstream stream;
    assert_cuda(cuStreamCreate(&stream, flags));
    return stream;
}

static inline CUevent cuda_event(unsigned flags) {
    CUevent event;
    assert_cuda(cuEventCreate(&event, flags));
    return event;
}

static inline CUdeviceptr device_memory(size_t size) {
    CUdeviceptr address;
    assert_cuda(cuMemAlloc(&address, size));
    return address;
}

static inline void *pinned_memory(size_t size) {
    void *pointer;
    assert_cuda(cuMemAllocHost(&pointer, size));
    memset(pointer, 0, size);
    return pointer;
}

static inline uint32_t word_at(CUdeviceptr address) {
    uint32_t word;
    assert_cuda(cuMemcpyDtoH(&word, address, sizeof word));
    return word;
}

// Holds a stream until 1 is stored in the result.
static inline atomic_uint *stall(CUstream stream) {
    atomic_uint *flag = pinned_memory(sizeof *flag);
    assert_cuda(cuStreamWaitValue32(stream, (CUdeviceptr)flag, 1, CU_STREAM_WAIT_VALUE_EQ));
    return flag;
}

#endif
