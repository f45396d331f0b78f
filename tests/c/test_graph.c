// Graphs: what they compute, and what they refuse. test_graph_memory.c has what they allocate.
#include "graphs.h"

TEST(an_empty_graph_runs) {
    hr_graph *graph;
    assert_ok(hr_graph_create(NULL, NULL, &graph));
    assert_ptr_equal(hr_graph_device(graph), cpu());
    run(graph);
    hr_graph_release(graph);
}

TEST(nodes_mean_what_they_would_in_order) {
    hr_graph *graph = new_graph();
    hr_tensor x = add_tensor(graph, HR_TENSOR_INPUT, "x", KIB);
    hr_tensor t = add_tensor(graph, HR_TENSOR_TEMP, "t", KIB);
    hr_tensor y = add_tensor(graph, HR_TENSOR_OUTPUT, "y", KIB);
    hr_tensor z = add_tensor(graph, HR_TENSOR_OUTPUT, "z", KIB);
    assert_ok(add_step(graph, t, x, KIB));
    assert_ok(add_step(graph, t, t, KIB));
    assert_ok(hr_graph_add_copy(graph, hr_arg_tensor(y), hr_arg_tensor(t)));
    assert_ok(hr_graph_add_fill(graph, hr_arg_tensor(t), 0xff));
    assert_ok(hr_graph_add_copy(graph, hr_arg_tensor(z), hr_arg_tensor(t)));

    hr_buffer input = bind_new(graph, x, KIB);
    hr_buffer first = bind_new(graph, y, KIB), second = bind_new(graph, z, KIB);
    launch_over(NULL, KERNEL(set), input, 40);
    run(graph);
    assert_int_equal(value_in(first), 42);
    assert_int_equal(value_in(second), -1);
}

TEST(each_queued_run_keeps_its_own_bindings_and_numbers) {
    hr_graph *graph = new_graph();
    hr_variable step;
    assert_ok(hr_graph_add_scalar(graph, "step", &step));
    hr_tensor total = add_tensor(graph, HR_TENSOR_WEIGHT, "total", 4);
    hr_tensor y = add_tensor(graph, HR_TENSOR_OUTPUT, "y", 4);
    assert_ok(hr_graph_add_launch(graph, KERNEL(increase), hr_fixed(1),
                                  HR_ARGS(hr_arg_tensor(total), hr_arg_variable(step))));
    assert_ok(hr_graph_add_copy(graph, hr_arg_tensor(y), hr_arg_tensor(total)));
    bind_new(graph, total, 4);

    hr_buffer results = new_buffer(sizeof(int32_t[4]));
    gate *held = hold(NULL);
    for (size_t i = 0; i < 4; i++) {
        assert_ok(hr_graph_set(graph, step, hr_arg_uint(i + 1)));
        assert_ok(hr_graph_bind(graph, y, hr_slice(results, 4 * i, 4)));
        assert_ok(hr_graph_launch(graph, NULL));
    }
    gate_open(held);
    finish(NULL);
    const int32_t expected[] = {1, 3, 6, 10};
    assert_memory_equal(contents(results), expected, sizeof expected);
}

TEST(dimensions_scale_sizes_ranges_and_arguments) {
    hr_graph *graph = new_graph();
    hr_variable rows = add_dimension(graph, "rows", 10), columns = add_dimension(graph, "cols", 99);
    hr_tensor y;
    assert_ok(
        hr_graph_add_tensor(graph, HR_TENSOR_OUTPUT, "y", (hr_extent){4, {rows, columns}}, &y));
    assert_ok(hr_graph_add_launch(graph, KERNEL(set), (hr_extent){1, {rows, columns}},
                                  HR_ARGS(hr_arg_tensor(y), hr_arg_variable(rows))));
    assert_ok(hr_graph_set(graph, columns, hr_arg_int(99)));
    for (int count = 10; count >= 0; count -= 5) {
        hr_buffer result;
        assert_ok(hr_graph_set(graph, rows, hr_arg_int(count)));
        run(graph);
        assert_ok(hr_graph_take_output(graph, y, &result));
        assert_int_equal(info_of(result).size, 4 * 99 * count);
        if (count) assert_int_equal(value_in(result), count);
        assert_ok(hr_buffer_release(result));
    }
}

