// The three kinds of allocation, and the way back from an address to its allocation.
#include "memory.h"

#include "base/index.h"
#include "base/parameter.h"
#include "base/text.h"
#include "host/pages.h"

#include <headrace/buffer.h>

// Drivers promise less alignment than the core needs, so their pointers are rounded up.
#define PADDING HR_BUFFER_ALIGNMENT

enum { VIEWS_KEPT = 16 };

// A sub-buffer from `offset` to the end of its block. Making one for each launch would be a
// good part of the launch's cost.
typedef struct view {
    size_t offset;
    cl_mem buffer; // or NULL
} view;

// SVM has only a `pointer`, an invented address only a `buffer`, and host memory both. Invented
// addresses are reserved from the host, so no two blocks overlap and touching one faults.
typedef struct block {
    hr_node node; // in the device's `blocks`; `minor` is the address
    uint64_t size;
    void *pointer;
    cl_mem buffer;
    view views[VIEWS_KEPT]; // the device's lock; the latest, by a hash of the offset
} block;

// The caller holds the device's lock. NULL if every block starts after `address`.
static block *block_before(const hr_cl_device *device, hr_address address) {
    hr_node *node = hr_tree_at_most(device->blocks, address);
    return node ? HR_CONTAINER_OF(node, block, node) : NULL;
}

// ---- Making and destroying blocks ----

static hr_status check_size(const hr_cl_device *device, uint64_t size, uint64_t padding) {
    uint64_t most = hr_subtract_or_zero(device->largest_allocation, padding);
    if (size <= most) return HR_OK;
    return HR_ERROR(HR_ERROR_OUT_OF_MEMORY, "the driver allocates at most %s in one piece",
                    HR_SIZE(most));
}

static hr_status make_svm(hr_cl_device *device, block *made) {
    HR_TRY(check_size(device, made->size, PADDING));
    made->pointer = hr_cl.SVMAlloc(device->context, CL_MEM_READ_WRITE, made->size + PADDING, 0);
    if (made->pointer) return HR_OK;
    return HR_ERROR(HR_ERROR_OUT_OF_MEMORY, "clSVMAlloc refused %s", HR_SIZE(made->size));
}

static hr_status make_buffer(hr_cl_device *device, block *made) {
    HR_TRY(check_size(device, made->size, 0));
    HR_TRY(HR_CL_MAKE(made->buffer, CreateBuffer, device->context, CL_MEM_READ_WRITE, made->size,
                      NULL));
    // Drivers find the memory on first use, which would be too late for the pool to recover.
    HR_TRY(HR_CL(EnqueueMigrateMemObjects, device->chores, 1, &made->buffer,
                 CL_MIGRATE_MEM_OBJECT_CONTENT_UNDEFINED, HR_CL_NO_EVENTS));
    HR_TRY(HR_CL(Finish, device->chores));
    void *invented;
    HR_TRY(hr_pages_reserve(made->size, false, &invented));
    made->node.minor = hr_address_of(invented);
    return HR_OK;
}

// This is how drivers are asked for pinned memory, without which their copies may block.
static hr_status make_mapped(hr_cl_device *device, block *made) {
    HR_TRY(check_size(device, made->size, PADDING));
    HR_TRY(HR_CL_MAKE(made->buffer, CreateBuffer, device->context,
                      CL_MEM_READ_WRITE | CL_MEM_ALLOC_HOST_PTR, made->size + PADDING, NULL));
    return HR_CL_MAKE(made->pointer, EnqueueMapBuffer, device->chores, made->buffer, CL_TRUE,
                      CL_MAP_READ | CL_MAP_WRITE, 0, made->size + PADDING, HR_CL_NO_EVENTS);
}

// Also takes one that is half made.
static void destroy(hr_cl_device *device, block *old) {
    if (old->pointer && old->buffer) {
        hr_cl.EnqueueUnmapMemObject(device->chores, old->buffer, old->pointer, HR_CL_NO_EVENTS);
        hr_cl.Flush(device->chores);
    } else if (old->pointer) {
        hr_cl.SVMFree(device->context, old->pointer);
    } else if (old->node.minor) {
        hr_pages_free(hr_pointer_of(old->node.minor), old->size);
    }
    for (size_t i = 0; i < HR_COUNT_OF(old->views); i++) {
        if (old->views[i].buffer) hr_cl.ReleaseMemObject(old->views[i].buffer);
    }
    if (old->buffer) hr_cl.ReleaseMemObject(old->buffer);
    free(old);
}

static hr_status add_block(hr_cl_device *device, hr_status (*make)(hr_cl_device *, block *),
                           uint64_t size, hr_address *out_address) {
    block *made = calloc(1, sizeof *made);
    if (!made) return HR_NO_HOST_MEMORY();
    made->size = size;
    hr_status status = make(device, made);
    if (status != HR_OK) {
        destroy(device, made);
        return status;
    }
    if (made->pointer) made->node.minor = hr_round_up(hr_address_of(made->pointer), PADDING);
    *out_address = made->node.minor;
    hr_mutex_lock(&device->lock);
    hr_tree_insert(&device->blocks, &made->node);
    hr_mutex_unlock(&device->lock);
    return HR_OK;
}

static void remove_block(hr_cl_device *device, hr_address address) {
    hr_mutex_lock(&device->lock);
    block *old = block_before(device, address);
    hr_tree_remove(&device->blocks, &old->node);
    hr_mutex_unlock(&device->lock);
    destroy(device, old);
}

