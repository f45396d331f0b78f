// The exact search: finds a plan under a ceiling, or proves that there is none.
#ifndef HR_PLAN_SEARCH_H
#define HR_PLAN_SEARCH_H

#include "plan/branch.h"

typedef struct hr_search {
    hr_contest *contest;
    hr_skyline skyline;
    hr_brancher brancher;
    struct hr_decision *decisions; // the path from the last certain state
    size_t depth, decision_capacity;
    uint32_t *choices; // of those decisions, one after another
    size_t choice_capacity;
    size_t certain; // the length of the trail that is right whatever comes after
    hr_stretch
        part; // being searched; no waiting item crosses its ends, and all before it is placed
    uint64_t runs;
} hr_search;

// About how many steps it takes to reach a first plan. UINT64_MAX if the model is not plain, or
// would need too much memory.
uint64_t hr_search_cost(const hr_model *model);

// For a model that has a cost. Destroy the search even after a failure; all zeros may be too.
hr_status hr_search_init(hr_search *self, hr_contest *contest);
void hr_search_destroy(hr_search *self);

// Tells the contest of a plan under `ceiling` or that there is none, unless `steps` run out first.
// The ceiling must be at least the contest's bound.
hr_status hr_search_attempt(hr_search *self, uint64_t ceiling, uint64_t steps);

#endif
