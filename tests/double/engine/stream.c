// Streams, and the operations that only order them: host functions and memory values.
#include "engine.h"

#define GREATEST_PRIORITY (-5)

static void destroy_stream(void *dying) {
    stream *self = dying;
    self->is_destroyed = true;
    pthread_cond_broadcast(&self->changed);
}

stream *new_stream(context *owner, unsigned flags, int priority) {
    stream *self = new_object(sizeof *self, STREAM, owner, destroy_stream);
    self->flags = flags;
    self->priority = priority > 0 ? 0 : priority < GREATEST_PRIORITY ? GREATEST_PRIORITY : priority;
    self->room = STREAM_DEPTH;
    const unsigned queues = (unsigned)configured()->hardware_queues;
    if (queues) self->hardware_queue = &owner->hardware_queues[owner->streams_made++ % queues];
    pthread_cond_init(&self->changed, NULL);
    append(&streams, self);
    return self;
}

bool is_blocking(const stream *self) { return !(self->flags & CU_STREAM_NON_BLOCKING); }

static stream *per_thread_stream(context *owner) {
    static _Thread_local stream *own[DEVICES];
    stream **self = &own[owner->device];
    if (!*self || (*self)->is_destroyed) {
        *self = new_stream(owner, CU_STREAM_DEFAULT, 0);
        live[STREAM]--; // not the caller's to destroy
    }
    return *self;
}

CUresult find_stream(CUstream handle, stream **found) {
    if (handle && handle != CU_STREAM_LEGACY && handle != CU_STREAM_PER_THREAD) {
        *found = lookup(handle, STREAM);
        return check_found((object *)*found, handle, STREAM);
    }
    TRY(check_current());
    *found = handle == CU_STREAM_PER_THREAD ? per_thread_stream(current()) : current()->legacy;
    return CUDA_SUCCESS;
}

static CUresult create(CUstream *handle, unsigned flags, int priority) {
    REQUIRE(handle && flags <= CU_STREAM_NON_BLOCKING);
    *handle = new_stream(current(), flags, priority)->object.handle;
    return CUDA_SUCCESS;
}

CUresult cuStreamCreate(CUstream *phStream, unsigned Flags) {
    ENTER(CURRENT);
    return create(phStream, Flags, 0);
}

CUresult cuStreamCreateWithPriority(CUstream *phStream, unsigned flags, int priority) {
    ENTER(CURRENT);
    return create(phStream, flags, priority);
}

CUresult cuStreamDestroy(CUstream hStream) {
    ENTER(CURRENT);
    if (hStream == CU_STREAM_LEGACY || hStream == CU_STREAM_PER_THREAD)
        return REFUSE(INVALID_HANDLE, "a default stream cannot be destroyed");
    FIND(stream, self, hStream, STREAM);
    if (self->capture) return MISUSE(ILLEGAL_STATE, "the stream is still capturing");
    destroy_object(self);
    return CUDA_SUCCESS;
}

// ---- Questions ----

CUresult cuCtxGetStreamPriorityRange(int *leastPriority, int *greatestPriority) {
    ENTER(CURRENT);
    if (leastPriority) *leastPriority = 0;
    if (greatestPriority) *greatestPriority = GREATEST_PRIORITY;
    return CUDA_SUCCESS;
}

CUresult cuStreamGetPriority(CUstream hStream, int *priority) {
    ENTER(CURRENT);
    FIND_STREAM(self, hStream);
    *priority = self->priority;
    return CUDA_SUCCESS;
}

CUresult cuStreamGetFlags(CUstream hStream, unsigned *flags) {
    ENTER(CURRENT);
    FIND_STREAM(self, hStream);
    *flags = self->flags;
    return CUDA_SUCCESS;
}

CUresult cuStreamGetId(CUstream hStream, unsigned long long *streamId) {
    ENTER(DRIVER);
    FIND_STREAM(self, hStream);
    *streamId = (uintptr_t)self->object.handle;
    return CUDA_SUCCESS;
}

