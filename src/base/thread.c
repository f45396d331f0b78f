// Per-thread state, the interrupt check, and thread creation.
#include "base/thread.h"

#include "base/roles.h"

#include <signal.h>

_Thread_local hr_thread hr_this_thread HR_FAST_TLS;

static pthread_key_t exit_key;
static bool has_exit_key;

static void clean_up(void *state) {
    hr_thread *thread = state;
    hr_binding *bindings = thread->bindings;
    size_t count = thread->binding_count;
    thread->bindings = NULL;
    thread->binding_count = 0;
    for (size_t i = 0; i < count; i++) {
        if (bindings[i].object) bindings[i].release(bindings[i].object);
    }
    free(bindings);
}

static void create_exit_key(void) { has_exit_key = pthread_key_create(&exit_key, clean_up) == 0; }

static bool clean_up_at_exit(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, create_exit_key);
    return has_exit_key && pthread_setspecific(exit_key, &hr_this_thread) == 0;
}

hr_status hr_thread_bind(size_t key, void *object, hr_release_function release) {
    hr_thread *thread = &hr_this_thread;
    if (key >= thread->binding_count &&
        (!clean_up_at_exit() ||
         HR_RESERVE(thread->bindings, thread->binding_count, key + 1) != HR_OK)) {
        release(object);
        return HR_NO_HOST_MEMORY();
    }
    hr_binding previous = thread->bindings[key];
    thread->bindings[key] = (hr_binding){object, release};
    if (previous.object) previous.release(previous.object);
    return HR_OK;
}

static bool (*_Atomic interrupt_check)(void);

void hr_set_interrupt_check(bool (*interrupted)(void)) { interrupt_check = interrupted; }

bool hr_wait_is_interruptible(void) {
    return (interrupt_check || hr_this_thread.interrupt) && !hr_this_thread.host_function.stream;
}

bool hr_wait_is_interrupted(void) {
    if (hr_this_thread.host_function.stream) return false;
    if (hr_this_thread.interrupt) return *hr_this_thread.interrupt;
    bool (*interrupted)(void) = interrupt_check;
    return interrupted && interrupted();
}

bool hr_wait_poll_interrupt(uint64_t now, uint64_t *checked_at) {
    if (now < *checked_at + HR_INTERRUPT_CHECK_PERIOD) return false;
    *checked_at = now;
    return hr_wait_is_interrupted();
}

hr_status hr_thread_start(pthread_t *out_thread, const char *name, hr_thread_role role,
                          void *(*run)(void *), void *argument) {
    // Faults stay unblocked, so that a crash in a kernel still reaches the user's handler.
    static const int faults[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP, SIGSYS, SIGPROF};
    sigset_t blocked, previous;
    sigfillset(&blocked);
    for (size_t i = 0; i < HR_COUNT_OF(faults); i++) sigdelset(&blocked, faults[i]);

    pthread_sigmask(SIG_SETMASK, &blocked, &previous);
    int error = hr_role_start_thread(out_thread, role, run, argument);
    pthread_sigmask(SIG_SETMASK, &previous, NULL);
    if (error) return hr_fail_errno(error, "cannot start a thread for %s", name);
    pthread_setname_np(*out_thread, name);
    return HR_OK;
}
