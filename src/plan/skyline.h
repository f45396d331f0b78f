// The state of the exact search: a partial plan, built from the bottom up, that can be undone.
//
// The search looks only for settled plans: those in which no item could move to a lower offset by
// itself. If any plan fits, a settled one does. Each item in it rests on zero or on another item.
#ifndef HR_PLAN_SKYLINE_H
#define HR_PLAN_SKYLINE_H

#include "plan/model.h"

#define HR_PLACED UINT64_MAX

// The sections [begin, end).
typedef struct hr_stretch {
    uint32_t begin, end;
} hr_stretch;

static inline hr_stretch hr_stretch_of(const hr_item *item) {
    return (hr_stretch){item->begin, item->end};
}

static inline hr_stretch hr_stretch_at(uint32_t section) {
    return (hr_stretch){section, section + 1};
}

static inline bool hr_stretches_meet(hr_stretch a, hr_stretch b) {
    return a.begin < b.end && b.begin < a.end;
}

static inline hr_stretch hr_stretches_hull(hr_stretch a, hr_stretch b) {
    return (hr_stretch){a.begin < b.begin ? a.begin : b.begin, a.end > b.end ? a.end : b.end};
}

// solid <= floor, and floor + rest <= the ceiling. The bytes from `solid` to `floor` stay empty.
typedef struct hr_section {
    uint64_t solid;    // the top of the placed items
    uint64_t floor;    // the least `low` of the items that wait here
    uint64_t rest;     // their total size
    uint32_t top;      // the item that ends at `solid`, or HR_PLAN_NONE
    uint32_t crossing; // how many waiting items also cover the section before
    uint32_t witness;  // an item whose `low` was last seen to equal `floor`
} hr_section;

// For a plain model only.
typedef struct hr_skyline {
    const hr_model *model;
    uint64_t ceiling;     // change it only when all is undone
    hr_section *sections; // and an empty one after the last
    uint64_t *low;        // per item: the highest floor among its sections, or HR_PLACED
    uint64_t *offsets;    // per placed item

    // After a move has failed: sections whose state alone rules out every settled plan.
    hr_stretch conflict;

    uint32_t *first_from;  // per section, and one more: the first item that starts there or later
    uint32_t *cover_start; // per section, and one more: where its items start in `cover`
    uint32_t *cover;
    uint32_t *nearby; // scratch
    struct hr_change *trail;
    size_t trail_count, trail_capacity;
    uint64_t steps; // work done, for the search to collect
} hr_skyline;

// About how many changes a whole plan puts on the trail.
uint64_t hr_skyline_changes(const hr_model *model);

// The owner frees `trail` as well as the arrays.
hr_status hr_skyline_init(hr_skyline *self, const hr_model *model, hr_arrays *arrays);

// Makes room on the trail for one move.
hr_status hr_skyline_reserve(hr_skyline *self);

// The moves: put an item at its `low`, or leave a section empty up to `level`. Each draws its
// consequences, and returns false on a conflict, after which it must be undone.
bool hr_skyline_place(hr_skyline *self, uint32_t item);
bool hr_skyline_skip(hr_skyline *self, uint32_t section, uint64_t level);

// Goes back to when the trail had `mark` entries. The conflict grows by the causes of those
// consequences that it relied on, so that it depends on the moves alone.
void hr_skyline_undo(hr_skyline *self, size_t mark);

#endif
