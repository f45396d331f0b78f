// Assertions that say what the library said, and the clock behind their deadlines.
#include "support.h"

#include <time.h>

void fail_at(const char *file, int line, const char *format, ...) {
    fprintf(stderr, "%s:%d: ", file, line);
    va_list values;
    va_start(values, format);
    vfprintf(stderr, format, values);
    va_end(values);
    fputc('\n', stderr);
    abort();
}

void check_contains(const char *text, const char *part, const char *file, int line) {
    if (!text || !strstr(text, part))
        fail_at(file, line, "\"%s\" is missing from: %s", part, text ? text : "NULL");
}

void check_status(hr_status actual, hr_status expected, const char *const *parts, const char *call,
                  const char *file, int line) {
    if (actual != expected)
        fail_at(file, line, "%s gave %s, not %s: %s", call, hr_status_name(actual),
                hr_status_name(expected), actual == HR_OK ? "no message" : hr_error_message());
    for (; *parts; parts++) check_contains(hr_error_message(), *parts, file, line);
}

uint64_t now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (uint64_t)time.tv_sec * 1000000000 + (uint64_t)time.tv_nsec;
}

void sleep_for(uint64_t nanoseconds) {
    struct timespec left = {(time_t)(nanoseconds / 1000000000), (long)(nanoseconds % 1000000000)};
    while (nanosleep(&left, &left) != 0) continue;
}
