// The streams, kernels and buffers with which cases stage races for the checker.
#ifndef HEADRACE_TESTS_SCENES_H
#define HEADRACE_TESTS_SCENES_H

#include "checking.h"
#include "pools.h"

enum { SIZE = 1024 };

static hr_stream *one, *two;
static hr_kernel *reader, *writer, *updater, *mover;
static bool is_held; // or else run() lets each launch finish

static inline void set_up(void) {
    one = new_stream();
    two = new_stream();
    reader = new_idle_kernel("reader", "in x");
    writer = new_idle_kernel("writer", "out x");
    updater = new_idle_kernel("updater", "inout x");
    mover = new_idle_kernel("mover", "out y, in x");
    assert_ok(hr_check_start());
}

static inline void run(hr_stream *stream, hr_kernel *kernel, hr_span span) {
    assert_ok(hr_launch(stream, kernel, 1, HR_ARGS(hr_arg_span(span))));
    if (!is_held) let_finish(stream);
}

static inline hr_buffer allocate(hr_stream *stream, unsigned flags) {
    return take_with((hr_buffer_desc){.stream = stream, .flags = flags, .tag = "logits"}, SIZE);
}

static inline hr_buffer wrap(hr_address address, size_t size, atomic_int *releases) {
    hr_buffer buffer;
    assert_ok(
        hr_buffer_wrap(cpu(), address, size, releases, releases ? count_release : NULL, &buffer));
    return buffer;
}

#endif
