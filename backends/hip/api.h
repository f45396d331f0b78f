// The part of hip_runtime_api.h that we use, declared here so that building needs no ROCm.
// tests/hip/test_declarations.c holds each line to the real header. HIP's handles are opaque too,
// so they go by the names of driver.h, and so do the constants that have CUDA's values.
#ifndef HR_HIP_API_H
#define HR_HIP_API_H

#include "../gpu/driver.h"

typedef struct hip_launch {
    uint32_t threads[3];
    void **extra, *function;
    uint32_t blocks[3];
    void **arguments;
    unsigned shared_bytes;
} hip_launch;

typedef struct hip_properties {
    _Alignas(size_t) char before[1160];
    char architecture[256], after[56];
} hip_properties;

// X(name, value). Ours is the name with HR_ before it.
#define HR_HIP_CONSTANTS(X) \
    X(hipErrorInvalidConfiguration, 9) \
    X(hipErrorInsufficientDriver, 35) \
    X(hipErrorStreamCaptureIsolation, 905) \
    X(hipDeviceAttributeCanUseStreamWaitValue, 10013) \
    X(hipHostMallocCoherent, 0x40000000) \
    X(hipStreamWaitValueEq, 1)

// X(CUDA's, HIP's, its value). Any other attribute is taken to be 0. That goes for virtual memory
// too: some releases never give its pages back, deadlock in mapping, or lose writes to new pages.
#define HR_HIP_ATTRIBUTES(X) \
    X(WARP_SIZE, WarpSize, 87) \
    X(MULTIPROCESSOR_COUNT, MultiprocessorCount, 63) \
    X(COMPUTE_CAPABILITY_MAJOR, ComputeCapabilityMajor, 23) \
    X(COMPUTE_CAPABILITY_MINOR, ComputeCapabilityMinor, 61) \
    X(STREAM_PRIORITIES_SUPPORTED, StreamPrioritiesSupported, 78)

// X(CUDA's name, HIP's) for the functions that take and do the same.
#define HR_HIP_COUNTERPARTS(X) \
    X(Init, Init) \
    X(DriverGetVersion, RuntimeGetVersion) \
    X(DeviceGetCount, GetDeviceCount) \
    X(DeviceGet, DeviceGet) \
    X(DeviceGetName, DeviceGetName) \
    X(DeviceGetPCIBusId, DeviceGetPCIBusId) \
    X(DeviceTotalMem, DeviceTotalMem) \
    X(DeviceCanAccessPeer, DeviceCanAccessPeer) \
    X(ThreadExchangeStreamCaptureMode, ThreadExchangeStreamCaptureMode) \
    X(MemGetInfo, MemGetInfo) \
    X(MemAlloc, Malloc) \
    X(MemFree, Free) \
    X(MemFreeHost, HostFree) \
    X(MemHostUnregister, HostUnregister) \
    X(MemHostGetDevicePointer, HostGetDevicePointer) \
    X(MemcpyHtoDAsync, MemcpyHtoDAsync) \
    X(MemcpyDtoHAsync, MemcpyDtoHAsync) \
    X(MemcpyDtoDAsync, MemcpyDtoDAsync) \
    X(MemsetD8Async, MemsetD8Async) \
    X(StreamCreateWithPriority, StreamCreateWithPriority) \
    X(StreamDestroy, StreamDestroy) \
    X(StreamAddCallback, StreamAddCallback) \
    X(StreamBeginCapture, StreamBeginCapture) \
    X(GraphCreate, GraphCreate) \
    X(GraphDestroy, GraphDestroy) \
    X(GraphAddChildGraphNode, GraphAddChildGraphNode) \
    X(GraphInstantiateWithFlags, GraphInstantiateWithFlags) \
    X(GraphExecChildGraphNodeSetParams, GraphExecChildGraphNodeSetParams) \
    X(GraphExecDestroy, GraphExecDestroy) \
    X(GraphLaunch, GraphLaunch) \
    X(EventDestroy, EventDestroy) \
    X(EventRecord, EventRecord) \
    X(EventElapsedTime, EventElapsedTime) \
    X(EventCreate, EventCreateWithFlags) \
    X(ModuleUnload, ModuleUnload)

// X(name, result, parameters) is the symbol hip<name>. These are called by adapters.
#define HR_HIP_FUNCTIONS(X) \
    X(GetErrorName, const char *, (cu_result)) \
    X(GetErrorString, const char *, (cu_result)) \
    X(GetLastError, cu_result, (void)) \
    X(GetDevice, cu_result, (int *)) \
    X(SetDevice, cu_result, (int)) \
    X(GetDevicePropertiesR0600, cu_result, (hip_properties *, int)) \
    X(DeviceGetAttribute, cu_result, (int *, unsigned, int)) \
    X(DeviceEnablePeerAccess, cu_result, (int, unsigned)) \
    X(HostMalloc, cu_result, (void **, size_t, unsigned)) \
    X(HostRegister, cu_result, (void *, size_t, unsigned)) \
    X(PointerGetAttribute, cu_result, (void *, unsigned, cu_address)) \
    X(MemcpyPeerAsync, cu_result, (void *, int, const void *, int, size_t, cu_stream)) \
    X(MemsetD32Async, cu_result, (cu_address, int, size_t, cu_stream)) \
    X(StreamGetDevice, cu_result, (cu_stream, int *)) \
    X(StreamQuery, cu_result, (cu_stream)) \
    X(StreamIsCapturing, cu_result, (cu_stream, unsigned *)) \
    X(StreamEndCapture, cu_result, (cu_stream, cu_graph *)) \
    X(StreamWaitEvent, cu_result, (cu_stream, cu_event, unsigned)) \
    X(StreamWaitValue32, cu_result, (cu_stream, cu_address, uint32_t, unsigned, uint32_t)) \
    X(StreamWriteValue32, cu_result, (cu_stream, cu_address, uint32_t, unsigned)) \
    X(ExtStreamCreateWithCUMask, cu_result, (cu_stream *, uint32_t, const uint32_t *)) \
    X(EventQuery, cu_result, (cu_event)) \
    X(GraphAddKernelNode, cu_result, \
      (cu_node *, cu_graph, const cu_node *, size_t, const hip_launch *)) \
    X(GraphExecKernelNodeSetParams, cu_result, (cu_exec, cu_node, const hip_launch *)) \
    X(ModuleLoadData, cu_result, (cu_module *, const void *)) \
    X(ModuleGetFunction, cu_result, (cu_function *, cu_module, const char *)) \
    X(ModuleGetGlobal, cu_result, (cu_address *, size_t *, cu_module, const char *)) \
    X(ModuleLaunchKernel, cu_result, \
      (cu_function, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, \
       cu_stream, void **, void **))

// Those of hiprtc.h that NVRTC lacks.
#define HR_HIPRTC_FUNCTIONS(X) \
    X(GetCodeSize, unsigned, (rtc_program, size_t *)) \
    X(GetCode, unsigned, (rtc_program, char *))

enum { HR_HIP_CONSTANTS(HR_CUDA_ENUMERATE) };

#endif
