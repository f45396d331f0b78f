// What a test can ask of any double, beyond its vendor's interface. See README.md.
#ifndef DOUBLE_CONTROLS_H
#define DOUBLE_CONTROLS_H

#pragma GCC visibility push(default)
#include <cuda.h>
#pragma GCC visibility pop

// The exit status of a process that leaks, if <vendor>_DOUBLE_LEAKS is set.
#define DOUBLE_LEAKED 70

// Each double has these after a prefix of its own, as in cuda_double_count.
//
// count          How many of a kind have been made and not given back: "contexts" (references to
//                primary ones), "streams", "events", "modules", "allocations", "pinned",
//                "reservations", "handles", "mappings", "graphs", "execs" or "green contexts". Or
//                how often an entry point, such as "cuEventRecord", has been called.
// leaks          Prints the kinds whose count is not zero, and returns the total.
// fail           Lets `after` calls of an entry point through, and fails the next with `result`.
// ask            Has every later call that would be let through get its result from `ask` first.
//                After CUDA_ERROR_ILLEGAL_ADDRESS the current context has failed for good.
// expect_misuse  Misuse aborts the process, except between this and the next.
// misuse         The message of the first misuse, or "".
#define DOUBLE_API __attribute__((visibility("default")))
#define DECLARE_CONTROLS(prefix) \
    DOUBLE_API long prefix##_count(const char *what); \
    DOUBLE_API long prefix##_leaks(void); \
    DOUBLE_API void prefix##_fail(const char *name, int after, CUresult result); \
    DOUBLE_API void prefix##_ask(CUresult (*ask)(const char *entry)); \
    DOUBLE_API void prefix##_expect_misuse(void); \
    DOUBLE_API const char *prefix##_misuse(void)

#endif
