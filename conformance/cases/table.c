// Tables of buffers.
#include "suite.h"

enum { MEMBERS = 3, WORDS = 1000 };

typedef struct table {
    hr_buffer buffer; // for the case to release
    mirror members[MEMBERS];
} table;

static table make_table(hr_stream *stream, uint32_t seed) {
    table made;
    hr_span spans[MEMBERS];
    for (uint32_t i = 0; i < MEMBERS; i++) {
        made.members[i] = new_mirror(WORDS, seed + i);
        spans[i] = hr_whole(made.members[i].buffer);
    }
    NEED_OR_REFUSED(HR_CAN_TAKE_TABLES,
                    hr_buffer_create_table(stream, spans, MEMBERS, &made.buffer));
    OK(hr_buffer_create_table(stream, spans, MEMBERS, &made.buffer));
    return made;
}

static void mix_tables_on_host(table y, table x, uint32_t salt) {
    for (int i = 0; i < MEMBERS; i++) mix_on_host(y.members[i], x.members[i], salt);
}

static hr_status mix_tables(hr_stream *stream, table y, table x, uint32_t salt) {
    mix_tables_on_host(y, x, salt);
    return hr_launch(stream, kernel("mix_tables"), (int64_t)MEMBERS * WORDS,
                     HR_ARGS(hr_arg_uint(salt), hr_arg_buffer(y.buffer), hr_arg_buffer(x.buffer),
                             hr_arg_int(WORDS)));
}

// A device's options may rule tables out.
static void make_and_try(hr_stream *stream, table *y, table *x) {
    *y = make_table(stream, 10), *x = make_table(stream, 20);
    hr_status status = mix_tables(stream, *y, *x, 1);
    if (status == HR_ERROR_UNSUPPORTED && strstr(hr_error_message(), "take_tables")) {
        OK(hr_buffer_release(y->buffer));
        OK(hr_buffer_release(x->buffer));
        skip("the device refuses them as it is configured");
    }
    OK(status);
}

static void expect_and_release(hr_stream *stream, table done) {
    OK(hr_buffer_release(done.buffer));
    for (int i = 0; i < MEMBERS; i++) EXPECT_MIRRORED(stream, done.members[i]);
}

CASE(work_on_a_member_is_ordered_with_work_on_its_table) {
    need_compiler();
    hr_stream *first = new_stream(), *second = new_stream();
    table y, x;
    make_and_try(first, &y, &x);
    (void)kernel("mix");
    hold(first);
    OK(mix_tables(first, y, x, 2));
    mix(second, x.members[2], y.members[1], 3);
    OK(mix_tables(first, x, y, 4));
    EXPECT_BLOCKED(second);
    let_go();
    expect_and_release(second, y);
    expect_and_release(second, x);
}

CASE(a_replay_follows_the_table_that_is_bound) {
    need_compiler();
    hr_stream *stream = new_stream();
    table y, x;
    make_and_try(stream, &y, &x);
    hr_graph *graph = new_graph();
    hr_tensor targets, sources;
    hr_extent size = hr_fixed(MEMBERS * sizeof(hr_address));
    OK(hr_graph_add_tensor(graph, HR_TENSOR_WEIGHT, "targets", size, &targets));
    OK(hr_graph_add_tensor(graph, HR_TENSOR_INPUT, "sources", size, &sources));
    OK(hr_graph_add_launch(graph, kernel("mix_tables"), hr_fixed((int64_t)MEMBERS * WORDS),
                           HR_ARGS(hr_arg_uint(5), hr_arg_tensor(targets), hr_arg_tensor(sources),
                                   hr_arg_int(WORDS))));
    OK(hr_graph_set_option(graph, HR_GRAPH_DISPATCH, HR_DISPATCH_REPLAY));
    for (int run = 0; run < 3; run++) {
        table to = run % 2 ? x : y, from = run % 2 ? y : x;
        OK(hr_graph_bind(graph, targets, hr_whole(to.buffer)));
        OK(hr_graph_bind(graph, sources, hr_whole(from.buffer)));
        OK(hr_graph_launch(graph, stream));
        mix_tables_on_host(to, from, 5);
    }
    expect_and_release(stream, y);
    expect_and_release(stream, x);
}
