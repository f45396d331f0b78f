// Graphs: kernels and the tensors that they read and write, built once and run many times.
//
// Nodes mean what they would if launched in the order they were added, so a graph has no cycles:
// what would close one is a read of something not yet written, and is refused. The options change
// where a run's memory comes from, and how and in what order its work is queued, but never its
// results.
// docs/graphs.md compares them. capture.h records a stream into a graph, and schedule.h shows how
// a graph would run.
//
// Calls on one graph take turns. A host function's call therefore fails with HR_ERROR_STATE if a
// launch of that graph is waiting for the function, as it does once its stream is full.
#ifndef HEADRACE_GRAPH_H
#define HEADRACE_GRAPH_H

#include <headrace/launch.h>
#include <headrace/stream.h>

HR_BEGIN_DECLS

// These belong to the graph that made them. All zeros is none.
typedef struct hr_tensor {
    uint32_t id;
} hr_tensor;

typedef struct hr_variable {
    uint32_t id;
} hr_variable;

typedef struct hr_graph_node {
    uint32_t id; // counts from 1, in the order of adding
} hr_graph_node;

typedef enum hr_tensor_kind {
    HR_TENSOR_INPUT = 0,     // bound by the caller, and only read
    HR_TENSOR_WEIGHT = 1,    // bound by the caller, and may be updated in place
    HR_TENSOR_OUTPUT = 2,    // bound by the caller, or else allocated by each run
    HR_TENSOR_TEMP = 3,      // passes from node to node
    HR_TENSOR_WORKSPACE = 4, // scratch, which holds nothing from one node to the next
} hr_tensor_kind;

#define HR_EXTENT_DIMENSIONS 4  // the most in one extent
#define HR_MAX_GRAPH_STREAMS 64 // the most for HR_GRAPH_STREAMS

// A size or an item count: `factor` times the run-time value of each dimension or expression that
// is given.
typedef struct hr_extent {
    int64_t factor;
    hr_variable dimensions[HR_EXTENT_DIMENSIONS];
} hr_extent;

// `factor` times one dimension.
static inline hr_extent hr_times(int64_t factor, hr_variable dimension) {
    hr_extent extent = {factor, {dimension, {0}, {0}, {0}}};
    return extent;
}

// An extent that is the same in every run.
static inline hr_extent hr_fixed(int64_t value) {
    hr_variable none = {0};
    return hr_times(value, none);
}

// `size` bytes of a tensor from `offset`, as a node's argument.
static inline hr_arg hr_arg_tensor_slice(hr_tensor tensor, size_t offset, size_t size) {
    hr_arg arg = {HR_ARG_TENSOR, {{{0}, 0, 0}}};
    arg.as.node.id = tensor.id;
    arg.as.node.offset = offset;
    arg.as.node.size = size;
    return arg;
}

// A whole tensor, as a node's argument.
static inline hr_arg hr_arg_tensor(hr_tensor tensor) {
    return hr_arg_tensor_slice(tensor, 0, HR_TO_END);
}

// The bytes of a tensor from `start` up to `stop`, which are dimensions or expressions, as a node's
// argument. A `start` of none is 0, and a `stop` of none is the tensor's end. For the order of
// nodes it counts as all the bytes that it could ever cover.
static inline hr_arg hr_arg_tensor_range(hr_tensor tensor, hr_variable start, hr_variable stop) {
    hr_arg arg = hr_arg_tensor_slice(tensor, start.id, stop.id);
    arg.kind = HR_ARG_TENSOR_RANGE;
    return arg;
}

// A variable's value in each run, as a node's argument.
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

typedef enum hr_operator {
    HR_OPERATOR_ADD = 0,
    HR_OPERATOR_SUBTRACT = 1,
    HR_OPERATOR_MULTIPLY = 2,
    HR_OPERATOR_DIVIDE = 3, // rounding down, as Python's // does
    HR_OPERATOR_MIN = 4,
    HR_OPERATOR_MAX = 5,
} hr_operator;

