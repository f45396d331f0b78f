// Forking a kernel over all the CPUs, and joining.
#include "work.h"

#include <headrace/kernel.h>

enum { LOOPS = 2000 };

static int64_t rounds_in_item;

HR_KERNEL(spread, HR_INOUT(float, y)) {
    (void)y;
    HR_FOR (i) keep_busy(rounds_in_item);
}

static void run_alone(void *state) {
    (void)state;
    for (int i = 0; i < LOOPS; i++) keep_busy(rounds_in_item);
}

static void enter_all(race *self, int64_t rounds) {
    rounds_in_item = rounds;
    loops work = {LOOPS, cpu_count(), rounds};
    hr_kernel_desc desc = HR_KERNEL_DESC(spread);
    desc.grain = 1;
    hr_kernel *kernel;
    check(hr_kernel_create(NULL, &desc, &kernel));
    enter(self, launcher("Headrace", kernel, work.threads, (sequence){1, LOOPS}));
    enter_openmp_loops(self, work);
    enter_tbb_loops(self, work);
    self->units = LOOPS;
    self->runs = 5;
}

// A thread that arrives late here costs a whole item, so every one has to take part.
void race_parallel_for(race *self) {
    enter_all(self, rounds_for(MILLISECOND / 1000));
    enter(self, (contender){"one item alone", ASIDE, .run = run_alone});
    enter_ring(self, (sequence){LOOPS, 1});
}

// Here one thread may take all the items before another has arrived.
void race_parallel_empty(race *self) { enter_all(self, 0); }
