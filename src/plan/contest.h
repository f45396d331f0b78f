// What the planner's methods share while they compete: the best plan, the bound and the budget.
#ifndef HR_PLAN_CONTEST_H
#define HR_PLAN_CONTEST_H

#include "plan/model.h"

// Methods count their work in steps, each about a nanosecond's worth. No choice depends on the
// clock or on a limit, which only end the contest: a longer run repeats a shorter one and goes on.
typedef struct hr_contest {
    const hr_model *model;
    hr_plan_options options;
    hr_arrays arrays; // the methods' too

    uint64_t *offsets; // per unit: the best plan
    uint64_t height;   // of that plan, or the sky before the first
    uint64_t bound;    // no plan is lower
    uint64_t random;

    uint64_t steps, next_look, next_report, deadline;
    bool over;
} hr_contest;

// Free its arrays even after a failure.
hr_status hr_contest_init(hr_contest *contest, const hr_model *model,
                          const hr_plan_options *options);

// Keeps the plan if it is the best so far. Returns its height.
uint64_t hr_contest_offer(hr_contest *contest, const uint64_t *offsets);

// Records that no plan is as low as `height`.
void hr_contest_refute(hr_contest *contest, uint64_t height);

// The height at which the contest is won: the capacity, or else the bound.
static inline uint64_t hr_contest_goal(const hr_contest *contest) {
    return hr_max(contest->bound, hr_round_down(contest->options.capacity, contest->model->grain));
}

hr_plan_result hr_contest_result(const hr_contest *contest);

void hr_contest_look_at_limits(hr_contest *contest);

// Counts work. False once the contest is over. Only the caller can end it before the first plan.
static inline bool hr_contest_spend(hr_contest *contest, uint64_t steps) {
    contest->steps += steps;
    if (HR_UNLIKELY(contest->steps >= contest->next_look)) hr_contest_look_at_limits(contest);
    return !contest->over;
}

// A number below `limit`, from a sequence that is the same in every run.
static inline uint32_t hr_contest_random(hr_contest *contest, uint32_t limit) {
    contest->random = contest->random * 6364136223846793005U + 1442695040888963407U;
    return (uint32_t)((contest->random >> 32) * limit >> 32);
}

#endif
