// Returning failures, and the calling thread's error message.
#ifndef HR_BASE_STATUS_H
#define HR_BASE_STATUS_H

#include "base/libc.h"

#include <headrace/status.h>

// Returns from the calling function if `call` fails.
#define HR_TRY(call) \
    do { \
        hr_status tried_ = (call); \
        if (__builtin_expect(tried_ != HR_OK, 0)) return tried_; \
    } while (0)

// hr_fail, in a form that lets the compiler and analysers see what it returns.
#define HR_ERROR(status, ...) ((void)hr_fail(status, __VA_ARGS__), (status))

// Guards a public function against a NULL argument.
#define HR_REQUIRE(argument) \
    do { \
        if (__builtin_expect(!(argument), 0)) \
            return HR_ERROR(HR_ERROR_INVALID, "%s: %s is NULL", __func__, #argument); \
    } while (0)

#define HR_NO_HOST_MEMORY_TEXT "the host has no memory left for Headrace's own records"
#define HR_NO_HOST_MEMORY() HR_ERROR(HR_ERROR_OUT_OF_MEMORY, HR_NO_HOST_MEMORY_TEXT)

// Puts "<context>: " before the calling thread's message, unless `status` is HR_OK.
hr_status hr_explain(hr_status status, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

// Fails with "<context>: <what errno value `code` means>".
hr_status hr_fail_errno(int code, const char *format, ...) __attribute__((format(printf, 2, 3)));

// The calling thread's latest message, or NULL. Set it to NULL before calling a user's function, so
// that one which fails without a message is not given an older one.
extern _Thread_local const char *hr_thread_message HR_FAST_TLS;

#endif