TEST(a_slice_is_relative_to_the_bound_span) {
    hr_graph *graph = new_graph();
    hr_tensor y = add_tensor(graph, HR_TENSOR_WEIGHT, "y", 4);
    hr_buffer buffer = new_buffer(8);
    assert_ok(hr_graph_add_fill(graph, hr_arg_tensor_slice(y, 0, 1), 1));
    assert_ok(hr_graph_add_fill(graph, hr_arg_tensor_slice(y, 2, HR_TO_END), 2));
    assert_ok(hr_graph_bind(graph, y, hr_slice(buffer, 2, HR_TO_END)));
    run(graph);
    const uint8_t expected[] = {0, 0, 1, 0, 2, 2, 0, 0};
    assert_memory_equal(contents(buffer), expected, sizeof expected);
}

TEST(a_graph_may_grow_between_runs) {
    hr_graph *graph = new_graph();
    hr_tensor t = add_tensor(graph, HR_TENSOR_TEMP, "t", 4);
    hr_tensor y = add_tensor(graph, HR_TENSOR_OUTPUT, "y", 4);
    hr_buffer result = bind_new(graph, y, 4);
    assert_ok(hr_graph_add_fill(graph, hr_arg_tensor(t), 0));
    for (int i = 1; i <= 3; i++) {
        assert_ok(add_step(graph, t, t, 4));
        assert_ok(hr_graph_add_copy(graph, hr_arg_tensor(y), hr_arg_tensor(t)));
        run(graph);
        assert_int_equal(value_in(result), i);
    }
}

TEST(a_failed_node_is_named) {
    hr_graph *graph = new_graph();
    assert_ok(hr_graph_add_launch(graph, KERNEL(require_positive), hr_fixed(1),
                                  HR_ARGS(hr_arg_buffer(new_buffer(4)))));
    assert_ok(hr_graph_launch(graph, NULL));
    assert_fails(hr_stream_synchronize(NULL, PATIENCE), HR_ERROR_EXECUTION, "require_positive");
    assert_ok(hr_stream_clear_error(NULL));
    assert_ok(hr_setting_set("launch_blocking", "1"));
    assert_fails(hr_graph_launch(graph, NULL), HR_ERROR_EXECUTION, "require_positive");
}

// ---- Refusals ----

static void write_slice(hr_graph *graph, hr_tensor tensor, size_t offset, size_t size) {
    assert_ok(hr_graph_add_fill(graph, hr_arg_tensor_slice(tensor, offset, size), 0));
}

static hr_status read_slice(hr_graph *graph, hr_tensor tensor, size_t offset, size_t size) {
    hr_arg slice = hr_arg_tensor_slice(tensor, offset, size);
    return add_node(graph, (hr_node_desc){.reads = &slice, .read_count = 1});
}

TEST(a_slice_is_read_only_if_some_byte_of_it_was_written) {
    hr_graph *graph = new_graph();
    hr_tensor t = add_tensor(graph, HR_TENSOR_TEMP, "t", 16);
    const size_t writes[][2] = {{10, 2}, {2, 1}, {6, 1}, {3, 1}, {5, 6}, {15, 1}};
    unsigned written = 0;
    for (size_t i = 0; i < COUNT(writes); i++) {
        write_slice(graph, t, writes[i][0], writes[i][1]);
        written |= ((1U << writes[i][1]) - 1) << writes[i][0];
        for (size_t from = 0; from < 15; from++) {
            if (written >> from & 3) {
                assert_ok(read_slice(graph, t, from, 2));
            } else {
                assert_fails(read_slice(graph, t, from, 2), HR_ERROR_INVALID, "a part of 't'");
            }
        }
    }
}

TEST(a_write_to_a_group_counts_only_for_the_members_that_it_can_cover) {
    hr_graph *graph = new_graph();
    hr_tensor group, members[] = {add_tensor(graph, HR_TENSOR_TEMP, "a", 16),
                                  add_tensor(graph, HR_TENSOR_TEMP, "b", 16),
                                  {0},
                                  add_tensor(graph, HR_TENSOR_TEMP, "d", 16)};
    hr_extent varying = hr_times(16, add_dimension(graph, "n", 4));
    assert_ok(hr_graph_add_tensor(graph, HR_TENSOR_TEMP, "c", varying, &members[2]));
    assert_ok(hr_graph_add_group(graph, "all", members, COUNT(members), 16, &group));
    write_slice(graph, group, 0, 16);
    assert_ok(read_slice(graph, members[0], 0, HR_TO_END));
    assert_ok(read_slice(graph, group, 8, 8));
    assert_fails(read_slice(graph, members[1], 0, HR_TO_END), HR_ERROR_INVALID, "'b'");
    assert_fails(read_slice(graph, group, 16, 8), HR_ERROR_INVALID, "'b'");
    write_slice(graph, group, 32, 16); // which is d when n is 0
    assert_ok(read_slice(graph, members[3], 0, HR_TO_END));
    assert_fails(read_slice(graph, group, 0, HR_TO_END), HR_ERROR_INVALID, "'b'");
}

