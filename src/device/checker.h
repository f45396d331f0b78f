// What the checker must know beyond what observers are told.
//
// The runtime's own clocks move with whatever it happens to see end, and with the waits that a pool
// happens to need. The checker is told only of the order that the program can count on.
#ifndef HR_DEVICE_CHECKER_H
#define HR_DEVICE_CHECKER_H

#include "base/thread.h"

struct hr_buffer_record;
struct hr_uses;

// Any lock may be held, unless noted.
typedef struct hr_checker {
    // The work from `point` on follows `awaited`. While checked, each such wait has a number of
    // its own, so that a point stands for the same order whether or not the wait was needed.
    void (*stream_waits)(hr_point point, hr_point awaited);
    void (*host_waits)(hr_point awaited);
    void (*concludes)(void); // after the host's waits, with no lock held
    // The caller's own memory is the other side of a copy. `mode` is hr_access_mode bits.
    void (*host_copies)(const void *pointer, size_t size, unsigned mode);

    void (*wraps)(hr_buffer buffer);
    void (*exposes)(hr_buffer buffer); // it may be written by its address from now on
    void (*refuses)(hr_buffer buffer); // a handle that has been released
    void (*restores)(hr_buffer buffer, bool has_contents); // its pool has been resumed
    // The work from `point` on, or with no stream in it the host, follows the buffer's birth, and
    // its `uses` unless they are NULL.
    void (*follows)(hr_point point, hr_buffer buffer, struct hr_uses *uses);
    // Its handle has just died, and its uses are still there. The owner's release function of a
    // wrapped one may be replaced.
    void (*releases)(hr_buffer buffer, struct hr_buffer_record *record);
} hr_checker;

extern _Atomic(const hr_checker *) hr_the_checker; // NULL unless it is on

// The name of every copy. The checker goes by this very pointer, since a kernel may be called
// "copy" too.
extern const char hr_copy_name[];

// Released streams whose handles are kept out of use while it is, since a handle's next stream
// would seem to follow its last.
#define HR_CHECKED_SPARE_STREAMS 64

static inline bool hr_is_checked(void) {
    return HR_UNLIKELY(atomic_load_explicit(&hr_the_checker, memory_order_relaxed));
}

// NOLINTNEXTLINE(bugprone-macro-parentheses)
#define HR_TELL_CHECKER(what, ...) \
    do { \
        const hr_checker *checker_ = atomic_load_explicit(&hr_the_checker, memory_order_relaxed); \
        if (HR_UNLIKELY(checker_) && !hr_this_thread.is_unobserved) checker_->what(__VA_ARGS__); \
    } while (0)

#endif
