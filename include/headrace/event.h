// Events: a point in a stream's work, to wait for or to time. An event belongs to no device until
// it is recorded, and each record replaces the last without disturbing earlier waits.
#ifndef HEADRACE_EVENT_H
#define HEADRACE_EVENT_H

#include <headrace/status.h>

HR_BEGIN_DECLS

typedef enum hr_event_flag {
    HR_EVENT_TIMING = 1 << 0,   // hr_event_elapsed works
    HR_EVENT_BLOCKING = 1 << 1, // the host sleeps at once when it waits, without spinning first
} hr_event_flag;

HR_API hr_status hr_event_create(unsigned flags, hr_event **out_event);
HR_API void hr_event_retain(hr_event *event);
HR_API void hr_event_release(hr_event *event);

// Marks the end of the work queued so far on `stream`.
HR_API hr_status hr_event_record(hr_event *event, hr_stream *stream);

// The device of the latest record, or NULL if there has been none.
HR_API hr_device *hr_event_device(hr_event *event);

// As for streams. An event that was never recorded is done.
HR_API hr_status hr_event_query(hr_event *event, bool *out_done);
HR_API hr_status hr_event_synchronize(hr_event *event, uint64_t timeout);

// The time from `start` to `end`. It does not wait: both must have timing, be recorded on one
// device and be done.
HR_API hr_status hr_event_elapsed(hr_event *start, hr_event *end, double *out_milliseconds);

HR_END_DECLS
#endif
