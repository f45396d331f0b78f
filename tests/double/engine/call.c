// What every entry point goes through, and how the double complains.
#include "engine.h"

#include <dlfcn.h>
#include <stdarg.h>
#include <unistd.h>

pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
_Thread_local const char *current_call;
_Thread_local bool in_host_function;

static entry *entries; // those that have been called

static struct {
    char entry[64];
    int after;
    CUresult result;
} injected;

static CUresult (*asked)(const char *entry);

static bool expects_misuse;
static char first_misuse[512];

// "cuMemAlloc" names cuMemAlloc_v2.
static bool names(const char *name, const entry *called) {
    const size_t length = strcspn(called->name, "_");
    return strlen(name) == length && strncmp(name, called->name, length) == 0;
}

static _Thread_local int nesting;

static CUresult check_needs(int needs) {
    if (needs & DRIVER) TRY(check_initialised());
    if ((needs & CURRENT) == CURRENT) TRY(check_current());
    return needs & UNSAFE ? check_unsafe_call() : CUDA_SUCCESS;
}

CUresult enter(entry *called, int needs) {
    if (nesting++) return check_needs(needs);
    pthread_mutex_lock(&lock);
    current_call = called->name;
    if (called->calls++ == 0) {
        called->next = entries;
        entries = called;
    }
    if (in_host_function) return MISUSE(NOT_PERMITTED, "called from a host function");
    TRY(check_needs(needs));
    const CUresult answer = asked ? asked(called->name) : CUDA_SUCCESS;
    if (answer == CUDA_ERROR_ILLEGAL_ADDRESS && current()) fail_context(current(), answer);
    TRY(answer);
    return names(injected.entry, called) && injected.after-- == 0 ? injected.result : CUDA_SUCCESS;
}

void leave(const CUresult *entered) {
    (void)entered;
    if (--nesting == 0) pthread_mutex_unlock(&lock);
}

void report(bool is_misuse, const char *format, ...) {
    char message[sizeof first_misuse];
    const int prefix = snprintf(message, sizeof message, "%s: ", current_call);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message + prefix, sizeof message - (size_t)prefix, format, arguments);
    va_end(arguments);

    if (is_misuse && !expects_misuse) {
        fprintf(stderr, "%s double: misuse: %s\n", vendor.name, message);
        abort();
    }
    if (is_misuse && !*first_misuse) memcpy(first_misuse, message, sizeof message);
    if (variable("VERBOSE")) fprintf(stderr, "%s double: %s\n", vendor.name, message);
}

// ---- For tests ----

void expect_misuse(void) {
    pthread_mutex_lock(&lock);
    expects_misuse = true;
    *first_misuse = '\0';
    pthread_mutex_unlock(&lock);
}

const char *end_misuse(void) {
    pthread_mutex_lock(&lock);
    expects_misuse = false;
    pthread_mutex_unlock(&lock);
    return first_misuse;
}

void fail_later(const char *name, int after, CUresult result) {
    pthread_mutex_lock(&lock);
    snprintf(injected.entry, sizeof injected.entry, "%s", name);
    injected.after = after;
    injected.result = result;
    pthread_mutex_unlock(&lock);
}

void ask_first(CUresult (*ask)(const char *entry)) {
    pthread_mutex_lock(&lock);
    asked = ask;
    pthread_mutex_unlock(&lock);
}

static bool is_entry_point(const char *name) {
    Dl_info own;
    void *library = dladdr(&lock, &own) ? dlopen(own.dli_fname, RTLD_NOW | RTLD_NOLOAD) : NULL;
    const bool is_found = library && dlsym(library, name);
    if (library) dlclose(library);
    return is_found;
}

long count_of(const char *what) {
    bool is_known = is_entry_point(what);
    pthread_mutex_lock(&lock);
    current_call = "count";
    long count = 0;
    for (const entry *called = entries; called; called = called->next)
        if (names(what, called)) count += called->calls;
    for (int of = 0; of < FUNCTION; of++)
        if (strcmp(what, kind_names[of]) == 0) count = live[of], is_known = true;
    if (!is_known) report(true, "nothing is called \"%s\"", what);
    pthread_mutex_unlock(&lock);
    return count;
}

long count_leaks(void) {
    pthread_mutex_lock(&lock);
    long total = 0;
    for (int of = 0; of < FUNCTION; of++) {
        if (live[of])
            fprintf(stderr, "%s double: leaked %s: %ld\n", vendor.name, kind_names[of], live[of]);
        total += live[of];
    }
    pthread_mutex_unlock(&lock);
    return total;
}

__attribute__((destructor)) static void check_leaks(void) {
    if (variable("LEAKS") && count_leaks()) {
        fflush(NULL);
        _exit(DOUBLE_LEAKED);
    }
}
