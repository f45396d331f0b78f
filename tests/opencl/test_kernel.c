// The OpenCL half of kernel.h, plain kernels, and the compiler.
#include "pocl.h"

#include <CL/cl.h>

// ---- kernel.h ----

// `dot` and `step` are also OpenCL's functions, and PoCL's macros.
static const char portable_source[] =
    "  #  include \"headrace/kernel.h\" // any spelling\n"
    "HR_GROUP_KERNEL(dot, HR_OUT(float, y), HR_IN(unsigned char, x), HR_I64(step)) {\n"
    "    HR_FOR_GROUP (row) {\n"
    "        for (int turn = 0; turn < 2; turn++) {\n"
    "            float sum, least;\n"
    "            HR_SUM(sum, j, step - turn, x[row * step + j]);\n"
    "            HR_MAX(least, j, step - turn, -fabsf(x[row * step + j]));\n"
    "            if (HR_LEADER) y[turn * HR_ITEMS + row] = sum + least / 1024;\n"
    "        }\n"
    "    }\n"
    "}\n"
    "HR_KERNEL(note_ends, HR_INOUT(int64_t, ends)) {\n"
    "    HR_FOR (i) if (i < 1 || i >= HR_ITEMS - 1) ends[i > 0] += i + 1;\n"
    "}\n"
    "HR_KERNEL(echo, HR_I32(a), HR_F64(b), HR_IN(char, none), HR_F32(c), HR_U32(d),\n"
    "          HR_OUT(double, y), HR_I64(e), HR_U64(f)) {\n"
    "    HR_FOR (i) y[0] = a, y[1] = b, y[2] = c, y[3] = d, y[4] = e, y[5] = f;\n"
    "}\n";

TEST(a_kernel_knows_its_signature) {
    const hr_kernel_info *info =
        hr_kernel_get_info(kernel_in(compile(portable_source), "dot", NULL));
    assert_true(info->portable && info->grouped);
    assert_int_equal(info->parameter_count, 3);
    assert_string_equal(info->parameters[1].element_type, "unsigned char");
    assert_string_equal(info->parameters[2].name, "step");
}

TEST_BOTH(every_kind_of_argument_arrives) {
    const double expected[] = {-3, 0.1, 1.5, UINT32_MAX, -0x1p40, 0x1p63};
    double got[COUNT(expected)];
    hr_buffer y = zeros(sizeof got);
    assert_ok(hr_launch(NULL, kernel_in(compile(portable_source), "echo", NULL), 1,
                        HR_ARGS(hr_arg_int(-3), hr_arg_float(0.1), hr_arg_buffer(zeros(0)),
                                hr_arg_float(1.5), hr_arg_uint(UINT32_MAX), hr_arg_buffer(y),
                                hr_arg_int(-((int64_t)1 << 40)), hr_arg_uint((uint64_t)1 << 63))));
    download(NULL, got, y, sizeof got);
    assert_memory_equal(got, expected, sizeof got);
}

TEST_BOTH(reductions_are_right_for_any_length_and_any_slice) {
    enum { ROWS = 3, LONGEST = 1000 };
    assert_ok(hr_device_configure(opencl(), "lanes", "128"));
    hr_kernel *dot = kernel_in(compile(portable_source), "dot", NULL);
    uint8_t bytes[1 + ROWS * LONGEST];
    for (size_t i = 0; i < sizeof bytes; i++) bytes[i] = (uint8_t)(i * 37 % 13 + 1 + i % 2);
    float results[1 + 2 * ROWS];
    hr_buffer x = upload(bytes, sizeof bytes), y = zeros(sizeof results);

    static const int lengths[] = {2, 8, 9, 127, 128, 129, LONGEST};
    for (size_t i = 0; i < COUNT(lengths); i++) {
        assert_ok(
            hr_launch(NULL, dot, ROWS,
                      HR_ARGS(hr_arg_span(hr_slice(y, 4, HR_TO_END)),
                              hr_arg_span(hr_slice(x, 1, HR_TO_END)), hr_arg_int(lengths[i]))));
        download(NULL, results, y, sizeof results);
        for (int at = 0; at < 2 * ROWS; at++) {
            const uint8_t *row = &bytes[1 + at % ROWS * lengths[i]];
            int sum = 0, least = UINT8_MAX;
            for (int j = 0; j < lengths[i] - at / ROWS; j++) {
                sum += row[j];
                least = row[j] < least ? row[j] : least;
            }
            assert_true(results[1 + at] == (float)sum - (float)least / 1024);
        }
    }
}

TEST(a_range_too_long_for_one_command_is_run_once) {
    const int64_t items = ((int64_t)1 << 26) + 130;
    int64_t ends[2];
    hr_buffer y = zeros(sizeof ends);
    assert_ok(hr_launch(NULL, kernel_in(compile(portable_source), "note_ends", NULL), items,
                        HR_ARGS(hr_arg_buffer(y))));
    download(NULL, ends, y, sizeof ends);
    assert_int_equal(ends[0], 1);
    assert_int_equal(ends[1], items);
}

TEST_BOTH(a_kernel_outlives_its_devices_release) {
    hr_kernel *kernel = increase_kernel();
    assert_ok(hr_device_release(opencl()));
    hr_buffer y = zeros(4);
    increase(NULL, kernel, y, 5);
    assert_int_equal(first_int(NULL, y), 5);
}

// ---- Plain kernels ----

static const char plain_source[] =
    "kernel void count(global int *y, int start) { y[get_global_id(0)] = start + get_global_id(0); "
    "}\n"
    "kernel void mirror(global int *y, local int *tile) {\n"
    "    size_t lane = get_local_id(1), at = get_global_id(0) * 4 + lane;\n"
    "    tile[lane] = y[at];\n"
    "    barrier(CLK_LOCAL_MEM_FENCE);\n"
    "    y[at] = tile[3 - lane];\n"
    "}\n";

