// Compute limits. Setting one only notes it and marks the streams unprepared; each stream tells its
// queue before its next command. So a change never waits, and a launch checks nothing more.
#ifndef HR_DEVICE_LIMIT_H
#define HR_DEVICE_LIMIT_H

#include "device/stream.h"

// Opens the queue and brings its limit up to date. The caller holds submit_lock, and may get
// HR_ERROR_QUEUE_FULL.
hr_status hr_stream_prepare(hr_stream *stream);

// Gives `stream` the own limit and the share of `model`, which is on the same device.
void hr_stream_copy_limit(hr_stream *stream, hr_stream *model);

#endif
