// Streams, their callbacks and captures, and events.
#include "runtime.h"

ENTRY(hipStreamCreateWithPriority,
      cuStreamCreateWithPriority((CUstream *)made, flags, priority < -1 ? -1 : priority),
      hipStream_t *made, unsigned flags, int priority)
ENTRY(hipStreamDestroy, cuStreamDestroy(use(on)), hipStream_t on)
ENTRY(hipStreamGetDevice,
      on && !lookup(on, STREAM) ? REFUSE(CONTEXT_IS_DESTROYED, "%p is no stream", (void *)on)
                                : cuStreamGetDevice((CUstream)on, device),
      hipStream_t on, hipDevice_t *device)
ENTRY(hipStreamQuery, cuStreamQuery(use(on)), hipStream_t on)

static list synchronizing;
static pthread_cond_t synchronized = PTHREAD_COND_INITIALIZER;

CUstream use(hipStream_t handle) {
    while (contains(&synchronizing, handle)) pthread_cond_wait(&synchronized, &lock);
    return (CUstream)handle;
}

hipError_t hipStreamSynchronize(hipStream_t on) {
    ENTER_HIP();
    CUstream handle = use(on);
    append(&synchronizing, on);
    const CUresult result = cuStreamSynchronize(handle);
    remove_item(&synchronizing, on);
    pthread_cond_broadcast(&synchronized);
    return finish(result);
}

// ---- Masks of compute units ----

enum { DIES = 8, FIRST_RDNA = 1000 };

typedef struct mask {
    CUstream stream;
    uint64_t units;
} mask;

static list masks;

static CUresult check_mask(uint64_t units) {
    unsigned dies = 0;
    for (uint64_t rest = units; rest; rest >>= DIES) dies |= (unsigned char)rest;
    if (configured()->architecture >= FIRST_RDNA) {
        if ((units ^ units >> 1) & 0x5555555555555555)
            return MISUSE(INVALID_VALUE,
                          "the mask divides a pair of units, so the stream may hang");
    } else if (dies != (1U << DIES) - 1) {
        return MISUSE(INVALID_VALUE, "the mask leaves a die with no unit");
    }
    return CUDA_SUCCESS;
}

// The stream is a blocking one, of normal priority.
hipError_t hipExtStreamCreateWithCUMask(hipStream_t *made, uint32_t words, const uint32_t *bits) {
    ENTER_HIP();
    if (!words || words > 2) return finish(MISUSE(INVALID_VALUE, "the double has up to 64 units"));
    const uint64_t units = bits[0] | (words > 1 ? (uint64_t)bits[1] << 32 : 0);
    CHECK(check_mask(units));
    CHECK(cuStreamCreate((CUstream *)made, CU_STREAM_DEFAULT));
    mask *added = malloc(sizeof *added);
    *added = (mask){(CUstream)*made, units};
    append(&masks, added);
    return hipSuccess;
}

uint64_t hip_double_latest_mask(void) {
    uint64_t units = UINT64_MAX;
    pthread_mutex_lock(&lock);
    EACH (mask, each, masks)
        if (each->stream == latest_launch_stream) units = each->units;
    pthread_mutex_unlock(&lock);
    return units;
}

// ---- Callbacks ----

typedef struct callback {
    hipStreamCallback_t function;
    void *user;
} callback;

// Those of all devices take turns, and none hears of a failure.
static void call_back(CUstream on, CUresult status, void *argument) {
    static pthread_mutex_t turn = PTHREAD_MUTEX_INITIALIZER;
    (void)status;
    const callback called = *(callback *)argument;
    free(argument);
    pthread_mutex_lock(&turn);
    called.function((hipStream_t)on, hipSuccess, called.user);
    pthread_mutex_unlock(&turn);
}

hipError_t hipStreamAddCallback(hipStream_t on, hipStreamCallback_t called, void *user,
                                unsigned flags) {
    ENTER_HIP();
    callback *added = malloc(sizeof *added);
    *added = (callback){called, user};
    const CUresult result = cuStreamAddCallback(use(on), call_back, added, flags);
    if (result) free(added);
    return finish(result);
}

// ---- Memory values ----

