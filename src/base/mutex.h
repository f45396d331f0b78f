// The library's lock, and the order in which all its locks are taken.
#ifndef HR_BASE_MUTEX_H
#define HR_BASE_MUTEX_H

#include "base/futex.h"

#include <pthread.h>

// The order of all the locks. A thread waits only for a lock that is listed after all that it
// holds. Those separated by commas are never nested, and "then" gives an order within one entry.
//
// The outer locks have no level. They may be held while waiting for queued work or other ranks:
//   - a pool's pause_lock and a device's collect_lock, which are only ever tried;
//   - the registry's start_lock, then a platform's lock, the checker's switch_lock;
//   - an allocator's lock, a platform's registration_lock;
//   - a graph's lock, then its shared block's, then that of the list of captures, then that of the
//     graph being captured;
//   - MPI's load_lock, its start_lock, a communicator's lock;
//   - the timeline's lock.
//
// The rest follow. Assertions check the order of those whose `level` is set, and that none of those
// is held while waiting for queued work. A fork takes its locks in this order too (fork.h).
typedef enum hr_lock_level {
    HR_LEVEL_NONE,
    HR_LEVEL_RESOURCES, // an hr_resource_list's: a device's modules, its timestamps
    HR_LEVEL_SPACE,     // a memory space's
    // A stream's submit_lock; then a device's lifecycle_lock, a communicator's watchdog's lock.
    HR_LEVEL_SUBMIT,
    HR_LEVEL_RESERVATIONS,
    // A stream's fence_lock; then the back ends' locks, which any call to a back end may take:
    //   - CPU: the workers' start_lock.
    //   - A releaser's flush_lock, before any of its back end's.
    //   - GPU: open_lock; then pages_lock, and the locks of modules, kernels, communicators, groups
    //     and fallible queues; then its releaser's and its stacks'.
    //   - Ascend: a device's pages_lock, its calls_lock; then its event pools'.
    //   - OpenCL: a module's, a kernel's; then the device's.
    HR_LEVEL_FENCES,
    HR_LEVEL_ORDER, // a stream's order_lock
    // A device's lock, a stream's failure_lock, a space's stats_lock, an event's, an interprocess
    // event's, a callback thread's, that of MPI's calls, and those of the lists of platforms,
    // graphs, communicators and watchers.
    HR_LEVEL_LEAF,
    HR_LEVEL_LEASE,     // a lease's, which is that of its stream's cache
    HR_LEVEL_OBSERVERS, // the list of observers'
    // The checker's, the timeline's notes_lock, the list of recordings'; then a recording's.
    HR_LEVEL_OBSERVER,
    // Those of the settings, the threads' roles and the unseen failures; then the fork guards'.
    HR_LEVEL_BASE,
    HR_LEVEL_COUNT,
} hr_lock_level;

// All zeros is unlocked.
typedef struct hr_mutex {
    _Atomic uint32_t state;
    hr_lock_level level; // set before first use
} hr_mutex;

// CONTENDED is held, and a thread may be asleep on it.
enum { HR_MUTEX_FREE, HR_MUTEX_HELD, HR_MUTEX_CONTENDED };

// With assertions on, each thread lists the locks with a level that it holds.
#ifdef HR_ASSERTIONS
void hr_mutex_note(const hr_mutex *mutex, bool is_held);
#else
#define hr_mutex_note(mutex, is_held) ((void)0)
#endif

// For assertions. They know only of locks that have a level.
bool hr_mutex_may_lock(const hr_mutex *mutex);
bool hr_mutex_is_held(const hr_mutex *mutex);
bool hr_holds_no_lock(void);

HR_INLINE bool hr_mutex_take_if_free(hr_mutex *mutex) {
    uint32_t expected = HR_MUTEX_FREE;
    // Acquires the exchange in hr_mutex_release.
    return atomic_compare_exchange_strong_explicit(&mutex->state, &expected, HR_MUTEX_HELD,
                                                   memory_order_acquire, memory_order_relaxed);
}

// Takes a lock that was held a moment ago. False if `timeout` passes first.
bool hr_mutex_wait(hr_mutex *mutex, uint64_t timeout);

// These two ignore levels, as a fork must.
HR_INLINE bool hr_mutex_acquire(hr_mutex *mutex, uint64_t timeout) {
    return HR_LIKELY(hr_mutex_take_if_free(mutex)) || (timeout && hr_mutex_wait(mutex, timeout));
}

HR_INLINE void hr_mutex_release(hr_mutex *mutex) {
    uint32_t state = atomic_exchange_explicit(&mutex->state, HR_MUTEX_FREE, memory_order_release);
    if (HR_UNLIKELY(state == HR_MUTEX_CONTENDED)) hr_futex_wake(&mutex->state, 1);
}

HR_INLINE void hr_mutex_lock(hr_mutex *mutex) {
    HR_ASSERT(hr_mutex_may_lock(mutex));
    hr_mutex_acquire(mutex, HR_FOREVER);
    hr_mutex_note(mutex, true);
}

// False if another thread holds it for all of `timeout`.
HR_INLINE bool hr_mutex_lock_within(hr_mutex *mutex, uint64_t timeout) {
    HR_ASSERT(hr_mutex_may_lock(mutex));
    if (HR_UNLIKELY(!hr_mutex_acquire(mutex, timeout))) return false;
    hr_mutex_note(mutex, true);
    return true;
}

// False if it is held, by the caller too. It cannot deadlock, so any level may be tried.
static inline bool hr_mutex_try_lock(hr_mutex *mutex) {
    if (!hr_mutex_take_if_free(mutex)) return false;
    hr_mutex_note(mutex, true);
    return true;
}

HR_INLINE void hr_mutex_unlock(hr_mutex *mutex) {
    hr_mutex_note(mutex, false);
    hr_mutex_release(mutex);
}

// For a forked child: frees the lock. True if it was held.
bool hr_mutex_inherit(hr_mutex *mutex);

#endif
