// Compiles CUDA or HIP source for the host, with the system's C++ compiler.
#ifndef DOUBLE_BUILD_H
#define DOUBLE_BUILD_H

#include <stdbool.h>
#include <stddef.h>
#include <stdio.h>

typedef struct text {
    char *bytes; // with a NUL after them
    size_t size;
} text;

typedef struct source_file {
    char *name, *contents;
} source_file;

// files[0] is the source, and the others are headers.
typedef struct rtc_program {
    text image, ptx, log;
    int count;
    source_file files[];
} rtc_program;

rtc_program *new_rtc_program(const char *source, const char *name, int count,
                             const char *const *headers, const char *const *names);
void forget_results(rtc_program *self);
void free_rtc_program(rtc_program *self);

// What follows either spelling of an option, or NULL. `other` may be NULL.
const char *after(const char *option, const char *spelling, const char *other);

// Writes the option as shell text, if it defines a macro or names a folder of headers.
bool pass_on(const char *option, FILE *flags);

// `flags` is shell text. Fills the log, and on success the image; see kernel_abi.h.
bool build(rtc_program *self, const char *flags, unsigned machine, unsigned architecture);

#endif
