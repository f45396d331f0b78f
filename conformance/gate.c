// The gate, with which cases fix the order of events instead of hoping for it.
#include "suite.h"

#include <pthread.h>

// Holds are numbered from 1, so a stream that is slow to leave one is not caught by the next.
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
static uintptr_t latest_held;                   // the case's thread only
static uintptr_t latest_reached, latest_opened; // lock

static void raise_to(uintptr_t *counter, uintptr_t number) {
    pthread_mutex_lock(&lock);
    if (*counter < number) *counter = number;
    pthread_cond_broadcast(&changed);
    pthread_mutex_unlock(&lock);
}

static void await(const uintptr_t *counter, uintptr_t number) {
    pthread_mutex_lock(&lock);
    while (*counter < number) pthread_cond_wait(&changed, &lock);
    pthread_mutex_unlock(&lock);
}

static hr_status pass_gate(void *number) {
    raise_to(&latest_reached, (uintptr_t)number);
    await(&latest_opened, (uintptr_t)number);
    return HR_OK;
}

void hold(hr_stream *stream) {
    OK(hr_stream_launch_host(stream, pass_gate, (void *)++latest_held, NULL));
}

void await_gate(void) { await(&latest_reached, latest_held); }
void let_go(void) { raise_to(&latest_opened, latest_held); }
