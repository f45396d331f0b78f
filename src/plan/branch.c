// Fail first: branch where the choices are fewest and the search has failed most.
#include "plan/branch.h"

#include <float.h>

typedef struct valley {
    hr_stretch range;
    uint64_t floor;
    uint64_t wall; // the lower of the floors beside it, if a waiting item reaches there; else sky
} valley;

hr_status hr_brancher_init(hr_brancher *self, hr_contest *contest, hr_skyline *skyline) {
    const hr_model *model = contest->model;
    *self = (hr_brancher){.contest = contest, .skyline = skyline, .next_blame = 1};
    HR_TAKE(&contest->arrays, self->rank, model->item_count);
    HR_TAKE(&contest->arrays, self->blame, model->section_count);
    HR_TAKE(&contest->arrays, self->delta, model->section_count + 1);
    HR_TAKE(&contest->arrays, self->sorted, 2 * (size_t)model->item_count);
    return hr_arrays_status(&contest->arrays);
}

// No one order suits all problems, so each run ranks by its own measure, with its own noise.
void hr_brancher_shuffle(hr_brancher *self) {
    enum { DURATION, DURATION_AREA, LENGTH, LENGTH_AREA, SIZE, MEASURES };
    enum { NOISE_LEVELS = 5, STEPS_PER_ITEM = 30 };
    hr_contest *contest = self->contest;
    const hr_model *model = contest->model;
    uint32_t measure = hr_contest_random(contest, MEASURES);
    uint32_t noise = HR_OCTAVE / 8 << hr_contest_random(contest, NOISE_LEVELS);
    self->prefers_corners = hr_contest_random(contest, 2);
    static const hr_low_bias biases[] = {HR_ANY_FLOOR, HR_LOW_FLOOR, HR_LOWEST_FLOOR,
                                         HR_LOWEST_FLOOR};
    self->low_bias = biases[hr_contest_random(contest, HR_COUNT_OF(biases))];

    for (uint32_t i = 0; i < model->item_count; i++) {
        const hr_item *item = &model->items[i];
        const hr_plan_buffer *buffer = &model->problem->buffers[model->buffer_of[i]];
        uint64_t merit = hr_contest_random(contest, noise);
        if (measure == DURATION || measure == DURATION_AREA)
            merit += hr_logarithm((uint64_t)buffer->upper - (uint64_t)buffer->lower);
        if (measure == LENGTH || measure == LENGTH_AREA)
            merit += hr_logarithm(item->end - item->begin);
        if (measure != DURATION && measure != LENGTH) merit += hr_logarithm(item->size);
        // What is already placed ranks first, so that can_rest bars nothing from lying on it.
        bool is_placed = self->skyline->low[i] == HR_PLACED;
        self->sorted[i] = (hr_keyed){is_placed ? 0 : UINT32_MAX - merit, i};
    }
    hr_sort_keyed(self->sorted, model->item_count);
    for (uint32_t i = 0; i < model->item_count; i++) self->rank[self->sorted[i].index] = i;
    self->skyline->steps += STEPS_PER_ITEM * (uint64_t)model->item_count;
}

void hr_brancher_blame(hr_brancher *self, uint32_t section) {
    static const double growth = 1.002, large = 1e30;
    self->blame[section] += self->next_blame;
    self->next_blame *= growth;
    if (self->next_blame < large) return;
    self->next_blame /= large;
    for (uint32_t s = 0; s < self->contest->model->section_count; s++) {
        self->blame[s] = self->blame[s] > 1 ? self->blame[s] / large : 0;
    }
}

// Whether the item can lie on the floor, and would touch something there. Items with the same
// sections can swap places in a stack, so only the order of their ranks is tried.
static bool can_rest(const hr_brancher *self, uint32_t index, uint64_t floor) {
    const hr_skyline *skyline = self->skyline;
    if (skyline->low[index] != floor) return false;
    const hr_item *items = skyline->model->items, *item = &items[index];
    const hr_section *first = &skyline->sections[item->begin];
    if (first->solid == floor) {
        uint32_t under = first->top;
        return under == HR_PLAN_NONE || items[under].begin != item->begin ||
               items[under].end != item->end || self->rank[under] < self->rank[index];
    }
    for (uint32_t s = item->begin + 1; s < item->end; s++) {
        if (skyline->sections[s].solid == floor) return true;
    }
    return false;
}

// Lower is more urgent. `slack` is how many more bytes the section can leave empty.
static double score_of(const hr_brancher *self, uint32_t section, int32_t choices, uint64_t slack) {
    if (choices <= 1) return choices - 2; // a dead end first, then a forced move
    double ceiling = (double)self->skyline->ceiling;
    double floor = (double)self->skyline->sections[section].floor;
    double freedom = choices + (double)slack / ceiling;
    double failures = self->blame[section] / self->next_blame;
    switch (self->low_bias) {
    case HR_ANY_FLOOR:
        return freedom / (failures + 0.1);
    case HR_LOW_FLOOR:
        return freedom * (floor + ceiling / 8) / (failures + 10);
    default:
        return floor + choices / (failures + 1) / 1000;
    }
}

