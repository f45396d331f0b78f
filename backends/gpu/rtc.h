// What NVRTC and hiprtc have in common: their calls differ only in prefix, and in what they
// produce.
#ifndef HR_GPU_RTC_H
#define HR_GPU_RTC_H

#include "driver.h"

#include <headrace/launch.h>

typedef struct _nvrtcProgram *rtc_program; // NOLINT(bugprone-reserved-identifier): NVIDIA's tag

#define HR_RTC_CONSTANTS(X) \
    X(SUCCESS, 0) \
    X(ERROR_OUT_OF_MEMORY, 1) \
    X(ERROR_INVALID_OPTION, 5)

// X(name, result, parameters) is the symbol nvrtc<name> or hiprtc<name>.
#define HR_RTC_FUNCTIONS(X) \
    X(Version, unsigned, (int *, int *)) \
    X(GetErrorString, const char *, (unsigned)) \
    X(CreateProgram, unsigned, \
      (rtc_program *, const char *, const char *, int, rtc_strings, rtc_strings)) \
    X(DestroyProgram, unsigned, (rtc_program *)) \
    X(CompileProgram, unsigned, (rtc_program, int, rtc_strings)) \
    X(GetProgramLogSize, unsigned, (rtc_program, size_t *)) \
    X(GetProgramLog, unsigned, (rtc_program, char *))

typedef const char *const *rtc_strings;

// NOLINTBEGIN(bugprone-macro-parentheses)
#define HR_RTC_ENUMERATE(name, value) HR_RTC_##name = value,
#define HR_RTC_DECLARE(name, result, parameters) result(*name) parameters;
// NOLINTEND(bugprone-macro-parentheses)

enum { HR_RTC_CONSTANTS(HR_RTC_ENUMERATE) };

typedef struct hr_rtc {
    HR_RTC_FUNCTIONS(HR_RTC_DECLARE)
    const char *title, *path; // of the library
    int major, minor;
} hr_rtc;

#define HR_RTC_KERNEL_HEADER "headrace/kernel.h"

enum { HR_RTC_MOST_OPTIONS = 256 };

// A program, with kernel.h from memory, and the user's options.
typedef struct hr_rtc_job {
    const hr_rtc *rtc;
    rtc_program program;
    const char **options; // with a spare place before them, and one after
    int option_count;
    char *text; // that they point into
    const char *places[1 + HR_RTC_MOST_OPTIONS + 1];
} hr_rtc_job;

// `desc` is complete. Only a job that has begun is to be ended.
hr_status hr_rtc_begin(const hr_rtc *rtc, const hr_module_desc *desc, hr_rtc_job *out_job);
void hr_rtc_end(hr_rtc_job *job);

// Takes CompileProgram's result. A failure has the compiler's log.
hr_status hr_rtc_check_compiled(const hr_rtc_job *job, unsigned result);

// Each of a program's products is read through such a pair. `data` is NULL if there is none.
hr_status hr_rtc_read(const hr_rtc_job *job, unsigned (*get_size)(rtc_program, size_t *),
                      unsigned (*get)(rtc_program, char *), hr_bytes *out_bytes);

#endif
