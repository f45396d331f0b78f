// Streams, their failures and limits; events; binaries and launches.
#include "acl.h"

enum { MOST_STREAMS = 1984 };
enum { WAITABLE = 1, TIMED = 8 };

// What AscendCL knows of a stream, and the engine does not.
typedef struct extras {
    const stream *of;
    bool has_mode;
    bool has_faulted; // and carried on, which only the next aclrtSynchronizeStream tells
    uint32_t limits[2];
} extras;

static list all_extras;
static bool stops[DEVICES]; // one stream's failure mode is its whole context's

static extras *extras_of(const stream *of) {
    EACH (extras, each, all_extras)
        if (each->of == of) return each;
    return NULL;
}

static void forget(extras *self) {
    remove_item(&all_extras, self);
    free(self);
}

static void on_fault(stream *on, CUresult result) {
    context *owner = on->object.context;
    if (stops[owner->device]) {
        fail_context(owner, result);
    } else {
        extras_of(on)->has_faulted = true;
    }
}

const struct vendor vendor = {
    .name = "Ascend", .warp_size = 32, .never_drains = true, .on_fault = on_fault};

// ---- Streams ----

int find_own_stream(void *handle, stream **found) {
    if (!handle) return code_of(MISUSE(NOT_SUPPORTED, "the double lacks the default stream"));
    *found = lookup(handle, STREAM);
    PASS(check_found((object *)*found, handle, STREAM));
    if ((*found)->object.context == current()) return 0;
    return DENY(OTHER_CONTEXT, "the stream is of another context");
}

ENTRY aclrtCreateStreamWithConfig(void **out_stream, uint32_t priority, uint32_t flags) {
    BEGIN(CURRENT);
    EXPECT(priority <= 7 && flags <= 3); // and neither has any effect
    long count = 0;
    EACH (extras, each, all_extras) count += each->of->object.context == current();
    if (count == MOST_STREAMS) return DENY(NO_STREAMS, "the device has no more streams");
    extras *added = calloc(1, sizeof *added);
    added->of = new_stream(current(), CU_STREAM_NON_BLOCKING, 0);
    append(&all_extras, added);
    *out_stream = added->of->object.handle;
    return 0;
}

ENTRY aclrtSetStreamFailureMode(void *on, uint64_t mode) {
    BEGIN(CURRENT);
    OWN_STREAM(self, on);
    EXPECT(mode <= 1 && !extras_of(self)->has_mode);
    extras_of(self)->has_mode = true;
    stops[current()->device] |= mode;
    return 0;
}

ENTRY aclrtSynchronizeStream(void *handle) {
    BEGIN(DRIVER);
    stream *self = lookup(handle, STREAM);
    EXPECT(self);
    PASS(await(tail(self)));
    const bool has_faulted = extras_of(self)->has_faulted;
    extras_of(self)->has_faulted = false;
    return has_faulted ? VECTOR_CORE_FAULT : 0;
}

ENTRY aclrtDestroyStream(void *handle) {
    BEGIN_RELEASE;
    OWN_STREAM(self, handle);
    if (self->done < self->queued) return code_of(MISUSE(ILLEGAL_STATE, "it still has work"));
    forget(extras_of(self));
    return code_of(cuStreamDestroy(handle));
}

ENTRY aclrtLaunchHostFunc(void *on, void (*called)(void *), void *user) {
    BEGIN(CURRENT);
    OWN_STREAM(self, on);
    return code_of(cuLaunchHostFunc(on, called, user));
}

// ---- Limits. They are only advice, for operators to read. ----

static _Thread_local void *stream_in_use;

ENTRY aclrtSetStreamResLimit(void *on, unsigned type, uint32_t value) {
    BEGIN(CURRENT);
    OWN_STREAM(self, on);
    EXPECT(type <= VECTOR && value > 0 && value <= the_chip()->cores[type]);
    extras_of(self)->limits[type] = value;
    return 0;
}

ENTRY aclrtResetStreamResLimit(void *on) {
    BEGIN(CURRENT);
    OWN_STREAM(self, on);
    memset(extras_of(self)->limits, 0, sizeof extras_of(self)->limits);
    return 0;
}

ENTRY aclrtUseStreamResInCurrentThread(void *on) {
    BEGIN(CURRENT);
    OWN_STREAM(self, on);
    stream_in_use = on;
    return 0;
}

ENTRY aclrtUnuseStreamResInCurrentThread(void *on) {
    BEGIN(DRIVER);
    if (stream_in_use == on) stream_in_use = NULL;
    return 0;
}

ENTRY aclrtGetResInCurrentThread(unsigned type, uint32_t *out_value) {
    BEGIN(CURRENT);
    EXPECT(type <= VECTOR);
    const extras *used = extras_of(lookup(stream_in_use, STREAM));
    *out_value = used && used->limits[type] ? used->limits[type] : the_chip()->cores[type];
    return 0;
}

// ---- Events ----

// An event takes one of the device's from its first record until it is destroyed.
static long events_taken[DEVICES];

// The engine's flag for a sleeping wait has no effect there, so it stands for WAITABLE.
ENTRY aclrtCreateEventExWithFlag(void **out_event, uint32_t flags) {
    BEGIN(CURRENT);
    EXPECT(flags && !(flags & ~(WAITABLE | 2U | TIMED)));
    return code_of(
        cuEventCreate((CUevent *)out_event, (flags & WAITABLE ? CU_EVENT_BLOCKING_SYNC : 0) |
                                                (flags & TIMED ? 0 : CU_EVENT_DISABLE_TIMING)));
}

