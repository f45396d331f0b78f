// What is asked of the driver, and what comes of its refusals. These cases replace entries of the
// back end's table of OpenCL functions with ones that count, lie or fail.
#include "../../backends/opencl/limit.h"
#include "../../backends/opencl/options.h"
#include "pocl.h"

#include <glob.h>

static hr_cl_driver real;

static void intercept(void) {
    opencl();
    real = hr_cl;
}

TEST(a_missing_or_old_loader_is_explained) {
    assert_fails(hr_cl_load("libOpenCL-absent.so"), HR_ERROR_NOT_FOUND, "ocl-icd-libopencl1");
    assert_fails(hr_cl_load("libm.so.6"), HR_ERROR_UNSUPPORTED, "lacks clGetPlatformIDs");
}

// ---- Counting ----

static int launches, events, source_builds;

static cl_int count_launch(cl_command_queue queue, cl_kernel kernel, cl_uint axes,
                           const size_t *offset, const size_t *size, const size_t *lanes,
                           cl_uint wait_count, const cl_event *waits, cl_event *out_event) {
    launches++;
    events += out_event != NULL;
    return real.EnqueueNDRangeKernel(queue, kernel, axes, offset, size, lanes, wait_count, waits,
                                     out_event);
}

static cl_int count_marker(cl_command_queue queue, cl_uint wait_count, const cl_event *waits,
                           cl_event *out_event) {
    events++;
    return real.EnqueueMarkerWithWaitList(queue, wait_count, waits, out_event);
}

TEST_BOTH(launches_make_no_events) {
    intercept();
    hr_kernel *kernel = increase_kernel();
    hr_buffer y = zeros(4);
    hr_cl.EnqueueNDRangeKernel = count_launch;
    hr_cl.EnqueueMarkerWithWaitList = count_marker;
    for (int i = 0; i < 100; i++) increase(NULL, kernel, y, 1);
    finish(NULL);
    assert_int_equal(launches, 100);
    assert_int_equal(events, 1);
}

static int buffers_made;

static cl_mem count_buffer(cl_context context, cl_ulong flags, size_t size, void *from,
                           cl_int *out_code) {
    buffers_made++;
    return real.CreateBuffer(context, flags, size, from, out_code);
}

TEST(only_a_kernel_that_may_fail_needs_a_record_and_it_is_used_again) {
    intercept();
    hr_stream *stream = stream_on(opencl());
    hr_kernel *safe = increase_kernel();
    hr_kernel *check =
        kernel_in(compile("#include <headrace/kernel.h>\n"
                          "HR_KERNEL(check, HR_I32(n)) { if (n % 2) HR_FAIL(\"odd\"); }"),
                  "check", NULL);
    hr_buffer y = zeros(4);
    finish(NULL);
    hr_cl.CreateBuffer = count_buffer;
    increase(stream, safe, y, 1);
    finish(stream);
    assert_int_equal(buffers_made, 0);
    for (int n = 0; n < 10; n++) {
        assert_ok(hr_launch(stream, check, 1, HR_ARGS(hr_arg_int(n))));
        assert_int_equal(hr_stream_synchronize(stream, PATIENCE),
                         n % 2 ? HR_ERROR_EXECUTION : HR_OK);
        assert_ok(hr_stream_clear_error(stream));
    }
    assert_int_equal(buffers_made, 1);
}

static int sub_buffers;

static cl_mem count_sub_buffer(cl_mem parent, cl_ulong flags, cl_uint kind, const void *region,
                               cl_int *out_code) {
    sub_buffers++;
    return real.CreateSubBuffer(parent, flags, kind, region, out_code);
}

