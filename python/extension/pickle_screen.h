// The check of a pickle's instructions. It needs no Python, so that it can be fuzzed on its own.
#ifndef HEADRACE_PYTHON_PICKLE_SCREEN_H
#define HEADRACE_PYTHON_PICKLE_SCREEN_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// The scratch bytes that a pickle of that size needs. They are touched only as they are used.
size_t pickle_room(size_t size);

// NULL if it is plain data, and `*out_place` is where it ends. Otherwise what is wrong, and where.
const char *pickle_problem(const uint8_t *bytes, size_t size, uint8_t *room, size_t *out_place);

#endif
