// Work that fails.
#include "suite.h"

#include <sched.h>

static void give_up(hr_stream *stream) {
    OK(hr_launch(stream, kernel("give_up"), 1, HR_ARGS(hr_arg_int(1))));
}

// Queues a host function on a stream that will have failed, which is skipped and yet released.
static void expect_poisoned(hr_stream *stream, const char *cause) {
    atomic_int *counter = new_bytes(sizeof *counter);
    OK(hr_stream_launch_host(stream, count_call, counter, count_release));
    EXPECT_ERROR(hr_stream_synchronize(stream, HR_FOREVER), HR_ERROR_EXECUTION, cause);
    EXPECT_EQUAL(*counter, 1);
    OK(hr_stream_clear_error(stream));
}

CASE(a_host_function_poisons_its_stream_and_waiters) {
    hr_stream *stream = new_stream(), *waiter = new_stream(), *bystander = new_stream();
    mirror y = new_mirror(1000, 1);
    hold(stream);
    OK(hr_stream_launch_host(stream, refuse, "the first cause", NULL));
    OK(hr_stream_launch_host(stream, refuse, "a later cause", NULL));
    OK(hr_stream_wait_stream(waiter, stream));
    let_go();
    iota(bystander, y, 2);
    EXPECT_MIRRORED(bystander, y);
    expect_poisoned(waiter, "the first cause");
    expect_poisoned(stream, "the first cause");
    iota(stream, y, 3);
    EXPECT_MIRRORED(stream, y);
}

CASE(a_poisoned_stream_still_waits) {
    hr_stream *stream = new_stream(), *held = new_stream();
    OK(hr_stream_launch_host(stream, refuse, "a cause", NULL));
    EXPECT_ERROR(hr_stream_synchronize(stream, HR_FOREVER), HR_ERROR_EXECUTION, "a cause");
    hold(held);
    OK(hr_stream_wait_stream(stream, held));
    EXPECT_BLOCKED(stream);
    let_go();
    expect_poisoned(stream, "a cause");
}

CASE(skip_work) {
    need(HR_CAN_SKIP_WORK);
    hr_stream *stream = new_stream();
    mirror y = new_mirror(1000, 1), x = new_mirror(1000, 2);
    mix(stream, y, x, 3);
    give_up(stream);
    OK(hr_launch(stream, kernel("iota"), 1000, HR_ARGS(hr_arg_buffer(y.buffer), hr_arg_uint(4))));
    OK(hr_copy(stream, hr_whole(y.buffer), hr_whole(x.buffer)));
    OK(hr_fill(stream, hr_whole(y.buffer), 5));
    EXPECT_ERROR(hr_stream_synchronize(stream, HR_FOREVER), HR_ERROR_EXECUTION, "give_up");
    expect_poisoned(stream, "told to give up");
    EXPECT_MIRRORED(stream, y);
}

static hr_status do_nothing(void *unused) {
    (void)unused;
    return HR_OK;
}

// Without skip_work, a failing kernel either goes unnoticed or loses the device.
CASE(a_lost_device_leaves_nothing_hanging) {
    if (can(HR_CAN_SKIP_WORK)) skip("with skip_work, a failing kernel does not lose the device");
    hr_stream *stream = new_stream(), *waiter = new_stream();
    atomic_int *releases = new_bytes(sizeof *releases);
    kernel("give_up");
    hold(stream);
    give_up(stream);
    OK(hr_stream_launch_host(stream, do_nothing, releases, count_release));
    OK(hr_stream_wait_stream(waiter, stream));
    let_go();
    hr_status status = hr_stream_synchronize(stream, HR_FOREVER);
    if (status == HR_OK) skip("the device cannot tell that a kernel failed");
    EXPECT_ERROR(status, HR_ERROR_DEVICE_LOST, hr_device_name(device));
    EXPECT(hr_stream_synchronize(waiter, HR_FOREVER) != HR_OK);
    EXPECT_ERROR(hr_stream_clear_error(stream), HR_ERROR_DEVICE_LOST, "");
    while (*releases == 0) sched_yield();
    pass_and_restart();
}
