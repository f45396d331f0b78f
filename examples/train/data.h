// The task: tell which arm of a spiral a point lies on. Data and initial weights come from seeds,
// so every run sees the same.
#ifndef TRAIN_DATA_H
#define TRAIN_DATA_H

#include <stddef.h>
#include <stdint.h>

enum { FEATURES = 2, CLASSES = 5, BATCH_SIZE = 256 };

typedef struct batch {
    float points[BATCH_SIZE][FEATURES];
    int32_t labels[BATCH_SIZE];
} batch;

// Every number gives other points, so a step's loss is measured on data not yet trained on.
void make_batch(uint64_t number, batch *out_batch);

// Fills `values` evenly from (-bound, bound).
void make_weights(uint64_t seed, float bound, float *values, size_t count);

#endif
