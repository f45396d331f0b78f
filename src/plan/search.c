// Depth-first search with backjumping and restarts. A failure names the sections that caused it,
// and decisions that touched none of them are not tried again. Stretches of time that no waiting
// item joins are finished one by one, and restarts keep them.
#include "plan/search.h"

typedef struct hr_decision {
    hr_branch branch; // its basis grows by the conflicts of the choices that have failed
    size_t mark;      // the trail before it
    size_t first;     // where its choices start
    uint32_t tried;
} decision;

typedef enum outcome { UNDECIDED, FOUND, REFUTED } outcome;

// A run gives up after this many dead ends, times the next term of Luby's sequence.
enum { DEAD_ENDS_PER_RUN = 32 };

uint64_t hr_search_cost(const hr_model *model) {
    enum { MOST_CHANGES = 4 << 20, STEPS_PER_VISIT = 4 }; // a trail of about 100 MiB
    if (!hr_model_is_plain(model) || hr_skyline_changes(model) > MOST_CHANGES) return UINT64_MAX;
    uint64_t items = model->item_count;
    return items * (items + model->section_count) * STEPS_PER_VISIT;
}

hr_status hr_search_init(hr_search *self, hr_contest *contest) {
    *self = (hr_search){.contest = contest};
    HR_TRY(hr_skyline_init(&self->skyline, contest->model, &contest->arrays));
    return hr_brancher_init(&self->brancher, contest, &self->skyline);
}

void hr_search_destroy(hr_search *self) {
    free(self->skyline.trail);
    free(self->decisions);
    free(self->choices);
}

// 1, 1, 2, 1, 1, 2, 4, ... for index 1, 2, 3, ...
static uint64_t luby(uint64_t index) {
    for (;;) {
        uint64_t half = (uint64_t)1 << (63 - __builtin_clzll(index));
        if (index == 2 * half - 1) return half;
        index -= half - 1;
    }
}

// Makes all that is placed final, and moves on to the first part that has items waiting, if any.
static bool commit(hr_search *self) {
    const hr_section *sections = self->skyline.sections;
    uint32_t count = self->contest->model->section_count, begin = self->part.begin;
    self->certain = self->skyline.trail_count;
    self->depth = 0;
    while (begin < count && !sections[begin].rest) begin++;
    if (begin == count) return false;
    self->part = hr_stretch_at(begin);
    while (sections[self->part.end].crossing) self->part.end++;
    return true;
}

// Adds a decision to the path, unless every item is placed.
static hr_status descend(hr_search *self, outcome *out_outcome) {
    if (self->depth == 1 && self->decisions[0].branch.choice_count == 1) commit(self);
    size_t first = 0;
    if (self->depth) {
        const decision *last = &self->decisions[self->depth - 1];
        first = last->first + last->branch.choice_count;
    }
    HR_TRY(HR_RESERVE(self->decisions, self->decision_capacity, self->depth + 1));
    HR_TRY(HR_RESERVE(self->choices, self->choice_capacity,
                      first + self->contest->model->item_count + 1));
    HR_TRY(hr_skyline_reserve(&self->skyline));

    hr_branch branch;
    while (!hr_brancher_choose(&self->brancher, self->part, &branch, self->choices + first)) {
        first = 0;
        if (!commit(self)) {
            *out_outcome = FOUND;
            return HR_OK;
        }
    }
    if (branch.choice_count == 0) hr_brancher_blame(&self->brancher, branch.section);
    self->decisions[self->depth++] = (decision){branch, self->skyline.trail_count, first, 0};
    return HR_OK;
}

static bool try_next_choice(hr_search *self, decision *last) {
    hr_skyline *skyline = &self->skyline;
    uint32_t item = self->choices[last->first + last->tried++];
    if (item == HR_PLAN_NONE
            ? hr_skyline_skip(skyline, last->branch.section, last->branch.skip_level)
            : hr_skyline_place(skyline, item))
        return true;
    bool is_one_section = skyline->conflict.end - skyline->conflict.begin == 1;
    if (is_one_section) hr_brancher_blame(&self->brancher, skyline->conflict.begin);
    return false;
}

// Takes back the last decision's choice after a conflict. False if that choice had no part in the
// conflict, which therefore holds for every other choice too.
static bool take_back(hr_search *self) {
    hr_skyline *skyline = &self->skyline;
    decision *last = &self->decisions[self->depth - 1];
    uint32_t item = self->choices[last->first + last->tried - 1];
    hr_stretch moved = item == HR_PLAN_NONE ? hr_stretch_at(last->branch.section)
                                            : hr_stretch_of(&skyline->model->items[item]);
    hr_skyline_undo(skyline, last->mark);
    if (!hr_stretches_meet(skyline->conflict, moved)) return false;
    last->branch.basis = hr_stretches_hull(last->branch.basis, skyline->conflict);
    return true;
}

// Makes the next move that is not known to fail, going back as far as it must. False if none is.
static bool advance(hr_search *self, uint64_t *dead_ends) {
    for (;;) {
        decision *last = &self->decisions[self->depth - 1];
        if (last->tried < last->branch.choice_count) {
            if (try_next_choice(self, last)) return true;
        } else {
            self->skyline.conflict = last->branch.basis;
            ++*dead_ends;
            self->depth--;
        }
        while (self->depth && !take_back(self)) self->depth--;
        if (!self->depth) return false;
    }
}

static void go_back_to(hr_search *self, size_t mark) {
    self->skyline.conflict = (hr_stretch){0, 0}; // nothing to explain
    hr_skyline_undo(&self->skyline, mark);
}

static hr_status run(hr_search *self, uint64_t last_step, outcome *out_outcome) {
    uint64_t dead_ends = 0, most_dead_ends = DEAD_ENDS_PER_RUN * luby(++self->runs);
    go_back_to(self, self->certain);
    commit(self);
    hr_brancher_shuffle(&self->brancher);
    while (dead_ends <= most_dead_ends && self->contest->steps < last_step) {
        HR_TRY(descend(self, out_outcome));
        if (*out_outcome == UNDECIDED && !advance(self, &dead_ends)) *out_outcome = REFUTED;
        bool goes_on = hr_contest_spend(self->contest, self->skyline.steps);
        self->skyline.steps = 0;
        if (!goes_on) *out_outcome = UNDECIDED;
        if (!goes_on || *out_outcome != UNDECIDED) break;
    }
    return HR_OK;
}

hr_status hr_search_attempt(hr_search *self, uint64_t ceiling, uint64_t steps) {
    hr_contest *contest = self->contest;
    if (ceiling != self->skyline.ceiling) {
        self->certain = 0;
        self->part = (hr_stretch){0, 0};
        go_back_to(self, 0);
        self->skyline.ceiling = ceiling;
    }
    uint64_t last_step = contest->steps + steps;
    outcome result = UNDECIDED;
    while (result == UNDECIDED && !contest->over && contest->steps < last_step) {
        HR_TRY(run(self, last_step, &result));
    }
    if (result == FOUND) hr_contest_offer(contest, self->skyline.offsets);
    if (result == REFUTED) hr_contest_refute(contest, ceiling);
    return HR_OK;
}
