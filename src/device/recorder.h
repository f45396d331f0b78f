// Marks, and the hook through which a higher layer records a stream instead of running it.
//
// A recorded stream has the recorder's sink, which takes the operations that have names. The
// core's own steps, such as a wait for reused memory, still go to the back end.
#ifndef HR_DEVICE_RECORDER_H
#define HR_DEVICE_RECORDER_H

#include "device/stream.h"

// A place in a stream's work, and all that it follows. The owner frees the clock.
typedef struct hr_mark {
    hr_point point;
    hr_clock clock;
    // Set if the stream was being recorded. The point then only names the stream, and the clock
    // is in the recorder's own terms.
    const hr_recorder *recorder;
    uint64_t recording;
} hr_mark;

// What a new buffer's user may count on about its address.
typedef enum hr_placement {
    HR_PLACED_FREELY,   // nothing
    HR_PLACED_FOR_HOST, // that the host can use it at once
    HR_PLACED_EXACTLY,  // its neighbours, or an alignment of its own
} hr_placement;

struct hr_comm_call;

// What stands in for the calls that are not operations.
struct hr_recorder {
    hr_status (*mark)(hr_stream *stream, hr_mark *mark);
    hr_status (*follow)(hr_stream *stream, const hr_mark *mark); // either may be the recorded one
    // Takes over `user`, unless it fails.
    hr_status (*call_host)(hr_stream *stream, const hr_operation *operation,
                           hr_host_function function, void *user, hr_release_function release);
    // Told of each buffer that is allocated on the stream, with no pool locked.
    hr_status (*adopt)(hr_stream *stream, hr_buffer buffer, hr_placement placement);
    hr_status (*add_collective)(hr_stream *stream, const hr_operation *operation,
                                const struct hr_comm_call *call);
};

static inline bool hr_stream_is_recorded(const hr_stream *stream) {
    return HR_UNLIKELY(atomic_load_explicit(&stream->recorder, memory_order_relaxed));
}

// Refuses to do `what` with a stream that is being recorded.
static inline hr_status hr_stream_require_live(const hr_stream *stream, const char *what) {
    if (!hr_stream_is_recorded(stream)) return HR_OK;
    return HR_ERROR(HR_ERROR_STATE, "cannot %s a stream that is being captured", what);
}

// Marks the end of the stream's work so far. `mark` is zeroed, or an earlier one to overwrite.
hr_status hr_stream_mark(hr_stream *stream, hr_mark *mark);

// A wait of the user's: it passes failures on.
hr_status hr_stream_follow_mark(hr_stream *stream, const hr_mark *mark);

#endif
