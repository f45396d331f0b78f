// One trial, in a process of its own, and the sweep over all of them.
#include "trial.h"

#include "base/common.h"
#include "device/registry.h"
#include "memory/pool.h"

#include <fcntl.h>
#include <glob.h>
#include <sys/mman.h>
#include <unistd.h>

#if defined(__SANITIZE_THREAD__)
enum { USUAL_TRIALS = 1 };

// Or else each trial that leaves a driver's thread running would take a second to exit.
__attribute__((visibility("default"))) const char *__tsan_default_options(void);
const char *__tsan_default_options(void) { return "atexit_sleep_ms=0"; }
#elif defined(HEADRACE_SANITIZED)
enum { USUAL_TRIALS = 2 };
#else
enum { USUAL_TRIALS = 8 };
#endif

// PoCL takes this much longer to start than a whole trial elsewhere does.
enum { OPENCL_COST = 8 };

enum { MOST_FAILURES = 8 }; // then a sweep stops

static const char *const mode_names[] = {"once", "lasting", "loss"};

typedef struct trial {
    void (*program)(void);
    const char *device_name;
    fault_mode mode;
    long nth;
    long *out_calls; // shared with the sweep
} trial;

static const trial *present;
static jmp_buf ending;
static bool may_fail;
static size_t mapped_before;
hr_device *tried;

#define DEVICES_EACH(device) \
    for (hr_platform *platform = hr_registry_first(); platform; platform = platform->next) \
        for (hr_device * (device) = platform->devices; \
             platform->is_enumerated && (device) && \
             (device) < platform->devices + platform->device_count; \
             (device)++)

// ---- What a program holds ----

static struct {
    void *object;
    hr_release_function release;
} owned[256];
static size_t owned_count;

void own(void *object, hr_release_function release) {
    assert_true(owned_count < COUNT(owned));
    owned[owned_count].object = object;
    owned[owned_count++].release = release;
}

void disown(void *object) {
    size_t i = owned_count;
    while (owned[--i].object != object) assert_true(i > 0);
    hr_release_function release = owned[i].release;
    memmove(&owned[i], &owned[i + 1], (--owned_count - i) * sizeof owned[0]);
    release(object);
}

static atomic_int tokens_out;

void *lend(void) {
    tokens_out++;
    return &tokens_out;
}

void give_back(void *token) { assert_true(--*(atomic_int *)token >= 0); }

static atomic_int holds_ended;

static hr_status wait_to_be_let_go(void *hold) {
    while (holds_ended == (intptr_t)hold && !injected_call()) sleep_for(MOMENT / 300);
    return HR_OK;
}

void hold_back(hr_stream *stream) {
    STEP(hr_stream_launch_host(stream, wait_to_be_let_go, (void *)(intptr_t)holds_ended, NULL));
}

void let_go(void) { holds_ended++; }

// ---- Steps ----

static void verify_pools(void) {
    DEVICES_EACH(device) {
        hr_memory *memory = (hr_memory *)hr_device_peek_state(device, HR_STATE_MEMORY);
        if (!memory) continue;
        HR_LIST_EACH (hr_pool, pool, &memory->own.pools, link) assert_ok(hr_pool_verify(pool));
        assert_ok(hr_pool_verify(&memory->pinned_pool));
    }
}

void begin_step(void) { hr_thread_message = NULL; }

static bool is_proper(hr_status status) {
    if (status == HR_ERROR_DEVICE_LOST) return present->mode == FAULT_LOSS;
    return status == HR_ERROR_OUT_OF_MEMORY || status == HR_ERROR_SYSTEM ||
           status == HR_ERROR_EXECUTION;
}

bool has_passed(hr_status status, int attempts_left, const char *call, int line) {
    static hr_status previous;
    // Queued work that has failed stays failed. Any other call must work the second time.
    bool is_again = previous != HR_OK && status != HR_ERROR_EXECUTION;
    previous = HR_OK;
    if (status != HR_OK &&
        (!may_fail || !injected_call() || !is_proper(status) || !*hr_error_message() || is_again)) {
        fail_because("line %d: %s gave %s%s: '%s' (after a fault in %s)", line, call,
                     hr_status_name(status),
                     !may_fail  ? " when all was well again"
                     : is_again ? " twice"
                                : "",
                     hr_error_message(), injected_call() ? injected_call() : "nothing");
    }
    verify_pools();
    if (status == HR_OK) return true;
    if (present->mode != FAULT_ONCE || attempts_left == 0) longjmp(ending, 1);
    previous = status;
    return false;
}

// ---- A trial ----

static void find_device(void) {
    static bool has_sim;
    // Linked in, so that its allocations can fail too.
    if (!has_sim && strcmp(present->device_name, "sim") == 0) {
        hr_platform *platform;
        STEP(hr_registry_add(hr_plugin_entry(hr_core_services), NULL, &platform));
        has_sim = true;
    }
    if (tried) return;
    hr_device *device;
    STEP(hr_device_find(present->device_name, &device));
    intercept(tried = device);
    hr_set_device(device);
}

