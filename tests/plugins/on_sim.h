// What the tests of the simulator share.
#ifndef HEADRACE_TESTS_ON_SIM_H
#define HEADRACE_TESTS_ON_SIM_H

#include "pools.h"

static hr_device *sim;

static inline void start(const char *variable) { sim = use_sim(variable); }

static inline void configure(const char *option, const char *value) {
    assert_ok(hr_device_configure(sim, option, value));
}

static inline hr_stream *sim_stream(int priority) { return new_stream_on(sim, priority); }

static inline hr_status queue_nothing(hr_stream *stream) {
    static atomic_int calls;
    return hr_stream_launch_host(stream, count_call, &calls, NULL);
}

// ---- A kernel that logs its turn, after passing a gate if it is given one ----

static atomic_int turns[64], turn_count;

static inline void log_turn(const hr_value *arguments, hr_tile *tile) {
    if (arguments[1].pointer) gate_pass(arguments[1].pointer);
    if (arguments[0].i32 < 0) tile->failure = "it was told to";
    turns[turn_count++] = arguments[0].i32;
}

static inline void launch_logger(hr_stream *stream, int label, gate *held) {
    hr_kernel_desc desc = {.struct_size = sizeof desc,
                           .name = "log_turn",
                           .signature = "i32 label, u64 gate",
                           .function = log_turn};
    hr_kernel *kernel;
    assert_ok(hr_kernel_create(sim, &desc, &kernel));
    assert_ok(
        hr_launch(stream, kernel, 1, HR_ARGS(hr_arg_int(label), hr_arg_uint((uintptr_t)held))));
    hr_kernel_release(kernel);
}

#endif
