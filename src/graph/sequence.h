// A sequence is what the compiler's passes take and give: the nodes in one order that is right,
// with the memory that each operand refers to. Any run can fall back on that order, on one stream.
#ifndef HR_GRAPH_SEQUENCE_H
#define HR_GRAPH_SEQUENCE_H

#include "graph/node.h"
#include "plan/steps.h"

typedef enum hr_slot_kind {
    HR_SLOT_OWN,    // the tensor's own buffer, bound to it or allocated by the run
    HR_SLOT_DEVICE, // to be placed in the block, or in a donated input
    HR_SLOT_HOST,   // to be placed in the block of pinned memory
} hr_slot_kind;

// Memory that holds a root, or a part of one, at one address. A root's first slot has its id.
typedef struct hr_slot {
    hr_tensor_impl *tensor; // the first that it holds
    hr_slot_kind kind;
    bool is_donated; // others may have its bytes after its last use
    bool is_shared;  // a node's output takes it over from that node's input
    bool is_staged;  // it is a copy of `staged`, a part of a tensor on the host
    hr_byte_range staged;
    uint64_t base, size; // the root's byte at its start, and its bytes at the largest dimensions

    uint32_t first, last; // the positions that use it, or 0
    uint32_t end;         // the last through which it keeps its bytes, since a copy may read them
    uint32_t refs;        // a list, the latest first
} hr_slot;

// One operand of one instruction.
typedef struct hr_ref {
    const hr_operand *operand;
    uint32_t position;
    uint32_t slot; // 0 unless it is a tensor
    uint32_t next; // of that slot
} hr_ref;

typedef struct hr_instruction {
    hr_node_impl *node; // the sequence owns one that has no id
    uint32_t first_ref; // it has one for each operand
    uint32_t follows;   // a position to follow for the sake of memory that is reused, or 0
} hr_instruction;

// Index 0 of each array is unused.
typedef struct hr_sequence {
    const hr_definition *definition;
    hr_instruction *instructions; // by position
    hr_ref *refs;
    hr_slot *slots;
    uint32_t *position_of; // by node id
    uint32_t count, ref_count, slot_count;
    size_t capacity, ref_capacity, slot_capacity;
    bool is_reordered; // and so no longer bound to the order of a capture's streams
    bool has_transfers;
} hr_sequence;

// NOLINTBEGIN(bugprone-macro-parentheses)
#define HR_POSITIONS_EACH(position, sequence) \
    for (uint32_t position = 1; position <= (sequence)->count; position++)
#define HR_SLOTS_EACH(slot, sequence) \
    for (uint32_t slot = 1; slot <= (sequence)->slot_count; slot++)

// Declares `ref`, and loops over the tensor operands of the instruction at a position.
#define HR_REFS_EACH(ref, sequence, at) \
    for (const hr_ref *ref = hr_refs_at(sequence, at), \
                      *ref##_end_ = ref + hr_node_in(sequence, at)->operand_count; \
         ref < ref##_end_; ref++) \
        if (ref->slot)

#define HR_SLOT_REFS_EACH(ref, sequence, id) \
    for (const hr_ref *ref = &(sequence)->refs[(sequence)->slots[id].refs]; ref->slot; \
         ref = &(sequence)->refs[ref->next])
// NOLINTEND(bugprone-macro-parentheses)

static inline const hr_node_impl *hr_node_in(const hr_sequence *sequence, uint32_t position) {
    return sequence->instructions[position].node;
}

static inline const hr_ref *hr_refs_at(const hr_sequence *sequence, uint32_t position) {
    return &sequence->refs[sequence->instructions[position].first_ref];
}

static inline uint64_t hr_slot_padding(const hr_sequence *sequence, const hr_slot *slot) {
    return slot->kind == HR_SLOT_HOST ? 0 : sequence->definition->device->properties.padding;
}

// The bytes that a slot keeps from others.
static inline uint64_t hr_slot_padded_size(const hr_sequence *sequence, const hr_slot *slot) {
    return hr_padded_by(slot->size, hr_slot_padding(sequence, slot));
}

// A copy between the device and the host that the compiler has added.
static inline bool hr_node_is_transfer(const hr_node_impl *node) {
    return !node->id && node->kind == HR_NODE_COPY;
}

// ---- Building. A sequence is to be freed even after a failure. ----

// The nodes in the order of adding. Unless it `is_planned`, every slot is its tensor's own.
hr_status hr_sequence_lower(const hr_definition *definition, bool is_planned,
                            hr_sequence *out_sequence);

// One with no instructions yet, and the slots of `model`.
hr_status hr_sequence_begin(const hr_sequence *model, hr_sequence *out_sequence);
void hr_sequence_free(hr_sequence *self);

hr_status hr_sequence_add_slot(hr_sequence *self, hr_slot model, uint32_t *out_slot);

// Appends an instruction of `source`. `renamed`, unless NULL, has the new slot for each old one.
hr_status hr_sequence_copy(hr_sequence *self, const hr_sequence *source, uint32_t position,
                           const uint32_t *renamed);

// Appends a node of the compiler's own, with a slot for each operand.
hr_status hr_sequence_add(hr_sequence *self, hr_node_kind kind, const char *name,
                          const hr_operand *operands, const uint32_t *slots, size_t count);

// ---- Reading ----

// The most bytes that its own temps and those of the device have at once, less all that is donated.
// With `is_present` it counts the present sizes, and outputs that a run allocates too.
hr_status hr_sequence_find_peak(const hr_sequence *self, bool is_present, uint64_t *out_peak,
                                uint32_t *out_position);

// Step i is position i + 1, and buffer i is slot i. The result's memory is in `arrays`.
// HR_ERROR_INVALID, if the sizes add up to more than 2^62.
hr_status hr_sequence_get_steps(const hr_sequence *self, hr_arrays *arrays, hr_steps *out_steps);

#endif
