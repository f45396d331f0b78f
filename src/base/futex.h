// What the locks and counters ask of the kernel.
#ifndef HR_BASE_FUTEX_H
#define HR_BASE_FUTEX_H

#include "base/clock.h"

// Linux's own headers do not come with every C library.
enum { HR_FUTEX_WAIT = 0, HR_FUTEX_WAKE = 1, HR_FUTEX_PRIVATE = 128 };

// Sleeps if *word is `expected`. May return early; callers check again.
void hr_futex_wait(_Atomic uint32_t *word, uint32_t expected, uint64_t timeout);

// Returns how many it woke.
long hr_futex_wake(_Atomic uint32_t *word, int count);

#endif
