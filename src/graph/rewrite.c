// Applying the planner's choices of order and of offloading to a sequence, and in-place hints.
#include "graph/rewrite.h"

#include "graph/dependencies.h"
#include "plan/order.h"

// ---- Order ----

static hr_status reorder(const hr_sequence *given, hr_arrays *arrays, hr_lists *dependencies,
                         hr_sequence *out) {
    hr_steps steps;
    hr_order_result result;
    uint32_t *order;
    HR_TAKE(arrays, order, given->count);
    HR_TRY(hr_sequence_get_steps(given, arrays, &steps));
    HR_TRY(hr_dependencies_find(given, HR_FOR_REORDERING, dependencies));
    HR_TRY(hr_order_find(&steps, *dependencies, order, &result));
    if (result.peak == result.given_peak) return HR_OK;
    HR_TRY(hr_sequence_begin(given, out));
    out->is_reordered = true;
    for (uint32_t i = 0; i < given->count; i++) {
        HR_TRY(hr_sequence_copy(out, given, order[i] + 1, NULL));
    }
    return HR_OK;
}

hr_status hr_sequence_reorder(const hr_sequence *given, hr_sequence *out_sequence) {
    hr_arrays arrays = {0};
    hr_lists dependencies = {0};
    *out_sequence = (hr_sequence){0};
    hr_status status = reorder(given, &arrays, &dependencies, out_sequence);
    free(dependencies.starts);
    free(dependencies.items);
    hr_arrays_free(&arrays);
    return status;
}

// ---- In-place hints ----

// To share with a tensor of another size would keep the larger size live for longer.
static bool can_take(const hr_slot *slot, uint64_t padding, const hr_tensor_impl *output) {
    const hr_tensor_impl *input = slot->tensor;
    if (!slot->is_donated) return slot->kind == HR_SLOT_DEVICE && slot->size == output->max_size;
    if (hr_extent_is_fixed(input->bytes)) return output->max_size + padding <= input->max_size;
    return !padding && hr_extents_are_equal(input->bytes, output->bytes);
}

static bool writes_slot(const hr_sequence *sequence, uint32_t position, uint32_t slot) {
    HR_REFS_EACH (ref, sequence, position) {
        if (ref->slot == slot && (ref->operand->mode & HR_ACCESS_WRITE)) return true;
    }
    return false;
}

static void apply_hints(const hr_sequence *given, uint32_t position, uint32_t *renamed,
                        bool *is_taken, hr_sequence *out) {
    const hr_ids *pairs = &hr_node_in(given, position)->in_place;
    for (size_t i = 0; i < pairs->count; i += 2) {
        uint32_t output = pairs->items[i], input = pairs->items[i + 1];
        const hr_slot *to = &given->slots[output], *from = &given->slots[input];
        if (to->first != position || to->kind != HR_SLOT_DEVICE || to->tensor->member_alignment ||
            renamed[output] != output)
            continue;
        if (from->last != position || from->tensor->is_planned_output || is_taken[input] ||
            from->tensor->member_alignment || writes_slot(given, position, input) ||
            !can_take(&out->slots[renamed[input]], hr_slot_padding(given, to), to->tensor))
            continue;
        renamed[output] = renamed[input];
        is_taken[input] = out->slots[renamed[input]].is_shared = true;
    }
}

static hr_status share_slots(const hr_sequence *given, hr_arrays *arrays, hr_sequence *out) {
    size_t slot_count = (size_t)given->slot_count + 1, count = 0;
    uint32_t *renamed, *slots;
    bool *is_taken;
    hr_operand *operands;
    HR_TAKE(arrays, renamed, slot_count);
    HR_TAKE(arrays, is_taken, slot_count);
    HR_TAKE(arrays, slots, slot_count);
    HR_TAKE(arrays, operands, given->definition->has_planned_output ? slot_count : 0);
    HR_TRY(hr_arrays_status(arrays));
    HR_TRY(hr_sequence_begin(given, out));
    HR_SLOTS_EACH (slot, given) renamed[slot] = slot;
    HR_POSITIONS_EACH (position, given) {
        apply_hints(given, position, renamed, is_taken, out);
        HR_TRY(hr_sequence_copy(out, given, position, renamed));
    }
    HR_TENSORS_EACH (tensor, given->definition) {
        if (!tensor->is_planned_output) continue;
        operands[count] = (hr_operand){tensor, .size = HR_TO_END, .mode = HR_ACCESS_READ};
        slots[count++] = renamed[tensor->id];
    }
    return count ? hr_sequence_add(out, HR_NODE_EMPTY, "outputs", operands, slots, count) : HR_OK;
}

hr_status hr_sequence_share_slots(const hr_sequence *given, hr_sequence *out_sequence) {
    hr_arrays arrays = {0};
    *out_sequence = (hr_sequence){0};
    hr_status status = share_slots(given, &arrays, out_sequence);
    hr_arrays_free(&arrays);
    return status;
}

// ---- Offloading ----
//
// Each residency is a slot. Transfers share one lane, and two more dependencies order every reuse
// of memory: a load follows the instruction before it, and the instruction after a residency's end
// follows its store. So slots can be placed by their positions alone, as if there were one lane.

typedef struct store {
    uint32_t slot, position, last_step;
} store;

typedef struct rewriter {
    const hr_sequence *given;
    hr_sequence *out;
    hr_offload_summary *summary;

    // By slot of `given`.
    uint32_t *renamed, *host_slot;
    hr_tensor_impl **held; // the root that was last written to it
    const hr_residency **residency;

    store *stores; // in order
    uint32_t store_count, ended_count;
} rewriter;

