// Modules, kernels and launches.
#include "suite.h"

#include <headrace/kernel.h>

CASE(each_item_runs_once) {
    static const int64_t sizes[] = {0, 1, 127, 128, 129, 4097, 300007};
    hr_stream *stream = new_stream();
    mirror y = new_mirror(300300, 1);
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        note("%" PRId64 " items", sizes[i]);
        OK(hr_launch(stream, kernel("add_range_size"), sizes[i], HR_ARGS(hr_arg_buffer(y.buffer))));
        for (int64_t j = 0; j < sizes[i]; j++) y.host[j] += (uint32_t)sizes[i];
        EXPECT_MIRRORED(stream, y);
    }
}

CASE(leaving_an_item_drops_no_other) {
    static const struct {
        const char *name;
        int64_t items;
    } launches[] = {
        {"leave_items", 2}, {"leave_items", 400007}, {"leave_rows", 3}, {"leave_rows", 3000}};
    hr_stream *stream = new_stream();
    mirror y = new_mirror(400100, 1);
    for (size_t i = 0; i < COUNT_OF(launches); i++) {
        note("%s over %" PRId64, launches[i].name, launches[i].items);
        OK(hr_launch(stream, kernel(launches[i].name), launches[i].items,
                     HR_ARGS(hr_arg_buffer(y.buffer))));
        for (int64_t j = 0; j < launches[i].items; j++) y.host[j] += j % 5 == 0 || j % 5 == 4;
        EXPECT_MIRRORED(stream, y);
    }
}

CASE(buffers_start_at_any_element) {
    hr_stream *stream = new_stream();
    mirror y = new_mirror(1000, 1), x = new_mirror(1000, 2);
    OK(hr_launch(stream, kernel("mix"), 500,
                 HR_ARGS(hr_arg_span(hr_slice(y.buffer, 3 * 4, 500 * 4)),
                         hr_arg_span(hr_slice(x.buffer, 257 * 4, 500 * 4)), hr_arg_uint(9))));
    mix_on_host((mirror){.host = y.host + 3, .words = 500}, (mirror){.host = x.host + 257}, 9);
    EXPECT_MIRRORED(stream, y);
}

CASE(numbers_arrive_whole) {
    static const int64_t n[] = {INT32_MIN,    UINT32_MAX,          INT64_MIN, INT64_MAX,
                                -5,           -((int64_t)1 << 40), 7,         8,
                                0x123456789a, INT32_MAX,           -11};
    static const float r[] = {1.5F, -0.25F, 3e30F};
    hr_stream *stream = new_stream();
    hr_buffer whole = new_mirror(64, 1).buffer, real = new_mirror(64, 2).buffer;
    OK(hr_launch(stream, kernel("echo"), 1,
                 HR_ARGS(hr_arg_int(n[0]), hr_arg_buffer(whole), hr_arg_int(n[1]), hr_arg_int(n[2]),
                         hr_arg_float(r[0]), hr_arg_int(n[3]), hr_arg_int(n[4]),
                         hr_arg_buffer(real), hr_arg_float(r[1]), hr_arg_int(n[5]),
                         hr_arg_int(n[6]), hr_arg_int(n[7]), hr_arg_int(n[8]), hr_arg_int(n[9]),
                         hr_arg_int(n[10]), hr_arg_float(r[2]))));
    EXPECT_CONTENTS(stream, whole, n, sizeof n);
    EXPECT_CONTENTS(stream, real, r, sizeof r);
}

// The values are small whole numbers, so every order of summing gives the same float.
CASE(groups_reduce_and_share) {
    enum { ROWS = 5, WIDEST = 1000 };
    static const int widths[] = {1, 33, HR_GROUP_LANES, WIDEST};
    hr_stream *stream = new_stream();
    hr_buffer facts = new_mirror(2 * ROWS, 1).buffer, scratch = new_mirror(ROWS * WIDEST, 2).buffer;
    hr_buffer x = new_mirror(ROWS * WIDEST, 3).buffer;
    float *values = new_bytes(ROWS * WIDEST * sizeof *values);
    for (int i = 0; i < ROWS * WIDEST; i++) values[i] = (float)(i * 37 % 1009 - 1500);
    OK(hr_copy_from_host(stream, hr_whole(x), values, ROWS * WIDEST * sizeof *values));
    for (size_t i = 0; i < COUNT_OF(widths); i++) {
        note("rows of %d", widths[i]);
        float expected[ROWS][2];
        for (int row = 0; row < ROWS; row++) {
            float sum = 0, most = -INFINITY;
            for (int j = row * widths[i]; j < (row + 1) * widths[i]; j++) {
                sum += values[j];
                if (values[j] > most) most = values[j];
            }
            expected[row][0] = sum, expected[row][1] = most;
        }
        OK(hr_launch(stream, kernel("row_facts"), ROWS,
                     HR_ARGS(hr_arg_buffer(facts), hr_arg_buffer(scratch), hr_arg_buffer(x),
                             hr_arg_int(widths[i]))));
        EXPECT_CONTENTS(stream, facts, expected, sizeof expected);
    }
}

