// Recording streams into graphs.
#include "graphs.h"

static hr_graph *begin(hr_stream *stream) {
    hr_graph *graph = new_graph();
    assert_ok(hr_capture_begin(stream, graph));
    return graph;
}

static hr_buffer allocate(size_t size) {
    hr_buffer buffer;
    assert_ok(hr_buffer_allocate(NULL, size, &buffer));
    return buffer;
}

static void launch_step(hr_span y, hr_span x, int step) {
    assert_ok(hr_launch(NULL, KERNEL(add), (int64_t)x.size / 4,
                        HR_ARGS(hr_arg_span(y), hr_arg_span(x), hr_arg_int(step))));
}

// result = length, by way of that many buffers, each released after its one reader.
static void launch_chain(hr_buffer result, int length) {
    size_t size = info_of(result).size;
    hr_buffer x = allocate(size);
    assert_ok(hr_fill(NULL, hr_whole(x), 0));
    for (int i = 1; i <= length; i++) {
        hr_buffer y = i < length ? allocate(size) : result;
        launch_step(hr_whole(y), hr_slice(x, 0, size), 1);
        assert_ok(hr_buffer_release(x));
        x = y;
    }
}

TEST(captured_work_runs_only_when_the_graph_is_launched) {
    hr_buffer total = new_buffer(4), copy = new_buffer(4), constant = new_buffer(4);
    atomic_int calls = 0;
    int32_t number = 7;
    assert_ok(hr_setting_set("launch_blocking", "1"));
    hr_graph *graph = begin(NULL);
    assert_true(hr_stream_is_capturing(NULL));
    launch_over(NULL, KERNEL(increase), total, 2);
    assert_ok(hr_copy(NULL, hr_whole(copy), hr_whole(total)));
    assert_ok(hr_stream_launch_host(NULL, count_call, &calls, NULL));
    assert_ok(hr_copy_from_host(NULL, hr_whole(constant), &number, sizeof number));
    assert_int_equal(hr_graph_last_node(graph).id, 4);
    assert_ok(hr_capture_end(NULL));
    assert_false(hr_stream_is_capturing(NULL));
    assert_ok(hr_setting_set("launch_blocking", "0"));
    finish(NULL);
    assert_true(value_in(total) == 0 && calls == 0);

    number = 8;
    for (int i = 0; i < 3; i++) run(graph);
    assert_true(value_in(copy) == 6 && calls == 3 && value_in(constant) == 7);
    assert_true(stats_of(graph).captures == 1 && stats_of(graph).replays == 3);
}

// ---- Memory ----

TEST(a_graph_owns_its_temporaries) {
    hr_buffer result = new_buffer(KIB), later[4];
    hr_graph *graph = begin(NULL);
    launch_chain(result, 2);
    assert_ok(hr_capture_end(NULL));
    for (size_t i = 0; i < COUNT(later); i++) {
        launch_over(NULL, KERNEL(set), later[i] = allocate(KIB), 42);
    }
    run(graph);
    assert_int_equal(value_in(result), 2);
    for (size_t i = 0; i < COUNT(later); i++) {
        assert_int_equal(value_in(later[i]), 42);
        assert_ok(hr_buffer_release(later[i]));
    }
}

TEST(temporaries_are_given_back_during_the_capture_and_planned_after_it) {
    hr_buffer result = new_buffer(MIB);
    hr_graph *graph = begin(NULL);
    launch_chain(result, 50);
    assert_ok(hr_capture_end(NULL));
    assert_in_range(memory_stats().peak.allocated, 3 * MIB, 4 * MIB);
    assert_int_equal(allocated(), MIB);
    run(graph);
    assert_int_equal(allocated(), 3 * MIB);
    assert_int_equal(value_in(result), 50);
}