// The valley's most urgent section, if it scores below `*best_score`.
static bool find_urgent(hr_brancher *self, const valley *place, double *best_score,
                        uint32_t *out_section) {
    hr_skyline *skyline = self->skyline;
    hr_stretch range = place->range;
    uint32_t from = skyline->first_from[range.begin], to = skyline->first_from[range.end];
    uint64_t next_level = place->wall;
    memset(self->delta + range.begin, 0, (range.end - range.begin + 1) * sizeof *self->delta);
    for (uint32_t i = from; i < to; i++) {
        if (!can_rest(self, i, place->floor)) continue;
        const hr_item *item = &skyline->model->items[i];
        self->delta[item->begin]++;
        self->delta[item->end]--;
        next_level = hr_min(next_level, place->floor + item->size);
    }
    skyline->steps += 3 * (to - from) + 4 * (range.end - range.begin) + 10;

    bool found = false;
    int32_t candidates = 0;
    for (uint32_t s = range.begin; s < range.end; s++) {
        uint64_t room = skyline->ceiling - skyline->sections[s].rest;
        candidates += self->delta[s];
        int32_t choices = candidates + (next_level <= room);
        double score = score_of(self, s, choices, room - place->floor);
        if (score < *best_score) {
            *best_score = score;
            *out_section = s;
            found = true;
        }
    }
    return found;
}

// In a valley that is cut off from the rest, an item that spans it all may as well go first.
static uint32_t find_spanning(const hr_skyline *skyline, const valley *place) {
    if (place->wall != HR_PLAN_SKY) return HR_PLAN_NONE;
    uint32_t first = place->range.begin;
    for (uint32_t i = skyline->first_from[first]; i < skyline->first_from[first + 1]; i++) {
        if (skyline->low[i] != HR_PLACED && skyline->model->items[i].end == place->range.end)
            return i;
    }
    return HR_PLAN_NONE;
}

static void list_choices(hr_brancher *self, const valley *place, hr_branch *branch,
                         uint32_t *out_choices) {
    hr_skyline *skyline = self->skyline;
    hr_stretch range = place->range;
    uint32_t from = skyline->first_from[range.begin], to = skyline->first_from[range.end];
    uint32_t count = 0;
    // If the section is empty at the floor, its lowest item rests on the wall or on another item.
    branch->skip_level = place->wall;
    for (uint32_t i = from; i < to; i++) {
        if (!can_rest(self, i, place->floor)) continue;
        const hr_item *item = &skyline->model->items[i];
        if (hr_stretches_meet(hr_stretch_of(item), hr_stretch_at(branch->section))) {
            uint64_t loose_ends = (item->begin != range.begin) + (item->end != range.end);
            uint64_t key = (self->prefers_corners ? loose_ends << 32 : 0) | self->rank[i];
            self->sorted[count++] = (hr_keyed){key, i};
        } else {
            branch->skip_level = hr_min(branch->skip_level, place->floor + item->size);
        }
    }
    hr_sort_keyed(self->sorted, count);
    for (uint32_t k = 0; k < count; k++) out_choices[k] = self->sorted[k].index;
    if (branch->skip_level + skyline->sections[branch->section].rest <= skyline->ceiling) {
        out_choices[count++] = HR_PLAN_NONE;
    }
    branch->choice_count = count;
    skyline->steps += 3 * (to - from) + 10 * count + 40;
}

bool hr_brancher_choose(hr_brancher *self, hr_stretch scope, hr_branch *out_branch,
                        uint32_t *out_choices) {
    const hr_section *sections = self->skyline->sections;
    double best_score = DBL_MAX;
    valley best = {0};
    for (uint32_t begin = scope.begin, end; begin < scope.end; begin = end) {
        uint64_t floor = sections[begin].floor;
        end = begin + 1;
        while (sections[end].crossing && sections[end].floor == floor) end++;
        uint64_t left = sections[begin].crossing ? sections[begin - 1].floor : HR_PLAN_SKY;
        uint64_t right = sections[end].crossing ? sections[end].floor : HR_PLAN_SKY;
        valley place = {{begin, end}, floor, hr_min(left, right)};
        if (!sections[begin].rest || place.wall < floor) continue;
        if (find_urgent(self, &place, &best_score, &out_branch->section)) best = place;
    }
    self->skyline->steps += scope.end - scope.begin;
    if (best_score == DBL_MAX) return false;

    out_branch->basis = (hr_stretch){best.range.begin - (sections[best.range.begin].crossing > 0),
                                     best.range.end + (sections[best.range.end].crossing > 0)};
    out_branch->choice_count = 1;
    out_choices[0] = find_spanning(self->skyline, &best);
    if (out_choices[0] == HR_PLAN_NONE) list_choices(self, &best, out_branch, out_choices);
    return true;
}