TEST(a_slice_keeps_its_sub_buffer_until_others_crowd_it_out) {
    enum { SLICES = 300, STRIDE = 128 };
    setenv("HEADRACE_OPENCL_MEMORY", "buffers", 1);
    intercept();
    hr_kernel *add =
        kernel_in(compile("kernel void add(global int *y) { ++*y; }"), "add", "inout y");
    int32_t items[SLICES][STRIDE];
    hr_buffer y = zeros(sizeof items);
    hr_cl.CreateSubBuffer = count_sub_buffer;
    for (size_t i = 0; i < 4 * (size_t)SLICES; i++) {
        hr_span slice = hr_slice(y, i / 2 % SLICES * sizeof *items, sizeof *items);
        int before = sub_buffers;
        assert_ok(hr_launch(NULL, add, 1, HR_ARGS(hr_arg_span(slice))));
        if (i % 2) assert_int_equal(sub_buffers, before);
    }
    assert_true(sub_buffers > SLICES);
    download(NULL, items, y, sizeof items);
    for (size_t i = 0; i < SLICES; i++) assert_int_equal(items[i][0], 4);
}

// ---- Sub-buffers ----

static hr_cl_region regions[8];
static size_t region_count;

static cl_mem note_region(cl_mem parent, cl_ulong flags, cl_uint kind, const void *region,
                          cl_int *out_code) {
    assert_true(region_count < COUNT(regions));
    regions[region_count++] = *(const hr_cl_region *)region;
    return real.CreateSubBuffer(parent, flags, kind, region, out_code);
}

// The sub-buffers that were made since the last call, as offsets from `origin` and sizes.
#define assert_regions(origin, ...) \
    check_regions(origin, (hr_cl_region[]){__VA_ARGS__}, COUNT(((hr_cl_region[]){__VA_ARGS__})))

static void check_regions(size_t origin, const hr_cl_region *expected, size_t count) {
    assert_int_equal(region_count, count);
    for (size_t i = 0; i < count; i++) {
        assert_int_equal(regions[i].origin - origin, expected[i].origin);
        assert_int_equal(regions[i].size, expected[i].size);
    }
    region_count = 0;
}

static hr_arg part(hr_buffer buffer, size_t offset, size_t size) {
    return hr_arg_span(hr_slice(buffer, offset, size));
}

TEST(each_command_gets_sub_buffers_of_its_own_bytes_which_do_not_overlap) {
    setenv("HEADRACE_OPENCL_MEMORY", "buffers", 1);
    intercept();
    hr_module *module =
        compile("#include <headrace/kernel.h>\n"
                "HR_KERNEL(portable, HR_OUT(char, y), HR_IN(char, x)) { *y = *x + 1; }\n"
                "kernel void plain(global char *y, global char *x) { *y = *x + 1; }");
    hr_kernel *portable = kernel_in(module, "portable", NULL),
              *plain = kernel_in(module, "plain", "out y, in x");
    hr_cl.CreateSubBuffer = note_region;
    hr_buffer y = zeros(4096);
    const size_t origin = regions[0].origin;
    assert_regions(origin, {0, 4096});

    assert_ok(hr_launch(NULL, plain, 1, HR_ARGS(part(y, 128, 4), part(y, 512, 8))));
    assert_regions(origin, {128, 4}, {512, 8});
    assert_ok(hr_launch(NULL, plain, 1, HR_ARGS(part(y, 128, 1), part(y, 128, 2))));
    assert_regions(origin, {128, 2});
    assert_ok(hr_launch(NULL, portable, 1, HR_ARGS(part(y, 1030, 1), part(y, 128, 3))));
    assert_regions(origin, {1024, 7}, {128, 3});
    assert_ok(hr_launch(NULL, portable, 1, HR_ARGS(part(y, 1040, 200), part(y, 1030, 1))));
    assert_regions(origin, {1024, 216});
    assert_ok(hr_copy(NULL, hr_slice(y, 2050, 1), hr_slice(y, 1040, 1)));
    assert_regions(origin, {2048, 3}, {1024, 17});
    assert_ok(hr_fill(NULL, hr_slice(y, 3075, 5), 9));
    assert_regions(origin, {3072, 8});

    hr_graph *graph;
    assert_ok(hr_graph_create(opencl(), "sample", &graph));
    defer(release_graph, graph);
    hr_stream *stream = stream_on(opencl());
    finish(NULL);
    assert_ok(hr_capture_begin(stream, graph));
    assert_ok(hr_launch(stream, plain, 1, HR_ARGS(part(y, 3584, 6), part(y, 128, 7))));
    assert_ok(hr_capture_end(stream));
    assert_ok(hr_graph_launch(graph, stream));
    assert_regions(origin, {3584, 6}, {128, 7});

    uint8_t bytes[4096];
    download(stream, bytes, y, sizeof bytes);
    const uint8_t expected[4096] = {[128] = 2, [1030] = 3, [1040] = 4, [2050] = 4, [3075] = 9,
                                    9,         9,          9,          9,          [3584] = 3};
    assert_memory_equal(bytes, expected, sizeof bytes);
}

