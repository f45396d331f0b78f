// What each thread keeps to itself, and how the library starts threads.
#ifndef HR_BASE_THREAD_H
#define HR_BASE_THREAD_H

#include "base/clock.h"

#include <headrace/affinity.h>
#include <headrace/observer.h>
#include <headrace/site.h>

#include <pthread.h>

// An object that a thread has made current, and holds a reference to.
typedef struct hr_binding {
    void *object;
    hr_release_function release;
} hr_binding;

// Keep it small: initial-exec TLS comes from a fixed reserve that all loaded libraries share.
typedef struct hr_thread {
    hr_device *device;            // the thread's own choice, or NULL
    hr_point host_function;       // or other call command, running here; else its stream is NULL
    struct hr_points *ends_after; // of a host function: the work that its return waits for
    hr_stream *native_on;         // the stream that it is launching a native call on, or NULL
    hr_stream *borrowed;          // whose work it runs itself, or NULL; see hr_stream_borrow
    hr_binding *bindings;         // indexed by keys that the device layer gives out
    size_t binding_count;
    const _Atomic bool *interrupt; // if set, replaces the program's interrupt check
    const hr_site *site;           // see hr_site_set
    bool is_observing;             // it is inside an observer
    bool is_unobserved;            // observers are not told what it does, as during a replay
    bool shares_cpu;               // with the thread that last woke it, as far as it knows
} hr_thread;

extern _Thread_local hr_thread hr_this_thread HR_FAST_TLS;

static inline void *hr_thread_bound(size_t key) {
    return key < hr_this_thread.binding_count ? hr_this_thread.bindings[key].object : NULL;
}

// Takes over a reference to `object`, even on failure, and releases the one bound before.
hr_status hr_thread_bind(size_t key, void *object, hr_release_function release);

#define HR_INTERRUPT_CHECK_PERIOD (50 * HR_MILLISECOND)

// Runs the interrupt check, except in a host function. The check may run any code of the user's,
// such as Python's signal handlers, so the caller must hold no lock that has a level.
bool hr_wait_is_interrupted(void);
bool hr_wait_is_interruptible(void); // whether there is a check to run

// For a wait that polls: runs the check once in each period. `*checked_at` starts at 0.
bool hr_wait_poll_interrupt(uint64_t now, uint64_t *checked_at);

// Starts a named thread that leaves the process's signals to the user's threads.
hr_status hr_thread_start(pthread_t *out_thread, const char *name, hr_thread_role role,
                          void *(*run)(void *), void *argument);

#endif
