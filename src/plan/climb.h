// The heuristic: first fit by size, and then a hill climb on the order of the units.
#ifndef HR_PLAN_CLIMB_H
#define HR_PLAN_CLIMB_H

#include "plan/fit.h"

// Units are placed by falling priority, which starts as the logarithm of their size.
typedef struct hr_ordering {
    int64_t *priority; // per unit
    uint64_t *offsets; // per unit
    uint64_t height;
    bool backwards; // ties go to the unit that ends last, rather than the one that starts first
} hr_ordering;

typedef struct hr_climb {
    hr_contest *contest;
    hr_fit *fit;
    hr_ordering best, trial;
    hr_keyed *order;
    uint32_t *last_first;     // the units, by falling end
    uint32_t *crowded_before; // scratch, per section and one more
    uint64_t trials, last_gain;
} hr_climb;

// Gives the contest its first plan. The climb lives in the contest's arrays.
hr_status hr_climb_start(hr_climb *self, hr_contest *contest);

// Tries other orders for about `steps`. False once so many in a row have failed that it gives up.
bool hr_climb_continue(hr_climb *self, uint64_t steps);

#endif
