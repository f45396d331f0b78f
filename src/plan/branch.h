// What the exact search decides next, and in which order it tries the answers.
//
// A valley is a run of sections with one floor and nothing lower beside it. In a settled plan, the
// byte at the floor of a valley's section is either the first of an item that lies within the
// valley, or empty. A branch lists those cases for one section.
#ifndef HR_PLAN_BRANCH_H
#define HR_PLAN_BRANCH_H

#include "plan/contest.h"
#include "plan/skyline.h"

typedef struct hr_branch {
    uint32_t section;
    uint32_t choice_count;
    uint64_t skip_level; // how far the section stays empty, for the choice HR_PLAN_NONE
    hr_stretch basis;    // the sections whose state makes these choices the only ones
} hr_branch;

// How much a section's floor counts in its urgency.
typedef enum hr_low_bias { HR_ANY_FLOOR, HR_LOW_FLOOR, HR_LOWEST_FLOOR } hr_low_bias;

typedef struct hr_brancher {
    hr_contest *contest;
    hr_skyline *skyline;
    uint32_t *rank;       // per item: lower ones are tried first
    bool prefers_corners; // of valleys, for an item
    hr_low_bias low_bias;
    double *blame; // per section: its failures, of which later ones count for more
    double next_blame;
    int32_t *delta;   // scratch, per section
    hr_keyed *sorted; // scratch
} hr_brancher;

hr_status hr_brancher_init(hr_brancher *self, hr_contest *contest, hr_skyline *skyline);

// Draws new preferences. Items that are placed at the time must stay so until the next call.
void hr_brancher_shuffle(hr_brancher *self);

// Makes a section that has caused a failure more urgent.
void hr_brancher_blame(hr_brancher *self, uint32_t section);

// Branches on the most urgent section in `scope`, which no waiting item crosses the ends of. Stores
// the choices, best first, in room for one more than there are items. False if nothing waits there.
bool hr_brancher_choose(hr_brancher *self, hr_stretch scope, hr_branch *out_branch,
                        uint32_t *out_choices);

#endif
