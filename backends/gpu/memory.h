// Device memory, pinned memory, address ranges and their pages, and semaphores.
#ifndef HR_GPU_MEMORY_H
#define HR_GPU_MEMORY_H

#include "device.h"
#include "host/kernel_failure.h"

// Opening also gives the device and the other open ones access to each other's memory.
hr_status hr_gpu_memory_open(hr_gpu_device *device, int gpu_count);
void hr_gpu_memory_close(hr_gpu_device *device);

// The least that device `index` maps at once, or 0 if the driver cannot say. Needs no context.
hr_status hr_gpu_page_size(int index, uint64_t *out_size);

// As in backend.h. Every GPU can touch pinned memory.
hr_status hr_gpu_memory_info(void *device, uint64_t *out_free, uint64_t *out_total);
hr_status hr_gpu_memory_allocate(void *device, uint64_t size, hr_address *out_address);
void hr_gpu_memory_free(void *device, hr_address address, uint64_t size);
hr_status hr_gpu_host_allocate(void *device, uint64_t size, void **out_pointer);
void hr_gpu_host_free(void *device, void *pointer, uint64_t size);
hr_status hr_gpu_host_register(void *handle, void *pointer, uint64_t size, bool is_read_only);
void hr_gpu_host_unregister(void *device, void *pointer, uint64_t size);
hr_status hr_gpu_memory_locate(hr_address address, int *out_index);
hr_status hr_gpu_range_reserve(void *handle, uint64_t size, hr_address *out_address);
void hr_gpu_range_free(void *handle, hr_address address, uint64_t size);
hr_status hr_gpu_pages_map(void *handle, hr_address address, uint64_t page_size, uint64_t count);
void hr_gpu_pages_unmap(void *handle, hr_address address, uint64_t page_size, uint64_t count);

// Pinned memory through which a stream and the host signal each other without calling the driver.
typedef struct hr_gpu_semaphore {
    _Alignas(HR_CACHE_LINE) hr_link link; // while it is spare
    _Atomic uint32_t value;               // compared cyclically
    cu_address address;                   // of `value`, for the GPU
    hr_failure_record failure;            // of the queue whose progress this is
} hr_gpu_semaphore;

// Under a guard. The value and the failure record start as zeros.
hr_status hr_gpu_semaphore_acquire(hr_gpu_device *device, hr_gpu_semaphore **out_semaphore);

// Accepts NULL. No queued work may still use it.
void hr_gpu_semaphore_release(hr_gpu_device *device, hr_gpu_semaphore *semaphore);

static inline bool hr_gpu_semaphore_has_reached(const hr_gpu_semaphore *semaphore, uint32_t value) {
    return (int32_t)(semaphore->value - value) >= 0; // acquires what the stream wrote before it
}

#endif
