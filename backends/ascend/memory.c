// AscendCL frees without waiting for the device, so a host function may free too.
#include "memory.h"

hr_status hr_ascend_memory_allocate(void *device, uint64_t size, hr_address *out_address) {
    HR_ASCEND_ENTER(device);
    void *pointer;
    HR_TRY(HR_ACL(device, aclrtMalloc, &pointer, size, HR_ACL_MEM_MALLOC_HUGE_FIRST));
    *out_address = hr_address_of(pointer);
    return HR_OK;
}

void hr_ascend_memory_free(void *device, hr_address address, uint64_t size) {
    (void)size;
    HR_ASCEND_ENTER(device);
    hr_acl.aclrtFree(hr_pointer_of(address));
}

hr_status hr_ascend_memory_info(void *device, uint64_t *out_free, uint64_t *out_total) {
    HR_ASCEND_ENTER(device);
    size_t free_bytes, total;
    HR_TRY(HR_ACL(device, aclrtGetMemInfo, HR_ACL_HBM_MEM, &free_bytes, &total));
    *out_free = free_bytes;
    *out_total = total;
    return HR_OK;
}

hr_status hr_ascend_host_allocate(void *device, uint64_t size, void **out_pointer) {
    HR_ASCEND_ENTER(device);
    return HR_ACL(device, aclrtMallocHost, out_pointer, size);
}

void hr_ascend_host_free(void *device, void *pointer, uint64_t size) {
    (void)size;
    HR_ASCEND_ENTER(device);
    hr_acl.aclrtFreeHost(pointer);
}

// ---- Pages ----

// A handle is mapped whole, and freed only after it is unmapped. So each page keeps one.
typedef struct page {
    hr_tree_node node; // its minor is the address
    acl_pages handle;
} page;

hr_status hr_ascend_range_reserve(void *device, uint64_t size, hr_address *out_address) {
    HR_ASCEND_ENTER(device);
    enum { HUGE_PAGES = 1 }; // which also aligns the range to one
    void *pointer;
    HR_TRY(HR_ACL(device, aclrtReserveMemAddress, &pointer, size, 0, NULL, HUGE_PAGES));
    *out_address = hr_address_of(pointer);
    return HR_OK;
}

void hr_ascend_range_free(void *device, hr_address address, uint64_t size) {
    (void)size;
    HR_ASCEND_ENTER(device);
    hr_acl.aclrtReleaseMemAddress(hr_pointer_of(address));
}

static hr_status map_page(hr_ascend_device *device, hr_address address, uint64_t size) {
    page *added = malloc(sizeof *added);
    if (!added) return HR_NO_HOST_MEMORY();
    *added = (page){.node.minor = address};
    acl_page_properties properties = {.attribute = HR_ACL_HBM_MEM_HUGE,
                                      .device = (uint32_t)device->index,
                                      .location_type = HR_ACL_MEM_LOCATION_TYPE_DEVICE};
    hr_status status = HR_ACL(device, aclrtMallocPhysical, &added->handle, size, &properties, 0);
    if (status == HR_OK) {
        status = HR_ACL(device, aclrtMapMem, hr_pointer_of(address), size, 0, added->handle, 0);
        if (status != HR_OK) hr_acl.aclrtFreePhysical(added->handle);
    }
    if (status != HR_OK) {
        free(added);
        return status;
    }
    hr_mutex_lock(&device->pages_lock);
    hr_tree_insert(&device->pages, &added->node);
    hr_mutex_unlock(&device->pages_lock);
    return HR_OK;
}

hr_status hr_ascend_pages_map(void *device, hr_address address, uint64_t page_size,
                              uint64_t count) {
    HR_ASCEND_ENTER(device);
    for (uint64_t i = 0; i < count; i++) {
        hr_status status = map_page(device, address + i * page_size, page_size);
        if (status == HR_OK) continue;
        hr_ascend_pages_unmap(device, address, page_size, i);
        return status;
    }
    return HR_OK;
}

void hr_ascend_pages_unmap(void *device, hr_address address, uint64_t page_size, uint64_t count) {
    hr_ascend_device *self = device;
    HR_ASCEND_ENTER(self);
    for (hr_address end = address + count * page_size; address < end; address += page_size) {
        hr_mutex_lock(&self->pages_lock);
        page *found = (page *)hr_tree_at_most(self->pages, address);
        HR_ASSERT(found && found->node.minor == address);
        hr_tree_remove(&self->pages, &found->node);
        hr_mutex_unlock(&self->pages_lock);
        hr_acl.aclrtUnmapMem(hr_pointer_of(address));
        hr_acl.aclrtFreePhysical(found->handle);
        free(found);
    }
}
