// Events: their records, waits and times.
#include "engine.h"

#include <time.h>

static void destroy_event(void *dying) {
    event *self = dying;
    clear(&self->frontier);
    free(self);
}

CUresult cuEventCreate(CUevent *phEvent, unsigned Flags) {
    ENTER(CURRENT);
    REQUIRE(phEvent && Flags < 2 * CU_EVENT_INTERPROCESS);
    REQUIRE(!(Flags & CU_EVENT_INTERPROCESS) || (Flags & CU_EVENT_DISABLE_TIMING));
    event *self = new_object(sizeof *self, EVENT, current(), destroy_event);
    self->flags = Flags;
    *phEvent = self->object.handle;
    return CUDA_SUCCESS;
}

CUresult cuEventDestroy(CUevent hEvent) {
    ENTER(CURRENT);
    FIND(event, self, hEvent, EVENT);
    destroy_object(self);
    return CUDA_SUCCESS;
}

CUresult record_event(event *self, stream *on) {
    TRY(submit(on, new_operation((operation){.action = RECORD, .event = self->object.handle})));
    self->at = tail(on);
    self->capture_id = 0;
    return CUDA_SUCCESS;
}

CUresult cuEventRecord(CUevent hEvent, CUstream hStream) {
    ENTER(CURRENT);
    FIND(event, self, hEvent, EVENT);
    FIND_STREAM(on, hStream);
    if (on->green || on->object.context != self->object.context)
        return REFUSE(INVALID_HANDLE, "the event and the stream are of different contexts");
    return on->capture ? capture_record(on, self) : record_event(self, on);
}

void stamp_event(CUevent handle, point at) {
    event *self = lookup(handle, EVENT);
    if (!self || self->at.stream != at.stream || self->at.number != at.number) return;
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    self->nanoseconds = (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
}

CUresult cuStreamWaitEvent(CUstream hStream, CUevent hEvent, unsigned Flags) {
    ENTER(CURRENT);
    FIND_STREAM(waiter, hStream);
    FIND(event, self, hEvent, EVENT);
    if (Flags) return MISUSE(NOT_SUPPORTED, "the double lacks waits with flags %#x", Flags);
    if (waiter->capture || self->capture_id) return capture_wait(waiter, self);
    if (!self->at.stream) return CUDA_SUCCESS;
    return submit(waiter, new_operation((operation){.action = WAIT, .awaited = self->at}));
}

static CUresult finish(CUevent handle, CUresult (*reach)(point)) {
    FIND(event, self, handle, EVENT);
    TRY(check_not_captured(self));
    TRY(check_unsafe_call());
    return self->at.stream ? reach(self->at) : CUDA_SUCCESS;
}

CUresult cuEventQuery(CUevent hEvent) {
    ENTER(DRIVER);
    return finish(hEvent, query);
}

CUresult cuEventSynchronize(CUevent hEvent) {
    ENTER(CURRENT);
    return finish(hEvent, await);
}

static CUresult check_timed(const event *self) {
    TRY(check_not_captured(self));
    if (self->flags & CU_EVENT_DISABLE_TIMING) return REFUSE(INVALID_HANDLE, "an untimed event");
    return self->at.stream ? CUDA_SUCCESS : REFUSE(INVALID_HANDLE, "an unrecorded event");
}

static CUresult elapsed(float *milliseconds, CUevent from, CUevent to) {
    FIND(event, start, from, EVENT);
    FIND(event, end, to, EVENT);
    TRY(check_timed(start));
    TRY(check_timed(end));
    if (start->object.context != end->object.context)
        return REFUSE(INVALID_HANDLE, "the events are of different contexts");
    TRY(query(start->at));
    TRY(query(end->at));
    *milliseconds = (float)((double)(int64_t)(end->nanoseconds - start->nanoseconds) / 1e6);
    return CUDA_SUCCESS;
}

CUresult cuEventElapsedTime(float *pMilliseconds, CUevent hStart, CUevent hEnd) {
    ENTER(CURRENT);
    return elapsed(pMilliseconds, hStart, hEnd);
}

// The first version differs only in reporting errors of other work, and is all that drivers before
// 12.8 have.
#undef cuEventElapsedTime
__attribute__((visibility("default"))) CUresult cuEventElapsedTime(float *, CUevent, CUevent);
CUresult cuEventElapsedTime(float *pMilliseconds, CUevent hStart, CUevent hEnd) {
    ENTER(CURRENT);
    return elapsed(pMilliseconds, hStart, hEnd);
}