CASE(a_kernel_knows_its_signature) {
    const hr_kernel_info *info = hr_kernel_get_info(kernel("mix"));
    EXPECT(info->portable && !info->grouped);
    EXPECT_EQUAL(info->parameter_count, 3);
    EXPECT_EQUAL(info->parameters[0].kind, HR_PARAMETER_INOUT);
    EXPECT_EQUAL(info->parameters[1].kind, HR_PARAMETER_IN);
    EXPECT_EQUAL(info->parameters[2].kind, HR_PARAMETER_U32);
    EXPECT(strcmp(info->parameters[2].name, "salt") == 0);
    EXPECT(hr_kernel_get_info(kernel("row_facts"))->grouped);
}

CASE(a_missing_kernel_is_named) {
    hr_kernel *missing;
    EXPECT_ERROR(hr_kernel_create_from_module(suite_module(), "no_such_kernel", &missing),
                 HR_ERROR_NOT_FOUND, "no_such_kernel");
}

CASE(a_compile_error_carries_the_log) {
    need_compiler();
    hr_module *module;
    EXPECT_ERROR(hr_module_create_from_source(device, "#error the_log_says_this\n", &module),
                 HR_ERROR_COMPILE, "the_log_says_this");
}

static void expect_misplaced(const char *head, const char *body, const char *message) {
    need_compiler();
    char source[256];
    snprintf(source, sizeof source, "#include <headrace/kernel.h>\n%s { %s; }\n", head, body);
    note("%s { %s; }", head, body);
    hr_module *module;
    EXPECT_ERROR(hr_module_create_from_source(device, source, &module), HR_ERROR_COMPILE, message);
}

// Each would compile to something else on each device.
CASE(a_macro_of_the_other_kind_of_kernel_is_refused) {
    static const char *const bodies[] = {
        "HR_SUM(*y, j, 4, 1.0f)",   "HR_MAX(*y, j, 4, 1.0f)", "HR_FOR_LANES(j, 4) y[j] = 1",
        "HR_FOR_GROUP(i) y[i] = 1", "HR_BARRIER()",           "if (HR_LEADER) *y = 1"};
    for (size_t i = 0; i < COUNT_OF(bodies); i++) {
        expect_misplaced("HR_KERNEL(k, HR_OUT(float, y))", bodies[i], "inside_HR_GROUP_KERNEL");
    }
    expect_misplaced("HR_FUNCTION void f(HR_GLOBAL float *y)", bodies[0], "inside_HR_GROUP_KERNEL");
    expect_misplaced("HR_GROUP_KERNEL(k, HR_OUT(float, y))", "HR_FOR(i) y[i] = 1",
                     "inside_HR_KERNEL");
    expect_misplaced("HR_KERNEL(k, HR_OUT(float, y), HR_SHARED(float, s, 4))", "*y = *s",
                     "inside_HR_GROUP_KERNEL");
}

// Each would give a wrong result in silence.
CASE(a_result_of_the_wrong_type_is_refused) {
    static const char head[] = "HR_GROUP_KERNEL(k, HR_OUT(float, y))";
    expect_misplaced(head, "float a[4], *p = a; HR_SUM_N(p, k, j, 4, y[j])", "must_be_an_array");
    expect_misplaced(head, "int32_t sum; HR_SUM_I64(sum, j, 4, j)", "wide_enough_integer");
}

