// Stream capture, and the calls that it forbids.
#include "engine.h"

struct capture {
    uint64_t id;
    graph *graph;
    stream *origin;
    CUstreamCaptureMode mode;
    pthread_t thread;
    bool is_invalid;
};

static list captures;
static _Thread_local CUstreamCaptureMode thread_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;

#define INVALIDATE(self, code, ...) ((self)->is_invalid = true, REFUSE(code, __VA_ARGS__))

static CUresult check_valid(const capture *self) {
    return self->is_invalid
               ? REFUSE(STREAM_CAPTURE_INVALIDATED, "an earlier call spoilt the capture")
               : CUDA_SUCCESS;
}

static capture *capture_of(const event *recorded) {
    EACH (capture, each, captures)
        if (each->id == recorded->capture_id) return each;
    return NULL;
}

// ---- What is forbidden ----

CUresult check_unsafe_call(void) {
    CUresult result = CUDA_SUCCESS;
    if (thread_mode == CU_STREAM_CAPTURE_MODE_RELAXED) return result;
    EACH (capture, each, captures) {
        const bool forbids =
            pthread_equal(each->thread, pthread_self())
                ? each->mode != CU_STREAM_CAPTURE_MODE_RELAXED
                : each->mode == CU_STREAM_CAPTURE_MODE_GLOBAL && thread_mode == each->mode;
        if (forbids)
            result = INVALIDATE(each, STREAM_CAPTURE_UNSUPPORTED, "unsafe during a capture");
    }
    return result;
}

CUresult check_not_capturing(stream *self) {
    if (!self->capture) return CUDA_SUCCESS;
    return INVALIDATE(self->capture, STREAM_CAPTURE_UNSUPPORTED, "a stream is capturing");
}

static capture *blocking_capture(const stream *legacy) {
    if (!captures.count || legacy != legacy->object.context->legacy) return NULL;
    EACH (stream, each, streams)
        if (each->capture && is_blocking(each) && each->object.context == legacy->object.context)
            return each->capture;
    return NULL;
}

CUresult check_legacy_use(const stream *self) {
    capture *spoilt = blocking_capture(self);
    if (!spoilt) return CUDA_SUCCESS;
    return INVALIDATE(spoilt, STREAM_CAPTURE_IMPLICIT, "the legacy stream would follow a capture");
}

CUresult check_not_captured(const event *self) {
    if (!self->capture_id) return CUDA_SUCCESS;
    capture *spoilt = capture_of(self);
    if (spoilt) spoilt->is_invalid = true;
    return REFUSE(CAPTURED_EVENT, "the event was last recorded in a capture");
}

// ---- Capturing ----

static void merge(list *into, const list *from) {
    EACH (void, handle, *from)
        if (!contains(into, handle)) append(into, handle);
}

CUresult capture_operation(stream *self, operation *work) {
    const node *added = add_node(self->capture->graph, &self->frontier, work);
    clear(&self->frontier);
    append(&self->frontier, added->object.handle);
    return check_valid(self->capture);
}

CUresult capture_record(stream *self, event *recorded) {
    TRY(check_valid(self->capture));
    recorded->capture_id = self->capture->id;
    clear(&recorded->frontier);
    merge(&recorded->frontier, &self->frontier);
    return CUDA_SUCCESS;
}

CUresult capture_wait(stream *self, const event *awaited) {
    if (!awaited->capture_id) {
        if (!awaited->at.stream) return check_valid(self->capture);
        return INVALIDATE(self->capture, STREAM_CAPTURE_ISOLATION,
                          "the event is from outside the capture");
    }
    capture *joined = capture_of(awaited);
    if (!joined) return REFUSE(INVALID_VALUE, "the event is from a capture that has ended");
    if (self == self->object.context->legacy)
        return INVALIDATE(joined, STREAM_CAPTURE_IMPLICIT, "the legacy stream cannot be captured");
    if (self->capture && self->capture != joined) {
        self->capture->is_invalid = true;
        return INVALIDATE(joined, STREAM_CAPTURE_MERGE, "the event is from another capture");
    }
    TRY(check_valid(joined));
    self->capture = joined;
    merge(&self->frontier, &awaited->frontier);
    return CUDA_SUCCESS;
}

