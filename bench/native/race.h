// Timing several ways to do one piece of work, in turns. Each race prints one line of JSON for each
// contender, which bench/run.py reads.
#ifndef BENCH_RACE_H
#define BENCH_RACE_H

#include <headrace/headrace.h>

HR_BEGIN_DECLS

#define COUNT(array) (sizeof(array) / sizeof((array)[0]))
#define MILLISECOND 1e6

// Ends the program, with the message of the call that has failed.
void give_up(void) __attribute__((noreturn));

static inline void check(hr_status status) {
    if (status != HR_OK) give_up();
}

// Zeroed and aligned to a cache line. Ends the program if there is no memory.
void *allocate(size_t size);

double now(void);      // in nanoseconds, as are all times here
double cpu_time(void); // of the whole process
void rest(double duration);

// Headrace is compared with the best peer. An aside is only shown.
typedef enum part { HEADRACE, PEER, FLOOR, ASIDE } part;

// One way to do the work. All but `name` and `run` may be NULL.
typedef struct contender {
    const char *name;
    part role;
    void *state;
    void (*run)(void *state);
    void (*destroy)(void *state);
    void (*before)(void *state); // these two surround each run, and are not timed
    void (*after)(void *state);
} contender;

enum { MOST_CONTENDERS = 12 };

typedef struct race {
    const char *name;
    double units;          // of work in a run; times are reported for one
    int runs;              // in a turn, after one that warms up
    double (*clock)(void); // NULL for now()
    size_t count;
    contender contenders[MOST_CONTENDERS];
} race;

void enter(race *self, contender entrant);
void name_as_absent(const race *self, const char *peer);

// Times the contenders, reports and destroys them.
void run_race(race *self);

HR_END_DECLS
#endif
