// Moves, their consequences, and the trail that undoes and explains them.
#include "plan/skyline.h"

typedef enum change_kind {
    ITEM_PLACED,
    ITEM_LIFTED,
    SECTION_MOVED,  // by a move itself
    SECTION_RAISED, // because none of its items could go lower
} change_kind;

// Holds the values from before.
typedef struct hr_change {
    uint64_t level; // an item's `low` or a section's `floor`
    uint32_t index;
    uint32_t top;
    change_kind kind;
} change;

uint64_t hr_skyline_changes(const hr_model *model) {
    uint64_t changes = model->covered;
    for (uint32_t i = 0; i < model->item_count; i++) {
        uint32_t after = i, limit = model->item_count; // the first that starts after its end
        while (after < limit) {
            uint32_t middle = after + (limit - after) / 2;
            if (model->items[middle].begin < model->items[i].end) {
                after = middle + 1;
            } else {
                limit = middle;
            }
        }
        changes += after - i;
    }
    return changes;
}

hr_status hr_skyline_init(hr_skyline *self, const hr_model *model, hr_arrays *arrays) {
    *self = (hr_skyline){.model = model};
    HR_TAKE(arrays, self->sections, model->section_count + 1);
    HR_TAKE(arrays, self->low, model->item_count);
    HR_TAKE(arrays, self->offsets, model->item_count);
    HR_TAKE(arrays, self->first_from, model->section_count + 1);
    HR_TAKE(arrays, self->cover_start, model->section_count + 2);
    HR_TAKE(arrays, self->cover, model->covered);
    HR_TAKE(arrays, self->nearby, model->item_count + 1);
    HR_TRY(hr_arrays_status(arrays));

    // A counting sort: cover_start[s + 1] moves from the start of section s to its end.
    for (uint32_t i = 0; i < model->item_count; i++) {
        const hr_item *item = &model->items[i];
        self->first_from[item->begin + 1] = i + 1; // every section has an item that starts there
        for (uint32_t s = item->begin; s < item->end; s++) {
            self->cover_start[s + 2]++;
            self->sections[s].crossing += s > item->begin;
            self->sections[s].witness = i;
        }
    }
    for (uint32_t s = 0; s < model->section_count; s++) {
        self->cover_start[s + 2] += self->cover_start[s + 1];
        self->sections[s].rest = model->load[s];
        self->sections[s].top = HR_PLAN_NONE;
    }
    for (uint32_t i = 0; i < model->item_count; i++) {
        for (uint32_t s = model->items[i].begin; s < model->items[i].end; s++) {
            self->cover[self->cover_start[s + 1]++] = i;
        }
    }
    return HR_OK;
}

hr_status hr_skyline_reserve(hr_skyline *self) {
    size_t most = self->model->item_count + 2 * (size_t)self->model->section_count;
    return HR_RESERVE(self->trail, self->trail_capacity, self->trail_count + most);
}

static void set_low(hr_skyline *self, uint32_t item, uint64_t low, change_kind kind) {
    self->trail[self->trail_count++] = (change){self->low[item], item, HR_PLAN_NONE, kind};
    self->low[item] = low;
}

static void set_floor(hr_skyline *self, uint32_t index, uint64_t floor, change_kind kind) {
    hr_section *section = &self->sections[index];
    self->trail[self->trail_count++] = (change){section->floor, index, section->top, kind};
    section->floor = floor;
}

// Lists in `nearby` the items that meet `range` and whose `low` is under `level`.
static uint32_t find_nearby(hr_skyline *self, hr_stretch range, uint64_t level) {
    uint32_t count = 0, *nearby = self->nearby;
    uint32_t first = self->cover_start[range.begin], last = self->cover_start[range.begin + 1];
    for (uint32_t k = first; k < last; k++) {
        nearby[count] = self->cover[k];
        count += self->low[self->cover[k]] < level;
    }
    uint32_t from = self->first_from[range.begin + 1], to = self->first_from[range.end];
    for (uint32_t i = from; i < to; i++) {
        nearby[count] = i;
        count += self->low[i] < level;
    }
    self->steps += (last - first) + (to - from) + 2 * count;
    return count;
}

// Whether a waiting item would fit into bytes that are to stay empty, which no settled plan allows.
static bool leaves_a_hole(hr_skyline *self, hr_stretch raised) {
    uint32_t count = find_nearby(self, raised, HR_PLACED);
    for (uint32_t k = 0; k < count; k++) {
        const hr_item *item = &self->model->items[self->nearby[k]];
        uint64_t bottom = 0, top = HR_PLAN_SKY;
        for (uint32_t s = item->begin; s < item->end && bottom + item->size <= top; s++) {
            bottom = hr_max(bottom, self->sections[s].solid);
            top = hr_min(top, self->sections[s].floor);
            self->steps++;
        }
        if (bottom + item->size <= top) {
            self->conflict = hr_stretch_of(item);
            return true;
        }
    }
    return false;
}

