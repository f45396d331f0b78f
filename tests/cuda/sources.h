// The project's own kernels, for the tests of real compilers.
#ifndef HEADRACE_TESTS_SOURCES_H
#define HEADRACE_TESTS_SOURCES_H

// Calls `function` for each portable source in a file or folder of the project, which must have at
// least that many.
void each_portable_source(const char *path, int at_least,
                          void (*function)(const char *path, const char *source));

#endif
