// Timing and reporting.
#include "race.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { TURNS = 15, CACHE_LINE = 64 };

void give_up(void) {
    fprintf(stderr, "%s\n", hr_error_message());
    exit(EXIT_FAILURE);
}

void *allocate(size_t size) {
    void *memory;
    if (posix_memalign(&memory, CACHE_LINE, size)) {
        check(hr_fail(HR_ERROR_OUT_OF_MEMORY, "no memory for %zu bytes", size));
    }
    return memset(memory, 0, size);
}

static double read_clock(clockid_t clock) {
    struct timespec time;
    clock_gettime(clock, &time);
    return (double)time.tv_sec * 1e9 + (double)time.tv_nsec;
}

double now(void) { return read_clock(CLOCK_MONOTONIC); }
double cpu_time(void) { return read_clock(CLOCK_PROCESS_CPUTIME_ID); }

void rest(double duration) {
    int64_t whole = (int64_t)duration;
    nanosleep(&(struct timespec){whole / 1000000000, whole % 1000000000}, NULL);
}

void enter(race *self, contender entrant) {
    if (self->count == MOST_CONTENDERS) check(hr_fail(HR_ERROR_INVALID, "%s is full", self->name));
    self->contenders[self->count++] = entrant;
}

void name_as_absent(const race *self, const char *peer) {
    printf("{\"race\": \"%s\", \"name\": \"%s\", \"role\": \"peer\", \"samples\": []}\n",
           self->name, peer);
}

// Lets the threads of the contender before stop spinning, however long they keep that up.
static void wait_for_quiet(void) {
    for (double deadline = now() + 500 * MILLISECOND; now() < deadline;) {
        double start = cpu_time();
        rest(5 * MILLISECOND);
        if (cpu_time() - start < MILLISECOND) return;
    }
}

static double time_run(const race *self, const contender *entrant) {
    double (*clock)(void) = self->clock ? self->clock : now;
    if (entrant->before) entrant->before(entrant->state);
    double start = clock();
    entrant->run(entrant->state);
    double time = clock() - start;
    if (entrant->after) entrant->after(entrant->state);
    return time;
}

static double take_turn(const race *self, const contender *entrant) {
    wait_for_quiet();
    time_run(self, entrant);
    double time = 0;
    for (int run = 0; run < self->runs; run++) time += time_run(self, entrant);
    return time / self->runs / self->units;
}

void run_race(race *self) {
    static const char *const roles[] = {"headrace", "peer", "floor", "aside"};
    double samples[MOST_CONTENDERS][TURNS] = {{0}};
    for (int turn = 0; turn < TURNS; turn++) {
        for (size_t i = 0; i < self->count; i++) {
            samples[i][turn] = take_turn(self, &self->contenders[i]);
        }
    }
    for (size_t i = 0; i < self->count; i++) {
        const contender *entrant = &self->contenders[i];
        printf("{\"race\": \"%s\", \"name\": \"%s\", \"role\": \"%s\", \"samples\": [", self->name,
               entrant->name, roles[entrant->role]);
        for (int turn = 0; turn < TURNS; turn++) printf("%s%g", turn ? ", " : "", samples[i][turn]);
        puts("]}");
        if (entrant->destroy) entrant->destroy(entrant->state);
    }
}
