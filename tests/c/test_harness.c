// The test harness itself: each of its checks can fail.
#include "support.h"

#include <signal.h>

typedef void (*mistake)(void);

static void commit_silently(const void *function) {
    assert_non_null(freopen("/dev/null", "w", stderr));
    (*(const mistake *)function)();
}

static void assert_caught(mistake function) {
    assert_int_equal(run_in_subprocess(commit_silently, (const void *)&function), 128 + SIGABRT);
}

static void unexpected_error(void) { assert_ok(hr_fail(HR_ERROR_STATE, "no")); }
static void unexpected_success(void) { assert_fails(HR_OK, HR_ERROR_STATE, ""); }

static void wrong_message(void) {
    assert_fails(hr_fail(HR_ERROR_STATE, "one"), HR_ERROR_STATE, "one", "two");
}

static void *assert_falsehood(void *argument) {
    assert_non_null(argument);
    return NULL;
}

static void failure_on_another_thread(void) { join_thread(start_thread(assert_falsehood, NULL)); }

static void leaked_buffer(void) {
    hr_buffer buffer;
    assert_ok(hr_buffer_allocate(NULL, 1, &buffer));
}

TEST(mistakes_fail_their_case) {
    assert_caught(unexpected_error);
    assert_caught(unexpected_success);
    assert_caught(wrong_message);
    assert_caught(failure_on_another_thread);
    assert_caught(leaked_buffer);
}
