// Describes the forward pass, the loss, the backward pass and the update.
#include "step.h"

#include "data.h"

#include <assert.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

const int layer_widths[LAYERS + 1] = {FEATURES, 128, 128, 128, CLASSES};

static const double momentum = 0.9;

typedef struct parameter {
    hr_arg value, velocity, gradient;
    int64_t count;
} parameter;

typedef struct layer {
    int number;
    int64_t inputs, outputs;
    parameter weight, bias; // the weight has a row for each input
    hr_arg input;
} layer;

// Every element is a float or an int32_t. The name ends in the layer's number, unless that is 0.
static hr_tensor add_tensor(step *s, hr_tensor_kind kind, const char *name, int number,
                            int64_t count) {
    assert(s->tensor_count < MOST_TENSORS);
    step_tensor *tensor = &s->tensors[s->tensor_count];
    *tensor = (step_tensor){.kind = kind, .bytes = count * (int64_t)sizeof(float)};
    snprintf(tensor->name, sizeof tensor->name, number ? "%s %d" : "%s", name, number);
    return (hr_tensor){s->tensor_count++};
}

static hr_arg add_temp(step *s, const char *name, int number, int64_t count) {
    return hr_arg_tensor(add_tensor(s, HR_TENSOR_TEMP, name, number, count));
}

static void add_node(step *s, const char *kernel, int64_t items, const hr_arg *args, size_t count) {
    assert(s->node_count < MOST_NODES && count <= MOST_ARGUMENTS);
    step_node *node = &s->nodes[s->node_count++];
    *node = (step_node){.kernel = kernel, .items = items, .arg_count = count};
    memcpy(node->args, args, count * sizeof *args);
}

static void exchange(step *s, const hr_arg *tensors, size_t count) {
    if (s->ranks > 1) add_node(s, NULL, 0, tensors, count);
}

static parameter add_parameter(step *s, const char *name, int number, int64_t count, float bound) {
    const hr_tensor value = add_tensor(s, HR_TENSOR_WEIGHT, name, number, count);
    s->tensors[value.id].initial_bound = bound;
    s->parameter_count += count;

    parameter p = {.value = hr_arg_tensor(value), .count = count};
    char part[24];
    snprintf(part, sizeof part, "velocity of %s", name);
    p.velocity = hr_arg_tensor(add_tensor(s, HR_TENSOR_WEIGHT, part, number, count));
    snprintf(part, sizeof part, "gradient of %s", name);
    p.gradient = add_temp(s, part, number, count);
    return p;
}

static layer add_layer(step *s, int number, hr_arg input) {
    layer l = {.number = number,
               .inputs = layer_widths[number - 1],
               .outputs = layer_widths[number],
               .input = input};
    const float bound = sqrtf(3.0f / (float)l.inputs);
    l.weight = add_parameter(s, "weight", number, l.inputs * l.outputs, bound);
    l.bias = add_parameter(s, "bias", number, l.outputs, bound);
    return l;
}

typedef enum layout { AS_STORED, TRANSPOSED } layout;

// c = a b, where `c` is rows x columns, and `a` is rows x depth when read in its layout.
static void multiply(step *s, hr_arg c, hr_arg a, layout a_layout, hr_arg b, int64_t rows,
                     int64_t depth, int64_t columns) {
    const bool transposed = a_layout == TRANSPOSED;
    add_node(s, "multiply", rows,
             HR_ARGS(c, a, b, hr_arg_int(depth), hr_arg_int(columns),
                     hr_arg_int(transposed ? 1 : depth), hr_arg_int(transposed ? rows : 1)));
}

// Returns the layer's output.
static hr_arg forward(step *s, const layer *l) {
    const hr_arg output = add_temp(s, "output", l->number, s->rows * l->outputs);
    multiply(s, output, l->input, AS_STORED, l->weight.value, s->rows, l->inputs, l->outputs);
    add_node(s, "add_bias", s->rows, HR_ARGS(output, l->bias.value, hr_arg_int(l->outputs)));
    if (l->number < LAYERS) add_node(s, "relu", s->rows * l->outputs, HR_ARGS(output));
    return output;
}

