// What Headrace uses of AscendCL, so that it builds without CANN. tests/ascend/check_api.c holds
// each line to the real headers. An enum of theirs is `unsigned` here.
#ifndef HR_ASCEND_API_H
#define HR_ASCEND_API_H

#include <stddef.h>
#include <stdint.h>

typedef void *acl_context, *acl_stream, *acl_event, *acl_pages, *acl_binary, *acl_function;

// Types that are only ever passed as NULL.
typedef struct acl_load_options acl_load_options;
typedef struct acl_launch_options acl_launch_options;
typedef struct acl_placeholder acl_placeholder;

typedef struct acl_page_properties {
    unsigned handle_type, allocation_type, attribute;
    uint32_t device; // before its kind, unlike CUDA's
    unsigned location_type;
    uint64_t reserved;
} acl_page_properties;

#define HR_ACL_CONSTANTS(X) \
    X(ACL_ERROR_INVALID_PARAM, 100000) \
    X(ACL_ERROR_REPEAT_INITIALIZE, 100002) \
    X(ACL_ERROR_RT_PARAM_INVALID, 107000) \
    X(ACL_ERROR_RT_STREAM_CONTEXT, 107003) \
    X(ACL_ERROR_RT_FEATURE_NOT_SUPPORT, 207000) \
    X(ACL_ERROR_RT_MEMORY_ALLOCATION, 207001) \
    X(ACL_ERROR_RT_NO_DEVICE, 207004) \
    X(ACL_ERROR_RT_NO_EVENT_RESOURCE, 207007) \
    X(ACL_ERROR_RT_NO_STREAM_RESOURCE, 207008) \
    X(ACL_DEV_ATTR_CUBE_CORE_NUM, 102) \
    X(ACL_DEV_ATTR_VECTOR_CORE_NUM, 201) \
    X(ACL_DEV_ATTR_TOTAL_GLOBAL_MEM_SIZE, 301) \
    X(ACL_MEM_MALLOC_HUGE_FIRST, 0) \
    X(ACL_HBM_MEM, 1) \
    X(ACL_HBM_MEM_HUGE, 4) \
    X(ACL_MEM_LOCATION_TYPE_DEVICE, 1) \
    X(ACL_MEMCPY_HOST_TO_DEVICE, 1) \
    X(ACL_MEMCPY_DEVICE_TO_HOST, 2) \
    X(ACL_MEMCPY_DEVICE_TO_DEVICE, 3) \
    X(ACL_STOP_ON_FAILURE, 1) \
    X(ACL_EVENT_SYNC, 1) \
    X(ACL_EVENT_TIME_LINE, 8) \
    X(ACL_EVENT_RECORDED_STATUS_COMPLETE, 1) \
    X(ACL_RT_DEV_RES_CUBE_CORE, 0) \
    X(ACL_RT_DEV_RES_VECTOR_CORE, 1)

// The errors that say that queued work has failed, and how to tell users.
#define HR_ACL_FAULTS(X) \
    X(ACL_ERROR_RT_LOST_HEARTBEAT, 507010, "the device stopped answering") \
    X(ACL_ERROR_RT_SYS_DMA, 507013, "a copy failed") \
    X(ACL_ERROR_RT_AICORE_TIMEOUT, 507014, "a kernel ran too long on an AI core") \
    X(ACL_ERROR_RT_AICORE_EXCEPTION, 507015, "a kernel faulted on an AI core") \
    X(ACL_ERROR_RT_AICORE_TRAP_EXCEPTION, 507016, "a kernel trapped on an AI core") \
    X(ACL_ERROR_RT_AICPU_TIMEOUT, 507017, "a kernel ran too long on an AI CPU") \
    X(ACL_ERROR_RT_AICPU_EXCEPTION, 507018, "a kernel faulted on an AI CPU") \
    X(ACL_ERROR_RT_VECTOR_CORE_TIMEOUT, 507034, "a kernel ran too long on a vector core") \
    X(ACL_ERROR_RT_VECTOR_CORE_EXCEPTION, 507035, "a kernel faulted on a vector core") \
    X(ACL_ERROR_RT_DEVICE_MEM_ERROR, 507053, "the device's memory is faulty") \
    X(ACL_ERROR_RT_HBM_MULTI_BIT_ECC_ERROR, 507054, "the device's memory is faulty")