// ---- The compile cache ----

static cl_program count_source(cl_context context, cl_uint count, const char **parts,
                               const size_t *sizes, cl_int *out_code) {
    source_builds++;
    return real.CreateProgramWithSource(context, count, parts, sizes, out_code);
}

static cl_program refuse_binary(cl_context context, cl_uint count, const cl_device_id *devices,
                                const size_t *sizes, const unsigned char **binaries,
                                cl_int *out_codes, cl_int *out_code) {
    (void)context, (void)count, (void)devices, (void)sizes, (void)binaries, (void)out_codes;
    *out_code = CL_INVALID_BINARY;
    return NULL;
}

static void assert_runs_after_builds(int count) {
    hr_buffer y = zeros(4);
    increase(NULL, increase_kernel(), y, 3);
    assert_int_equal(first_int(NULL, y), 3);
    assert_int_equal(source_builds, count);
}

TEST(source_is_compiled_again_only_if_its_cached_binary_is_no_good) {
    intercept();
    hr_cl.CreateProgramWithSource = count_source;
    assert_runs_after_builds(1);
    assert_runs_after_builds(1);

    glob_t files;
    assert_int_equal(glob(scratch_path("cache/*"), 0, NULL, &files), 0);
    assert_int_equal(files.gl_pathc, 1);
    scratch_file(strstr(files.gl_pathv[0], "cache/"), "what a full disk might leave behind");
    globfree(&files);
    assert_runs_after_builds(2);
    assert_runs_after_builds(2);

    hr_cl.CreateProgramWithBinary = refuse_binary;
    assert_runs_after_builds(3);
}

// ---- Other kinds of device ----

TEST(a_gpu_of_version_1_2_gets_buffers_and_wide_groups) {
    hr_cl_device device = {.is_cpu = false, .has_svm = false};
    assert_ok(hr_cl_options_init(&device));
    assert_false(device.uses_svm);
    assert_int_equal(device.group_lanes, HR_GROUP_LANES);
    assert_fails(hr_cl_option_set(&device, "memory", "svm"), HR_ERROR_UNSUPPORTED, "no shared");
}

static cl_int allow_three_lanes(cl_kernel kernel, cl_device_id device, cl_uint question,
                                size_t size, void *answer, size_t *out_size) {
    cl_int code = real.GetKernelWorkGroupInfo(kernel, device, question, size, answer, out_size);
    if (question == CL_KERNEL_WORK_GROUP_SIZE) *(size_t *)answer = 3;
    return code;
}

// Also checks a sum.
static int lanes_in_a_group(void) {
    hr_module *module = compile("#include <headrace/kernel.h>\n"
                                "HR_GROUP_KERNEL(total, HR_OUT(int, y)) {\n"
                                "    float sum;\n"
                                "    HR_SUM(sum, j, 101, (float)j);\n"
                                "    if (HR_LEADER) y[0] = sum == 5050 ? get_local_size(0) : 0;\n"
                                "}\n");
    hr_buffer y = zeros(4);
    assert_ok(hr_launch(NULL, kernel_in(module, "total", NULL), 1, HR_ARGS(hr_arg_buffer(y))));
    return first_int(NULL, y);
}

