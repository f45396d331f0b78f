// The GPU's driver, in CUDA's terms: the part of cuda.h that we use, declared here so that building
// needs no toolkit. tests/cuda/test_declarations.c holds each line to the real header.
//
// A process uses one vendor's driver. NVIDIA's provides these functions as they are. Another
// vendor's folder provides each by its counterpart, or by an adapter where the two differ.
#ifndef HR_GPU_DRIVER_H
#define HR_GPU_DRIVER_H

#include "base/file.h"

// An enum of cuda.h is an `unsigned` here, and a CUdevice an `int`.
typedef unsigned cu_result;
typedef unsigned long long cu_address;
typedef unsigned long long cu_memory;
typedef struct CUctx_st *cu_context;
typedef struct CUstream_st *cu_stream;
typedef struct CUevent_st *cu_event;
typedef struct CUmod_st *cu_module;
typedef struct CUfunc_st *cu_function;
typedef struct CUgraph_st *cu_graph;
typedef struct CUgraphNode_st *cu_node;
typedef struct CUgraphExec_st *cu_exec;
typedef struct CUgreenCtx_st *cu_green;
typedef struct CUdevResourceDesc_st *cu_resources;
typedef void (*cu_callback)(cu_stream stream, cu_result status, void *user);

typedef struct cu_location {
    unsigned type;
    int id;
} cu_location;

typedef struct cu_memory_desc {
    unsigned type, handle_types;
    cu_location location;
    void *win32_metadata;
    unsigned char compression, is_rdma_capable, other_flags[6];
} cu_memory_desc;

typedef struct cu_access {
    cu_location location;
    unsigned flags;
} cu_access;

typedef struct cu_launch {
    cu_function function;
    unsigned blocks[3], threads[3], shared_bytes;
    void **arguments, **extra;
    struct CUkern_st *kernel; // these two are read only if `function` is NULL
    cu_context context;
} cu_launch;

typedef struct cu_resource {
    unsigned type;
    unsigned char internal[92];
    unsigned multiprocessors;
    unsigned char rest[44];
} cu_resource;

#define HR_CU_STREAM_PER_THREAD ((cu_stream)2) // NOLINT(performance-no-int-to-ptr)

// X(name, value). Ours is the name with HR_ before it.
#define HR_CUDA_CONSTANTS(X) \
    X(CUDA_SUCCESS, 0) \
    X(CUDA_ERROR_INVALID_VALUE, 1) \
    X(CUDA_ERROR_OUT_OF_MEMORY, 2) \
    X(CUDA_ERROR_STUB_LIBRARY, 34) \
    X(CUDA_ERROR_NO_DEVICE, 100) \
    X(CUDA_ERROR_INVALID_DEVICE, 101) \
    X(CUDA_ERROR_INVALID_IMAGE, 200) \
    X(CUDA_ERROR_INVALID_CONTEXT, 201) \
    X(CUDA_ERROR_INVALID_HANDLE, 400) \
    X(CUDA_ERROR_NOT_FOUND, 500) \
    X(CUDA_ERROR_NOT_READY, 600) \
    X(CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES, 701) \
    X(CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED, 712) \
    X(CUDA_ERROR_NOT_PERMITTED, 800) \
    X(CUDA_ERROR_NOT_SUPPORTED, 801) \
    X(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, 900) \
    X(CUDA_ERROR_STREAM_CAPTURE_IMPLICIT, 906) \
    X(CUDA_ERROR_CAPTURED_EVENT, 907) \
    X(CU_DEVICE_ATTRIBUTE_WARP_SIZE, 10) \
    X(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, 16) \
    X(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, 75) \
    X(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, 76) \
    X(CU_DEVICE_ATTRIBUTE_STREAM_PRIORITIES_SUPPORTED, 78) \
    X(CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED, 102) \
    X(CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED, 103) \
    X(CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED, 110) \
    X(CU_DEVICE_ATTRIBUTE_READ_ONLY_HOST_REGISTER_SUPPORTED, 113) \
    X(CU_DEV_RESOURCE_TYPE_SM, 1) \
    X(CU_EVENT_DEFAULT, 0) \
    X(CU_EVENT_DISABLE_TIMING, 2) \
    X(CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, 8) \
    X(CU_GREEN_CTX_DEFAULT_STREAM, 1) \
    X(CU_JIT_ERROR_LOG_BUFFER, 5) \
    X(CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES, 6) \
    X(CU_MEMHOSTALLOC_PORTABLE, 1) \
    X(CU_MEMHOSTALLOC_DEVICEMAP, 2) \
    X(CU_MEMHOSTREGISTER_PORTABLE, 1) \
    X(CU_MEMHOSTREGISTER_READ_ONLY, 8) \
    X(CU_MEM_ACCESS_FLAGS_PROT_READWRITE, 3) \
    X(CU_MEM_ALLOCATION_TYPE_PINNED, 1) \
    X(CU_MEM_ALLOC_GRANULARITY_MINIMUM, 0) \
    X(CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, 1) \
    X(CU_MEM_LOCATION_TYPE_DEVICE, 1) \
    X(CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, 9) \
    X(CU_STREAM_CAPTURE_MODE_RELAXED, 2) \
    X(CU_STREAM_CAPTURE_STATUS_NONE, 0) \
    X(CU_STREAM_NON_BLOCKING, 1) \
    X(CU_STREAM_WAIT_VALUE_GEQ, 0)

