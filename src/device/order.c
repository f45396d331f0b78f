// Waits between streams, and the clocks that remember them.
#include "device/checker.h"
#include "device/observer.h"
#include "device/stream.h"
#include "device/submit.h"

#include <headrace/exchange.h>

bool hr_stream_follows(hr_stream *stream, hr_point point) {
    if (point.stream == stream || hr_point_has_ended(point)) return true;
    hr_mutex_lock(&stream->order_lock);
    bool follows = hr_clock_at(&stream->clock, point.stream->slot) >= point.number;
    hr_mutex_unlock(&stream->order_lock);
    return follows;
}

hr_status hr_stream_mark(hr_stream *stream, hr_mark *mark) {
    const hr_recorder *recorder = stream->recorder;
    if (HR_UNLIKELY(recorder)) return recorder->mark(stream, mark);
    // The clock first: a wait enters it only after getting a number, so the tail then covers it.
    hr_mutex_lock(&stream->order_lock);
    hr_status status = hr_clock_assign(&mark->clock, &stream->clock);
    hr_mutex_unlock(&stream->order_lock);
    *mark = (hr_mark){.point = hr_stream_tail(stream), .clock = mark->clock};
    return status;
}

// The half of a wait that runs on the host: all of it where the driver cannot wait, and otherwise
// just the passing on of a failure.
typedef struct follow_call {
    hr_call call;
    hr_point awaited;
    bool waits, inherits;
} follow_call;

static void run_follow(hr_call *call) {
    const follow_call *follow = (const follow_call *)call;
    // Even if the driver has done the waiting, only asking shows that another device is lost.
    bool asks = follow->waits || follow->awaited.stream->device != call->point.stream->device;
    if (asks && hr_point_wait(follow->awaited, HR_FOREVER) != HR_OK) {
        hr_stream_fail(call->point.stream, call->point.number, "wait", hr_error_message());
    }
    if (follow->inherits) hr_failure_inherit(call->point, follow->awaited);
}

static hr_status queue_wait(hr_stream *stream, hr_point point) {
    if (point.stream->device->backend != stream->device->backend) {
        HR_TRY(hr_point_mark(point));
        return HR_ERROR_UNSUPPORTED;
    }
    hr_fence_loan loan;
    HR_TRY(hr_fence_borrow(point, &loan));
    if (!loan.stream) return HR_OK;
    hr_operation operation = {.command = {.kind = HR_COMMAND_WAIT, .as.wait = {loan.fence}},
                              .awaited = &point};
    hr_status status = hr_stream_submit(stream, &operation);
    hr_fence_return(&loan);
    return status;
}

// False only if the point is sure to end well, so that a GPU's waits need not stop at the host.
static bool may_end_badly(hr_stream *waiter, hr_point point) {
    hr_stream *source = point.stream;
    bool is_settled = hr_point_has_ended(point);
    if (!is_settled && source->device == waiter->device &&
        !hr_device_can(source->device, HR_CAN_SKIP_WORK)) {
        is_settled = hr_point_poll((hr_point){source, source->last_fallible});
    }
    return !is_settled || hr_point_may_be_poisoned(point);
}

static void do_nothing(hr_call *call) { (void)call; }

hr_status hr_stream_take_number(hr_stream *stream) {
    if (hr_device_can(stream->device, HR_CAN_COUNT_WORK)) {
        return hr_stream_call(stream, &(hr_operation){0}, &(hr_call){.run = do_nothing},
                              sizeof(hr_call));
    }
    // The next fence covers it, as in hr_stream_tail.
    hr_mutex_lock(&stream->submit_lock);
    hr_status status = hr_stream_open_queue(stream);
    if (status == HR_OK) stream->submitted++;
    hr_mutex_unlock(&stream->submit_lock);
    return status;
}

static hr_status order_after(hr_stream *stream, hr_point point, const hr_clock *clock, bool inherit,
                             bool is_checked) {
    if (point.stream == stream && point.number >= stream->first_number) return HR_OK;
    hr_status status = hr_stream_follows(stream, point) ? HR_OK : queue_wait(stream, point);
    follow_call follow = {{.run = run_follow},
                          point,
                          status == HR_ERROR_UNSUPPORTED,
                          inherit && may_end_badly(stream, point)};
    if (!follow.waits && status != HR_OK) return status;
    if (follow.waits || follow.inherits) {
        hr_operation operation = {.may_fail = follow.inherits,
                                  .awaited = follow.waits ? &point : NULL};
        HR_TRY(hr_stream_call(stream, &operation, &follow.call, sizeof follow));
    }
    if (is_checked) HR_TRY(hr_stream_take_number(stream));

    hr_mutex_lock(&stream->order_lock);
    status = hr_clock_raise(&stream->clock, point.stream->slot, point.number);
    if (status == HR_OK && clock) status = hr_clock_merge(&stream->clock, clock);
    HR_OBSERVE(HR_OBSERVED_WAIT, .name = "", .point = hr_stream_latest(stream), .awaited = point);
    if (is_checked) HR_TELL_CHECKER(stream_waits, hr_stream_latest(stream), point);
    hr_mutex_unlock(&stream->order_lock);
    return status;
}

hr_status hr_stream_follow(hr_stream *stream, hr_point point, const hr_clock *clock, bool inherit) {
    return order_after(stream, point, clock, inherit, hr_is_checked());
}

hr_status hr_stream_follow_for_memory(hr_stream *stream, hr_point point) {
    return order_after(stream, point, NULL, false, false);
}

hr_status hr_stream_follow_mark(hr_stream *stream, const hr_mark *mark) {
    const hr_recorder *recorder = mark->recorder ? mark->recorder : stream->recorder;
    if (HR_UNLIKELY(recorder)) return recorder->follow(stream, mark);
    return hr_stream_follow(stream, mark->point, &mark->clock, true);
}

hr_status hr_stream_wait_stream(hr_stream *stream, hr_stream *other) {
    HR_TRY(hr_stream_resolve(&stream, NULL));
    if (!other) HR_TRY(hr_current_stream(stream->device, &other));
    hr_mark mark = {0};
    hr_status status = hr_stream_mark(other, &mark);
    if (status == HR_OK) status = hr_stream_follow_mark(stream, &mark);
    hr_clock_free(&mark.clock);
    return status;
}

hr_status hr_stream_wait_native(hr_stream *stream, void *native) {
    HR_TRY(hr_stream_resolve(&stream, NULL));
    HR_TRY(hr_stream_require_live(stream, "wait for another library on"));
    hr_device *device = stream->device;
    if (!device->backend->native_record) {
        return HR_ERROR(HR_ERROR_UNSUPPORTED, "%s cannot wait for a stream that it has not adopted",
                        device->name);
    }
    HR_TRY(hr_device_hold(device));
    hr_operation operation = {.command.kind = HR_COMMAND_WAIT};
    hr_fence *fence = &operation.command.as.wait.fence;
    hr_status status = device->backend->native_record(device->handle, native, fence);
    if (status == HR_OK) {
        status = hr_stream_submit(stream, &operation);
        device->backend->fence_release(*fence);
    }
    hr_device_drop(device);
    return status;
}
