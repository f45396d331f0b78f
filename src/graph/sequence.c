// Building sequences, and reading their use of memory.
#include "graph/sequence.h"

// ---- Building ----

static hr_status init(hr_sequence *self, const hr_definition *definition, size_t slot_count) {
    *self = (hr_sequence){.definition = definition,
                          .instructions = HR_NEW_ARRAY(hr_instruction, definition->node_count + 1),
                          .refs = HR_NEW_ARRAY(hr_ref, definition->operand_count + 1),
                          .slots = HR_NEW_ARRAY(hr_slot, slot_count + 1),
                          .position_of = HR_NEW_ARRAY(uint32_t, definition->node_count + 1),
                          .capacity = definition->node_count + 1,
                          .ref_capacity = definition->operand_count + 1,
                          .slot_capacity = slot_count + 1};
    bool has_room = self->instructions && self->refs && self->slots && self->position_of;
    return has_room ? HR_OK : HR_NO_HOST_MEMORY();
}

void hr_sequence_free(hr_sequence *self) {
    HR_POSITIONS_EACH (position, self) {
        if (!hr_node_in(self, position)->id) free(self->instructions[position].node);
    }
    free(self->instructions);
    free(self->refs);
    free(self->slots);
    free(self->position_of);
    *self = (hr_sequence){0};
}

hr_status hr_sequence_add_slot(hr_sequence *self, hr_slot model, uint32_t *out_slot) {
    HR_TRY(HR_RESERVE(self->slots, self->slot_capacity, (size_t)self->slot_count + 2));
    model.first = model.last = model.end = model.refs = 0;
    self->slots[ *out_slot = ++self->slot_count] = model;
    return HR_OK;
}

hr_status hr_sequence_begin(const hr_sequence *model, hr_sequence *out_sequence) {
    HR_TRY(init(out_sequence, model->definition, model->slot_count));
    out_sequence->is_reordered = model->is_reordered;
    HR_SLOTS_EACH (slot, model) {
        HR_TRY(hr_sequence_add_slot(out_sequence, model->slots[slot], &(uint32_t){0}));
    }
    return HR_OK;
}

// The caller then links each operand in turn. A node without an id is copied.
static hr_status append(hr_sequence *self, hr_node_impl *node, const hr_operand *operands) {
    HR_TRY(HR_RESERVE(self->instructions, self->capacity, (size_t)self->count + 2));
    HR_TRY(HR_RESERVE(self->refs, self->ref_capacity, self->ref_count + node->operand_count + 2));
    if (!node->id) {
        hr_node_impl *copy = malloc(sizeof *node + node->operand_count * sizeof *operands);
        if (!copy) return HR_NO_HOST_MEMORY();
        *copy = *node;
        memcpy(copy->operands, operands, node->operand_count * sizeof *operands);
        node = copy;
    }
    self->instructions[++self->count] = (hr_instruction){node, self->ref_count + 1, 0};
    if (node->id) self->position_of[node->id] = self->count;
    self->has_transfers |= hr_node_is_transfer(node);
    return HR_OK;
}

static void link_operand(hr_sequence *self, size_t index, uint32_t slot_id) {
    hr_ref *ref = &self->refs[++self->ref_count];
    *ref = (hr_ref){&hr_node_in(self, self->count)->operands[index], self->count, slot_id, 0};
    if (!slot_id) return;
    hr_slot *slot = &self->slots[slot_id];
    if (!slot->first) slot->first = self->count;
    slot->last = slot->end = self->count;
    ref->next = slot->refs;
    slot->refs = self->ref_count;
}

hr_status hr_sequence_copy(hr_sequence *self, const hr_sequence *source, uint32_t position,
                           const uint32_t *renamed) {
    hr_node_impl *node = source->instructions[position].node;
    HR_TRY(append(self, node, node->operands));
    const hr_ref *refs = hr_refs_at(source, position);
    for (size_t i = 0; i < node->operand_count; i++) {
        link_operand(self, i, renamed ? renamed[refs[i].slot] : refs[i].slot);
    }
    return HR_OK;
}

hr_status hr_sequence_add(hr_sequence *self, hr_node_kind kind, const char *name,
                          const hr_operand *operands, const uint32_t *slots, size_t count) {
    hr_node_impl node = {.kind = kind, .name = name, .operand_count = count};
    HR_TRY(append(self, &node, operands));
    for (size_t i = 0; i < count; i++) link_operand(self, i, slots[i]);
    return HR_OK;
}

