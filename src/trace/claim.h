// Opening a file that is written over a whole run, so that no two writers ever share one.
#ifndef HR_TRACE_CLAIM_H
#define HR_TRACE_CLAIM_H

#include "base/file.h"

typedef struct hr_claim {
    int file;
    // Chosen by a variable, which other processes inherit. No file is then replaced: "run.json"
    // becomes "run.PID.json" if it exists.
    bool is_from_setting;
    hr_path path;
} hr_claim;

// The file is empty, and locked until it is closed.
hr_status hr_claim_open(const char *path, bool is_from_setting, hr_claim *out_claim);

// These give 0 or an errno value, and leave the thread's message alone.
int hr_claim_write(const hr_claim *claim, const void *data, size_t size);
int hr_claim_close(hr_claim *claim);

// For a failure at exit, which no call can return. Whoever set the variable asked for a file, so
// the thread's message is printed for them.
void hr_claim_report_at_exit(const hr_claim *claim);

#endif
