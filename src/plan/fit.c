// First fit over slots. The items that have the very same bytes form a slot. They follow one
// another in time, so a newcomer is tested against just the two that it would come between, and a
// model that repeats its layers costs little more than its distinct places.
//
// Time is divided into eras, each with the slots of the items that are live in it, so an item never
// looks at those far from it. Under a partial order any two may conflict, and there is one era.
#include "plan/fit.h"

#include "base/tree.h"

typedef struct member {
    hr_node node; // keyed by the item's `begin`
    uint32_t item;
} member;

typedef struct slot {
    uint64_t offset, top;
    uint32_t begin, end; // from its first item's start to its last item's end
    hr_node *members;
} slot;

typedef struct era {
    slot *slots, *end;  // by offset, then top; with room for every item of the era
    const slot *cursor; // those before it are no obstacle to the item that is being placed
    size_t capacity;
} era;

struct hr_fit {
    hr_contest *contest;
    const hr_model *model;
    era *eras;
    uint32_t era_count, era_length; // in sections
    member *members;
    size_t member_count;
    uint64_t steps; // not yet reported to the contest
};

enum { STEPS_PER_LOOKUP = 12, STEPS_PER_MEMBER = 60 };

// Long enough that few items are in more than one.
static uint32_t choose_era_length(const hr_model *model) {
    enum { LIFETIMES = 4, SHORTEST = 64 };
    if (model->problem->ordered || !model->item_count) return model->section_count + 1;
    return (uint32_t)hr_max(LIFETIMES * model->covered / model->item_count, SHORTEST);
}

static era *first_era(const hr_fit *self, uint32_t item) {
    return &self->eras[self->model->items[item].begin / self->era_length];
}

static era *last_era(const hr_fit *self, uint32_t item) {
    return &self->eras[(self->model->items[item].end - 1) / self->era_length];
}

hr_status hr_fit_create(hr_contest *contest, hr_fit **out_fit) {
    const hr_model *model = contest->model;
    hr_fit *self;
    if (!HR_TAKE(&contest->arrays, self, 1)) return HR_NO_HOST_MEMORY();
    *self = (hr_fit){.contest = contest, .model = model, .era_length = choose_era_length(model)};
    self->era_count = (uint32_t)hr_divide_up(model->section_count, self->era_length);
    if (!HR_TAKE(&contest->arrays, self->eras, self->era_count)) return HR_NO_HOST_MEMORY();
    size_t members = 0;
    for (uint32_t i = 0; i < model->item_count; i++) {
        for (era *each = first_era(self, i); each <= last_era(self, i); each++) {
            each->capacity++;
            members++;
        }
    }
    for (uint32_t i = 0; i < self->era_count; i++) {
        HR_TAKE(&contest->arrays, self->eras[i].slots, self->eras[i].capacity);
    }
    HR_TAKE(&contest->arrays, self->members, members);
    *out_fit = self;
    return hr_arrays_status(&contest->arrays);
}

static bool conflicts(hr_fit *self, const slot *place, uint32_t index) {
    const hr_model *model = self->model;
    const hr_item *item = &model->items[index];
    if (!model->problem->ordered && (place->end <= item->begin || item->end <= place->begin))
        return false;
    if (item->begin <= place->begin && place->end <= item->end) return true;

    self->steps += STEPS_PER_LOOKUP;
    const member *before = NULL, *after = NULL;
    for (hr_node *node = place->members; node;) {
        bool is_before = node->major < item->end;
        *(is_before ? &before : &after) = HR_CONTAINER_OF(node, member, node);
        node = node->child[is_before];
    }
    return (before && !hr_model_precedes(model, before->item, index)) ||
           (after && !hr_model_precedes(model, index, after->item));
}

// The lowest start for the item's unit, from `start` on, at which the item is clear in one era.
static uint64_t clear_era(hr_fit *self, era *period, uint32_t item, uint64_t start) {
    const hr_model *model = self->model;
    uint64_t shift = model->shift[item], size = model->items[item].size;
    uint64_t spare_bits = model->alignment - 1, offset = start + shift;
    const slot *place = period->cursor, *end = period->end;
    for (; place < end && place->offset < offset + size; place++) {
        if (place->top > offset && conflicts(self, place, item)) {
            offset = ((place->top - shift + spare_bits) & ~spare_bits) + shift;
        }
    }
    self->steps += (size_t)(place - period->cursor) + 2;
    period->cursor = place;
    return offset - shift;
}

// Likewise in all its eras.
static uint64_t clear_item(hr_fit *self, uint32_t item, uint64_t start) {
    era *eras = first_era(self, item);
    size_t count = (size_t)(last_era(self, item) - eras) + 1;
    for (size_t i = 0; i < count; i++) eras[i].cursor = eras[i].slots;
    for (size_t i = 0, clear = 0; clear < count; i = i + 1 < count ? i + 1 : 0) {
        uint64_t lowest = clear_era(self, &eras[i], item, start);
        clear = lowest == start ? clear + 1 : 1;
        start = lowest;
    }
    return start;
}

static void occupy(hr_fit *self, era *period, uint32_t index, uint64_t offset) {
    const hr_item *item = &self->model->items[index];
    uint64_t top = offset + item->size;
    slot *place = period->slots;
    for (slot *above = period->end; place < above;) {
        slot *middle = place + (above - place) / 2;
        if (middle->offset < offset || (middle->offset == offset && middle->top < top)) {
            place = middle + 1;
        } else {
            above = middle;
        }
    }
    if (place == period->end || place->offset != offset || place->top != top) {
        size_t moved = (size_t)(period->end++ - place);
        memmove(place + 1, place, moved * sizeof *place);
        *place = (slot){offset, top, item->begin, item->end, NULL};
        self->steps += moved / 2;
    }
    place->begin = (uint32_t)hr_min(place->begin, item->begin);
    place->end = (uint32_t)hr_max(place->end, item->end);
    member *added = &self->members[self->member_count++];
    *added = (member){{.major = item->begin, .minor = item->begin}, index};
    hr_tree_insert(&place->members, &added->node);
    self->steps += STEPS_PER_MEMBER;
}

static uint64_t place_unit(hr_fit *self, uint32_t unit) {
    const hr_model *model = self->model;
    uint32_t first = model->unit_start[unit], count = model->unit_start[unit + 1] - first;
    uint64_t start = 0;
    for (uint32_t i = 0, clear = 0; clear < count; i = i + 1 < count ? i + 1 : 0) {
        uint64_t lowest = clear_item(self, first + i, start);
        clear = lowest == start ? clear + 1 : 1;
        start = lowest;
    }
    for (uint32_t i = first; i < first + count; i++) {
        for (era *each = first_era(self, i); each <= last_era(self, i); each++) {
            occupy(self, each, i, start + model->shift[i]);
        }
    }
    return start;
}

bool hr_fit_place(hr_fit *self, const hr_keyed *order, uint64_t *out_offsets) {
    self->member_count = 0;
    for (uint32_t i = 0; i < self->era_count; i++) self->eras[i].end = self->eras[i].slots;
    for (uint32_t i = 0; i < self->model->unit_count; i++) {
        self->steps = 0;
        out_offsets[order[i].index] = place_unit(self, order[i].index);
        if (!hr_contest_spend(self->contest, self->steps)) return false;
    }
    return true;
}
