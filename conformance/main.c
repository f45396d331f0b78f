// headrace-conformance: the command line, and the supervision of workers.
#include "runner.h"

#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <getopt.h>
#include <poll.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

enum { EXIT_CANNOT_RUN = 2, LONGEST_TIMEOUT = 86400 };

static const char usage[] =
    "usage: headrace-conformance [OPTION...] DEVICE [CASE...]\n"
    "       headrace-conformance --list [CASE...]\n"
    "\n"
    "Checks a device's back end against Headrace's contract. A CASE is a name, a group\n"
    "such as 'copy', or a pattern such as '*event*'. With none, all cases run.\n"
    "\n"
    "  --list             name the cases instead of running them\n"
    "  --seed N           the first seed of the random programs (default 1)\n"
    "  --timeout SECONDS  when a case counts as hung (default 60)\n"
    "\n"
    "The exit status is 0 if no case failed, 1 if any did, and 2 if the suite could not run.\n";

static int timeout_seconds = 60;
static int totals[SKIPPED + 1];

__attribute__((format(printf, 1, 2))) static _Noreturn void give_up(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    fputs("headrace-conformance: ", stderr);
    vfprintf(stderr, format, arguments);
    fputc('\n', stderr);
    va_end(arguments);
    exit(EXIT_CANNOT_RUN);
}

// ---- Supervising ----

// A case takes one line, and any further lines of its message are indented.
static void print_result(const char *name, const report *result) {
    static const char *const words[] = {[PASSED] = "PASS", [FAILED] = "FAIL", [SKIPPED] = "SKIP"};
    if (result->verdict == NO_DEVICE) give_up("%s", result->text);
    totals[result->verdict]++;
    printf("%s %s%s", words[result->verdict], name, *result->text ? ": " : "");
    for (const char *c = result->text; *c; c++) {
        if (*c != '\n') {
            putchar(*c);
        } else if (c[1]) {
            fputs("\n    ", stdout);
        }
    }
    putchar('\n');
    fflush(stdout);
}

typedef struct worker {
    pid_t id;
    int reports;
} worker;

static worker start_worker(const char *device_name, const test_case *first) {
    int ends[2];
    pid_t id = pipe2(ends, O_CLOEXEC) == 0 ? fork() : -1;
    if (id < 0) give_up("cannot start a process: %s", strerror(errno));
    if (id == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        close(ends[0]);
        run_worker(device_name, first, ends[1]);
    }
    close(ends[1]);
    return (worker){id, ends[0]};
}

// The worker's next report, or one made up from how it ended. `is_last` means that it is gone.
static report receive(worker child, bool is_case_running) {
    report result;
    struct pollfd watch = {.fd = child.reports, .events = POLLIN};
    bool has_hung = poll(&watch, 1, timeout_seconds * 1000) == 0;
    bool has_spoken = !has_hung && read(child.reports, &result, sizeof result) == sizeof result;
    if (has_spoken && !result.is_last) return result;

    int status = 0;
    if (has_hung) kill(child.id, SIGKILL);
    waitpid(child.id, &status, 0);
    close(child.reports);
    if (has_spoken) return result;

    result = (report){.verdict = FAILED, .is_last = true};
    if (has_hung) {
        snprintf(result.text, sizeof result.text, "still running after %d s", timeout_seconds);
    } else if (WIFSIGNALED(status)) {
        snprintf(result.text, sizeof result.text, "crashed: %s", strsignal(WTERMSIG(status)));
    } else if (is_case_running || WEXITSTATUS(status) != EXIT_SUCCESS) {
        snprintf(result.text, sizeof result.text, "exited with status %d", WEXITSTATUS(status));
    } else {
        result.verdict = PASSED;
    }
    return result;
}

static void run_cases(const char *device_name) {
    for (const test_case *next = all_cases; next;) {
        worker child = start_worker(device_name, next);
        report result = {.is_last = false};
        for (; next && !result.is_last; next = next->next) {
            result = receive(child, true);
            print_result(next->name, &result);
        }
        if (result.is_last) continue;
        result = receive(child, false);
        if (result.verdict != PASSED) print_result("shutdown", &result);
    }
}

// ---- The command line ----

static bool matches(const test_case *entry, const char *pattern) {
    size_t length = strlen(pattern);
    bool is_its_group = strncmp(entry->name, pattern, length) == 0 && entry->name[length] == '.';
    return is_its_group || fnmatch(pattern, entry->name, 0) == 0;
}

static void select_cases(char **patterns) {
    for (char **pattern = patterns; *pattern; pattern++) {
        const test_case *entry = all_cases;
        while (entry && !matches(entry, *pattern)) entry = entry->next;
        if (!entry) give_up("no case matches '%s'; --list names them", *pattern);
    }
    for (test_case **link = &all_cases; *patterns && *link;) {
        char **pattern = patterns;
        while (*pattern && !matches(*link, *pattern)) pattern++;
        if (*pattern) {
            link = &(*link)->next;
        } else {
            *link = (*link)->next;
        }
    }
}

static uint64_t parse_number(const char *option, const char *text, uint64_t least, uint64_t most) {
    char *rest;
    errno = 0;
    uint64_t number = strtoull(text, &rest, 10);
    if (!isdigit((unsigned char)*text) || *rest || errno || number < least || number > most) {
        give_up("%s: '%s' is not a number from %" PRIu64 " to %" PRIu64, option, text, least, most);
    }
    return number;
}

int main(int argc, char **argv) {
    static const struct option options[] = {
        {"help", no_argument, NULL, 'h'},
        {"list", no_argument, NULL, 'l'},
        {"seed", required_argument, NULL, 's'},
        {"timeout", required_argument, NULL, 't'},
        {NULL, 0, NULL, 0},
    };
    bool only_lists = false;
    random_seed = 1;
    for (int option; (option = getopt_long(argc, argv, "h", options, NULL)) != -1;) {
        switch (option) {
        case 'h':
            fputs(usage, stdout);
            return EXIT_SUCCESS;
        case 'l':
            only_lists = true;
            break;
        case 's':
            random_seed = parse_number("--seed", optarg, 0, UINT64_MAX);
            break;
        case 't':
            timeout_seconds = (int)parse_number("--timeout", optarg, 1, LONGEST_TIMEOUT);
            break;
        default:
            return EXIT_CANNOT_RUN; // getopt has said why
        }
    }
    if (only_lists) {
        select_cases(&argv[optind]);
        for (const test_case *entry = all_cases; entry; entry = entry->next) puts(entry->name);
        return EXIT_SUCCESS;
    }
    if (optind == argc) give_up("name a device, such as cpu or gpu:1; see --help");
    select_cases(&argv[optind + 1]);
    signal(SIGCHLD, SIG_DFL); // were it inherited as ignored, workers' statuses would be lost
    run_cases(argv[optind]);
    printf("%d passed, %d failed, %d skipped\n", totals[PASSED], totals[FAILED], totals[SKIPPED]);
    return totals[FAILED] > 0 ? EXIT_FAILURE : EXIT_SUCCESS;
}
