// The time for each node of a graph of tiny kernels, from launch until the wait returns.
#include "work.h"

#include <headrace/kernel.h>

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
    call *list = allocate(((size_t)shape.nodes + 1) * sizeof *list);
    for (int node = 0; node < shape.nodes; node++)
        list[node] = (call){do_work, work_of(shape, node)};
    return (contender){"a bare list of calls", FLOOR, list, run_calls, .destroy = free};
}

// ---- The race ----

static uint32_t result_of(const contender *self, lattice shape) {
    memset(shape.cells, 0, (size_t)(shape.nodes + shape.width) * sizeof(uint32_t));
    self->run(self->state);
    uint32_t sum = 0;
    for (int i = 0; i < shape.nodes + shape.width; i++) sum = 31 * sum + shape.cells[i];
    return sum;
}

static void enter_all(race *self, int width) {
    hr_buffer cells;
    hr_buffer_desc desc = {.struct_size = sizeof desc, .flags = HR_BUFFER_HOST_ORDERED};
    hr_buffer_info info = {.struct_size = sizeof info};
    check(hr_buffer_allocate_with(&desc, (size_t)(NODES + width) * sizeof(uint32_t), &cells));
    check(hr_buffer_get_info(cells, &info));
    lattice shape = {info.host_pointer, width, NODES};

    enter(self, floor_contender(shape));
    enter(self, replayer("Headrace", HEADRACE, build(shape, cells, HR_DISPATCH_REPLAY, 1)));
    enter(self, replayer("Headrace, allowed 4 streams", ASIDE,
                         build(shape, cells, HR_DISPATCH_REPLAY, 4)));
    enter(self,
          replayer("Headrace, node by node", ASIDE, build(shape, cells, HR_DISPATCH_NODES, 1)));
    enter_taskflow_lattice(self, shape);
    enter_tbb_lattice(self, shape);
    self->units = NODES;
    self->runs = RUNS;

    uint32_t expected = result_of(self->contenders, shape);
    for (const contender *each = self->contenders; each < self->contenders + self->count; each++) {
        if (result_of(each, shape) != expected) {
            check(hr_fail(HR_ERROR_EXECUTION, "%s gives another result", each->name));
        }
    }
    check(hr_buffer_release(cells)); // the graphs hold it
}

void race_chain(race *self) { enter_all(self, 1); }
void race_stencil(race *self) { enter_all(self, 8); }
