// cuMemAlloc and cuMemHostAlloc, at the alignment that the core asks for.
#include "memory.h"

#include <headrace/buffer.h>

typedef enum memory_kind { ON_DEVICE, ON_HOST } memory_kind;

// CUDA promises less alignment than the core needs. A block that falls short is allocated again
// with room to shift it, and then where it really starts has to be remembered.
typedef struct shifted_block {
    hr_link link;
    hr_address start, address;
} shifted_block;

static hr_status take(hr_cuda_device *device, memory_kind kind, uint64_t size,
                      hr_address *out_start) {
    cu_address address = 0;
    void *pointer = NULL;
    HR_TRY(kind == ON_DEVICE
               ? HR_CUDA_CALL(device, MemAlloc, &address, size)
               : HR_CUDA_CALL(device, MemHostAlloc, &pointer, size,
                              HR_CU_MEMHOSTALLOC_PORTABLE | HR_CU_MEMHOSTALLOC_DEVICEMAP));
    *out_start = kind == ON_DEVICE ? address : hr_address_of(pointer);
    return HR_OK;
}

static void give_back(memory_kind kind, hr_address start) {
    if (kind == ON_DEVICE) {
        hr_cuda.MemFree(start);
    } else {
        hr_cuda.MemFreeHost(hr_pointer_of(start));
    }
}

static hr_status allocate(hr_cuda_device *device, memory_kind kind, uint64_t size,
                          hr_address *out_address) {
    HR_CUDA_VISIT(visit, device);
    HR_TRY(visit.status);
    hr_address start;
    HR_TRY(take(device, kind, size, &start));
    if (start % HR_BUFFER_ALIGNMENT != 0) {
        give_back(kind, start);
        HR_TRY(take(device, kind, size + HR_BUFFER_ALIGNMENT, &start)); // so much could not wrap
        shifted_block *block = malloc(sizeof *block);
        if (!block) {
            give_back(kind, start);
            return HR_NO_HOST_MEMORY();
        }
        block->start = start;
        block->address = start = hr_round_up(start, HR_BUFFER_ALIGNMENT);
        hr_cuda_list_put(device, &device->shifted_blocks, &block->link);
    }
    *out_address = start;
    return HR_OK;
}

static void release(hr_cuda_device *device, memory_kind kind, hr_address address) {
    hr_address start = address;
    hr_mutex_lock(&device->lock);
    HR_LIST_EACH (shifted_block, block, &device->shifted_blocks, link) {
        if (block->address != address) continue;
        start = block->start;
        hr_list_remove(&block->link);
        free(block);
        break;
    }
    hr_mutex_unlock(&device->lock);
    HR_CUDA_VISIT(visit, device);
    if (visit.status == HR_OK) give_back(kind, start);
}

hr_status hr_cuda_memory_allocate(void *device, uint64_t size, hr_address *out_address) {
    return allocate(device, ON_DEVICE, size, out_address);
}

void hr_cuda_memory_free(void *device, hr_address address, uint64_t size) {
    (void)size;
    release(device, ON_DEVICE, address);
}

hr_status hr_cuda_host_allocate(void *device, uint64_t size, void **out_pointer) {
    hr_address address;
    HR_TRY(allocate(device, ON_HOST, size, &address));
    *out_pointer = hr_pointer_of(address);
    return HR_OK;
}

void hr_cuda_host_free(void *device, void *pointer, uint64_t size) {
    (void)size;
    release(device, ON_HOST, hr_address_of(pointer));
}

hr_status hr_cuda_memory_info(void *device, uint64_t *out_free, uint64_t *out_total) {
    HR_CUDA_VISIT(visit, device);
    HR_TRY(visit.status);
    size_t free_bytes, total_bytes;
    HR_TRY(HR_CUDA_CALL(device, MemGetInfo, &free_bytes, &total_bytes));
    *out_free = free_bytes;
    *out_total = total_bytes;
    return HR_OK;
}
