// Loads images into the context, looks kernels up in them, and prepares their launches.
#include "module.h"

#include "host/kernel_failure.h"
#include "image.h"

#include <stdio.h>

enum { JIT_LOG_SIZE = 4096 };

// The `entry` of a launch. Its module keeps one for each name.
typedef struct hr_gpu_kernel {
    hr_link link; // the module's lock
    cu_function function;
    char *signature; // NULL unless it was made with kernel.h
    bool may_fail;   // it may reach an HR_FAIL

    // What the function takes, if the driver can tell. One made with kernel.h takes the size of
    // the range first.
    bool knows_parameters;
    uint32_t parameter_count;
    size_t *parameter_sizes;

    hr_mutex lock;
    _Atomic uint32_t shared_limit; // written under lock; the dynamic shared memory it may have
    char name[];
} hr_gpu_kernel;

typedef struct module {
    hr_link link; // while it is retired
    hr_gpu_device *device;
    cu_module handle;
    void *image; // NULL unless the driver borrows it
    hr_mutex lock;
    hr_link kernels; // lock
} module;

// ---- Loading ----

static hr_status load_image(module *loaded, const char *name, const void *image) {
    HR_GPU_TRY_GUARD(loaded->device);
    char log[JIT_LOG_SIZE] = "";
    unsigned options[] = {HR_CU_JIT_ERROR_LOG_BUFFER, HR_CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES};
    void *values[] = {log, hr_pointer_of(sizeof log - 1)};
    cu_result result =
        hr_gpu.ModuleLoadDataEx(&loaded->handle, image, HR_COUNT_OF(options), options, values);
    const hr_device_properties *gpu = &loaded->device->properties;
    hr_status status = hr_gpu_check(loaded->device, result, "cuModuleLoadDataEx");
    if (status == HR_OK || status == HR_ERROR_OUT_OF_MEMORY || status == HR_ERROR_DEVICE_LOST) {
        return status;
    }
    return HR_ERROR(HR_ERROR_COMPILE, "the driver refused %s for %s: %s%s%s", name,
                    gpu->architecture, hr_error_message(), *log ? "\n" : "", log);
}

static hr_status load(module *loaded, const hr_module_desc *desc) {
    if (desc->format == HR_MODULE_BINARY) {
        HR_TRY(hr_gpu_image_check(desc->data, desc->size));
        if (!hr_gpu.vendor->borrows_images) return load_image(loaded, desc->name, desc->data);
        if (!(loaded->image = calloc(1, desc->size + 1))) return HR_NO_HOST_MEMORY();
        return load_image(loaded, desc->name, memcpy(loaded->image, desc->data, desc->size));
    }
    const hr_device_properties *gpu = &loaded->device->properties;
    hr_bytes image;
    hr_module_desc marked;
    HR_TRY(hr_source_mark_failures(desc, &marked));
    hr_status status = hr_gpu.vendor->compile(&marked, gpu, &image);
    free((void *)marked.data);
    HR_TRY(status);
    status = load_image(loaded, desc->name, image.data);
    if (hr_gpu.vendor->borrows_images) {
        loaded->image = image.data;
    } else {
        free(image.data);
    }
    return status;
}

static void free_module(module *loaded) {
    free(loaded->image);
    free(loaded);
}

hr_status hr_gpu_module_load(void *device, const hr_module_desc *desc, void **out_module) {
    HR_TRY(hr_gpu_check_may_wait("load a module"));
    hr_gpu_modules_collect(device);
    module *loaded = calloc(1, sizeof *loaded);
    if (!loaded) return HR_NO_HOST_MEMORY();
    loaded->device = device;
    hr_list_init(&loaded->kernels);
    hr_status status = load(loaded, desc);
    if (status == HR_OK) {
        *out_module = loaded;
    } else {
        free_module(loaded);
    }
    return status;
}

// ---- Unloading ----

// The driver may wait for the whole device before it unloads, and the core unloads in passing, on
// any thread. A pending host function might be waiting for that thread, if only for Python's lock.
void hr_gpu_modules_collect(hr_gpu_device *device) {
    while (!hr_gpu_has_pending_callbacks(device)) {
        module *retired = hr_stack_pop(&device->retired_modules);
        if (!retired) return;
        HR_GPU_GUARD(guard, device);
        if (guard.status == HR_OK) hr_gpu.ModuleUnload(retired->handle);
        free_module(retired);
    }
}

static void free_kernel(hr_gpu_kernel *kernel) {
    free(kernel->signature);
    free(kernel->parameter_sizes);
    free(kernel);
}

void hr_gpu_module_unload(void *handle) {
    module *loaded = handle;
    hr_gpu_device *device = loaded->device;
    HR_LIST_EACH (hr_gpu_kernel, kernel, &loaded->kernels, link) free_kernel(kernel);
    hr_stack_push(&device->retired_modules, &loaded->link);
    hr_gpu_modules_collect(device);
}

// ---- Kernels ----