static void run_program(void) {
    if (setjmp(ending) == 0) {
        find_device();
        present->program();
    }
    let_go();
    while (owned_count > 0) disown(owned[owned_count - 1].object);
    verify_pools();
}

// Drivers keep some of their own. The library names its threads.
static bool has_our_threads(void) {
    glob_t names;
    bool is_found = false;
    assert_int_equal(glob("/proc/self/task/*/comm", 0, NULL, &names), 0);
    for (size_t i = 0; i < names.gl_pathc; i++) {
        char name[4] = "";
        int file = open(names.gl_pathv[i], O_RDONLY); // unless it has just ended
        is_found |= file >= 0 && read(file, name, 3) == 3 && strcmp(name, "hr-") == 0;
        if (file >= 0) close(file);
    }
    globfree(&names);
    return is_found;
}

// A GPU's double looks for leaks itself, at exit.
static void check_teardown(int files) {
    DEVICES_EACH(device) {
        hr_status status = hr_device_release(device);
        if (status == HR_OK) continue;
        fail_because("%s (after a fault in %s)", hr_error_message(), injected_call());
    }
    assert_int_equal(tokens_out, 0);
    assert_int_equal(mapped_bytes(), mapped_before);
    assert_int_equal(entries_in("/proc/self/fd"), files);
    assert_eventually(!has_our_threads());
}

static void run_trial(const void *argument) {
    present = argument;
    alarm(PATIENCE / 1000000000);
    int files = entries_in("/proc/self/fd");
    // A lost context can free nothing.
    if (present->mode != FAULT_LOSS) {
        setenv("CUDA_DOUBLE_LEAKS", "1", 1);
        setenv("HIP_DOUBLE_LEAKS", "1", 1);
    }

    may_fail = true;
    inject(present->mode, present->nth);
    run_program();
    *present->out_calls = heal();
    check_teardown(files);
    // Only a new process has a GPU again.
    if (!injected_call() ||
        (present->mode == FAULT_LOSS && strcmp(present->device_name, "gpu") == 0))
        return;

    may_fail = false;
    run_program();
    check_teardown(files);
}

// ---- The sweep ----

static long number_in(const char *variable, long fallback) {
    const char *text = getenv(variable);
    return text && *text ? strtol(text, NULL, 10) : fallback;
}

static bool passes(const trial *one) {
    alarm(0); // each trial has its own
    int status = run_in_subprocess(run_trial, one);
    if (status)
        fprintf(stderr, "FAULT=%s:%ld ended with %d\n", mode_names[one->mode], one->nth, status);
    return status == 0;
}

static bool run_chosen(trial one) {
    const char *choice = getenv("FAULT");
    if (!choice || !strchr(choice, ':')) return false;
    while (one.mode < FAULT_LOSS && strncmp(choice, mode_names[one.mode], 3) != 0) one.mode++;
    one.nth = strtol(strchr(choice, ':') + 1, NULL, 10);
    static trial kept;
    kept = one;
    run_trial(&kept);
    return true;
}

int sweep(void (*program)(void), const char *device_name) {
    long *calls =
        mmap(NULL, sizeof *calls, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    assert_true(calls != MAP_FAILED);
    mapped_before = mapped_bytes();
    setenv("HEADRACE_CPU_THREADS", "2", 1);
    setenv("HEADRACE_CACHE_DIR", KERNEL_CACHE, 1);
    trial one = {program, device_name, .out_calls = calls};
    if (run_chosen(one)) return 0;

    bool is_opencl = strcmp(device_name, "opencl") == 0;
    bool can_be_lost = !is_opencl && strcmp(device_name, "cpu") != 0;
    long wanted = number_in("FAULTS", is_opencl ? (long)hr_divide_up(USUAL_TRIALS, OPENCL_COST)
                                                : USUAL_TRIALS);
    unsigned seed = (unsigned)number_in("FAULT_SEED", 1);
    const char *extent = getenv("FAULTS");
    if (!extent) extent = "";
    int failures = 0, trials = 0;
    long count = 0;
    for (; one.mode < (can_be_lost ? FAULT_MODE_COUNT : FAULT_LOSS); one.mode++) {
        if (one.mode != FAULT_LASTING) {
            one.nth = 0;
            if (!passes(&one)) return failures + 1;
            count = *calls;
        }
        if (strcmp(extent, "last") == 0) {
            one.nth = count;
            failures += !passes(&one);
            continue;
        }
        // One from each of `wanted` stretches.
        long stride = wanted > 0 ? (long)hr_divide_up((uint64_t)count, (uint64_t)wanted) : 1;
        for (long start = 1; start <= count && failures < MOST_FAILURES;
             start += stride, trials++) {
            one.nth = start +
                      rand_r(&seed) % (long)hr_min((uint64_t)stride, (uint64_t)(count - start + 1));
            failures += !passes(&one);
        }
    }
    if (strcmp(extent, "all") == 0) printf("%d trials\n", trials);
    return failures;
}
