// Modules, launches and graphs.
#include "runtime.h"

#include <elf.h>

#define SHARED_MEMORY (64 * 1024)

// ---- Modules ----

// AMD's loader goes on pointing into the image. Freeing that overwrites its start.
typedef struct loaded {
    hipModule_t module;
    const void *image;
} loaded;

static list images;

static CUresult load(hipModule_t *made, const void *image) {
    TRY(cuModuleLoadData((CUmodule *)made, image));
    loaded *added = malloc(sizeof *added);
    *added = (loaded){*made, image};
    append(&images, added);
    return CUDA_SUCCESS;
}

static CUresult unload(hipModule_t module) {
    EACH (loaded, each, images)
        if (each->module == module && memcmp(each->image, ELFMAG, SELFMAG) != 0)
            return MISUSE(INVALID_IMAGE, "the image has not outlived its module");
    return cuModuleUnload((CUmodule)module);
}

ENTRY(hipModuleLoadData, load(made, image), hipModule_t *made, const void *image)
ENTRY(hipModuleLoadDataEx, ((void)count, (void)options, (void)values, load(made, image)),
      hipModule_t *made, const void *image, unsigned count, hipJitOption *options, void **values)
ENTRY(hipModuleUnload, unload(module), hipModule_t module)
ENTRY(hipModuleGetGlobal, cuModuleGetGlobal((CUdeviceptr *)found, size, (CUmodule)module, name),
      hipDeviceptr_t *found, size_t *size, hipModule_t module, const char *name)

hipError_t hipModuleGetFunction(hipFunction_t *found, hipModule_t module, const char *name) {
    ENTER_HIP();
    CHECK(cuModuleGetFunction((CUfunction *)found, (CUmodule)module, name));
    ((function *)lookup(*found, FUNCTION))->max_dynamic_shared = SHARED_MEMORY;
    return hipSuccess;
}

static CUresult refuse_module_function(const void *handle) {
    return MISUSE(INVALID_HANDLE, "%p is no kernel that was compiled into the program", handle);
}

ENTRY(hipFuncSetAttribute, ((void)attribute, (void)value, refuse_module_function(handle)),
      const void *handle, hipFuncAttribute attribute, int value)
ENTRY(hipLaunchKernel,
      ((void)grid, (void)block, (void)arguments, (void)shared, (void)on,
       refuse_module_function(handle)),
      const void *handle, dim3 grid, dim3 block, void **arguments, size_t shared, hipStream_t on)

// ---- Launches ----

static CUresult check_width(unsigned blocks, unsigned threads) {
    if ((uint64_t)blocks * threads <= UINT32_MAX) return CUDA_SUCCESS;
    return MISUSE(INVALID_VALUE, "%u blocks of %u threads overflow 32 bits", blocks, threads);
}

hipError_t hipModuleLaunchKernel(hipFunction_t called, unsigned x, unsigned y, unsigned z,
                                 unsigned width, unsigned height, unsigned depth, unsigned shared,
                                 hipStream_t on, void **arguments, void **extra) {
    ENTER_HIP();
    CHECK(check_width(x, width));
    if (extra) return finish(MISUSE(NOT_SUPPORTED, "the double lacks arguments in one buffer"));
    return finish(cuLaunchKernel((CUfunction)called, x, y, z, width, height, depth, shared, use(on),
                                 arguments, NULL));
}

// ---- Graphs ----

static CUDA_KERNEL_NODE_PARAMS convert(const hipKernelNodeParams *p) {
    return (CUDA_KERNEL_NODE_PARAMS){
        p->func,         p->gridDim.x,  p->gridDim.y,  p->gridDim.z,
        p->blockDim.x,   p->blockDim.y, p->blockDim.z, p->sharedMemBytes,
        p->kernelParams, p->extra,      NULL,          NULL};
}

hipError_t hipGraphAddKernelNode(hipGraphNode_t *made, hipGraph_t to, const hipGraphNode_t *after,
                                 size_t count, const hipKernelNodeParams *launch) {
    ENTER_HIP();
    CHECK(check_width(launch->gridDim.x, launch->blockDim.x));
    const CUDA_KERNEL_NODE_PARAMS converted = convert(launch);
    return finish(cuGraphAddKernelNode((CUgraphNode *)made, (CUgraph)to, (const CUgraphNode *)after,
                                       count, &converted));
}

hipError_t hipGraphExecKernelNodeSetParams(hipGraphExec_t exec, hipGraphNode_t of,
                                           const hipKernelNodeParams *launch) {
    ENTER_HIP();
    CHECK(check_width(launch->gridDim.x, launch->blockDim.x));
    const CUDA_KERNEL_NODE_PARAMS converted = convert(launch);
    return finish(cuGraphExecKernelNodeSetParams((CUgraphExec)exec, (CUgraphNode)of, &converted));
}

ENTRY(hipGraphCreate, cuGraphCreate((CUgraph *)made, flags), hipGraph_t *made, unsigned flags)
ENTRY(hipGraphDestroy, cuGraphDestroy((CUgraph)handle), hipGraph_t handle)
ENTRY(hipGraphAddChildGraphNode,
      cuGraphAddChildGraphNode((CUgraphNode *)made, (CUgraph)to, (const CUgraphNode *)after, count,
                               (CUgraph)child),
      hipGraphNode_t *made, hipGraph_t to, const hipGraphNode_t *after, size_t count,
      hipGraph_t child)
ENTRY(hipGraphInstantiateWithFlags,
      cuGraphInstantiateWithFlags((CUgraphExec *)made, (CUgraph)source, flags),
      hipGraphExec_t *made, hipGraph_t source, unsigned long long flags)
ENTRY(hipGraphExecChildGraphNodeSetParams,
      cuGraphExecChildGraphNodeSetParams((CUgraphExec)exec, (CUgraphNode)of, (CUgraph)child),
      hipGraphExec_t exec, hipGraphNode_t of, hipGraph_t child)
ENTRY(hipGraphExecDestroy, cuGraphExecDestroy((CUgraphExec)exec), hipGraphExec_t exec)
ENTRY(hipGraphLaunch, cuGraphLaunch((CUgraphExec)exec, use(on)), hipGraphExec_t exec,
      hipStream_t on)
