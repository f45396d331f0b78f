// The groups' details are the driver's resources, one for each.
#include "green.h"

hr_status hr_cuda_split(hr_gpu_device *device, hr_gpu_groups *out_groups) {
    cu_resource whole;
    HR_TRY(HR_GPU_CALL(device, DeviceGetDevResource, device->handle, &whole,
                       HR_CU_DEV_RESOURCE_TYPE_SM));
    unsigned count = whole.multiprocessors;
    cu_resource *groups = HR_NEW_ARRAY(cu_resource, count);
    if (!groups) return HR_NO_HOST_MEMORY();
    hr_status status =
        HR_GPU_CALL(device, DevSmResourceSplitByCount, groups, &count, &whole, NULL, 0, 1);
    if (status == HR_OK) {
        *out_groups = (hr_gpu_groups){count, count ? groups[0].multiprocessors : 0, groups};
    } else {
        free(groups);
    }
    return status;
}

// What a failed call leaves in its result is not to be destroyed.
hr_status hr_cuda_create_green_stream(hr_gpu_device *device, hr_gpu_group_range groups,
                                      int priority, cu_green *out_green, cu_stream *out_stream) {
    cu_resource *all = device->groups.all.details;
    cu_resources resources;
    cu_green green;
    cu_stream stream;
    HR_TRY(
        HR_GPU_CALL(device, DevResourceGenerateDesc, &resources, &all[groups.first], groups.count));
    HR_TRY(HR_GPU_CALL(device, GreenCtxCreate, &green, resources, device->handle,
                       HR_CU_GREEN_CTX_DEFAULT_STREAM));
    *out_green = green;
    HR_TRY(HR_GPU_CALL(device, GreenCtxStreamCreate, &stream, green, HR_CU_STREAM_NON_BLOCKING,
                       priority));
    *out_stream = stream;
    return HR_OK;
}
