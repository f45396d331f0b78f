// Memory, copies and memsets.
#include "runtime.h"

#define ADDRESS(pointer) ((CUdeviceptr)(pointer))

ENTRY(hipMemGetInfo, cuMemGetInfo(free, total), size_t *free, size_t *total)
ENTRY(hipMalloc, cuMemAlloc((CUdeviceptr *)pointer, size), void **pointer, size_t size)
ENTRY(hipFree, cuMemFree(ADDRESS(pointer)), void *pointer)

ENTRY(hipMemAddressReserve,
      ((void)pointer, (void)size, (void)alignment, (void)wanted, (void)flags,
       MISUSE(NOT_SUPPORTED, "mapping leaks, hangs or loses writes in some releases")),
      void **pointer, size_t size, size_t alignment, void *wanted, unsigned long long flags)

static CUresult locate(void *data, hipPointer_attribute attribute, void *pointer) {
    if (attribute != HIP_POINTER_ATTRIBUTE_DEVICE_ORDINAL)
        return MISUSE(NOT_SUPPORTED, "the double lacks pointer attribute %d", attribute);
    return cuPointerGetAttribute(data, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, ADDRESS(pointer));
}

ENTRY(hipPointerGetAttribute, locate(data, attribute, pointer), void *data,
      hipPointer_attribute attribute, hipDeviceptr_t pointer)

// ---- Pinned memory ----

static list coherent; // the handles of regions

bool is_coherent(const void *pointer) {
    const region *in = region_at(ADDRESS(pointer));
    return in && (in->object.kind != PINNED || contains(&coherent, in->object.handle));
}

hipError_t hipHostMalloc(void **pointer, size_t size, unsigned flags) {
    ENTER_HIP();
    CHECK(cuMemHostAlloc(pointer, size, flags & ~(unsigned)hipHostMallocCoherent));
    if (flags & hipHostMallocCoherent)
        append(&coherent, region_at(ADDRESS(*pointer))->object.handle);
    return hipSuccess;
}

ENTRY(hipHostFree, cuMemFreeHost(pointer), void *pointer)

static CUresult register_host(void *pointer, size_t size, unsigned flags) {
    if (region_at(ADDRESS(pointer)) || region_at(ADDRESS(pointer) + size - 1))
        return MISUSE(INVALID_VALUE, "HIP would pin %p twice, and then unpin its owner's", pointer);
    return cuMemHostRegister(pointer, size, flags);
}

ENTRY(hipHostRegister, register_host(pointer, size, flags), void *pointer, size_t size,
      unsigned flags)
ENTRY(hipHostUnregister, cuMemHostUnregister(pointer), void *pointer)
ENTRY(hipHostGetDevicePointer, cuMemHostGetDevicePointer((CUdeviceptr *)found, pointer, flags),
      void **found, void *pointer, unsigned flags)

// ---- Copies and memsets ----

ENTRY(hipMemcpyHtoDAsync, cuMemcpyHtoDAsync(ADDRESS(to), from, size, use(on)), hipDeviceptr_t to,
      const void *from, size_t size, hipStream_t on)
ENTRY(hipMemcpyDtoHAsync, cuMemcpyDtoHAsync(to, ADDRESS(from), size, use(on)), void *to,
      hipDeviceptr_t from, size_t size, hipStream_t on)
ENTRY(hipMemcpyDtoDAsync, cuMemcpyDtoDAsync(ADDRESS(to), ADDRESS(from), size, use(on)),
      hipDeviceptr_t to, hipDeviceptr_t from, size_t size, hipStream_t on)
ENTRY(hipMemsetD8Async, cuMemsetD8Async(ADDRESS(to), value, count, use(on)), hipDeviceptr_t to,
      unsigned char value, size_t count, hipStream_t on)
ENTRY(hipMemsetD32Async, cuMemsetD32Async(ADDRESS(to), (unsigned)value, count, use(on)),
      hipDeviceptr_t to, int value, size_t count, hipStream_t on)

hipError_t hipMemcpyPeerAsync(void *to, int to_device, const void *from, int from_device,
                              size_t size, hipStream_t on) {
    ENTER_HIP();
    CHECK(check_device(to_device));
    CHECK(check_device(from_device));
    if (is_capturing((CUstream)on))
        return finish(MISUSE(NOT_SUPPORTED, "HIP would copy now, and leave it out of the graph"));
    return finish(cuMemcpyPeerAsync(ADDRESS(to), (CUcontext)&contexts[to_device], ADDRESS(from),
                                    (CUcontext)&contexts[from_device], size, use(on)));
}
