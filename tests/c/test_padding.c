// A device that asks for padding, with a kernel that overwrites all of it.
#include "pools.h"

enum { PADDING = 32 };

// y = x + 1 for each byte. It then overwrites `beyond` bytes, as a kernel of whole vectors would.
static void add_one(const hr_value *arguments, hr_tile *tile) {
    (void)tile;
    uint8_t *y = arguments[0].pointer;
    const uint8_t *x = arguments[1].pointer;
    int64_t size = arguments[2].i64;
    for (int64_t i = 0; i < size; i++) y[i] = x[i] + 1;
    memset(y + size, 0xee, (size_t)arguments[3].i64);
}

static hr_kernel *adder;

static void use_padded_sim(const char *more) {
    char options[64];
    snprintf(options, sizeof options, "padding=%d%s", PADDING, more);
    adder = new_kernel_on(use_sim(options),
                          (hr_kernel_desc){.name = "add_one",
                                           .signature = "out y, in x, i64 size, i64 beyond",
                                           .function = add_one});
}

static void add_beyond(hr_stream *stream, hr_buffer y, hr_buffer x, int64_t beyond) {
    assert_ok(hr_launch(stream, adder, 1,
                        HR_ARGS(hr_arg_buffer(y), hr_arg_buffer(x), hr_arg_uint(info_of(y).size),
                                hr_arg_int(beyond))));
}

static void add(hr_stream *stream, hr_buffer y, hr_buffer x) { add_beyond(stream, y, x, PADDING); }

// ---- Pools ----

TEST(a_buffer_takes_its_padding_and_is_then_rounded) {
    use_padded_sim("");
    static const size_t cases[][2] = {{0, 0}, {1, 512}, {480, 512}, {481, 1024}, {MIB, MIB + 512}};
    for (int round = 0; round < 300; round++) { // enough to start a stream's cache
        for (size_t i = 0; i < COUNT(cases); i++) {
            hr_buffer buffer = take(NULL, cases[i][0]);
            assert_int_equal(stats_of(default_pool()).current.allocated, cases[i][1]);
            drop(buffer);
        }
    }
    hr_pool *pinned;
    assert_ok(hr_pinned_pool(NULL, &pinned));
    hr_buffer on_host = take_from(pinned, 512);
    assert_int_equal(stats_of(pinned).current.allocated, 512);
    drop(on_host);
}

TEST(neighbours_survive_however_they_were_allocated) {
    use_padded_sim("");
    hr_buffer all[7];
    all[0] = take(NULL, 512);
    all[1] = take_with((hr_buffer_desc){.tag = "tagged"}, 512);
    all[2] = take(NULL, 512);
    hr_buffer_desc desc = {.struct_size = sizeof desc};
    assert_ok(hr_buffer_allocate_contiguous(&desc, (size_t[]){512, 512, 512}, 3, &all[3]));
    all[6] = take(NULL, 512);
    assert_int_equal(address_of(all[4]), address_of(all[3]) + 1024);
    for (size_t i = 0; i < COUNT(all); i++) fill(NULL, all[i], 1);
    for (size_t i = 0; i < COUNT(all); i++) add(NULL, all[i], all[i]);
    for (size_t i = 0; i < COUNT(all); i++) assert_holds(NULL, all[i], 2);
    stats_of(default_pool());
    drop_each(all, COUNT(all));
}

static void resize_with_padding(const void *options) {
    use_padded_sim(options);
    hr_buffer buffer = take_with((hr_buffer_desc){.max_size = 4 * MIB}, 100);
    static const size_t sizes[] = {480, 481, 512, 2 * MIB, 4 * MIB, 2 * MIB, 512, 0, 512};
    for (size_t i = 0; i < COUNT(sizes); i++) {
        assert_ok(hr_buffer_resize(NULL, buffer, sizes[i]));
        if (sizes[i] == 0) continue;
        assert_true(stats_of(default_pool()).current.allocated >= sizes[i] + PADDING);
        fill(NULL, buffer, 1);
        add(NULL, buffer, buffer);
        assert_holds(NULL, buffer, 2);
    }
    drop(buffer);
}

