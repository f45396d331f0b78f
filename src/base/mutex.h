// The library's lock.
//
// Most programs launch and allocate from one thread, and two atomic instructions would be much
// of what either costs. A mutex may therefore come to favour the thread that keeps taking it, which
// then enters and leaves with plain stores. Any other thread takes the mutex as usual, withdraws
// the favour behind a heavy fence, and waits for the favourite to leave.
#ifndef HR_BASE_MUTEX_H
#define HR_BASE_MUTEX_H

#include "base/futex.h"

#include <pthread.h>

// One thread's for good: a former favourite may still write to it, before it sees that it is out of
// favour.
typedef struct hr_seat {
    uintptr_t thread;          // set once, before the seat is first favoured
    _Atomic uint32_t is_taken; // written by that thread alone
} hr_seat;

// All zeros is ready. But for the seats, it belongs to whoever has its mutex's `state`.
typedef struct hr_favours {
    hr_seat seats[4]; // further threads are never favoured
    uintptr_t last_thread;
    uint32_t streak;      // of that thread's
    uint32_t withdrawals; // each doubles the streak that is needed
} hr_favours;

// All zeros is unlocked, and favours nobody.
//
// Invariant: it is held by whoever has taken `state` and seen the favoured seat empty or its own,
// or else by the thread that has taken its seat and then seen it favoured.
typedef struct hr_mutex {
    _Atomic uint32_t state;
    _Atomic(hr_seat *) favoured; // written by whoever has `state`
    hr_seat *held_from;          // the holder's own; NULL if it came by `state`
    hr_favours *favours;         // NULL, or set before first use; then neither is ever freed
} hr_mutex;

enum { HR_MUTEX_FREE, HR_MUTEX_HELD, HR_MUTEX_CONTENDED };

// The streak that first earns a thread the favour.
enum { HR_FAVOURING_STREAK = 512 };

static inline uintptr_t hr_thread_identity(void) {
#if defined(__x86_64__)
    uintptr_t pointer;
    __asm__("mov %%fs:0, %0" : "=r"(pointer));
    return pointer;
#else
    return (uintptr_t)pthread_self();
#endif
}

void hr_mutex_lock_by_state(hr_mutex *mutex);
void hr_mutex_unlock_by_state(hr_mutex *mutex);

HR_INLINE void hr_mutex_leave_seat(hr_mutex *mutex, hr_seat *seat) {
    atomic_store_explicit(&seat->is_taken, false, memory_order_release); // to withdraw_favour
    hr_light_fence();
    if (HR_UNLIKELY(atomic_load_explicit(&mutex->favoured, memory_order_relaxed) != seat)) {
        hr_futex_wake(&seat->is_taken, 1);
    }
}

HR_INLINE void hr_mutex_lock(hr_mutex *mutex) {
    // Acquires the seat's `thread`. All else came with `state`, when this thread earned the favour.
    hr_seat *seat = atomic_load_explicit(&mutex->favoured, memory_order_acquire);
    if (HR_LIKELY(seat && seat->thread == hr_thread_identity())) {
        atomic_store_explicit(&seat->is_taken, true, memory_order_relaxed);
        hr_light_fence(); // with the heavy one in withdraw_favour
        if (HR_LIKELY(atomic_load_explicit(&mutex->favoured, memory_order_acquire) == seat)) {
            mutex->held_from = seat;
            return;
        }
        hr_mutex_leave_seat(mutex, seat);
    }
    hr_mutex_lock_by_state(mutex);
}

HR_INLINE void hr_mutex_unlock(hr_mutex *mutex) {
    hr_seat *seat = mutex->held_from;
    if (HR_LIKELY(seat)) {
        mutex->held_from = NULL;
        hr_mutex_leave_seat(mutex, seat);
    } else {
        hr_mutex_unlock_by_state(mutex);
    }
}

// False if it is held, by the caller too.
bool hr_mutex_try_lock(hr_mutex *mutex);

// For a forked child: frees the lock. True if it was held.
bool hr_mutex_inherit(hr_mutex *mutex);

#endif
