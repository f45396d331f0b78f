// For the programs here, each of which gives the C blocks of one page of docs/ what they suppose,
// and checks what they did. tests/python/test_manual.py builds and runs them.
#ifndef HR_TESTS_MANUAL_HARNESS_H
#define HR_TESTS_MANUAL_HARNESS_H

#include <headrace/headrace.h>
#include <headrace/kernel.h>
#include <stdio.h>
#include <stdlib.h>

#define EXPECT(condition) expect(condition, #condition)
#define OK(call) EXPECT((call) == HR_OK)

static inline void expect(bool is_true, const char *text) {
    if (is_true) return;
    fprintf(stderr, "%s is false; the latest error was: %s\n", text, hr_error_message());
    exit(EXIT_FAILURE);
}

enum { COUNT = 1024 };

// COUNT floats.
static inline hr_buffer all_of(hr_stream *stream, float value) {
    float values[COUNT];
    for (int i = 0; i < COUNT; i++) values[i] = value;
    hr_buffer buffer;
    OK(hr_buffer_allocate(stream, sizeof values, &buffer));
    OK(hr_copy_from_host(stream, hr_whole(buffer), values, sizeof values));
    return buffer;
}

static inline float item(hr_stream *stream, hr_buffer buffer, size_t index) {
    float value;
    hr_span span = hr_slice(buffer, index * sizeof value, sizeof value);
    OK(hr_copy_to_host(stream, &value, span, sizeof value, HR_FOREVER));
    return value;
}

static inline hr_device *device_named(const char *name) {
    hr_device *device;
    OK(hr_device_find(name, &device));
    return device;
}

static inline hr_stream *stream_on(hr_device *device) {
    hr_stream *stream;
    OK(hr_stream_create(device, 0, &stream));
    return stream;
}

#endif
