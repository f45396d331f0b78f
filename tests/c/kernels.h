// Small kernels that several tests launch. Include it once in a program.
#ifndef HEADRACE_TESTS_KERNELS_H
#define HEADRACE_TESTS_KERNELS_H

#include "support.h"

// Makes the kernel of that name, for the length of the case.
#define KERNEL(name) new_kernel((hr_kernel_desc)HR_KERNEL_DESC(name))

HR_KERNEL(set, HR_OUT(int32_t, y), HR_I32(value)) {
    HR_FOR (i) y[i] = value;
}

HR_KERNEL(increase, HR_INOUT(int32_t, y), HR_I32(step)) {
    HR_FOR (i) y[i] += step;
}

HR_KERNEL(add, HR_OUT(int32_t, y), HR_IN(int32_t, x), HR_I32(step)) {
    HR_FOR (i) y[i] = x[i] + step;
}

HR_KERNEL(require_positive, HR_IN(int32_t, x)) {
    HR_FOR (i)
        if (x[i] <= 0) HR_FAIL("an item is not positive");
}

// Launches `set` or `increase` over all of a buffer.
static inline void launch_over(hr_stream *stream, hr_kernel *kernel, hr_buffer y, int32_t number) {
    int64_t items = (int64_t)(info_of(y).size / sizeof(int32_t));
    assert_ok(hr_launch(stream, kernel, items, HR_ARGS(hr_arg_buffer(y), hr_arg_int(number))));
}

// The value that all of a buffer's items have, read by the host with no wait.
static inline int32_t value_in(hr_buffer buffer) {
    hr_buffer_info info = info_of(buffer);
    const int32_t *items = info.host_pointer;
    for (size_t i = 1; i < info.size / sizeof *items; i++)
        if (items[i] != items[0]) fail_because("item %zu is %d, not %d", i, items[i], items[0]);
    return items[0];
}

#endif
