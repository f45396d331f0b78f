// Holds our own declarations of CUDA and NVRTC to NVIDIA's headers.

// Ours come first, out of the reach of the macros with which cuda.h renames its functions.
#include "../../backends/cuda/rtc.h"

#include "support.h"

#include <cuda.h>
#include <nvrtc.h>

#define SPELL(text) #text
#define EXPANDED(name) SPELL(name)

#define SAME_TYPE(ours, theirs) \
    if (!__builtin_types_compatible_p(ours, theirs)) fail_because("%s is not %s", #ours, #theirs);

#define SIZE_OF_FIELD(type, name) sizeof(__typeof__(((type *)0)->name))
#define SAME_FIELD(ours, our_name, theirs, their_name) \
    assert_int_equal(offsetof(ours, our_name), offsetof(theirs, their_name)); \
    assert_int_equal(SIZE_OF_FIELD(ours, our_name), SIZE_OF_FIELD(theirs, their_name))

TEST(constants_have_their_values) {
#define SAME_VALUE(name, value) \
    if ((int)HR_##name != (int)(name)) fail_because("%s is %d, not %d", #name, name, value);
    HR_CUDA_CONSTANTS(SAME_VALUE)
    HR_CUDA_STICKY_ERRORS(SAME_VALUE)
#define SAME_RTC_VALUE(name, value) assert_int_equal(HR_RTC_##name, NVRTC_##name);
    HR_RTC_CONSTANTS(SAME_RTC_VALUE)
    assert_ptr_equal(HR_CU_STREAM_PER_THREAD, CU_STREAM_PER_THREAD);
}

TEST(structs_have_their_layouts) {
    assert_int_equal(sizeof(cu_location), sizeof(CUmemLocation));
    SAME_FIELD(cu_location, type, CUmemLocation, type);
    SAME_FIELD(cu_location, id, CUmemLocation, id);

    assert_int_equal(sizeof(cu_memory_desc), sizeof(CUmemAllocationProp));
    SAME_FIELD(cu_memory_desc, type, CUmemAllocationProp, type);
    SAME_FIELD(cu_memory_desc, handle_types, CUmemAllocationProp, requestedHandleTypes);
    SAME_FIELD(cu_memory_desc, location, CUmemAllocationProp, location);
    SAME_FIELD(cu_memory_desc, win32_metadata, CUmemAllocationProp, win32HandleMetaData);
    SAME_FIELD(cu_memory_desc, is_rdma_capable, CUmemAllocationProp,
               allocFlags.gpuDirectRDMACapable);

    assert_int_equal(sizeof(cu_access), sizeof(CUmemAccessDesc));
    SAME_FIELD(cu_access, location, CUmemAccessDesc, location);
    SAME_FIELD(cu_access, flags, CUmemAccessDesc, flags);

    assert_int_equal(sizeof(cu_resource), sizeof(CUdevResource));
    assert_int_equal(_Alignof(cu_resource), _Alignof(CUdevResource));
    SAME_FIELD(cu_resource, type, CUdevResource, type);
    SAME_FIELD(cu_resource, multiprocessors, CUdevResource, sm.smCount);

    assert_int_equal(sizeof(cu_launch), sizeof(CUDA_KERNEL_NODE_PARAMS));
    SAME_FIELD(cu_launch, function, CUDA_KERNEL_NODE_PARAMS, func);
    SAME_FIELD(cu_launch, blocks[0], CUDA_KERNEL_NODE_PARAMS, gridDimX);
    SAME_FIELD(cu_launch, blocks[1], CUDA_KERNEL_NODE_PARAMS, gridDimY);
    SAME_FIELD(cu_launch, blocks[2], CUDA_KERNEL_NODE_PARAMS, gridDimZ);
    SAME_FIELD(cu_launch, threads[0], CUDA_KERNEL_NODE_PARAMS, blockDimX);
    SAME_FIELD(cu_launch, threads[1], CUDA_KERNEL_NODE_PARAMS, blockDimY);
    SAME_FIELD(cu_launch, threads[2], CUDA_KERNEL_NODE_PARAMS, blockDimZ);
    SAME_FIELD(cu_launch, shared_bytes, CUDA_KERNEL_NODE_PARAMS, sharedMemBytes);
    SAME_FIELD(cu_launch, arguments, CUDA_KERNEL_NODE_PARAMS, kernelParams);
    SAME_FIELD(cu_launch, extra, CUDA_KERNEL_NODE_PARAMS, extra);
    SAME_FIELD(cu_launch, kernel, CUDA_KERNEL_NODE_PARAMS, kern);
    SAME_FIELD(cu_launch, context, CUDA_KERNEL_NODE_PARAMS, ctx);
}

TEST(each_function_is_loaded_by_the_name_that_cuda_h_gives_it) {
#define SAME_SYMBOL(name, suffix, parameters) \
    assert_string_equal("cu" #name suffix, EXPANDED(cu##name));
    HR_CUDA_FUNCTIONS(SAME_SYMBOL)
    HR_CUDA_NEWER_FUNCTIONS(SAME_SYMBOL)
}

// The layouts agree, so from here on NVIDIA's structs stand for ours.
#define cu_memory_desc CUmemAllocationProp
#define cu_access CUmemAccessDesc
#define cu_resource CUdevResource
#define cu_launch CUDA_KERNEL_NODE_PARAMS

TEST(functions_have_their_types) {
    // NOLINTBEGIN(bugprone-macro-parentheses)
#define SAME_DRIVER_TYPE(name, suffix, parameters) \
    SAME_TYPE(cu_result parameters, __typeof__(cu##name))
#define SAME_NVRTC_TYPE(name, result, parameters) \
    SAME_TYPE(result parameters, __typeof__(nvrtc##name))
    // NOLINTEND(bugprone-macro-parentheses)
    HR_CUDA_FUNCTIONS(SAME_DRIVER_TYPE)
    HR_CUDA_NEWER_FUNCTIONS(SAME_DRIVER_TYPE)
    HR_RTC_FUNCTIONS(SAME_NVRTC_TYPE)
    HR_NVRTC_FUNCTIONS(SAME_NVRTC_TYPE)
}