static hr_status add_transfer(rewriter *self, uint32_t slot, bool is_store) {
    hr_slot model = self->given->slots[slot];
    hr_operand whole = {self->held[slot], .size = HR_TO_END};
    if (model.is_staged) {
        whole = (hr_operand){model.tensor, model.staged.from,
                             model.staged.until - model.staged.from, .is_clipped = true};
        self->host_slot[slot] = model.tensor->id;
    } else if (!self->host_slot[slot]) {
        model.kind = HR_SLOT_HOST;
        HR_TRY(hr_sequence_add_slot(self->out, model, &self->host_slot[slot]));
    }
    hr_operand operands[] = {whole, whole};
    operands[0].mode = HR_ACCESS_WRITE;
    operands[1].mode = HR_ACCESS_READ;
    uint32_t slots[2];
    slots[is_store] = self->renamed[slot];
    slots[!is_store] = self->host_slot[slot];
    *(is_store ? &self->summary->stored_bytes : &self->summary->loaded_bytes) +=
        hr_operand_bounds(&whole).until - whole.offset;
    return hr_sequence_add(self->out, HR_NODE_COPY, is_store ? "offload" : "prefetch", operands,
                           slots, HR_COUNT_OF(slots));
}

static hr_status add_load(rewriter *self, uint32_t slot, uint32_t follows) {
    hr_sequence *out = self->out;
    if (out->slots[slot].first) {
        HR_TRY(hr_sequence_add_slot(out, out->slots[slot], &self->renamed[slot]));
    }
    HR_TRY(add_transfer(self, slot, false));
    out->instructions[out->count].follows = follows;
    return HR_OK;
}

// Returns the position of the latest of the stores that must end with this step, or 0.
static uint32_t end_stores(rewriter *self, uint32_t step) {
    uint32_t latest = 0;
    for (; self->ended_count < self->store_count; self->ended_count++) {
        const store *each = &self->stores[self->ended_count];
        if (each->last_step > step) break;
        self->out->slots[each->slot].end = self->out->count;
        latest = each->position;
    }
    return latest;
}

static hr_status rewrite(rewriter *self, const hr_steps *steps, const hr_offload *offload) {
    hr_sequence *out = self->out;
    const hr_residency *next = offload->residencies, *load = next, *end = next + offload->count;
    uint32_t previous = 0, awaited_store = 0;
    for (uint32_t step = 0; step < steps->step_count; step++) {
        for (; load < end && (!load->is_loaded || load->start == step); load++) {
            if (load->is_loaded) HR_TRY(add_load(self, load->buffer, previous));
        }
        for (; next < end && next->first == step; next++) self->residency[next->buffer] = next;
        HR_TRY(hr_sequence_copy(out, self->given, step + 1, self->renamed));
        out->instructions[previous = out->count].follows = awaited_store;
        HR_REFS_EACH (ref, self->given, step + 1) {
            if (!self->held[ref->slot] || (ref->operand->mode & HR_ACCESS_WRITE))
                self->held[ref->slot] = ref->operand->tensor->root;
        }
        HR_LISTS_EACH (at, steps->buffers, step) {
            uint32_t slot = steps->buffers.items[at];
            const hr_residency *each = self->residency[slot];
            if (each->last != step || !each->is_stored) continue;
            HR_TRY(add_transfer(self, slot, true));
            self->stores[self->store_count++] = (store){self->renamed[slot], out->count, each->end};
        }
        awaited_store = end_stores(self, step);
    }
    HR_ASSERT(load == end && self->ended_count == self->store_count);
    return HR_OK;
}

static hr_status offload(rewriter *self, hr_offload_options options, hr_arrays *arrays) {
    const hr_sequence *given = self->given;
    hr_steps steps;
    hr_offload plan;
    HR_TRY(hr_sequence_get_steps(given, arrays, &steps));
    HR_SLOTS_EACH (slot, given) {
        if (!given->slots[slot].is_donated) continue;
        steps.sizes[slot] = 0; // it takes none of the block
        steps.flags[slot] |= HR_STEPS_UNMOVABLE;
    }
    HR_TRY(hr_offload_plan(&steps, options, arrays, &plan));
    self->summary->peak = plan.peak;
    if (plan.peak) self->summary->peak_node = hr_node_in(given, plan.peak_step + 1);

    HR_TAKE(arrays, self->renamed, steps.buffer_count);
    HR_TAKE(arrays, self->host_slot, steps.buffer_count);
    HR_TAKE(arrays, self->held, steps.buffer_count);
    HR_TAKE(arrays, self->residency, steps.buffer_count);
    HR_TAKE(arrays, self->stores, plan.count);
    HR_TRY(hr_arrays_status(arrays));
    HR_SLOTS_EACH (slot, given) self->renamed[slot] = slot;
    HR_TRY(hr_sequence_begin(given, self->out));
    return rewrite(self, &steps, &plan);
}

hr_status hr_sequence_offload(const hr_sequence *given, hr_offload_options options,
                              hr_sequence *out_sequence, hr_offload_summary *out_summary) {
    hr_arrays arrays = {0};
    *out_sequence = (hr_sequence){0};
    *out_summary = (hr_offload_summary){0};
    rewriter self = {.given = given, .out = out_sequence, .summary = out_summary};
    hr_status status = offload(&self, options, &arrays);
    hr_arrays_free(&arrays);
    return status;
}
