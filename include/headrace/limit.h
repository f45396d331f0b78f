// Compute limits: how many of a device's compute units one kernel may occupy.
//
// A change never waits. It holds for the work that is queued after it, on every stream that it
// concerns, and leaves the order of that work alone. A graph has the limit of the stream that it is
// launched on. Setting a limit starts the device, and needs HR_CAN_LIMIT_UNITS.
#ifndef HEADRACE_LIMIT_H
#define HEADRACE_LIMIT_H

#include <headrace/status.h>

HR_BEGIN_DECLS

// Each is from 1 to the device's compute_units, or its matrix_units for the first where it has
// those. A device may grant other numbers than were asked
// for: one that has a single partition for each stream takes the larger of the two for both, and
// one that gives units in groups rounds down, though to no less than one group.
typedef struct hr_compute_limit {
    int32_t matrix; // for kernels created with is_matrix
    int32_t vector; // for all other kernels, and for copies and fills that compute units perform
} hr_compute_limit;

// The limit of every stream that has none of its own. A 0 leaves that number as it is.
HR_API hr_status hr_device_set_compute_limit(hr_device *device, hr_compute_limit limit);
HR_API hr_status hr_device_reset_compute_limit(hr_device *device);

// The stream's own limit, which may be above the device's. A 0 leaves that number as it is.
HR_API hr_status hr_stream_set_compute_limit(hr_stream *stream, hr_compute_limit limit);

// Drops its own numbers and its share, so that it follows the device again.
HR_API hr_status hr_stream_reset_compute_limit(hr_stream *stream);

// What is granted. With no limit, that is all the device's units.
HR_API hr_status hr_device_get_compute_limit(hr_device *device, hr_compute_limit *out_limit);
HR_API hr_status hr_stream_get_compute_limit(hr_stream *stream, hr_compute_limit *out_limit);

// The stream's own numbers as they were asked for, with 0 where it follows the device.
HR_API hr_status hr_stream_get_own_compute_limit(hr_stream *stream, hr_compute_limit *out_limit);

// Gives `count` streams of one device shares that have no unit in common, of `units[i]` each, or
// even ones if `units` is NULL. A share's size becomes both numbers of its stream's own limit, and
// the stream keeps to the share whenever its limit fits there. It has a like part of any
// matrix_units. Other streams may still use any unit. A failure changes nothing.
HR_API hr_status hr_streams_partition(hr_stream *const *streams, const int32_t *units,
                                      size_t count);

HR_END_DECLS
#endif
