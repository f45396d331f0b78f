// Keeping any number of independent peaks.
#include "memory/ledger.h"

static void raise_to(hr_memory_usage *peak, const hr_memory_usage *usage) {
    peak->requested = hr_max(peak->requested, usage->requested);
    peak->allocated = hr_max(peak->allocated, usage->allocated);
    peak->pending = hr_max(peak->pending, usage->pending);
    peak->idle = hr_max(peak->idle, usage->idle);
    peak->reserved = hr_max(peak->reserved, usage->reserved);
}

void hr_ledger_note(hr_ledger *ledger) { raise_to(&ledger->recent, &ledger->now); }

static void fold(hr_ledger *ledger) {
    hr_ledger_note(ledger);
    HR_LIST_EACH (hr_peaks, peaks, &ledger->watchers, link) {
        raise_to(&peaks->usage, &ledger->recent);
    }
    ledger->recent = ledger->now;
}

void hr_ledger_init(hr_ledger *ledger) {
    hr_list_init(&ledger->watchers);
    hr_ledger_watch(ledger, &ledger->own);
}

void hr_ledger_watch(hr_ledger *ledger, hr_peaks *peaks) {
    hr_ledger_restart(ledger, peaks, HR_PEAK_ALL);
    hr_list_insert_before(&ledger->watchers, &peaks->link);
}

void hr_ledger_restart(hr_ledger *ledger, hr_peaks *peaks, unsigned which) {
    fold(ledger);
    if (which & HR_PEAK_REQUESTED) peaks->usage.requested = ledger->now.requested;
    if (which & HR_PEAK_ALLOCATED) peaks->usage.allocated = ledger->now.allocated;
    if (which & HR_PEAK_PENDING) peaks->usage.pending = ledger->now.pending;
    if (which & HR_PEAK_IDLE) peaks->usage.idle = ledger->now.idle;
    if (which & HR_PEAK_RESERVED) peaks->usage.reserved = ledger->now.reserved;
}

hr_memory_usage hr_ledger_read(hr_ledger *ledger, const hr_peaks *peaks) {
    fold(ledger);
    return peaks->usage;
}
