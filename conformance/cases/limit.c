// Compute limits. Only a kernel that is a C function can show how many units it occupies.
#include "suite.h"

#include <headrace/kernel.h>

#include <time.h>

enum { WORDS = 20000 };

static int32_t all_units(void) { return hr_device_get_properties(device)->compute_units; }

static int32_t matrix_units(void) { return hr_device_get_properties(device)->matrix_units; }

static void limit_to(hr_stream *stream, int32_t units) {
    int32_t matrix = matrix_units() && matrix_units() < units ? matrix_units() : units;
    OK(hr_stream_set_compute_limit(stream, (hr_compute_limit){matrix, units}));
}

static int32_t granted_to(hr_stream *stream) {
    hr_compute_limit granted;
    OK(hr_stream_get_compute_limit(stream, &granted));
    if (!matrix_units()) EXPECT_EQUAL(granted.matrix, granted.vector);
    EXPECT(1 <= granted.matrix && granted.matrix <= granted.vector);
    EXPECT(1 <= granted.vector && granted.vector <= all_units());
    return granted.vector;
}

CASE(what_is_granted_is_granted_again) {
    hr_stream *stream = new_stream();
    EXPECT_EQUAL(granted_to(stream), all_units());
    NEED_OR_REFUSED(HR_CAN_LIMIT_UNITS,
                    hr_stream_set_compute_limit(stream, (hr_compute_limit){1, 1}));
    limit_to(stream, 1);
    int32_t least = granted_to(stream);
    for (int32_t units = 1; units <= all_units(); units++) {
        note("%d units", (int)units);
        limit_to(stream, units);
        int32_t granted = granted_to(stream);
        EXPECT(granted <= units || granted == least);
        limit_to(stream, granted);
        EXPECT_EQUAL(granted_to(stream), granted);
    }
    EXPECT_EQUAL(granted_to(stream), all_units());
}

CASE(changes_keep_queued_work_in_order) {
    need(HR_CAN_LIMIT_UNITS);
    hr_stream *stream = new_stream(), *other = new_stream();
    mirror y = new_mirror(WORDS, 1), x = new_mirror(WORDS, 2);
    const int32_t sizes[] = {1, (all_units() + 1) / 2, all_units(), 1};
    for (int is_held = 0; is_held < 2; is_held++) { // a driver may block in making a partition
        if (is_held) hold(stream);
        for (uint32_t i = 0; i < COUNT_OF(sizes); i++) {
            limit_to(stream, sizes[i]);
            mix(stream, y, x, i);
            copy(stream, x, y);
        }
    }
    OK(hr_stream_wait_stream(other, stream));
    EXPECT_BLOCKED(other);
    let_go();
    EXPECT_MIRRORED(other, x);
}

CASE(shares_fit_in_the_device_and_work) {
    need(HR_CAN_LIMIT_UNITS);
    hr_stream *streams[] = {new_stream(), new_stream()};
    limit_to(streams[0], 1);
    if (2 * granted_to(streams[0]) > all_units()) skip("the device is too small to share");
    mirror y = new_mirror(WORDS, 1), x = new_mirror(WORDS, 2);
    OK(hr_streams_partition(streams, NULL, 2));
    EXPECT(granted_to(streams[0]) + granted_to(streams[1]) <= all_units());
    for (uint32_t i = 0; i < 4; i++) {
        OK(hr_stream_wait_stream(streams[i % 2], streams[1 - i % 2]));
        mix(streams[i % 2], y, x, i);
    }
    EXPECT_MIRRORED(streams[1], y);
}

CASE(a_graph_is_replayed_under_any_limit) {
    need(HR_CAN_LIMIT_UNITS);
    need_compiler();
    hr_stream *stream = new_stream();
    mirror y = new_mirror(WORDS, 1), x = new_mirror(WORDS, 2);
    hr_graph *graph = new_graph();
    OK(hr_capture_begin(stream, graph));
    mix(stream, y, x, 3);
    mix(stream, x, y, 4);
    OK(hr_capture_end(stream));
    OK(hr_graph_launch(graph, stream)); // which the mirrors have had already
    for (int i = 0; i < 3; i++) {
        limit_to(stream, i % 2 ? all_units() : 1);
        OK(hr_graph_launch(graph, stream));
        mix_on_host(y, x, 3);
        mix_on_host(x, y, 4);
    }
    EXPECT_MIRRORED(stream, x);
}

static atomic_int tiles_begun;
static atomic_bool may_end;

static void linger(const hr_value *arguments, hr_tile *tile) {
    (void)arguments, (void)tile;
    tiles_begun++;
    while (!may_end) nanosleep(&(struct timespec){.tv_nsec = MOMENT / 100}, NULL);
}

CASE(a_kernel_has_no_more_threads_than_were_granted) {
    need(HR_CAN_LIMIT_UNITS);
    need(HR_CAN_HOST_KERNELS);
    hr_stream *stream = new_stream();
    hr_kernel *held =
        new_kernel((hr_kernel_desc){.name = "linger", .signature = "", .function = linger});
    limit_to(stream, 1);
    OK(hr_launch(stream, held, WORDS, NULL, 0));
    do EXPECT_BLOCKED(stream);
    while (tiles_begun == 0);
    int at_once = tiles_begun;
    may_end = true;
    EXPECT(at_once <= granted_to(stream));
}
