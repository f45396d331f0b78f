// Queues: each is a list of jobs and a thread that runs them.
#ifndef SIM_QUEUE_H
#define SIM_QUEUE_H

#include "sim.h"

// Both a fence and a stamp: it notes that a queue has got to it, and when.
typedef struct sim_marker {
    sim_device *device;
    size_t references;      // the core's, its own job's, and those of waits
    pthread_cond_t reached; // for the queues and hosts that wait for this marker alone
    bool is_reached;
    bool found_loss; // the device was lost by then
    uint64_t time;
} sim_marker;

// A copy of a command, or else a marker's place in its queue.
typedef struct sim_job {
    struct sim_job *next;
    bool is_marker;
    sim_marker *marker; // to reach, or to wait for
    uint64_t due;       // under reordering, when it stops holding back; else 0
    hr_command command;
    const hr_kernel_info *info; // of a launch or a native call
    uint64_t buffer_mask;       // which arguments are buffers
    uint32_t argument_count;
    hr_value arguments[];
} sim_job;

// Invariant: a job stays at the head of the list until it has ended.
typedef struct sim_queue {
    struct sim_queue *next; // in sim_queues
    sim_device *device;
    hr_stream *stream;
    int priority;
    hr_limit_command limit; // its thread's own; zeros until it reaches the first
    pthread_t thread;
    pthread_cond_t has_work;
    sim_job *head, **tail;
    uint64_t depth;  // jobs that are not markers
    uint64_t lag;    // under reordering, how far its jobs fall behind their submission
    bool wants_unit; // its head is a launch that needs only a compute unit
    bool holds_unit;
    bool is_stopping;
} sim_queue;

extern sim_queue *sim_queues; // of all devices

// ---- queue.c ----

hr_status sim_queue_create(void *device, const hr_queue_desc *desc, void **out_queue);
void sim_queue_destroy(void *handle);
hr_status sim_queue_submit(void *handle, const hr_command *command); // of any kind

hr_status sim_fence_record(void *queue, hr_fence *out_fence);
void sim_fence_release(hr_fence fence);
hr_status sim_fence_query(hr_fence fence, bool *out_reached);
hr_status sim_fence_wait(hr_fence fence, uint64_t spin, uint64_t timeout);

hr_status sim_stamp_record(void *queue, void **out_stamp);
hr_status sim_stamp_elapsed(void *start, void *end, double *out_milliseconds);
void sim_stamp_release(void *stamp);

// ---- schedule.c, locked but for sim_now. Those that wait let go of the lock meanwhile. ----

uint64_t sim_now(void);

// The `due` of a job that is being submitted.
uint64_t sim_draw_due(sim_queue *queue, const hr_command *command);

// The queue's thread brackets each job with these.
void sim_await_turn(sim_queue *queue);
void sim_end_turn(sim_queue *queue, const sim_job *job);

// The host's wait. False if it timed out.
bool sim_await_marker(sim_marker *marker, uint64_t timeout);

// ---- execute.c, locked ----

// Does what a job says, letting go of the lock meanwhile.
void sim_execute(sim_queue *queue, const sim_job *job);

// Whether queued work will touch a span. Of a kernel's buffers, only the first byte is known.
bool sim_is_in_use(hr_address address, uint64_t size);

#endif
