// Operations, and their way to a back end. Everything that a stream does passes through its sink.
#ifndef HR_DEVICE_SUBMIT_H
#define HR_DEVICE_SUBMIT_H

#include "base/settings.h"
#include "device/observer.h"
#include "device/recorder.h"
#include "device/uses.h"

// A command, and what the core knows about it.
struct hr_operation {
    hr_command command; // the sink fills in its number
    const char *name;   // NULL for the core's own steps, which observers are not told of
    size_t access_count;
    const hr_access *accesses;
    hr_use *const *uses; // one for each access, claimed for this stream

    // For a launch: where its entry is read from once the stream is locked, since releasing the
    // device takes entries away. If it has gone the sink returns HR_STALE_ENTRY.
    void *_Atomic *entry;
    bool may_fail;           // a call that can poison the stream
    uint64_t *out_number;    // if set, gets the number before the command can run
    const hr_point *awaited; // what it waits for, if it is a wait
};

// Not a failure, and never seen by users: look the entry up again and resubmit.
#define HR_STALE_ENTRY ((hr_status)-1)

// The usual sink: numbers the command, queues it, notes its uses and tells the observers.
hr_status hr_sink_to_backend(hr_stream *stream, hr_operation *operation);

// While a timeline is kept, the usual sink leaves each operation to this one, which puts stamps
// around a call of hr_sink_untimed.
extern HR_INTERNAL _Atomic(hr_sink) hr_timing_sink;
hr_status hr_sink_untimed(hr_stream *stream, hr_operation *operation);

// The next three are for the holder of submit_lock.

static inline uint64_t hr_stream_next_number(const hr_stream *stream) {
    return atomic_load_explicit(&stream->submitted, memory_order_relaxed) + 1;
}

// Whether hr_stream_queue is all that the stream's sink would do with a command.
static inline bool hr_stream_is_plain(const hr_stream *stream) {
    return HR_LIKELY(atomic_load_explicit(&stream->sink, memory_order_relaxed) ==
                     hr_sink_to_backend) &&
           HR_LIKELY(atomic_load_explicit(&stream->is_prepared, memory_order_relaxed)) &&
           HR_LIKELY(!atomic_load_explicit(&hr_timing_sink, memory_order_relaxed)) &&
           !hr_is_observed(HR_OBSERVED_COMMAND);
}

// Numbers the command, hands it to the back end and notes its uses.
HR_INLINE hr_status hr_stream_queue(hr_stream *stream, hr_command *command, hr_use *const *uses,
                                    size_t use_count, bool may_fail) {
    uint64_t number = command->number = hr_stream_next_number(stream);
    HR_TRY(stream->device->submit[command->kind](stream->queue, command));
    if (may_fail) stream->last_fallible = number;
    atomic_store_explicit(&stream->submitted, number, memory_order_release);
    for (size_t i = 0; i < use_count; i++) hr_use_note(uses[i], number);
    return HR_OK;
}

static inline hr_status hr_stream_submit(hr_stream *stream, hr_operation *operation) {
    return atomic_load_explicit(&stream->sink, memory_order_acquire)(stream, operation);
}

// Waits for what the stream has queued, and reports any failure.
hr_status hr_stream_block(hr_stream *stream);

// What follows each submission that a user asked for: the wait, in launch-blocking mode.
static inline hr_status hr_stream_after_launch(hr_stream *stream) {
    return HR_UNLIKELY(hr_setting_number(HR_SETTING_LAUNCH_BLOCKING)) ? hr_stream_block(stream)
                                                                      : HR_OK;
}

// Host code that runs in stream order, even on a poisoned stream. It starts a larger struct that
// holds its arguments.
typedef struct hr_call {
    void (*run)(struct hr_call *call);
    hr_point point; // its own, filled in when it is queued
} hr_call;

// Queues a copy of the `size` bytes at `call`, as the command of `operation`.
hr_status hr_stream_call(hr_stream *stream, hr_operation *operation, const hr_call *call,
                         size_t size);

// Queues a host function as the command of `operation`. `release` is as in hr_stream_launch_host.
hr_status hr_stream_submit_host(hr_stream *stream, hr_operation *operation,
                                hr_host_function function, void *user, hr_release_function release);

#endif