TEST(a_buffer_that_the_user_keeps_or_filled_beforehand_stays_where_it_is) {
    hr_buffer result = new_buffer(8), filled = allocate(8);
    launch_over(NULL, KERNEL(set), filled, 5);
    hr_graph *graph = begin(NULL);
    hr_buffer kept = allocate(8);
    launch_step(hr_slice(filled, 0, 4), hr_slice(result, 0, 4), 5);
    assert_ok(hr_copy(NULL, hr_whole(kept), hr_whole(filled)));
    assert_ok(hr_buffer_release(filled));
    assert_ok(hr_capture_end(NULL));
    assert_int_equal(summary_of(graph).planned_bytes, 0);
    run(graph);
    assert_int_equal(value_in(kept), 5);
    assert_ok(hr_buffer_release(kept));
}

static hr_status expect_42(void *address) {
    return *(int32_t *)address == 42 ? HR_OK : hr_fail(HR_ERROR_INVALID, "the buffer has moved");
}

TEST(a_temporary_that_a_host_function_may_touch_keeps_its_address) {
    hr_graph *graph = begin(NULL);
    hr_buffer t = allocate(4);
    launch_over(NULL, KERNEL(set), t, 42);
    assert_ok(hr_stream_launch_host(NULL, expect_42, contents(t), NULL));
    assert_ok(hr_buffer_release(t));
    assert_ok(hr_capture_end(NULL));
    run(graph);
}

static hr_status write_42(void *address) {
    *(int32_t *)address = 42;
    return HR_OK;
}

// A host function writes a buffer that no node names.
static hr_graph *capture_scribble(unsigned flags) {
    hr_graph *graph;
    hr_buffer t;
    hr_buffer_desc desc = {.struct_size = sizeof desc, .flags = flags};
    assert_ok(hr_graph_create(cpu(), NULL, &graph));
    assert_ok(hr_capture_begin(NULL, graph));
    assert_ok(hr_buffer_release(allocate(MIB)));
    assert_ok(hr_buffer_allocate_with(&desc, KIB, &t));
    assert_ok(hr_stream_launch_host(NULL, write_42, contents(t), NULL));
    assert_ok(hr_buffer_release(t));
    assert_ok(hr_capture_end(NULL));
    return graph;
}

TEST(a_buffer_that_only_a_host_function_uses_outlives_the_graph_and_its_runs) {
    for (int i = 0; i < 4; i++) {
        hr_graph *graph = capture_scribble(i & 1 ? HR_BUFFER_HOST_ORDERED : 0);
        assert_int_equal(allocated(), KIB);
        if (i & 2) set_option(graph, HR_GRAPH_DISPATCH, HR_DISPATCH_NODES);
        gate *held = hold(NULL);
        assert_ok(hr_graph_launch(graph, NULL));
        hr_graph_release(graph);
        hr_buffer later;
        hr_buffer_desc desc = {.struct_size = sizeof desc, .flags = HR_BUFFER_HOST_ORDERED};
        assert_ok(hr_buffer_allocate_with(&desc, 2 * MIB / 3, &later));
        memset(contents(later), 0, 2 * MIB / 3);
        assert_int_equal(memory_stats().current.pending, KIB);
        gate_open(held);
        finish(NULL);
        assert_int_equal(value_in(later), 0);
        assert_ok(hr_buffer_release(later));
    }
}

TEST(a_capture_keeps_what_the_host_functions_of_a_graph_launched_into_it_use) {
    hr_graph *inner = capture_scribble(0), *outer = begin(NULL);
    assert_ok(hr_graph_launch(inner, NULL));
    assert_ok(hr_capture_end(NULL));
    hr_graph_release(inner);
    assert_int_equal(allocated(), KIB);
    run(outer);
}

TEST(a_buffer_may_be_named_after_a_host_function_has_written_it) {
    hr_buffer result = new_buffer(8);
    hr_graph *graph = begin(NULL);
    hr_buffer t = allocate(8);
    assert_ok(hr_stream_launch_host(NULL, write_42, contents(t), NULL));
    assert_ok(hr_fill(NULL, hr_slice(t, 4, 4), 0xff));
    assert_ok(hr_copy(NULL, hr_whole(result), hr_whole(t)));
    assert_ok(hr_buffer_release(t));
    assert_ok(hr_capture_end(NULL));
    run(graph);
    assert_memory_equal(contents(result), ((int32_t[]){42, -1}), 8);
}