TEST(a_resized_buffer_keeps_its_padding_in_pages) { resize_with_padding(""); }
TEST(a_resized_buffer_keeps_its_padding_in_segments) { resize_with_padding(",map_pages=off"); }

TEST(bytes_that_were_padding_are_written_after_the_kernel_that_overwrites_them) {
    use_padded_sim("");
    hr_stream *first = side_stream(), *second = side_stream();
    hr_buffer buffer = take_with((hr_buffer_desc){.stream = first, .max_size = MIB}, 100);
    fill(first, buffer, 1);
    gate *held = hold(first);
    add(first, buffer, buffer);
    assert_ok(hr_buffer_resize(second, buffer, 200));
    assert_ok(hr_fill(second, hr_slice(buffer, 100, 100), 2));
    assert_times_out(hr_stream_synchronize(second, MOMENT));
    gate_open(held);
    assert_holds(second, buffer, 2);
    drop(buffer);
}

TEST(growing_passes_on_the_failure_of_a_writer) {
    use_padded_sim("");
    hr_stream *writer = side_stream(), *grower = side_stream();
    hr_buffer buffer = take_with((hr_buffer_desc){.stream = writer, .max_size = MIB}, 100);
    poison(writer, "it was never written");
    fill(writer, buffer, 1);
    assert_ok(hr_buffer_resize(grower, buffer, 200));
    assert_fails(hr_copy_to_host(grower, &(char){0}, hr_whole(buffer), 1, PATIENCE),
                 HR_ERROR_EXECUTION, "it was never written");
    assert_ok(hr_stream_clear_error(writer));
    assert_ok(hr_stream_clear_error(grower));
    drop(buffer);
}

TEST(too_much_padding_is_refused) {
    setenv("HEADRACE_SIM", "padding=1048577", 1);
    assert_fails(hr_device_find("sim", &(hr_device *){0}), HR_ERROR_NOT_FOUND, "1048576");
}

// ---- Graphs ----

enum { TEMPS = 4 };

static hr_tensor add_tensor(hr_graph *graph, hr_tensor_kind kind, size_t size) {
    static int made;
    char name[16];
    snprintf(name, sizeof name, "t%d", made++);
    hr_tensor tensor;
    assert_ok(hr_graph_add_tensor(graph, kind, name, hr_fixed((int64_t)size), &tensor));
    return tensor;
}

static void add_node(hr_graph *graph, hr_tensor y, hr_tensor x) {
    assert_ok(hr_graph_add_launch(
        graph, adder, hr_fixed(1),
        HR_ARGS(hr_arg_tensor(y), hr_arg_tensor(x), hr_arg_int(512), hr_arg_int(PADDING))));
}

// Temps of 512 bytes are all live at once, and each is written twice, so in any layout one is
// written after its neighbour. The input is the first `donated` bytes of its buffer, unless that
// is 0.
static void run_graph(hr_graph_memory memory, bool is_grouped, size_t donated) {
    hr_graph *graph;
    assert_ok(hr_graph_create(NULL, "padded", &graph));
    assert_ok(hr_graph_set_option(graph, HR_GRAPH_MEMORY, memory));
    hr_tensor in = add_tensor(graph, HR_TENSOR_INPUT, donated ? donated : 512), temps[TEMPS];
    hr_tensor out = add_tensor(graph, HR_TENSOR_OUTPUT, (size_t)TEMPS * 512);
    hr_tensor first = add_tensor(graph, HR_TENSOR_TEMP, 512);
    for (size_t i = 0; i < TEMPS; i++) temps[i] = add_tensor(graph, HR_TENSOR_TEMP, 512);
    if (is_grouped) assert_ok(hr_graph_add_group(graph, "all", temps, TEMPS, 0, &(hr_tensor){0}));
    if (donated) assert_ok(hr_graph_donate(graph, in));
    add_node(graph, first, in);
    for (size_t i = 0; i < TEMPS; i++) add_node(graph, temps[i], first);
    for (size_t i = 0; i < TEMPS; i++) add_node(graph, temps[i], temps[i]);
    for (size_t i = 0; i < TEMPS; i++) {
        assert_ok(hr_graph_add_copy(graph, hr_arg_tensor_slice(out, i * 512, 512),
                                    hr_arg_tensor(temps[i])));
    }

    hr_buffer x = take(NULL, donated + 512), y = take(NULL, (size_t)TEMPS * 512);
    fill(NULL, x, 1);
    assert_ok(hr_graph_bind(graph, in, hr_slice(x, 0, donated ? donated : 512)));
    assert_ok(hr_graph_bind(graph, out, hr_whole(y)));
    assert_ok(hr_graph_launch(graph, NULL));
    assert_holds(NULL, y, 4);
    uint8_t behind_input;
    assert_ok(hr_copy_to_host(NULL, &behind_input, hr_slice(x, donated, 1), 1, PATIENCE));
    assert_int_equal(behind_input, 1);
    hr_graph_release(graph);
    DROP(x, y);
}

