// Shorthand for building graphs in tests.
#ifndef HEADRACE_TESTS_GRAPHS_H
#define HEADRACE_TESTS_GRAPHS_H

#include "kernels.h"

static inline hr_tensor add_tensor(hr_graph *graph, hr_tensor_kind kind, const char *name,
                                   size_t bytes) {
    hr_tensor tensor;
    assert_ok(hr_graph_add_tensor(graph, kind, name, hr_fixed((int64_t)bytes), &tensor));
    return tensor;
}

// Adds the node y = x + 1, over `bytes` bytes.
static inline hr_status add_step(hr_graph *graph, hr_tensor y, hr_tensor x, size_t bytes) {
    return hr_graph_add_launch(graph, KERNEL(add), hr_fixed((int64_t)bytes / 4),
                               HR_ARGS(hr_arg_tensor(y), hr_arg_tensor(x), hr_arg_int(1)));
}

static inline hr_buffer bind_new(hr_graph *graph, hr_tensor tensor, size_t bytes) {
    hr_buffer buffer = new_buffer(bytes);
    assert_ok(hr_graph_bind(graph, tensor, hr_whole(buffer)));
    return buffer;
}

static inline void run(hr_graph *graph) {
    assert_ok(hr_graph_launch(graph, NULL));
    finish(NULL);
}

#endif