TEST(a_buffer_that_no_node_names_is_kept_only_if_it_was_given_to_a_stream) {
    begin(NULL);
    hr_buffer recorded = allocate(KIB), unused = allocate(MIB);
    assert_ok(hr_buffer_record_stream(recorded, NULL));
    assert_ok(hr_buffer_release(recorded));
    assert_ok(hr_capture_end(NULL));
    assert_ok(hr_buffer_release(unused));
    assert_int_equal(allocated(), KIB);
}

HR_KERNEL(expect_address, HR_OUT(int32_t, y), HR_U64(address)) {
    if ((uintptr_t)y != address) HR_FAIL("the buffer has moved");
}

TEST(contiguous_and_aligned_buffers_keep_their_places) {
    hr_graph *graph = begin(NULL);
    hr_buffer buffers[3];
    hr_buffer_desc desc = {.struct_size = sizeof desc};
    assert_ok(hr_buffer_allocate_contiguous(&desc, (size_t[]){KIB, 4 * KIB}, 2, buffers));
    desc.alignment = 4 * KIB;
    assert_ok(hr_buffer_allocate_with(&desc, KIB, &buffers[2]));
    for (size_t i = 0; i < COUNT(buffers); i++) {
        hr_arg address = hr_arg_uint(info_of(buffers[i]).address);
        assert_ok(hr_launch(NULL, KERNEL(expect_address), 1,
                            HR_ARGS(hr_arg_buffer(buffers[i]), address)));
        assert_ok(hr_buffer_release(buffers[i]));
    }
    assert_ok(hr_capture_end(NULL));
    run(graph);
}

TEST(scratch_that_is_first_used_in_place_becomes_a_temporary) {
    hr_graph *graph = begin(NULL);
    for (int i = 0; i < 20; i++) {
        hr_buffer scratch = allocate(MIB);
        launch_over(NULL, KERNEL(increase), scratch, 0);
        assert_ok(hr_buffer_release(scratch));
    }
    assert_ok(hr_capture_end(NULL));
    assert_int_equal(allocated(), 0);
    run(graph);
    assert_int_equal(allocated(), MIB);
}

TEST(a_buffer_of_a_second_pool_stays_in_it) {
    hr_buffer_desc desc = {.struct_size = sizeof desc};
    hr_buffer buffers[2];
    assert_ok(hr_pool_create(cpu(), NULL, &desc.pool));
    assert_ok(hr_pool_set_option(desc.pool, HR_POOL_LIMIT, 4 * MIB));
    hr_graph *graph = begin(NULL);
    assert_ok(hr_buffer_allocate_with(&desc, KIB, &buffers[0]));
    buffers[1] = allocate(8 * MIB);
    for (size_t i = 0; i < COUNT(buffers); i++) {
        assert_ok(hr_fill(NULL, hr_whole(buffers[i]), 0));
        assert_ok(hr_buffer_release(buffers[i]));
    }
    assert_ok(hr_capture_end(NULL));
    hr_pool_release(desc.pool);
    run(graph);
    assert_int_equal(summary_of(graph).planned_bytes, KIB);
}

TEST(a_capture_takes_its_block_from_the_pool_of_its_temporaries_and_survives_its_pause) {
    hr_pool *pool, *usual;
    assert_ok(hr_default_pool(cpu(), &usual));
    assert_ok(hr_pool_create(cpu(), NULL, &pool));
    hr_buffer result = new_buffer(KIB);
    assert_ok(hr_set_current_pool(pool));
    hr_graph *graph = begin(NULL);
    launch_chain(result, 3);
    assert_ok(hr_capture_end(NULL));
    assert_ok(hr_set_current_pool(usual));
    run(graph);
    assert_ok(hr_pool_pause(pool, false));
    assert_fails(hr_graph_launch(graph, NULL), HR_ERROR_STATE, "paused");
    assert_ok(hr_pool_resume(pool));
    hr_pool_release(pool);
    memset(contents(result), 0, KIB);
    run(graph);
    assert_int_equal(value_in(result), 3);
    assert_int_equal(stats_of(graph).captures, 1);
}

// ---- Forks and joins ----