static uint64_t least_low(hr_skyline *self, uint32_t index) {
    hr_section *section = &self->sections[index];
    uint64_t least = self->low[section->witness];
    uint32_t first = self->cover_start[index], last = self->cover_start[index + 1], k = first;
    for (; k < last && least > section->floor; k++) {
        if (self->low[self->cover[k]] < least) {
            section->witness = self->cover[k];
            least = self->low[section->witness];
        }
    }
    self->steps += k - first + 2;
    return least;
}

// The floor of `range` has risen to `level`: lifts the items there, and then the floors under them.
// `raised` is what has been left empty so far.
static bool propagate(hr_skyline *self, hr_stretch range, uint64_t level, hr_stretch raised) {
    uint32_t count = find_nearby(self, range, level);
    for (uint32_t k = 0; k < count; k++) {
        set_low(self, self->nearby[k], level, ITEM_LIFTED);
        range = hr_stretches_hull(range, hr_stretch_of(&self->model->items[self->nearby[k]]));
    }
    for (uint32_t s = range.begin; s < range.end; s++) {
        const hr_section *section = &self->sections[s];
        uint64_t floor = section->rest ? least_low(self, s) : section->floor;
        if (floor == section->floor) continue;
        set_floor(self, s, floor, SECTION_RAISED);
        if (floor + section->rest > self->ceiling) {
            self->conflict = hr_stretch_at(s);
            return false;
        }
        raised = hr_stretches_hull(raised, hr_stretch_at(s));
    }
    return raised.begin > raised.end || !leaves_a_hole(self, raised);
}

bool hr_skyline_place(hr_skyline *self, uint32_t index) {
    const hr_item *item = &self->model->items[index];
    uint64_t top = self->low[index] + item->size;
    self->offsets[index] = self->low[index];
    set_low(self, index, HR_PLACED, ITEM_PLACED);
    for (uint32_t s = item->begin; s < item->end; s++) {
        hr_section *section = &self->sections[s];
        set_floor(self, s, top, SECTION_MOVED);
        section->solid = top;
        section->top = index;
        section->rest -= item->size;
        section->crossing -= s > item->begin;
    }
    self->steps += 4 * (item->end - item->begin);
    return propagate(self, hr_stretch_of(item), top, (hr_stretch){UINT32_MAX, 0});
}

bool hr_skyline_skip(hr_skyline *self, uint32_t section, uint64_t level) {
    set_floor(self, section, level, SECTION_MOVED);
    return propagate(self, hr_stretch_at(section), level, hr_stretch_at(section));
}

// A section rose to `level` because each of its items reached a floor that high. The nearest such
// floors, on one side or on both, are the cause.
static void explain_rise(hr_skyline *self, uint32_t index, uint64_t level) {
    const hr_section *sections = self->sections;
    uint32_t left = index, right = index;
    while (sections[left].floor < level && sections[left].crossing) left--;
    while (sections[right].floor < level && sections[right + 1].crossing) right++;
    self->steps += right - left + 4;
    if (left >= self->conflict.begin && right < self->conflict.end) return;

    bool needs_left = sections[right].floor < level, needs_right = sections[left].floor < level;
    if (!needs_left && !needs_right) {
        uint32_t count = find_nearby(self, hr_stretch_at(index), HR_PLACED);
        for (uint32_t k = 0; k < count; k++) {
            needs_left |= self->model->items[self->nearby[k]].end <= right;
            needs_right |= self->model->items[self->nearby[k]].begin > left;
        }
    }
    if (!needs_left && !needs_right) {
        needs_left = hr_subtract_or_zero(self->conflict.begin, left) <
                     hr_subtract_or_zero(right + 1, self->conflict.end);
        needs_right = !needs_left;
    }
    hr_stretch cause = {needs_left ? left : index, (needs_right ? right : index) + 1};
    self->conflict = hr_stretches_hull(self->conflict, cause);
}

static void restore_section(hr_skyline *self, const change *entry) {
    hr_section *section = &self->sections[entry->index];
    uint64_t level = section->floor;
    section->floor = entry->level;
    section->top = entry->top;
    section->solid = entry->top == HR_PLAN_NONE
                         ? 0
                         : self->offsets[entry->top] + self->model->items[entry->top].size;
    if (entry->kind == SECTION_RAISED &&
        hr_stretches_meet(self->conflict, hr_stretch_at(entry->index)))
        explain_rise(self, entry->index, level);
}

static void restore_item(hr_skyline *self, const change *entry) {
    self->low[entry->index] = entry->level;
    if (entry->kind != ITEM_PLACED) return;
    const hr_item *item = &self->model->items[entry->index];
    for (uint32_t s = item->begin; s < item->end; s++) {
        self->sections[s].rest += item->size;
        self->sections[s].crossing += s > item->begin;
    }
}

void hr_skyline_undo(hr_skyline *self, size_t mark) {
    self->steps += 3 * (self->trail_count - mark);
    while (self->trail_count > mark) {
        const change *entry = &self->trail[--self->trail_count];
        if (entry->kind == ITEM_PLACED || entry->kind == ITEM_LIFTED) {
            restore_item(self, entry);
        } else {
            restore_section(self, entry);
        }
    }
}
