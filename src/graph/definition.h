// A graph's definition: what the user or a capture has added, and what it has been given to run on.
#ifndef HR_GRAPH_DEFINITION_H
#define HR_GRAPH_DEFINITION_H

#include "base/tree.h"
#include "comm/comm.h"
#include "stream/stream.h"

#include <headrace/buffer.h>
#include <headrace/graph.h>

// Nodes' ids, or instructions' positions. Both count from 1, and 0 is none.
typedef struct hr_ids {
    uint32_t *items;
    size_t count, capacity;
} hr_ids;

typedef struct hr_byte_range {
    uint64_t from, until;
} hr_byte_range;

// Invariant: they are in order, and none is empty or touches another.
typedef struct hr_byte_ranges {
    hr_byte_range *items;
    size_t count, capacity;
} hr_byte_ranges;

typedef struct hr_operand hr_operand;

typedef enum hr_variable_kind {
    HR_VARIABLE_SCALAR,
    HR_VARIABLE_DIMENSION,
    HR_VARIABLE_EXPRESSION,
} hr_variable_kind;

// Invariant: an expression's operands name only earlier variables, and no scalars.
typedef struct hr_variable_impl {
    hr_variable_kind kind;
    int64_t min, max; // that it can ever be, unless it is a scalar
    hr_operator op;   // these two of an expression
    hr_extent operands[2];
    hr_operand *users;   // a list of the arguments that name it
    hr_arg value;        // its kind is 0 until it is set, or if the expression divides by zero
    uint64_t changed_at; // of a scalar; see hr_definition.epoch
    char name[];
} hr_variable_impl;

// Memory belongs to roots: a group is its members' root, and any other tensor is its own.
typedef struct hr_tensor_impl {
    uint32_t id;
    hr_tensor_kind kind;
    hr_extent bytes;               // 0 for a group, whose size comes from its members
    uint64_t max_size, max_offset; // `size` and `offset` at the largest dimensions
    bool is_donated, is_planned_output;
    bool is_written;        // by a node so far
    bool is_table;          // to some node; a write is then to its members
    hr_byte_ranges written; // which bytes, of a temp or an output
    hr_byte_range used;     // covers all its operands
    struct hr_tensor_impl *root;
    struct hr_tensor_impl *next_member; // of a group, its first
    size_t member_alignment;            // 0 unless it is a group
    uint64_t member_padding;
    hr_operand *operands;           // a list of those that name it
    struct hr_tensor_impl *copy_of; // each node has its own copy of a workspace

    // Of a constant: a hidden weight, for a buffer that nodes were given directly.
    bool is_constant;
    bool has_fixed_address;                       // work may use it without declaring it
    bool is_from_capture, is_operand, is_movable; // with `watch`; see capture.c
    hr_buffer_watch watch;
    hr_tree_node in_constants; // by its buffer's id

    // What its bindings have shown, which a compiled graph relies on. The last two stay set until
    // the graph is trimmed, so that bindings which alternate do not compile it each time.
    bool is_on_host;       // pinned, where the device's kernels cannot reach it
    bool may_alias;        // it overlapped another tensor, in bytes that one of them writes
    bool cannot_be_reused; // it is donated, but was read-only, misaligned or on the host

    hr_span bound;             // retained
    bool is_bound_by_address;  // to a wrapped buffer that nothing else holds
    hr_span owned;             // retained; what the latest run allocated for it
    hr_resolved_span resolved; // one of those two, during a run
    uint64_t changed_at;       // when that last moved; see hr_definition.epoch
    uint64_t size, offset;     // at the present dimensions; the offset is within its root
    char name[];
} hr_tensor_impl;

// A slice of a tensor, a variable, or else a number.
struct hr_operand {
    hr_tensor_impl *tensor;
    size_t offset, size; // the size may be HR_TO_END; of a range, all that it can cover
    bool is_range;       // between `start` and `stop`, either of which may be NULL
    bool is_table;       // it stands for the members of the table that the tensor is bound to
    bool is_clipped;     // it ends at the tensor's present size, if that is less
    const hr_variable_impl *start, *stop;
    unsigned mode; // hr_access_mode bits
    hr_variable_impl *variable;
    hr_value number;
    uint32_t node;
    hr_operand *next; // in its tensor's or its variable's list
};

// Shared by the node and its queued runs.
typedef struct hr_host_work {
    hr_refcount references;
    hr_host_function function;
    void *user;
    hr_release_function release;
} hr_host_work;