TEST(a_fork_runs_beside_its_origin_and_the_join_follows_both) {
    hr_stream *side = new_stream();
    hr_event *fork = new_event(HR_EVENT_TIMING), *join = new_event(0);
    gate *gates[] = {new_gate(), new_gate()};
    hr_buffer after = new_buffer(4);
    hr_graph *graph = begin(NULL);
    assert_ok(hr_event_record(fork, NULL));
    assert_ok(hr_stream_wait_event(side, fork));
    assert_true(hr_stream_is_capturing(side));
    for (int i = 0; i < 2; i++) {
        assert_ok(hr_stream_launch_host(i ? side : NULL, pass_gate, gates[i], NULL));
    }
    assert_ok(hr_event_record(join, side));
    assert_ok(hr_stream_wait_event(NULL, join));
    launch_over(NULL, KERNEL(set), after, 1);
    assert_fails(hr_capture_end(side), HR_ERROR_STATE, "began");
    assert_ok(hr_capture_end(NULL));
    assert_false(hr_stream_is_capturing(side));
    assert_true(summary_of(graph).stream_count == 2 && summary_of(graph).wait_count == 1);

    assert_ok(hr_graph_launch(graph, NULL));
    for (int i = 0; i < 2; i++) gate_await(gates[i], 1);
    gate_open(gates[0]);
    assert_times_out(hr_stream_synchronize(NULL, MOMENT));
    assert_int_equal(value_in(after), 0);
    gate_open(gates[1]);
    finish(NULL);
    assert_int_equal(value_in(after), 1);
    assert_fails(hr_stream_wait_event(side, fork), HR_ERROR_STATE, "ended");
}

TEST(outside_work_that_was_waited_for_precedes_the_run) {
    hr_stream *outside = new_stream(), *other = new_stream();
    gate *held = hold(outside);
    hr_graph *graph = begin(NULL);
    assert_ok(hr_stream_wait_stream(NULL, outside));
    assert_ok(hr_capture_end(NULL));
    assert_ok(hr_graph_launch(graph, other));
    assert_times_out(hr_stream_synchronize(other, MOMENT));
    gate_open(held);
    finish(other);
}

TEST(a_run_follows_what_each_stream_had_before_it_took_part) {
    for (int i = 0; i < 2; i++) {
        hr_stream *streams[] = {new_stream(), new_stream()}, *other = new_stream();
        hr_buffer x = new_buffer(4), y = new_buffer(4);
        gate *held = hold(streams[i]);
        launch_over(streams[i], KERNEL(set), x, 9);
        hr_graph *graph = begin(streams[0]);
        assert_ok(hr_stream_wait_stream(streams[1], streams[0]));
        assert_ok(hr_copy(streams[1], hr_whole(y), hr_whole(x)));
        assert_ok(hr_stream_wait_stream(streams[0], streams[1]));
        assert_ok(hr_capture_end(streams[0]));
        assert_ok(hr_graph_launch(graph, other));
        assert_times_out(hr_stream_synchronize(other, MOMENT));
        gate_open(held);
        finish(other);
        assert_int_equal(value_in(y), 9);
    }
}

// ---- Failures ----

TEST(a_failure_of_outside_work_fails_the_first_run_and_can_be_cleared) {
    for (int has_ended = 0; has_ended < 2; has_ended++) {
        hr_stream *outside = new_stream();
        hr_buffer total = new_buffer(4);
        gate *held = hold(outside);
        assert_ok(hr_stream_launch_host(outside, expect_42, contents(total), NULL));
        hr_graph *graph = begin(NULL);
        assert_ok(hr_stream_wait_stream(NULL, outside));
        launch_over(NULL, KERNEL(increase), total, 1);
        assert_ok(hr_capture_end(NULL));
        if (has_ended) {
            gate_open(held);
            assert_fails(hr_stream_synchronize(outside, PATIENCE), HR_ERROR_EXECUTION, "moved");
        }
        assert_ok(hr_graph_launch(graph, NULL));
        gate_open(held);
        assert_fails(hr_stream_synchronize(NULL, PATIENCE), HR_ERROR_EXECUTION, "moved");
        assert_ok(hr_stream_clear_error(outside));
        assert_ok(hr_stream_clear_error(NULL));
        run(graph);
        assert_int_equal(value_in(total), 1);
    }
}

