// Primary contexts, and each thread's stack of current ones.
#include "engine.h"

context contexts[DEVICES] = {{.device = 0, .host_functions = PTHREAD_MUTEX_INITIALIZER},
                             {.device = 1, .host_functions = PTHREAD_MUTEX_INITIALIZER}};

#define MAX_DEPTH 16
static _Thread_local context *stack[MAX_DEPTH];
static _Thread_local int depth;

context *current(void) { return depth ? stack[depth - 1] : NULL; }

static CUresult check_usable(const context *self) {
    if (!self) return REFUSE(INVALID_CONTEXT, "no context is current");
    if (!self->references) return REFUSE(CONTEXT_IS_DESTROYED, "the context has been released");
    return self->failure;
}

CUresult check_current(void) { return check_usable(current()); }

static CUresult identify(CUcontext handle, context **found) {
    *found = (context *)handle;
    if (*found == &contexts[0] || *found == &contexts[1]) return CUDA_SUCCESS;
    if (!handle) return REFUSE(INVALID_CONTEXT, "a null context");
    return MISUSE(INVALID_CONTEXT, "%p is no context", (void *)handle);
}

CUresult find_context(CUcontext handle, context **found) {
    TRY(identify(handle, found));
    return check_usable(*found);
}

void retain_context(context *self) {
    if (self->references++ == 0) {
        self->legacy = new_stream(self, CU_STREAM_DEFAULT, 0);
        live[STREAM]--; // not the caller's to destroy
    }
    live[CONTEXT]++;
}

void release_context(context *self) {
    if (self->references == 1) await_context(self);
    live[CONTEXT]--;
    if (--self->references) return;
    destroy_objects_of(self);
    contexts[0].reaches_peer = contexts[1].reaches_peer = false;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *pctx, CUdevice dev) {
    ENTER(DRIVER);
    TRY(check_device(dev));
    retain_context(&contexts[dev]);
    *pctx = (CUcontext)&contexts[dev];
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRelease(CUdevice dev) {
    ENTER(DRIVER);
    TRY(check_device(dev));
    context *self = &contexts[dev];
    if (!self->references)
        return MISUSE(INVALID_CONTEXT, "device %d is released more often than retained", dev);
    release_context(self);
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxGetState(CUdevice dev, unsigned *flags, int *active) {
    ENTER(DRIVER);
    TRY(check_device(dev));
    *flags = contexts[dev].flags;
    *active = contexts[dev].references > 0;
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxSetFlags(CUdevice dev, unsigned flags) {
    ENTER(DRIVER);
    TRY(check_device(dev));
    REQUIRE(flags <= CU_CTX_FLAGS_MASK);
    contexts[dev].flags = flags;
    return CUDA_SUCCESS;
}

static CUresult push(CUcontext handle, bool replaces) {
    context *self;
    TRY(identify(handle, &self));
    if (replaces && depth) depth--;
    if (depth == MAX_DEPTH) return MISUSE(INVALID_VALUE, "%d pushes with no pop", MAX_DEPTH);
    stack[depth++] = self;
    return CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent(CUcontext ctx) {
    ENTER(DRIVER);
    return push(ctx, false);
}

CUresult cuCtxSetCurrent(CUcontext ctx) {
    ENTER(DRIVER);
    if (ctx) return push(ctx, true);
    if (depth) depth--;
    return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent(CUcontext *pctx) {
    ENTER(DRIVER);
    if (!depth) return MISUSE(INVALID_CONTEXT, "there is no context to pop");
    if (pctx) *pctx = (CUcontext)current();
    depth--;
    return CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext *pctx) {
    ENTER(DRIVER);
    *pctx = (CUcontext)current();
    return CUDA_SUCCESS;
}

// In the calls that CUDA 13 added, a null context means the current one.
static CUresult device_of(CUcontext handle, CUdevice *device) {
    context *self;
    TRY(identify(handle ? handle : (CUcontext)current(), &self));
    *device = self->device;
    return CUDA_SUCCESS;
}

CUresult cuCtxGetDevice(CUdevice *device) {
    ENTER(DRIVER);
    return device_of(NULL, device);
}

CUresult cuCtxGetDevice_v2(CUdevice *device, CUcontext ctx) {
    ENTER(DRIVER);
    return device_of(ctx, device);
}

static CUresult synchronize(CUcontext handle) {
    context *self;
    TRY(find_context(handle ? handle : (CUcontext)current(), &self));
    EACH (stream, each, streams)
        if (each->object.context == self) TRY(check_not_capturing(each));
    return await_context(self);
}

CUresult cuCtxSynchronize(void) {
    ENTER(DRIVER | UNSAFE);
    return synchronize(NULL);
}

CUresult cuCtxSynchronize_v2(CUcontext ctx) {
    ENTER(DRIVER | UNSAFE);
    return synchronize(ctx);
}

static CUresult set_peer_access(CUcontext handle, bool enabled) {
    context *peer;
    TRY(find_context(handle, &peer));
    if (peer == current()) return REFUSE(INVALID_CONTEXT, "a context is not its own peer");
    if (!configured()->peers) return CUDA_ERROR_PEER_ACCESS_UNSUPPORTED;
    if (current()->reaches_peer == enabled)
        return enabled ? CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED
                       : CUDA_ERROR_PEER_ACCESS_NOT_ENABLED;
    current()->reaches_peer = enabled;
    return CUDA_SUCCESS;
}

CUresult cuCtxEnablePeerAccess(CUcontext peerContext, unsigned Flags) {
    ENTER(CURRENT);
    REQUIRE(Flags == 0);
    return set_peer_access(peerContext, true);
}

CUresult cuCtxDisablePeerAccess(CUcontext peerContext) {
    ENTER(CURRENT);
    return set_peer_access(peerContext, false);
}
