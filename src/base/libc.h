// What glibc has and musl lacks.
#ifndef HR_BASE_LIBC_H
#define HR_BASE_LIBC_H

#include <stdbool.h>
#include <stdlib.h> // which says whose it is

// For a thread's variable that hot paths read. musl cannot dlopen a library that has one.
#ifdef __GLIBC__
#define HR_FAST_TLS __attribute__((tls_model("initial-exec")))
#else
#define HR_FAST_TLS
#endif

// Has `exit` call the handler with its status, latest first. musl does not tell the status, which
// is then given as 0. False if there is no memory.
bool hr_on_exit(void (*handler)(int status, void *user), void *user);

// For a handler: the remaining ones still run, and the process then exits with a failure.
void hr_exit_with_failure(void);

// Has `exit`, on the calling thread, call the function before any handler. On musl it does nothing.
void hr_before_exit(void (*function)(void *unused));

// Fills in at most `most` return addresses, innermost first, and gives their count. The first call
// loads the unwinder, libgcc_s; without that there are none.
int hr_backtrace(void **addresses, int most);

#endif
