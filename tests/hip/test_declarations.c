// Holds our own declarations of HIP and hiprtc to AMD's headers.
#include "../../backends/gpu/rtc.h"
#include "../../backends/hip/api.h"
#include "support.h"

#define __HIP_PLATFORM_AMD__ // NOLINT(bugprone-reserved-identifier): AMD's headers ask for it
#include <hip/hip_runtime_api.h>
#include <hiprtc.h>

#define SAME_VALUE(ours, theirs) \
    if ((int)(ours) != (int)(theirs)) fail_because("%s is %d, not %d", #theirs, theirs, ours);

#define SAME_TYPE(ours, theirs) \
    if (!__builtin_types_compatible_p(ours, theirs)) fail_because("%s is not %s", #ours, #theirs);

#define SIZE_OF_FIELD(type, name) sizeof(__typeof__(((type *)0)->name))
#define SAME_FIELD(ours, our_name, theirs, their_name) \
    assert_int_equal(offsetof(ours, our_name), offsetof(theirs, their_name)); \
    assert_int_equal(SIZE_OF_FIELD(ours, our_name), SIZE_OF_FIELD(theirs, their_name))

TEST(constants_have_their_values){
#define SAME_CONSTANT(name, value) SAME_VALUE(value, name)
#define SAME_ATTRIBUTE(cuda, hip, value) SAME_VALUE(value, hipDeviceAttribute##hip)
#define SAME_RTC_CONSTANT(name, value) SAME_VALUE(value, HIPRTC_##name)
    HR_HIP_CONSTANTS(SAME_CONSTANT) HR_HIP_ATTRIBUTES(SAME_ATTRIBUTE)
        HR_RTC_CONSTANTS(SAME_RTC_CONSTANT)}

TEST(the_constants_that_pass_unchanged_have_cudas_values) {
    SAME_VALUE(HR_CUDA_SUCCESS, hipSuccess)
    SAME_VALUE(HR_CUDA_ERROR_INVALID_VALUE, hipErrorInvalidValue)
    SAME_VALUE(HR_CUDA_ERROR_OUT_OF_MEMORY, hipErrorOutOfMemory)
    SAME_VALUE(HR_CUDA_ERROR_DEINITIALIZED, hipErrorDeinitialized)
    SAME_VALUE(HR_CUDA_ERROR_NO_DEVICE, hipErrorNoDevice)
    SAME_VALUE(HR_CUDA_ERROR_INVALID_DEVICE, hipErrorInvalidDevice)
    SAME_VALUE(HR_CUDA_ERROR_INVALID_IMAGE, hipErrorInvalidImage)
    SAME_VALUE(HR_CUDA_ERROR_ECC_UNCORRECTABLE, hipErrorECCNotCorrectable)
    SAME_VALUE(HR_CUDA_ERROR_INVALID_HANDLE, hipErrorInvalidHandle)
    SAME_VALUE(HR_CUDA_ERROR_NOT_FOUND, hipErrorNotFound)
    SAME_VALUE(HR_CUDA_ERROR_NOT_READY, hipErrorNotReady)
    SAME_VALUE(HR_CUDA_ERROR_ILLEGAL_ADDRESS, hipErrorIllegalAddress)
    SAME_VALUE(HR_CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES, hipErrorLaunchOutOfResources)
    SAME_VALUE(HR_CUDA_ERROR_LAUNCH_TIMEOUT, hipErrorLaunchTimeOut)
    SAME_VALUE(HR_CUDA_ERROR_CONTEXT_IS_DESTROYED, hipErrorContextIsDestroyed)
    SAME_VALUE(HR_CUDA_ERROR_ASSERT, hipErrorAssert)
    SAME_VALUE(HR_CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED, hipErrorHostMemoryAlreadyRegistered)
    SAME_VALUE(HR_CUDA_ERROR_LAUNCH_FAILED, hipErrorLaunchFailure)
    SAME_VALUE(HR_CUDA_ERROR_NOT_SUPPORTED, hipErrorNotSupported)
    SAME_VALUE(HR_CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, hipErrorStreamCaptureUnsupported)
    SAME_VALUE(HR_CUDA_ERROR_STREAM_CAPTURE_IMPLICIT, hipErrorStreamCaptureImplicit)
    SAME_VALUE(HR_CUDA_ERROR_CAPTURED_EVENT, hipErrorCapturedEvent)
    SAME_VALUE(HR_CU_EVENT_DEFAULT, hipEventDefault)
    SAME_VALUE(HR_CU_EVENT_DISABLE_TIMING, hipEventDisableTiming)
    SAME_VALUE(HR_CU_MEMHOSTALLOC_PORTABLE, hipHostMallocPortable)
    SAME_VALUE(HR_CU_MEMHOSTALLOC_DEVICEMAP, hipHostMallocMapped)
    SAME_VALUE(HR_CU_MEMHOSTREGISTER_PORTABLE, hipHostRegisterPortable)
    SAME_VALUE(HR_CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, HIP_POINTER_ATTRIBUTE_DEVICE_ORDINAL)
    SAME_VALUE(HR_CU_STREAM_CAPTURE_MODE_RELAXED, hipStreamCaptureModeRelaxed)
    SAME_VALUE(HR_CU_STREAM_CAPTURE_STATUS_NONE, hipStreamCaptureStatusNone)
    SAME_VALUE(HR_CU_STREAM_NON_BLOCKING, hipStreamNonBlocking)
    assert_ptr_equal(HR_CU_STREAM_PER_THREAD, hipStreamPerThread);
    assert_int_equal(sizeof(cu_address), sizeof(hipDeviceptr_t));
}

TEST(structs_have_their_layouts) {
    assert_int_equal(sizeof(hip_launch), sizeof(hipKernelNodeParams));
    SAME_FIELD(hip_launch, threads, hipKernelNodeParams, blockDim);
    SAME_FIELD(hip_launch, extra, hipKernelNodeParams, extra);
    SAME_FIELD(hip_launch, function, hipKernelNodeParams, func);
    SAME_FIELD(hip_launch, blocks, hipKernelNodeParams, gridDim);
    SAME_FIELD(hip_launch, arguments, hipKernelNodeParams, kernelParams);
    SAME_FIELD(hip_launch, shared_bytes, hipKernelNodeParams, sharedMemBytes);

    assert_int_equal(sizeof(hip_properties), sizeof(hipDeviceProp_tR0600));
    assert_int_equal(_Alignof(hip_properties), _Alignof(hipDeviceProp_tR0600));
    SAME_FIELD(hip_properties, architecture, hipDeviceProp_tR0600, gcnArchName);
}

// From here on AMD's types stand for ours.
#define cu_address hipDeviceptr_t
#define cu_stream hipStream_t
#define cu_event hipEvent_t
#define cu_module hipModule_t
#define cu_function hipFunction_t
#define cu_graph hipGraph_t
#define cu_node hipGraphNode_t
#define cu_exec hipGraphExec_t
#define cu_callback hipStreamCallback_t
#define hip_launch hipKernelNodeParams
#define hip_properties hipDeviceProp_tR0600
#define rtc_program hiprtcProgram

// hiprtc's lists of strings have gained a const, which changes nothing for a caller.
typedef __typeof__(*__builtin_choose_expr(
    __builtin_types_compatible_p(__typeof__(hiprtcCompileProgram),
                                 hiprtcResult(hiprtcProgram, int, const char **)),
    (const char ***)0, (rtc_strings *)0)) their_strings;
#define rtc_strings their_strings

// NOLINTBEGIN(bugprone-macro-parentheses)
#define NAME_TYPE(name, suffix, parameters) typedef cu_result type_of_##name parameters;
HR_CUDA_FUNCTIONS(NAME_TYPE)
HR_CUDA_NEWER_FUNCTIONS(NAME_TYPE)

TEST(functions_have_their_types){
#define SAME_AS_CUDAS(cuda, name) SAME_TYPE(type_of_##cuda, __typeof__(hip##name))
#define SAME_HIP_TYPE(name, result, parameters) SAME_TYPE(result parameters, __typeof__(hip##name))
#define SAME_RTC_TYPE(name, result, parameters) \
    SAME_TYPE(result parameters, __typeof__(hiprtc##name))
    // NOLINTEND(bugprone-macro-parentheses)
    HR_HIP_COUNTERPARTS(SAME_AS_CUDAS) HR_HIP_FUNCTIONS(SAME_HIP_TYPE)
        HR_RTC_FUNCTIONS(SAME_RTC_TYPE) HR_HIPRTC_FUNCTIONS(SAME_RTC_TYPE)
            SAME_TYPE(void (*)(cu_stream, cu_result, void *), hipStreamCallback_t)}

#define SPELL(text) #text
#define EXPANDED(name) SPELL(name)

TEST(each_function_is_loaded_by_the_name_that_the_header_gives_it) {
#define SAME_COUNTERPART(cuda, name) assert_string_equal("hip" #name, EXPANDED(hip##name));
#define SAME_SYMBOL(name, result, parameters) SAME_COUNTERPART(, name)
    HR_HIP_COUNTERPARTS(SAME_COUNTERPART)
    HR_HIP_FUNCTIONS(SAME_SYMBOL)
}