enum {
#define HR_ACL_DEFINE(name, value) HR_##name = (value),
    HR_ACL_CONSTANTS(HR_ACL_DEFINE)
#undef HR_ACL_DEFINE
};

// The result, the name and the parameters. An `int` result is 0 for success.
// clang-format off
#define HR_ACL_FUNCTIONS(X) \
    X(int, aclInit, (const char *)) \
    X(const char *, aclGetRecentErrMsg, (void)) \
    X(const char *, aclrtGetSocName, (void)) \
    X(int, aclrtGetDeviceCount, (uint32_t *)) \
    X(int, aclrtGetDeviceInfo, (uint32_t, unsigned, int64_t *)) \
    X(int, aclrtSetDevice, (int32_t)) \
    X(int, aclrtResetDevice, (int32_t)) \
    X(int, aclrtGetCurrentContext, (acl_context *)) \
    X(int, aclrtSetCurrentContext, (acl_context)) \
    X(int, aclrtMalloc, (void **, size_t, unsigned)) \
    X(int, aclrtFree, (void *)) \
    X(int, aclrtMallocHost, (void **, size_t)) \
    X(int, aclrtFreeHost, (void *)) \
    X(int, aclrtGetMemInfo, (unsigned, size_t *, size_t *)) \
    X(int, aclrtReserveMemAddress, (void **, size_t, size_t, void *, uint64_t)) \
    X(int, aclrtReleaseMemAddress, (void *)) \
    X(int, aclrtMallocPhysical, (acl_pages *, size_t, const acl_page_properties *, uint64_t)) \
    X(int, aclrtFreePhysical, (acl_pages)) \
    X(int, aclrtMapMem, (void *, size_t, size_t, acl_pages, uint64_t)) \
    X(int, aclrtUnmapMem, (void *)) \
    X(int, aclrtMemcpyAsync, (void *, size_t, const void *, size_t, unsigned, acl_stream)) \
    X(int, aclrtMemsetAsync, (void *, size_t, int32_t, size_t, acl_stream)) \
    X(int, aclrtCreateStreamWithConfig, (acl_stream *, uint32_t, uint32_t)) \
    X(int, aclrtSetStreamFailureMode, (acl_stream, uint64_t)) \
    X(int, aclrtSynchronizeStream, (acl_stream)) \
    X(int, aclrtDestroyStream, (acl_stream)) \
    X(int, aclrtStreamWaitEvent, (acl_stream, acl_event)) \
    X(int, aclrtLaunchHostFunc, (acl_stream, void (*)(void *), void *)) \
    X(int, aclrtCreateEventExWithFlag, (acl_event *, uint32_t)) \
    X(int, aclrtDestroyEvent, (acl_event)) \
    X(int, aclrtRecordEvent, (acl_event, acl_stream)) \
    X(int, aclrtQueryEventStatus, (acl_event, unsigned *)) \
    X(int, aclrtSynchronizeEvent, (acl_event)) \
    X(int, aclrtEventElapsedTime, (float *, acl_event, acl_event)) \
    X(int, aclrtBinaryLoadFromData, (const void *, size_t, const acl_load_options *, acl_binary *)) \
    X(int, aclrtBinaryUnLoad, (acl_binary)) \
    X(int, aclrtBinaryGetFunction, (acl_binary, const char *, acl_function *)) \
    X(int, aclrtLaunchKernelWithHostArgs, (acl_function, uint32_t, acl_stream, \
                                           acl_launch_options *, void *, size_t, \
                                           acl_placeholder *, size_t)) \
    X(int, aclrtSetStreamResLimit, (acl_stream, unsigned, uint32_t)) \
    X(int, aclrtResetStreamResLimit, (acl_stream)) \
    X(int, aclrtUseStreamResInCurrentThread, (acl_stream)) \
    X(int, aclrtUnuseStreamResInCurrentThread, (acl_stream))
// clang-format on

#endif
