// The list of callbacks, and the loop that empties it.
#include "host/callback_thread.h"

#include "base/settings.h"
#include "base/sync.h"
#include "base/thread.h"

#include <sched.h>

// A driver blocks its caller once a stream is full, at about 1,024 operations on CUDA. The core
// would then keep the stream locked, which the host function that holds them up may need. So we say
// first that the queue is full, and the core waits without the lock. Host functions get more room,
// since they cannot wait for their stream.
enum { ROOM = 896, ROOM_FOR_CALLBACKS = 992 };

// Invariant: the list holds the callbacks after the first `finished`, up to `posted`. A post with
// no callback ends the thread.
struct hr_callback_thread {
    const hr_callback_ops *ops;
    pthread_t handle;
    hr_counter posted, arrived, finished;
    _Atomic size_t visitors; // in hr_callback_thread_arrive; raised before `arrived` is
    hr_mutex lock;
    hr_callback *oldest, *newest; // lock
};

static _Thread_local const char *served_type;

bool hr_callback_thread_serves(const char *type) {
    return served_type && strcmp(served_type, type) == 0;
}

static void *run_callbacks(void *argument) {
    hr_callback_thread *thread = argument;
    const hr_callback_ops *ops = thread->ops;
    served_type = ops->type;
    for (uint64_t index = 1;; index++) {
        hr_counter_wait(&thread->posted, index, ops->spins ? hr_spin_time() : 0, HR_FOREVER);
        hr_mutex_lock(&thread->lock);
        hr_callback *next = thread->oldest;
        hr_mutex_unlock(&thread->lock);
        if (!next) return NULL;
        ops->run(next, index);
        hr_mutex_lock(&thread->lock);
        thread->oldest = next->next;
        hr_mutex_unlock(&thread->lock);
        hr_counter_set(&thread->finished, index);
        if (ops->resume) ops->resume(next, index);
        free(next);
    }
}

hr_status hr_callback_thread_create(const hr_callback_ops *ops, hr_callback_thread **out_thread) {
    hr_callback_thread *thread = calloc(1, sizeof *thread);
    if (!thread) return HR_NO_HOST_MEMORY();
    thread->ops = ops;
    hr_status status =
        hr_thread_start(&thread->handle, ops->thread_name, HR_ROLE_STREAMS, run_callbacks, thread);
    if (status == HR_OK) {
        *out_thread = thread;
    } else {
        free(thread);
    }
    return status;
}

void hr_callback_thread_destroy(hr_callback_thread *thread) {
    if (!thread) return;
    hr_counter_add(&thread->posted, 1, HR_WAKE_ALL);
    pthread_join(thread->handle, NULL);
    while (thread->visitors > 0) sched_yield(); // they have nothing left to wait for
    free(thread);
}

void hr_callback_thread_post(hr_callback_thread *thread, hr_callback *callback) {
    callback->next = NULL;
    hr_mutex_lock(&thread->lock);
    *(thread->oldest ? &thread->newest->next : &thread->oldest) = callback;
    thread->newest = callback;
    hr_mutex_unlock(&thread->lock);
    hr_counter_add(&thread->posted, 1, HR_WAKE_ALL);
}

uint64_t hr_callback_thread_posted(const hr_callback_thread *thread) {
    return thread ? hr_counter_read(&thread->posted) : 0;
}

bool hr_callback_thread_wait(hr_callback_thread *thread, uint64_t count, uint64_t timeout) {
    if (!thread || hr_counter_read(&thread->finished) >= count) return true;
    return timeout > 0 && hr_counter_wait(&thread->finished, count, 0, timeout);
}

uint64_t hr_callback_thread_backlog(hr_callback_thread *thread, uint64_t position) {
    if (hr_counter_read(&thread->finished) == hr_counter_read(&thread->posted)) return 0;
    hr_mutex_lock(&thread->lock);
    const hr_callback *oldest = thread->oldest;
    uint64_t backlog = oldest ? position - oldest->position : 0;
    hr_mutex_unlock(&thread->lock);
    return backlog;
}

hr_status hr_callback_thread_check_room(hr_callback_thread *thread, uint64_t position) {
    if (!thread) return HR_OK;
    uint64_t room = hr_callback_thread_serves(thread->ops->type) ? ROOM_FOR_CALLBACKS : ROOM;
    return hr_callback_thread_backlog(thread, position) < room ? HR_OK : HR_ERROR_QUEUE_FULL;
}

void hr_callback_thread_arrive(hr_callback_thread *thread, bool holds) {
    thread->visitors++;
    uint64_t index = hr_counter_read(&thread->arrived) + 1;
    hr_counter_add(&thread->arrived, 1, HR_WAKE_ALL);
    if (holds) hr_callback_thread_wait(thread, index, HR_FOREVER);
    thread->visitors--;
}

bool hr_callback_thread_await_arrival(hr_callback_thread *thread, uint64_t index,
                                      uint64_t timeout) {
    return hr_counter_wait(&thread->arrived, index, thread->ops->spins ? hr_spin_time() : 0,
                           timeout);
}