// On a stream of its own, since a plain copy would wait for all that is on the default stream.
static hr_status read_variable(hr_gpu_device *device, void *target, cu_address source,
                               size_t size) {
    cu_stream stream;
    HR_TRY(HR_GPU_CALL(device, StreamCreateWithPriority, &stream, HR_CU_STREAM_NON_BLOCKING, 0));
    hr_status status = HR_GPU_CALL(device, MemcpyDtoHAsync, target, source, size, stream);
    if (status == HR_OK) status = HR_GPU_CALL(device, StreamSynchronize, stream);
    hr_gpu.StreamDestroy(stream);
    return status;
}

// Leaves it NULL if the module has none for this kernel.
static hr_status read_signature(module *loaded, hr_gpu_kernel *kernel) {
    char *symbol;
    if (asprintf(&symbol, "hr_signature_%s", kernel->name) < 0) return HR_NO_HOST_MEMORY();
    cu_address address;
    size_t size;
    cu_result result = hr_gpu.ModuleGetGlobal(&address, &size, loaded->handle, symbol);
    free(symbol);
    if (result == HR_CUDA_ERROR_NOT_FOUND) return HR_OK;
    HR_TRY(hr_gpu_check(loaded->device, result, "cuModuleGetGlobal"));
    kernel->signature = calloc(1, size + 1);
    if (!kernel->signature) return HR_NO_HOST_MEMORY();
    return read_variable(loaded->device, kernel->signature, address, size);
}

static hr_status learn_if_it_may_fail(module *loaded, hr_gpu_kernel *kernel) {
    cu_address address;
    size_t outcomes = 0;
    cu_result result = hr_gpu.ModuleGetGlobal(&address, &outcomes, loaded->handle, "hr_outcomes");
    kernel->may_fail = result != HR_CUDA_SUCCESS || outcomes != 1;
    if (result == HR_CUDA_ERROR_NOT_FOUND) return HR_OK;
    return hr_gpu_check(loaded->device, result, "cuModuleGetGlobal");
}

static hr_status find_function(module *loaded, hr_gpu_kernel *kernel) {
    char *symbol;
    if (asprintf(&symbol, "%s%s", kernel->signature ? "hr_entry_" : "", kernel->name) < 0) {
        return HR_NO_HOST_MEMORY();
    }
    cu_result result = hr_gpu.ModuleGetFunction(&kernel->function, loaded->handle, symbol);
    free(symbol);
    if (result != HR_CUDA_ERROR_NOT_FOUND) {
        return hr_gpu_check(loaded->device, result, "cuModuleGetFunction");
    }
    return HR_ERROR(HR_ERROR_NOT_FOUND,
                    "it has no kernel '%s' (one in plain %s must be extern \"C\")", kernel->name,
                    hr_gpu.vendor->title);
}

// The driver has no count to give, but refuses the first index past the end.
static hr_status learn_parameters(hr_gpu_kernel *kernel) {
    if (!hr_gpu.FuncGetParamInfo) return HR_OK;
    cu_result result = HR_CUDA_SUCCESS;
    for (size_t capacity = 0; result == HR_CUDA_SUCCESS;) {
        size_t index = kernel->parameter_count, offset;
        HR_TRY(HR_RESERVE(kernel->parameter_sizes, capacity, index + 1));
        result = hr_gpu.FuncGetParamInfo(kernel->function, index, &offset,
                                         &kernel->parameter_sizes[index]);
        kernel->parameter_count += result == HR_CUDA_SUCCESS;
    }
    kernel->knows_parameters = result == HR_CUDA_ERROR_INVALID_VALUE;
    return HR_OK;
}

// The caller holds the module's lock.
static hr_status find_kernel(module *loaded, const char *name, hr_gpu_kernel **out_kernel) {
    HR_LIST_EACH (hr_gpu_kernel, known, &loaded->kernels, link) {
        *out_kernel = known;
        if (strcmp(known->name, name) == 0) return HR_OK;
    }
    HR_TRY(hr_gpu_check_may_wait("load a kernel"));
    HR_GPU_TRY_GUARD(loaded->device);
    size_t name_size = strlen(name) + 1;
    hr_gpu_kernel *kernel = calloc(1, sizeof *kernel + name_size);
    if (!kernel) return HR_NO_HOST_MEMORY();
    memcpy(kernel->name, name, name_size);
    hr_status status = read_signature(loaded, kernel);
    if (status == HR_OK && kernel->signature) status = learn_if_it_may_fail(loaded, kernel);
    if (status == HR_OK) status = find_function(loaded, kernel);
    if (status == HR_OK) status = learn_parameters(kernel);
    if (status != HR_OK) {
        free_kernel(kernel);
        return status;
    }
    hr_list_insert_before(&loaded->kernels, &kernel->link);
    *out_kernel = kernel;
    return HR_OK;
}

hr_status hr_gpu_module_find(void *handle, const char *name, void **out_entry,
                             const char **out_signature) {
    module *loaded = handle;
    hr_gpu_kernel *kernel = NULL;
    hr_mutex_lock(&loaded->lock);
    hr_status status = find_kernel(loaded, name, &kernel);
    hr_mutex_unlock(&loaded->lock);
    HR_TRY(status);
    *out_entry = kernel;
    *out_signature = kernel->signature;
    return HR_OK;
}

