// Generates the points of the spiral and the initial weights.
#include "data.h"

#include <math.h>

static const double full_turn = 6.283185307179586;
static const double turns = 0.75;    // that an arm makes
static const double thickness = 0.7; // of an arm, as a share of the distance to the next

// In [0, 1). This is SplitMix64, for which neighbouring seeds give unrelated numbers.
static double next_uniform(uint64_t *state) {
    uint64_t bits = *state += 0x9e3779b97f4a7c15u;
    bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9u;
    bits = (bits ^ (bits >> 27)) * 0x94d049bb133111ebu;
    return (double)((bits ^ (bits >> 31)) >> 11) * 0x1p-53;
}

void make_batch(uint64_t number, batch *out_batch) {
    uint64_t state = number;
    for (int i = 0; i < BATCH_SIZE; i++) {
        const int arm = i % CLASSES;
        const double along = next_uniform(&state), across = next_uniform(&state);
        const double radius = 0.3 + 1.7 * along;
        const double angle = full_turn * (turns * along + (arm + thickness * across) / CLASSES);
        out_batch->points[i][0] = (float)(radius * cos(angle));
        out_batch->points[i][1] = (float)(radius * sin(angle));
        out_batch->labels[i] = arm;
    }
}

void make_weights(uint64_t seed, float bound, float *values, size_t count) {
    uint64_t state = ~seed; // apart from the batches' seeds
    for (size_t i = 0; i < count; i++) values[i] = bound * (float)(2 * next_uniform(&state) - 1);
}
