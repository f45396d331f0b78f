// The runtime as a whole, its errors, and its devices: MI300s, with few compute units.
#include "runtime.h"

#include <elf.h>

#pragma GCC diagnostic ignored "-Wdeprecated-declarations" // the functions for contexts

static void on_fault(stream *on, CUresult result) {
    if (!getenv("HIP_SKIP_ABORT_ON_GPU_ERROR")) {
        fprintf(stderr, "HIP double: %s trapped or faulted, which ends the process\n",
                current_call);
        abort();
    }
    fail_context(on->object.context, result);
}

const struct vendor vendor = {.name = "HIP",
                              .hardware_queues_variable = "GPU_MAX_HW_QUEUES",
                              .hardware_queues = 4,
                              .version = HIP_VERSION,
                              .architecture = 942,
                              .warp_size = 64,
                              .machine = EM_AMDGPU,
                              .on_fault = on_fault};

DEFINE_CONTROLS(hip_double)

CUresult start(void) {
    TRY(cuInit(0));
    for (int i = 0; i < configured()->devices; i++) {
        if (contexts[i].references) continue;
        retain_context(&contexts[i]);
        live[CONTEXT]--; // not the caller's to release
    }
    for (int i = 0; i < configured()->devices; i++) TRY(contexts[i].failure);
    return current() ? CUDA_SUCCESS : cuCtxSetCurrent((CUcontext)contexts);
}

ENTRY(hipInit, cuInit(flags), unsigned flags)

hipError_t hipRuntimeGetVersion(int *version) {
    ENTER_AS(finish, NOTHING);
    *version = configured()->version;
    return hipSuccess;
}

// ---- Errors ----

static _Thread_local hipError_t last_error;

hipError_t finish(CUresult result) {
    if (result && result != CUDA_ERROR_NOT_READY) last_error = (hipError_t)result;
    return (hipError_t)result;
}

hipError_t hipGetLastError(void) {
    const hipError_t found = last_error;
    last_error = hipSuccess;
    return found;
}

const char *hipGetErrorName(hipError_t error) {
#define NAMED(code) \
    case code: \
        return #code
    switch (error) {
        NAMED(hipErrorInvalidValue);
        NAMED(hipErrorOutOfMemory);
        NAMED(hipErrorNoDevice);
        NAMED(hipErrorInvalidImage);
        NAMED(hipErrorNoBinaryForGpu);
        NAMED(hipErrorInvalidHandle);
        NAMED(hipErrorIllegalAddress);
        NAMED(hipErrorLaunchFailure);
        NAMED(hipErrorNotSupported);
    default:
        return "hipErrorUnknown";
    }
}

const char *hipGetErrorString(hipError_t error) {
    return hipGetErrorName(error) + strlen("hipError");
}

// ---- The current device ----

static CUresult set_device(int device) {
    TRY(check_device(device));
    return cuCtxSetCurrent((CUcontext)&contexts[device]);
}

static CUresult give(int *result, int value) {
    REQUIRE(result);
    *result = value;
    return CUDA_SUCCESS;
}

static CUresult enable_peer_access(int peer, unsigned flags) {
    TRY(check_device(peer));
    return cuCtxEnablePeerAccess((CUcontext)&contexts[peer], flags);
}

ENTRY(hipSetDevice, set_device(device), int device)
ENTRY(hipGetDevice, give(device, current()->device), int *device)
ENTRY(hipDeviceEnablePeerAccess, enable_peer_access(peer, flags), int peer, unsigned flags)
ENTRY(hipDeviceSynchronize, cuCtxSynchronize(), void)

// Contexts only look like CUDA's: references count nothing, popping leaves the device as it is, and
// access to a peer is not enabled.
hipError_t hipDevicePrimaryCtxRetain(hipCtx_t *handle, hipDevice_t device) {
    ENTER_HIP();
    CHECK(check_device(device));
    *handle = (hipCtx_t)&contexts[device];
    return hipSuccess;
}

ENTRY(hipDevicePrimaryCtxRelease, check_device(device), hipDevice_t device)
ENTRY(hipCtxPushCurrent, cuCtxSetCurrent((CUcontext)handle), hipCtx_t handle)
ENTRY(hipCtxPopCurrent, cuCtxGetCurrent((CUcontext *)handle), hipCtx_t *handle)
ENTRY(hipCtxEnablePeerAccess, ((void)peer, (void)flags, CUDA_SUCCESS), hipCtx_t peer,
      unsigned flags)

// ---- Descriptions ----

bool has_asked_about_values;

static CUresult print(char *to, int size, int device, const char *text) {
    TRY(check_device(device));
    snprintf(to, (size_t)size, "%s", text);
    return CUDA_SUCCESS;
}

static CUresult give_about(int device, int *result, int value) {
    TRY(check_device(device));
    return give(result, value);
}

ENTRY(hipGetDeviceCount, give(count, configured()->devices), int *count)
ENTRY(hipDeviceGet, give_about(index, device, index), hipDevice_t *device, int index)
ENTRY(hipDeviceGetName, print(name, size, device, "HIP test double"), char *name, int size,
      hipDevice_t device)
ENTRY(hipDeviceGetPCIBusId, print(id, size, device, device ? "0000:2b:00.0" : "0000:2a:00.0"),
      char *id, int size, int device)
ENTRY(hipDeviceCanAccessPeer, give_about(peer, can, configured()->peers &&device != peer), int *can,
      int device, int peer)

hipError_t hipDeviceTotalMem(size_t *bytes, hipDevice_t device) {
    ENTER_HIP();
    CHECK(check_device(device));
    *bytes = configured()->memory;
    return hipSuccess;
}

hipError_t hipGetDeviceProperties(hipDeviceProp_t *properties, int device) {
    ENTER_HIP();
    CHECK(check_device(device));
    memset(properties, 0xfb, sizeof *properties);
    const int number = configured()->architecture;
    snprintf(properties->gcnArchName, sizeof properties->gcnArchName, "gfx%d%s", number,
             number < 1000 ? ":sramecc+:xnack-" : "");
    return hipSuccess;
}

static CUresult get_attribute(int *value, hipDeviceAttribute_t attribute) {
    switch (attribute) {
    case hipDeviceAttributeWarpSize:
        return give(value, (int)vendor.warp_size);
    case hipDeviceAttributeMultiprocessorCount:
        return give(value, configured()->multiprocessors);
    case hipDeviceAttributeComputeCapabilityMajor:
        return give(value, configured()->architecture / 100);
    case hipDeviceAttributeComputeCapabilityMinor:
        return give(value, configured()->architecture / 10 % 10);
    case hipDeviceAttributeStreamPrioritiesSupported:
    case hipDeviceAttributeVirtualMemoryManagementSupported:
        return give(value, 1);
    case hipDeviceAttributeCanUseStreamWaitValue:
        has_asked_about_values = true;
        return give(value, configured()->stream_values);
    default:
        return MISUSE(INVALID_VALUE, "the double lacks attribute %d; is that CUDA's?", attribute);
    }
}

hipError_t hipDeviceGetAttribute(int *value, hipDeviceAttribute_t attribute, int device) {
    ENTER_HIP();
    CHECK(check_device(device));
    return finish(get_attribute(value, attribute));
}