// After these, nothing more will run in the context.
#define HR_CUDA_STICKY_ERRORS(X) \
    X(CUDA_ERROR_DEINITIALIZED, 4) \
    X(CUDA_ERROR_ECC_UNCORRECTABLE, 214) \
    X(CUDA_ERROR_NVLINK_UNCORRECTABLE, 220) \
    X(CUDA_ERROR_CONTAINED, 226) \
    X(CUDA_ERROR_ILLEGAL_ADDRESS, 700) \
    X(CUDA_ERROR_LAUNCH_TIMEOUT, 702) \
    X(CUDA_ERROR_CONTEXT_IS_DESTROYED, 709) \
    X(CUDA_ERROR_ASSERT, 710) \
    X(CUDA_ERROR_HARDWARE_STACK_ERROR, 714) \
    X(CUDA_ERROR_ILLEGAL_INSTRUCTION, 715) \
    X(CUDA_ERROR_MISALIGNED_ADDRESS, 716) \
    X(CUDA_ERROR_INVALID_ADDRESS_SPACE, 717) \
    X(CUDA_ERROR_INVALID_PC, 718) \
    X(CUDA_ERROR_LAUNCH_FAILED, 719) \
    X(CUDA_ERROR_TENSOR_MEMORY_LEAK, 721) \
    X(CUDA_ERROR_MPS_CLIENT_TERMINATED, 810) \
    X(CUDA_ERROR_EXTERNAL_DEVICE, 911)

