// Green contexts, and the groups of multiprocessors that they are made from. They only keep
// accounts: a kernel runs on one core, whatever it was given.
#include "cuda_double.h"
#include "engine.h"

// What the double keeps in a resource's private bytes.
typedef struct origin {
    CUdevice device;
    unsigned split; // which call made it; 0 if it has not been through one
    unsigned first; // multiprocessor
} origin;

// Also a descriptor, which has no context.
typedef struct green {
    object object;
    CUdevice device;
    unsigned count;
    bool has[MAX_MULTIPROCESSORS];
} green;

static origin origin_of(const CUdevResource *resource) {
    origin found;
    memcpy(&found, resource->_internal_padding, sizeof found);
    return found;
}

static CUdevResource make_resource(origin from, unsigned count) {
    const int major = configured()->architecture / 10;
    CUdevResource made = {.type = CU_DEV_RESOURCE_TYPE_SM};
    made.sm = (CUdevSmResource){count, major >= 9 ? 8 : major == 8 ? 4 : 2, major >= 9 ? 8 : 2};
    memcpy(made._internal_padding, &from, sizeof from);
    return made;
}

static CUresult check_type(CUdevResourceType type) {
    return type == CU_DEV_RESOURCE_TYPE_SM ? CUDA_SUCCESS
                                           : REFUSE(INVALID_RESOURCE_TYPE, "not multiprocessors");
}

// ---- Resources ----

CUresult cuDeviceGetDevResource(CUdevice device, CUdevResource *resource, CUdevResourceType type) {
    ENTER(DRIVER);
    TRY(check_device(device));
    REQUIRE(resource);
    TRY(check_type(type));
    *resource = make_resource((origin){.device = device}, (unsigned)configured()->multiprocessors);
    return CUDA_SUCCESS;
}

// Each split starts from the first multiprocessor, so separate ones overlap. One that could make
// many groups makes one fewer, as cuda.h allows.
CUresult cuDevSmResourceSplitByCount(CUdevResource *result, unsigned *nbGroups,
                                     const CUdevResource *input, CUdevResource *remaining,
                                     unsigned useFlags, unsigned minCount) {
    ENTER(DRIVER);
    static unsigned splits;
    REQUIRE(nbGroups && input);
    TRY(check_type(input->type));
    REQUIRE(minCount <= input->sm.smCount);
    if (useFlags) return MISUSE(NOT_SUPPORTED, "the double lacks splits with flags");
    origin from = origin_of(input);
    if (from.split) return REFUSE(INVALID_RESOURCE_CONFIGURATION, "it cannot be split again");

    const unsigned step = input->sm.smCoscheduledAlignment, least = input->sm.minSmPartitionSize;
    const unsigned size = minCount < least ? least : (minCount + step - 1) / step * step;
    unsigned count = input->sm.smCount / size;
    count -= count > 8;
    if (result && *nbGroups < count) count = *nbGroups;
    *nbGroups = count;
    if (!result) return CUDA_SUCCESS;
    from.split = ++splits;
    for (unsigned i = 0; i < count; i++, from.first += size) result[i] = make_resource(from, size);
    if (remaining) *remaining = make_resource(from, input->sm.smCount - from.first);
    return CUDA_SUCCESS;
}

CUresult cuDevResourceGenerateDesc(CUdevResourceDesc *phDesc, CUdevResource *resources,
                                   unsigned nbResources) {
    ENTER(DRIVER);
    REQUIRE(phDesc && resources && nbResources > 0);
    green all = {.device = origin_of(resources).device};
    for (const CUdevResource *each = resources; each < resources + nbResources; each++) {
        TRY(check_type(each->type));
        const origin from = origin_of(each);
        if (nbResources > 1 && (!from.split || from.split != origin_of(resources).split))
            return REFUSE(INVALID_RESOURCE_CONFIGURATION, "they are not all of one split");
        for (unsigned i = from.first; i < from.first + each->sm.smCount; i++) {
            all.count += !all.has[i];
            all.has[i] = true;
        }
    }
    green *self = new_object(sizeof *self, DESCRIPTOR, NULL, free);
    all.object = self->object;
    *self = all;
    *phDesc = self->object.handle;
    return CUDA_SUCCESS;
}

