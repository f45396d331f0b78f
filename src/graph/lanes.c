// List scheduling: each instruction in turn goes on the lane where it could start soonest, and
// waits only for what that lane's clock does not already cover.
//
// A slot's bytes can be used again only by what is ordered after it. So that lanes which drift
// apart do not undo a reordering, an instruction that allocates follows all but the latest frees.
#include "graph/lanes.h"

#include "graph/dependencies.h"

// A node of unknown cost is taken to be worth a wait, since the user has asked for streams.
#define WAIT_COST (5 * HR_MICROSECOND)
#define UNKNOWN_COST (2 * WAIT_COST)
#define MAX_COST (1000 * HR_SECOND) // so that sums do not overflow

typedef struct scheduler {
    const hr_sequence *sequence;
    hr_lanes *lanes;
    hr_lists dependencies;
    hr_ids waits;
    uint64_t *ends;                // for each position, its estimated end
    uint32_t latest[HR_MAX_LANES]; // each lane's last position so far

    uint64_t *freed;    // for each position, the bytes freed up to it; NULL for no limit
    uint64_t allowance; // of freed bytes that an allocation need not follow
    uint32_t passed;    // allocations follow all positions up to this one
    uint32_t settled[HR_MAX_LANES]; // each lane's last among those
} scheduler;

void hr_needs_reduce(const hr_lanes *self, uint32_t *needs, uint32_t previous) {
    for (uint32_t lane = 0; lane < self->limit; lane++) {
        if (!needs[lane]) continue;
        bool is_implied = hr_clock_at_position(self, previous)[lane] >= needs[lane];
        for (uint32_t other = 0; other < self->limit && !is_implied; other++) {
            is_implied =
                other != lane && hr_clock_at_position(self, needs[other])[lane] >= needs[lane];
        }
        if (is_implied) needs[lane] = 0;
    }
}

// When an instruction with those needs could start on the lane.
static uint64_t start_on(const scheduler *state, uint32_t lane, const uint32_t *needs) {
    uint32_t previous = state->latest[lane];
    const uint32_t *clock = hr_clock_at_position(state->lanes, previous);
    uint64_t start = state->ends[previous];
    bool waits = lane > 0 && !previous; // for the launch's stream, at least
    for (uint32_t other = 0; other < state->lanes->limit; other++) {
        if (needs[other] <= clock[other]) continue;
        start = hr_max(start, state->ends[needs[other]]);
        waits = true;
    }
    return start + (waits ? WAIT_COST : 0);
}

static uint32_t choose_lane(const scheduler *state, const hr_node_impl *node,
                            const uint32_t *needs) {
    uint32_t comm_lane = state->lanes->comm_lane, limit = state->lanes->limit;
    if (state->sequence->has_transfers) return hr_node_is_transfer(node) ? limit - 1 : 0;
    uint32_t lanes = comm_lane ? comm_lane : limit;
    if (node->stream_hint) return (node->stream_hint - 1) % lanes;
    if (node->collective) return comm_lane;
    uint32_t best = 0;
    uint64_t soonest = UINT64_MAX;
    for (uint32_t lane = 0; lane < lanes; lane++) {
        uint64_t start = start_on(state, lane, needs);
        if (start >= soonest) continue;
        soonest = start;
        best = lane;
    }
    return best;
}

static hr_status count_frees(scheduler *state) {
    const hr_sequence *sequence = state->sequence;
    HR_TRY(hr_sequence_find_peak(sequence, false, &state->allowance, &(uint32_t){0}));
    state->allowance =
        hr_min(state->allowance, UINT64_MAX / HR_MAX_LANES) * (state->lanes->limit - 1);
    if (!(state->freed = HR_NEW_ARRAY(uint64_t, (size_t)sequence->count + 1)))
        return HR_NO_HOST_MEMORY();
    HR_SLOTS_EACH (id, sequence) {
        const hr_slot *slot = &sequence->slots[id];
        if (slot->kind == HR_SLOT_DEVICE && slot->first)
            state->freed[slot->end] += hr_slot_padded_size(sequence, slot);
    }
    HR_POSITIONS_EACH (position, sequence) state->freed[position] += state->freed[position - 1];
    return HR_OK;
}

static void follow_frees(scheduler *state, uint32_t position, uint32_t *needs) {
    bool allocates = false;
    HR_REFS_EACH (ref, state->sequence, position) {
        const hr_slot *slot = &state->sequence->slots[ref->slot];
        allocates |= slot->kind == HR_SLOT_DEVICE && slot->first == position;
    }
    if (!allocates) return;
    while (state->freed[position - 1] - state->freed[state->passed] > state->allowance) {
        state->passed++;
        state->settled[state->lanes->lane_of[state->passed]] = state->passed;
    }
    for (uint32_t lane = 0; lane < state->lanes->limit; lane++) {
        if (needs[lane] < state->settled[lane]) needs[lane] = state->settled[lane];
    }
}