// X(name, suffix, parameters) is the symbol cu<name><suffix>. Without the suffix that cuda.h adds
// by a macro, the loader would find an older function that takes other arguments.
#define HR_CUDA_FUNCTIONS(X) \
    X(Init, "", (unsigned)) \
    X(DriverGetVersion, "", (int *)) \
    X(GetErrorName, "", (cu_result, const char **)) \
    X(GetErrorString, "", (cu_result, const char **)) \
    X(DeviceGetCount, "", (int *)) \
    X(DeviceGet, "", (int *, int)) \
    X(DeviceGetName, "", (char *, int, int)) \
    X(DeviceGetPCIBusId, "", (char *, int, int)) \
    X(DeviceGetAttribute, "", (int *, unsigned, int)) \
    X(DeviceTotalMem, "_v2", (size_t *, int)) \
    X(DeviceCanAccessPeer, "", (int *, int, int)) \
    X(DevicePrimaryCtxRetain, "", (cu_context *, int)) \
    X(DevicePrimaryCtxRelease, "_v2", (int)) \
    X(CtxGetCurrent, "", (cu_context *)) \
    X(CtxPushCurrent, "_v2", (cu_context)) \
    X(CtxPopCurrent, "_v2", (cu_context *)) \
    X(CtxEnablePeerAccess, "", (cu_context, unsigned)) \
    X(ThreadExchangeStreamCaptureMode, "", (unsigned *)) \
    X(MemGetInfo, "_v2", (size_t *, size_t *)) \
    X(MemAlloc, "_v2", (cu_address *, size_t)) \
    X(MemFree, "_v2", (cu_address)) \
    X(MemHostAlloc, "", (void **, size_t, unsigned)) \
    X(MemFreeHost, "", (void *)) \
    X(MemHostRegister, "_v2", (void *, size_t, unsigned)) \
    X(MemHostUnregister, "", (void *)) \
    X(MemHostGetDevicePointer, "_v2", (cu_address *, void *, unsigned)) \
    X(PointerGetAttribute, "", (void *, unsigned, cu_address)) \
    X(MemGetAllocationGranularity, "", (size_t *, const cu_memory_desc *, unsigned)) \
    X(MemAddressReserve, "", (cu_address *, size_t, size_t, cu_address, unsigned long long)) \
    X(MemAddressFree, "", (cu_address, size_t)) \
    X(MemCreate, "", (cu_memory *, size_t, const cu_memory_desc *, unsigned long long)) \
    X(MemRelease, "", (cu_memory)) \
    X(MemMap, "", (cu_address, size_t, size_t, cu_memory, unsigned long long)) \
    X(MemUnmap, "", (cu_address, size_t)) \
    X(MemSetAccess, "", (cu_address, size_t, const cu_access *, size_t)) \
    X(MemcpyHtoDAsync, "_v2", (cu_address, const void *, size_t, cu_stream)) \
    X(MemcpyDtoHAsync, "_v2", (void *, cu_address, size_t, cu_stream)) \
    X(MemcpyDtoDAsync, "_v2", (cu_address, cu_address, size_t, cu_stream)) \
    X(MemcpyPeerAsync, "", (cu_address, cu_context, cu_address, cu_context, size_t, cu_stream)) \
    X(MemsetD8Async, "", (cu_address, unsigned char, size_t, cu_stream)) \
    X(MemsetD32Async, "", (cu_address, unsigned, size_t, cu_stream)) \
    X(StreamCreateWithPriority, "", (cu_stream *, unsigned, int)) \
    X(StreamDestroy, "_v2", (cu_stream)) \
    X(StreamGetCtx, "", (cu_stream, cu_context *)) \
    X(StreamIsCapturing, "", (cu_stream, unsigned *)) \
    X(StreamQuery, "", (cu_stream)) \
    X(StreamSynchronize, "", (cu_stream)) \
    X(StreamWaitEvent, "", (cu_stream, cu_event, unsigned)) \
    X(StreamWaitValue32, "_v2", (cu_stream, cu_address, uint32_t, unsigned)) \
    X(StreamWriteValue32, "_v2", (cu_stream, cu_address, uint32_t, unsigned)) \
    X(StreamAddCallback, "", (cu_stream, cu_callback, void *, unsigned)) \
    X(StreamBeginCapture, "_v2", (cu_stream, unsigned)) \
    X(StreamEndCapture, "", (cu_stream, cu_graph *)) \
    X(GraphCreate, "", (cu_graph *, unsigned)) \
    X(GraphDestroy, "", (cu_graph)) \
    X(GraphAddKernelNode, "_v2", \
      (cu_node *, cu_graph, const cu_node *, size_t, const cu_launch *)) \
    X(GraphAddChildGraphNode, "", (cu_node *, cu_graph, const cu_node *, size_t, cu_graph)) \
    X(GraphInstantiateWithFlags, "", (cu_exec *, cu_graph, unsigned long long)) \
    X(GraphExecKernelNodeSetParams, "_v2", (cu_exec, cu_node, const cu_launch *)) \
    X(GraphExecChildGraphNodeSetParams, "", (cu_exec, cu_node, cu_graph)) \
    X(GraphExecDestroy, "", (cu_exec)) \
    X(GraphLaunch, "", (cu_exec, cu_stream)) \
    X(EventCreate, "", (cu_event *, unsigned)) \
    X(EventDestroy, "_v2", (cu_event)) \
    X(EventRecord, "", (cu_event, cu_stream)) \
    X(EventQuery, "", (cu_event)) \
    X(ModuleLoadDataEx, "", (cu_module *, const void *, unsigned, unsigned *, void **)) \
    X(ModuleUnload, "", (cu_module)) \
    X(ModuleGetFunction, "", (cu_function *, cu_module, const char *)) \
    X(ModuleGetGlobal, "_v2", (cu_address *, size_t *, cu_module, const char *)) \
    X(FuncSetAttribute, "", (cu_function, unsigned, int)) \
    X(LaunchKernel, "", \
      (cu_function, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, \
       cu_stream, void **, void **))

