// The bytes that a pool, or all of a device's pools, hold now and have held at most.
#ifndef HR_MEMORY_LEDGER_H
#define HR_MEMORY_LEDGER_H

#include "base/list.h"

#include <headrace/pool.h>

// Peaks since some moment of the owner's choosing.
typedef struct hr_peaks {
    hr_link link;
    hr_memory_usage usage;
} hr_peaks;

// Allocations raise `recent` alone, however many watch. It is folded into every set of peaks when
// one is read, started or reset.
//
// Invariants: now.reserved = now.allocated + now.pending + now.idle. A true peak is the greater
// of the one in its set and the one in `recent`.
typedef struct hr_ledger {
    hr_memory_usage now, recent;
    hr_link watchers; // hr_peaks
    hr_peaks own;     // those of hr_memory_stats
} hr_ledger;

void hr_ledger_init(hr_ledger *ledger);

// Raises `recent` to `now`. Changes that take several steps call it after the last.
void hr_ledger_note(hr_ledger *ledger);

void hr_ledger_watch(hr_ledger *ledger, hr_peaks *peaks);
void hr_ledger_restart(hr_ledger *ledger, hr_peaks *peaks, unsigned which); // hr_peak bits
hr_memory_usage hr_ledger_read(hr_ledger *ledger, const hr_peaks *peaks);

// The two common changes, which note just the peaks that they can raise.

static inline void hr_ledger_allocate(hr_ledger *ledger, uint64_t requested, uint64_t allocated) {
    hr_memory_usage *now = &ledger->now;
    now->requested += requested;
    now->allocated += allocated;
    now->idle -= allocated;
    ledger->recent.requested = hr_max(ledger->recent.requested, now->requested);
    ledger->recent.allocated = hr_max(ledger->recent.allocated, now->allocated);
}

static inline void hr_ledger_release(hr_ledger *ledger, uint64_t requested, uint64_t allocated,
                                     bool is_pending) {
    hr_memory_usage *now = &ledger->now;
    now->requested -= requested;
    now->allocated -= allocated;
    if (is_pending) {
        now->pending += allocated;
        ledger->recent.pending = hr_max(ledger->recent.pending, now->pending);
    } else {
        now->idle += allocated;
        ledger->recent.idle = hr_max(ledger->recent.idle, now->idle);
    }
}

#endif
