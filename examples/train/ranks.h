// Training as one of the ranks that mpirun has started.
#ifndef TRAIN_RANKS_H
#define TRAIN_RANKS_H

#include "trainer.h"

// The default device or, for the ranks of one machine, each of its type in turn.
hr_status choose_device(hr_device **out_device);

// Gives NULL if this process is alone, which then needs no MPI.
hr_status join_ranks(hr_device *device, hr_comm **out_comm);

typedef struct exchange_figures {
    const char *name; // of its first tensor
    bool is_fused;
    int64_t bytes;
    int kernels_beside; // that follow it in the graph and need not wait for it
} exchange_figures;

typedef struct overlap {
    exchange_figures exchanges[LAYERS + 1];
    int count;
} overlap;

// Reads it from the schedule of the trainer's graph.
hr_status find_overlap(const trainer *t, overlap *out_overlap);

#endif