// Those that came after the oldest driver that we support. Before CUDA 12.4 the first is NULL.
// Before 12.8 the second is its predecessor, which takes the same arguments.
#define HR_CUDA_NEWER_FUNCTIONS(X) \
    X(FuncGetParamInfo, "", (cu_function, size_t, size_t *, size_t *)) \
    X(EventElapsedTime, "_v2", (float *, cu_event, cu_event)) \
    HR_CUDA_GREEN_FUNCTIONS(X)

// CUDA 12.5 has all of these.
#define HR_CUDA_GREEN_FUNCTIONS(X) \
    X(DeviceGetDevResource, "", (int, cu_resource *, unsigned)) \
    X(DevSmResourceSplitByCount, "", \
      (cu_resource *, unsigned *, const cu_resource *, cu_resource *, unsigned, unsigned)) \
    X(DevResourceGenerateDesc, "", (cu_resources *, cu_resource *, unsigned)) \
    X(GreenCtxCreate, "", (cu_green *, cu_resources, int, unsigned)) \
    X(GreenCtxDestroy, "", (cu_green)) \
    X(GreenCtxStreamCreate, "", (cu_stream *, cu_green, unsigned, int)) \
    X(StreamGetCtx_v2, "", (cu_stream, cu_context *, cu_green *)) \
    X(GreenCtxRecordEvent, "", (cu_green, cu_event))

// NOLINTBEGIN(bugprone-macro-parentheses)
#define HR_CUDA_ENUMERATE(name, value) HR_##name = value,
#define HR_CUDA_DECLARE(name, suffix, parameters) cu_result(*name) parameters;
// NOLINTEND(bugprone-macro-parentheses)

enum { HR_CUDA_CONSTANTS(HR_CUDA_ENUMERATE) HR_CUDA_STICKY_ERRORS(HR_CUDA_ENUMERATE) };

// Filled in by the vendor's `load`, before any other thread can look. Those that only a capability
// needs are NULL if the vendor never claims it.
extern struct hr_gpu_driver {
    HR_CUDA_FUNCTIONS(HR_CUDA_DECLARE)
    HR_CUDA_NEWER_FUNCTIONS(HR_CUDA_DECLARE)
    const struct hr_gpu_vendor *vendor;
    int major;              // of the newest CUDA or HIP that it supports
    unsigned forks_at_load; // a child of the process that loaded it may not use it
} hr_gpu;

bool hr_gpu_has_green_contexts(void);

// Whether the error leaves the context unusable for good.
bool hr_gpu_is_sticky(cu_result result);

// Fails with "<what>: <the driver's text> (<its name for the code>, <the code>)". A sticky error
// is HR_ERROR_DEVICE_LOST. `what` may be the name of one of the functions above, with its "cu".
hr_status hr_gpu_fail(cu_result result, const char *what);

#endif