// Writes the step's result, and returns the gradient of the logits.
static hr_arg measure_loss(step *s, hr_arg logits) {
    const int64_t count = s->rows * CLASSES;
    const int64_t measures = sizeof(step_result) / sizeof(float);
    const hr_arg gradient = add_temp(s, "gradient of output", LAYERS, count);
    const hr_arg marks = add_temp(s, "marks", 0, s->rows * measures);
    const hr_tensor scratch = add_tensor(s, HR_TENSOR_WORKSPACE, "odds", 0, count);
    s->result = add_tensor(s, HR_TENSOR_OUTPUT, "result", 0, measures);

    add_node(s, "cross_entropy", s->rows,
             HR_ARGS(gradient, marks, hr_arg_tensor(scratch), logits, hr_arg_tensor(s->labels),
                     hr_arg_int(CLASSES)));
    add_node(s, "average_rows", measures,
             HR_ARGS(hr_arg_tensor(s->result), marks, hr_arg_int(s->rows)));
    exchange(s, HR_ARGS(hr_arg_tensor(s->result)));
    return gradient;
}

// `gradient` is that of the layer's output, in this function and the next.
static void find_parameter_gradients(step *s, const layer *l, hr_arg gradient) {
    multiply(s, l->weight.gradient, l->input, TRANSPOSED, gradient, l->inputs, s->rows, l->outputs);
    add_node(s, "sum_columns", l->outputs,
             HR_ARGS(l->bias.gradient, gradient, hr_arg_int(s->rows)));
}

// Returns the gradient of the previous layer's output, from before its ReLU.
static hr_arg backward(step *s, const layer *l, hr_arg gradient) {
    const hr_arg transposed = add_temp(s, "transposed weight", l->number, l->weight.count);
    const hr_arg earlier = add_temp(s, "gradient of output", l->number - 1, s->rows * l->inputs);
    add_node(s, "transpose", l->outputs,
             HR_ARGS(transposed, l->weight.value, hr_arg_int(l->inputs)));
    multiply(s, earlier, gradient, AS_STORED, transposed, s->rows, l->outputs, l->inputs);
    add_node(s, "relu_backward", s->rows * l->inputs, HR_ARGS(earlier, l->input));
    return earlier;
}

static void update(step *s, const parameter *p) {
    const hr_arg rate = hr_arg_variable((hr_variable){0});
    add_node(s, "descend", p->count,
             HR_ARGS(p->value, p->velocity, p->gradient, rate, hr_arg_float(momentum)));
}

void describe_step(step *s, int ranks) {
    memset(s, 0, sizeof *s);
    s->ranks = ranks;
    s->rows = BATCH_SIZE / ranks;
    s->points = add_tensor(s, HR_TENSOR_INPUT, "points", 0, s->rows * FEATURES);
    s->labels = add_tensor(s, HR_TENSOR_INPUT, "labels", 0, s->rows);

    layer layers[LAYERS];
    hr_arg values = hr_arg_tensor(s->points);
    for (int i = 0; i < LAYERS; i++) {
        layers[i] = add_layer(s, i + 1, values);
        values = forward(s, &layers[i]);
    }

    hr_arg gradient = measure_loss(s, values);
    for (int i = LAYERS - 1; i >= 0; i--) {
        find_parameter_gradients(s, &layers[i], gradient);
        // Nothing needs these until the update, so they travel while the backward pass goes on.
        exchange(s, HR_ARGS(layers[i].weight.gradient, layers[i].bias.gradient));
        if (i > 0) gradient = backward(s, &layers[i], gradient);
    }

    for (int i = LAYERS - 1; i >= 0; i--) {
        update(s, &layers[i].weight);
        update(s, &layers[i].bias);
    }
}

double learning_rate(int64_t number) { return 0.05 / (1.0 + (double)number / 200.0); }
