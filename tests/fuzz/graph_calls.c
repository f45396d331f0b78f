// The steps of a program that make and run graphs.
#include "program.h"

static modelled_graph *replace_graph(program *self) {
    modelled_graph *model = &self->graphs[choose(self, GRAPHS)];
    hr_graph_release(model->graph);
    *model = (modelled_graph){0};
    assert_ok(hr_graph_create(self->device, "fuzzed", &model->graph));
    return model;
}

static effect add_effect(program *self, modelled_graph *model) {
    effect work = model->effects[model->effect_count++] = choose_effect(self);
    work.target->may_be_kept = work.source->may_be_kept = true;
    return work;
}

// The work passes from stream to stream, which all join the capture. Some calls are refused there,
// and it may be abandoned.
void capture_graph(program *self) {
    modelled_graph *model = replace_graph(self);
    hr_stream *origin = self->streams[choose(self, STREAMS)], *stream = origin;
    assert_ok(hr_capture_begin(origin, model->graph));
    for (size_t count = choose(self, MOST_NODES); count > 0; count--) {
        hr_stream *next = self->streams[choose(self, STREAMS)];
        assert_ok(hr_stream_wait_stream(next, stream));
        queue_effect(self, stream = next, add_effect(self, model));
    }
    assert_ok(hr_stream_wait_stream(origin, stream));
    require(!accepts(hr_stream_synchronize(stream, 0)) &&
            !accepts(hr_graph_launch(model->graph, origin)));
    bool is_abandoned = choose(self, 8) == 7;
    assert_ok(is_abandoned ? hr_capture_abandon(origin) : hr_capture_end(origin));
    if (is_abandoned) model->effect_count = 0;
    for (size_t i = 0; i < STREAMS; i++) require(!hr_stream_is_capturing(self->streams[i]));
}

// The graph works out for itself which nodes follow which.
void build_graph(program *self) {
    modelled_graph *model = replace_graph(self);
    hr_graph *graph = model->graph;
    for (size_t count = choose(self, MOST_NODES); count > 0; count--) {
        effect work = add_effect(self, model);
        hr_arg target = hr_arg_span(work.target->window), source = hr_arg_span(work.source->window);
        if (work.kind == COPY_THROUGH_TEMP) {
            hr_tensor temp;
            char name[] = {(char)('a' + count), '\0'};
            assert_ok(hr_graph_add_tensor(graph, HR_TENSOR_TEMP, name, hr_fixed(WINDOW), &temp));
            require(!accepts(hr_graph_add_copy(graph, target, hr_arg_tensor(temp)))); // unwritten
            assert_ok(hr_graph_add_copy(graph, hr_arg_tensor(temp), source));
            source = hr_arg_tensor(temp);
        }
        if (work.kind >= COPY) assert_ok(hr_graph_add_copy(graph, target, source));
        if (work.kind == FILL) assert_ok(hr_graph_add_fill(graph, target, work.number));
        if (work.kind != INCREASE) continue;
        assert_ok(hr_graph_add_launch(graph, self->increase, hr_fixed(WINDOW),
                                      HR_ARGS(target, hr_arg_int(work.number))));
    }
}

void launch_graph(program *self) {
    modelled_graph *model = &self->graphs[choose(self, GRAPHS)];
    size_t stream = choose(self, STREAMS);
    if (!model->graph) return;
    for (size_t i = 0; i < model->effect_count; i++) {
        bring(self, model->effects[i].target, stream);
        bring(self, model->effects[i].source, stream);
        apply_effect(model->effects[i]);
    }
    assert_ok(hr_graph_launch(model->graph, self->streams[stream]));
}

// None of this may change a result.
void adjust_graph(program *self) {
    static const char *const skipped[] = {"",     "increase", ",", " a , increase ,",
                                          "incr", "copy,fill"};
    size_t index = choose(self, GRAPHS), action = choose(self, 7), value = choose(self, 6);
    hr_graph *graph = self->graphs[index].graph, *other = self->graphs[!index].graph;
    if (!graph) return;
    if (action <= HR_GRAPH_STREAMS)
        accepts(hr_graph_set_option(graph, (hr_graph_option)action, (int64_t)value));
    if (action == 6) assert_ok(hr_setting_set("capture_skip", skipped[value]));
    if (action == 3) assert_ok(hr_graph_trim(graph));
    if (action == 4) assert_ok(hr_graph_prepare(graph, self->streams[value % STREAMS]));
    if (action == 5 && other) accepts(hr_graph_share_block(graph, other));
}
