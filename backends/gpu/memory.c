// Memory from the driver, in whole blocks or as pages that are mapped into reserved addresses.
#include "memory.h"

enum { SEMAPHORES_IN_BLOCK = 255 };

typedef struct hr_gpu_memory {
    hr_link link; // open_lock; in open_memories
    hr_gpu_device *device;
    hr_stack spare_semaphores, semaphore_blocks;
    _Atomic bool refuses_sharing; // the driver makes only plain pages, whatever it claims
    hr_mutex pages_lock;
    hr_link ranges;    // pages_lock
    size_t user_count; // pages_lock
    cu_access users[]; // pages_lock; who may touch mapped pages: this device, then its peers
} hr_gpu_memory;

static hr_mutex open_lock; // before pages_lock
static hr_link open_memories = {&open_memories, &open_memories};

// ---- Blocks ----

// Deferred frees come first, since the core counts their memory as free.
static hr_status prepare_to_allocate(hr_gpu_device *device, const char *action) {
    HR_TRY(hr_gpu_check_may_wait(action));
    hr_releaser_flush(device->releaser);
    return HR_OK;
}

hr_status hr_gpu_memory_allocate(void *device, uint64_t size, hr_address *out_address) {
    HR_TRY(prepare_to_allocate(device, "take memory from the driver"));
    HR_GPU_TRY_GUARD(device);
    cu_address address;
    HR_TRY(HR_GPU_CALL(device, MemAlloc, &address, size));
    *out_address = address;
    return HR_OK;
}

static void free_memory(void *device, const hr_release *what) {
    HR_GPU_GUARD(guard, device);
    if (guard.status == HR_OK) hr_gpu.MemFree(what->address);
}

void hr_gpu_memory_free(void *device, hr_address address, uint64_t size) {
    hr_gpu_free_or_defer(device, (hr_release){free_memory, address, size, 1});
}

hr_status hr_gpu_host_allocate(void *device, uint64_t size, void **out_pointer) {
    HR_TRY(prepare_to_allocate(device, "take pinned memory from the driver"));
    HR_GPU_TRY_GUARD(device);
    return HR_GPU_CALL(device, MemHostAlloc, out_pointer, size,
                       HR_CU_MEMHOSTALLOC_PORTABLE | HR_CU_MEMHOSTALLOC_DEVICEMAP);
}

static void free_host(void *device, const hr_release *what) {
    HR_GPU_GUARD(guard, device);
    if (guard.status == HR_OK) hr_gpu.MemFreeHost(hr_pointer_of(what->address));
}

void hr_gpu_host_free(void *device, void *pointer, uint64_t size) {
    hr_gpu_free_or_defer(device, (hr_release){free_host, hr_address_of(pointer), size, 1});
}

hr_status hr_gpu_memory_info(void *device, uint64_t *out_free, uint64_t *out_total) {
    HR_GPU_TRY_GUARD(device);
    size_t free_bytes, total_bytes;
    HR_TRY(HR_GPU_CALL(device, MemGetInfo, &free_bytes, &total_bytes));
    *out_free = free_bytes;
    *out_total = total_bytes;
    return HR_OK;
}

hr_status hr_gpu_memory_locate(hr_address address, int *out_index) {
    HR_TRY(hr_gpu_check_process());
    cu_result result =
        hr_gpu.PointerGetAttribute(out_index, HR_CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, address);
    if (result != HR_CUDA_ERROR_INVALID_VALUE)
        return hr_gpu_check(NULL, result, "cuPointerGetAttribute");
    return HR_ERROR(HR_ERROR_NOT_FOUND, "no GPU has memory at the address %#" PRIx64, address);
}

// ---- The program's own host memory ----

// The driver calls memory that it allocated an invalid value, as it does memory that it cannot pin.
static hr_status explain_refusal(hr_gpu_device *device, cu_result result, void *pointer,
                                 unsigned flags, bool is_read_only) {
    int index;
    bool is_invalid = result == HR_CUDA_ERROR_INVALID_VALUE;
    if (result == HR_CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED ||
        (is_invalid && !hr_gpu.PointerGetAttribute(&index, HR_CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
                                                   hr_address_of(pointer)))) {
        return HR_ERROR(HR_ERROR_STATE,
                        "some of the memory is already pinned, or is a GPU's own memory");
    }
    hr_status status = hr_gpu_check(device, result, "cuMemHostRegister");
    if (!is_invalid || flags & HR_CU_MEMHOSTREGISTER_READ_ONLY) return status;
    return hr_explain(status, "%s",
                      is_read_only ? "this GPU pins only writable memory, so map it copy-on-write"
                                   : "a read-only mapping must be registered as read-only");
}

