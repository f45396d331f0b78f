// What the core asks of a back end that has graphs of its own, seen by wrapping the cpu's.
#include "device/device.h"
#include "graphs.h"

static hr_backend wrapper;
static const hr_backend *real;

static struct {
    bool refuses_natives, refuses_changes, refuses_all;
    int created, destroyed, launched;
    uint32_t steps, changed, edges; // in all that were created, or launched
} driver;

static hr_status create(void *device, const hr_step *const *steps, uint32_t count, void **out) {
    for (uint32_t i = 0; i < count; i++) {
        bool is_native = steps[i]->command->kind == HR_COMMAND_NATIVE;
        if (driver.refuses_all || (is_native && driver.refuses_natives))
            return HR_ERROR_UNSUPPORTED;
        driver.edges += steps[i]->after_count;
    }
    driver.created++;
    driver.steps += count;
    return real->graph_create(device, steps, count, out);
}

static void destroy(void *graph) {
    driver.destroyed++;
    real->graph_destroy(graph);
}

static hr_status launch(void *queue, const hr_command *command) {
    if (driver.refuses_changes && command->as.graph.changed_count) return HR_ERROR_UNSUPPORTED;
    driver.launched++;
    driver.changed += command->as.graph.changed_count;
    return real->queue_graph(queue, command);
}

static hr_status double_it(const hr_native_call *call) {
    *(int32_t *)call->arguments[0].pointer *= 2;
    return HR_OK;
}

static hr_graph *new_wrapped_graph(void) {
    wrapper = *(real = cpu()->backend);
    wrapper.graph_create = create;
    wrapper.graph_destroy = destroy;
    cpu()->backend = &wrapper;
    cpu()->submit[HR_COMMAND_GRAPH] = launch;
    hr_graph *graph = new_graph();
    set_option(graph, HR_GRAPH_DISPATCH, HR_DISPATCH_REPLAY);
    return graph;
}

// Runs total = (total + 1 + step) * 2 + 1 + 1 for the steps 1, 1 and 2.
static void run_three_times(void) {
    hr_graph *graph = new_wrapped_graph();
    hr_buffer total = new_buffer(4);
    hr_variable step;
    assert_ok(hr_graph_add_scalar(graph, "step", &step));
    add_increase(graph, total, hr_arg_int(1));
    add_increase(graph, total, hr_arg_variable(step));
    hr_kernel_desc native = {.name = "Vendor", .signature = "inout y", .native = double_it};
    assert_ok(
        hr_graph_add_launch(graph, new_kernel(native), hr_fixed(1), HR_ARGS(hr_arg_buffer(total))));
    for (int i = 0; i < 2; i++) add_increase(graph, total, hr_arg_int(1));

    gate *held = hold(NULL);
    for (int i = 0; i < 3; i++) {
        assert_ok(hr_graph_set(graph, step, hr_arg_int(i < 2 ? 1 : 2)));
        assert_ok(hr_graph_launch(graph, NULL));
    }
    gate_open(held);
    finish(NULL);
    assert_int_equal(value_in(total), 44);
    assert_ok(hr_graph_trim(graph));
    assert_int_equal(driver.destroyed, driver.created);
}

TEST(a_run_is_one_command_that_names_only_what_changed) {
    run_three_times();
    assert_true(driver.created == 1 && driver.steps == 5);
    assert_true(driver.launched == 3 && driver.changed == 1);
}

TEST(a_kernel_on_the_skip_list_cuts_the_graph_in_two) {
    assert_ok(hr_setting_set("capture_skip", "increases, incr,, VENDOR "));
    run_three_times();
    assert_true(driver.created == 2 && driver.steps == 4 && driver.launched == 6);
}

TEST(native_calls_are_left_out_if_the_back_end_cannot_hold_them) {
    driver.refuses_natives = true;
    run_three_times();
    assert_true(driver.created == 2 && driver.steps == 4 && driver.launched == 6);
}

TEST(a_change_that_the_back_end_cannot_make_gets_a_new_graph) {
    driver.refuses_changes = true;
    run_three_times();
    assert_true(driver.created == 2 && driver.launched == 3);
}

TEST(the_core_queues_the_steps_of_a_graph_that_is_refused) {
    driver.refuses_all = true;
    run_three_times();
    assert_int_equal(driver.launched, 0);
}

TEST(order_through_a_node_with_no_work_becomes_one_edge) {
    hr_graph *graph = new_wrapped_graph();
    set_option(graph, HR_GRAPH_STREAMS, 3);
    hr_arg args[] = {hr_arg_buffer(new_buffer(4)), hr_arg_int(1)};
    for (uint32_t i = 1; i <= 3; i++) {
        assert_ok(add_node(graph, (hr_node_desc){.kernel = KERNEL(increase),
                                                 .items = hr_fixed(i % 2),
                                                 .args = args,
                                                 .arg_count = 2,
                                                 .stream = i}));
    }
    run(graph);
    assert_true(driver.steps == 2 && driver.edges == 1);
}
