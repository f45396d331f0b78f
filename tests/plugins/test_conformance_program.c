// The conformance program itself: that it catches broken back ends, and its command line.
#include "support.h"

#include <sys/wait.h>

static char output[32768];

// Runs the program with the arguments, as a shell splits them, and returns its exit status.
static int run(const char *arguments) {
    char command[4096];
    snprintf(command, sizeof command, "'%s' %s 2>&1", CONFORMANCE, arguments);
    FILE *program = popen(command, "r");
    assert_non_null(program);
    output[fread(output, 1, sizeof output - 1, program)] = '\0';
    int status = pclose(program);
    assert_true(WIFEXITED(status));
    return WEXITSTATUS(status);
}

static void assert_caught(const char *variant, const char *arguments, const char *failure) {
    char text[4096];
    snprintf(text, sizeof text, VARIANTS "/%s.so", variant);
    setenv("HEADRACE_PLUGIN_PATH", text, 1);
    snprintf(text, sizeof text, "%s %s", variant, arguments);
    int status = run(text);
    assert_contains(output, failure);
    assert_int_equal(status, 1);
}

// ---- Broken back ends ----

TEST(a_wait_that_does_nothing_is_caught) {
    // This back end races by design, and TSan would end the case before the suite caught it.
    setenv("TSAN_OPTIONS", "report_bugs=0:allocator_may_return_null=1", 1);
    assert_caught("idle_wait", "wait.for_a_stream", "FAIL wait.for_a_stream");
    assert_caught("idle_wait", "'*changes_streams*'", "FAIL pool.memory_changes_streams");
    assert_caught("idle_wait", "'*reuse_blocks'", "the program of --seed");
}

TEST(it_is_caught_without_a_compiler_too) {
    setenv("TSAN_OPTIONS", "report_bugs=0:allocator_may_return_null=1", 1);
    setenv("HEADRACE_SIM", "compiler=off", 1);
    assert_caught("idle_wait", "'*reuse_blocks'", "the program of --seed");
}

TEST(a_device_without_a_compiler_skips_no_case_of_memory_streams_or_events) {
#ifdef HEADRACE_SANITIZED
    skip_because("it is slow under a sanitizer");
#endif
    setenv("HEADRACE_SIM", "compiler=off,padding=32", 1);
    assert_int_equal(run("sim copy pool event wait stream kernel.numbers_arrive_whole"), 0);
    const char *skipped = "SKIP kernel.numbers_arrive_whole: the device has no compiler";
    assert_contains(output, skipped);
    assert_ptr_equal(strstr(output, "no compiler"), strstr(output, skipped) + strlen(skipped) - 11);
    assert_null(strstr(strstr(output, skipped) + strlen(skipped), "no compiler"));
}

TEST(a_fence_that_signals_early_is_caught) {
    assert_caught("early_fence", "'*has_started'", "gave HR_OK, not HR_ERROR_TIMEOUT");
}

TEST(a_short_copy_is_caught) {
    assert_caught("short_copy", "copy.within_the_device", "1001 bytes from offset 5");
}

TEST(a_short_fill_is_caught) {
    assert_caught("short_fill", "'copy.fills*'", "FAIL copy.fills_across_several_pages");
}

TEST(an_unmapping_that_keeps_the_memory_is_caught) {
    assert_caught("leaky_unmap", "'pool.trimming*'", "free memory never rose");
}

TEST(a_short_launch_is_caught) {
    assert_caught("short_launch", "kernel.each_item_runs_once", "129 items");
}

TEST(a_clock_in_the_wrong_unit_is_caught) {
    assert_caught("slow_clock", "'event.elapsed*'", "where the host saw");
}

// The timeout also bounds the later case, for which a loaded machine may need a longer one.
TEST(a_hang_is_a_failure_and_later_cases_still_run) {
    const char *totals = "0 passed, 1 failed, 1 skipped\n";
    for (int seconds = 1; seconds <= 16 && !strstr(output, totals); seconds *= 4) {
        char arguments[64], failure[64];
        snprintf(arguments, sizeof arguments, "--timeout %d '*has_started' '*.share_streams'",
                 seconds);
        snprintf(failure, sizeof failure, "has_started: still running after %d s", seconds);
        assert_caught("inline_call", arguments, failure);
    }
    assert_contains(output, totals);
}

TEST(a_crash_is_a_failure_and_later_cases_still_run) {
    assert_caught("crashing_fill", "'copy.fills_at*' '*plausible'", "alignment: crashed: Killed");
    assert_contains(output, "1 passed, 1 failed, 0 skipped\n");
}

TEST(blocks_at_any_alignment_pass) {
    setenv("HEADRACE_PLUGIN_PATH", VARIANTS "/misaligned.so", 1);
    setenv("HEADRACE_SIM", "map_pages=off", 1);
    assert_int_equal(run("misaligned 'pool.it_grows*' 'pool.trimming*'"), 0);
}

// ---- The command line ----

TEST(cases_are_listed_by_group_name_or_pattern) {
    assert_int_equal(run("--list random device.host_access '*.launch_grid'"), 0);
    assert_string_equal(output, "device.host_access\n"
                                "kernel.launch_grid\n"
                                "random.programs_that_reuse_blocks\n"
                                "random.programs_short_of_memory\n");
}

TEST(an_unclaimed_capability_is_skipped_by_name) {
    assert_int_equal(run("sim '*.share_streams' '*plausible'"), 0);
    assert_string_equal(output, "PASS device.properties_are_plausible\n"
                                "SKIP stream.share_streams: share_streams is not claimed\n"
                                "1 passed, 0 failed, 1 skipped\n");
}

TEST(bad_input_is_status_2) {
    static const char *const mistakes[][2] = {
        {"", "name a device"},
        {"nosuch", "no back end for the device type 'nosuch'"},
        {"sim:9", "there is no sim:9"},
        {"cpu cop", "no case matches 'cop'"},
        {"cpu --seed -1", "--seed: '-1' is not a number"},
        {"cpu --timeout 0", "--timeout: '0' is not a number from 1"},
        {"cpu --fast", "--fast"},
    };
    for (size_t i = 0; i < COUNT(mistakes); i++) {
        assert_int_equal(run(mistakes[i][0]), 2);
        assert_contains(output, mistakes[i][1]);
        assert_null(strstr(output, "passed"));
    }
}
