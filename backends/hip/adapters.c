// Where HIP takes other arguments than CUDA, or does something else by the same name.
#include "adapters.h"

#include "../gpu/image.h"
#include "base/clock.h"
#include "base/library.h"
#include "base/thread.h"

struct hr_hip hr_hip;

// ---- Errors ----

// A failure stays with the thread, and PyTorch takes it for that of its own next launch. So each is
// cleared: by the adapter if it is an answer that we expect, and otherwise as it is described.
static cu_result cleared(cu_result result) {
    if (result != HR_CUDA_SUCCESS && result != HR_CUDA_ERROR_NOT_READY) hr_hip.GetLastError();
    return result;
}

static cu_result get_error_name(cu_result result, const char **out_name) {
    *out_name = hr_hip.GetErrorName(cleared(result));
    return HR_CUDA_SUCCESS;
}

static cu_result get_error_string(cu_result result, const char **out_text) {
    bool is_stream = result == HR_CUDA_ERROR_CONTEXT_IS_DESTROYED;
    *out_text = is_stream ? "there is no such stream" : hr_hip.GetErrorString(result);
    return HR_CUDA_SUCCESS;
}

// ---- Devices ----
// HIP's own contexts are no use: popping one does not restore the device, and enabling peer access
// to one does nothing. So a context here is a device's number, plus one.

static cu_context context_of(int device) { return hr_pointer_of((hr_address)device + 1); }
static int device_of(cu_context context) { return (int)hr_address_of(context) - 1; }

static cu_result retain_context(cu_context *out_context, int device) {
    *out_context = context_of(device);
    return HR_CUDA_SUCCESS;
}

static cu_result release_context(int device) {
    (void)device;
    return HR_CUDA_SUCCESS;
}

static cu_result get_context(cu_context *out_context) {
    int device = 0;
    cu_result result = hr_hip.GetDevice(&device);
    *out_context = context_of(device);
    return result;
}

static cu_result set_context(cu_context context) { return hr_hip.SetDevice(device_of(context)); }

void hr_hip_restore_context(cu_context previous) { set_context(previous); }

static cu_result get_stream_context(cu_stream stream, cu_context *out_context) {
    int device = 0;
    cu_result result = hr_hip.StreamGetDevice(stream, &device);
    *out_context = context_of(device);
    return result;
}

static cu_result enable_peer_access(cu_context peer, unsigned flags) {
    return cleared(hr_hip.DeviceEnablePeerAccess(device_of(peer), flags));
}

