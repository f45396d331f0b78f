// Loans of buffers, and their order with other libraries' streams.
#include "device/checker.h"
#include "device/recorder.h"
#include "memory/buffer.h"

#include <headrace/buffer.h>
#include <headrace/exchange.h>

// ---- Loans ----

static hr_status lend_locked(hr_buffer_record *record) {
    if (record->pool) HR_TRY(hr_pool_require_unpaused(record->pool));
    HR_TRY(hr_record_retain(record));
    record->loans++;
    if (record->pool) record->pool->loans++;
    return HR_OK;
}

hr_status hr_buffer_begin_loan(hr_buffer buffer) {
    hr_buffer_record *record;
    HR_TRY(hr_buffer_lock(buffer, &record));
    hr_status status = lend_locked(record);
    hr_mutex_unlock(&record->space->lock);
    if (status == HR_OK) HR_TELL_CHECKER(exposes, buffer);
    return status;
}

hr_status hr_buffer_end_loan(hr_buffer buffer) {
    hr_buffer_record *record;
    HR_TRY(hr_buffer_lock(buffer, &record));
    bool is_lent = record->loans > 0;
    record->loans -= is_lent;
    if (record->pool) record->pool->loans -= is_lent;
    hr_mutex_unlock(&record->space->lock);
    return is_lent ? hr_buffer_release(buffer) : HR_ERROR(HR_ERROR_STATE, "the buffer is not lent");
}

// ---- Order ----

// A failure in the memory's previous life is none of this buffer's, so `inherit` is false for it.
typedef hr_status (*follower)(void *stream, hr_device *home, hr_point point, bool inherit);

static hr_status follow_uses(hr_buffer_record *record, follower follow, void *stream) {
    hr_device *home = record->space->device;
    if (record->uses.birth.stream) HR_TRY(follow(stream, home, record->uses.birth, false));
    HR_USES_EACH (use, &record->uses) {
        hr_point end = hr_use_end(use);
        if (end.number) HR_TRY(follow(stream, home, end, true));
    }
    return HR_OK;
}

static hr_status follow_on_ours(void *stream, hr_device *home, hr_point point, bool inherit) {
    (void)home;
    return inherit ? hr_stream_follow(stream, point, NULL, true)
                   : hr_stream_follow_for_memory(stream, point);
}

hr_status hr_stream_wait_buffer(hr_stream *stream, hr_buffer buffer) {
    hr_buffer_record *record;
    HR_TRY(hr_buffer_resolve(buffer, &record));
    if (!stream) HR_TRY(hr_current_stream(record->space->device, &stream));
    HR_TRY(hr_stream_require_live(stream, "wait for a buffer on"));
    HR_TRY(follow_uses(record, follow_on_ours, stream));
    HR_TELL_CHECKER(follows, hr_stream_latest(stream), buffer, &record->uses);
    return HR_OK;
}

static hr_status follow_on_theirs(void *native, hr_device *home, hr_point point, bool inherit) {
    hr_status status = HR_ERROR_UNSUPPORTED;
    if (point.stream->device == home && home->backend->native_wait) {
        hr_fence_loan loan;
        HR_TRY(hr_fence_borrow(point, &loan)); // which keeps the device open
        status = loan.stream ? home->backend->native_wait(home->handle, native, loan.fence) : HR_OK;
        hr_fence_return(&loan);
    }
    HR_TRY(status == HR_ERROR_UNSUPPORTED ? hr_point_wait(point, HR_FOREVER) : status);
    return inherit ? hr_failure_report(point) : HR_OK;
}

hr_status hr_native_stream_wait_buffer(void *native, hr_buffer buffer) {
    hr_buffer_record *record;
    HR_TRY(hr_buffer_resolve(buffer, &record));
    return follow_uses(record, follow_on_theirs, native);
}
