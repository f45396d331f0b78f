// A small graph, in each way that it can run: out = mix(mix(copy of in, left), right), where left
// and right are independent.
#include "suite.h"

enum { MOST_WORDS = 1000 };

typedef struct diamond {
    hr_graph *graph;
    hr_variable words, salt;
    hr_tensor in, out;
} diamond;

static diamond build_diamond(void) {
    diamond self = {.graph = new_graph()};
    hr_graph *graph = self.graph;
    OK(hr_graph_add_dimension(graph, "words", MOST_WORDS, &self.words));
    OK(hr_graph_add_scalar(graph, "salt", &self.salt));
    hr_extent bytes = hr_times(sizeof(uint32_t), self.words), items = hr_times(1, self.words);
    hr_tensor sides[2];
    OK(hr_graph_add_tensor(graph, HR_TENSOR_INPUT, "in", bytes, &self.in));
    OK(hr_graph_add_tensor(graph, HR_TENSOR_OUTPUT, "out", bytes, &self.out));
    hr_arg in = hr_arg_tensor(self.in), out = hr_arg_tensor(self.out);
    hr_arg salt = hr_arg_variable(self.salt);
    for (int i = 0; i < 2; i++) {
        OK(hr_graph_add_tensor(graph, HR_TENSOR_TEMP, i ? "right" : "left", bytes, &sides[i]));
        OK(hr_graph_add_fill(graph, hr_arg_tensor(sides[i]), (uint8_t)(i + 1)));
        OK(hr_graph_add_launch(graph, kernel("mix"), items,
                               HR_ARGS(hr_arg_tensor(sides[i]), in, salt)));
    }
    OK(hr_graph_add_copy(graph, out, in));
    for (int i = 0; i < 2; i++) {
        OK(hr_graph_add_launch(graph, kernel("mix"), items,
                               HR_ARGS(out, hr_arg_tensor(sides[i]), salt)));
    }
    return self;
}

static void run_on_host(mirror out, mirror in, size_t words, uint32_t salt) {
    uint32_t side_words[MOST_WORDS];
    mirror side = {.host = side_words, .words = words};
    out.words = words;
    memcpy(out.host, in.host, words * sizeof(uint32_t));
    for (int i = 0; i < 2; i++) {
        memset(side_words, i + 1, sizeof side_words);
        mix_on_host(side, in, salt);
        mix_on_host(out, side, salt);
    }
}

// The runs are all queued before any is checked, each with its own buffers and scalar.
static void check_runs(diamond self, int streams) {
    static const int64_t sizes[] = {MOST_WORDS, MOST_WORDS, MOST_WORDS, 7, 7, MOST_WORDS};
    hr_stream *stream = new_stream();
    mirror ins[COUNT_OF(sizes)], outs[COUNT_OF(sizes)];
    for (uint32_t i = 0; i < COUNT_OF(sizes); i++) {
        ins[i] = new_mirror(MOST_WORDS, i), outs[i] = new_mirror(MOST_WORDS, 100 + i);
    }
    for (uint32_t i = 0; i < COUNT_OF(sizes); i++) {
        OK(hr_graph_bind(self.graph, self.in, hr_whole(ins[i].buffer)));
        OK(hr_graph_bind(self.graph, self.out, hr_whole(outs[i].buffer)));
        OK(hr_graph_set(self.graph, self.words, hr_arg_int(sizes[i])));
        OK(hr_graph_set(self.graph, self.salt, hr_arg_uint(i)));
        OK(hr_graph_launch(self.graph, stream));
        run_on_host(outs[i], ins[i], (size_t)sizes[i], i);
    }
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        note("run %zu on %d streams", i, streams);
        EXPECT_MIRRORED(stream, outs[i]);
    }
}

static void check_with(hr_graph_dispatch dispatch, hr_graph_memory memory) {
    for (int streams = 1; streams <= 2; streams++) {
        diamond self = build_diamond();
        OK(hr_graph_set_option(self.graph, HR_GRAPH_DISPATCH, dispatch));
        OK(hr_graph_set_option(self.graph, HR_GRAPH_MEMORY, memory));
        OK(hr_graph_set_option(self.graph, HR_GRAPH_STREAMS, streams));
        check_runs(self, streams);
    }
}

CASE(with_dynamic_memory) { check_with(HR_DISPATCH_NODES, HR_MEMORY_DYNAMIC); }
CASE(with_planned_memory) { check_with(HR_DISPATCH_NODES, HR_MEMORY_PLANNED); }
CASE(in_launch_groups) { check_with(HR_DISPATCH_GROUPS, HR_MEMORY_PLANNED); }

// As one command if the device claims run_graphs, and otherwise from the core's own list.
CASE(replayed) { check_with(HR_DISPATCH_REPLAY, HR_MEMORY_PLANNED); }

CASE(captured_from_two_streams) {
    need_compiler();
    hr_stream *origin = new_stream(), *fork = new_stream();
    mirror y = new_mirror(MOST_WORDS, 1), x = new_mirror(MOST_WORDS, 2);
    mirror constant = new_mirror(MOST_WORDS, 3);
    hr_graph *graph = new_graph();
    OK(hr_capture_begin(origin, graph));
    OK(hr_stream_wait_stream(fork, origin));
    mix(fork, x, constant, 4);
    mix(origin, y, constant, 5);
    OK(hr_stream_wait_stream(origin, fork));
    mix(origin, y, x, 6);
    OK(hr_capture_end(origin));

    // The mirrors have had the first run already.
    OK(hr_graph_launch(graph, origin));
    for (int i = 0; i < 3; i++) {
        OK(hr_graph_launch(graph, origin));
        mix_on_host(x, constant, 4);
        mix_on_host(y, constant, 5);
        mix_on_host(y, x, 6);
    }
    EXPECT_MIRRORED(origin, y);
}