static cu_result get_attribute(int *out_value, unsigned attribute, int device) {
    *out_value = 0;
#define ASK(cuda, hip, value) \
    if (attribute == HR_CU_DEVICE_ATTRIBUTE_##cuda) \
        return hr_hip.DeviceGetAttribute(out_value, value, device);
    HR_HIP_ATTRIBUTES(ASK)
    return HR_CUDA_SUCCESS;
}

// ---- Memory ----

// Semaphores and failure records are read and written while the stream is at work.
static cu_result allocate_host(void **out_pointer, size_t size, unsigned flags) {
    return hr_hip.HostMalloc(out_pointer, size, flags | HR_hipHostMallocCoherent);
}

static cu_result get_pointer_attribute(void *out_value, unsigned attribute, cu_address address) {
    return cleared(hr_hip.PointerGetAttribute(out_value, attribute, address));
}

static bool is_known(cu_address address) {
    return !get_pointer_attribute(&(int){0}, HR_CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, address);
}

// HIP may agree to pin memory twice, and unregistering it would then free its first owner's.
static cu_result register_host(void *pointer, size_t size, unsigned flags) {
    if (is_known(hr_address_of(pointer)) || is_known(hr_address_of(pointer) + size - 1))
        return HR_CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED;
    return cleared(hr_hip.HostRegister(pointer, size, flags));
}

static cu_result copy_peer(cu_address target, cu_context to, cu_address source, cu_context from,
                           size_t size, cu_stream stream) {
    return hr_hip.MemcpyPeerAsync(hr_pointer_of(target), device_of(to), hr_pointer_of(source),
                                  device_of(from), size, stream);
}

static cu_result fill_words(cu_address target, unsigned value, size_t count, cu_stream stream) {
    return hr_hip.MemsetD32Async(target, (int)value, count, stream);
}

// ---- Streams and events ----

static cu_result query_stream(cu_stream stream) { return cleared(hr_hip.StreamQuery(stream)); }

static cu_result get_capture_status(cu_stream stream, unsigned *out_status) {
    return cleared(hr_hip.StreamIsCapturing(stream, out_status));
}

static cu_result end_capture(cu_stream stream, cu_graph *out_graph) {
    return cleared(hr_hip.StreamEndCapture(stream, out_graph));
}

// HIP refuses an event whose stream has since begun to capture. The core then waits on the host.
static cu_result wait_for_event(cu_stream stream, cu_event event, unsigned flags) {
    cu_result result = cleared(hr_hip.StreamWaitEvent(stream, event, flags));
    return result == HR_hipErrorStreamCaptureIsolation ? HR_CUDA_ERROR_NOT_SUPPORTED : result;
}

// While a thread is in hipStreamSynchronize, others can block on that stream.
static cu_result poll_stream(cu_stream stream) {
    for (uint64_t start = hr_now();; hr_sleep(hr_poll_gap(hr_now() - start))) {
        cu_result result = query_stream(stream);
        if (result != HR_CUDA_ERROR_NOT_READY) return result;
    }
}

static cu_result check_stream_values(void) {
    int device, can = 0;
    cu_result result = hr_hip.GetDevice(&device);
    if (result == HR_CUDA_SUCCESS)
        result =
            hr_hip.DeviceGetAttribute(&can, HR_hipDeviceAttributeCanUseStreamWaitValue, device);
    return result == HR_CUDA_SUCCESS && !can ? HR_CUDA_ERROR_NOT_SUPPORTED : result;
}

// HIP's "at least" is not cyclic, and would let the stream through when the count wraps. "Equal"
// will do, since a semaphore does not pass a value before the stream has passed its wait for that.
static cu_result wait_for_value(cu_stream stream, cu_address address, uint32_t value,
                                unsigned flags) {
    (void)flags;
    cu_result result = check_stream_values();
    if (result != HR_CUDA_SUCCESS) return result;
    return hr_hip.StreamWaitValue32(stream, address, value, HR_hipStreamWaitValueEq, UINT32_MAX);
}

static cu_result write_value(cu_stream stream, cu_address address, uint32_t value, unsigned flags) {
    cu_result result = check_stream_values();
    return result ? result : hr_hip.StreamWriteValue32(stream, address, value, flags);
}

static cu_result query_event(cu_event event) { return cleared(hr_hip.EventQuery(event)); }

// ---- Modules and launches ----

// HIP has no log. It reads a header's worth of whatever it is given.
// NOLINTNEXTLINE(readability-non-const-parameter): the type is CUDA's
static cu_result load_module(cu_module *out, const void *image, unsigned count, unsigned *options,
                             void **values) {
    (void)count, (void)options, (void)values;
    if (!hr_gpu_image_suits_hip(image)) return HR_CUDA_ERROR_INVALID_IMAGE;
    return hr_hip.ModuleLoadData(out, image);
}

static cu_result get_function(cu_function *out_function, cu_module module, const char *name) {
    return cleared(hr_hip.ModuleGetFunction(out_function, module, name));
}

static cu_result get_global(cu_address *out_address, size_t *out_size, cu_module module,
                            const char *name) {
    return cleared(hr_hip.ModuleGetGlobal(out_address, out_size, module, name));
}

// All of a GPU's shared memory is there without asking, and hipFuncSetAttribute knows no modules.
static cu_result allow_shared_memory(cu_function function, unsigned attribute, int value) {
    (void)function, (void)attribute, (void)value;
    return HR_CUDA_SUCCESS;
}

// The hardware counts threads, and not blocks, in 32 bits. Not every release checks that.
static bool fits(const unsigned blocks[3], const unsigned threads[3]) {
    for (int i = 0; i < 3; i++) {
        if ((uint64_t)blocks[i] * threads[i] > UINT32_MAX) return false;
    }
    return true;
}

static cu_result as_invalid(cu_result result) {
    return result == HR_hipErrorInvalidConfiguration ? HR_CUDA_ERROR_INVALID_VALUE : result;
}

static cu_result launch(cu_function function, unsigned x, unsigned y, unsigned z, unsigned width,
                        unsigned height, unsigned depth, unsigned shared_bytes, cu_stream stream,
                        void **arguments, void **extra) {
    if (!fits((unsigned[]){x, y, z}, (unsigned[]){width, height, depth}))
        return HR_CUDA_ERROR_INVALID_VALUE;
    return as_invalid(hr_hip.ModuleLaunchKernel(function, x, y, z, width, height, depth,
                                                shared_bytes, stream, arguments, extra));
}

static hip_launch convert(const cu_launch *launch) {
    hip_launch converted = {.function = launch->function,
                            .arguments = launch->arguments,
                            .shared_bytes = launch->shared_bytes};
    memcpy(converted.blocks, launch->blocks, sizeof converted.blocks);
    memcpy(converted.threads, launch->threads, sizeof converted.threads);
    return converted;
}

static cu_result add_kernel_node(cu_node *out_node, cu_graph graph, const cu_node *after,
                                 size_t count, const cu_launch *launch) {
    if (!fits(launch->blocks, launch->threads)) return HR_CUDA_ERROR_INVALID_VALUE;
    const hip_launch converted = convert(launch);
    return as_invalid(hr_hip.GraphAddKernelNode(out_node, graph, after, count, &converted));
}

static cu_result change_kernel_node(cu_exec exec, cu_node node, const cu_launch *launch) {
    if (!fits(launch->blocks, launch->threads)) return HR_CUDA_ERROR_INVALID_VALUE;
    const hip_launch converted = convert(launch);
    return as_invalid(hr_hip.GraphExecKernelNodeSetParams(exec, node, &converted));
}

// ---- The table ----

// X(CUDA's name, the adapter, the name in messages)
#define ADAPTERS(X) \
    X(GetErrorName, get_error_name, GetErrorName) \
    X(GetErrorString, get_error_string, GetErrorString) \
    X(DevicePrimaryCtxRetain, retain_context, SetDevice) \
    X(DevicePrimaryCtxRelease, release_context, SetDevice) \
    X(CtxGetCurrent, get_context, GetDevice) \
    X(CtxPushCurrent, set_context, SetDevice) \
    X(CtxEnablePeerAccess, enable_peer_access, DeviceEnablePeerAccess) \
    X(StreamGetCtx, get_stream_context, StreamGetDevice) \
    X(DeviceGetAttribute, get_attribute, DeviceGetAttribute) \
    X(MemHostAlloc, allocate_host, HostMalloc) \
    X(MemHostRegister, register_host, HostRegister) \
    X(PointerGetAttribute, get_pointer_attribute, PointerGetAttribute) \
    X(MemcpyPeerAsync, copy_peer, MemcpyPeerAsync) \
    X(MemsetD32Async, fill_words, MemsetD32Async) \
    X(StreamQuery, query_stream, StreamQuery) \
    X(StreamIsCapturing, get_capture_status, StreamIsCapturing) \
    X(StreamEndCapture, end_capture, StreamEndCapture) \
    X(StreamWaitEvent, wait_for_event, StreamWaitEvent) \
    X(StreamSynchronize, poll_stream, StreamQuery) \
    X(StreamWaitValue32, wait_for_value, StreamWaitValue32) \
    X(StreamWriteValue32, write_value, StreamWriteValue32) \
    X(EventQuery, query_event, EventQuery) \
    X(ModuleLoadDataEx, load_module, ModuleLoadData) \
    X(ModuleGetFunction, get_function, ModuleGetFunction) \
    X(ModuleGetGlobal, get_global, ModuleGetGlobal) \
    X(FuncSetAttribute, allow_shared_memory, FuncSetAttribute) \
    X(LaunchKernel, launch, ModuleLaunchKernel) \
    X(GraphAddKernelNode, add_kernel_node, GraphAddKernelNode) \
    X(GraphExecKernelNodeSetParams, change_kernel_node, GraphExecKernelNodeSetParams)

const char *hr_hip_bind(void *library) {
#define COUNTERPART(cuda, hip) {"hip" #hip, &hr_gpu.cuda},
#define OWN(name, result, parameters) {"hip" #name, &hr_hip.name},
#define ADAPT(cuda, adapter, hip) hr_gpu.cuda = adapter;
    static const hr_library_symbol symbols[] = {HR_HIP_COUNTERPARTS(COUNTERPART)
                                                    HR_HIP_FUNCTIONS(OWN)};
    ADAPTERS(ADAPT)
    return hr_library_bind(library, symbols, HR_COUNT_OF(symbols));
}

const char *hr_hip_translate(const char *what) {
#define PAIR(cuda, hip) {"cu" #cuda, "hip" #hip},
#define ADAPTED_PAIR(cuda, adapter, hip) PAIR(cuda, hip)
    static const char *const names[][2] = {HR_HIP_COUNTERPARTS(PAIR) ADAPTERS(ADAPTED_PAIR)};
    for (size_t i = 0; i < HR_COUNT_OF(names); i++) {
        if (strcmp(what, names[i][0]) == 0) return names[i][1];
    }
    return what;
}