// ---- Lowering ----

// The slots of a staged tensor, which are consecutive and in the order of their bytes.
typedef struct slot_range {
    uint32_t first, end;
} slot_range;

// One slot for each set of overlapping operands, so that a file of weights comes in piece by piece.
// `entries` and `operands` are scratch.
static hr_status add_staged_slots(hr_sequence *self, hr_tensor_impl *tensor, hr_keyed *entries,
                                  const hr_operand **operands, slot_range *out_range) {
    uint32_t count = 0, slot = 0;
    for (const hr_operand *each = tensor->operands; each; each = each->next) {
        if (!hr_operand_needs_device(hr_node_at(self->definition, each->node), each)) continue;
        entries[count] = (hr_keyed){hr_operand_bounds(each).from, count};
        operands[count++] = each;
    }
    hr_sort_keyed(entries, count);
    out_range->first = self->slot_count + 1;
    for (uint32_t i = 0; i < count; i++) {
        hr_byte_range bytes = hr_operand_bounds(operands[entries[i].index]);
        if (!slot || (bytes.from >= self->slots[slot].staged.until &&
                      bytes.from > self->slots[slot].staged.from)) {
            // The base keeps each operand as aligned as it is in the tensor.
            hr_slot model = {tensor, HR_SLOT_DEVICE, .is_staged = true, .staged = bytes,
                             .base = hr_round_down(bytes.from, HR_BUFFER_ALIGNMENT)};
            HR_TRY(hr_sequence_add_slot(self, model, &slot));
        }
        hr_slot *piece = &self->slots[slot];
        piece->staged.until = hr_max(piece->staged.until, bytes.until);
        piece->size = piece->staged.until - piece->base;
    }
    out_range->end = self->slot_count + 1;
    return HR_OK;
}

static uint32_t slot_for(const hr_sequence *self, const hr_node_impl *node,
                         const hr_operand *operand, const slot_range *staged) {
    if (!operand->tensor) return 0;
    uint32_t root = operand->tensor->root->id;
    slot_range range = staged ? staged[root] : (slot_range){0};
    if (!range.first || !hr_operand_needs_device(node, operand)) return root;
    while (range.end - range.first > 1) {
        uint32_t middle = range.first + (range.end - range.first) / 2;
        bool is_later = self->slots[middle].staged.from > hr_operand_bounds(operand).from;
        *(is_later ? &range.end : &range.first) = middle;
    }
    return range.first;
}

static hr_status lower(hr_sequence *self, bool is_planned, hr_arrays *scratch) {
    const hr_definition *definition = self->definition;
    HR_TENSORS_EACH (tensor, definition) {
        bool is_placed = !hr_tensor_is_external(tensor) || tensor->is_planned_output;
        bool is_donated = tensor->is_donated && !tensor->cannot_be_reused && !tensor->may_alias;
        hr_slot slot = {tensor, is_planned && is_placed ? HR_SLOT_DEVICE : HR_SLOT_OWN,
                        .is_donated = is_planned && is_donated, .size = tensor->max_size};
        HR_TRY(hr_sequence_add_slot(self, slot, &(uint32_t){0}));
    }
    slot_range *staged = NULL;
    hr_keyed *entries = NULL;
    const hr_operand **operands = NULL;
    HR_TENSORS_EACH (tensor, definition) {
        if (!is_planned || !hr_tensor_is_staged(definition, tensor)) continue;
        if (!staged) {
            HR_TAKE(scratch, staged, definition->tensor_count + 1);
            HR_TAKE(scratch, entries, 2 * definition->operand_count);
            HR_TAKE(scratch, operands, definition->operand_count);
            HR_TRY(hr_arrays_status(scratch));
        }
        HR_TRY(add_staged_slots(self, tensor, entries, operands, &staged[tensor->id]));
    }
    HR_NODES_EACH (node, definition) {
        HR_TRY(append(self, node, node->operands));
        for (size_t i = 0; i < node->operand_count; i++) {
            link_operand(self, i, slot_for(self, node, &node->operands[i], staged));
        }
    }
    return HR_OK;
}

hr_status hr_sequence_lower(const hr_definition *definition, bool is_planned,
                            hr_sequence *out_sequence) {
    HR_TRY(init(out_sequence, definition, definition->tensor_count));
    hr_arrays scratch = {0};
    hr_status status = lower(out_sequence, is_planned, &scratch);
    hr_arrays_free(&scratch);
    return status;
}

