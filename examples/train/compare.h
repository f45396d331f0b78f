// Trains in every mode from the same start, and measures each.
#ifndef TRAIN_COMPARE_H
#define TRAIN_COMPARE_H

#include "trainer.h"

// Times and memory leave out the first step, in which graphs are planned and pools grow.
typedef struct mode_figures {
    double step_seconds;  // until the device has finished; the median of the rounds
    double queue_seconds; // of those, what the host spent queuing the step
    double allocations;   // for each step
    uint64_t peak_bytes;  // allocated
    step_result result;   // of the last step
    uint64_t checksum;    // of every bit of that result, the weights and their velocities
} mode_figures;

typedef struct comparison {
    int64_t steps;
    mode_figures modes[MODES];
    bool identical; // the checksums are
} comparison;

// Runs `steps` steps in each mode, or as near to that as is worth timing.
hr_status compare_modes(hr_module *module, const step *s, int64_t steps, comparison *out_result);

#endif