TEST(temps_and_members_of_groups_are_padded_with_and_without_a_plan) {
    use_padded_sim("");
    for (int is_grouped = 0; is_grouped < 2; is_grouped++) {
        run_graph(HR_MEMORY_DYNAMIC, is_grouped, 0);
        run_graph(HR_MEMORY_PLANNED, is_grouped, 0);
    }
}

TEST(temps_in_a_donated_slice_keep_their_padding_inside_it) {
    use_padded_sim("");
    for (size_t size = 512; size <= 4 * KIB; size += 512) run_graph(HR_MEMORY_PLANNED, false, size);
}

// ---- Observers ----

TEST(the_checker_reports_only_what_passes_the_padding) {
    setenv("HEADRACE_CHECK", "1", 1);
    use_padded_sim("");
    hr_buffer buffer = take(NULL, 500);
    fill(NULL, buffer, 1);
    hr_check_report *report;
    for (int excess = 0; excess <= 3; excess += 3) {
        add_beyond(NULL, buffer, buffer, PADDING + excess);
        assert_ok(hr_check_wait(PATIENCE));
        assert_ok(hr_check_take_report(&report));
        if (excess == 0) assert_null(report);
    }
    if (!report) fail_because("there is no report");
    assert_int_equal(report->address, address_of(buffer) + 500 + PADDING);
    assert_int_equal(report->size, 3);
    hr_check_report_release(report);
    drop(buffer);
}

TEST(a_replay_pads_as_the_recorded_device_did) {
    use_padded_sim("");
    const char *path = scratch_path("padded.hrtrace");
    hr_recording *recording;
    assert_ok(hr_recording_start(path, NULL, &recording));
    hr_buffer all[] = {take(NULL, 480), take(NULL, 512), take(NULL, 2 * MIB)};
    hr_memory_usage peak = stats_of(default_pool()).peak;
    drop_each(all, COUNT(all));
    assert_ok(hr_recording_stop(recording));

    const hr_trace *trace;
    assert_ok(hr_trace_create_from_file(path, NULL, &trace));
    defer(release_trace, (void *)trace);
    assert_int_equal(trace->blocks[1].padding, 512);
    for (hr_replay_allocator each = 0; hr_replay_allocator_name(each); each++) {
        hr_replay_options options = {.struct_size = sizeof options, .allocator = each};
        hr_replay_result result = {.struct_size = sizeof result};
        assert_ok(hr_replay(trace, &options, &result));
        assert_int_equal(result.peak_allocated_bytes, 2 * MIB + 2 * KIB);
        if (each == HR_REPLAY_HEADRACE) assert_int_equal(result.peak_reserved_bytes, peak.reserved);
    }

    // MindSpore's table has the padding in its sizes, so no replay adds it again.
    assert_ok(hr_trace_write_memory_block(trace, 17, path = scratch_path("memory_block.csv")));
    assert_ok(hr_trace_create_from_file(path, NULL, &trace));
    defer(release_trace, (void *)trace);
    for (int is_real = 0; is_real < 2; is_real++) {
        hr_replay_options options = {sizeof options, .pool = is_real ? default_pool() : NULL};
        hr_replay_result result = {.struct_size = sizeof result};
        assert_ok(hr_replay(trace, &options, &result));
        assert_int_equal(result.peak_allocated_bytes, peak.allocated);
    }
}
