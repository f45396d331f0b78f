// Calls a vendor's BLAS from a captured graph: OpenBLAS on the CPU, and cuBLAS on a GPU. The graph
// is a small network, y = relu(x w) v, whose products are native calls. It is replayed on new
// inputs, and checked against plain loops.
#include <headrace/headrace.h>
#include <headrace/kernel.h>

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { BATCH = 8, INPUTS = 24, HIDDEN = 32, OUTPUTS = 10, RUNS = 3, WORKSPACE_SIZE = 4 << 20 };

static void check(hr_status status) {
    if (status == HR_OK) return;
    fprintf(stderr, "%s\n", hr_error_message());
    exit(EXIT_FAILURE);
}

// ---- The libraries. A program that needs only one would link to it instead. ----

static void *load(const char *name, const char *older_name) {
    void *library = dlopen(name, RTLD_NOW);
    if (!library && older_name) library = dlopen(older_name, RTLD_NOW);
    if (!library) check(hr_fail(HR_ERROR_NOT_FOUND, "this needs %s: %s", name, dlerror()));
    return library;
}

static void *find(void *library, const char *name) {
    void *function = dlsym(library, name);
    if (!function) check(hr_fail(HR_ERROR_NOT_FOUND, "%s", dlerror()));
    return function;
}

// c = a b, in row-major order, with a row of c for each item.
static const char signature[] = "out float c[items * n], in float a[items * k], in float b[k * n], "
                                "i32 n, i32 k, out workspace[room bytes], i32 room";
enum { C, A, B, N, K, WORKSPACE, ROOM };

static void (*cblas_sgemm)(int order, int transpose_a, int transpose_b, int m, int n, int k,
                           float alpha, const float *a, int lda, const float *b, int ldb,
                           float beta, float *c, int ldc);

// On the CPU this is called in stream order, on every run, and does the work.
static hr_status multiply_with_openblas(const hr_native_call *call) {
    enum { ROW_MAJOR = 101, NO_TRANSPOSE = 111 };
    const hr_value *given = call->arguments;
    int n = given[N].i32, k = given[K].i32;
    cblas_sgemm(ROW_MAJOR, NO_TRANSPOSE, NO_TRANSPOSE, (int)call->items, n, k, 1, given[A].pointer,
                k, given[B].pointer, n, 0, given[C].pointer, n);
    return HR_OK;
}

static struct {
    void *handle;
    int (*create)(void **handle);
    int (*destroy)(void *handle);
    int (*set_stream)(void *handle, void *stream);
    int (*set_workspace)(void *handle, void *workspace, size_t size);
    int (*sgemm)(void *handle, int transpose_a, int transpose_b, int m, int n, int k,
                 const float *alpha, const float *a, int lda, const float *b, int ldb,
                 const float *beta, float *c, int ldc);
} cublas;

// On a GPU this queues the work, with the GPU's context current. A graph records what it queues,
// so cuBLAS is given a workspace and need not allocate one.
static hr_status multiply_with_cublas(const hr_native_call *call) {
    const hr_value *given = call->arguments;
    const float one = 1, zero = 0;
    int n = given[N].i32, k = given[K].i32;
    size_t room = (size_t)given[ROOM].i32;
    int code = cublas.handle ? 0 : cublas.create(&cublas.handle);
    if (!code) code = cublas.set_stream(cublas.handle, call->stream);
    if (!code) code = cublas.set_workspace(cublas.handle, given[WORKSPACE].pointer, room);
    if (!code) { // it is column-major, where the same bytes are the transposes: c' = b' a'
        code = cublas.sgemm(cublas.handle, 0, 0, n, (int)call->items, k, &one, given[B].pointer, n,
                            given[A].pointer, k, &zero, given[C].pointer, n);
    }
    return code ? hr_fail(HR_ERROR_SYSTEM, "cuBLAS gave status %d", code) : HR_OK;
}

static hr_kernel *load_blas(hr_device *device) {
    hr_kernel_desc desc = {.struct_size = sizeof desc, .signature = signature, .is_matrix = true};
    if (strcmp(hr_device_type(device), "cpu") == 0) {
        cblas_sgemm = find(load("libopenblas.so.0", NULL), "cblas_sgemm");
        desc.name = "OpenBLAS";
        desc.native = multiply_with_openblas;
    } else if (strcmp(hr_device_get_properties(device)->driver, "cuda") == 0) {
        void *library = load("libcublas.so.13", "libcublas.so.12");
        cublas.create = find(library, "cublasCreate_v2");
        cublas.destroy = find(library, "cublasDestroy_v2");
        cublas.set_stream = find(library, "cublasSetStream_v2");
        cublas.set_workspace = find(library, "cublasSetWorkspace_v2");
        cublas.sgemm = find(library, "cublasSgemm_v2");
        desc.name = "cuBLAS";
        desc.native = multiply_with_cublas;
    } else {
        check(hr_fail(HR_ERROR_UNSUPPORTED, "this knows no BLAS for %s", hr_device_name(device)));
    }
    hr_kernel *multiply;
    check(hr_kernel_create(device, &desc, &multiply));
    return multiply;
}

