// glibc's own functions, and what stands for them on musl.
#include "base/libc.h"

// NOLINTBEGIN(bugprone-reserved-identifier): the C++ ABI's names
extern void *__dso_handle __attribute__((visibility("hidden")));

#ifdef __GLIBC__

#include <execinfo.h>

// How C++ destroys a thread's variables, which `exit` does before it runs any handler.
extern int __cxa_thread_atexit_impl(void (*destroy)(void *), void *object, void *library);

bool hr_on_exit(void (*handler)(int status, void *user), void *user) {
    return on_exit(handler, user) == 0;
}

// glibc lets a handler do this. It goes on to the remaining ones, with the new status.
void hr_exit_with_failure(void) { exit(EXIT_FAILURE); }

void hr_before_exit(void (*function)(void *unused)) {
    (void)__cxa_thread_atexit_impl(function, NULL, (void *)&__dso_handle);
}

int hr_backtrace(void **addresses, int most) { return backtrace(addresses, most); }

#else

#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

// ---- Exit ----

extern int __cxa_atexit(void (*function)(void *), void *argument, void *library);

typedef struct exit_handler {
    void (*run)(int status, void *user);
    void *user;
} exit_handler;

static int exit_status; // the exiting thread's

static void run_handler(void *argument) {
    exit_handler *handler = argument;
    handler->run(exit_status, handler->user);
    free(handler);
}

bool hr_on_exit(void (*handler)(int status, void *user), void *user) {
    exit_handler *added = malloc(sizeof *added);
    if (added) *added = (exit_handler){handler, user};
    if (added && __cxa_atexit(run_handler, added, (void *)&__dso_handle) == 0) return true;
    free(added);
    return false;
}

void hr_exit_with_failure(void) { exit_status = EXIT_FAILURE; }

// Destructors run after all the handlers.
__attribute__((destructor)) static void fail_if_asked(void) {
    if (exit_status == 0) return;
    fflush(NULL);
    _exit(exit_status);
}

void hr_before_exit(void (*function)(void *unused)) { (void)function; }

// ---- Stacks ----

typedef struct walk {
    void **addresses;
    int count, most;
} walk;

static int (*unwind)(int (*visit)(void *frame, void *walk), void *walk);
static void *(*address_of)(void *frame);

static void load_unwinder(void) {
    void *library = dlopen("libgcc_s.so.1", RTLD_NOW | RTLD_LOCAL);
    void *found[] = {library ? dlsym(library, "_Unwind_Backtrace") : NULL,
                     library ? dlsym(library, "_Unwind_GetIP") : NULL};
    memcpy(&unwind, &found[0], sizeof unwind);
    memcpy(&address_of, &found[1], sizeof address_of);
}

static int visit(void *frame, void *argument) {
    enum { GO_ON = 0, END_OF_STACK = 5 };
    walk *self = argument;
    void *address = address_of(frame);
    if (!address || self->count == self->most) return END_OF_STACK;
    self->addresses[self->count++] = address;
    return GO_ON;
}

int hr_backtrace(void **addresses, int most) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load_unwinder);
    walk self = {addresses, 0, most};
    if (unwind && address_of) unwind(visit, &self);
    return self.count;
}

// musl gives a thread 128 KiB, which is too little for the kernels and host functions that our
// threads and our plug-ins' run. This is glibc's usual size, and is only reserved.
__attribute__((constructor)) static void enlarge_stacks(void) {
    enum { STACK_SIZE = 8 << 20 };
    pthread_attr_t attributes;
    size_t size = 0;
    if (pthread_getattr_default_np(&attributes) == 0 &&
        pthread_attr_getstacksize(&attributes, &size) == 0 && size < STACK_SIZE &&
        pthread_attr_setstacksize(&attributes, STACK_SIZE) == 0)
        pthread_setattr_default_np(&attributes);
}

#endif
// NOLINTEND(bugprone-reserved-identifier)
