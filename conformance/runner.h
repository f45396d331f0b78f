// Between the program, which never touches a device, and its workers, which run the cases. A case
// that fails, crashes or hangs thereby costs one worker, and the next carries on behind it.
#ifndef RUNNER_H
#define RUNNER_H

#include "suite.h"

#include <limits.h>

typedef enum verdict { PASSED, FAILED, SKIPPED, NO_DEVICE } verdict;

// A worker sends one for each case. A pipe carries it whole.
typedef struct report {
    verdict verdict;
    bool is_last; // from this worker
    char text[PIPE_BUF / 2];
} report;

extern test_case *all_cases; // by group, and then in the order of their file

// Runs `first` and the cases linked behind it, reporting to the file descriptor.
_Noreturn void run_worker(const char *device_name, const test_case *first, int reports);

#endif