// The range is not rounded to pages: the driver refuses any library's copy that is only partly in
// registered memory, so that would break the copies of whatever lies beside it.
hr_status hr_gpu_host_register(void *handle, void *pointer, uint64_t size, bool is_read_only) {
    HR_TRY(prepare_to_allocate(handle, "register memory with the driver"));
    hr_gpu_device *device = handle;
    HR_GPU_TRY_GUARD(device);
    int has_read_only;
    HR_TRY(HR_GPU_CALL(device, DeviceGetAttribute, &has_read_only,
                       HR_CU_DEVICE_ATTRIBUTE_READ_ONLY_HOST_REGISTER_SUPPORTED, device->handle));
    unsigned flags = HR_CU_MEMHOSTREGISTER_PORTABLE;
    if (is_read_only && has_read_only) flags |= HR_CU_MEMHOSTREGISTER_READ_ONLY;
    cu_result result = hr_gpu.MemHostRegister(pointer, size, flags);
    return result ? explain_refusal(device, result, pointer, flags, is_read_only) : HR_OK;
}

// Never deferred, since the memory's owner may unmap it next.
void hr_gpu_host_unregister(void *device, void *pointer, uint64_t size) {
    (void)size;
    HR_GPU_GUARD(guard, device);
    if (guard.status == HR_OK) hr_gpu.MemHostUnregister(pointer);
}

// ---- Semaphores ----

// Kept until the device closes, since freeing pinned memory may wait for the whole device.
typedef struct semaphore_block {
    hr_link link;
    hr_gpu_semaphore semaphores[SEMAPHORES_IN_BLOCK];
} semaphore_block;

static hr_status add_block(hr_gpu_device *device) {
    void *memory;
    HR_TRY(hr_gpu_host_allocate(device, sizeof(semaphore_block), &memory));
    semaphore_block *block = memory;
    hr_stack_push(&device->memory->semaphore_blocks, &block->link);
    for (size_t i = 0; i < SEMAPHORES_IN_BLOCK; i++)
        hr_gpu_semaphore_release(device, &block->semaphores[i]);
    return HR_OK;
}

hr_status hr_gpu_semaphore_acquire(hr_gpu_device *device, hr_gpu_semaphore **out_semaphore) {
    hr_gpu_semaphore *semaphore;
    while (!(semaphore = hr_stack_pop(&device->memory->spare_semaphores))) {
        HR_TRY(add_block(device));
    }
    semaphore->value = 0;
    semaphore->failure = (hr_failure_record){0};
    hr_status status = HR_GPU_CALL(device, MemHostGetDevicePointer, &semaphore->address,
                                   (void *)&semaphore->value, 0);
    if (status == HR_OK) {
        *out_semaphore = semaphore;
    } else {
        hr_gpu_semaphore_release(device, semaphore);
    }
    return status;
}

void hr_gpu_semaphore_release(hr_gpu_device *device, hr_gpu_semaphore *semaphore) {
    if (semaphore) hr_stack_push(&device->memory->spare_semaphores, &semaphore->link);
}

// ---- Virtual memory ----
// Each page is an allocation of its own, since one cannot be divided later.

// Access is granted mapping by mapping, so a peer that opens later needs to know where they are.
typedef struct range {
    hr_link link;
    hr_address start;
    uint64_t size;
    bool is_mapped[]; // for each page of the least size
} range;

static cu_location location_of(int index) {
    return (cu_location){HR_CU_MEM_LOCATION_TYPE_DEVICE, index};
}

static cu_memory_desc memory_on(int index) {
    return (cu_memory_desc){.type = HR_CU_MEM_ALLOCATION_TYPE_PINNED,
                            .location = location_of(index)};
}

hr_status hr_gpu_page_size(int index, uint64_t *out_size) {
    cu_memory_desc desc = memory_on(index);
    size_t size;
    cu_result result =
        hr_gpu.MemGetAllocationGranularity(&size, &desc, HR_CU_MEM_ALLOC_GRANULARITY_MINIMUM);
    *out_size = result == HR_CUDA_SUCCESS ? size : 0;
    // These say nothing of the device, and the answer must be the same each time.
    bool is_trouble = result == HR_CUDA_ERROR_OUT_OF_MEMORY || hr_gpu_is_sticky(result);
    return is_trouble ? hr_gpu_fail(result, "cuMemGetAllocationGranularity") : HR_OK;
}

// The caller of the next three holds pages_lock.

static range *find_range(hr_gpu_device *device, hr_address address) {
    HR_LIST_EACH (range, found, &device->memory->ranges, link) {
        if (address - found->start < found->size) return found;
    }
    return NULL;
}

