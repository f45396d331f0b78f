// One training step of a small network, as plain data: its tensors, and its kernels in order.
// Nothing here touches a device, so the same step can be run in any way.
#ifndef TRAIN_STEP_H
#define TRAIN_STEP_H

#include <headrace/graph.h>

enum { LAYERS = 4, MOST_TENSORS = 64, MOST_NODES = 64, MOST_ARGUMENTS = 8 };

// The sizes of the input, the hidden layers and the output.
extern const int layer_widths[LAYERS + 1];

// What the step's one output holds: means over the batch, before the weights were updated.
typedef struct step_result {
    float loss;
    float accuracy;
} step_result;

typedef struct step_tensor {
    char name[32];
    hr_tensor_kind kind;
    int64_t bytes;
    float initial_bound; // a weight starts out random, up to this far from 0
} step_tensor;

// A tensor argument's id is an index into the step's tensors. The only variable is the learning
// rate. A node with no kernel is an exchange: it averages its tensors over all the ranks.
typedef struct step_node {
    const char *kernel; // its name in kernels.c
    int64_t items;
    hr_arg args[MOST_ARGUMENTS];
    size_t arg_count;
} step_node;

typedef struct step {
    step_tensor tensors[MOST_TENSORS];
    step_node nodes[MOST_NODES];
    uint32_t tensor_count, node_count;
    hr_tensor points, labels, result;
    int64_t parameter_count;
    int ranks;
    int64_t rows; // of each batch, for each rank
} step;

// `ranks` must divide the batch.
void describe_step(step *s, int ranks);

// The learning rate of step `number`, counted from 0.
double learning_rate(int64_t number);

#endif
