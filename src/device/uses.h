// Who has used a piece of memory: the latest use on each stream.
#ifndef HR_DEVICE_USES_H
#define HR_DEVICE_USES_H

#include "device/stream.h"

// Marks a use that lasts until the memory or the stream is released; see hr_buffer_record_stream.
// The rest of such a number says which of the handle's lives it belongs to.
#define HR_USE_OPEN ((uint64_t)1 << 63)

static inline uint64_t hr_use_open_on(const hr_stream *stream) {
    return HR_USE_OPEN | atomic_load_explicit(&stream->lives, memory_order_relaxed);
}

// Once claimed for a stream, it stays that stream's until the whole set is reset. Launches on
// different streams can therefore note their uses of one buffer without sharing a lock.
typedef struct hr_use {
    _Atomic(hr_stream *) stream;   // NULL until claimed
    _Atomic uint64_t number;       // written under that stream's submit_lock
    _Atomic(struct hr_use *) next; // set once; kept across resets
} hr_use;

// Invariant: the claimed entries come first, and each one's stream follows `birth`.
typedef struct hr_uses {
    hr_use first;
    hr_point birth; // where the memory's previous life ends; its stream is NULL if it has
    hr_use second;
} hr_uses;

// NOLINTBEGIN(bugprone-macro-parentheses)
#define HR_USES_EACH(use, uses) \
    for (hr_use *use = &(uses)->first; use && use->stream; use = use->next)
// NOLINTEND(bugprone-macro-parentheses)

// Starts a set in zeroed memory.
static inline void hr_uses_init(hr_uses *uses) { uses->first.next = &uses->second; }

// For the memory's sole owner.
static inline void hr_uses_reset(hr_uses *uses) {
    HR_USES_EACH (use, uses) {
        atomic_store_explicit(&use->stream, NULL, memory_order_relaxed);
        atomic_store_explicit(&use->number, 0, memory_order_relaxed);
    }
    uses->birth.stream = NULL;
}

static inline bool hr_uses_are_none(const hr_uses *uses) {
    return !uses->birth.stream && !atomic_load_explicit(&uses->first.stream, memory_order_relaxed);
}

static inline bool hr_use_is_for(const hr_use *use, const hr_stream *stream) {
    // Acquires the claim, and with it the wait that was queued before.
    return atomic_load_explicit(&use->stream, memory_order_acquire) == stream;
}

hr_status hr_uses_claim_slowly(hr_uses *uses, hr_stream *stream, hr_use **out_use);

// The stream's entry. The first time, the stream is made to follow the birth, so that memory from
// one stream's pool order is safe on any other. The caller holds no stream's lock.
static inline hr_status hr_uses_claim(hr_uses *uses, hr_stream *stream, hr_use **out_use) {
    *out_use = &uses->first;
    if (HR_LIKELY(hr_use_is_for(&uses->first, stream))) return HR_OK;
    return hr_uses_claim_slowly(uses, stream, out_use);
}

// The same if that takes no wait, and otherwise NULL.
hr_use *hr_uses_claim_quietly(hr_uses *uses, hr_stream *stream);

// The caller holds the stream's submit_lock.
static inline void hr_use_note(hr_use *use, uint64_t number) {
    uint64_t noted = atomic_load_explicit(&use->number, memory_order_relaxed);
    if (HR_LIKELY(noted < number) ||
        (noted & HR_USE_OPEN && noted != hr_use_open_on(use->stream))) {
        atomic_store_explicit(&use->number, number, memory_order_relaxed);
    }
}

// Where a claimed use ends, as things stand. A handle is reused only once all its work has ended.
static inline hr_point hr_use_end(hr_use *use) {
    uint64_t number = atomic_load_explicit(&use->number, memory_order_relaxed);
    if (number == hr_use_open_on(use->stream)) return hr_stream_tail(use->stream);
    return (hr_point){use->stream, number & HR_USE_OPEN ? 0 : number};
}

// Adds the points that must end before nothing touches the memory.
hr_status hr_uses_get_ends(hr_uses *uses, hr_points *ends);

// Fails in a forked child if a use ran on only in the parent, and the child has made none of its
// own.
hr_status hr_uses_report_left_behind(hr_uses *uses);

#endif
