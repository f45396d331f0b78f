// Launching an empty kernel with one buffer: through Headrace, and directly on a plain queue of the
// same context. HEADRACE_OPENCL_MEMORY chooses Headrace's path.
#include "work.h"

#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>

#include <stdlib.h>

enum { LAUNCHES = 1000 };

#define PLAIN "kernel void plain(global float *y) {}\n"

typedef struct direct {
    cl_command_queue queue;
    cl_kernel kernel;
    cl_mem memory;
} direct;

static void check_cl(cl_int code) {
    if (code != CL_SUCCESS) check(hr_fail(HR_ERROR_SYSTEM, "OpenCL gave error %d", code));
}

static void run_directly(void *state) {
    const direct *self = state;
    const size_t one = 1;
    for (int i = 0; i < LAUNCHES; i++) {
        check_cl(clSetKernelArg(self->kernel, 0, sizeof(cl_mem), &self->memory));
        check_cl(
            clEnqueueNDRangeKernel(self->queue, self->kernel, 1, NULL, &one, &one, 0, NULL, NULL));
    }
    check_cl(clFinish(self->queue));
}

static contender direct_contender(void) {
    hr_stream *lender;
    void *native;
    cl_context context;
    cl_device_id id;
    check(hr_default_stream(NULL, &lender));
    check(hr_stream_get_native(lender, &native));
    check_cl(clGetCommandQueueInfo(native, CL_QUEUE_CONTEXT, sizeof(cl_context), &context, NULL));
    check_cl(clGetCommandQueueInfo(native, CL_QUEUE_DEVICE, sizeof(cl_device_id), &id, NULL));
    cl_program program = clCreateProgramWithSource(context, 1, (const char *[]){PLAIN}, NULL, NULL);
    check_cl(clBuildProgram(program, 1, &id, "", NULL, NULL));
    direct *self = allocate(sizeof *self);
    self->queue = clCreateCommandQueue(context, id, 0, NULL);
    self->kernel = clCreateKernel(program, "plain", NULL);
    self->memory = clCreateBuffer(context, CL_MEM_READ_WRITE, sizeof(float), NULL, NULL);
    return (contender){"the driver, called directly", PEER, self, run_directly, .destroy = free};
}

static contender through_headrace(const char *title, const char *name, const char *signature) {
    hr_kernel_desc desc = {.struct_size = sizeof desc, .name = name, .signature = signature};
    hr_kernel *kernel;
    check(hr_module_create_from_source(
        NULL, "#include <headrace/kernel.h>\nHR_KERNEL(portable, HR_INOUT(float, y)) {}\n" PLAIN,
        &desc.module));
    check(hr_kernel_create(NULL, &desc, &kernel));
    hr_module_release(desc.module);
    return launcher(title, kernel, 1, (sequence){1, LAUNCHES});
}

void race_opencl(race *self) {
    contender portable = through_headrace("Headrace, a kernel of kernel.h", "portable", NULL);
    portable.role = ASIDE; // it takes a second argument, the size of its range
    enter(self, through_headrace("Headrace", "plain", "inout y"));
    enter(self, direct_contender());
    enter(self, portable);
    self->units = LAUNCHES;
    self->runs = 25;
}
