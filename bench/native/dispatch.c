// What a second stream and a second launch thread gain.
#include "work.h"

#include <headrace/kernel.h>

enum { CHAIN_LENGTH = 50, GROUPED_NODES = 1000, RUNS = 4 };

HR_KERNEL(busy, HR_INOUT(uint64_t, state), HR_I64(rounds)) {
    (void)state;
    keep_busy(rounds);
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

void race_streams(race *self) {
    int64_t rounds = rounds_for(MILLISECOND / 10);
    enter(self,
          replayer("Headrace", HEADRACE, build(2, CHAIN_LENGTH, rounds, HR_DISPATCH_REPLAY, 2)));
    enter(self, replayer("Headrace, node by node", ASIDE,
                         build(2, CHAIN_LENGTH, rounds, HR_DISPATCH_NODES, 2)));
    enter(self, replayer("Headrace, one stream", PEER,
                         build(2, CHAIN_LENGTH, rounds, HR_DISPATCH_REPLAY, 1)));
    self->units = 2 * CHAIN_LENGTH;
    self->runs = RUNS;
}

void race_groups(race *self) {
    check(hr_device_configure(NULL, "launch_cost", "5us"));
    check(hr_setting_set("launch_threads", "2"));
    enter(self, replayer("Headrace", HEADRACE, build(1, GROUPED_NODES, 1, HR_DISPATCH_GROUPS, 1)));
    enter(self,
          replayer("Headrace, one thread", PEER, build(1, GROUPED_NODES, 1, HR_DISPATCH_NODES, 1)));
    self->units = GROUPED_NODES;
    self->runs = RUNS;
}