ENTRY aclrtDestroyEvent(void *handle) {
    BEGIN_RELEASE;
    const event *self = lookup(handle, EVENT);
    if (self && self->at.stream) events_taken[self->object.context->device]--;
    return code_of(cuEventDestroy(handle));
}

ENTRY aclrtRecordEvent(void *handle, void *on) {
    BEGIN(CURRENT);
    OWN_STREAM(queue, on);
    const event *self = lookup(handle, EVENT);
    if (self && !self->at.stream && ++events_taken[current()->device] > the_chip()->events)
        return code_of(MISUSE(ILLEGAL_STATE, "it would block, as the device has no event left"));
    return code_of(cuEventRecord(handle, on));
}

ENTRY aclrtStreamWaitEvent(void *on, void *handle) {
    BEGIN(CURRENT);
    OWN_STREAM(queue, on);
    const event *self = lookup(handle, EVENT);
    if (self && !(self->flags & CU_EVENT_BLOCKING_SYNC))
        return code_of(MISUSE(INVALID_VALUE, "the event was not made to be waited for"));
    if (self && self->object.context != current())
        return code_of(MISUSE(INVALID_VALUE, "the event is of another device"));
    return code_of(cuStreamWaitEvent(on, handle, 0));
}

ENTRY aclrtQueryEventStatus(void *handle, unsigned *out_state) {
    BEGIN(CURRENT);
    const CUresult result = cuEventQuery(handle);
    *out_state = result == CUDA_SUCCESS;
    return result == CUDA_ERROR_NOT_READY ? 0 : code_of(result);
}

ENTRY aclrtSynchronizeEvent(void *handle) {
    BEGIN(CURRENT);
    return code_of(cuEventSynchronize(handle));
}

ENTRY aclrtEventElapsedTime(float *out_milliseconds, void *start, void *end) {
    BEGIN(CURRENT);
    return code_of(cuEventElapsedTime(out_milliseconds, start, end));
}

void forget_streams_of(const context *owner) {
    for (size_t i = all_extras.count; i-- > 0;) {
        extras *each = all_extras.items[i];
        if (each->of->object.context == owner) forget(each);
    }
    stops[owner->device] = false;
    events_taken[owner->device] = 0;
}

// ---- Kernels ----

typedef struct binary {
    object object;
    const ascend_double_image *image; // the caller's, which is read as late as it can be
    void *function;
} binary;

ENTRY aclrtBinaryLoadFromData(const void *data, size_t size, const void *options,
                              void **out_binary) {
    BEGIN(CURRENT);
    const ascend_double_image *image = data;
    EXPECT(!options && size == sizeof *image && image->magic == ASCEND_DOUBLE_MAGIC);
    binary *self = new_object(sizeof *self, MODULE, current(), free);
    self->image = image;
    *out_binary = self->object.handle;
    return 0;
}

ENTRY aclrtBinaryUnLoad(void *handle) {
    BEGIN_RELEASE;
    binary *self = lookup(handle, MODULE);
    PASS(check_found((object *)self, handle, MODULE));
    PASS(check_module_idle(self));
    if (self->function) destroy_object(lookup(self->function, FUNCTION));
    destroy_object(self);
    return 0;
}

ENTRY aclrtBinaryGetFunction(void *handle, const char *name, void **out_function) {
    BEGIN(CURRENT);
    binary *self = lookup(handle, MODULE);
    PASS(check_found((object *)self, handle, MODULE));
    EXPECT(strcmp(name, self->image->name) == 0);
    if (!self->function) {
        self->function = new_function(current(), self->image->kernel, name, self)->object.handle;
    }
    *out_function = self->function;
    return 0;
}

ENTRY aclrtLaunchKernelWithHostArgs(void *called, uint32_t blocks, void *on, void *options,
                                    void *arguments, size_t size, void *placeholders,
                                    size_t count) {
    BEGIN(CURRENT);
    OWN_STREAM(queue, on);
    const function *found = lookup(called, FUNCTION);
    EXPECT(found && !options && !placeholders && count == 0 && blocks <= UINT16_MAX);
    EXPECT(arguments && !region_at((CUdeviceptr)arguments) && size > 0);
    size_t needed = found->kernel->size;
    if (size < needed) return code_of(MISUSE(INVALID_VALUE, "it takes %zu bytes", needed));
    void *extra[] = {CU_LAUNCH_PARAM_BUFFER_POINTER, arguments, CU_LAUNCH_PARAM_BUFFER_SIZE,
                     &needed, CU_LAUNCH_PARAM_END};
    return code_of(cuLaunchKernel(called, blocks, 1, 1, 1, 1, 1, 0, on, NULL, extra));
}

ENTRY ascend_double_launch(const double_kernel *kernel, uint32_t blocks, void *on,
                           void *arguments) {
    BEGIN(CURRENT);
    void *called = new_function(current(), kernel, "an operator", NULL)->object.handle;
    return aclrtLaunchKernelWithHostArgs(called, blocks, on, NULL, arguments, kernel->size, NULL,
                                         0);
}