// ---- Reading ----

hr_status hr_sequence_find_peak(const hr_sequence *self, bool is_present, uint64_t *out_peak,
                                uint32_t *out_position) {
    __extension__ typedef __int128 wide;
    wide *changes = HR_NEW_ARRAY(wide, (size_t)self->count + 2), live = 0, peak = 0;
    if (!changes) return HR_NO_HOST_MEMORY();
    *out_position = 0;
    HR_SLOTS_EACH (id, self) {
        const hr_slot *slot = &self->slots[id];
        const hr_tensor_impl *tensor = slot->tensor;
        uint64_t size =
            hr_padded_by(is_present ? tensor->size : slot->size, hr_slot_padding(self, slot));
        if (slot->is_donated) {
            changes[slot->last + 1] -= size;
        } else if (!slot->first || slot->kind == HR_SLOT_HOST) {
            continue;
        } else if (slot->kind == HR_SLOT_DEVICE || !hr_tensor_is_external(tensor)) {
            changes[slot->first] += size;
            changes[slot->end + 1] -= size;
        } else if (is_present && !hr_tensor_is_bound(tensor)) {
            changes[slot->first] += size;
        }
    }
    HR_POSITIONS_EACH (position, self) {
        if ((live += changes[position]) <= peak) continue;
        peak = live;
        *out_position = position;
    }
    free(changes);
    *out_peak = peak > UINT64_MAX ? UINT64_MAX : (uint64_t)peak;
    return HR_OK;
}

static uint8_t flags_of(const hr_sequence *self, uint32_t id) {
    const hr_slot *slot = &self->slots[id];
    unsigned flags = slot->is_staged ? HR_STEPS_FROM_HOST : 0;
    if (slot->is_donated) flags |= HR_STEPS_LIVE_AT_START;
    if (slot->tensor->is_planned_output) flags |= HR_STEPS_LIVE_AT_END;
    HR_SLOT_REFS_EACH (ref, self, id) {
        // A kernel can only reach what is not its argument through an address that was stored.
        const hr_node_impl *node = hr_node_in(self, ref->position);
        if (node->kernel && !hr_operand_needs_device(node, ref->operand))
            flags |= HR_STEPS_UNMOVABLE;
    }
    return (uint8_t)flags;
}

hr_status hr_sequence_get_steps(const hr_sequence *self, hr_arrays *arrays, hr_steps *out_steps) {
    hr_steps steps = {.step_count = self->count, .buffer_count = self->slot_count + 1};
    uint32_t *listed_at, count = 0; // by slot: one more than its latest index in the lists
    HR_TAKE(arrays, steps.buffers.starts, (size_t)self->count + 1);
    HR_TAKE(arrays, steps.buffers.items, self->ref_count);
    HR_TAKE(arrays, steps.is_write, self->ref_count);
    HR_TAKE(arrays, steps.sizes, steps.buffer_count);
    HR_TAKE(arrays, steps.flags, steps.buffer_count);
    HR_TAKE(arrays, listed_at, steps.buffer_count);
    HR_TRY(hr_arrays_status(arrays));
    uint64_t total = 0;
    HR_SLOTS_EACH (id, self) {
        const hr_slot *slot = &self->slots[id];
        if (!slot->first || (slot->kind != HR_SLOT_DEVICE && !slot->is_donated)) continue;
        steps.sizes[id] = hr_slot_padded_size(self, slot);
        steps.flags[id] = flags_of(self, id);
        if ((total += steps.sizes[id]) <= (uint64_t)HR_MAX_EXTENT) continue;
        return HR_ERROR(HR_ERROR_INVALID, "its temps add up to more than 2^62 bytes");
    }
    HR_POSITIONS_EACH (position, self) {
        HR_REFS_EACH (ref, self, position) {
            const hr_slot *slot = &self->slots[ref->slot];
            if (slot->kind != HR_SLOT_DEVICE && !slot->is_donated) continue;
            if (listed_at[ref->slot] <= steps.buffers.starts[position - 1]) {
                steps.buffers.items[count] = ref->slot;
                listed_at[ref->slot] = ++count;
            }
            steps.is_write[listed_at[ref->slot] - 1] |= (ref->operand->mode & HR_ACCESS_WRITE) != 0;
        }
        steps.buffers.starts[position] = count;
    }
    *out_steps = steps;
    return HR_OK;
}
