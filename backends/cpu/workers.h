// The pool of threads that help streams with their kernels.
#ifndef HR_CPU_WORKERS_H
#define HR_CPU_WORKERS_H

#include "base/common.h"

#include <headrace/kernel.h>
#include <headrace/launch.h>

typedef struct hr_workers hr_workers;

// Who may help with a run: `size` workers from number `first`, which wrap around after the last.
typedef struct hr_team {
    int32_t priority;
    uint16_t first, size;
} hr_team;

// The threads start when the first range is split.
hr_status hr_workers_create(int count, hr_workers **out_workers);

// No run may be under way.
void hr_workers_destroy(hr_workers *workers);

// In a forked child: as they were created, with no threads and no jobs.
void hr_workers_inherit(hr_workers *workers);

uint16_t hr_workers_count(const hr_workers *workers);

// Where a team of that size should start, so that teams spread over all the workers.
uint16_t hr_workers_next_turn(hr_workers *workers, uint16_t size);

const char *hr_workers_split(hr_workers *workers, hr_kernel_function function,
                             const hr_value *arguments, int64_t items, int64_t grain,
                             const hr_team *team);

static inline bool hr_is_worth_splitting(int64_t items, int64_t grain) {
    return (uint64_t)items / 2 >= (uint64_t)grain;
}

// Runs `function` over [0, items), in tiles of at least `grain`, and returns a tile's failure or
// NULL. The caller works too, and waits only for tiles that others have begun: a run never
// depends on a worker being free. Workers choose the lowest priority before each tile.
static inline const char *hr_workers_run(hr_workers *workers, hr_kernel_function function,
                                         const hr_value *arguments, int64_t items, int64_t grain,
                                         const hr_team *team) {
    if (HR_UNLIKELY(hr_is_worth_splitting(items, grain))) {
        return hr_workers_split(workers, function, arguments, items, grain, team);
    }
    hr_tile tile = {0, items, items, NULL};
    function(arguments, &tile);
    return tile.failure;
}

#endif