static void set_mapped(hr_gpu_device *device, hr_address address, uint64_t size, bool is_mapped) {
    uint64_t unit = device->properties.page_size;
    range *found = find_range(device, address);
    if (found) memset(&found->is_mapped[(address - found->start) / unit], is_mapped, size / unit);
}

static bool grant_access_to_range(hr_gpu_device *device, const range *within,
                                  const cu_access *user) {
    HR_GPU_GUARD(guard, device);
    if (guard.status != HR_OK) return false;
    uint64_t unit = device->properties.page_size, count = within->size / unit;
    for (uint64_t first = 0, end = 0; first < count; first = ++end) {
        while (end < count && within->is_mapped[end]) end++;
        if (end > first &&
            hr_gpu.MemSetAccess(within->start + first * unit, (end - first) * unit, user, 1))
            return false;
    }
    return true;
}

// ---- Ranges ----

hr_status hr_gpu_range_reserve(void *handle, uint64_t size, hr_address *out_address) {
    HR_TRY(prepare_to_allocate(handle, "take memory from the driver"));
    hr_gpu_device *device = handle;
    HR_GPU_TRY_GUARD(device);
    uint64_t unit = device->properties.page_size;
    cu_address start;
    HR_TRY(HR_GPU_CALL(device, MemAddressReserve, &start, size, unit, 0, 0));
    range *reserved = calloc(1, sizeof *reserved + size / unit);
    if (!reserved) {
        hr_gpu.MemAddressFree(start, size);
        return HR_NO_HOST_MEMORY();
    }
    reserved->start = *out_address = start;
    reserved->size = size;
    hr_mutex_lock(&device->memory->pages_lock);
    hr_list_insert_before(&device->memory->ranges, &reserved->link);
    hr_mutex_unlock(&device->memory->pages_lock);
    return HR_OK;
}

static void free_range(void *handle, const hr_release *what) {
    hr_gpu_device *device = handle;
    hr_mutex_lock(&device->memory->pages_lock);
    range *reserved = find_range(device, what->address);
    if (reserved) hr_list_remove(&reserved->link);
    hr_mutex_unlock(&device->memory->pages_lock);
    free(reserved);
    HR_GPU_GUARD(guard, device);
    if (guard.status == HR_OK) hr_gpu.MemAddressFree(what->address, what->size);
}

void hr_gpu_range_free(void *handle, hr_address address, uint64_t size) {
    hr_gpu_free_or_defer(handle, (hr_release){free_range, address, size, 1});
}

// ---- Pages ----

// So that MPI and NCCL can register the pages with a network card, and pass them to other ranks.
static hr_status describe_pages(hr_gpu_device *device, cu_memory_desc *out_desc) {
    int has_rdma, has_descriptors;
    HR_TRY(HR_GPU_CALL(device, DeviceGetAttribute, &has_rdma,
                       HR_CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED,
                       device->handle));
    HR_TRY(HR_GPU_CALL(device, DeviceGetAttribute, &has_descriptors,
                       HR_CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED,
                       device->handle));
    *out_desc = memory_on(device->index);
    out_desc->is_rdma_capable = has_rdma != 0;
    out_desc->handle_types = has_descriptors ? HR_CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR : 0;
    return HR_OK;
}

static hr_status create_page(hr_gpu_device *device, uint64_t size, const cu_memory_desc *desc,
                             cu_memory *out_memory) {
    if (!device->memory->refuses_sharing) {
        cu_result result = hr_gpu.MemCreate(out_memory, size, desc, 0);
        if (result != HR_CUDA_ERROR_INVALID_VALUE && result != HR_CUDA_ERROR_INVALID_DEVICE &&
            result != HR_CUDA_ERROR_NOT_PERMITTED && result != HR_CUDA_ERROR_NOT_SUPPORTED)
            return hr_gpu_check(device, result, "cuMemCreate");
    }
    const cu_memory_desc plain = memory_on(device->index);
    HR_TRY(HR_GPU_CALL(device, MemCreate, out_memory, size, &plain, 0));
    device->memory->refuses_sharing = true;
    return HR_OK;
}

// The mapping is left as the memory's only owner, so that unmapping frees it.
static hr_status map_page(hr_gpu_device *device, hr_address address, uint64_t size,
                          const cu_memory_desc *desc) {
    cu_memory memory;
    HR_TRY(create_page(device, size, desc, &memory));
    hr_status status = HR_GPU_CALL(device, MemMap, address, size, 0, memory, 0);
    hr_gpu.MemRelease(memory);
    return status;
}

// One at a time, since cuda.h allows an unmapping to cover exactly one mapping.
static void unmap_pages(hr_address address, uint64_t page_size, uint64_t count) {
    for (uint64_t i = 0; i < count; i++) hr_gpu.MemUnmap(address + i * page_size, page_size);
}

