// What the planner's tests share: random problems, and checks that owe nothing to the planner.
#ifndef HEADRACE_TESTS_PLANS_H
#define HEADRACE_TESTS_PLANS_H

#include "support.h"

#include <headrace/plan.h>

enum { MOST_BUFFERS = 3000 };

typedef struct sample {
    hr_plan_problem problem;
    hr_plan_buffer buffers[MOST_BUFFERS];
    uint64_t offsets[MOST_BUFFERS];
} sample;

static inline uint32_t draw(uint32_t limit) {
    static uint64_t state = 88172645463325252U;
    state ^= state << 13;
    state ^= state >> 7;
    state ^= state << 17;
    return (uint32_t)(state % limit);
}

// There is one, which this empties.
static inline sample *empty_sample(void) {
    static sample only;
    only.problem = (hr_plan_problem){.struct_size = sizeof only.problem, .buffers = only.buffers};
    return &only;
}

static inline void add_buffer(sample *self, int64_t lower, int64_t upper, uint64_t size) {
    assert_true(self->problem.buffer_count < MOST_BUFFERS);
    self->buffers[self->problem.buffer_count++] = (hr_plan_buffer){lower, upper, size};
}

static inline sample *loose_sample(size_t count, uint32_t longest, uint32_t largest) {
    sample *self = empty_sample();
    for (size_t i = 0; i < count; i++) {
        int64_t lower = draw((uint32_t)count);
        int64_t upper = lower + 1 + draw(longest);
        add_buffer(self, lower, upper, 1 + draw(largest));
    }
    return self;
}

// Whatever ends is replaced at once, so the load stays at or just under `load`. Such problems
// often need more than their lower bound, which loose ones hardly ever do.
static inline sample *tight_sample(size_t count, uint32_t load) {
    sample *self = empty_sample();
    for (int64_t time = 0; self->problem.buffer_count < count; time++) {
        uint32_t room = load - (draw(8) == 0);
        for (size_t i = 0; i < self->problem.buffer_count; i++) {
            uint64_t size = self->buffers[i].upper > time ? self->buffers[i].size : 0;
            room -= size < room ? (uint32_t)size : room;
        }
        while (room && self->problem.buffer_count < count) {
            uint32_t size = 1 + draw(load * 2 / 3);
            if (size > room) size = room;
            add_buffer(self, time, time + 1 + draw(4), size);
            room -= size;
        }
    }
    return self;
}

static inline bool is_over_before(const hr_plan_problem *problem, size_t a, size_t b) {
    return problem->buffers[a].upper <= problem->buffers[b].lower &&
           (!problem->ordered || problem->ordered(problem->user, a, b));
}

static inline bool collide(const sample *self, size_t a, size_t b) {
    const hr_plan_buffer *first = &self->buffers[a], *second = &self->buffers[b];
    return first->size && second->size && first->lower < first->upper &&
           second->lower < second->upper && self->offsets[a] < self->offsets[b] + second->size &&
           self->offsets[b] < self->offsets[a] + first->size &&
           !is_over_before(&self->problem, a, b) && !is_over_before(&self->problem, b, a);
}

static inline void check_plan(const sample *self, uint64_t height) {
    for (size_t a = 0; a < self->problem.buffer_count; a++) {
        assert_true(self->offsets[a] + self->buffers[a].size <= height);
        for (size_t b = 0; b < a; b++) {
            if (collide(self, a, b)) fail_because("buffers %zu and %zu overlap", b, a);
        }
    }
}

// Tries every offset for every buffer from `next` on.
static inline bool fits_by_brute_force(sample *self, uint64_t height, size_t next) {
    if (next == self->problem.buffer_count) return true;
    for (uint64_t offset = 0; offset + self->buffers[next].size <= height; offset++) {
        self->offsets[next] = offset;
        size_t other = next;
        while (other > 0 && !collide(self, next, other - 1)) other--;
        if (other == 0 && fits_by_brute_force(self, height, next + 1)) return true;
    }
    return false;
}

static inline uint64_t peak_load(const sample *self) {
    uint64_t peak = 0;
    for (size_t a = 0; a < self->problem.buffer_count; a++) {
        uint64_t load = 0;
        int64_t time = self->buffers[a].lower;
        for (size_t b = 0; b < self->problem.buffer_count; b++) {
            const hr_plan_buffer *other = &self->buffers[b];
            if (other->lower <= time && time < other->upper) load += other->size;
        }
        if (load > peak) peak = load;
    }
    return peak;
}

static inline uint64_t least_height(sample *self) {
    uint64_t height = peak_load(self);
    while (!fits_by_brute_force(self, height, 0)) height++;
    return height;
}

#endif
