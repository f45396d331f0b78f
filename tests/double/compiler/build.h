// Compiles CUDA source for the host, with the system's C++ compiler.
#ifndef DOUBLE_BUILD_H
#define DOUBLE_BUILD_H

#include <stdbool.h>
#include <stddef.h>

typedef struct text {
    char *bytes; // with a NUL after them
    size_t size;
} text;

typedef struct source_file {
    char *name, *contents;
} source_file;

// files[0] is the program, and the others are headers. `flags` is shell text. Fills `log`, and on
// success `library`.
bool build(const source_file *files, int count, const char *flags, text *library, text *log);

#endif
