// Finishing queued work at exit, and reporting the failures that nobody saw.
#include "base/settings.h"
#include "device/registry.h"
#include "stream/completion.h"
#include "stream/handle.h"
#include "stream/progress.h"
#include "stream/unseen.h"

#include <stdio.h>
#include <unistd.h>

// For a program that is failing already, and whose work may wait for what will now never come.
#define FAILING_EXIT_TIMEOUT HR_SECOND

static _Atomic bool has_loss;      // the exit status must not be 0
static _Atomic bool has_abandoned; // and that is for work that would not finish

// A child answers only for its own work.
static void forget_all(hr_fork_guard *guard) {
    (void)guard;
    has_loss = has_abandoned = false;
}

HR_FORK_GUARD(losses, .in_child = forget_all)

// ---- Finishing ----

typedef struct finisher {
    uint64_t deadline;
    bool skips_drivers; // they may have shut down
    bool keeps_failures;
    hr_loss_handler handler;
    void *user;
    hr_status first_loss;
    hr_status stopped_by;       // why it no longer waits, or HR_OK
    _Atomic bool has_follow_up; // a host function has queued more work
} finisher;

// Passes on the thread's message, and returns whether it fails the exit.
static bool report(finisher *self, hr_status status) {
    if (self->first_loss == HR_OK) self->first_loss = status;
    char *copy = strdup(hr_error_message()); // the handler may call the library
    bool fails =
        self->handler && self->handler(self->user, status, copy ? copy : hr_error_message());
    free(copy);
    if (fails) has_loss = true;
    return fails;
}

static void wait_for_stream(finisher *self, hr_point end) {
    hr_point caller = hr_this_thread.host_function;
    if (caller.stream == end.stream && caller.number >= end.number) return;
    if (self->stopped_by == HR_OK) {
        self->stopped_by = hr_point_wait(end, hr_time_until(self->deadline));
        if (self->stopped_by == HR_OK) return;
    } else if (hr_point_poll(end)) {
        return;
    }
    hr_status status = self->stopped_by;
    (void)hr_fail(status, "the work on stream %" PRIu64 " of %s has not finished: %s",
                  hr_stream_id(end.stream), hr_device_name(hr_stream_device(end.stream)),
                  caller.stream                    ? "a host function cannot wait for it"
                  : status == HR_ERROR_TIMEOUT     ? "the wait for it timed out"
                  : status == HR_ERROR_INTERRUPTED ? "the wait for it was interrupted"
                                                   : hr_error_message());
    if (report(self, status)) has_abandoned = true;
}

// What other libraries have queued on a shared stream is theirs to wait for.
static void wait_for_device(finisher *self, hr_device *device) {
    if (!hr_device_is_started(device) || hr_device_check_process(device) != HR_OK) return;
    if (self->skips_drivers && !hr_device_can(device, HR_CAN_COUNT_WORK)) return;
    for (hr_stream *each = NULL; (each = hr_streams_next(device, each));) {
        wait_for_stream(self, hr_stream_latest(each));
    }
}

static void wait_for_devices(finisher *self) {
    for (hr_platform *platform = hr_registry_first(); platform; platform = platform->next) {
        for (int i = 0; platform->is_enumerated && i < platform->device_count; i++) {
            wait_for_device(self, &platform->devices[i]);
        }
    }
}

static void note_follow_up(void *user, const hr_observation *observation) {
    (void)observation;
    if (hr_this_thread.host_function.stream) ((finisher *)user)->has_follow_up = true;
}

// Other threads may queue work for ever, so only what host functions queue prolongs the wait. The
// first round is always repeated, for a submission that began before there was an observer.
static void wait_for_all(finisher *self) {
    (void)hr_observer_add_for(HR_OBSERVED_BIT(HR_OBSERVED_COMMAND), note_follow_up, self);
    self->has_follow_up = true;
    for (bool repeats = true; repeats;) {
        repeats = atomic_exchange(&self->has_follow_up, false);
        wait_for_devices(self);
        if (self->stopped_by == HR_OK) hr_completions_drain(self->deadline);
        repeats = (repeats || self->has_follow_up) && self->first_loss == HR_OK;
        if (hr_time_until(self->deadline) == 0) self->stopped_by = HR_ERROR_TIMEOUT;
    }
    hr_observer_remove(note_follow_up, self);
}

static hr_status finish(finisher *self) {
    if (has_abandoned || hr_this_thread.is_observing) return HR_OK;
    // Some drivers forbid every call from a host function, and other streams may be behind it.
    if (hr_this_thread.host_function.stream) self->stopped_by = HR_ERROR_STATE;
    wait_for_all(self);
    while (!self->keeps_failures && hr_unseen_take() != HR_OK) report(self, HR_ERROR_EXECUTION);
    return self->first_loss;
}

hr_status hr_finish(uint64_t timeout, hr_loss_handler handler, void *user) {
    finisher self = {.deadline = hr_deadline_after(timeout), .handler = handler, .user = user};
    return finish(&self);
}

hr_status hr_drain(uint64_t timeout) {
    return finish(&(finisher){.deadline = hr_deadline_after(timeout), .keeps_failures = true});
}

// ---- Exit handlers ----

static bool print_loss(void *unused, hr_status status, const char *message) {
    (void)unused, (void)status;
    (void)dprintf(STDERR_FILENO, "headrace: at exit, %s\n", message);
    return true;
}

static void finish_at_exit(int status, void *skips_drivers) {
    uint64_t timeout = hr_setting_number(HR_SETTING_EXIT_TIMEOUT_SECONDS) * HR_SECOND;
    if (status != 0) timeout = hr_min(timeout, FAILING_EXIT_TIMEOUT);
    (void)finish(&(finisher){.deadline = hr_deadline_after(timeout),
                             .skips_drivers = skips_drivers != NULL,
                             .handler = print_loss});
    if (has_loss && status == 0) hr_exit_with_failure();
}

// The exit is to come to a device before its driver's own handlers run.
static void add_device(const hr_device *device) {
    static _Atomic uint64_t devices_added; // a bit for each, so that a restart adds no handler
    uint64_t bit = (uint64_t)1 << device->ordinal % 64;
    if (!(atomic_fetch_or(&devices_added, bit) & bit)) hr_on_exit(finish_at_exit, NULL);
}

// Handlers run latest first, and a driver may add some at any time, as PoCL's compiler does.
static void add_first_handler(void *unused) {
    (void)unused;
    hr_on_exit(finish_at_exit, NULL);
}

// The handler that is added here runs last, for what the program's own have queued.
__attribute__((constructor)) static void prepare_for_exit(void) {
    static bool skips_drivers = true;
    hr_device_on_start = add_device;
    hr_on_exit(finish_at_exit, &skips_drivers);
    hr_before_exit(add_first_handler);
}
