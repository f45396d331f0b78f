// Putting slots in donated inputs, and stating the rest as problems for the planner.
#include "graph/placement.h"

#include "plan/best_fit.h"
#include "plan/plan.h"

// Large graphs get more than the planner's default effort, which its first attempt would use up.
enum { EFFORT_PER_SLOT = 20, MAX_EFFORT = 500000 };

// In comparisons of two lifetimes.
enum { DONATION_EFFORT = 20000000 };

typedef struct placer {
    const hr_sequence *sequence;
    const hr_lanes *lanes;
    hr_location *locations;
    hr_arrays arrays;
    hr_keyed *chosen; // slots
    uint32_t chosen_count;
    hr_plan_clocks clocks; // of those; the times are positions
} placer;

// Transfers do not count, since the offloading pass has ordered them with each reuse.
static bool needs_clocks(const placer *self) {
    return self->lanes->used > 1 && !self->sequence->has_transfers;
}

static bool is_ordered(void *user, size_t earlier, size_t later) {
    const hr_plan_clocks *clocks = user;
    uint32_t lanes = clocks->lane_count;
    return hr_clock_covers(clocks->starts + later * lanes, clocks->ends + earlier * lanes, lanes);
}

static const hr_slot *chosen_slot(const placer *self, size_t index) {
    return &self->sequence->slots[self->chosen[index].index];
}

static void note_clocks(placer *self, size_t index) {
    const hr_lanes *lanes = self->lanes;
    uint32_t count = self->clocks.lane_count;
    uint32_t *start = self->clocks.starts + index * count, *end = self->clocks.ends + index * count;
    self->clocks.first_lanes[index] =
        count > 1 ? lanes->lane_of[chosen_slot(self, index)->first] : 0;
    if (count == 1) {
        *start = chosen_slot(self, index)->first - 1;
        *end = chosen_slot(self, index)->end;
        return;
    }
    memset(start, UINT8_MAX, count * sizeof *start);
    HR_SLOT_REFS_EACH (ref, self->sequence, self->chosen[index].index) {
        uint32_t own = lanes->lane_of[ref->position];
        if (end[own] < ref->position) end[own] = ref->position;
        for (uint32_t lane = 0; lane < count; lane++) {
            uint32_t followed = hr_clock_at_position(lanes, ref->position)[lane] - (lane == own);
            if (start[lane] > followed) start[lane] = followed;
        }
    }
}

// Chooses the slots for which `key_of` is not 0, in the order of their keys.
static hr_status choose(placer *self, uint64_t (*key_of)(const placer *self, uint32_t slot)) {
    size_t count = 0;
    HR_TAKE(&self->arrays, self->chosen, 2 * (size_t)self->sequence->slot_count);
    HR_TRY(hr_arrays_status(&self->arrays));
    HR_SLOTS_EACH (slot, self->sequence) {
        uint64_t key = key_of(self, slot);
        if (key) self->chosen[count++] = (hr_keyed){key, slot};
    }
    hr_sort_keyed(self->chosen, count);
    self->chosen_count = (uint32_t)count;
    uint32_t lanes = self->clocks.lane_count = needs_clocks(self) ? self->lanes->limit : 1;
    HR_TAKE(&self->arrays, self->clocks.first_lanes, count);
    HR_TAKE(&self->arrays, self->clocks.starts, count * lanes);
    HR_TAKE(&self->arrays, self->clocks.ends, count * lanes);
    HR_TRY(hr_arrays_status(&self->arrays));
    for (size_t i = 0; i < count; i++) note_clocks(self, i);
    return HR_OK;
}

// ---- Donated inputs ----
//
// Each is a small block of its own, free from its last use on. Slots go by best fit, the largest
// first, and those that are live at the peak before the others.

#define NONE UINT32_MAX

// The inputs come first, the smallest of them first. A planned output is left out, since the caller
// may fill the input's buffer again while it holds the output.
static uint64_t donation_key(const placer *self, uint32_t id) {
    const hr_slot *slot = &self->sequence->slots[id];
    if (slot->is_donated) return slot->size;
    if (self->sequence->definition->has_planned_output && slot->last == self->sequence->count)
        return 0;
    return slot->first && slot->size && slot->kind == HR_SLOT_DEVICE ? ~slot->size : 0;
}