// A whole number that each run computes from the dimensions, and that can be used wherever one of
// them can. Its operands' factors may be negative, and so may its value. It is refused if it could
// exceed 2^62 either way. That, and the largest size of a tensor, are judged from each operand's
// own range: `a + b` can reach the sum of their maxima, unless HR_OPERATOR_MIN says otherwise.
HR_API hr_status hr_graph_add_expression(hr_graph *graph, hr_operator op, hr_extent left,
                                         hr_extent right, hr_variable *out_variable);

// Any number, for arguments only, that is set between runs.
HR_API hr_status hr_graph_add_scalar(hr_graph *graph, const char *name, hr_variable *out_variable);

// Its kind says who provides its memory, and for how long.
HR_API hr_status hr_graph_add_tensor(hr_graph *graph, hr_tensor_kind kind, const char *name,
                                     hr_extent bytes, hr_tensor *out_tensor);

// Lays out temps back to back, each padded to `alignment`: a power of two up to
// HR_BUFFER_ALIGNMENT. With 0 they lie as contiguous buffers do, and only then does each have the
// device's own padding. The result is a temp that is all of them at once, as a fused collective
// needs. They share one life, from the first use of any to the last.
HR_API hr_status hr_graph_add_group(hr_graph *graph, const char *name, const hr_tensor *members,
                                    size_t member_count, size_t alignment, hr_tensor *out_tensor);

// Lets temps and planned outputs take an input's bytes after its last read, which leaves its
// contents undefined. Each run therefore unbinds it. Memory that is read-only, that overlaps
// another tensor's, or that is less aligned than a temp is left alone. The graph is then planned.
HR_API hr_status hr_graph_donate(hr_graph *graph, hr_tensor input);

// Gives an output a place in the block, whose bytes temps can have until it is first written. It
// cannot be bound; see hr_graph_take_output_span. The graph is then planned.
HR_API hr_status hr_graph_plan_output(hr_graph *graph, hr_tensor output);

// Nodes. Arguments are tensors, variables, numbers, or buffers, which the graph retains along
// with the kernel, which may be a native call. A kernel works in place through an `inout`
// parameter, or when given one tensor twice. A node that writes an input is refused. So is one
// that reads a tensor, a slice or a whole group's member of which no earlier node wrote any byte.
// A refused node leaves the graph as it was.
HR_API hr_status hr_graph_add_launch(hr_graph *graph, hr_kernel *kernel, hr_extent items,
                                     const hr_arg *args, size_t arg_count);
HR_API hr_status hr_graph_add_copy(hr_graph *graph, hr_arg target, hr_arg source);
HR_API hr_status hr_graph_add_fill(hr_graph *graph, hr_arg target, uint8_t byte);

typedef enum hr_node_flag {
    // It uses state that no tensor holds, such as a random generator's. Such nodes keep their
    // order.
    HR_NODE_RANDOM = 1 << 0,
} hr_node_flag;

// A hint that a node is right even if `output` starts at the same address as `input`. A planned
// graph makes it so if this is the output's first use and the input's last, and either their sizes
// are equal, or the input is donated and large enough.
typedef struct hr_in_place {
    hr_tensor output, input;
} hr_in_place;

// Give `kernel`, `function` or neither. With neither, the node only orders others and keeps its
// tensors alive.
typedef struct hr_node_desc {
    size_t struct_size;
    const char *name; // for messages and schedules; NULL for the kernel's

    hr_kernel *kernel;
    hr_extent items;
    const hr_grid *grid; // in place of `items`; see hr_launch_grid
    const hr_arg *args;
    size_t arg_count;

    // Called by each run, after the graph's earlier host functions. With a native call, a `user`
    // that is not NULL replaces the kernel's own. `release`, unless NULL, is called once the graph
    // and its runs are done with `user`; not if the node is refused.
    hr_host_function function;
    void *user;
    hr_release_function release;

    // Any number of tensors or buffers that it uses other than through arguments.
    const hr_arg *reads, *writes;
    size_t read_count, write_count;

    // Earlier nodes that it follows, whatever they use.
    const hr_graph_node *after;
    size_t after_count;

    // Hints for the scheduler; 0 leaves each to it. Streams count from 1, the one that the graph
    // is launched on, and wrap around at HR_GRAPH_STREAMS.
    uint32_t stream;
    uint64_t nanoseconds;

    // NULL, or three extents that take the place of `grid->groups`.
    const hr_extent *groups;

    uint64_t flags; // hr_node_flag bits

    // Bytes of scratch for a native call, which finds them in hr_native_call.workspace.
    hr_extent workspace;

    const hr_in_place *in_place;
    size_t in_place_count;
} hr_node_desc;

