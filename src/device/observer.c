// The list of observers.
#include "device/observer.h"

#include "base/fork.h"
#include "base/thread.h"

typedef struct observer {
    hr_observer_function function;
    void *user;
} observer;

_Atomic bool hr_is_observed; // written under lock

static hr_mutex lock;
static observer *observers;    // lock
static size_t count, capacity; // lock

HR_FORK_GUARD(observers, .lock = &lock, .rank = HR_RANK_OBSERVERS)

void hr_observers_tell(const hr_observation *observation) {
    hr_mutex_lock(&lock);
    hr_this_thread.is_observing = true;
    for (size_t i = 0; i < count; i++) observers[i].function(observers[i].user, observation);
    hr_this_thread.is_observing = false;
    hr_mutex_unlock(&lock);
}

hr_status hr_observer_add(hr_observer_function function, void *user) {
    HR_REQUIRE(function);
    hr_mutex_lock(&lock);
    hr_status status = HR_RESERVE(observers, capacity, count + 1);
    if (status == HR_OK) {
        observers[count++] = (observer){function, user};
        hr_is_observed = true;
    }
    hr_mutex_unlock(&lock);
    return status;
}

void hr_observer_remove(hr_observer_function function, void *user) {
    hr_mutex_lock(&lock);
    size_t kept = 0;
    for (size_t i = 0; i < count; i++) {
        if (observers[i].function != function || observers[i].user != user) {
            observers[kept++] = observers[i];
        }
    }
    count = kept;
    hr_is_observed = count > 0;
    hr_mutex_unlock(&lock);
}