CUresult cuStreamBeginCapture(CUstream hStream, CUstreamCaptureMode mode) {
    ENTER(DRIVER);
    FIND_STREAM(origin, hStream);
    REQUIRE(mode <= CU_STREAM_CAPTURE_MODE_RELAXED);
    if (origin == origin->object.context->legacy)
        return REFUSE(STREAM_CAPTURE_UNSUPPORTED, "the legacy stream cannot be captured");
    if (origin->capture) return REFUSE(ILLEGAL_STATE, "the stream is capturing already");
    static uint64_t last_id;
    capture *self = malloc(sizeof *self);
    *self = (capture){++last_id, new_graph(), origin, mode, pthread_self(), false};
    self->graph->is_capturing = true;
    append(&captures, origin->capture = self);
    return CUDA_SUCCESS;
}

// Every node must be in the origin's frontier, or have another node after it.
static CUresult check_joined(const capture *self) {
    bool *is_followed = calloc(self->graph->nodes.count + 1, sizeof(bool));
    EACH (void, handle, self->origin->frontier) is_followed[index_of_node(handle)] = true;
    EACH (node, each, self->graph->nodes)
        EACH (void, handle, each->dependencies) is_followed[index_of_node(handle)] = true;
    const bool is_joined = !memchr(is_followed, false, self->graph->nodes.count);
    free(is_followed);
    return is_joined ? CUDA_SUCCESS : REFUSE(STREAM_CAPTURE_UNJOINED, "a fork was not joined");
}

CUresult cuStreamEndCapture(CUstream hStream, CUgraph *phGraph) {
    ENTER(DRIVER);
    FIND_STREAM(origin, hStream);
    REQUIRE(phGraph);
    *phGraph = NULL;
    capture *self = origin->capture;
    if (!self) return REFUSE(ILLEGAL_STATE, "the stream is not capturing");
    if (self->origin != origin)
        return INVALIDATE(self, STREAM_CAPTURE_UNMATCHED, "the capture began on another stream");
    if (self->mode != CU_STREAM_CAPTURE_MODE_RELAXED &&
        !pthread_equal(self->thread, pthread_self()))
        return INVALIDATE(self, STREAM_CAPTURE_WRONG_THREAD, "the capture began on another thread");

    const CUresult result = self->is_invalid ? check_valid(self) : check_joined(self);
    EACH (stream, each, streams) {
        if (each->capture != self) continue;
        each->capture = NULL;
        clear(&each->frontier);
    }
    self->graph->is_capturing = false;
    if (result)
        destroy_object(self->graph);
    else
        *phGraph = self->graph->object.handle;
    remove_item(&captures, self);
    free(self);
    return result;
}

// ---- Questions ----

static CUresult status_of(const stream *self, CUstreamCaptureStatus *status) {
    REQUIRE(status);
    if (blocking_capture(self)) return CUDA_ERROR_STREAM_CAPTURE_IMPLICIT;
    *status = !self->capture              ? CU_STREAM_CAPTURE_STATUS_NONE
              : self->capture->is_invalid ? CU_STREAM_CAPTURE_STATUS_INVALIDATED
                                          : CU_STREAM_CAPTURE_STATUS_ACTIVE;
    return CUDA_SUCCESS;
}

CUresult cuStreamIsCapturing(CUstream hStream, CUstreamCaptureStatus *captureStatus) {
    ENTER(DRIVER);
    FIND_STREAM(self, hStream);
    return status_of(self, captureStatus);
}

CUresult cuStreamGetCaptureInfo(CUstream hStream, CUstreamCaptureStatus *captureStatus_out,
                                cuuint64_t *id_out, CUgraph *graph_out,
                                const CUgraphNode **dependencies_out,
                                const CUgraphEdgeData **edgeData_out, size_t *numDependencies_out) {
    ENTER(DRIVER);
    FIND_STREAM(self, hStream);
    if (edgeData_out) return MISUSE(NOT_SUPPORTED, "the double lacks edge data");
    TRY(status_of(self, captureStatus_out));
    if (*captureStatus_out != CU_STREAM_CAPTURE_STATUS_ACTIVE) return CUDA_SUCCESS;
    if (id_out) *id_out = self->capture->id;
    if (graph_out) *graph_out = self->capture->graph->object.handle;
    if (dependencies_out) *dependencies_out = (const CUgraphNode *)self->frontier.items;
    if (numDependencies_out) *numDependencies_out = self->frontier.count;
    return CUDA_SUCCESS;
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *mode) {
    ENTER(DRIVER);
    REQUIRE(mode && *mode <= CU_STREAM_CAPTURE_MODE_RELAXED);
    const CUstreamCaptureMode before = thread_mode;
    thread_mode = *mode;
    *mode = before;
    return CUDA_SUCCESS;
}