TEST(groups_are_as_wide_as_is_asked_and_allowed) {
    setenv("HEADRACE_OPENCL_LANES", "20", 1);
    intercept();
    assert_int_equal(lanes_in_a_group(), 20);
    hr_cl.GetKernelWorkGroupInfo = allow_three_lanes;
    assert_int_equal(lanes_in_a_group(), 3);
    assert_ok(hr_device_configure(opencl(), "lanes", "auto"));
    assert_int_equal(lanes_in_a_group(), 1);
}

// ---- Failures ----

static cl_int refuse_migration(cl_command_queue queue, cl_uint count, const cl_mem *buffers,
                               cl_ulong flags, cl_uint wait_count, const cl_event *waits,
                               cl_event *out_event) {
    (void)queue, (void)count, (void)buffers, (void)flags, (void)wait_count, (void)waits;
    (void)out_event;
    return CL_MEM_OBJECT_ALLOCATION_FAILURE;
}

TEST(memory_that_is_missing_on_first_use_fails_the_allocation) {
    intercept();
    assert_ok(hr_device_configure(opencl(), "memory", "buffers"));
    hr_cl.EnqueueMigrateMemObjects = refuse_migration;
    hr_buffer buffer;
    assert_fails(hr_buffer_allocate(NULL, 4, &buffer), HR_ERROR_OUT_OF_MEMORY,
                 "CL_MEM_OBJECT_ALLOCATION_FAILURE");
    hr_cl = real;
    assert_int_equal(first_int(NULL, zeros(4)), 0);
}

static cl_int refuse_barrier(cl_command_queue queue, cl_uint wait_count, const cl_event *waits,
                             cl_event *out_event) {
    (void)queue, (void)wait_count, (void)waits, (void)out_event;
    return -9999;
}

TEST(a_host_call_that_cannot_be_queued_never_runs) {
    intercept();
    hr_stream *stream = stream_on(opencl());
    atomic_int calls = 0;
    hr_cl.EnqueueBarrierWithWaitList = refuse_barrier;
    assert_fails(hr_stream_launch_host(stream, count_call, &calls, NULL), HR_ERROR_SYSTEM,
                 "clEnqueueBarrierWithWaitList", "-9999");
    hr_cl.EnqueueBarrierWithWaitList = real.EnqueueBarrierWithWaitList;
    assert_ok(hr_stream_launch_host(stream, count_call, &calls, NULL));
    finish(stream);
    assert_int_equal(calls, 1);
}

static atomic_int refusals_left, refusal;

static cl_int refuse_query(cl_event event, cl_uint question, size_t size, void *answer,
                           size_t *out_size) {
    return refusals_left-- > 0 ? refusal
                               : real.GetEventInfo(event, question, size, answer, out_size);
}

static hr_status wait_despite(hr_stream *stream, cl_int code, int times) {
    refusal = code;
    refusals_left = times;
    assert_ok(hr_event_record(new_event(HR_EVENT_TIMING), stream));
    return hr_stream_synchronize(stream, HR_FOREVER);
}

TEST(a_query_loses_the_device_only_if_it_keeps_failing_and_not_for_want_of_memory) {
    intercept();
    hr_stream *stream = stream_on(opencl());
    hr_cl.GetEventInfo = refuse_query;
    assert_ok(wait_despite(stream, CL_OUT_OF_RESOURCES, 1));
    assert_ok(wait_despite(stream, CL_OUT_OF_HOST_MEMORY, 100));
    assert_fails(wait_despite(stream, CL_OUT_OF_RESOURCES, 100), HR_ERROR_DEVICE_LOST,
                 "clGetEventInfo");
    hr_cl.GetEventInfo = real.GetEventInfo;
}

static cl_int report_a_fault(cl_event event, cl_uint question, size_t size, void *answer,
                             size_t *out_size) {
    cl_int code = real.GetEventInfo(event, question, size, answer, out_size);
    if (*(cl_int *)answer == CL_COMPLETE) *(cl_int *)answer = CL_OUT_OF_RESOURCES;
    return code;
}

