// Faults while graphs are built, planned, captured and run.
#include "programs.h"

static hr_graph *own_graph(void) {
    hr_graph *graph;
    STEP(hr_graph_create(tried, "tried", &graph));
    OWN(graph, hr_graph_release);
    return graph;
}

static hr_arg add_tensor(hr_graph *graph, hr_tensor_kind kind, hr_variable count) {
    hr_tensor tensor;
    STEP(hr_graph_add_tensor(graph, kind, "tensor", hr_times(sizeof(int32_t), count), &tensor));
    return hr_arg_tensor(tensor);
}

static hr_tensor tensor_of(hr_arg arg) { return (hr_tensor){arg.as.node.id}; }

// Two branches from one input, and a host node behind the first.
static void run_graph(hr_graph_memory memory, hr_graph_dispatch dispatch) {
    hr_stream *stream = own_stream(tried);
    hr_kernel *kernel = own_add();
    hr_buffer input = own_buffer(stream, BYTES), bound = own_buffer(stream, BYTES), taken;
    hr_graph *graph = own_graph();
    hr_variable count, step;
    STEP(hr_graph_add_dimension(graph, "count", WORDS, &count));
    STEP(hr_graph_add_scalar(graph, "step", &step));
    hr_arg x = add_tensor(graph, HR_TENSOR_INPUT, count), ends[2];
    for (size_t i = 0; i < COUNT(ends); i++) {
        hr_arg between = add_tensor(graph, HR_TENSOR_TEMP, count);
        ends[i] = add_tensor(graph, HR_TENSOR_OUTPUT, count);
        STEP(hr_graph_add_launch(graph, kernel, hr_times(1, count),
                                 HR_ARGS(between, x, hr_arg_variable(step))));
        STEP(hr_graph_add_copy(graph, ends[i], between));
    }
    hr_node_desc node = {.struct_size = sizeof node,
                         .function = idle_call,
                         .release = give_back,
                         .reads = ends,
                         .read_count = 2};
    give_back(node.user = lend());
    STEP(hr_graph_add_node(graph, &node));
    lend();

    STEP(hr_graph_set_option(graph, HR_GRAPH_MEMORY, memory));
    STEP(hr_graph_set_option(graph, HR_GRAPH_DISPATCH, dispatch));
    STEP(hr_graph_set_option(graph, HR_GRAPH_STREAMS, 2));
    STEP(hr_graph_bind(graph, tensor_of(x), hr_whole(input)));
    STEP(hr_graph_bind(graph, tensor_of(ends[0]), hr_whole(bound)));
    STEP(hr_graph_set(graph, count, hr_arg_int(WORDS)));
    STEP(hr_fill(stream, hr_whole(input), 0));
    for (int run = 1; run <= 2; run++) {
        STEP(hr_graph_set(graph, step, hr_arg_int(run)));
        STEP(hr_graph_launch(graph, stream));
    }
    hr_schedule *schedule;
    STEP(hr_schedule_create(graph, &schedule));
    hr_schedule_release(schedule);
    STEP(hr_graph_take_output(graph, tensor_of(ends[1]), &taken));
    own(object_of(taken), release_buffer);
    disown(graph);
    expect(stream, bound, 2);
    expect(stream, taken, 2);
}

static void dynamic(void) { run_graph(HR_MEMORY_DYNAMIC, HR_DISPATCH_NODES); }
static void planned(void) { run_graph(HR_MEMORY_PLANNED, HR_DISPATCH_NODES); }
static void replayed(void) { run_graph(HR_MEMORY_PLANNED, HR_DISPATCH_REPLAY); }
static void grouped(void) { run_graph(HR_MEMORY_PLANNED, HR_DISPATCH_GROUPS); }

SWEEP_EVERYWHERE(dynamic)
SWEEP_EVERYWHERE(planned)
SWEEP(replayed, cpu)
SWEEP_GPU(replayed)
SWEEP(grouped, cpu)
SWEEP(grouped, sim)
SWEEP_GPU(grouped)

static void abandon(void *origin) { (void)hr_capture_abandon(*(hr_stream **)origin); }

static void captured(void) {
    static hr_stream *stream;
    stream = own_stream(tried);
    hr_stream *side = own_stream(tried);
    hr_kernel *kernel = own_add();
    hr_buffer x = own_buffer(stream, BYTES), y = own_buffer(stream, BYTES),
              z = own_buffer(stream, BYTES);
    hr_graph *graph = own_graph();
    STEP(hr_fill(stream, hr_whole(x), 0));

    STEP(hr_capture_begin(stream, graph));
    own((void *)&stream, abandon);
    hr_buffer between = own_buffer(stream, BYTES);
    launch_add(stream, kernel, between, x, 1);
    STEP(hr_stream_wait_stream(side, stream));
    launch_add(side, kernel, y, between, 1);
    STEP(hr_copy(stream, hr_whole(z), hr_whole(between)));
    STEP(hr_stream_wait_stream(stream, side));
    STEP(hr_stream_launch_host(stream, idle_call, lend(), give_back));
    disown(object_of(between));
    LAST_CHANCE(hr_capture_end(stream));

    hr_variable step;
    hr_tensor output;
    STEP(hr_graph_expose_number(graph, (hr_graph_node){1}, "step", &step));
    STEP(hr_graph_expose_span(graph, hr_whole(z), "z", &output));
    STEP(hr_graph_launch(graph, stream));
    STEP(hr_graph_set(graph, step, hr_arg_int(5)));
    STEP(hr_graph_launch(graph, stream));
    expect(stream, y, 6);
    expect(stream, z, 5);
}
SWEEP_EVERYWHERE(captured)