// The general form of hr_graph_add_launch, with the same rules.
HR_API hr_status hr_graph_add_node(hr_graph *graph, const hr_node_desc *desc);

// A copy or a fill with the `name`, `after`, `stream` and `nanoseconds` of `options`, whose other
// fields are zeros.
HR_API hr_status hr_graph_add_copy_with(hr_graph *graph, hr_arg target, hr_arg source,
                                        const hr_node_desc *options);
HR_API hr_status hr_graph_add_fill_with(hr_graph *graph, hr_arg target, uint8_t byte,
                                        const hr_node_desc *options);

// Replaces the item count of a launch, such as one that was captured. Its buffers stay as they are.
HR_API hr_status hr_graph_set_items(hr_graph *graph, hr_graph_node node, hr_extent items);

// The node that was added last, whose id is the number of nodes.
HR_API hr_graph_node hr_graph_last_node(hr_graph *graph);

// ---- Choosing how it runs ----

typedef enum hr_graph_memory {
    // O0. Each tensor comes from the current pool just before its first use, and goes back right
    // after its last.
    HR_MEMORY_DYNAMIC = 0,
    // O1. Tensors have fixed places in one block, planned for the largest dimensions, which the
    // graph keeps. Its runs follow each other, on whichever streams they are launched. A later
    // run under O0 gives the block back, unless it is shared.
    HR_MEMORY_PLANNED = 1,
} hr_graph_memory;

// The last three plan memory, whatever HR_GRAPH_MEMORY says.
typedef enum hr_graph_dispatch {
    HR_DISPATCH_DEFAULT = 0, // as the graph_dispatch setting says: "nodes", "capture" or "groups"
    HR_DISPATCH_NODES = 1,   // the caller queues each node
    // Automatic capture: the second run is captured, and then replayed. Other dimensions patch the
    // capture, unless other nodes are empty, or the back end has graphs but lacks
    // HR_CAN_PATCH_SIZES. The capture_limit setting bounds the captures kept, and capture_skip
    // leaves kernels out.
    HR_DISPATCH_CAPTURE = 2,
    // Launch groups: `launch_threads` host threads queue `launch_groups` (both are settings)
    // consecutive groups of nodes at once. The device still runs the nodes one by one.
    HR_DISPATCH_GROUPS = 3,
    HR_DISPATCH_REPLAY = 4, // as HR_DISPATCH_CAPTURE, but from the first run on
} hr_graph_dispatch;

typedef enum hr_graph_option {
    HR_GRAPH_MEMORY = 0,   // an hr_graph_memory; until it is set, that of the graph_memory setting
    HR_GRAPH_DISPATCH = 1, // an hr_graph_dispatch
    // The most streams that independent nodes are spread over: 1, the default, to
    // HR_MAX_GRAPH_STREAMS. The graph makes the others itself, and a run still starts and ends on
    // the stream that it is launched on. Where kernels run on the host, the dispatch_threads
    // setting caps it.
    HR_GRAPH_STREAMS = 2,
    // 1, the default, lets a planned graph reorder independent nodes if that makes its block
    // smaller. Host functions, collectives and HR_NODE_RANDOM nodes keep their order.
    HR_GRAPH_REORDER = 3,
    // The most bytes for the block, or HR_GRAPH_NO_BUDGET, the default. With one the graph is
    // planned. To meet it, it halves its streams, and then offloads: it moves temps to pinned host
    // memory between their uses, on one further stream. One that cannot be met is
    // HR_ERROR_OUT_OF_MEMORY, before anything is queued.
    //
    // If the pool refuses the block, the room that the pool has becomes a further budget, until the
    // graph is trimmed or an option is set. That one offloads only from a device with memory of
    // its own.
    HR_GRAPH_BUDGET = 4,
} hr_graph_option;

