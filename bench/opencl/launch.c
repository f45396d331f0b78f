// The time to launch and run an empty kernel with one buffer: through Headrace, and directly on a
// plain queue of the same context. A kernel of kernel.h is told the size of its range, so its
// direct twin takes a count too. HEADRACE_OPENCL_MEMORY chooses Headrace's path.
#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>
#include <headrace/headrace.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { LAUNCHES = 1000, ROUNDS = 401 };

#define PLAIN "kernel void plain(global float *y) {}\n"

static const char source[] = "#include <headrace/kernel.h>\n"
                             "HR_KERNEL(portable, HR_INOUT(float, y)) {}\n" PLAIN;
static const char *direct_source = "kernel void portable(global float *y, long n) {}\n" PLAIN;

typedef struct contestants {
    bool is_portable;
    hr_stream *stream;
    hr_kernel *kernel;
    hr_buffer buffer;
    cl_command_queue queue;
    cl_kernel twin;
    cl_mem memory;
} contestants;

static void need(hr_status status) {
    if (status == HR_OK) return;
    fprintf(stderr, "%s\n", hr_error_message());
    exit(EXIT_FAILURE);
}

static void need_cl(cl_int code) {
    if (code != CL_SUCCESS) need(hr_fail(HR_ERROR_SYSTEM, "OpenCL gave error %d", code));
}

static contestants prepare(const char *name, const char *signature) {
    contestants c = {.is_portable = !signature};
    hr_device *device;
    hr_module *module;
    void *native;
    need(hr_device_find("opencl", &device));
    need(hr_stream_create(device, 0, &c.stream));
    need(hr_module_create_from_source(device, source, &module));
    hr_kernel_desc desc = {
        .struct_size = sizeof desc, .name = name, .signature = signature, .module = module};
    need(hr_kernel_create(device, &desc, &c.kernel));
    need(hr_buffer_allocate(c.stream, sizeof(float), &c.buffer));

    hr_stream *lender;
    cl_context context;
    cl_device_id id;
    need(hr_default_stream(device, &lender));
    need(hr_stream_get_native(lender, &native));
    need_cl(clGetCommandQueueInfo(native, CL_QUEUE_CONTEXT, sizeof(cl_context), &context, NULL));
    need_cl(clGetCommandQueueInfo(native, CL_QUEUE_DEVICE, sizeof(cl_device_id), &id, NULL));
    cl_program program = clCreateProgramWithSource(context, 1, &direct_source, NULL, NULL);
    need_cl(clBuildProgram(program, 1, &id, "", NULL, NULL));
    c.queue = clCreateCommandQueue(context, id, 0, NULL);
    c.twin = clCreateKernel(program, name, NULL);
    c.memory = clCreateBuffer(context, CL_MEM_READ_WRITE, sizeof(float), NULL, NULL);
    return c;
}

static void through_headrace(const contestants *c) {
    for (int i = 0; i < LAUNCHES; i++) {
        need(hr_launch(c->stream, c->kernel, 1, HR_ARGS(hr_arg_buffer(c->buffer))));
    }
    need(hr_stream_synchronize(c->stream, HR_FOREVER));
}

static void directly(const contestants *c) {
    const size_t one = 1;
    const cl_long n = 1;
    for (int i = 0; i < LAUNCHES; i++) {
        need_cl(clSetKernelArg(c->twin, 0, sizeof(cl_mem), &c->memory));
        if (c->is_portable) need_cl(clSetKernelArg(c->twin, 1, sizeof n, &n));
        need_cl(clEnqueueNDRangeKernel(c->queue, c->twin, 1, NULL, &one, &one, 0, NULL, NULL));
    }
    need_cl(clFinish(c->queue));
}

static double nanoseconds_each(void (*run)(const contestants *), const contestants *c) {
    struct timespec start, end;
    clock_gettime(CLOCK_MONOTONIC, &start);
    run(c);
    clock_gettime(CLOCK_MONOTONIC, &end);
    return (1e9 * (double)(end.tv_sec - start.tv_sec) + (double)(end.tv_nsec - start.tv_nsec)) /
           LAUNCHES;
}

static int by_value(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static void report(const char *name, double values[ROUNDS]) {
    qsort(values, ROUNDS, sizeof *values, by_value);
    printf("  %-14s %8.2f  (quartiles %.2f, %.2f)\n", name, values[ROUNDS / 2], values[ROUNDS / 4],
           values[ROUNDS * 3 / 4]);
}

static void compare(const char *name, const char *signature) {
    contestants c = prepare(name, signature);
    through_headrace(&c);
    directly(&c);
    double ours[ROUNDS], theirs[ROUNDS], ratios[ROUNDS];
    for (int i = 0; i < ROUNDS; i++) {
        ours[i] = nanoseconds_each(through_headrace, &c);
        theirs[i] = nanoseconds_each(directly, &c);
        ratios[i] = ours[i] / theirs[i];
    }
    printf("%s kernel\n", name);
    report("headrace, ns", ours);
    report("direct, ns", theirs);
    report("ratio", ratios);
}

int main(void) {
    compare("plain", "inout y");
    compare("portable", NULL);
    return EXIT_SUCCESS;
}
