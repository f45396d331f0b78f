// What the code at an address is called.
#ifndef HR_HOST_SYMBOLS_H
#define HR_HOST_SYMBOLS_H

#include "base/file.h"

typedef struct hr_symbol {
    hr_path file; // without debug information, "module+0xoffset"
    char function[256];
    uint32_t line;
} hr_symbol;

// Fills in as much as can be learnt.
void hr_symbol_find(const void *code, hr_symbol *out_symbol);

#endif
