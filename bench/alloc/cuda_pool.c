// cuMemAllocAsync as a peer, told to keep all that it has been given.
#include "../cuda_driver.h"
#include "peer.h"

static CUstream stream;
static CUmemoryPool pool;

static void *allocate(size_t size) {
    CUdeviceptr address = 0;
    if (size) CUDA(cuMemAllocAsync, &address, size, stream);
    return (void *)address; // NOLINT(performance-no-int-to-ptr)
}

static void release(void *pointer) {
    if (pointer) CUDA(cuMemFreeAsync, (CUdeviceptr)pointer, stream);
}

static uint64_t peak_reserved(void) {
    cuuint64_t bytes;
    CUDA(cuMemPoolGetAttribute, pool, CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH, &bytes);
    return bytes;
}

peer start_peer(void) {
    CUdevice device;
    CUcontext context = primary_context(&device);
    CUDA(cuCtxSetCurrent, context);
    CUDA(cuStreamCreate, &stream, CU_STREAM_NON_BLOCKING);
    CUDA(cuDeviceGetDefaultMemPool, &pool, device);
    CUDA(cuMemPoolSetAttribute, pool, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &(cuuint64_t){UINT64_MAX});
    return (peer){allocate, release, peak_reserved};
}