CUresult cuStreamGetDevice(CUstream hStream, CUdevice *device) {
    ENTER(DRIVER);
    FIND_STREAM(self, hStream);
    *device = self->object.context->device;
    return CUDA_SUCCESS;
}

CUresult cuStreamGetCtx(CUstream hStream, CUcontext *pctx) {
    ENTER(DRIVER);
    FIND_STREAM(self, hStream);
    if (self->green) return MISUSE(NOT_SUPPORTED, "the double lacks converted green contexts");
    *pctx = (CUcontext)self->object.context;
    return CUDA_SUCCESS;
}

CUresult cuStreamGetCtx_v2(CUstream hStream, CUcontext *pCtx, CUgreenCtx *pGreenCtx) {
    ENTER(DRIVER);
    FIND_STREAM(self, hStream);
    *pCtx = (CUcontext)self->object.context;
    *pGreenCtx = self->green;
    return CUDA_SUCCESS;
}

// The legacy stream has finished when the blocking streams have too.
static CUresult finish(CUstream handle, CUresult (*reach)(point)) {
    FIND_STREAM(self, handle);
    TRY(check_not_capturing(self));
    TRY(check_legacy_use(self));
    TRY(check_unsafe_call());
    if (self != self->object.context->legacy) return reach(tail(self));
    EACH (stream, each, streams)
        if (each->object.context == self->object.context && is_blocking(each))
            TRY(reach(tail(each)));
    return CUDA_SUCCESS;
}

CUresult cuStreamQuery(CUstream hStream) {
    ENTER(CURRENT);
    return finish(hStream, query);
}

CUresult cuStreamSynchronize(CUstream hStream) {
    ENTER(CURRENT);
    return finish(hStream, await);
}

// ---- Host functions ----

CUresult cuLaunchHostFunc(CUstream hStream, CUhostFn fn, void *userData) {
    ENTER(CURRENT);
    REQUIRE(fn);
    return submit_to(hStream,
                     (operation){.action = HOST, .host_function = fn, .user_data = userData});
}

CUresult cuStreamAddCallback(CUstream hStream, CUstreamCallback callback, void *userData,
                             unsigned flags) {
    ENTER(CURRENT);
    REQUIRE(callback && flags == 0);
    FIND_STREAM(self, hStream);
    TRY(check_not_capturing(self));
    return submit_to(hStream,
                     (operation){.action = HOST, .callback = callback, .user_data = userData});
}

// ---- Memory values ----

static CUresult submit_value(CUstream handle, action act, CUdeviceptr address, uint64_t value,
                             unsigned width, unsigned flags) {
    if (!configured()->stream_values) return REFUSE(NOT_SUPPORTED, "no stream memory operations");
    REQUIRE(address % width == 0);
    REQUIRE(flags <= (act == WAIT_VALUE ? CU_STREAM_WAIT_VALUE_NOR
                                        : CU_STREAM_WRITE_VALUE_NO_MEMORY_BARRIER));
    return submit_to(handle, (operation){.action = act,
                                         .to.address = address,
                                         .size = width,
                                         .value = value,
                                         .width = width,
                                         .flags = flags});
}

#define VALUE_ENTRY(name, act, type) \
    CUresult name(CUstream handle, CUdeviceptr addr, type value, unsigned flags) { \
        ENTER(DRIVER); \
        return submit_value(handle, act, addr, value, sizeof value, flags); \
    }

VALUE_ENTRY(cuStreamWaitValue32, WAIT_VALUE, cuuint32_t)
VALUE_ENTRY(cuStreamWaitValue64, WAIT_VALUE, cuuint64_t)
VALUE_ENTRY(cuStreamWriteValue32, WRITE_VALUE, cuuint32_t)
VALUE_ENTRY(cuStreamWriteValue64, WRITE_VALUE, cuuint64_t)
