// Failing the calls to a back end, and to the driver behind it.
#include "../../backends/opencl/driver.h"
#include "device/device.h"
#include "inject.h"

#include <dlfcn.h>

// ---- The back end's table ----

static hr_backend real;
static hr_device *losable; // a sim device

static hr_status refusal(const char *name, hr_status status) {
    if (losable && must_lose(name)) assert_ok(real.device_configure(losable->index, "lose", "now"));
    return must_fail(CALL_BACKEND, name) ? hr_fail(status, "injected into %s", name) : HR_OK;
}

// All that can fail and leave the device alive. X(name, status, parameters, arguments)
// clang-format off
#define SUBMIT(X, name) X(name, SYSTEM, (void *queue, const hr_command *command), (queue, command))
#define TAKE(X, name, out) \
    X(name, OUT_OF_MEMORY, (void *device, uint64_t size, out result), (device, size, result))
#define FUNCTIONS(X) \
    X(device_open, SYSTEM, (int index, void **out), (index, out)) \
    TAKE(X, memory_allocate, hr_address *) TAKE(X, range_reserve, hr_address *) \
    TAKE(X, host_allocate, void **) \
    X(pages_map, OUT_OF_MEMORY, (void *device, hr_address at, uint64_t size, uint64_t count), \
      (device, at, size, count)) \
    X(memory_info, SYSTEM, (void *device, uint64_t *left, uint64_t *all), (device, left, all)) \
    X(queue_create, SYSTEM, (void *device, const hr_queue_desc *desc, void **out), \
      (device, desc, out)) \
    SUBMIT(X, queue_launch) SUBMIT(X, queue_copy) SUBMIT(X, queue_fill) SUBMIT(X, queue_call) \
    SUBMIT(X, queue_wait) SUBMIT(X, queue_native) SUBMIT(X, queue_graph) SUBMIT(X, queue_limit) \
    X(fence_record, SYSTEM, (void *queue, hr_fence *out), (queue, out)) \
    X(stamp_record, SYSTEM, (void *queue, void **out), (queue, out)) \
    X(stamp_elapsed, SYSTEM, (void *start, void *end, double *out), (start, end, out)) \
    X(module_load, SYSTEM, (void *device, const hr_module_desc *desc, void **out), \
      (device, desc, out)) \
    X(module_find, SYSTEM, (void *module, const char *name, void **out, const char **signature), \
      (module, name, out, signature)) \
    X(graph_create, OUT_OF_MEMORY, \
      (void *device, const hr_step *const *steps, uint32_t count, void **out), \
      (device, steps, count, out)) \
    X(limit_grant, SYSTEM, (void *device, hr_limit_command *limit), (device, limit))
// clang-format on

#define DEFINE(name, status, parameters, arguments) \
    static hr_status failing_##name parameters { \
        HR_TRY(refusal(#name, HR_ERROR_##status)); \
        return real.name arguments; \
    }
FUNCTIONS(DEFINE)

static void rewrite_table(hr_device *device) {
    hr_backend *table = (hr_backend *)device->backend;
    real = *table;
#define REPLACE(name, ...) \
    if (table->name) table->name = failing_##name; \
    for (hr_submit_function *slot = device->submit; slot < device->submit + HR_COMMAND_KINDS; \
         slot++) { \
        if (real.name && (void *)*slot == (void *)real.name) \
            *(void **)slot = (void *)failing_##name; \
    }
    FUNCTIONS(REPLACE)
}

// ---- The CUDA and HIP doubles ----

static atomic_bool is_driver_spared;

void spare_the_driver(void) { is_driver_spared = true; }

// A call that gives something back has nobody to report to, and one that only asks fails only when
// the context has.
static int answer_for_gpu(const char *entry) {
    enum { OUT_OF_MEMORY = 2, ILLEGAL_ADDRESS = 700 };
    static const char *const spared[] = {"Destroy",      "Free",     "Release",    "Unmap",
                                         "Unload",       "cuCtx",    "cuThread",   "Query",
                                         "Synchronize",  "GetError", "EndCapture", "hipGetDevice",
                                         "hipSetDevice", "hipThread"};
    if (is_driver_spared) return 0;
    for (size_t i = 0; i < COUNT(spared); i++) {
        if (strstr(entry, spared[i])) return 0;
    }
    if (must_lose(entry)) return ILLEGAL_ADDRESS;
    return must_fail(CALL_DRIVER, entry) ? OUT_OF_MEMORY : 0;
}

static void intercept_gpu(const char *driver) {
    bool is_hip = strcmp(driver, "hip") == 0;
    void *library = dlopen(is_hip ? "libamdhip64.so.7" : "libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
    void (*ask)(int (*)(const char *));
    *(void **)&ask = dlsym(library, is_hip ? "hip_double_ask" : "cuda_double_ask");
    assert_non_null(ask);
    ask(answer_for_gpu);
}

// ---- OpenCL ----

static hr_cl_driver real_cl;

// Their parameters are all words, so one shape serves. X(name, where its code goes)
#define WORDS word a, word b, word c, word d, word e, word f, word g, word h, word i, word j
typedef void *word;

// clang-format off
#define CL_FUNCTIONS(X) \
    X(CreateContext, f) X(CreateCommandQueue, d) X(CreateBuffer, e) X(CreateSubBuffer, e) \
    X(CreateProgramWithSource, e) X(CreateProgramWithBinary, g) X(CreateKernel, c) \
    X(CreateUserEvent, b) X(EnqueueMapBuffer, j) X(SVMAlloc, &code) X(SetKernelArg, 0) \
    X(SetKernelArgSVMPointer, 0) X(EnqueueNDRangeKernel, 0) X(EnqueueReadBuffer, 0) \
    X(EnqueueWriteBuffer, 0) X(EnqueueCopyBuffer, 0) X(EnqueueFillBuffer, 0) \
    X(EnqueueSVMMemcpy, 0) X(EnqueueSVMMemFill, 0) X(EnqueueMarkerWithWaitList, 0) \
    X(EnqueueBarrierWithWaitList, 0)
// clang-format on

#define DEFINE_CL(name, place) \
    static intptr_t failing_cl##name(WORDS) { \
        enum { OUT_OF_HOST_MEMORY = -6 }; \
        intptr_t (*function)(WORDS) = (intptr_t(*)(WORDS))(void *)real_cl.name; \
        if (!must_fail(CALL_DRIVER, "cl" #name)) return function(a, b, c, d, e, f, g, h, i, j); \
        cl_int code = OUT_OF_HOST_MEMORY, *out_code = (place); \
        if (out_code) *out_code = code; \
        return out_code ? 0 : code; \
    }
CL_FUNCTIONS(DEFINE_CL)

static void intercept_opencl(void) {
    real_cl = hr_cl;
#define REPLACE_CL(name, place) *(void **)&hr_cl.name = (void *)failing_cl##name;
    CL_FUNCTIONS(REPLACE_CL)
}

void intercept(hr_device *device) {
    const char *type = hr_device_type(device);
    rewrite_table(device);
    if (strcmp(type, "sim") == 0) losable = device;
    if (strcmp(type, "gpu") == 0) intercept_gpu(hr_device_get_properties(device)->driver);
    if (strcmp(type, "opencl") == 0) intercept_opencl();
}