// An input may be bound to no more than its present size, and to a slice, which has no padding.
static bool always_fits(const hr_slot *slot, uint64_t padding, const hr_slot *input) {
    if (hr_extent_is_fixed(input->tensor->bytes)) return slot->size + padding <= input->size;
    return !padding && !slot->is_shared && !slot->is_staged &&
           hr_extents_are_equal(slot->tensor->bytes, input->tensor->bytes);
}

// `next` links each input, and then the slots in it by offset. All are indexes in `chosen`.
static bool try_input(placer *self, uint32_t index, uint32_t input, uint32_t *next,
                      uint64_t *effort) {
    const hr_slot *slot = chosen_slot(self, index), *donor = chosen_slot(self, input);
    ++*effort;
    uint64_t padding = hr_slot_padding(self->sequence, slot);
    if (!always_fits(slot, padding, donor) || !is_ordered(&self->clocks, input, index))
        return false;
    uint64_t offset = 0;
    for (uint32_t other = next[input]; other != NONE; other = next[other], ++*effort) {
        uint64_t start = self->locations[self->chosen[other].index].offset;
        if (start >= offset + hr_slot_padded_size(self->sequence, slot)) break;
        if (is_ordered(&self->clocks, other, index) || is_ordered(&self->clocks, index, other))
            continue;
        offset =
            hr_max(offset, start + hr_slot_padded_size(self->sequence, chosen_slot(self, other)));
    }
    if (offset > donor->size - slot->size - padding) return false;
    uint32_t *link = &next[input];
    while (*link != NONE && self->locations[self->chosen[*link].index].offset < offset) {
        link = &next[*link];
    }
    next[index] = *link;
    *link = index;
    self->locations[self->chosen[index].index] = (hr_location){donor->tensor, offset, 0};
    return true;
}

static hr_status fill_donated(placer *self) {
    uint32_t *next, input_count = 0, peak_position;
    uint64_t effort = 0;
    HR_TRY(choose(self, donation_key));
    HR_TRY(hr_sequence_find_peak(self->sequence, false, &(uint64_t){0}, &peak_position));
    HR_TAKE(&self->arrays, next, self->chosen_count);
    HR_TRY(hr_arrays_status(&self->arrays));
    for (; input_count < self->chosen_count && chosen_slot(self, input_count)->is_donated;
         input_count++) {
        next[input_count] = NONE;
    }
    for (int wants_peak = 1; wants_peak >= 0; wants_peak--) {
        for (uint32_t i = input_count; i < self->chosen_count && effort < DONATION_EFFORT; i++) {
            const hr_slot *slot = chosen_slot(self, i);
            if ((slot->first <= peak_position && peak_position <= slot->end) != wants_peak)
                continue;
            for (uint32_t input = 0; input < input_count; input++) {
                if (try_input(self, i, input, next, &effort)) break;
            }
        }
    }
    return HR_OK;
}

// ---- Blocks ----

static uint64_t block_key(const placer *self, uint32_t id) {
    const hr_slot *slot = &self->sequence->slots[id];
    return slot->kind == HR_SLOT_DEVICE && !self->locations[id].owner ? slot->first : 0;
}

static uint64_t host_block_key(const placer *self, uint32_t id) {
    const hr_slot *slot = &self->sequence->slots[id];
    return slot->kind == HR_SLOT_HOST ? slot->first : 0;
}