// ---- The network ----

static const char source[] =
    "#include <headrace/kernel.h>\n"
    "HR_KERNEL(relu, HR_INOUT(float, h, items)) { HR_FOR(i) h[i] = h[i] > 0 ? h[i] : 0; }\n";

static hr_kernel *multiply, *relu;
static float host_x[BATCH][INPUTS], host_w[INPUTS][HIDDEN], host_v[HIDDEN][OUTPUTS];
static float host_y[BATCH][OUTPUTS];
static hr_buffer x, w, v, y, workspace;

static void queue_product(hr_buffer c, hr_buffer a, hr_buffer b, int n, int k) {
    check(hr_launch(NULL, multiply, BATCH,
                    HR_ARGS(hr_arg_buffer(c), hr_arg_buffer(a), hr_arg_buffer(b), hr_arg_int(n),
                            hr_arg_int(k), hr_arg_buffer(workspace), hr_arg_int(WORKSPACE_SIZE))));
}

static void queue_network(void) {
    hr_buffer hidden; // in a capture, it becomes a temp of the graph
    check(hr_buffer_allocate(NULL, sizeof(float[BATCH][HIDDEN]), &hidden));
    queue_product(hidden, x, w, HIDDEN, INPUTS);
    check(hr_launch(NULL, relu, BATCH * HIDDEN, HR_ARGS(hr_arg_buffer(hidden))));
    queue_product(y, hidden, v, OUTPUTS, HIDDEN);
    check(hr_buffer_release(hidden));
}

// Small whole numbers, so that the sums are exact in any order.
static void randomize(hr_buffer buffer, void *host, size_t size) {
    for (size_t i = 0; i < size / sizeof(float); i++) ((float *)host)[i] = (float)(rand() % 7 - 3);
    check(hr_copy_from_host(NULL, hr_whole(buffer), host, size));
}

static void verify(void) {
    check(hr_copy_to_host(NULL, host_y, hr_whole(y), sizeof host_y, HR_FOREVER));
    for (int row = 0; row < BATCH; row++) {
        float expected[OUTPUTS] = {0};
        for (int unit = 0; unit < HIDDEN; unit++) {
            float sum = 0;
            for (int i = 0; i < INPUTS; i++) sum += host_x[row][i] * host_w[i][unit];
            for (int i = 0; i < OUTPUTS && sum > 0; i++) expected[i] += sum * host_v[unit][i];
        }
        for (int i = 0; i < OUTPUTS; i++) {
            if (host_y[row][i] == expected[i]) continue;
            check(hr_fail(HR_ERROR_EXECUTION, "y[%d][%d] is wrong", row, i));
        }
    }
}

int main(void) {
    hr_device *device;
    hr_module *module;
    check(hr_current_device(&device));
    multiply = load_blas(device);
    check(hr_module_create_from_source(device, source, &module));
    check(hr_kernel_create_from_module(module, "relu", &relu));
    hr_buffer *const buffers[] = {&x, &w, &v, &y, &workspace};
    const size_t sizes[] = {sizeof host_x, sizeof host_w, sizeof host_v, sizeof host_y,
                            WORKSPACE_SIZE};
    const size_t count = sizeof sizes / sizeof sizes[0];
    for (size_t i = 0; i < count; i++) check(hr_buffer_allocate(NULL, sizes[i], buffers[i]));
    randomize(x, host_x, sizeof host_x);
    randomize(w, host_w, sizeof host_w);
    randomize(v, host_v, sizeof host_v);

    // A library sets itself up on first use, which a driver may not allow while it records.
    queue_network();
    verify();

    hr_graph *graph;
    check(hr_graph_create(device, "network", &graph));
    check(hr_capture_begin(NULL, graph));
    queue_network();
    check(hr_capture_end(NULL));
    for (int run = 0; run < RUNS; run++) {
        randomize(x, host_x, sizeof host_x);
        check(hr_graph_launch(graph, NULL));
        verify();
    }
    printf("%d replays with %s on %s are right\n", RUNS, hr_kernel_get_info(multiply)->name,
           hr_device_name(device));

    hr_graph_release(graph);
    if (cublas.handle) cublas.destroy(cublas.handle);
    for (size_t i = 0; i < count; i++) check(hr_buffer_release(*buffers[i]));
    hr_kernel_release(relu);
    hr_kernel_release(multiply);
    hr_module_release(module);
}