TEST_BOTH(plain_kernels_take_a_range_or_a_grid) {
    hr_module *module = compile(plain_source);
    hr_kernel *count = kernel_in(module, "count", "out y, i32 start");
    hr_kernel *mirror = kernel_in(module, "mirror", "inout y");
    int32_t items[128 + 9];
    hr_buffer y = zeros(sizeof items);
    hr_arg tail = hr_arg_span(hr_slice(y, 512, HR_TO_END));
    assert_ok(hr_launch(NULL, count, 8, HR_ARGS(tail, hr_arg_int(1))));
    assert_ok(hr_launch_grid(NULL, mirror, &(hr_grid){{2, 1, 1}, {1, 4, 1}, 16}, &tail, 1));
    download(NULL, items, y, sizeof items);
    assert_memory_equal(&items[127], ((int32_t[]){0, 4, 3, 2, 1, 8, 7, 6, 5, 0}), 40);

    hr_status status =
        hr_launch(NULL, count, 1, HR_ARGS(hr_arg_span(hr_slice(y, 4, 4)), hr_arg_int(6)));
    if (uses_svm()) {
        assert_ok(status);
    } else {
        assert_fails(status, HR_ERROR_UNSUPPORTED, "'y'", "multiple of 128", "4 past", "kernel.h");
    }
    download(NULL, items, y, 8);
    assert_int_equal(items[1], uses_svm() ? 6 : 0);
}

TEST_BOTH(a_wrong_signature_or_grid_is_refused) {
    hr_module *module = compile(plain_source);
    hr_arg y = hr_arg_buffer(zeros(64)), one = hr_arg_int(1);
    assert_fails(hr_launch(NULL, kernel_in(module, "count", "out y"), 1, HR_ARGS(y)),
                 HR_ERROR_SIGNATURE, "source has 2 parameters", "signature has 1");
    assert_fails(hr_launch(NULL, kernel_in(module, "count", "i64 y, i32 n"), 1, HR_ARGS(one, one)),
                 HR_ERROR_SIGNATURE, "'y' is a number");
    assert_fails(hr_launch(NULL, kernel_in(module, "count", "out y, in n"), 1, HR_ARGS(y, y)),
                 HR_ERROR_SIGNATURE, "'n' is a buffer");
    assert_fails(hr_launch(NULL, kernel_in(module, "count", "out y, i64 n"), 1, HR_ARGS(y, one)),
                 HR_ERROR_SIGNATURE, "'n'", "CL_INVALID_ARG_SIZE");

    hr_kernel *mirror = kernel_in(module, "mirror", "inout y");
    hr_grid crowded = {{1, 1, 1}, {UINT32_MAX, UINT32_MAX, 2}, 16};
    assert_fails(hr_launch_grid(NULL, mirror, &crowded, &y, 1), HR_ERROR_INVALID, "its limit of");
    hr_grid greedy = {{1, 1, 1}, {1, 4, 1}, UINT32_MAX};
    assert_fails(hr_launch_grid(NULL, mirror, &greedy, &y, 1), HR_ERROR_INVALID, "shared_bytes");
    hr_kernel *missing;
    assert_fails(hr_kernel_create_from_module(module, "absent", &missing), HR_ERROR_NOT_FOUND,
                 "no kernel 'absent'");
    finish(NULL);
}

// ---- The compiler ----

static hr_status try_module(hr_module_desc desc) {
    desc.struct_size = sizeof desc;
    hr_module *module = NULL;
    hr_status status = hr_module_create(opencl(), &desc, &module);
    hr_module_release(module);
    return status;
}

TEST(the_log_names_the_module_and_its_own_line) {
    hr_module_desc desc = {
        .name = "my \"file\".cl",
        .data = "#include <headrace/kernel.h>\n\nHR_KERNEL(f, HR_OUT(int, y)) { y[0] = UNSAID; }",
    };
    assert_fails(try_module(desc), HR_ERROR_COMPILE, "my _file_.cl:3:", "UNSAID");
    desc.options = "--colour";
    assert_fails(try_module(desc), HR_ERROR_COMPILE, "--colour");
    desc.options = "-DUNSAID=1";
    assert_ok(try_module(desc));
}

TEST(a_program_binary_is_a_module) {
    void *queue;
    cl_context context;
    assert_ok(hr_stream_get_native(stream_on(opencl()), &queue));
    clGetCommandQueueInfo(queue, CL_QUEUE_CONTEXT, sizeof(cl_context), &context, NULL);
    cl_program program =
        clCreateProgramWithSource(context, 1, &(const char *){plain_source}, NULL, NULL);
    assert_int_equal(clBuildProgram(program, 0, NULL, "", NULL, NULL), CL_SUCCESS);
    hr_module_desc desc = {.struct_size = sizeof desc, .format = HR_MODULE_BINARY};
    clGetProgramInfo(program, CL_PROGRAM_BINARY_SIZES, sizeof desc.size, &desc.size, NULL);
    void *binary = malloc(desc.size);
    defer(free, binary);
    clGetProgramInfo(program, CL_PROGRAM_BINARIES, sizeof binary, &binary, NULL);
    clReleaseProgram(program);

    hr_module *module;
    desc.data = binary;
    assert_ok(hr_module_create(opencl(), &desc, &module));
    hr_buffer y = zeros(4);
    increase(NULL, kernel_in(module, "count", "out y, i32 start"), y, 41);
    hr_module_release(module);
    assert_int_equal(first_int(NULL, y), 41);

    desc.data = plain_source;
    desc.size = sizeof plain_source;
    assert_fails(try_module(desc), HR_ERROR_INVALID, "not a program binary");
}
