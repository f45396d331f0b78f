// The list of deferred releases, and the thread that calls a driver when others must not.
#include "host/releaser.h"

#include "base/list.h"
#include "base/sync.h"
#include "base/thread.h"

#define PERIOD HR_MILLISECOND

struct hr_releaser {
    void *device; // these two are fixed
    void (*poll)(void *device);

    hr_mutex flush_lock; // held while deferred releases are made; before the back end's locks
    hr_mutex lock;       // never held over a call to the driver
    hr_link deferred;    // lock

    pthread_t thread;
    _Atomic bool has_thread; // set once, under lock
    _Atomic bool is_closing; // which ends the thread
    hr_counter requests;
};

typedef struct deferred {
    hr_link link;
    hr_release what;
} deferred;

hr_status hr_releaser_create(void *device, void (*poll)(void *device), hr_releaser **out_releaser) {
    hr_releaser *releaser = *out_releaser = calloc(1, sizeof *releaser);
    if (!releaser) return HR_NO_HOST_MEMORY();
    releaser->device = device;
    releaser->poll = poll;
    hr_list_init(&releaser->deferred);
    return HR_OK;
}

void hr_releaser_destroy(hr_releaser *releaser) {
    if (!releaser) return;
    if (releaser->has_thread) {
        releaser->is_closing = true;
        hr_counter_add(&releaser->requests, 1, HR_WAKE_ALL);
        pthread_join(releaser->thread, NULL);
    }
    hr_releaser_flush(releaser);
    free(releaser);
}

void hr_releaser_release(hr_releaser *releaser, hr_release what, bool defers) {
    deferred *later = defers ? malloc(sizeof *later) : NULL;
    if (!later) {
        hr_releaser_flush(releaser);
        what.run(releaser->device, &what);
        return;
    }
    later->what = what;
    hr_mutex_lock(&releaser->lock);
    hr_list_insert_before(&releaser->deferred, &later->link);
    hr_mutex_unlock(&releaser->lock);
    hr_releaser_poll(releaser); // without a thread, the next flush makes it
}

void hr_releaser_flush(hr_releaser *releaser) {
    hr_link due;
    hr_list_init(&due);
    hr_mutex_lock(&releaser->flush_lock);
    hr_mutex_lock(&releaser->lock);
    hr_list_splice_before(&due, &releaser->deferred);
    hr_mutex_unlock(&releaser->lock);
    HR_LIST_EACH (deferred, next, &due, link) {
        next->what.run(releaser->device, &next->what);
        free(next);
    }
    hr_mutex_unlock(&releaser->flush_lock);
}

static void *serve(void *argument) {
    hr_releaser *releaser = argument;
    for (uint64_t seen = 0;; hr_sleep(PERIOD)) {
        hr_counter_wait(&releaser->requests, seen + 1, 0, HR_FOREVER);
        seen = hr_counter_read(&releaser->requests);
        if (releaser->is_closing) return NULL;
        hr_releaser_flush(releaser);
        if (releaser->poll) releaser->poll(releaser->device);
    }
}

bool hr_releaser_poll(hr_releaser *releaser) {
    if (!releaser->has_thread) {
        hr_mutex_lock(&releaser->lock);
        releaser->has_thread =
            releaser->has_thread || hr_thread_start(&releaser->thread, "hr-releaser",
                                                    HR_ROLE_STREAMS, serve, releaser) == HR_OK;
        hr_mutex_unlock(&releaser->lock);
    }
    hr_counter_add(&releaser->requests, 1, HR_WAKE_ALL);
    return releaser->has_thread;
}