// For HR_GRAPH_BUDGET.
#define HR_GRAPH_NO_BUDGET (-1)

// An option holds for the runs to come.
HR_API hr_status hr_graph_set_option(hr_graph *graph, hr_graph_option option, int64_t value);
HR_API hr_status hr_graph_get_option(hr_graph *graph, hr_graph_option option, int64_t *out_value);

// Makes `graph` plan into the block of `other`, as any number of graphs may. The block grows to
// the largest need among them, and their runs follow each other.
HR_API hr_status hr_graph_share_block(hr_graph *graph, hr_graph *other);

// Schedules and plans now, and takes the block from the current pool if there is to be one, so
// that the first run need not. A schedule (schedule.h) states its size beforehand.
HR_API hr_status hr_graph_prepare(hr_graph *graph, hr_stream *stream);

// Gives back the block, captures, streams, threads and any outputs that were not taken. The next
// run takes them again. hr_device_release begins by doing this to each of the device's graphs.
HR_API hr_status hr_graph_trim(hr_graph *graph);

// ---- Running ----

// Binds an input, weight or output for the runs to come, and retains the buffer. A span of no
// buffer unbinds it. Neither this call nor a new scalar costs a capture, but for two cases in which
// the graph is compiled again:
//   - Tensors overlap, in bytes that one of them writes. They are ordered as one from then on.
//   - An input or a weight moves to or from pinned host memory. From there, each part of it is
//     copied to the block for the nodes that use it, and back if they write it.
HR_API hr_status hr_graph_bind(hr_graph *graph, hr_tensor tensor, hr_span span);

// Binds each tensor to `sizes[i]` bytes of the device's memory at `addresses[i]`, which the caller
// keeps valid until the runs that use it have ended. To repeat a binding costs almost nothing.
// After a failure, those before the one that it names are bound.
HR_API hr_status hr_graph_bind_addresses(hr_graph *graph, const hr_tensor *tensors,
                                         const hr_address *addresses, const size_t *sizes,
                                         size_t count);

// Gives a variable a number for the runs to come.
HR_API hr_status hr_graph_set(hr_graph *graph, hr_variable variable, hr_arg value);

// Queues one run. An unset variable, a division by zero, a negative size or count, a slice out of
// range, an unbound or undersized tensor or an output that no node
// writes is refused by name before anything is queued. If memory runs out midway, the nodes
// before that point still run, and all that the run allocated is released.
HR_API hr_status hr_graph_launch(hr_graph *graph, hr_stream *stream);

// Waits for the stream, launches one run and waits for that. A failure of the run is returned, and
// cleared from the stream. On a device with HR_CAN_RUN_ON_CALLER, the calling thread itself does
// the work of that stream, so that nodes see its thread-local state.
HR_API hr_status hr_graph_run(hr_graph *graph, hr_stream *stream);

// Takes over the buffer that the latest run allocated for an unbound output. One that is not
// taken is released by the next run, or reused by it if memory is planned.
HR_API hr_status hr_graph_take_output(hr_graph *graph, hr_tensor tensor, hr_buffer *out_buffer);

// The same for any unbound output, and the only way for a planned one. The caller releases the
// span's buffer. A run never overwrites a block that somebody still holds, but takes another.
HR_API hr_status hr_graph_take_output_span(hr_graph *graph, hr_tensor tensor, hr_span *out_span);

// Says why the latest run was not a single command, in up to `size` bytes. The text is empty if it
// was one, or if there has been none.
HR_API hr_status hr_graph_explain_run(hr_graph *graph, char *out_text, size_t size);

// Counted from the graph's creation.
typedef struct hr_graph_stats {
    size_t struct_size;
    uint64_t runs;
    uint64_t captures;     // made, some of which may since have been dropped
    uint64_t replays;      // runs of a capture, its first included, unless queued node by node
    uint64_t grouped_runs; // queued as launch groups
} hr_graph_stats;

// Fills `stats`, as far as its struct_size.
HR_API hr_status hr_graph_get_stats(hr_graph *graph, hr_graph_stats *stats);

HR_END_DECLS
#endif
