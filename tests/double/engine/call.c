// What every entry point goes through, and how the double complains.
#include "driver.h"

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

CUresult enter(entry *called, int needs) {
    pthread_mutex_lock(&lock);
    current_call = called->name;
    if (called->calls++ == 0) {
        called->next = entries;
        entries = called;
    }
    if (in_host_function) return MISUSE(NOT_PERMITTED, "called from a host function");
    if (needs & DRIVER) TRY(check_initialised());
    if ((needs & CURRENT) == CURRENT) TRY(check_current());
    if (needs & UNSAFE) TRY(check_unsafe_call());
    const CUresult answer = asked ? asked(called->name) : CUDA_SUCCESS;
    if (answer == CUDA_ERROR_ILLEGAL_ADDRESS && current()) fail_context(current(), answer);
    TRY(answer);
    return names(injected.entry, called) && injected.after-- == 0 ? injected.result : CUDA_SUCCESS;
}

void leave(const CUresult *entered) {
    (void)entered;
    pthread_mutex_unlock(&lock);
}

void report(bool is_misuse, const char *format, ...) {
    char message[sizeof first_misuse];
    const int prefix = snprintf(message, sizeof message, "%s: ", current_call);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message + prefix, sizeof message - (size_t)prefix, format, arguments);
    va_end(arguments);

    if (is_misuse && !expects_misuse) {
        fprintf(stderr, "CUDA double: misuse: %s\n", message);
        abort();
    }
    if (is_misuse && !*first_misuse) memcpy(first_misuse, message, sizeof message);
    if (getenv("CUDA_DOUBLE_VERBOSE")) fprintf(stderr, "CUDA double: %s\n", message);
}

// ---- For tests ----

void cuda_double_expect_misuse(void) {
    pthread_mutex_lock(&lock);
    expects_misuse = true;
    *first_misuse = '\0';
    pthread_mutex_unlock(&lock);
}

const char *cuda_double_misuse(void) {
    pthread_mutex_lock(&lock);
    expects_misuse = false;
    pthread_mutex_unlock(&lock);
    return first_misuse;
}

void cuda_double_fail(const char *name, int after, CUresult result) {
    pthread_mutex_lock(&lock);
    snprintf(injected.entry, sizeof injected.entry, "%s", name);
    injected.after = after;
    injected.result = result;
    pthread_mutex_unlock(&lock);
}

void cuda_double_ask(CUresult (*ask)(const char *entry)) {
    pthread_mutex_lock(&lock);
    asked = ask;
    pthread_mutex_unlock(&lock);
}

long cuda_double_count(const char *what) {
    pthread_mutex_lock(&lock);
    current_call = __func__;
    long count = 0;
    bool is_known = is_entry_point(what);
    for (const entry *called = entries; called; called = called->next)
        if (names(what, called)) count += called->calls;
    for (int of = 0; of < FUNCTION; of++)
        if (strcmp(what, kind_names[of]) == 0) count = live[of], is_known = true;
    if (!is_known) report(true, "nothing is called \"%s\"", what);
    pthread_mutex_unlock(&lock);
    return count;
}

long cuda_double_leaks(void) {
    pthread_mutex_lock(&lock);
    long total = 0;
    for (int of = 0; of < FUNCTION; of++) {
        if (live[of]) fprintf(stderr, "CUDA double: leaked %s: %ld\n", kind_names[of], live[of]);
        total += live[of];
    }
    pthread_mutex_unlock(&lock);
    return total;
}

__attribute__((destructor)) static void check_leaks(void) {
    if (getenv("CUDA_DOUBLE_LEAKS") && cuda_double_leaks()) {
        fflush(NULL);
        _exit(CUDA_DOUBLE_LEAKED);
    }
}

// ---- Errors ----

static CUresult name_result(CUresult result, const char **name) {
#define RESULT(code) \
    case code: \
        *name = #code; \
        return CUDA_SUCCESS;
    switch (result) {
#include "results.inc"
    default:
        *name = NULL;
        return CUDA_ERROR_INVALID_VALUE;
    }
}

CUresult cuGetErrorName(CUresult error, const char **pStr) {
    ENTER(NOTHING);
    return name_result(error, pStr);
}

// The name without its "CUDA_".
CUresult cuGetErrorString(CUresult error, const char **pStr) {
    ENTER(NOTHING);
    TRY(name_result(error, pStr));
    *pStr += strlen("CUDA_");
    return CUDA_SUCCESS;
}
