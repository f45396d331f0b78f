// Turns a step's description into a graph, and feeds it.
#include "trainer.h"

#include "data.h"

#include <headrace/headrace.h>
#include <stdlib.h>

extern const char train_kernels[]; // kernels.c, embedded by the build

static hr_status set_initial_weights(trainer *t, uint32_t index) {
    const step_tensor *tensor = &t->step->tensors[index];
    const size_t bytes = (size_t)tensor->bytes;
    float *values = malloc(bytes);
    if (!values) return hr_fail(HR_ERROR_OUT_OF_MEMORY, "no host memory for %s", tensor->name);
    make_weights(index, tensor->initial_bound, values, bytes / sizeof *values);
    const hr_status status =
        hr_copy_from_host(t->stream, hr_whole(t->buffers[index]), values, bytes);
    free(values);
    return status;
}

static hr_status add_tensor(trainer *t, uint32_t index, hr_tensor *out_tensor) {
    const step_tensor *tensor = &t->step->tensors[index];
    TRY(hr_graph_add_tensor(t->graph, tensor->kind, tensor->name, hr_fixed(tensor->bytes),
                            out_tensor));
    if (tensor->kind == HR_TENSOR_TEMP || tensor->kind == HR_TENSOR_WORKSPACE) return HR_OK;

    const hr_buffer_desc desc = {.struct_size = sizeof desc,
                                 .stream = t->stream,
                                 .flags = HR_BUFFER_PERSISTENT,
                                 .tag = tensor->name};
    TRY(hr_buffer_allocate_with(&desc, (size_t)tensor->bytes, &t->buffers[index]));
    if (tensor->kind == HR_TENSOR_WEIGHT) TRY(set_initial_weights(t, index));
    return hr_graph_bind(t->graph, *out_tensor, hr_whole(t->buffers[index]));
}

// `tensors` are the graph's, by the step's.
static hr_status add_node(trainer *t, hr_module *module, const hr_tensor *tensors, step_node node) {
    for (hr_arg *arg = node.args; arg < node.args + node.arg_count; arg++) {
        if (arg->kind == HR_ARG_TENSOR) *arg = hr_arg_tensor(tensors[arg->as.node.id]);
        if (arg->kind == HR_ARG_VARIABLE) *arg = hr_arg_variable(t->rate);
    }
    hr_kernel *kernel;
    TRY(hr_kernel_create_from_module(module, node.kernel, &kernel));
    const hr_status status =
        hr_graph_add_launch(t->graph, kernel, hr_fixed(node.items), node.args, node.arg_count);
    hr_kernel_release(kernel);
    return status;
}

static hr_status build_graph(trainer *t, hr_module *module) {
    const step *s = t->step;
    hr_tensor tensors[MOST_TENSORS];
    TRY(hr_graph_create(hr_module_device(module), "training step", &t->graph));
    TRY(hr_graph_add_scalar(t->graph, "learning rate", &t->rate));
    for (uint32_t i = 0; i < s->tensor_count; i++) TRY(add_tensor(t, i, &tensors[i]));
    for (uint32_t i = 0; i < s->node_count; i++) TRY(add_node(t, module, tensors, s->nodes[i]));
    return HR_OK;
}

hr_status trainer_open(trainer *t, hr_device *device, const step *s) {
    *t = (trainer){.step = s};
    TRY(hr_current_stream(device, &t->stream));
    const hr_module_desc desc = {
        .struct_size = sizeof desc, .name = "train/kernels.c", .data = train_kernels};
    hr_module *module;
    TRY(hr_module_create(device, &desc, &module));
    const hr_status status = build_graph(t, module);
    hr_module_release(module);
    return status;
}

void trainer_close(trainer *t) {
    hr_graph_release(t->graph);
    for (int i = 0; i < MOST_TENSORS; i++) {
        if (t->buffers[i].id) hr_buffer_release(t->buffers[i]);
    }
}

static hr_span span_of(const trainer *t, hr_tensor tensor) {
    return hr_whole(t->buffers[tensor.id]);
}

hr_status trainer_queue_step(trainer *t) {
    batch next;
    make_batch((uint64_t)t->steps_queued, &next);
    TRY(hr_copy_from_host(t->stream, span_of(t, t->step->points), next.points, sizeof next.points));
    TRY(hr_copy_from_host(t->stream, span_of(t, t->step->labels), next.labels, sizeof next.labels));
    TRY(hr_graph_set(t->graph, t->rate, hr_arg_float(learning_rate(t->steps_queued))));
    TRY(hr_graph_launch(t->graph, t->stream));
    t->steps_queued++;
    return HR_OK;
}

hr_status trainer_read_result(trainer *t, step_result *out_result) {
    return hr_copy_to_host(t->stream, out_result, span_of(t, t->step->result), sizeof *out_result,
                           HR_FOREVER);
}
