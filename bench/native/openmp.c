// OpenMP as a peer.
#include "work.h"

#include <stdlib.h>

static void run_loops(void *state) {
    const loops work = *(const loops *)state;
    for (int loop = 0; loop < work.count; loop++) {
#pragma omp parallel for schedule(static) num_threads(work.threads)
        for (int item = 0; item < work.threads; item++) keep_busy(work.rounds);
    }
}

void enter_openmp_loops(race *into, loops work) {
    loops *state = allocate(sizeof *state);
    *state = work;
    enter(into, (contender){"OpenMP", PEER, state, run_loops, .destroy = free});
}
