// Running a program again and again, with a later call failing each time.
//
// A program makes its calls through STEP. After a fault that came once, STEP makes the call again,
// and the program must go on to the right results. After any other it ends the program, and what
// that owned is released while the fault lasts. Either way all devices must then release, leaving
// no thread, mapping, file or driver object, and the whole program must run right afterwards. In a
// build with ASan, its leak checker looks at the heap.
//
// FAULTS=all tries every call, FAULTS=last the last, and FAULTS=N about N for each program and
// mode, chosen by FAULT_SEED. FAULT=MODE:N makes one trial in place, for a debugger.
#ifndef HEADRACE_TESTS_TRIAL_H
#define HEADRACE_TESTS_TRIAL_H

#include "inject.h"

// The number of trials that failed. The caller has not touched the library.
int sweep(void (*program)(void), const char *device_name);

#define SWEEP(program, device) \
    TEST(program##_on_##device) { assert_int_equal(sweep(program, #device), 0); }

// ---- For programs ----

#define STEP_WITH(attempts, call) \
    for (int left_ = (attempts); !has_passed((begin_step(), (call)), --left_, #call, __LINE__);) { \
    }

#define STEP(call) STEP_WITH(2, call)

// For a call that uses something up even when it fails.
#define LAST_CHANCE(call) STEP_WITH(1, call)

void begin_step(void);
bool has_passed(hr_status status, int attempts_left, const char *call, int line);

// The device under trial, which is also the default.
extern hr_device *tried;

// Calls release(object) when the program ends, latest first, or at `disown`.
void own(void *object, hr_release_function release);
void disown(void *object);

#define OWN(object, release) own(object, (hr_release_function)(void (*)(void))(release))

// A token for the library to release: by the end each must have been given to give_back once.
void *lend(void);
void give_back(void *token);

// Holds the stream until `let_go`, a fault or the end, since a call that is short of memory may
// wait for work.
void hold_back(hr_stream *stream);
void let_go(void);

#endif
