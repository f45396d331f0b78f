// What the runtime does not do: allocate or enter the kernel to launch, or burn time while idle.
// Each detector is also shown to go off. Speed itself is measured in bench/.
#include "kernels.h"

#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#ifdef HEADRACE_SANITIZED
static void skip_if_sanitized(void) { skip_because("a sanitizer allocates and calls by itself"); }
#else
static void skip_if_sanitized(void) {}
#endif

enum { LAUNCHES = 500 };

typedef struct workload {
    hr_stream *stream;
    hr_kernel *kernel;
    hr_arg args[2];
    gate *held;
} workload;

static void launch_all(const workload *self) {
    for (int i = 0; i < LAUNCHES; i++)
        assert_ok(hr_launch(self->stream, self->kernel, 100000, self->args, 2));
}

// A busy stream that has met the kernel and the buffer once.
static workload busy_workload(void) {
    setenv("HEADRACE_CPU_THREADS", "2", 1);
    hr_buffer y = new_buffer(400000);
    workload self = {new_stream(), KERNEL(increase), {hr_arg_buffer(y), hr_arg_int(1)}, NULL};
    launch_over(self.stream, self.kernel, y, 0);
    self.held = hold(self.stream);
    gate_await(self.held, 1);
    launch_over(self.stream, self.kernel, y, 0); // answers any request for a wake-up from before
    return self;
}

// ---- Allocations ----

static atomic_int allocations;

#if defined(__GLIBC__) && !defined(HEADRACE_SANITIZED)
// A program's own definitions replace glibc's, for its libraries too.
// NOLINTBEGIN(bugprone-reserved-identifier)
void *__libc_malloc(size_t size);
void *__libc_calloc(size_t count, size_t size);
void *__libc_realloc(void *pointer, size_t size);
void *__libc_memalign(size_t alignment, size_t size);
// NOLINTEND(bugprone-reserved-identifier)

static void *counted(void *pointer) {
    allocations++;
    return pointer;
}

HR_API void *malloc(size_t size) { return counted(__libc_malloc(size)); }
HR_API void *calloc(size_t nmemb, size_t size) { return counted(__libc_calloc(nmemb, size)); }
HR_API void *realloc(void *ptr, size_t size) { return counted(__libc_realloc(ptr, size)); }

HR_API void *aligned_alloc(size_t alignment, size_t size) {
    return counted(__libc_memalign(alignment, size));
}

HR_API int posix_memalign(void **memptr, size_t alignment, size_t size) {
    *memptr = aligned_alloc(alignment, size);
    return !*memptr;
}
#endif

TEST(launching_and_running_allocate_nothing_on_any_thread) {
    skip_if_sanitized();
#ifndef __GLIBC__
    skip_because("allocations are counted through glibc");
#endif
    workload self = busy_workload();
    allocations = 0;
    launch_all(&self);
    gate_open(self.held);
    finish(self.stream);
    assert_int_equal(allocations, 0);
    assert_int_equal(value_in(self.args[0].as.span.buffer), LAUNCHES);

    hr_event *event;
    assert_ok(hr_event_create(0, &event));
    hr_event_release(event);
    assert_true(allocations > 0);
}

// ---- System calls ----

enum { MADE_NONE = 0, MADE_ONE = 128 + SIGSYS, CANNOT_TELL = 3 };

// From here on, any system call of this thread but the one that ends the process kills it.
static void forbid_system_calls(void) {
    struct sock_filter steps[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_exit_group, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
    };
    struct sock_fprog program = {COUNT(steps), steps};
    if (prctl(PR_SET_DUMPABLE, 0, 0, 0, 0) != 0 || prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) != 0 ||
        prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program, 0, 0) != 0)
        _exit(CANNOT_TELL);
}

static void launch_without_system_calls(const void *stream_is_busy) {
    workload self = busy_workload();
    if (!*(const bool *)stream_is_busy) self.stream = new_stream();
    forbid_system_calls();
    launch_all(&self);
    _exit(MADE_NONE);
}

TEST(a_launch_on_a_busy_stream_makes_no_system_call) {
    skip_if_sanitized();
    int on_idle_stream = run_in_subprocess(launch_without_system_calls, &(bool){false});
    if (on_idle_stream == CANNOT_TELL) skip_because("seccomp filters are not available");
    assert_int_equal(on_idle_stream, MADE_ONE);
    assert_int_equal(run_in_subprocess(launch_without_system_calls, &(bool){true}), MADE_NONE);
}

// ---- Sleeping ----
// These use processor time, which a loaded machine does not stretch.

static const uint64_t interval = 10 * MOMENT, negligible = MOMENT;

static uint64_t processor_time(void) {
    struct timespec time;
    clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &time);
    return (uint64_t)time.tv_sec * 1000000000 + (uint64_t)time.tv_nsec;
}

static uint64_t cost_of_waiting(hr_event *event) {
    uint64_t start = processor_time();
    assert_times_out(hr_event_synchronize(event, interval));
    return processor_time() - start;
}

TEST(idle_workers_waiting_streams_and_a_waiting_host_all_sleep) {
    workload self = busy_workload();
    hr_stream *idle = new_stream(), *waiting = new_stream();
    hr_event *event = new_event(0);
    launch_over(idle, self.kernel, new_buffer(MIB), 1);
    finish(idle);
    assert_ok(hr_stream_wait_stream(waiting, self.stream));
    assert_ok(hr_event_record(event, waiting));
    assert_in_range(cost_of_waiting(event), 0, negligible);
}

TEST(the_host_spins_as_long_as_the_setting_says_unless_the_event_is_blocking) {
    if (hr_device_get_properties(cpu())->compute_units == 1) skip_because("one CPU never spins");
    hr_event *spinning = new_event(0), *blocking = new_event(HR_EVENT_BLOCKING);
    gate_await(hold(NULL), 1);
    assert_ok(hr_event_record(spinning, NULL));
    assert_ok(hr_event_record(blocking, NULL));
    assert_ok(hr_setting_set("spin_microseconds", "1000000"));
    assert_in_range(cost_of_waiting(blocking), 0, negligible);
    assert_eventually(cost_of_waiting(spinning) > negligible);
    assert_ok(hr_setting_set("spin_microseconds", NULL));
}

static void use_two_cpus(void) {
    cpu_set_t mask;
    assert_int_equal(sched_getaffinity(0, sizeof mask, &mask), 0);
    if (CPU_COUNT(&mask) < 2) skip_because("one CPU never spins");
    for (int i = 0; CPU_COUNT(&mask) > 2; i++) CPU_CLR(i, &mask);
    assert_int_equal(sched_setaffinity(0, sizeof mask, &mask), 0);
}

// True if few are still running at a time when no spin can have run out.
static bool few_spin_after(hr_kernel *kernel, hr_buffer y) {
    uint64_t start = now();
    launch_over(NULL, kernel, y, 1);
    finish(NULL);
    sleep_for(MOMENT);
    return running_threads() <= 3 && now() - start < 30 * MOMENT; // the third is this one
}

// More would take the CPUs from the threads that they are waiting for.
TEST(of_sixteen_idle_threads_on_two_cpus_only_two_spin) {
    use_two_cpus();
    assert_ok(hr_setting_set("cpu_threads", "16"));
    assert_ok(hr_setting_set("spin_microseconds", "1000000"));
    hr_kernel *kernel = KERNEL(set);
    hr_buffer y = new_buffer(4 * MIB);
    assert_eventually(few_spin_after(kernel, y));
    assert_true(thread_count() > 16);
    assert_ok(hr_setting_set("spin_microseconds", NULL));
}
