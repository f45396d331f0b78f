// Arrays on a list, and a radix sort.
#include "plan/arrays.h"

typedef union hr_array_header {
    union hr_array_header *previous;
    max_align_t alignment;
} header;

void *hr_arrays_take(hr_arrays *arrays, size_t count, size_t item_size) {
    size_t bytes;
    bool too_large = __builtin_mul_overflow(count, item_size, &bytes) ||
                     __builtin_add_overflow(bytes, sizeof(header), &bytes);
    header *array = too_large ? NULL : calloc(1, bytes);
    if (!array) {
        arrays->failed = true;
        return NULL;
    }
    array->previous = arrays->latest;
    arrays->latest = array;
    return array + 1;
}

void hr_arrays_free(hr_arrays *arrays) {
    while (arrays->latest) {
        header *array = arrays->latest;
        arrays->latest = array->previous;
        free(array);
    }
}

static void insertion_sort(hr_keyed *entries, size_t count) {
    for (size_t i = 1; i < count; i++) {
        hr_keyed entry = entries[i];
        size_t at = i;
        for (; at > 0 && entries[at - 1].key > entry.key; at--) entries[at] = entries[at - 1];
        entries[at] = entry;
    }
}

void hr_sort_keyed(hr_keyed *entries, size_t count) {
    enum { FEW = 48, DIGIT_BITS = 8, DIGITS = 1 << DIGIT_BITS };
    if (count <= FEW) {
        insertion_sort(entries, count);
        return;
    }
    uint64_t varying = 0;
    for (size_t i = 1; i < count; i++) varying |= entries[i].key ^ entries[0].key;

    hr_keyed *from = entries, *to = entries + count;
    while (varying) {
        int shift = __builtin_ctzll(varying);
        varying &= ~((uint64_t)(DIGITS - 1) << shift);
        size_t next[DIGITS + 1] = {0};
        for (size_t i = 0; i < count; i++) next[(from[i].key >> shift) % DIGITS + 1]++;
        for (size_t digit = 1; digit < DIGITS; digit++) next[digit] += next[digit - 1];
        for (size_t i = 0; i < count; i++) to[next[(from[i].key >> shift) % DIGITS]++] = from[i];
        hr_keyed *sorted = to;
        to = from;
        from = sorted;
    }
    if (from != entries) memcpy(entries, from, count * sizeof *entries);
}