TEST(a_refused_node_is_explained_and_leaves_no_trace) {
    hr_graph *graph = new_graph();
    hr_tensor x = add_tensor(graph, HR_TENSOR_INPUT, "pixels", 4);
    hr_tensor t = add_tensor(graph, HR_TENSOR_TEMP, "hidden", 4);
    hr_tensor y = add_tensor(graph, HR_TENSOR_OUTPUT, "logits", 4);
    assert_fails(add_step(graph, y, t, 4), HR_ERROR_INVALID, "hidden");
    assert_fails(add_step(graph, t, t, 4), HR_ERROR_INVALID, "hidden");
    assert_fails(add_step(graph, t, y, 4), HR_ERROR_INVALID, "logits");
    assert_fails(add_step(graph, x, x, 4), HR_ERROR_INVALID, "pixels");
    assert_fails(hr_graph_add_fill(graph, hr_arg_tensor(x), 0), HR_ERROR_INVALID, "pixels");
    assert_fails(hr_graph_add_fill(graph, hr_arg_tensor_slice(t, 2, 3), 0), HR_ERROR_INVALID,
                 "hidden");
    assert_fails(hr_graph_add_fill(graph, hr_arg_int(1), 0), HR_ERROR_SIGNATURE, "fill");
    hr_kernel *kernel = KERNEL(set);
    assert_fails(hr_graph_add_launch(graph, kernel, hr_fixed(1), HR_ARGS(hr_arg_tensor(t))),
                 HR_ERROR_SIGNATURE, "set");
    assert_fails(
        hr_graph_add_launch(graph, kernel, hr_fixed(1), HR_ARGS(hr_arg_tensor(t), hr_arg_float(1))),
        HR_ERROR_SIGNATURE, "value");
    assert_fails(hr_graph_add_launch(graph, kernel, hr_fixed(1),
                                     HR_ARGS(hr_arg_buffer(new_buffer(4)), hr_arg_tensor(x))),
                 HR_ERROR_SIGNATURE, "value");
    assert_fails(add_step(graph, y, t, 4), HR_ERROR_INVALID, "hidden"); // still unwritten

    assert_ok(add_step(graph, y, x, 4));
    bind_new(graph, x, 4);
    hr_buffer result = bind_new(graph, y, 4);
    run(graph);
    assert_int_equal(value_in(result), 1);
}

TEST(handles_that_the_graph_did_not_make_are_refused) {
    hr_graph *graph = new_graph();
    hr_buffer buffer = new_buffer(4);
    const uint32_t ids[] = {0, 1, UINT32_MAX};
    for (size_t i = 0; i < COUNT(ids); i++) {
        hr_tensor tensor = {ids[i]};
        hr_variable variable = {ids[i]};
        assert_fails(hr_graph_bind(graph, tensor, hr_whole(buffer)), HR_ERROR_INVALID, "tensor");
        assert_fails(hr_graph_add_fill(graph, hr_arg_tensor(tensor), 0), HR_ERROR_INVALID,
                     "tensor");
        assert_fails(hr_graph_take_output(graph, tensor, &buffer), HR_ERROR_INVALID, "tensor");
        assert_fails(hr_graph_set(graph, variable, hr_arg_int(1)), HR_ERROR_INVALID, "variable");
    }
}

TEST(an_impossible_extent_is_refused) {
    hr_graph *graph = new_graph();
    hr_variable scalar, huge = add_dimension(graph, "huge", INT64_C(1) << 40);
    assert_fails(hr_graph_add_dimension(graph, "width", -1, &scalar), HR_ERROR_INVALID, "width");
    assert_ok(hr_graph_add_scalar(graph, "rate", &scalar));
    const hr_extent extents[] = {hr_fixed(-1), hr_times(1, scalar), {1, {huge, huge}}};
    for (size_t i = 0; i < COUNT(extents); i++) {
        hr_tensor tensor;
        assert_fails(hr_graph_add_tensor(graph, HR_TENSOR_TEMP, "odd", extents[i], &tensor),
                     HR_ERROR_INVALID, "odd");
    }
}

