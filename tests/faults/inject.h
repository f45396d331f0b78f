// Making the library's calls fail: to the system, through the linker's --wrap; to a back end, by
// rewriting its table; and to the CUDA double and PoCL. The library has no hook for any of it.
#ifndef HEADRACE_TESTS_INJECT_H
#define HEADRACE_TESTS_INJECT_H

#include "support.h"

typedef enum fault_mode {
    FAULT_ONCE,
    FAULT_LASTING, // every later call of the same kind fails too
    FAULT_LOSS,    // the device is lost; only calls to its back end or driver are counted
    FAULT_MODE_COUNT,
} fault_mode;

// Counts calls from now on, on all threads, and fails the nth. With 0 it only counts.
void inject(fault_mode mode, long nth);

// Stops, and returns the count.
long heal(void);

// The name of the call that was failed, or NULL if the nth has not come.
const char *injected_call(void);

// Brings the device's back end and driver under `inject`. Its kind is the one that can be lost.
void intercept(hr_device *device);

// For a program whose other libraries call the CUDA double too, and cannot bear its faults.
void spare_the_driver(void);

// The library's own mappings that it has not unmapped, in bytes.
size_t mapped_bytes(void);

// Between the parts of this file's implementation.
typedef enum call_kind { CALL_MEMORY, CALL_SYSTEM, CALL_BACKEND, CALL_DRIVER } call_kind;

bool must_fail(call_kind kind, const char *name);
bool must_lose(const char *name);

#endif
