// When a queue may start its next job: after what it waits for, in its turn if the device reorders,
// and on a free compute unit.
//
// Reordering gives each queue a seeded lag, which changes now and then, and a job is due that long
// after its submission. So queues overtake each other wherever no wait forbids it, and work is
// still pending when a careless host assumes it done. While the host waits, time skips ahead: jobs
// go one by one in the order in which they are due.
#include "queue.h"

#include <time.h>

// The longest lag spans thousands of submissions, and is still short for a host that polls.
#define LONGEST_LAG (SIM_SECOND / 250)
enum { LAG_STEPS = 4, JOBS_PER_LAG = 8 };

// For queues that are held back: broadcast after every job, and when the host starts to wait.
static pthread_cond_t progress = PTHREAD_COND_INITIALIZER;
static size_t queues_held_back;
static size_t hosts_waiting;

uint64_t sim_now(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * SIM_SECOND + (uint64_t)now.tv_nsec;
}

static void await(pthread_cond_t *condition, uint64_t deadline) {
    struct timespec until = {(time_t)(deadline / SIM_SECOND), (long)(deadline % SIM_SECOND)};
    pthread_cond_clockwait(condition, &sim_lock, CLOCK_MONOTONIC, &until);
}

static void hold_back(uint64_t deadline) {
    queues_held_back++;
    await(&progress, deadline);
    queues_held_back--;
}

// ---- Reordering ----

// A 64-bit linear congruential generator, of which the high bits are used.
static uint64_t draw(sim_device *device, uint64_t bound) {
    device->random_state = device->random_state * 6364136223846793005U + 1442695040888963407U;
    return (device->random_state >> 33) % bound;
}

uint64_t sim_draw_due(sim_queue *queue, const hr_command *command) {
    sim_device *device = queue->device;
    // Which waits reach a back end depends on timing, so they draw nothing.
    if (!device->reorders || command->kind == HR_COMMAND_WAIT) return 0;
    bool is_time_to_change = draw(device, JOBS_PER_LAG) == 0;
    uint64_t lag = draw(device, LAG_STEPS + 1) * (LONGEST_LAG / LAG_STEPS);
    if (is_time_to_change || queue->depth == 0) queue->lag = lag;
    return sim_now() + queue->lag;
}

static bool is_blocked(const sim_job *job) {
    return job->marker && !job->is_marker && !job->marker->is_reached;
}

static bool is_first_due(const sim_job *job) {
    for (const sim_queue *other = sim_queues; other; other = other->next) {
        if (other->head && other->head->due < job->due && !is_blocked(other->head)) return false;
    }
    return true;
}

static bool is_early(const sim_job *job) {
    return job->due != 0 && sim_now() < job->due && !(hosts_waiting > 0 && is_first_due(job));
}

// ---- Priorities ----

// A launch takes one compute unit, and more urgent queues have the first claim on free ones.
static bool has_unit_for(const sim_queue *queue) {
    uint64_t claimed = 0;
    for (const sim_queue *other = sim_queues; other; other = other->next) {
        if (other->device != queue->device) continue;
        claimed += other->holds_unit || (other->wants_unit && other->priority < queue->priority);
    }
    return claimed < queue->device->compute_units;
}

// ---- Turns ----

void sim_await_turn(sim_queue *queue) {
    const sim_job *job = queue->head;
    while (is_blocked(job)) pthread_cond_wait(&job->marker->reached, &sim_lock);
    while (is_early(job)) hold_back(job->due);
    if (job->is_marker || job->command.kind != HR_COMMAND_LAUNCH) return;
    queue->wants_unit = true;
    while (!has_unit_for(queue)) hold_back(HR_FOREVER);
    queue->wants_unit = false;
    queue->holds_unit = true;
}

void sim_end_turn(sim_queue *queue, const sim_job *job) {
    queue->holds_unit = false;
    if (job->is_marker) pthread_cond_broadcast(&job->marker->reached);
    if (queues_held_back > 0) pthread_cond_broadcast(&progress);
}

bool sim_await_marker(sim_marker *marker, uint64_t timeout) {
    if (marker->is_reached || timeout == 0) return marker->is_reached;
    uint64_t deadline;
    if (__builtin_add_overflow(sim_now(), timeout, &deadline)) deadline = HR_FOREVER;
    hosts_waiting++;
    if (queues_held_back > 0) pthread_cond_broadcast(&progress);
    while (!marker->is_reached && sim_now() < deadline) await(&marker->reached, deadline);
    hosts_waiting--;
    return marker->is_reached;
}
