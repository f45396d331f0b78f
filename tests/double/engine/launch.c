// A launch's limits and arguments.
#include "engine.h"

// What a kernel gets for a pointer that its device cannot follow.
#define NOWHERE ((CUdeviceptr)256)

static CUresult check_limits(const CUDA_KERNEL_NODE_PARAMS *p, const function *called) {
    REQUIRE(p->gridDimX && p->gridDimY && p->gridDimZ && p->blockDimX && p->blockDimY &&
            p->blockDimZ);
    REQUIRE(p->gridDimX <= INT32_MAX && p->gridDimY <= UINT16_MAX && p->gridDimZ <= UINT16_MAX);
    REQUIRE(p->blockDimX <= MAX_THREADS && p->blockDimY <= MAX_THREADS && p->blockDimZ <= 64);
    REQUIRE(p->blockDimX * p->blockDimY * p->blockDimZ <= called->kernel->max_threads);
    REQUIRE(p->sharedMemBytes <= (unsigned)called->max_dynamic_shared);
    return CUDA_SUCCESS;
}

static CUresult find_buffer(void *const *extra, size_t needed, const void **buffer) {
    const size_t *size = NULL;
    for (; *extra != CU_LAUNCH_PARAM_END; extra += 2) {
        REQUIRE(*extra == CU_LAUNCH_PARAM_BUFFER_POINTER || *extra == CU_LAUNCH_PARAM_BUFFER_SIZE);
        if (*extra == CU_LAUNCH_PARAM_BUFFER_SIZE)
            size = extra[1];
        else
            *buffer = extra[1];
    }
    REQUIRE(*buffer && size);
    if (*size == needed) return CUDA_SUCCESS;
    return MISUSE(INVALID_VALUE, "%zu bytes of arguments, where the kernel takes %zu", *size,
                  needed);
}

CUresult new_launch(const CUDA_KERNEL_NODE_PARAMS *launch, operation **work) {
    REQUIRE(launch);
    FIND(function, called, launch->func, FUNCTION);
    TRY(check_limits(launch, called));
    const double_kernel *kernel = called->kernel;
    REQUIRE(!(launch->kernelParams && launch->extra));
    REQUIRE(launch->kernelParams || launch->extra || kernel->count == 0);
    const void *buffer = NULL;
    if (launch->extra) TRY(find_buffer(launch->extra, kernel->size, &buffer));

    *work = new_operation(
        (operation){.action = KERNEL,
                    .context = called->object.context,
                    .function = launch->func,
                    .kernel = kernel,
                    .grid = {launch->gridDimX, launch->gridDimY, launch->gridDimZ},
                    .block = {launch->blockDimX, launch->blockDimY, launch->blockDimZ},
                    .data_size = 2 * ((kernel->size + 15) & ~15U)});
    if (buffer) memcpy((*work)->data, buffer, kernel->size);
    for (unsigned i = 0; launch->kernelParams && i < kernel->count; i++)
        memcpy((*work)->data + kernel->parameters[i].offset, launch->kernelParams[i],
               kernel->parameters[i].size);
    return CUDA_SUCCESS;
}

CUdeviceptr pointer_argument(const operation *work, unsigned index) {
    CUdeviceptr address = 0;
    if (work->kernel->parameters[index].is_pointer)
        memcpy(&address, work->data + work->kernel->parameters[index].offset, sizeof address);
    return address;
}

static CUdeviceptr translate(const operation *work, CUdeviceptr address, size_t size) {
    const region *in = region_at(address);
    return in && can_reach(work->context, in, address, size)
               ? (CUdeviceptr)in->bytes + (address - in->address)
               : NOWHERE;
}

// Gives how many entries it has, and writes them unless `entries` is NULL.
static size_t translate_table(const operation *work, CUdeviceptr table, CUdeviceptr *entries) {
    for (size_t count = 0;; count++) {
        CUdeviceptr at = translate(work, table + count * sizeof table, sizeof table);
        CUdeviceptr member = at == NOWHERE ? NOWHERE : translate(work, *(CUdeviceptr *)at, 1);
        if (member == NOWHERE) return count;
        if (entries) entries[count] = member;
    }
}

void *resolve_tables(const operation *work) {
    size_t total = 0;
    for (unsigned i = 0; i < work->kernel->count; i++) {
        if (work->kernel->parameters[i].is_pointer == 2)
            total += translate_table(work, pointer_argument(work, i), NULL);
    }
    CUdeviceptr *all = total ? calloc(total, sizeof *all) : NULL, *next = all;
    for (unsigned i = 0; all && i < work->kernel->count; i++) {
        if (work->kernel->parameters[i].is_pointer != 2) continue;
        memcpy((char *)work->data + work->data_size / 2 + work->kernel->parameters[i].offset,
               (const void *)&next, sizeof next);
        next += translate_table(work, pointer_argument(work, i), next);
    }
    return all;
}

CUresult resolve_arguments(operation *work) {
    if (!lookup(work->function, FUNCTION))
        return MISUSE(INVALID_HANDLE, "a kernel's module has been unloaded");
    char *resolved = memcpy(work->data + work->data_size / 2, work->data, work->data_size / 2);
    for (unsigned i = 0; i < work->kernel->count; i++) {
        CUdeviceptr address = pointer_argument(work, i);
        if (!address) continue;
        address = translate(work, address, 1);
        memcpy(resolved + work->kernel->parameters[i].offset, &address, sizeof address);
    }
    return CUDA_SUCCESS;
}

CUstream latest_launch_stream;

CUresult cuLaunchKernel(CUfunction f, unsigned gridDimX, unsigned gridDimY, unsigned gridDimZ,
                        unsigned blockDimX, unsigned blockDimY, unsigned blockDimZ,
                        unsigned sharedMemBytes, CUstream hStream, void **kernelParams,
                        void **extra) {
    ENTER(CURRENT);
    FIND_STREAM(on, hStream);
    FIND(function, called, f, FUNCTION);
    if (called->object.context != on->object.context || on->object.context != current())
        return REFUSE(INVALID_HANDLE, "the function and the stream must be of the current context");
    const CUDA_KERNEL_NODE_PARAMS launch = {
        f,         gridDimX,       gridDimY,     gridDimZ, blockDimX, blockDimY,
        blockDimZ, sharedMemBytes, kernelParams, extra,    NULL,      NULL};
    operation *work;
    TRY(new_launch(&launch, &work));
    latest_launch_stream = hStream;
    return submit(on, work);
}
