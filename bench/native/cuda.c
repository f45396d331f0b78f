// Launching an empty kernel with one buffer on a GPU, and replaying a chain of them: through
// Headrace, and directly on a stream of the same context.
#include "../cuda_driver.h"
#include "work.h"

#include <nvrtc.h>

enum { KERNELS = 1000, NODES = 100, RUNS = 3 }; // a run is KERNELS kernels, and then a wait

static const char source[] = "extern \"C\" __global__ void plain(float *y) {}\n";
static const hr_grid one_thread = {{1, 1, 1}, {1, 1, 1}, 0};

static CUcontext context;

static void push_context(void *state) {
    (void)state;
    CUDA(cuCtxPushCurrent, context);
}

static void pop_context(void *state) {
    (void)state;
    CUDA(cuCtxPopCurrent, &context);
}

static contender with_context_current(contender self) {
    self.before = push_context;
    self.after = pop_context;
    return self;
}

// ---- The driver ----

typedef struct direct {
    CUstream stream;
    CUfunction function;
    CUdeviceptr memory;
    CUgraphExec graph;
} direct;

static void check_nvrtc(nvrtcResult code) {
    if (code != NVRTC_SUCCESS) check(hr_fail(HR_ERROR_SYSTEM, "NVRTC gave error %d", (int)code));
}

// With the NVRTC that Headrace has loaded: to a cubin, or to PTX if the GPU is newer than that.
static CUmodule compile(void) {
    char nvrtc[32], architecture[32];
    int major;
    CUDA(cuDriverGetVersion, &major);
    for (major /= 1000; major > 0; major--) {
        (void)snprintf(nvrtc, sizeof nvrtc, "libnvrtc.so.%d", major);
        if (dlopen(nvrtc, RTLD_NOW | RTLD_NOLOAD)) break;
    }
    if (major <= 0) check(hr_fail(HR_ERROR_SYSTEM, "cannot tell which NVRTC is loaded"));
    hr_device *gpu;
    check(hr_device_find("gpu:0", &gpu));
    const hr_device_properties *properties = hr_device_get_properties(gpu);
    (void)snprintf(architecture, sizeof architecture, "-arch=sm_%d%d", properties->major,
                   properties->minor);

    const char *options[] = {architecture};
    nvrtcProgram program;
    size_t size;
    check_nvrtc(FUNCTION(nvrtc, nvrtcCreateProgram)(&program, source, "direct.cu", 0, NULL, NULL));
    bool is_cubin = FUNCTION(nvrtc, nvrtcCompileProgram)(program, 1, options) == NVRTC_SUCCESS;
    if (!is_cubin) check_nvrtc(FUNCTION(nvrtc, nvrtcCompileProgram)(program, 0, NULL));
    check_nvrtc((is_cubin ? FUNCTION(nvrtc, nvrtcGetCUBINSize)
                          : FUNCTION(nvrtc, nvrtcGetPTXSize))(program, &size));
    char *image = allocate(size);
    check_nvrtc(
        (is_cubin ? FUNCTION(nvrtc, nvrtcGetCUBIN) : FUNCTION(nvrtc, nvrtcGetPTX))(program, image));
    check_nvrtc(FUNCTION(nvrtc, nvrtcDestroyProgram)(&program));
    CUmodule module;
    CUDA(cuModuleLoadData, &module, image);
    free(image);
    return module;
}

static void queue_directly(direct *self, int count) {
    for (int i = 0; i < count; i++) {
        CUDA(cuLaunchKernel, self->function, 1, 1, 1, 1, 1, 1, 0, self->stream,
             (void *[]){&self->memory}, NULL);
    }
}

static void launch_directly(void *state) {
    direct *self = state;
    queue_directly(self, KERNELS);
    CUDA(cuStreamSynchronize, self->stream);
}

static void replay_directly(void *state) {
    const direct *self = state;
    for (int i = 0; i < KERNELS / NODES; i++) CUDA(cuGraphLaunch, self->graph, self->stream);
    CUDA(cuStreamSynchronize, self->stream);
}

