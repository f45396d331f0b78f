// What the code at an address is called.
#ifndef HR_HOST_SYMBOLS_H
#define HR_HOST_SYMBOLS_H

#include "base/file.h"

typedef struct hr_code_place {
    hr_path file; // without debug information, "module+0xoffset"
    char function[256];
    uint32_t line;
} hr_code_place;

// Loads libdw, if it is installed. It must precede the first search.
void hr_symbols_prepare(void);

// Fills in as much as can be learnt. Only the loader names a function that has no debug
// information, and asking it waits for any library that another thread is loading.
void hr_symbols_find(const void *code, bool may_wait, hr_code_place *out_place);

#endif