// ---- Allocating ----

// Some drivers promise more than they have, and fail only when it is touched.
static hr_status take_bytes(hr_cl_device *device, uint64_t size) {
    hr_mutex_lock(&device->lock);
    uint64_t left = device->total_memory - device->bytes_taken;
    if (size <= left) device->bytes_taken += size;
    hr_mutex_unlock(&device->lock);
    if (size <= left) return HR_OK;
    return HR_ERROR(HR_ERROR_OUT_OF_MEMORY, "only %s of the device's %s is left", HR_SIZE(left),
                    HR_SIZE(device->total_memory));
}

static void return_bytes(hr_cl_device *device, uint64_t size) {
    hr_mutex_lock(&device->lock);
    device->bytes_taken -= size;
    hr_mutex_unlock(&device->lock);
}

hr_status hr_cl_memory_allocate(void *handle, uint64_t size, hr_address *out_address) {
    hr_cl_device *device = handle;
    HR_TRY(take_bytes(device, size));
    hr_status status =
        add_block(device, device->uses_svm ? make_svm : make_buffer, size, out_address);
    if (status != HR_OK) return_bytes(device, size);
    return status;
}

void hr_cl_memory_free(void *handle, hr_address address, uint64_t size) {
    remove_block(handle, address);
    return_bytes(handle, size);
}

hr_status hr_cl_host_allocate(void *handle, uint64_t size, void **out_pointer) {
    hr_address address;
    HR_TRY(add_block(handle, make_mapped, size, &address));
    *out_pointer = hr_pointer_of(address);
    return HR_OK;
}

void hr_cl_host_free(void *handle, void *pointer, uint64_t size) {
    (void)size;
    remove_block(handle, hr_address_of(pointer));
}

// ---- From addresses to buffers ----

// The caller holds the device's lock. An empty slice may lie at the very end of its block.
static hr_status find_block(const hr_cl_device *device, hr_address address, block **out_block) {
    block *found = *out_block = block_before(device, address);
    if (found && !found->pointer && address - found->node.minor <= found->size) return HR_OK;
    return HR_ERROR(HR_ERROR_INVALID, "0x%" PRIx64 " is not in any of the device's buffers",
                    address);
}

hr_status hr_cl_locate(hr_cl_device *device, hr_address address, hr_cl_place *out_place) {
    *out_place = (hr_cl_place){0};
    if (address == 0) return HR_OK;
    block *found;
    hr_mutex_lock(&device->lock);
    hr_status status = find_block(device, address, &found);
    if (status == HR_OK) *out_place = (hr_cl_place){found->buffer, address - found->node.minor};
    hr_mutex_unlock(&device->lock);
    return status;
}

// The caller holds the device's lock, and gets a reference, since the view may be replaced.
static hr_status retain_view(block *parent, size_t offset, cl_mem *out_buffer) {
    view *kept = &parent->views[hr_hash_mix(0, offset) % HR_COUNT_OF(parent->views)];
    if (!kept->buffer || kept->offset != offset) {
        hr_cl_region region = {offset, parent->size - offset};
        cl_mem made;
        HR_TRY(HR_CL_MAKE(made, CreateSubBuffer, parent->buffer, 0, CL_BUFFER_CREATE_TYPE_REGION,
                          &region));
        if (kept->buffer) hr_cl.ReleaseMemObject(kept->buffer);
        *kept = (view){offset, made};
    }
    *out_buffer = kept->buffer;
    return HR_CL(RetainMemObject, kept->buffer);
}

// The caller holds the device's lock.
static hr_status open_view(const hr_cl_device *device, hr_value *argument, hr_cl_views *views) {
    block *found;
    HR_TRY(find_block(device, argument->address, &found));
    size_t offset = argument->address - found->node.minor;
    argument->pointer = offset < found->size ? found->buffer : NULL;
    if (offset == 0 || offset == found->size) return HR_OK;
    if (offset % device->sub_buffer_alignment != 0) {
        return HR_ERROR(HR_ERROR_UNSUPPORTED,
                        "without SVM a slice must start at a multiple of %zu bytes, and this one "
                        "is %zu past; pass the offset as a number, or write the kernel with "
                        "kernel.h",
                        device->sub_buffer_alignment, offset % device->sub_buffer_alignment);
    }
    HR_TRY(retain_view(found, offset, &views->retained[views->retained_count]));
    argument->pointer = views->retained[views->retained_count++];
    return HR_OK;
}

hr_status hr_cl_views_open(hr_cl_device *device, const hr_kernel_info *info,
                           const hr_value *arguments, hr_cl_views *out_views) {
    out_views->retained_count = 0;
    for (size_t i = 0; i < info->parameter_count; i++) {
        out_views->arguments[i] = arguments[i];
        if (device->uses_svm || !hr_parameter_is_buffer(info->parameters[i].kind)) continue;
        if (arguments[i].address == 0) continue;
        hr_mutex_lock(&device->lock);
        hr_status status = open_view(device, &out_views->arguments[i], out_views);
        hr_mutex_unlock(&device->lock);
        if (status != HR_OK) return hr_explain(status, "argument '%s'", info->parameters[i].name);
    }
    return HR_OK;
}

// The driver keeps them for the commands that use them.
void hr_cl_views_close(hr_cl_views *views) {
    for (size_t i = 0; i < views->retained_count; i++) hr_cl.ReleaseMemObject(views->retained[i]);
}
