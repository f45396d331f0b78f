// What the parts of the graph benchmark share.
#ifndef BENCH_GRAPH_BENCH_H
#define BENCH_GRAPH_BENCH_H

#include <headrace/headrace.h>

HR_BEGIN_DECLS

#define COUNT(array) (sizeof(array) / sizeof((array)[0]))

// Ends the program if a call has failed.
void check(hr_status status);

double now(void); // in nanoseconds

// One way to do a piece of work.
typedef struct contender {
    const char *name;
    void *state;
    void (*run)(void *state);
    void (*settle)(void *state); // after each run and not timed; may be NULL
    void (*destroy)(void *state);
    double time; // the median for one run
} contender;

// Times them in turns, each turn a warm-up and then `runs` runs.
void race(contender *contenders, size_t count, int runs);

// An empty graph on the current device, with planned memory.
hr_graph *new_graph(hr_graph_dispatch dispatch, int streams);

// Launches the graph and waits for it.
contender graph_contender(const char *name, hr_graph *graph);

// ---- The lattice that is replayed ----

// Rows of `width` cells, of which the first row is given. Node n computes cell n + width from the
// three nearest cells of the row before. A width of 1 makes a chain.
typedef struct lattice {
    uint32_t *cells;
    int width, nodes;
} lattice;

// The cell on that side (-1, 0 or 1) which a node reads.
static inline int source_cell(lattice shape, int node, int side) {
    int column = node % shape.width + side;
    return column < 0 || column >= shape.width ? node : node + side;
}

// A node's work, for the peers.
typedef struct cell_work {
    uint32_t *y;
    const uint32_t *sources[3];
} cell_work;

static inline cell_work work_of(lattice shape, int node) {
    cell_work work = {shape.cells + node + shape.width, {NULL, NULL, NULL}};
    for (int i = 0; i < 3; i++) work.sources[i] = shape.cells + source_cell(shape, node, i - 1);
    return work;
}

static inline void do_work(const cell_work *work) {
    *work->y = *work->sources[0] + *work->sources[1] + *work->sources[2] + 1;
}

// Calls connect(user, earlier, later) once for each pair of nodes where one feeds the other.
void connect_nodes(lattice shape, void (*connect)(void *user, int earlier, int later), void *user);

contender taskflow_contender(const char *name, lattice shape, int threads);
contender tbb_contender(const char *name, lattice shape, int threads, bool is_lightweight);

// ---- The benchmarks ----

void bench_replay(const char *title, int width);
void bench_streams(void);
void bench_groups(void);

HR_END_DECLS
#endif
