// The lock, the counter and the threads of src/base.
#include "support.h"

#include "base/sync.h"
#include "base/thread.h"

#include <signal.h>

enum { THREADS = 6, TURNS = 3000 };

static void run_threads(void *(*function)(void *)) {
    static uint64_t numbers[THREADS];
    pthread_t threads[THREADS];
    for (size_t i = 0; i < THREADS; i++) {
        numbers[i] = i;
        threads[i] = start_thread(function, &numbers[i]);
    }
    for (size_t i = 0; i < THREADS; i++) join_thread(threads[i]);
}

static hr_mutex lock;
static hr_counter counter;
static uint64_t total; // ordered by whichever of those the case is about

static void *add_under_lock(void *unused) {
    for (int i = 0; i < TURNS; i++) {
        hr_mutex_lock(&lock);
        uint64_t before = total;
        assert_false(hr_mutex_try_lock(&lock));
        if (i % 100 == 0) sleep_for(1000); // so that the others go to sleep
        total = before + 1;
        hr_mutex_unlock(&lock);
    }
    return unused;
}

TEST(a_mutex_admits_one_thread_and_wakes_the_rest) {
    run_threads(add_under_lock);
    assert_int_equal(total, THREADS * TURNS);
}

// Each thread sleeps for a different value. A lost wake-up would stop them all for good.
static void *take_turns(void *number) {
    for (uint64_t turn = *(uint64_t *)number; turn < THREADS * TURNS; turn += THREADS) {
        assert_true(hr_counter_wait(&counter, turn, turn % 3 * HR_MICROSECOND, HR_FOREVER));
        assert_int_equal(total++, turn);
        hr_counter_set(&counter, turn + 1);
    }
    return NULL;
}

TEST(a_counter_wakes_each_sleeper_at_its_own_target) {
    run_threads(take_turns);
    assert_int_equal(total, THREADS * TURNS);
}

TEST(a_wait_ends_at_its_timeout_however_long_it_may_spin) {
    hr_counter_set(&counter, 1);
    assert_true(hr_counter_wait(&counter, 1, 0, 0));
    assert_false(hr_counter_wait(&counter, 2, 1000 * HR_SECOND, 0));
    uint64_t start = now();
    assert_false(hr_counter_wait(&counter, 2, 1000 * HR_SECOND, MOMENT));
    assert_true(now() - start >= MOMENT);
    assert_int_equal(hr_deadline_after(HR_FOREVER - 1), HR_FOREVER);
    assert_int_equal(hr_time_until(1), 0);
}

static void *sleep_until_asked(void *woken) {
    assert_true(hr_counter_wait(&counter, 1, 0, HR_FOREVER));
    count_release(woken);
    return NULL;
}

TEST(sleepers_that_one_call_leaves_are_woken_by_the_next) {
    atomic_int woken = 0;
    pthread_t threads[THREADS];
    for (int i = 0; i < THREADS; i++) threads[i] = start_thread(sleep_until_asked, &woken);
    assert_eventually(counter.wake_at == 1);
    for (int i = 1; i <= THREADS; i++) {
        hr_counter_add(&counter, 1, 1);
        assert_eventually(woken >= i);
    }
    for (int i = 0; i < THREADS; i++) join_thread(threads[i]);
}

static void *sleep_once(void *out_shares_cpu) {
    assert_true(hr_counter_wait(&counter, 1, 0, HR_FOREVER));
    *(bool *)out_shares_cpu = hr_this_thread.shares_cpu;
    return NULL;
}

static void keep_to(int cpu) {
    cpu_set_t only = {0};
    CPU_SET(cpu, &only);
    assert_int_equal(sched_setaffinity(0, sizeof only, &only), 0);
}

// False, too, if the wake-up came just before the sleep.
static bool is_found_shared(int sleepers_cpu, int wakers_cpu) {
    bool shares_cpu;
    counter = (hr_counter){0};
    keep_to(sleepers_cpu);
    pthread_t sleeper = start_thread(sleep_once, &shares_cpu);
    keep_to(wakers_cpu);
    assert_eventually(counter.wake_at == 1);
    hr_counter_set(&counter, 1);
    join_thread(sleeper);
    return shares_cpu;
}

TEST(a_sleeper_learns_whether_it_has_its_wakers_cpu) {
    cpu_set_t allowed;
    assert_int_equal(sched_getaffinity(0, sizeof allowed, &allowed), 0);
    int mine = sched_getcpu();
    assert_eventually(is_found_shared(mine, mine));
    for (int other = 0; other < CPU_SETSIZE; other++) {
        if (CPU_ISSET(other, &allowed)) assert_true(other == mine || !is_found_shared(mine, other));
    }
}

static bool is_blocked(int signal) {
    sigset_t blocked;
    pthread_sigmask(SIG_SETMASK, NULL, &blocked);
    return sigismember(&blocked, signal);
}

static void *bind_twice(void *releases) {
    assert_true(is_blocked(SIGINT) && !is_blocked(SIGSEGV));
    assert_null(hr_thread_bound(20));
    assert_ok(hr_thread_bind(20, releases, count_release));
    assert_ok(hr_thread_bind(20, releases, count_release));
    assert_ptr_equal(hr_thread_bound(20), releases);
    assert_int_equal(*(atomic_int *)releases, 1);
    return NULL;
}

TEST(a_library_thread_leaves_signals_alone_and_releases_its_bindings) {
    atomic_int releases = 0;
    pthread_t thread;
    assert_ok(hr_thread_start(&thread, "sample", HR_ROLE_DATA, bind_twice, &releases));
    join_thread(thread);
    assert_int_equal(releases, 2);
    assert_false(is_blocked(SIGINT));
}