// ---- Launches ----

// The kernels of kernel.h stride over their range, so the grid only has to keep every
// multiprocessor full until near the end. One holds 16 such blocks at a time.
enum { MOST_BLOCKS_PER_UNIT = 16 * 8 };

// A plain kernel's signature is the user's word, and the driver reads what the function takes.
static hr_status check_signature(const hr_gpu_kernel *kernel, const hr_kernel_info *info) {
    if (kernel->parameter_count != info->parameter_count) {
        return HR_ERROR(HR_ERROR_SIGNATURE,
                        "the signature of '%s' has %" PRIu32 " parameters, but its code takes "
                        "%" PRIu32,
                        info->name, info->parameter_count, kernel->parameter_count);
    }
    for (uint32_t i = 0; i < info->parameter_count; i++) {
        size_t size = hr_parameter_size(info->parameters[i].kind);
        if (size == kernel->parameter_sizes[i]) continue;
        return HR_ERROR(
            HR_ERROR_SIGNATURE,
            "parameter '%s' of '%s' has %zu bytes in its signature, but %zu in its code",
            info->parameters[i].name, info->name, size, kernel->parameter_sizes[i]);
    }
    return HR_OK;
}

// More than 48 KiB has to be asked for. The limit only rises, so no thread undoes another's.
static hr_status allow_shared_memory(hr_gpu_device *device, hr_gpu_kernel *kernel, uint32_t bytes) {
    HR_GPU_GUARD(guard, device);
    hr_status status = guard.status;
    hr_mutex_lock(&kernel->lock);
    if (status == HR_OK && bytes > kernel->shared_limit) {
        status = HR_GPU_CALL(device, FuncSetAttribute, kernel->function,
                             HR_CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                             (int)hr_min(bytes, INT32_MAX));
        if (status == HR_OK) kernel->shared_limit = bytes;
    }
    hr_mutex_unlock(&kernel->lock);
    return status;
}

static hr_grid grid_for_range(const hr_gpu_device *device, const hr_launch_command *command) {
    uint64_t items = (uint64_t)command->items;
    uint64_t blocks = command->info->grouped ? items : hr_divide_up(items, HR_GROUP_LANES);
    blocks = hr_min(blocks, (uint64_t)device->properties.compute_units * MOST_BLOCKS_PER_UNIT);
    return (hr_grid){.groups = {(uint32_t)blocks, 1, 1}, .lanes = {HR_GROUP_LANES, 1, 1}};
}

bool hr_gpu_launch_may_fail(const hr_launch_command *command) {
    return ((const hr_gpu_kernel *)command->entry)->may_fail;
}

hr_status hr_gpu_launch_prepare(hr_gpu_device *device, const hr_launch_command *command,
                                void **arguments, hr_gpu_launch *out_launch) {
    hr_gpu_kernel *kernel = command->entry;
    const hr_kernel_info *info = command->info;
    if (HR_UNLIKELY(!kernel->signature && !command->grid)) {
        return HR_ERROR(
            HR_ERROR_INVALID,
            "kernel '%s' was not made with kernel.h, so it takes a grid, not a count of items",
            info->name);
    }
    if (command->grid && kernel->knows_parameters) HR_TRY(check_signature(kernel, info));

    hr_grid grid = command->grid ? *command->grid : grid_for_range(device, command);
    out_launch->driver = (cu_launch){.function = kernel->function,
                                     .blocks = {grid.groups[0], grid.groups[1], grid.groups[2]},
                                     .threads = {grid.lanes[0], grid.lanes[1], grid.lanes[2]},
                                     .shared_bytes = grid.shared_bytes,
                                     .arguments = arguments};
    // Every member of an hr_value starts at its first byte.
    void **next = arguments;
    if (kernel->signature) *next++ = (void *)&command->items;
    for (uint32_t i = 0; i < info->parameter_count; i++) *next++ = (void *)&command->arguments[i];
    out_launch->record = out_launch->number = 0;
    *next++ = &out_launch->record; // the driver reads only as many as the function takes
    *next = &out_launch->number;

    if (HR_LIKELY(grid.shared_bytes <= kernel->shared_limit)) return HR_OK;
    return hr_gpu_launch_explain(allow_shared_memory(device, kernel, grid.shared_bytes), command,
                                 out_launch);
}

hr_status hr_gpu_launch_explain(hr_status status, const hr_launch_command *command,
                                const hr_gpu_launch *launch) {
    if (HR_LIKELY(status == HR_OK)) return HR_OK;
    const unsigned *blocks = launch->driver.blocks, *threads = launch->driver.threads;
    return hr_explain(status,
                      "cannot launch '%s' as %ux%ux%u blocks of %ux%ux%u threads with %u bytes of "
                      "shared memory",
                      command->info->name, blocks[0], blocks[1], blocks[2], threads[0], threads[1],
                      threads[2], launch->driver.shared_bytes);
}
