// Timing.
#include "bench.h"

#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { TURNS = 15, MOST_CONTENDERS = 16 };

// Long enough for the threads of the contender before to stop spinning.
#define PAUSE_NANOSECONDS 5000000

void check(hr_status status) {
    if (status == HR_OK) return;
    fprintf(stderr, "bench-graph: %s\n", hr_error_message());
    exit(1);
}

double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec * 1e9 + (double)time.tv_nsec;
}

static int ascending(const void *left, const void *right) {
    double a = *(const double *)left, b = *(const double *)right;
    return (a > b) - (a < b);
}

static double time_run(const contender *self) {
    double start = now();
    self->run(self->state);
    double time = now() - start;
    if (self->settle) self->settle(self->state);
    return time;
}

void race(contender *contenders, size_t count, int runs) {
    double times[MOST_CONTENDERS][TURNS] = {{0}};
    for (int turn = 0; turn < TURNS; turn++) {
        for (size_t i = 0; i < count; i++) {
            nanosleep(&(struct timespec){0, PAUSE_NANOSECONDS}, NULL);
            time_run(&contenders[i]);
            for (int run = 0; run < runs; run++) times[i][turn] += time_run(&contenders[i]) / runs;
        }
    }
    for (size_t i = 0; i < count; i++) {
        qsort(times[i], TURNS, sizeof(double), ascending);
        contenders[i].time = times[i][TURNS / 2];
    }
}

hr_graph *new_graph(hr_graph_dispatch dispatch, int streams) {
    hr_graph *graph;
    check(hr_graph_create(NULL, "benchmark", &graph));
    check(hr_graph_set_option(graph, HR_GRAPH_MEMORY, HR_MEMORY_PLANNED));
    check(hr_graph_set_option(graph, HR_GRAPH_DISPATCH, dispatch));
    check(hr_graph_set_option(graph, HR_GRAPH_STREAMS, streams));
    return graph;
}

static void run_graph(void *graph) {
    check(hr_graph_launch(graph, NULL));
    check(hr_stream_synchronize(NULL, HR_FOREVER));
}

static void release_graph(void *graph) { hr_graph_release(graph); }

contender graph_contender(const char *name, hr_graph *graph) {
    return (contender){.name = name, .state = graph, .run = run_graph, .destroy = release_graph};
}