// ---- Contexts ----

CUresult cuGreenCtxCreate(CUgreenCtx *phCtx, CUdevResourceDesc desc, CUdevice dev, unsigned flags) {
    ENTER(DRIVER);
    TRY(check_device(dev));
    FIND(green, wanted, desc, DESCRIPTOR);
    REQUIRE(phCtx && flags == CU_GREEN_CTX_DEFAULT_STREAM && wanted->device == dev);
    retain_context(&contexts[dev]);
    green *self = new_object(sizeof *self, GREEN, &contexts[dev], free);
    const object made = self->object;
    *self = *wanted;
    self->object = made;
    *phCtx = made.handle;
    return CUDA_SUCCESS;
}

CUresult cuGreenCtxDestroy(CUgreenCtx hCtx) {
    ENTER(DRIVER);
    FIND(green, self, hCtx, GREEN);
    EACH (stream, each, streams) {
        if (each->green != hCtx) continue;
        if (!each->is_destroyed) return MISUSE(INVALID_CONTEXT, "it still has a stream");
        if (each->seen < each->queued) return MISUSE(INVALID_CONTEXT, "it may still be at work");
    }
    context *primary = self->object.context;
    destroy_object(self);
    release_context(primary);
    return CUDA_SUCCESS;
}

CUresult cuGreenCtxGetDevResource(CUgreenCtx hCtx, CUdevResource *resource,
                                  CUdevResourceType type) {
    ENTER(DRIVER);
    FIND(green, self, hCtx, GREEN);
    REQUIRE(resource);
    TRY(check_type(type));
    *resource = make_resource((origin){.device = self->device}, self->count);
    return CUDA_SUCCESS;
}

// ---- Streams ----

CUresult cuGreenCtxStreamCreate(CUstream *phStream, CUgreenCtx greenCtx, unsigned flags,
                                int priority) {
    ENTER(DRIVER);
    FIND(green, self, greenCtx, GREEN);
    REQUIRE(phStream && flags == CU_STREAM_NON_BLOCKING);
    stream *made = new_stream(self->object.context, flags, priority);
    made->green = greenCtx;
    *phStream = made->object.handle;
    return CUDA_SUCCESS;
}

CUresult cuStreamGetGreenCtx(CUstream hStream, CUgreenCtx *phCtx) {
    ENTER(DRIVER);
    FIND_STREAM(self, hStream);
    *phCtx = self->green;
    return CUDA_SUCCESS;
}

CUresult cuGreenCtxRecordEvent(CUgreenCtx hCtx, CUevent hEvent) {
    ENTER(DRIVER);
    FIND(green, self, hCtx, GREEN);
    FIND(event, recorded, hEvent, EVENT);
    if (self->object.context != recorded->object.context)
        return REFUSE(INVALID_HANDLE, "the event is of another primary context");
    stream *only = NULL;
    size_t count = 0;
    EACH (stream, each, streams)
        if (each->green == hCtx) only = each, count++;
    if (count != 1) return MISUSE(NOT_SUPPORTED, "the double lacks this for %zu streams", count);
    TRY(check_not_capturing(only));
    return record_event(recorded, only);
}

// ---- For tests ----

int cuda_double_shared_multiprocessors(CUgreenCtx first, CUgreenCtx second) {
    pthread_mutex_lock(&lock);
    const green *one = lookup(first, GREEN), *other = lookup(second, GREEN);
    int count = one && other ? 0 : -1;
    for (size_t i = 0; count >= 0 && i < MAX_MULTIPROCESSORS; i++)
        count += one->has[i] && other->has[i];
    pthread_mutex_unlock(&lock);
    return count;
}