static hr_status assign(scheduler *state, uint32_t position) {
    hr_lanes *lanes = state->lanes;
    const hr_node_impl *node = hr_node_in(state->sequence, position);
    uint32_t needs[HR_MAX_LANES] = {0};
    HR_LISTS_EACH (at, state->dependencies, position - 1) {
        uint32_t earlier = state->dependencies.items[at] + 1;
        uint32_t *need = &needs[lanes->lane_of[earlier]];
        if (*need < earlier) *need = earlier;
    }
    if (state->freed) follow_frees(state, position, needs);
    uint32_t lane = choose_lane(state, node, needs), previous = state->latest[lane];
    uint64_t cost = node->cost_hint ? hr_min(node->cost_hint, MAX_COST) : UNKNOWN_COST;
    state->ends[position] = start_on(state, lane, needs) + cost;
    state->latest[lane] = position;
    lanes->lane_of[position] = (uint8_t)lane;
    lanes->duration = hr_max(lanes->duration, state->ends[position]);

    hr_needs_reduce(lanes, needs, previous);
    uint32_t *clock = hr_clock_at_position(lanes, position);
    memcpy(clock, hr_clock_at_position(lanes, previous), lanes->limit * sizeof *clock);
    for (uint32_t other = 0; other < lanes->limit; other++) {
        if (!needs[other]) continue;
        HR_TRY(hr_ids_add(&state->waits, needs[other]));
        lanes->is_awaited[needs[other]] = true;
        const uint32_t *awaited = hr_clock_at_position(lanes, needs[other]);
        for (uint32_t i = 0; i < lanes->limit; i++) {
            if (clock[i] < awaited[i]) clock[i] = awaited[i];
        }
    }
    clock[lane] = position;
    lanes->waits.starts[position + 1] = (uint32_t)state->waits.count;
    lanes->used |= (uint64_t)1 << lane;
    if (!previous && state->waits.count == lanes->waits.starts[position]) {
        lanes->forked |= (uint64_t)1 << lane;
    }
    return HR_OK;
}

static hr_status assign_all(scheduler *state) {
    const hr_sequence *sequence = state->sequence;
    if (!state->ends) return HR_NO_HOST_MEMORY();
    HR_TRY(hr_dependencies_find(sequence, hr_dependency_kind_of(sequence), &state->dependencies));
    if (sequence->is_reordered && !sequence->has_transfers) HR_TRY(count_frees(state));
    HR_POSITIONS_EACH (position, sequence) HR_TRY(assign(state, position));
    return HR_OK;
}

hr_status hr_lanes_assign(const hr_sequence *sequence, uint32_t limit, hr_lanes *out_lanes) {
    size_t count = (size_t)sequence->count + 1;
    bool has_comm_lane = sequence->definition->wants_comm_lane && !sequence->has_transfers;
    *out_lanes = (hr_lanes){.limit = limit,
                            .comm_lane = has_comm_lane ? limit - 1 : 0,
                            .used = 1,
                            .forked = 1,
                            .lane_of = HR_NEW_ARRAY(uint8_t, count),
                            .is_awaited = HR_NEW_ARRAY(bool, count),
                            .waits.starts = HR_NEW_ARRAY(uint32_t, count + 1),
                            .clocks = HR_NEW_ARRAY(uint32_t, count * limit)};
    if (!out_lanes->lane_of || !out_lanes->is_awaited || !out_lanes->waits.starts ||
        !out_lanes->clocks) {
        return HR_NO_HOST_MEMORY();
    }
    if (limit == 1) {
        HR_POSITIONS_EACH (position, sequence) out_lanes->clocks[position] = position;
        return HR_OK;
    }
    scheduler state = {sequence, out_lanes, .ends = HR_NEW_ARRAY(uint64_t, count)};
    hr_status status = assign_all(&state);
    out_lanes->waits.items = state.waits.items;
    free(state.dependencies.starts);
    free(state.dependencies.items);
    free(state.ends);
    free(state.freed);
    return status;
}

void hr_lanes_free(hr_lanes *self) {
    free(self->lane_of);
    free(self->is_awaited);
    free(self->waits.starts);
    free(self->waits.items);
    free(self->clocks);
    *self = (hr_lanes){0};
}
