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

static inline hr_variable add_dimension(hr_graph *graph, const char *name, int64_t most) {
    hr_variable variable;
    assert_ok(hr_graph_add_dimension(graph, name, most, &variable));
    return variable;
}

static inline hr_tensor add_zeros(hr_graph *graph, hr_tensor_kind kind, const char *name,
                                  size_t bytes) {
    hr_tensor tensor = add_tensor(graph, kind, name, bytes);
    assert_ok(hr_graph_add_fill(graph, hr_arg_tensor(tensor), 0));
    return tensor;
}

// Appends `length` steps to a MiB of zeros, and returns the output.
static inline hr_tensor add_chain(hr_graph *graph, int length) {
    hr_tensor x = add_zeros(graph, HR_TENSOR_TEMP, "start", MIB);
    for (int i = 1; i <= length; i++) {
        hr_tensor y = add_tensor(graph, i < length ? HR_TENSOR_TEMP : HR_TENSOR_OUTPUT, "y", MIB);
        assert_ok(add_step(graph, y, x, MIB));
        x = y;
    }
    return x;
}

// Adds a node that adds `step` to a buffer's first item.
static inline void add_increase(hr_graph *graph, hr_buffer counter, hr_arg step) {
    assert_ok(hr_graph_add_launch(graph, KERNEL(increase), hr_fixed(1),
                                  HR_ARGS(hr_arg_buffer(counter), step)));
}

static inline hr_status add_node(hr_graph *graph, hr_node_desc desc) {
    desc.struct_size = sizeof desc;
    return hr_graph_add_node(graph, &desc);
}

static inline void set_option(hr_graph *graph, hr_graph_option option, int64_t value) {
    assert_ok(hr_graph_set_option(graph, option, value));
}

static inline hr_graph_stats stats_of(hr_graph *graph) {
    hr_graph_stats stats = {.struct_size = sizeof stats};
    assert_ok(hr_graph_get_stats(graph, &stats));
    return stats;
}

static inline void release_schedule(void *schedule) { hr_schedule_release(schedule); }

static inline const hr_schedule *new_schedule(hr_graph *graph) {
    hr_schedule *schedule;
    assert_ok(hr_schedule_create(graph, &schedule));
    defer(release_schedule, schedule);
    return schedule;
}

static inline hr_schedule_summary summary_of(hr_graph *graph) {
    return *hr_schedule_get_summary(new_schedule(graph));
}

static inline uint64_t allocated(void) { return memory_stats().current.allocated; }

static inline int32_t take_value(hr_graph *graph, hr_tensor output) {
    hr_buffer buffer;
    assert_ok(hr_graph_take_output(graph, output, &buffer));
    assert_ok(hr_buffer_synchronize(buffer, PATIENCE));
    int32_t value = value_in(buffer);
    assert_ok(hr_buffer_release(buffer));
    return value;
}

// A kernel that waits at the gate whose address it is given.
HR_KERNEL(pass_gate, HR_U64(address)) { gate_pass((gate *)(uintptr_t)address); }

static inline hr_arg arg_of_gate(gate *which) { return hr_arg_uint((uintptr_t)which); }

#endif
