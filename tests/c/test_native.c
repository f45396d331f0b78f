// Native calls, which on the CPU do their work in stream order.
#include "kernels.h"

typedef struct library {
    int calls;
    int64_t items;
} library;

static hr_status scale(const hr_native_call *call) {
    library *self = call->user;
    self->calls++;
    self->items = call->items;
    assert_null(call->stream);
    int32_t *y = call->arguments[0].pointer, factor = call->arguments[1].i32;
    if (factor == 0) return hr_fail(HR_ERROR_INVALID, "the factor is %d", factor);
    for (int64_t i = 0; i < call->items; i++) y[i] *= factor;
    return HR_OK;
}

static hr_kernel *new_scale(library *self) {
    return new_kernel((hr_kernel_desc){
        .name = "scale", .signature = "inout y, i32 factor", .native = scale, .user = self});
}

TEST(it_is_called_once_in_stream_order_with_the_whole_range) {
    library self = {0};
    hr_buffer y = new_buffer(4 * MIB);
    gate *held = hold(NULL);
    launch_over(NULL, KERNEL(set), y, 2);
    launch_over(NULL, new_scale(&self), y, 10);
    launch_over(NULL, KERNEL(increase), y, 1);
    assert_int_equal(self.calls, 0);
    gate_open(held);
    finish(NULL);
    assert_int_equal(value_in(y), 21);
    assert_int_equal(self.calls, 1);
    assert_int_equal(self.items, MIB);
}

TEST(it_runs_even_with_no_items) {
    library self = {0};
    launch_over(NULL, new_scale(&self), new_buffer(0), 10);
    finish(NULL);
    assert_int_equal(self.calls, 1);
    assert_int_equal(self.items, 0);
}

TEST(its_arguments_are_checked_and_its_buffers_tracked) {
    library self = {0};
    hr_kernel *kernel = new_scale(&self);
    hr_buffer y = new_buffer(4);
    assert_fails(hr_launch(NULL, kernel, 1, HR_ARGS(hr_arg_buffer(y))), HR_ERROR_SIGNATURE,
                 "scale");
    gate *held = hold(NULL);
    launch_over(NULL, kernel, y, 10);
    assert_times_out(hr_buffer_synchronize(y, MOMENT));
    gate_open(held);
    assert_ok(hr_buffer_synchronize(y, PATIENCE));
    assert_int_equal(self.calls, 1);
}

TEST(its_failure_poisons_the_stream_and_later_calls_are_skipped) {
    library self = {0};
    hr_kernel *kernel = new_scale(&self);
    hr_buffer y = new_buffer(4);
    launch_over(NULL, kernel, y, 0);
    launch_over(NULL, kernel, y, 10);
    assert_fails(hr_stream_synchronize(NULL, PATIENCE), HR_ERROR_EXECUTION, "scale",
                 "the factor is 0");
    assert_int_equal(self.calls, 1);
}

TEST(it_can_be_a_node_of_a_graph) {
    library self = {0};
    hr_graph *graph = new_graph();
    hr_buffer y = new_buffer(40);
    assert_ok(hr_graph_add_launch(graph, new_scale(&self), hr_fixed(10),
                                  HR_ARGS(hr_arg_buffer(y), hr_arg_int(3))));
    launch_over(NULL, KERNEL(set), y, 1);
    for (int i = 0; i < 2; i++) assert_ok(hr_graph_launch(graph, NULL));
    finish(NULL);
    assert_int_equal(value_in(y), 9);
}