static hr_status set_access(hr_gpu_device *device, hr_address address, uint64_t size) {
    hr_mutex_lock(&device->memory->pages_lock);
    hr_status status = HR_GPU_CALL(device, MemSetAccess, address, size, device->memory->users,
                                   device->memory->user_count);
    if (status == HR_OK) set_mapped(device, address, size, true);
    hr_mutex_unlock(&device->memory->pages_lock);
    return status;
}

hr_status hr_gpu_pages_map(void *handle, hr_address address, uint64_t page_size, uint64_t count) {
    HR_TRY(prepare_to_allocate(handle, "take memory from the driver"));
    hr_gpu_device *device = handle;
    HR_GPU_TRY_GUARD(device);
    cu_memory_desc desc;
    hr_status status = describe_pages(device, &desc);
    uint64_t mapped = 0;
    while (mapped < count && status == HR_OK) {
        status = map_page(device, address + mapped * page_size, page_size, &desc);
        mapped += status == HR_OK;
    }
    if (status == HR_OK) status = set_access(device, address, count * page_size);
    if (status != HR_OK) unmap_pages(address, page_size, mapped);
    return status;
}

static void free_pages(void *handle, const hr_release *what) {
    hr_gpu_device *device = handle;
    hr_mutex_lock(&device->memory->pages_lock);
    set_mapped(device, what->address, what->count * what->size, false);
    hr_mutex_unlock(&device->memory->pages_lock);
    HR_GPU_GUARD(guard, device);
    if (guard.status == HR_OK) unmap_pages(what->address, what->size, what->count);
}

void hr_gpu_pages_unmap(void *handle, hr_address address, uint64_t page_size, uint64_t count) {
    hr_gpu_free_or_defer(handle, (hr_release){free_pages, address, page_size, count});
}

// ---- Peers, opening and closing ----

// Opens the device's pages, present and future, to device `index`, if the driver agrees.
static void grant_access(hr_gpu_device *device, int index) {
    cu_access user = {location_of(index), HR_CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    bool is_granted = true;
    hr_mutex_lock(&device->memory->pages_lock);
    HR_LIST_EACH (range, each, &device->memory->ranges, link) {
        is_granted = is_granted && grant_access_to_range(device, each, &user);
    }
    if (is_granted) device->memory->users[device->memory->user_count++] = user;
    hr_mutex_unlock(&device->memory->pages_lock);
}

// Only future pages are closed to it.
static void revoke_access(hr_gpu_device *device, int index) {
    hr_mutex_lock(&device->memory->pages_lock);
    for (size_t i = 0; i < device->memory->user_count; i++) {
        if (device->memory->users[i].location.id != index) continue;
        device->memory->users[i] = device->memory->users[--device->memory->user_count];
    }
    hr_mutex_unlock(&device->memory->pages_lock);
}

// Lets `user` touch the memory of `owner`, if the hardware can. Where it cannot, or any of this
// fails, the driver takes copies between the two through the host.
static void enable_peer_access(hr_gpu_device *user, hr_gpu_device *owner) {
    int can = 0;
    if (hr_gpu.DeviceCanAccessPeer(&can, user->handle, owner->handle) || !can) return;
    HR_GPU_GUARD(guard, user);
    if (guard.status != HR_OK) return;
    // It covers all but mapped pages, and is never undone, since other libraries may count on it.
    hr_gpu.CtxEnablePeerAccess(owner->context, 0);
    grant_access(owner, user->index);
}

hr_status hr_gpu_memory_open(hr_gpu_device *device, int gpu_count) {
    hr_gpu_memory *memory = calloc(1, sizeof *memory + (size_t)gpu_count * sizeof(cu_access));
    if (!memory) return HR_NO_HOST_MEMORY();
    memory->device = device;
    device->memory = memory;
    hr_list_init(&memory->ranges);
    grant_access(device, device->index);
    hr_mutex_lock(&open_lock);
    HR_LIST_EACH (hr_gpu_memory, other, &open_memories, link) {
        enable_peer_access(device, other->device);
        enable_peer_access(other->device, device);
    }
    hr_list_insert_before(&open_memories, &memory->link);
    hr_mutex_unlock(&open_lock);
    return HR_OK;
}

void hr_gpu_memory_close(hr_gpu_device *device) {
    hr_mutex_lock(&open_lock);
    hr_list_remove(&device->memory->link);
    HR_LIST_EACH (hr_gpu_memory, other, &open_memories, link) {
        revoke_access(other->device, device->index);
    }
    hr_mutex_unlock(&open_lock);
    for (semaphore_block *block; (block = hr_stack_pop(&device->memory->semaphore_blocks));) {
        free_host(device, &(hr_release){.address = hr_address_of(block)});
    }
    free(device->memory);
}