static hr_status solve(placer *self, hr_placement_options wanted, hr_plan_result *out_result) {
    size_t count = self->chosen_count;
    hr_plan_buffer *buffers;
    uint64_t *offsets;
    HR_TAKE(&self->arrays, buffers, count);
    HR_TAKE(&self->arrays, offsets, count);
    HR_TRY(hr_arrays_status(&self->arrays));
    for (size_t i = 0; i < count; i++) {
        const hr_slot *slot = chosen_slot(self, i);
        bool has_zone = wanted.adds_red_zones && hr_slot_can_have_red_zone(slot);
        uint64_t after = hr_slot_padding(self->sequence, slot) + (has_zone ? HR_RED_ZONE_SIZE : 0);
        buffers[i] =
            (hr_plan_buffer){slot->first, (int64_t)slot->end + 1, hr_padded_by(slot->size, after)};
    }
    hr_plan_problem problem = {.struct_size = sizeof problem,
                               .buffers = buffers,
                               .buffer_count = count,
                               .alignment = HR_BUFFER_ALIGNMENT,
                               .ordered = needs_clocks(self) ? is_ordered : NULL,
                               .user = &self->clocks};
    uint64_t effort = hr_max(HR_PLAN_DEFAULT_EFFORT, hr_min(EFFORT_PER_SLOT * count, MAX_EFFORT));
    hr_plan_options options = {
        .struct_size = sizeof options, .capacity = wanted.good_enough, .effort = effort};
    *out_result = (hr_plan_result){.struct_size = sizeof *out_result};
    HR_TRY(hr_plan_solve_with_clocks(&problem, &self->clocks, &options, offsets, out_result));
    for (size_t i = 0; i < count; i++) {
        const hr_slot *slot = chosen_slot(self, i);
        uint64_t used = slot->size + hr_slot_padding(self->sequence, slot);
        uint64_t red_zone = hr_slot_can_have_red_zone(slot) ? buffers[i].size - used : 0;
        self->locations[self->chosen[i].index] = (hr_location){NULL, offsets[i], red_zone};
    }
    return HR_OK;
}

static hr_status place(placer *self, hr_placement_options options, hr_placement *out) {
    const hr_sequence *sequence = self->sequence;
    if (!self->locations) return HR_NO_HOST_MEMORY();
    HR_SLOTS_EACH (slot, sequence) {
        if (sequence->slots[slot].kind != HR_SLOT_OWN) continue;
        self->locations[slot].owner = sequence->slots[slot].tensor;
    }
    if (sequence->definition->has_donations) HR_TRY(fill_donated(self));
    hr_plan_result result;
    HR_TRY(choose(self, block_key));
    if ((out->has_block = self->chosen_count > 0)) {
        HR_TRY(solve(self, options, &result));
        out->size = result.height;
        out->lower_bound = result.lower_bound;
    }
    if (!sequence->has_transfers) return HR_OK;
    HR_TRY(choose(self, host_block_key));
    if ((out->has_host_block = self->chosen_count > 0)) {
        HR_TRY(solve(self, (hr_placement_options){0}, &result));
        out->host_size = result.height;
    }
    return HR_OK;
}

hr_status hr_placement_find(const hr_sequence *sequence, const hr_lanes *lanes,
                            hr_placement_options options, hr_placement *out_placement) {
    placer self = {sequence, lanes,
                   .locations = HR_NEW_ARRAY(hr_location, (size_t)sequence->slot_count + 1)};
    *out_placement = (hr_placement){.locations = self.locations};
    hr_status status = place(&self, options, out_placement);
    hr_arrays_free(&self.arrays);
    return hr_explain(status, "planning its memory");
}

// ---- Without a plan ----

static uint64_t temp_key(const placer *self, uint32_t id) {
    const hr_slot *slot = &self->sequence->slots[id];
    return hr_tensor_is_external(slot->tensor) ? 0 : slot->first;
}

static hr_status fit_in_turn(placer *self, uint64_t *out_bytes) {
    hr_fit_request *requests;
    HR_TRY(choose(self, temp_key));
    HR_TAKE(&self->arrays, requests, self->chosen_count);
    HR_TRY(hr_arrays_status(&self->arrays));
    const hr_plan_clocks *clocks = &self->clocks;
    for (size_t i = 0; i < self->chosen_count; i++) {
        requests[i] =
            (hr_fit_request){.size = hr_slot_padded_size(self->sequence, chosen_slot(self, i)),
                             .lane = clocks->first_lanes[i],
                             .start = clocks->starts + i * clocks->lane_count,
                             .end = clocks->ends + i * clocks->lane_count};
    }
    HR_TRY(hr_best_fit(requests, self->chosen_count, clocks->lane_count));
    *out_bytes = 0;
    for (size_t i = 0; i < self->chosen_count; i++) {
        *out_bytes = hr_max(*out_bytes, requests[i].offset + requests[i].size);
    }
    return HR_OK;
}

hr_status hr_placement_estimate_dynamic(const hr_sequence *sequence, const hr_lanes *lanes,
                                        uint64_t *out_bytes) {
    placer self = {.sequence = sequence, .lanes = lanes};
    hr_status status = fit_in_turn(&self, out_bytes);
    hr_arrays_free(&self.arrays);
    return status;
}