TEST(a_dimension_takes_only_whole_numbers_in_its_range) {
    hr_graph *graph = new_graph();
    hr_variable length = add_dimension(graph, "length", 1024);
    assert_fails(hr_graph_set(graph, length, hr_arg_int(1025)), HR_ERROR_INVALID, "length", "1024",
                 "1025");
    const hr_arg others[] = {hr_arg_int(-1), hr_arg_uint(UINT64_MAX), hr_arg_float(1.5),
                             hr_arg_buffer(new_buffer(4))};
    for (size_t i = 0; i < COUNT(others); i++)
        assert_fails(hr_graph_set(graph, length, others[i]), HR_ERROR_INVALID, "length");
}

TEST(the_graphs_own_tensors_cannot_be_bound) {
    hr_graph *graph = new_graph();
    hr_span span = hr_whole(new_buffer(4));
    assert_fails(hr_graph_bind(graph, add_tensor(graph, HR_TENSOR_TEMP, "hidden", 4), span),
                 HR_ERROR_INVALID, "hidden");
    assert_fails(hr_graph_bind(graph, add_tensor(graph, HR_TENSOR_WORKSPACE, "scratch", 4), span),
                 HR_ERROR_INVALID, "scratch");
}

// The first node would count the run, were it queued.
TEST(a_run_that_is_not_ready_is_refused_by_name_before_anything_is_queued) {
    hr_graph *graph = new_graph();
    hr_buffer runs = new_buffer(4);
    assert_ok(hr_graph_add_launch(graph, KERNEL(increase), hr_fixed(1),
                                  HR_ARGS(hr_arg_buffer(runs), hr_arg_int(1))));
    hr_variable step, length = add_dimension(graph, "length", 100);
    hr_tensor x, y = add_tensor(graph, HR_TENSOR_OUTPUT, "logits", 400);
    assert_ok(hr_graph_add_scalar(graph, "rate", &step));
    assert_ok(hr_graph_add_tensor(graph, HR_TENSOR_INPUT, "pixels", hr_times(4, length), &x));
    assert_ok(hr_graph_set(graph, step, hr_arg_int(1)));
    bind_new(graph, x, 40);
    assert_fails(hr_graph_launch(graph, NULL), HR_ERROR_STATE, "length");
    assert_ok(hr_graph_set(graph, length, hr_arg_int(10)));
    assert_fails(hr_graph_launch(graph, NULL), HR_ERROR_STATE, "logits");

    assert_ok(
        hr_graph_add_launch(graph, KERNEL(add), hr_times(1, length),
                            HR_ARGS(hr_arg_tensor(y), hr_arg_tensor(x), hr_arg_variable(step))));
    assert_ok(hr_graph_set(graph, length, hr_arg_int(11)));
    assert_fails(hr_graph_launch(graph, NULL), HR_ERROR_INVALID, "pixels", "40", "44");
    assert_ok(hr_graph_bind(graph, x, hr_whole((hr_buffer){0})));
    assert_fails(hr_graph_launch(graph, NULL), HR_ERROR_STATE, "pixels");
    bind_new(graph, x, 44);
    assert_ok(hr_graph_set(graph, step, hr_arg_float(0.5)));
    assert_fails(hr_graph_launch(graph, NULL), HR_ERROR_SIGNATURE, "rate");
    assert_ok(hr_graph_set(graph, step, hr_arg_int(1)));
    run(graph);
    assert_int_equal(value_in(runs), 1);
}

TEST(a_slice_or_a_copy_that_stops_fitting_is_refused_before_anything_is_queued) {
    hr_graph *graph = new_graph();
    hr_variable length = add_dimension(graph, "length", 100);
    hr_buffer marker = new_buffer(8);
    hr_tensor t;
    assert_ok(hr_graph_add_tensor(graph, HR_TENSOR_TEMP, "hidden", hr_times(1, length), &t));
    assert_ok(hr_graph_add_fill(graph, hr_arg_buffer(marker), 0xff));
    assert_ok(hr_graph_add_fill(graph, hr_arg_tensor_slice(t, 2, 2), 1));
    assert_ok(hr_graph_add_copy(graph, hr_arg_buffer(new_buffer(8)), hr_arg_tensor(t)));
    const int lengths[] = {3, 9};
    for (size_t i = 0; i < COUNT(lengths); i++) {
        assert_ok(hr_graph_set(graph, length, hr_arg_int(lengths[i])));
        assert_fails(hr_graph_launch(graph, NULL), HR_ERROR_INVALID, "hidden");
    }
    finish(NULL);
    assert_int_equal(value_in(marker), 0);
}
