// The version, status names and the per-thread message.
#include "base/status.h"

#include "base/text.h"

#include <errno.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>

const char *hr_version(void) { return HR_VERSION; }

const char *hr_status_name(hr_status status) {
#define NAME(status) [status] = #status
    static const char *const names[] = {
        NAME(HR_OK),
        NAME(HR_ERROR_INVALID),
        NAME(HR_ERROR_SIGNATURE),
        NAME(HR_ERROR_NOT_FOUND),
        NAME(HR_ERROR_STATE),
        NAME(HR_ERROR_UNSUPPORTED),
        NAME(HR_ERROR_OUT_OF_MEMORY),
        NAME(HR_ERROR_TIMEOUT),
        NAME(HR_ERROR_INTERRUPTED),
        NAME(HR_ERROR_COMPILE),
        NAME(HR_ERROR_EXECUTION),
        NAME(HR_ERROR_DEVICE_LOST),
        NAME(HR_ERROR_SYSTEM),
        NAME(HR_ERROR_QUEUE_FULL),
    };
#undef NAME
    return (size_t)status < HR_COUNT_OF(names) ? names[status] : "an unknown status";
}

_Thread_local const char *hr_thread_message HR_FAST_TLS;

static pthread_key_t heap_text; // each thread's message, which is freed when the thread ends
static bool has_key;

static void free_text(void *text) {
    hr_thread_message = NULL;
    free(text);
}

static void create_key(void) { has_key = pthread_key_create(&heap_text, free_text) == 0; }

const char *hr_error_message(void) { return hr_thread_message ? hr_thread_message : ""; }

// A message may quote anything, and is likely to be printed. Takes over `text`.
static char *escaped(char *text) {
    size_t length = hr_escape(NULL, 0, text, true);
    if (length == strlen(text)) return text;
    char *safe = malloc(length + 1);
    if (safe) hr_escape(safe, length + 1, text, true);
    free(text);
    return safe;
}

// The old message is freed last, since the arguments and `cause` may point into it.
static void set_message(const char *format, va_list arguments, const char *cause) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, create_key);
    hr_thread_message = "the host has no memory left to describe this error";
    if (!has_key) return;
    char *text, *old = pthread_getspecific(heap_text);
    if (vasprintf(&text, format, arguments) < 0) text = NULL;
    if (text && cause) {
        char *context = text;
        if (asprintf(&text, "%s: %s", context, cause) < 0) text = NULL;
        free(context);
    }
    if (text) text = escaped(text);
    if (!text || pthread_setspecific(heap_text, text) != 0) {
        free(text);
        return;
    }
    hr_thread_message = text;
    free(old);
}

hr_status hr_fail(hr_status status, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    set_message(format ? format : "", arguments, NULL);
    va_end(arguments);
    return status;
}

hr_status hr_explain(hr_status status, const char *format, ...) {
    if (status == HR_OK) return HR_OK;
    va_list arguments;
    va_start(arguments, format);
    set_message(format, arguments, hr_error_message());
    va_end(arguments);
    return status;
}

hr_status hr_fail_errno(int code, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    set_message(format, arguments, strerror(code));
    va_end(arguments);
    return code == ENOMEM ? HR_ERROR_OUT_OF_MEMORY : HR_ERROR_SYSTEM;
}