static CUresult submit_value(hipStream_t on, action act, void *pointer, uint32_t value,
                             unsigned flags) {
    if (!has_asked_about_values || !configured()->stream_values)
        return MISUSE(NOT_SUPPORTED, "no attribute has said that the device can do this");
    if (!is_coherent(pointer)) return MISUSE(INVALID_VALUE, "the value's memory is not coherent");
    return submit_to(use(on), (operation){.action = act,
                                          .to.address = (CUdeviceptr)pointer,
                                          .size = sizeof value,
                                          .value = value,
                                          .width = sizeof value,
                                          .flags = flags});
}

hipError_t hipStreamWaitValue32(hipStream_t on, void *pointer, uint32_t value, unsigned flags,
                                uint32_t compared) {
    ENTER_HIP();
    if (compared != UINT32_MAX || flags > hipStreamWaitValueEq)
        return finish(
            MISUSE(NOT_SUPPORTED, "the double lacks mask %#x or flags %u", compared, flags));
    return finish(submit_value(on, WAIT_VALUE, pointer, value,
                               flags ? CU_STREAM_WAIT_VALUE_EQ : WAIT_VALUE_AT_LEAST));
}

ENTRY(hipStreamWriteValue32, submit_value(on, WRITE_VALUE, pointer, value, flags), hipStream_t on,
      void *pointer, uint32_t value, unsigned flags)

// ---- Capture ----

static list global_captures; // their streams

bool is_capturing(CUstream handle) {
    const stream *self = lookup(handle, STREAM);
    return self && self->capture;
}

hipError_t hipStreamBeginCapture(hipStream_t on, hipStreamCaptureMode mode) {
    ENTER_HIP();
    CHECK(cuStreamBeginCapture(use(on), (CUstreamCaptureMode)mode));
    if (mode == hipStreamCaptureModeGlobal) append(&global_captures, on);
    return hipSuccess;
}

hipError_t hipStreamEndCapture(hipStream_t on, hipGraph_t *made) {
    ENTER_HIP();
    remove_item(&global_captures, on);
    return finish(cuStreamEndCapture(use(on), (CUgraph *)made));
}

ENTRY(hipStreamIsCapturing, cuStreamIsCapturing((CUstream)on, (CUstreamCaptureStatus *)status),
      hipStream_t on, hipStreamCaptureStatus *status)
ENTRY(hipThreadExchangeStreamCaptureMode,
      cuThreadExchangeStreamCaptureMode((CUstreamCaptureMode *)mode), hipStreamCaptureMode *mode)

// ---- Events ----

ENTRY(hipEventCreateWithFlags, cuEventCreate((CUevent *)made, flags), hipEvent_t *made,
      unsigned flags)
ENTRY(hipEventDestroy, cuEventDestroy((CUevent)handle), hipEvent_t handle)
ENTRY(hipEventRecord, cuEventRecord((CUevent)handle, use(on)), hipEvent_t handle, hipStream_t on)
ENTRY(hipEventElapsedTime, cuEventElapsedTime(milliseconds, (CUevent)from, (CUevent)to),
      float *milliseconds, hipEvent_t from, hipEvent_t to)

// HIP takes an event for a captured one if its stream has begun to capture since the record.
static stream *capturing_stream_of(hipEvent_t handle) {
    const event *self = lookup(handle, EVENT);
    EACH (stream, each, streams)
        if (self && !self->capture_id && each == self->at.stream && each->capture) return each;
    return NULL;
}

ENTRY(hipStreamWaitEvent,
      capturing_stream_of(handle) ? REFUSE(STREAM_CAPTURE_ISOLATION, "its stream is capturing")
                                  : cuStreamWaitEvent(use(on), (CUevent)handle, flags),
      hipStream_t on, hipEvent_t handle, unsigned flags)

// Each refusal spoils the captures that it is for.
hipError_t hipEventQuery(hipEvent_t handle) {
    ENTER_HIP();
    stream *own = capturing_stream_of(handle);
    if (own && check_not_capturing(own)) return finish(CUDA_ERROR_CAPTURED_EVENT);
    CUresult refusal = CUDA_SUCCESS;
    EACH (void, each, global_captures) refusal = check_not_capturing(lookup(each, STREAM));
    return finish(refusal ? refusal : cuEventQuery((CUevent)handle));
}
