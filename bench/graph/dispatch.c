// What a second stream and a second launch thread gain.
#include "bench.h"

#include <headrace/kernel.h>

#include <stdio.h>

enum { CHAIN_LENGTH = 50, BUSY_NANOSECONDS = 100000, GROUPED_NODES = 1000, RUNS = 4 };

HR_KERNEL(busy, HR_INOUT(uint64_t, state), HR_I64(rounds)) {
    uint64_t value = *state;
    for (int64_t i = 0; i < rounds; i++) value = (value ^ value >> 29) * 0x9e3779b97f4a7c15u + 1;
    *state = value;
}

// Fixed work rather than a wait on the clock, which a thread could finish without a CPU.
static int64_t rounds_for(double nanoseconds) {
    enum { TRIAL = 10000000 };
    static uint64_t state;
    double start = now();
    hr_entry_busy((hr_value[]){{.pointer = &state}, {.i64 = TRIAL}}, &(hr_tile){0, 1, 1, NULL});
    return (int64_t)(TRIAL * nanoseconds / (now() - start));
}

static hr_graph *build(int chains, int length, int64_t rounds, hr_graph_dispatch dispatch,
                       int streams) {
    hr_kernel_desc desc = HR_KERNEL_DESC(busy);
    hr_kernel *kernel;
    check(hr_kernel_create(NULL, &desc, &kernel));
    hr_graph *graph = new_graph(dispatch, streams);
    for (int chain = 0; chain < chains; chain++) {
        hr_tensor state;
        check(hr_graph_add_tensor(graph, HR_TENSOR_TEMP, "state", hr_fixed(8), &state));
        check(hr_graph_add_fill(graph, hr_arg_tensor(state), 1));
        for (int i = 0; i < length; i++) {
            check(hr_graph_add_launch(graph, kernel, hr_fixed(1),
                                      HR_ARGS(hr_arg_tensor(state), hr_arg_int(rounds))));
        }
    }
    hr_kernel_release(kernel);
    return graph;
}

static void compare(contender one, contender two) {
    contender both[] = {one, two};
    race(both, COUNT(both), RUNS);
    printf("  %-30s %8.2f ms on one, %.2f ms on two: %.2f x\n", one.name, both[0].time / 1e6,
           both[1].time / 1e6, both[0].time / both[1].time);
    one.destroy(one.state);
    two.destroy(two.state);
}

void bench_streams(void) {
    printf("Two chains of %d single-threaded 100 us kernels, by streams\n", CHAIN_LENGTH);
    int64_t rounds = rounds_for(BUSY_NANOSECONDS);
    const hr_graph_dispatch dispatches[] = {HR_DISPATCH_NODES, HR_DISPATCH_REPLAY};
    for (size_t i = 0; i < COUNT(dispatches); i++) {
        const char *name = dispatches[i] == HR_DISPATCH_NODES ? "node by node" : "replayed";
        compare(graph_contender(name, build(2, CHAIN_LENGTH, rounds, dispatches[i], 1)),
                graph_contender(name, build(2, CHAIN_LENGTH, rounds, dispatches[i], 2)));
    }
}

static void issue(void *graph) { check(hr_graph_launch(graph, NULL)); }

static void drain(void *graph) { check(hr_device_synchronize(hr_graph_device(graph), HR_FOREVER)); }

static contender grouped(hr_graph_dispatch dispatch, bool times_the_wait) {
    contender self = graph_contender(times_the_wait ? "until the work has ended" : "to issue",
                                     build(1, GROUPED_NODES, 1, dispatch, 1));
    if (!times_the_wait) {
        self.run = issue;
        self.settle = drain;
    }
    return self;
}

void bench_groups(void) {
    printf("%d kernels on a simulated device where a launch costs 5 us, by launch threads\n",
           GROUPED_NODES);
    check(hr_device_configure(NULL, "launch_cost", "5us"));
    check(hr_setting_set("launch_threads", "2"));
    compare(grouped(HR_DISPATCH_NODES, false), grouped(HR_DISPATCH_GROUPS, false));
    compare(grouped(HR_DISPATCH_NODES, true), grouped(HR_DISPATCH_GROUPS, true));
}
