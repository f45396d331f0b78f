// A communicator's state, and the list of those whose collectives an exit waits for.
#ifndef HR_COMM_COMMUNICATOR_H
#define HR_COMM_COMMUNICATOR_H

#include "memory/buffer.h"

#include <headrace/comm.h>

// Freed only when `last` has ended, so queued work counts no references.
//
// Invariant: each collective's stream follows the collective before, so only one runs at a time.
struct hr_comm {
    hr_refcount references;
    hr_link link; // the list's lock, in communicator.c
    hr_device *device;
    int rank, size;
    uint64_t timeout;
    bool is_unchecked;
    unsigned forks; // hr_fork_count when it was made
    hr_transport transport;
    struct hr_host_link *host; // exactly one of these two is set
    struct hr_watchdog *watchdog;
    _Atomic(const char *) failure; // set once: why it is broken

    hr_mutex lock; // may be held while a stream's queue is full
    hr_point last; // lock or the list's, and both to write; the end of the latest collective
    hr_resolved_span
        stage; // lock; pinned memory through which `host` reaches the device's, or none
};

// Breaks it with the calling thread's message, unless it is broken. Returns the first cause.
const char *hr_comm_break(hr_comm *comm);

hr_status hr_comm_register(hr_comm *comm);
void hr_comm_set_last(hr_comm *comm, hr_point last);

// Takes it off the list, and frees it. Its transport and its stage must have been released.
void hr_comm_free(hr_comm *comm);

// Waits for each communicator's queued collectives, for up to its timeout, and only once.
void hr_comms_finish(void);

#endif
