// What a forked child makes of its parent's streams. A fork waits for neither submit_lock nor
// order_lock, so all that they cover is forgotten here, and not freed.
#include "device/submit.h"

// The number of the last command that ended before the fork.
static uint64_t find_progress(const hr_stream *stream) {
    const hr_backend *backend = stream->device->backend;
    uint64_t ended = stream->completed, most = stream->submitted;
    if (!stream->queue || !backend->device_inherit) return ended;
    if (!hr_device_can(stream->device, HR_CAN_COUNT_WORK)) return ended;
    while (ended < most) {
        uint64_t middle = most - (most - ended) / 2;
        bool is_reached = false;
        if (backend->fence_query((hr_fence){stream->queue, middle}, &is_reached) == HR_OK &&
            is_reached) {
            ended = middle;
        } else {
            most = middle - 1;
        }
    }
    return ended;
}

void hr_stream_inherit(hr_fork_guard *guard) {
    hr_stream *stream = HR_CONTAINER_OF(guard, hr_stream, guard);
    hr_device *device = stream->device;
    hr_mutex_inherit(&stream->submit_lock);
    hr_mutex_inherit(&stream->order_lock);
    stream->sink = hr_sink_to_backend;
    stream->recorder = NULL;
    stream->clock = (hr_clock){0}; // all that it held ends here
    if (hr_this_thread.inside.stream == stream) hr_this_thread.inside = (hr_point){0};

    // One more than is known, for a command whose submission had not returned.
    uint64_t ended = find_progress(stream), last = stream->submitted + 1;
    if (hr_device_check_process(device) != HR_OK) {
        hr_stream_lose(stream, ended + 1);
    } else {
        if (ended < stream->submitted) {
            hr_stream_fail(stream, ended + 1, "fork",
                           "the work had not ended, and ran on only in the parent");
        }
        hr_failure_close(stream, last, false);
    }
    stream->submitted = stream->completed = last + 1;
    stream->ended_at_fork = ended;
    stream->last_at_fork = last;

    if (stream->queue) hr_device_drop(device);
    stream->queue = NULL;
    stream->is_shared = stream->is_prepared = false;
    stream->queue_limit = (hr_limit_command){0};
    stream->fence_count = stream->fences_lent = 0;
    hr_list_init(&stream->fences);
}
