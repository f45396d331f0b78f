// What a test can ask of the CUDA double, beyond cuda.h. See README.md.
#ifndef CUDA_DOUBLE_H
#define CUDA_DOUBLE_H

#pragma GCC visibility push(default)
#include <cuda.h>

// How many of a kind have been made and not given back: "contexts" (references to primary ones),
// "streams", "events", "modules", "allocations", "pinned", "reservations", "handles", "mappings",
// "graphs", "execs" or "green contexts". Or how often an entry point, such as "cuEventRecord", has
// been called.
long cuda_double_count(const char *what);

// Prints the kinds whose count is not zero, and returns the total.
long cuda_double_leaks(void);

// The exit status of a process that leaks, if CUDA_DOUBLE_LEAKS is set.
#define CUDA_DOUBLE_LEAKED 70

// Lets `after` calls of an entry point through, and fails the next with `result`.
void cuda_double_fail(const char *name, int after, CUresult result);

// Has every later call that would be let through get its result from `ask` first. After
// CUDA_ERROR_ILLEGAL_ADDRESS the current context has failed for good.
void cuda_double_ask(CUresult (*ask)(const char *entry));

// The stream of the latest cuLaunchKernel.
CUstream cuda_double_latest_launch(void);

// How many multiprocessors two green contexts have in common, or -1 if either is none.
int cuda_double_shared_multiprocessors(CUgreenCtx first, CUgreenCtx second);

// Misuse aborts the process, except between these two. The second returns the message of the
// first misuse, or "".
void cuda_double_expect_misuse(void);
const char *cuda_double_misuse(void);

#pragma GCC visibility pop
#endif
