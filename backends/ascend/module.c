// A block of a launch is one core's whole share of it, and not a group of threads.
#include "module.h"

#include "base/parameter.h"

typedef struct module {
    hr_ascend_device *device;
    acl_binary handle;
    char image[]; // which AscendCL may read as late as the first launch
} module;

hr_status hr_ascend_module_load(void *device, const hr_module_desc *desc, void **out_module) {
    if (desc->format != HR_MODULE_BINARY) {
        return HR_ERROR(HR_ERROR_UNSUPPORTED,
                        "Headrace has no compiler for Ascend; load a binary that CANN has built, "
                        "or make a native call to one of its operators");
    }
    module *loaded = malloc(sizeof *loaded + desc->size);
    if (!loaded) return HR_NO_HOST_MEMORY();
    loaded->device = device;
    memcpy(loaded->image, desc->data, desc->size);
    HR_ASCEND_ENTER(device);
    hr_status status =
        HR_ACL(device, aclrtBinaryLoadFromData, loaded->image, desc->size, NULL, &loaded->handle);
    if (status == HR_OK) {
        *out_module = loaded;
    } else {
        free(loaded);
    }
    return status;
}

void hr_ascend_module_unload(void *handle) {
    module *loaded = handle;
    HR_ASCEND_ENTER(loaded->device);
    hr_acl.aclrtBinaryUnLoad(loaded->handle);
    free(loaded);
}

hr_status hr_ascend_module_find(void *handle, const char *name, void **out_entry,
                                const char **out_signature) {
    module *loaded = handle;
    HR_ASCEND_ENTER(loaded->device);
    *out_signature = NULL;
    hr_status status =
        HR_ACL(loaded->device, aclrtBinaryGetFunction, loaded->handle, name, out_entry);
    if (status != HR_ERROR_INVALID) return status;
    return hr_explain(HR_ERROR_NOT_FOUND, "there is no kernel '%s'", name);
}

// ---- Launches ----

// A limit is only advice to AscendCL, so it is kept here.
static hr_status count_blocks(const hr_ascend_device *device, hr_limit_command limit,
                              const hr_launch_command *launch, uint32_t *out_blocks) {
    const hr_device_properties *facts = &device->properties;
    bool is_matrix = launch->info->is_matrix;
    int64_t all = is_matrix && facts->matrix_units ? facts->matrix_units : facts->compute_units;
    int64_t cores = !limit.vector ? all : is_matrix ? limit.matrix : limit.vector;
    const hr_grid *grid = launch->grid;
    *out_blocks =
        grid ? grid->groups[0] : (uint32_t)(launch->items < cores ? launch->items : cores);
    if (!grid) return HR_OK;
    if (grid->groups[1] != 1 || grid->groups[2] != 1 || grid->lanes[0] != 1 ||
        grid->lanes[1] != 1 || grid->lanes[2] != 1 || grid->shared_bytes) {
        return HR_ERROR(HR_ERROR_INVALID, "a grid on Ascend is one row of blocks, each with one "
                                          "lane and no shared bytes");
    }
    if (cores == all || *out_blocks <= cores) return HR_OK;
    return HR_ERROR(HR_ERROR_INVALID,
                    "a grid of %" PRIu32 " blocks exceeds the stream's limit of %" PRId64 " cores",
                    *out_blocks, cores);
}

hr_status hr_ascend_launch(hr_ascend_device *device, acl_stream stream, hr_limit_command limit,
                           const hr_launch_command *launch) {
    uint32_t blocks;
    HR_TRY(count_blocks(device, limit, launch, &blocks));
    // The arguments lie as in a C struct, which is rounded up to 8 bytes.
    const hr_kernel_info *info = launch->info;
    HR_TRY_SCRATCH(uint64_t, words, info->parameter_count);
    memset(words, 0, info->parameter_count * sizeof *words);
    size_t end = 0;
    for (uint32_t i = 0; i < info->parameter_count; i++) {
        size_t size = hr_parameter_size(info->parameters[i].kind), offset = hr_round_up(end, size);
        memcpy((char *)words + offset, &launch->arguments[i], size);
        end = offset + size;
    }
    // AscendCL takes no empty list.
    if (end == 0) words[0] = 0, end = 1;
    return HR_ACL(device, aclrtLaunchKernelWithHostArgs, launch->entry, blocks, stream, NULL, words,
                  hr_round_up(end, sizeof *words), NULL, 0);
}