static contender direct_contender(const char *name, void (*run)(void *state)) {
    direct *self = allocate(sizeof *self);
    CUdevice device;
    CUgraph graph;
    context = primary_context(&device);
    push_context(NULL);
    CUmodule module = compile();
    CUDA(cuModuleGetFunction, &self->function, module, "plain");
    CUDA(cuStreamCreate, &self->stream, CU_STREAM_NON_BLOCKING);
    CUDA(cuMemAlloc, &self->memory, sizeof(float));
    CUDA(cuStreamBeginCapture, self->stream, CU_STREAM_CAPTURE_MODE_RELAXED);
    queue_directly(self, NODES);
    CUDA(cuStreamEndCapture, self->stream, &graph);
    CUDA(cuGraphInstantiateWithFlags, &self->graph, graph, 0);
    CUDA(cuGraphDestroy, graph);
    pop_context(NULL);
    return with_context_current((contender){name, PEER, self, run, .destroy = free});
}

// ---- Headrace ----

typedef struct through {
    hr_stream *stream;
    hr_kernel *plain;
    hr_buffer buffer;
    hr_graph *graph;
} through;

static void launch_plain(void *state) {
    const through *self = state;
    for (int i = 0; i < KERNELS; i++) {
        check(hr_launch_grid(self->stream, self->plain, &one_thread,
                             HR_ARGS(hr_arg_buffer(self->buffer))));
    }
    check(hr_stream_synchronize(self->stream, HR_FOREVER));
}

static void replay(void *state) {
    const through *self = state;
    for (int i = 0; i < KERNELS / NODES; i++) check(hr_graph_launch(self->graph, self->stream));
    check(hr_stream_synchronize(self->stream, HR_FOREVER));
}

static void destroy_through(void *state) {
    through *self = state;
    hr_graph_release(self->graph);
    check(hr_buffer_release(self->buffer));
    hr_kernel_release(self->plain);
    hr_stream_release(self->stream);
    free(self);
}

static hr_kernel *plain_kernel(void) {
    hr_kernel_desc desc = {.struct_size = sizeof desc, .name = "plain", .signature = "inout y"};
    hr_kernel *kernel;
    check(hr_module_create_from_source(NULL, source, &desc.module));
    check(hr_kernel_create(NULL, &desc, &kernel));
    hr_module_release(desc.module);
    return kernel;
}

static contender through_headrace(const char *name, part role, void (*run)(void *state)) {
    through *self = allocate(sizeof *self);
    self->plain = plain_kernel();
    check(hr_stream_create(NULL, 0, &self->stream));
    check(hr_buffer_allocate(self->stream, sizeof(float), &self->buffer));
    self->graph = new_graph(HR_DISPATCH_REPLAY, 1);
    hr_arg buffer = hr_arg_buffer(self->buffer);
    hr_node_desc node = {.struct_size = sizeof node,
                         .kernel = self->plain,
                         .grid = &one_thread,
                         .args = &buffer,
                         .arg_count = 1};
    for (int i = 0; i < NODES; i++) check(hr_graph_add_node(self->graph, &node));
    return (contender){name, role, self, run, .destroy = destroy_through};
}

// ---- The races ----

// Headrace is judged on a thread with no context, which it must push and pop for each call.
static void enter_all(race *self, void (*ours)(void *), const char *peer, void (*theirs)(void *)) {
    enter(self, through_headrace("Headrace", HEADRACE, ours));
    enter(self, direct_contender(peer, theirs));
    enter(self, with_context_current(
                    through_headrace("Headrace, with the context already current", ASIDE, ours)));
    self->units = KERNELS;
    self->runs = RUNS;
}

void race_cuda_launch(race *self) {
    enter_all(self, launch_plain, "cuLaunchKernel", launch_directly);
}

void race_cuda_replay(race *self) { enter_all(self, replay, "a CUDA graph", replay_directly); }