TEST(a_capture_that_fails_midway_is_all_undone) {
    hr_stream *side = new_stream();
    hr_buffer result = new_buffer(KIB);
    hr_graph *graph = new_graph();
    atomic_int releases = 0;
    hr_stream *origin;
    assert_ok(hr_current_stream(NULL, &origin));
    for (int attempt = 1; attempt <= 2; attempt++) {
        assert_ok(hr_capture_begin(NULL, graph));
        launch_chain(result, 3);
        assert_ok(hr_stream_wait_stream(side, origin));
        assert_ok(hr_stream_launch_host(side, count_call, &releases, count_release));
        if (attempt == 1) assert_ok(hr_capture_abandon(NULL));
        if (attempt == 2) assert_fails(hr_capture_end(NULL), HR_ERROR_STATE, "never waited for");
        assert_true(allocated() == KIB && releases == attempt);
        assert_int_equal(hr_graph_last_node(graph).id, 0);
        finish(side);
        assert_fails(hr_capture_end(NULL), HR_ERROR_STATE, "not being captured");
    }
    assert_ok(hr_capture_begin(NULL, graph));
    launch_chain(result, 4);
    assert_ok(hr_capture_end(NULL));
    run(graph);
    assert_int_equal(value_in(result), 4);
}

TEST(what_needs_work_to_have_run_is_refused_and_the_capture_goes_on) {
    hr_event *event = new_event(HR_EVENT_TIMING);
    hr_buffer total = new_buffer(4);
    hr_graph *graph = begin(NULL);
    bool done;
    double time;
    launch_over(NULL, KERNEL(increase), total, 1);
    assert_ok(hr_event_record(event, NULL));
    assert_fails(hr_stream_synchronize(NULL, PATIENCE), HR_ERROR_STATE, "captured");
    assert_fails(hr_stream_query(NULL, &done), HR_ERROR_STATE, "captured");
    assert_fails(hr_stream_clear_error(NULL), HR_ERROR_STATE, "captured");
    assert_fails(hr_copy_to_host(NULL, &time, hr_whole(total), 4, 0), HR_ERROR_STATE, "captured");
    assert_fails(hr_event_synchronize(event, PATIENCE), HR_ERROR_STATE, "capture");
    assert_fails(hr_event_query(event, &done), HR_ERROR_STATE, "capture");
    assert_fails(hr_event_elapsed(event, event, &time), HR_ERROR_STATE, "capture");
    assert_fails(hr_graph_launch(graph, NULL), HR_ERROR_STATE, "being captured");
    assert_fails(hr_capture_begin(NULL, new_graph()), HR_ERROR_STATE, "being captured");
    assert_fails(hr_capture_begin(new_stream(), graph), HR_ERROR_STATE, "being captured");
    assert_ok(hr_capture_end(NULL));
    assert_fails(hr_capture_begin(NULL, graph), HR_ERROR_STATE, "empty");
    assert_int_equal(hr_graph_last_node(graph).id, 1);
    run(graph);
    assert_int_equal(value_in(total), 1);
}

TEST(captures_and_devices_do_not_mix) {
    hr_device *sim;
    hr_buffer far;
    hr_stream *first = new_stream(), *second = new_stream(), *foreign;
    assert_ok(hr_device_find("sim", &sim));
    assert_ok(hr_default_stream(sim, &foreign));
    assert_ok(hr_buffer_allocate(foreign, 4, &far));
    hr_graph *graph = begin(first);
    begin(second);
    assert_fails(hr_stream_wait_stream(first, second), HR_ERROR_STATE, "another");
    assert_fails(hr_stream_wait_stream(foreign, first), HR_ERROR_STATE, "sim:0");
    assert_fails(hr_copy(first, hr_whole(new_buffer(4)), hr_whole(far)), HR_ERROR_STATE,
                 "captured");
    assert_ok(hr_capture_end(first));
    assert_ok(hr_capture_end(second));
    assert_int_equal(hr_graph_last_node(graph).id, 0);
    assert_ok(hr_buffer_release(far));
}

