// How the library tells observers.
#ifndef HR_DEVICE_OBSERVER_H
#define HR_DEVICE_OBSERVER_H

#include "base/common.h"

#include <headrace/observer.h>

extern _Atomic bool hr_is_observed;

void hr_observers_tell(const hr_observation *observation) __attribute__((cold));

// Takes hr_observation's initialisers, and evaluates them only if someone is listening.
#define HR_OBSERVE(...) \
    do { \
        if (HR_UNLIKELY(atomic_load_explicit(&hr_is_observed, memory_order_relaxed))) \
            hr_observers_tell(&(hr_observation){__VA_ARGS__}); \
    } while (0)

#endif