CASE(integers_have_their_limits) {
    static const char source[] =
        "#include <headrace/kernel.h>\n"
        "HR_KERNEL(limits, HR_OUT(int64_t, y)) {\n"
        "    const int64_t all[] = {INT8_MIN, INT8_MAX, UINT8_MAX, INT16_MIN, INT16_MAX,\n"
        "        UINT16_MAX, INT32_MIN, INT32_MAX, UINT32_MAX, INT64_MIN, INT64_MAX,\n"
        "        (int64_t)UINT64_MAX};\n"
        "    HR_FOR(i) y[i] = all[i];\n"
        "}\n";
    static const int64_t expected[] = {INT8_MIN,   INT8_MAX,   UINT8_MAX, INT16_MIN,
                                       INT16_MAX,  UINT16_MAX, INT32_MIN, INT32_MAX,
                                       UINT32_MAX, INT64_MIN,  INT64_MAX, -1};
    need_compiler();
    hr_module *module;
    OK(hr_module_create_from_source(device, source, &module));
    hr_kernel *limits = new_kernel((hr_kernel_desc){.name = "limits", .module = module});
    hr_module_release(module);
    hr_stream *stream = new_stream();
    mirror y = new_mirror(2 * COUNT_OF(expected), 1);
    OK(hr_launch(stream, limits, COUNT_OF(expected), HR_ARGS(hr_arg_buffer(y.buffer))));
    EXPECT_CONTENTS(stream, y.buffer, expected, sizeof expected);
}

CASE(a_bad_binary_is_refused) {
    static const char junk[] = "This is no device's machine code.";
    hr_module_desc desc = {
        .struct_size = sizeof desc, .format = HR_MODULE_BINARY, .data = junk, .size = sizeof junk};
    hr_module *module;
    EXPECT(hr_module_create(device, &desc, &module) != HR_OK);
    EXPECT(*hr_error_message());
    hr_stream *stream = new_stream();
    mirror y = new_mirror(100, 1);
    iota(stream, y, 2);
    EXPECT_MIRRORED(stream, y);
}

CASE(a_released_module_lasts_for_queued_work) {
    need_compiler();
    hr_stream *stream = new_stream();
    mirror y = new_mirror(1000, 1), x = new_mirror(1000, 2);
    hr_module *module;
    hr_kernel *doomed;
    OK(hr_module_create_from_source(device, kernel_source, &module));
    OK(hr_kernel_create_from_module(module, "mix", &doomed));
    hr_module_release(module);
    hold(stream);
    OK(hr_launch(stream, doomed, 1000,
                 HR_ARGS(hr_arg_buffer(y.buffer), hr_arg_buffer(x.buffer), hr_arg_uint(3))));
    mix_on_host(y, x, 3);
    hr_kernel_release(doomed);
    let_go();
    EXPECT_MIRRORED(stream, y);
}

// ---- Capabilities ----

static void count_up(uint32_t *y, int64_t begin, int64_t end, uint32_t base) {
    for (int64_t i = begin; i < end; i++) y[i] = base + (uint32_t)i;
}

static void count_up_tile(const hr_value *arguments, hr_tile *tile) {
    count_up(arguments[0].pointer, tile->begin, tile->end, arguments[1].u32);
}

CASE(host_kernels) {
    hr_kernel_desc desc = {.struct_size = sizeof desc,
                           .name = "count_up",
                           .signature = "out y, u32 base",
                           .function = count_up_tile};
    hr_kernel *refused;
    NEED_OR_REFUSED(HR_CAN_HOST_KERNELS, hr_kernel_create(device, &desc, &refused));
    hr_stream *stream = new_stream();
    mirror y = new_mirror(1000, 1);
    OK(hr_launch(stream, new_kernel(desc), 999, HR_ARGS(hr_arg_buffer(y.buffer), hr_arg_uint(5))));
    count_up(y.host, 0, 999, 5);
    EXPECT_MIRRORED(stream, y);
}

typedef struct native_record {
    atomic_int calls;
    void *stream;
} native_record;

// The suite cannot queue work in an unknown driver's terms, so given a stream it only takes notes.
static hr_status count_up_natively(const hr_native_call *call) {
    native_record *record = call->user;
    record->stream = call->stream;
    EXPECT(call->items == 999 && call->arguments[1].u32 == 5);
    if (!call->stream) count_up(call->arguments[0].pointer, 0, call->items, 5);
    return count_call(&record->calls);
}

