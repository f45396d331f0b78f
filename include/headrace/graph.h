// Graphs: kernels and the tensors that they read and write, built once and run many times.
//
// Nodes mean what they would if launched in the order they were added. The graph allocates its
// own tensors from the current pool: each just before its first writer, and released right after
// its last use.
#ifndef HEADRACE_GRAPH_H
#define HEADRACE_GRAPH_H

#include <headrace/launch.h>

HR_BEGIN_DECLS

// Both belong to the graph that made them. All zeros is none.
typedef struct hr_tensor {
    uint32_t id;
} hr_tensor;

typedef struct hr_variable {
    uint32_t id;
} hr_variable;

typedef enum hr_tensor_kind {
    HR_TENSOR_INPUT = 0,     // bound by the caller, and only read
    HR_TENSOR_WEIGHT = 1,    // bound by the caller, and may be updated in place
    HR_TENSOR_OUTPUT = 2,    // bound by the caller, or else allocated by each run
    HR_TENSOR_TEMP = 3,      // passes from node to node
    HR_TENSOR_WORKSPACE = 4, // scratch, which holds nothing from one node to the next
} hr_tensor_kind;

#define HR_EXTENT_DIMENSIONS 4

// A size or an item count: `factor` times the run-time value of each dimension that is given.
typedef struct hr_extent {
    int64_t factor;
    hr_variable dimensions[HR_EXTENT_DIMENSIONS];
} hr_extent;

static inline hr_extent hr_times(int64_t factor, hr_variable dimension) {
    hr_extent extent = {factor, {dimension, {0}, {0}, {0}}};
    return extent;
}

static inline hr_extent hr_fixed(int64_t value) {
    hr_variable none = {0};
    return hr_times(value, none);
}

static inline hr_arg hr_arg_tensor_slice(hr_tensor tensor, size_t offset, size_t size) {
    hr_arg arg = {HR_ARG_TENSOR, {{{0}, 0, 0}}};
    arg.as.node.id = tensor.id;
    arg.as.node.offset = offset;
    arg.as.node.size = size;
    return arg;
}

static inline hr_arg hr_arg_tensor(hr_tensor tensor) {
    return hr_arg_tensor_slice(tensor, 0, HR_TO_END);
}

static inline hr_arg hr_arg_variable(hr_variable variable) {
    hr_arg arg = {HR_ARG_VARIABLE, {{{0}, 0, 0}}};
    arg.as.node.id = variable.id;
    return arg;
}

// ---- Building ----

// `name` is for messages, and may be NULL.
HR_API hr_status hr_graph_create(hr_device *device, const char *name, hr_graph **out_graph);
HR_API void hr_graph_retain(hr_graph *graph);
HR_API void hr_graph_release(hr_graph *graph);
HR_API hr_device *hr_graph_device(const hr_graph *graph);

// A whole number from 0 to `most`, for extents and arguments, that is set between runs.
HR_API hr_status hr_graph_add_dimension(hr_graph *graph, const char *name, int64_t most,
                                        hr_variable *out_variable);

// Any number, for arguments only, that is set between runs.
HR_API hr_status hr_graph_add_scalar(hr_graph *graph, const char *name, hr_variable *out_variable);

HR_API hr_status hr_graph_add_tensor(hr_graph *graph, hr_tensor_kind kind, const char *name,
                                     hr_extent bytes, hr_tensor *out_tensor);

// Nodes. Arguments are tensors, variables, numbers, or buffers, which the graph retains along
// with the kernel. A node that reads what no earlier node wrote, or writes an input, is refused,
// and a refused node leaves the graph as it was.
HR_API hr_status hr_graph_add_launch(hr_graph *graph, hr_kernel *kernel, hr_extent items,
                                     const hr_arg *args, size_t arg_count);
HR_API hr_status hr_graph_add_copy(hr_graph *graph, hr_arg target, hr_arg source);
HR_API hr_status hr_graph_add_fill(hr_graph *graph, hr_arg target, uint8_t byte);

// ---- Running ----

// Binds an input, weight or output for the runs to come, and retains the buffer. A span of no
// buffer unbinds it.
HR_API hr_status hr_graph_bind(hr_graph *graph, hr_tensor tensor, hr_span span);

// Gives a variable a number for the runs to come.
HR_API hr_status hr_graph_set(hr_graph *graph, hr_variable variable, hr_arg value);

// Queues one run. An unset variable, an unbound or undersized tensor or an output that no node
// writes is refused by name before anything is queued. If memory runs out midway, the nodes
// before that point still run, and all that the run allocated is released.
HR_API hr_status hr_graph_launch(hr_graph *graph, hr_stream *stream);

// Takes over the buffer that the latest run allocated for an unbound output. One that is not
// taken is released by the next run.
HR_API hr_status hr_graph_take_output(hr_graph *graph, hr_tensor tensor, hr_buffer *out_buffer);

HR_END_DECLS
#endif