typedef enum hr_node_kind {
    HR_NODE_EMPTY,
    HR_NODE_KERNEL,
    HR_NODE_COPY, // to its first operand, from its second
    HR_NODE_FILL,
    HR_NODE_HOST,
    HR_NODE_COLLECTIVE,
} hr_node_kind;

typedef struct hr_node_impl {
    uint32_t id; // 0 if the compiler made it
    hr_node_kind kind;
    const char *name;
    hr_kernel *kernel; // retained
    hr_extent items;
    bool has_grid;
    hr_grid grid; // but for its groups
    hr_extent groups[3];
    uint8_t byte; // of a fill
    hr_host_work *host;
    hr_comm_call *collective; // without addresses; it retains the communicator
    bool is_captured, is_random;
    hr_ids after;
    hr_ids captured_after; // what it followed on a capture's streams, needed or not
    hr_ids in_place;       // pairs of tensors: an output, and an input whose bytes it may take
    uint32_t stream_hint;
    uint64_t cost_hint;
    size_t operand_count;
    hr_operand operands[]; // a kernel's arguments, then what else it writes, then reads
} hr_node_impl;

// The index of a variable, tensor or node is its id - 1.
typedef struct hr_definition {
    hr_device *device;
    hr_variable_impl **variables;
    hr_tensor_impl **tensors;
    hr_node_impl **nodes;
    _Atomic size_t node_count; // can be read without the graph's lock
    size_t variable_count, tensor_count, operand_count;
    size_t variable_capacity, tensor_capacity, node_capacity;
    hr_tree_node *constants;
    uint32_t last_host_node, last_collective, last_random_node;
    bool wants_comm_lane; // some collective has no stream hint
    bool has_donations;   // some input is donated
    bool has_planned_output;

    // Each change takes the next epoch. What is derived from the definition notes the epoch in
    // which it was, and is out of date once one of these, or a `changed_at`, is later.
    uint64_t epoch;
    uint64_t edited_at;   // something that compiling depends on
    uint64_t reshaped_at; // that, or a variable was added, or a dimension was set
    uint64_t rebound_at;  // a tensor was bound to other bytes

    // Derived by bindings.c.
    uint64_t listed_at, sized_at, aliases_found_at;
    bool has_staged;            // see hr_tensor_is_staged
    hr_tensor_impl **externals; // the inputs, weights and outputs
    size_t external_count, external_capacity;
} hr_definition;

static inline void hr_definition_note_edit(hr_definition *definition) {
    definition->edited_at = definition->reshaped_at = ++definition->epoch;
}

// NOLINTBEGIN(bugprone-macro-parentheses)
// Declares `item` and loops over `count` elements of an array of pointers.
#define HR_EACH(item, array, count) \
    for (__typeof__(*(array)) item, *item##_at_ = (array), \
                                    *item##_end_ = (count) ? item##_at_ + (count) : item##_at_; \
         item##_at_ != item##_end_ && (item = *item##_at_, true); item##_at_++)
#define HR_NODES_EACH(node, definition) \
    HR_EACH (node, (definition)->nodes, (definition)->node_count)
#define HR_TENSORS_EACH(tensor, definition) \
    HR_EACH (tensor, (definition)->tensors, (definition)->tensor_count)
#define HR_EXTERNALS_EACH(tensor, definition) \
    HR_EACH (tensor, (definition)->externals, (definition)->external_count)

// Declares `operand` and loops over those of a node's operands that are tensors.
#define HR_TENSOR_OPERANDS_EACH(operand, node) \
    for (__typeof__(&(node)->operands[0]) operand = (node)->operands; \
         operand < (node)->operands + (node)->operand_count; operand++) \
        if (operand->tensor)
// NOLINTEND(bugprone-macro-parentheses)

static inline hr_node_impl *hr_node_at(const hr_definition *definition, uint32_t id) {
    return definition->nodes[id - 1];
}

static inline bool hr_tensor_is_external(const hr_tensor_impl *tensor) {
    return tensor->kind <= HR_TENSOR_OUTPUT;
}

static inline bool hr_tensor_is_bound(const hr_tensor_impl *tensor) {
    return tensor->bound.buffer.id != 0;
}

static inline hr_status hr_ids_add(hr_ids *ids, uint32_t id) {
    HR_TRY(HR_RESERVE(ids->items, ids->capacity, ids->count + 1));
    ids->items[ids->count++] = id;
    return HR_OK;
}

#endif