TEST(a_failed_command_loses_the_device_until_it_is_released) {
    intercept();
    hr_stream *stream = stream_on(opencl());
    atomic_int calls = 0;
    hr_cl.GetEventInfo = report_a_fault;
    assert_ok(hr_stream_launch_host(stream, count_call, &calls, NULL));
    assert_fails(hr_stream_synchronize(stream, HR_FOREVER), HR_ERROR_DEVICE_LOST,
                 "CL_OUT_OF_RESOURCES");
    hr_cl.GetEventInfo = real.GetEventInfo;
    assert_ok(hr_device_release(opencl()));
    assert_ok(hr_stream_launch_host(stream, count_call, &calls, NULL));
    finish(stream);
    assert_int_equal(calls, 2);
}

// ---- A driver that, like Intel's, makes a queue only on a device that the context lists ----

static cl_device_id listed[HR_CL_MOST_IN_CONTEXT], latest_queue_device;
static cl_uint listed_count;

static cl_context note_listed(const intptr_t *properties, cl_uint count, const cl_device_id *ids,
                              void (*notify)(const char *, const void *, size_t, void *),
                              void *user, cl_int *out_code) {
    memcpy((void *)listed, (const void *)ids, (listed_count = count) * sizeof(cl_device_id));
    return real.CreateContext(properties, 1, ids, notify, user, out_code);
}

static cl_command_queue queue_if_listed(cl_context context, cl_device_id id, cl_ulong flags,
                                        cl_int *out_code) {
    for (cl_uint i = 0; i < listed_count; i++) {
        if (listed[i] != id) continue;
        return real.CreateCommandQueue(context, latest_queue_device = id, flags, out_code);
    }
    *out_code = CL_INVALID_DEVICE;
    return NULL;
}

// Runs a kernel there, and gives the sub-device of the queue that was made for it.
static cl_device_id run_with_units(hr_stream *stream, int32_t expected) {
    hr_compute_limit granted;
    assert_ok(hr_stream_get_compute_limit(stream, &granted));
    assert_true(granted.matrix == expected && granted.vector == expected);
    hr_buffer y = zeros(4);
    increase(stream, increase_kernel(), y, 1);
    assert_int_equal(first_int(stream, y), 1);
    cl_uint units = 0;
    real.GetDeviceInfo(latest_queue_device, CL_DEVICE_MAX_COMPUTE_UNITS, HR_CL_INTO(units));
    assert_int_equal(units, expected);
    return latest_queue_device;
}

TEST(where_sub_devices_must_be_listed_a_limit_is_in_eighths) {
    setenv("POCL_MAX_PTHREAD_COUNT", "17", 1);
    intercept();
    void *device;
    assert_ok(hr_cl_device_open(0, &device));
    hr_cl_device_close(device);
    hr_cl.CreateContext = note_listed;
    hr_cl.CreateCommandQueue = queue_if_listed;
    assert_true(hr_cl_can_limit(device));

    hr_stream *streams[] = {stream_on(opencl()), stream_on(opencl()), stream_on(opencl())};
    const int32_t asked[] = {1, 8, 16}, granted[] = {3, 6, 15};
    for (size_t i = 0; i < COUNT(asked); i++) {
        assert_ok(hr_stream_set_compute_limit(streams[0], (hr_compute_limit){asked[i], 1}));
        run_with_units(streams[0], granted[i]);
    }
    assert_fails(hr_streams_partition(streams, (int32_t[]){15, 2}, 2), HR_ERROR_INVALID,
                 "groups of 3");
    assert_ok(hr_streams_partition(streams, (int32_t[]){3, 7, 7}, 3));
    run_with_units(streams[0], 3);
    cl_device_id second = run_with_units(streams[1], 6);
    assert_ptr_not_equal(run_with_units(streams[2], 6), second);
}
