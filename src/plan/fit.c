// First fit over slots. The items that have the very same bytes form a slot. They follow one
// another in time, so a newcomer is tested against just the two that it would come between, and a
// model that repeats its layers costs little more than its distinct places.
#include "plan/fit.h"

#include "base/tree.h"

typedef struct slot {
    uint64_t offset, top;
    uint32_t begin, end; // from its first item's start to its last item's end
    hr_node *items;      // by their `begin`
} slot;

struct hr_fit {
    hr_contest *contest;
    const hr_model *model;
    hr_node *nodes; // per item
    slot *slots;    // by offset, then top
    size_t slot_count;
    uint64_t steps; // not yet reported to the contest
};

enum { STEPS_PER_SLOT = 1, STEPS_PER_LOOKUP = 16, STEPS_PER_ITEM = 60 };

hr_status hr_fit_create(hr_contest *contest, hr_fit **out_fit) {
    hr_fit *self;
    if (!HR_TAKE(&contest->arrays, self, 1)) return HR_NO_HOST_MEMORY();
    *self = (hr_fit){.contest = contest, .model = contest->model};
    HR_TAKE(&contest->arrays, self->nodes, self->model->item_count);
    HR_TAKE(&contest->arrays, self->slots, self->model->item_count);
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
    const hr_node *before = NULL, *after = NULL;
    for (const hr_node *node = place->items; node;) {
        bool is_before = node->major < item->end;
        *(is_before ? &before : &after) = node;
        node = node->child[is_before];
    }
    return (before && !hr_model_precedes(model, (uint32_t)(before - self->nodes), index)) ||
           (after && !hr_model_precedes(model, index, (uint32_t)(after - self->nodes)));
}

// The lowest start for the item's unit, from `start` on, at which this item is clear.
static uint64_t lowest_start(hr_fit *self, uint32_t index, uint64_t start) {
    const hr_model *model = self->model;
    uint64_t shift = model->shift[index], size = model->items[index].size;
    uint64_t spare_bits = model->alignment - 1, offset = start + shift;
    const slot *place = self->slots, *end = place + self->slot_count;
    for (; place < end && place->offset < offset + size; place++) {
        if (place->top > offset && conflicts(self, place, index)) {
            offset = ((place->top - shift + spare_bits) & ~spare_bits) + shift;
        }
    }
    self->steps += (size_t)(place - self->slots) * STEPS_PER_SLOT;
    return offset - shift;
}

static void occupy(hr_fit *self, uint32_t index, uint64_t offset) {
    const hr_item *item = &self->model->items[index];
    uint64_t top = offset + item->size;
    slot *place = self->slots, *end = place + self->slot_count;
    for (slot *above = end; place < above;) {
        slot *middle = place + (above - place) / 2;
        if (middle->offset < offset || (middle->offset == offset && middle->top < top)) {
            place = middle + 1;
        } else {
            above = middle;
        }
    }
    if (place == end || place->offset != offset || place->top != top) {
        memmove(place + 1, place, (size_t)(end - place) * sizeof *place);
        self->steps += (size_t)(end - place) * STEPS_PER_SLOT;
        self->slot_count++;
        *place = (slot){offset, top, item->begin, item->end, NULL};
    }
    place->begin = (uint32_t)hr_min(place->begin, item->begin);
    place->end = (uint32_t)hr_max(place->end, item->end);
    self->nodes[index].major = self->nodes[index].minor = item->begin;
    hr_tree_insert(&place->items, &self->nodes[index]);
    self->steps += STEPS_PER_ITEM;
}

static uint64_t place_unit(hr_fit *self, uint32_t unit) {
    const hr_model *model = self->model;
    uint32_t first = model->unit_start[unit], count = model->unit_start[unit + 1] - first;
    uint64_t start = 0;
    for (uint32_t i = 0, clear = 0; clear < count; i = i + 1 < count ? i + 1 : 0) {
        uint64_t lowest = lowest_start(self, first + i, start);
        clear = lowest == start ? clear + 1 : 1;
        start = lowest;
    }
    for (uint32_t i = first; i < first + count; i++) occupy(self, i, start + model->shift[i]);
    return start;
}

bool hr_fit_place(hr_fit *self, const hr_keyed *order, uint64_t *out_offsets) {
    self->slot_count = 0;
    for (uint32_t i = 0; i < self->model->unit_count; i++) {
        self->steps = 0;
        out_offsets[order[i].index] = place_unit(self, order[i].index);
        if (!hr_contest_spend(self->contest, self->steps)) return false;
    }
    return true;
}
