// Runs a training step, over and over, as a graph on a device's current stream.
#ifndef TRAIN_TRAINER_H
#define TRAIN_TRAINER_H

#include "step.h"

// Passes a failure on to the caller.
#define TRY(call) \
    do { \
        const hr_status status_ = (call); \
        if (status_ != HR_OK) return status_; \
    } while (0)

typedef struct trainer {
    const step *step;
    hr_stream *stream;
    hr_graph *graph;
    hr_variable rate;
    hr_buffer buffers[MOST_TENSORS]; // by the step's tensors; none for those that the graph owns
    int64_t steps_queued;
} trainer;

// Compiles the kernels, builds the graph and sets the initial weights. `s` must outlive the
// trainer, which needs trainer_close even if this fails.
hr_status trainer_open(trainer *t, hr_device *device, const step *s);
void trainer_close(trainer *t);

// Queues one step, on a new batch.
hr_status trainer_queue_step(trainer *t);

// Waits for the latest step.
hr_status trainer_read_result(trainer *t, step_result *out_result);

#endif
