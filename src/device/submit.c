// The sink that leads to the back end.
#include "device/submit.h"

#include "device/limit.h"
#include "device/observer.h"

// The caller holds submit_lock.
HR_INLINE hr_status submit_locked(hr_stream *stream, hr_operation *operation) {
    hr_command *command = &operation->command;
    if (HR_UNLIKELY(!atomic_load_explicit(&stream->is_prepared, memory_order_relaxed))) {
        HR_TRY(hr_stream_prepare(stream));
    }
    if (operation->entry) {
        // Acquires the store in launch/module.c, and with it the loaded module.
        command->as.launch.entry = atomic_load_explicit(operation->entry, memory_order_acquire);
        if (HR_UNLIKELY(!command->as.launch.entry)) return HR_STALE_ENTRY;
    }
    uint64_t number = hr_stream_next_number(stream);
    if (operation->out_number) *operation->out_number = number;
    HR_TRY(hr_stream_queue(stream, command, operation->uses, operation->access_count,
                           operation->may_fail));
    if (operation->name) {
        HR_OBSERVE(HR_OBSERVED_COMMAND, .name = operation->name, .point = {stream, number},
                   .accesses = operation->accesses, .access_count = operation->access_count);
    }
    return HR_OK;
}

// Waits for a good part of the backlog, so that the submitter does not wake for every command.
static HR_NOINLINE hr_status wait_for_room(hr_stream *stream) {
    enum { BACKLOG_FRACTION = 4 };
    uint64_t completed = stream->completed;
    uint64_t backlog = hr_subtract_or_zero(stream->submitted, completed);
    if (backlog == 0) {
        return HR_ERROR(HR_ERROR_SYSTEM, "%s says that an empty queue is full",
                        stream->device->name);
    }
    hr_point point = {stream, completed + hr_divide_up(backlog, BACKLOG_FRACTION)};
    return hr_explain(hr_point_wait(point, HR_FOREVER), "the stream's queue is full");
}

HR_INLINE hr_status submit(hr_stream *stream, hr_operation *operation) {
    for (;;) {
        hr_mutex_lock(&stream->submit_lock);
        hr_status status = submit_locked(stream, operation);
        hr_mutex_unlock(&stream->submit_lock);
        if (HR_LIKELY(status != HR_ERROR_QUEUE_FULL)) return status;
        HR_TRY(wait_for_room(stream));
    }
}

_Atomic(hr_sink) hr_timing_sink;

hr_status hr_sink_untimed(hr_stream *stream, hr_operation *operation) {
    return submit(stream, operation);
}

hr_status hr_sink_to_backend(hr_stream *stream, hr_operation *operation) {
    hr_sink timing = atomic_load_explicit(&hr_timing_sink, memory_order_relaxed);
    return HR_UNLIKELY(timing) ? timing(stream, operation) : submit(stream, operation);
}

hr_status hr_stream_block(hr_stream *stream) {
    if (hr_this_thread.inside.stream == stream || hr_stream_is_recorded(stream)) return HR_OK;
    hr_point tail = hr_stream_tail(stream);
    HR_TRY(hr_point_wait(tail, HR_FOREVER));
    return hr_point_conclude(tail);
}
