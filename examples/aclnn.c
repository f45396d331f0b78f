// Calls one of CANN's operators on Ascend: y = a * b, with aclnnMul, on eight vector cores.
//
// An operator is two calls, so it is two native calls here. The first plans the work, under the
// stream's compute limit, and says how much workspace it needs. That comes from the pool, and goes
// back as soon as the second has been queued.
#include <headrace/headrace.h>
#include <headrace/kernel.h>

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

enum { COUNT = 1024 }; // a buffer's neighbour would then touch it, but for the device's padding

static void check(hr_status status) {
    if (status == HR_OK) return;
    fprintf(stderr, "%s\n", hr_error_message());
    exit(EXIT_FAILURE);
}

// ---- The library. A program that is built with CANN would link to it instead. ----

static struct {
    void *(*create_tensor)(const int64_t *shape, uint64_t rank, int type, const int64_t *strides,
                           int64_t offset, int format, const int64_t *stored_shape,
                           uint64_t stored_rank, void *data);
    int (*destroy_tensor)(void *tensor);
    int (*plan)(void *a, void *b, void *y, uint64_t *out_workspace_size, void **out_executor);
    int (*run)(void *workspace, uint64_t workspace_size, void *executor, void *stream);
} aclnn;

static void *find(const char *name) {
    void *library = dlopen("libopapi.so", RTLD_NOW);
    void *function = library ? dlsym(library, name) : NULL;
    if (!function) check(hr_fail(HR_ERROR_NOT_FOUND, "this needs CANN's operators: %s", dlerror()));
    return function;
}

// ---- The operator. On Ascend a native call is called during its launch. ----

enum { Y, A, B, WORKSPACE };

static struct {
    void *tensors[WORKSPACE], *executor;
    uint64_t workspace_size;
} product;

static hr_status plan_product(const hr_native_call *call) {
    enum { FLOAT32 = 0, PLAIN_LAYOUT = 2 };
    void **tensors = product.tensors;
    for (int i = Y; i <= B; i++) {
        tensors[i] = aclnn.create_tensor(&call->items, 1, FLOAT32, &(int64_t){1}, 0, PLAIN_LAYOUT,
                                         &call->items, 1, call->arguments[i].pointer);
    }
    int code =
        aclnn.plan(tensors[A], tensors[B], tensors[Y], &product.workspace_size, &product.executor);
    return code ? hr_fail(HR_ERROR_SYSTEM, "aclnnMulGetWorkspaceSize gave %d", code) : HR_OK;
}

// This uses the executor up.
static hr_status run_product(const hr_native_call *call) {
    int code = aclnn.run(call->arguments[WORKSPACE].pointer, product.workspace_size,
                         product.executor, call->stream);
    for (int i = Y; i <= B; i++) aclnn.destroy_tensor(product.tensors[i]);
    return code ? hr_fail(HR_ERROR_SYSTEM, "aclnnMul gave %d", code) : HR_OK;
}

static void launch(hr_native_function function, const char *signature, const hr_arg *args,
                   size_t count) {
    hr_kernel_desc desc = {
        .struct_size = sizeof desc, .name = "aclnnMul", .signature = signature, .native = function};
    hr_kernel *kernel;
    check(hr_kernel_create(NULL, &desc, &kernel));
    check(hr_launch(NULL, kernel, COUNT, args, count));
    hr_kernel_release(kernel);
}

static void multiply(hr_buffer y, hr_buffer a, hr_buffer b) {
    launch(plan_product, "out float y[items], in float a[items], in float b[items]",
           HR_ARGS(hr_arg_buffer(y), hr_arg_buffer(a), hr_arg_buffer(b)));
    hr_buffer workspace;
    check(hr_buffer_allocate(NULL, product.workspace_size, &workspace));
    launch(run_product, "out y, in a, in b, out workspace",
           HR_ARGS(hr_arg_buffer(y), hr_arg_buffer(a), hr_arg_buffer(b), hr_arg_buffer(workspace)));
    check(hr_buffer_release(workspace));
}

int main(void) {
    hr_device *device;
    check(hr_device_find("npu", &device));
    hr_set_device(device);
    aclnn.create_tensor = find("aclCreateTensor");
    aclnn.destroy_tensor = find("aclDestroyTensor");
    aclnn.plan = find("aclnnMulGetWorkspaceSize");
    aclnn.run = find("aclnnMul");
    check(hr_stream_set_compute_limit(NULL, (hr_compute_limit){.vector = 8}));

    static float values[COUNT];
    for (int i = 0; i < COUNT; i++) values[i] = (float)(i % 100 + 1);
    hr_buffer y, x;
    check(hr_buffer_allocate(NULL, sizeof values, &y));
    check(hr_buffer_allocate(NULL, sizeof values, &x));
    check(hr_copy_from_host(NULL, hr_whole(x), values, sizeof values));
    multiply(y, x, x);
    multiply(y, y, x);
    check(hr_copy_to_host(NULL, values, hr_whole(y), sizeof values, HR_FOREVER));
    for (int i = 0; i < COUNT; i++) {
        int root = i % 100 + 1;
        if (values[i] != (float)(root * root * root))
            check(hr_fail(HR_ERROR_EXECUTION, "element %d is %g", i, values[i]));
    }
    printf("%d cubes are right, with %llu bytes of workspace\n", COUNT,
           (unsigned long long)product.workspace_size);
    check(hr_buffer_release(y));
    check(hr_buffer_release(x));
    check(hr_device_release(device));
}
