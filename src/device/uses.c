// Claiming an entry in a set of uses.
#include "device/uses.h"

static hr_status next_entry(hr_use **use) {
    hr_use *next = (*use)->next;
    if (!next) {
        hr_use *added = calloc(1, sizeof *added);
        if (!added) return HR_NO_HOST_MEMORY();
        if (atomic_compare_exchange_strong(&(*use)->next, &next, added)) {
            next = added;
        } else {
            free(added);
        }
    }
    *use = next;
    return HR_OK;
}

hr_status hr_uses_claim_slowly(hr_uses *uses, hr_stream *stream, hr_use **out_use) {
    hr_point birth = uses->birth;
    for (hr_use *use = &uses->first;;) {
        hr_stream *owner = use->stream;
        if (!owner) {
            if (birth.stream && !hr_stream_follows(stream, birth)) {
                HR_TRY(hr_stream_follow_for_memory(stream, birth));
            }
            if (atomic_compare_exchange_strong(&use->stream, &owner, stream)) owner = stream;
        }
        if (owner == stream) {
            *out_use = use;
            return HR_OK;
        }
        HR_TRY(next_entry(&use));
    }
}

hr_use *hr_uses_claim_quietly(hr_uses *uses, hr_stream *stream) {
    hr_point birth = uses->birth;
    if (birth.stream && birth.stream != stream && !hr_point_has_ended(birth)) return NULL;
    hr_use *use;
    return hr_uses_claim_slowly(uses, stream, &use) == HR_OK ? use : NULL;
}

hr_status hr_uses_get_ends(hr_uses *uses, hr_points *ends) {
    if (uses->birth.stream) HR_TRY(hr_points_add(ends, uses->birth));
    HR_USES_EACH (use, uses) HR_TRY(hr_points_add(ends, hr_use_end(use)));
    return HR_OK;
}

hr_status hr_uses_report_left_behind(hr_uses *uses) {
    hr_point left = {0};
    HR_USES_EACH (use, uses) {
        hr_point end = {use->stream, use->number};
        if (end.number > end.stream->last_at_fork) return HR_OK;
        if (end.number > end.stream->ended_at_fork) left = end;
    }
    return left.stream ? hr_failure_report(left) : HR_OK;
}