CASE(call_native) {
    native_record *record = new_bytes(sizeof *record);
    hr_kernel_desc desc = {.struct_size = sizeof desc,
                           .name = "count_up",
                           .signature = "out y, u32 base",
                           .native = count_up_natively,
                           .user = record};
    hr_kernel *refused;
    NEED_OR_REFUSED(HR_CAN_CALL_NATIVE, hr_kernel_create(device, &desc, &refused));
    hr_stream *stream = new_stream();
    mirror y = new_mirror(1000, 1);
    hr_kernel *native = new_kernel(desc);
    hold(stream);
    iota(stream, y, 2);
    OK(hr_launch(stream, native, 999, HR_ARGS(hr_arg_buffer(y.buffer), hr_arg_uint(5))));
    int calls_while_held = record->calls;
    let_go();
    finish(stream);
    EXPECT_EQUAL(record->calls, 1);
    if (!record->stream || can(HR_CAN_SHARE_STREAMS))
        EXPECT_EQUAL(calls_while_held, record->stream != NULL);
    if (!record->stream) count_up(y.host, 0, 999, 5);
    EXPECT_MIRRORED(stream, y);
    if (record->stream && can(HR_CAN_SHARE_STREAMS)) {
        void *handle;
        OK(hr_stream_get_native(stream, &handle));
        EXPECT(record->stream == handle);
    }
}

enum { PAIRS = 600 };

// Its arguments are pairs of a buffer and a number.
static hr_status store_each(const hr_native_call *call) {
    for (uint32_t i = 0; i < PAIRS; i++) {
        const hr_value *pair = &call->arguments[(size_t)2 * i];
        EXPECT_EQUAL(pair[1].u32, i + 1);
        if (!call->stream) *(uint32_t *)pair[0].pointer = pair[1].u32;
    }
    ((native_record *)call->user)->stream = call->stream;
    return count_call(&((native_record *)call->user)->calls);
}

CASE(a_native_call_takes_many_parameters) {
    enum { STRIDE = 256, ROOM = 32 }; // the first in words, so that any device can start a slice
    if (!can(HR_CAN_CALL_NATIVE)) skip("the device makes no native calls");
    char *signature = new_bytes((size_t)PAIRS * ROOM), *end = signature;
    hr_arg *args = new_bytes(sizeof *args * 2 * PAIRS);
    mirror y = new_mirror(PAIRS * STRIDE, 1);
    for (size_t i = 0; i < PAIRS; i++) {
        end += snprintf(end, ROOM, "%sout y%zu, u32 n%zu", i ? ", " : "", i, i);
        args[2 * i] = hr_arg_span(hr_slice(y.buffer, i * STRIDE * 4, 4));
        args[2 * i + 1] = hr_arg_uint(i + 1);
    }
    native_record *record = new_bytes(sizeof *record);
    hr_kernel_desc desc = {sizeof desc, "store", signature, .native = store_each, .user = record};
    if (hr_device_get_properties(device)->max_parameters < (uint64_t)2 * PAIRS) {
        hr_kernel *refused;
        EXPECT_ERROR(hr_kernel_create(device, &desc, &refused), HR_ERROR_INVALID, "1200 param");
        return;
    }
    hr_stream *stream = new_stream();
    OK(hr_launch(stream, new_kernel(desc), 1, args, (size_t)2 * PAIRS));
    finish(stream);
    EXPECT_EQUAL(record->calls, 1);
    for (size_t i = 0; !record->stream && i < PAIRS; i++) y.host[i * STRIDE] = (uint32_t)i + 1;
    EXPECT_MIRRORED(stream, y);
}

CASE(launch_grid) {
    static const hr_grid grid = {.groups = {3, 2, 1}, .lanes = {8, 4, 1}};
    hr_stream *stream = new_stream();
    mirror y = new_mirror(1000, 1);
    const hr_arg args[] = {hr_arg_buffer(y.buffer), hr_arg_uint(5)};
    NEED_OR_REFUSED(HR_CAN_LAUNCH_GRID, hr_launch_grid(stream, kernel("iota"), &grid, args, 2));
    hr_kernel_desc desc = {.struct_size = sizeof desc,
                           .name = "own_language",
                           .signature = "out y, u32 base",
                           .module = suite_module()};
    hr_kernel *own;
    hr_status status = hr_kernel_create(device, &desc, &own);
    if (status == HR_ERROR_NOT_FOUND) skip("the device's language is neither CUDA nor OpenCL C");
    OK(status);
    OK(hr_launch_grid(stream, own, &grid, args, 2));
    hr_kernel_release(own);
    count_up(y.host, 0, 3 * 8 * 2 * 4, 5);
    EXPECT_MIRRORED(stream, y);
}
