// Runs a training step over and over on a device's current stream, in one of four ways.
#ifndef TRAIN_TRAINER_H
#define TRAIN_TRAINER_H

#include "step.h"

#include <headrace/comm.h>

// Passes a failure on to the caller.
#define TRY(call) \
    do { \
        const hr_status status_ = (call); \
        if (status_ != HR_OK) return status_; \
    } while (0)

typedef enum mode {
    MODE_EAGER,    // launch by launch, with buffers that live until the step ends
    MODE_DYNAMIC,  // O0: a graph that frees each tensor after its last use
    MODE_PLANNED,  // O1: that graph, with its tensors planned into one block
    MODE_CAPTURED, // the eager step, recorded once and replayed
    MODES
} mode;

typedef struct trainer {
    const step *step;
    mode mode;
    hr_comm *comm; // NULL for one rank
    hr_stream *stream;
    hr_pool *pool;                   // its own, so that its memory is counted apart
    hr_kernel *kernels[MOST_NODES];  // by the step's nodes
    hr_buffer buffers[MOST_TENSORS]; // by the step's tensors; between steps, none for scratch
    hr_graph *graph;                 // NULL if eager
    hr_variable rate;
    int64_t steps_queued;
} trainer;

// Sets the initial weights and makes the graph. `s` must outlive the trainer, which needs
// trainer_close even if this fails. A step for several ranks needs `comm`, and O0 or O1.
hr_status trainer_open(trainer *t, hr_module *module, const step *s, mode m, hr_comm *comm);
void trainer_close(trainer *t);

// Queue the upload of this rank's share of the next batch, and then the step that trains on it.
hr_status trainer_queue_batch(trainer *t);
hr_status trainer_queue_step(trainer *t);

// Waits for the latest step, and copies an input, a weight or the result to the host.
hr_status trainer_read(const trainer *t, hr_tensor tensor, void *out_values);

// For timing it: seconds since some fixed moment.
double seconds_now(void);

#endif