TEST(any_graph_may_be_released_during_a_capture) {
    hr_graph *old, *unwanted;
    hr_buffer result = new_buffer(KIB);
    hr_stream *other = new_stream();
    assert_ok(hr_graph_create(cpu(), NULL, &old));
    assert_ok(hr_graph_create(cpu(), NULL, &unwanted));
    assert_ok(hr_capture_begin(NULL, old));
    launch_chain(result, 2);
    assert_ok(hr_capture_end(NULL));
    gate *held = hold(NULL);
    assert_ok(hr_graph_launch(old, NULL));

    hr_graph *graph = begin(NULL);
    assert_ok(hr_capture_begin(other, unwanted));
    hr_graph_release(old);
    hr_graph_release(unwanted);
    launch_chain(result, 5);
    launch_over(other, KERNEL(set), result, -1);
    assert_ok(hr_capture_end(other));
    assert_ok(hr_capture_end(NULL));
    gate_open(held);
    finish(NULL);
    assert_int_equal(value_in(result), 2);
    run(graph);
    assert_int_equal(value_in(result), 5);
}

// ---- Rebinding ----

TEST(inputs_outputs_and_numbers_change_without_a_new_capture) {
    hr_buffer ends = allocate(16), inputs[] = {new_buffer(4), new_buffer(4)};
    hr_buffer middle = new_buffer(4), results = new_buffer(8);
    hr_graph *graph = begin(NULL);
    launch_step(hr_whole(middle), hr_slice(ends, 4, 4), 3);
    launch_step(hr_slice(ends, 8, 4), hr_slice(middle, 0, 4), 3);
    assert_ok(hr_capture_end(NULL));

    hr_tensor x, y;
    hr_variable step;
    assert_fails(hr_graph_expose_span(graph, hr_slice(ends, 0, 6), "x", &x), HR_ERROR_INVALID,
                 "node 1");
    assert_fails(hr_graph_expose_span(graph, hr_whole(results), "x", &x), HR_ERROR_NOT_FOUND,
                 "no node");
    assert_ok(hr_graph_expose_span(graph, hr_slice(ends, 4, 4), "x", &x));
    assert_ok(hr_graph_expose_span(graph, hr_slice(ends, 8, 4), "y", &y));
    assert_ok(hr_graph_expose_number(graph, (hr_graph_node){0}, "step", &step));
    assert_ok(hr_buffer_release(ends));

    gate *held = hold(NULL);
    for (int i = 0; i < 2; i++) {
        *(int32_t *)contents(inputs[i]) = 100 * (i + 1);
        assert_ok(hr_graph_bind(graph, x, hr_whole(inputs[i])));
        assert_ok(hr_graph_bind(graph, y, hr_slice(results, 4 * i, 4)));
        assert_ok(hr_graph_launch(graph, NULL));
        assert_ok(hr_graph_set(graph, step, hr_arg_int(10)));
    }
    gate_open(held);
    finish(NULL);
    assert_memory_equal(contents(results), ((int32_t[]){106, 220}), 8);
    assert_int_equal(stats_of(graph).captures, 1);
    assert_int_equal(allocated(), 4 * HR_BUFFER_ALIGNMENT);
}

TEST(numbers_that_differ_are_exposed_node_by_node) {
    hr_buffer total = new_buffer(4);
    hr_graph *graph = begin(NULL);
    for (int i = 1; i <= 2; i++) launch_over(NULL, KERNEL(increase), total, i);
    assert_ok(hr_capture_end(NULL));
    hr_variable step;
    hr_graph_node all = {0}, second = {2};
    assert_fails(hr_graph_expose_number(graph, all, "step", &step), HR_ERROR_INVALID, "different");
    assert_fails(hr_graph_expose_number(graph, second, "y", &step), HR_ERROR_NOT_FOUND, "'y'");
    assert_ok(hr_graph_expose_number(graph, second, "step", &step));
    assert_ok(hr_graph_set(graph, step, hr_arg_int(40)));
    run(graph);
    assert_int_equal(value_in(total), 41);
}
