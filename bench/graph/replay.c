// The time for each node of a graph of tiny kernels, from launch until the wait returns.
#include "bench.h"

#include <headrace/kernel.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { NODES = 10000, RUNS = 20 };

HR_KERNEL(cell, HR_OUT(uint32_t, y), HR_IN(uint32_t, a), HR_IN(uint32_t, b), HR_IN(uint32_t, c)) {
    *y = *a + *b + *c + 1;
}

void connect_nodes(lattice shape, void (*connect)(void *user, int earlier, int later), void *user) {
    for (int node = shape.width; node < shape.nodes; node++) {
        for (int side = -1; side <= 1; side++) {
            int source = source_cell(shape, node, side);
            if (side == 0 || source != node) connect(user, source - shape.width, node);
        }
    }
}

// ---- Headrace ----

static hr_arg arg_of_cell(hr_buffer cells, int index) {
    return hr_arg_span(hr_slice(cells, (size_t)index * sizeof(uint32_t), sizeof(uint32_t)));
}

static hr_graph *build(lattice shape, hr_buffer cells, hr_graph_dispatch dispatch, int streams) {
    hr_kernel_desc desc = HR_KERNEL_DESC(cell);
    hr_kernel *kernel;
    check(hr_kernel_create(NULL, &desc, &kernel));
    hr_graph *graph = new_graph(dispatch, streams);
    for (int node = 0; node < shape.nodes; node++) {
        hr_arg args[4] = {arg_of_cell(cells, node + shape.width)};
        for (int i = 1; i < 4; i++) args[i] = arg_of_cell(cells, source_cell(shape, node, i - 2));
        check(hr_graph_add_launch(graph, kernel, hr_fixed(1), args, COUNT(args)));
    }
    hr_kernel_release(kernel);
    return graph;
}

// ---- The floor: a bare list of calls, on the calling thread ----

typedef struct call {
    void (*function)(const cell_work *work);
    cell_work work;
} call;

static void run_calls(void *list) {
    for (const call *each = list; each->function; each++) each->function(&each->work);
}

static contender floor_contender(lattice shape) {
    call *list = calloc((size_t)shape.nodes + 1, sizeof *list);
    if (!list) exit(1);
    for (int node = 0; node < shape.nodes; node++)
        list[node] = (call){do_work, work_of(shape, node)};
    return (contender){"a bare list of calls", list, run_calls, NULL, free, 0};
}

// ---- The race ----

static size_t add_peers(contender *next, lattice shape) {
    contender *first = next;
    (void)shape;
#ifdef HAVE_TASKFLOW
    *next++ = taskflow_contender("Taskflow, 1 worker", shape, 1);
    *next++ = taskflow_contender("Taskflow, all CPUs", shape, 0);
#else
    puts("  Taskflow is absent");
#endif
#ifdef HAVE_TBB
    *next++ = tbb_contender("oneTBB, 1 thread", shape, 1, false);
    *next++ = tbb_contender("oneTBB, all CPUs", shape, 0, false);
    *next++ = tbb_contender("oneTBB, lightweight nodes", shape, 1, true);
#else
    puts("  oneTBB is absent");
#endif
    return (size_t)(next - first);
}

static uint32_t result_of(const contender *self, lattice shape) {
    memset(shape.cells, 0, (size_t)(shape.nodes + shape.width) * sizeof(uint32_t));
    self->run(self->state);
    uint32_t sum = 0;
    for (int i = 0; i < shape.nodes + shape.width; i++) sum = 31 * sum + shape.cells[i];
    return sum;
}

void bench_replay(const char *title, int width) {
    printf("Replay of %s, %d nodes: time for each, and against Headrace's\n", title, NODES);
    hr_buffer cells;
    hr_buffer_desc desc = {.struct_size = sizeof desc, .flags = HR_BUFFER_HOST_ORDERED};
    hr_buffer_info info = {.struct_size = sizeof info};
    check(hr_buffer_allocate_with(&desc, (size_t)(NODES + width) * sizeof(uint32_t), &cells));
    check(hr_buffer_get_info(cells, &info));
    lattice shape = {info.host_pointer, width, NODES};

    contender all[9] = {
        graph_contender("Headrace", build(shape, cells, HR_DISPATCH_REPLAY, 1)),
        graph_contender("Headrace, allowed 4 streams", build(shape, cells, HR_DISPATCH_REPLAY, 4)),
        graph_contender("Headrace, not captured", build(shape, cells, HR_DISPATCH_NODES, 1)),
        floor_contender(shape),
    };
    size_t count = 4 + add_peers(all + 4, shape);
    race(all, count, RUNS);
    uint32_t expected = result_of(&all[3], shape);
    for (contender *each = all; each < all + count; each++) {
        if (result_of(each, shape) != expected) {
            check(hr_fail(HR_ERROR_EXECUTION, "%s gives another result", each->name));
        }
        printf("  %-30s %8.1f ns %7.1f x\n", each->name, each->time / NODES,
               each->time / all[0].time);
        each->destroy(each->state);
    }
    check(hr_buffer_release(cells));
}
