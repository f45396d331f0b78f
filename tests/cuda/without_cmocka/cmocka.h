// Enough of cmocka's interface for tools/gpu-check.sh to build the tests of this folder on a
// machine that lacks it. The cases already run in processes of their own; see tests/c/support.h.
#ifndef HEADRACE_TESTS_WITHOUT_CMOCKA_H
#define HEADRACE_TESTS_WITHOUT_CMOCKA_H

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define fail_msg(...) (fprintf(stderr, __VA_ARGS__), fputc('\n', stderr), _exit(EXIT_FAILURE))
#define skip() _exit(SKIPPED)

#define assert_true(c) ((c) ? (void)0 : fail_msg("%s:%d: not true: %s", __FILE__, __LINE__, #c))
#define assert_false(c) assert_true(!(c))
#define assert_null(pointer) assert_true((pointer) == NULL)
#define assert_non_null(pointer) assert_true((pointer) != NULL)
#define assert_ptr_equal(a, b) assert_true((const void *)(a) == (const void *)(b))
#define assert_int_not_equal(a, b) assert_true((long long)(a) != (long long)(b))
#define assert_in_range(value, least, most) assert_true((least) <= (value) && (value) <= (most))
#define assert_int_equal(a, b) \
    do { \
        long long a_ = (long long)(a), b_ = (long long)(b); \
        if (a_ != b_) fail_msg("%s:%d: %s is %lld, not %lld", __FILE__, __LINE__, #a, a_, b_); \
    } while (0)

// A case that hangs must leave time for the others. One of the collectives waits 15 s on purpose.
enum { SKIPPED = 77, SECONDS_FOR_A_CASE = 25 };

struct CMUnitTest {
    const char *name;
    void (*run)(void **state);
    void *setup, *teardown, *state;
};

// NOLINTNEXTLINE(bugprone-reserved-identifier): cmocka's name
static inline int _cmocka_run_group_tests(const char *group, struct CMUnitTest *tests, size_t count,
                                          void *setup, void *teardown) {
    (void)group, (void)setup, (void)teardown;
    int failures = 0;
    for (size_t i = 0; i < count; i++) {
        fflush(stdout);
        pid_t child = fork();
        if (child == 0) {
            alarm(SECONDS_FOR_A_CASE);
            tests[i].run(&tests[i].state);
            _exit(EXIT_SUCCESS);
        }
        int status = -1;
        if (child > 0) waitpid(child, &status, 0);
        bool is_skipped = WIFEXITED(status) && WEXITSTATUS(status) == SKIPPED;
        failures += status != 0 && !is_skipped;
        if (WIFSIGNALED(status)) printf("%s:\n", strsignal(WTERMSIG(status)));
        printf("%-8s%s\n",
               is_skipped    ? "skipped"
               : status == 0 ? "passed"
                             : "FAILED",
               tests[i].name);
    }
    return failures;
}

#endif
