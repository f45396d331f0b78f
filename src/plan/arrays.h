// The planner's working arrays: allocated together, and sorted by key.
#ifndef HR_PLAN_ARRAYS_H
#define HR_PLAN_ARRAYS_H

#include "base/common.h"

// Owns arrays that are freed together. All zeros is empty. Take all that is needed, and then check
// hr_arrays_status once, before using any.
typedef struct hr_arrays {
    union hr_array_header *latest;
    bool failed;
} hr_arrays;

// `count` zeroed elements, or NULL.
void *hr_arrays_take(hr_arrays *arrays, size_t count, size_t item_size);
void hr_arrays_free(hr_arrays *arrays);

#define HR_TAKE(arrays, pointer, count) \
    ((pointer) = hr_arrays_take(arrays, count, sizeof(__typeof__((pointer)[0]))))

static inline hr_status hr_arrays_status(const hr_arrays *arrays) {
    return arrays->failed ? HR_NO_HOST_MEMORY() : HR_OK;
}

typedef struct hr_keyed {
    uint64_t key;
    uint32_t index;
} hr_keyed;

// Ascending and stable, so sorting by one key after another makes the last the most significant.
// `entries` has room for 2 * count, and the upper half is overwritten.
void hr_sort_keyed(hr_keyed *entries, size_t count);

// Flipping the sign bit keeps the order.
static inline uint64_t hr_key_of_time(int64_t time) { return (uint64_t)time ^ ((uint64_t)1 << 63); }

#define HR_OCTAVE ((uint32_t)1 << 23)

// About HR_OCTAVE * log2(value), for keys that are products. `value` must not be 0.
static inline uint32_t hr_logarithm(uint64_t value) {
    uint32_t zeros = (uint32_t)__builtin_clzll(value);
    return (63 - zeros) * HR_OCTAVE + (uint32_t)(value << zeros >> 40) % HR_OCTAVE;
}

#endif
