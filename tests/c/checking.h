// What the checker's tests share. Include it once in a program.
#ifndef HEADRACE_TESTS_CHECKING_H
#define HEADRACE_TESTS_CHECKING_H

#include "support.h"

static inline void release_report(void *report) { hr_check_report_release(report); }

// NULL if there is none. It lasts until the case ends.
static inline const hr_check_report *next_report(void) {
    hr_check_report *report;
    assert_ok(hr_check_take_report(&report));
    if (report) defer(release_report, report);
    return report;
}

static inline void assert_silent(void) {
    const hr_check_report *report = next_report();
    if (report) fail_because("a false report: %s", report->text);
}

static inline const hr_check_report *expect_report(hr_check_kind kind) {
    const hr_check_report *report = next_report();
    if (!report) fail_because("there is no report of kind %d", kind);
    if (report->kind != kind) fail_because("not of kind %d: %s", kind, report->text);
    return report;
}

static inline hr_check_stats check_stats(void) {
    hr_check_stats stats = {.struct_size = sizeof stats};
    assert_ok(hr_check_get_stats(&stats));
    return stats;
}

// Kernels that declare an access and make none, so that a racy test has no real race.
static inline hr_kernel *new_idle_kernel(const char *name, const char *signature) {
    return new_kernel(
        (hr_kernel_desc){.name = name, .signature = signature, .function = idle_kernel});
}

// Returns once the stream's work has ended and the runtime has seen that, by a way that tells the
// program nothing. Its next waits for that work are then dropped, and its pool reuses the memory.
static inline void let_finish(hr_stream *stream) {
    assert_ok(hr_setting_set("launch_blocking", "1"));
    static atomic_int calls;
    assert_ok(hr_stream_launch_host(stream, count_call, &calls, NULL));
    assert_ok(hr_setting_set("launch_blocking", "0"));
}

#endif
