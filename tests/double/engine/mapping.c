// Virtual memory management. A physical allocation is shared memory, so that it can be mapped at
// several addresses and keeps its contents when it is moved.
#include "engine.h"

#include <sys/mman.h>

typedef struct physical {
    context *owner;
    char *bytes;
    size_t size;
    int references; // the handle and each mapping
    CUmemAllocationProp properties;
} physical;

typedef struct physical_handle {
    object object;
    physical *physical;
} physical_handle;

context *owner_of_page(const page *self) { return self->physical ? self->physical->owner : NULL; }

const CUmemAllocationProp *properties_of_page(const page *self) {
    return &self->physical->properties;
}

bool pages_allow(const region *self, CUdeviceptr address, size_t size, CUdevice device,
                 CUmemAccess_flags access) {
    const size_t offset = address - self->address;
    for (size_t i = offset / GRANULARITY; i * GRANULARITY < offset + size; i++)
        if (self->pages[i].access[device] < access) return false;
    return true;
}

// ---- Physical memory ----

static CUresult check_properties(const CUmemAllocationProp *properties) {
    if (!configured()->mapping) return REFUSE(NOT_SUPPORTED, "no virtual memory management");
    REQUIRE(properties && properties->type == CU_MEM_ALLOCATION_TYPE_PINNED);
    REQUIRE(properties->location.type == CU_MEM_LOCATION_TYPE_DEVICE);
    REQUIRE(properties->requestedHandleTypes <= CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR);
    REQUIRE(!properties->win32HandleMetaData);
    if (!configured()->sharing &&
        (properties->requestedHandleTypes || properties->allocFlags.gpuDirectRDMACapable))
        return MISUSE(NOT_SUPPORTED, "the device's attributes say that it cannot share pages");
    return check_device(properties->location.id);
}

CUresult cuMemGetAllocationGranularity(size_t *granularity, const CUmemAllocationProp *prop,
                                       CUmemAllocationGranularity_flags option) {
    ENTER(DRIVER);
    TRY(check_properties(prop));
    REQUIRE(option <= CU_MEM_ALLOC_GRANULARITY_RECOMMENDED);
    *granularity = GRANULARITY;
    return CUDA_SUCCESS;
}

static void release(physical *self) {
    if (--self->references) return;
    self->owner->used -= self->size;
    munmap(self->bytes, self->size);
    free(self);
}

static void destroy_handle(void *dying) {
    release(((physical_handle *)dying)->physical);
    free(dying);
}

CUresult cuMemCreate(CUmemGenericAllocationHandle *handle, size_t size,
                     const CUmemAllocationProp *prop, unsigned long long flags) {
    ENTER(DRIVER | UNSAFE);
    TRY(check_properties(prop));
    REQUIRE(handle && size && size % GRANULARITY == 0 && flags == 0);
    context *owner = &contexts[prop->location.id];
    TRY(owner->failure);
    TRY(take_memory(owner, size));
    char *bytes =
        mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (bytes == MAP_FAILED) abort();
    scribble(bytes, size);
    physical_handle *self = new_object(sizeof *self, HANDLE, NULL, destroy_handle);
    self->physical = malloc(sizeof(physical));
    *self->physical = (physical){owner, bytes, size, 1, *prop};
    *handle = (uintptr_t)self->object.handle;
    return CUDA_SUCCESS;
}

CUresult cuMemRelease(CUmemGenericAllocationHandle handle) {
    ENTER(DRIVER | UNSAFE);
    FIND(physical_handle, self, (void *)handle, HANDLE);
    destroy_object(self);
    return CUDA_SUCCESS;
}

// ---- Addresses ----

CUresult cuMemAddressReserve(CUdeviceptr *ptr, size_t size, size_t alignment, CUdeviceptr addr,
                             unsigned long long flags) {
    ENTER(DRIVER);
    if (!configured()->mapping) return REFUSE(NOT_SUPPORTED, "no virtual memory management");
    REQUIRE(ptr && size && size % GRANULARITY == 0 && addr % GRANULARITY == 0 && flags == 0);
    REQUIRE((alignment & (alignment - 1)) == 0);
    region *self = new_device_region(RESERVATION, NULL, size,
                                     alignment > GRANULARITY ? alignment : GRANULARITY, NULL);
    if (!self) return REFUSE(OUT_OF_MEMORY, "the host cannot reserve %zu bytes twice", size);
    self->pages = calloc(size / GRANULARITY, sizeof(page));
    *ptr = self->address;
    return CUDA_SUCCESS;
}

// Whole pages of one reservation.
typedef struct run {
    region *region;
    page *first, *end;
    char *bytes;
} run;

static CUresult find_run(CUdeviceptr address, size_t size, bool mapped, run *found) {
    region *self = region_at(address);
    REQUIRE(size && size % GRANULARITY == 0 && address % GRANULARITY == 0);
    REQUIRE(self && self->pages && size <= self->address + self->size - address);
    const size_t offset = address - self->address, first = offset / GRANULARITY;
    *found = (run){self, self->pages + first, self->pages + first + size / GRANULARITY,
                   self->bytes + offset};
    for (const page *each = found->first; each < found->end; each++)
        if (!each->physical == mapped)
            return MISUSE(INVALID_VALUE, "part of the range is %s",
                          mapped ? "not mapped" : "mapped");
    const page *last = found->end - 1;
    if (mapped &&
        (found->first->first != first || self->pages + last->first + last->count != found->end))
        return MISUSE(INVALID_VALUE, "the range divides a mapping");
    return CUDA_SUCCESS;
}

CUresult cuMemAddressFree(CUdeviceptr ptr, size_t size) {
    ENTER(DRIVER);
    run pages;
    TRY(find_run(ptr, size, false, &pages));
    if (size != pages.region->size) return MISUSE(INVALID_VALUE, "not the whole reservation");
    destroy_object(pages.region);
    return CUDA_SUCCESS;
}

CUresult cuMemMap(CUdeviceptr ptr, size_t size, size_t offset, CUmemGenericAllocationHandle handle,
                  unsigned long long flags) {
    ENTER(DRIVER | UNSAFE);
    FIND(physical_handle, mapped, (void *)handle, HANDLE);
    REQUIRE(flags == 0);
    if (offset || size != mapped->physical->size)
        return REFUSE(NOT_SUPPORTED, "a handle is mapped whole");
    run pages;
    TRY(find_run(ptr, size, false, &pages));
    if (mremap(mapped->physical->bytes, 0, size, MREMAP_MAYMOVE | MREMAP_FIXED, pages.bytes) ==
        MAP_FAILED)
        abort();
    mprotect(pages.bytes, size, PROT_NONE);
    for (page *each = pages.first; each < pages.end; each++)
        *each = (page){.physical = mapped->physical,
                       .first = (size_t)(pages.first - pages.region->pages),
                       .count = size / GRANULARITY};
    mapped->physical->references++;
    live[MAPPING]++;
    return CUDA_SUCCESS;
}

// cuda.h speaks of "the entire contiguous address range that was mapped to", so one at a time.
CUresult cuMemUnmap(CUdeviceptr ptr, size_t size) {
    ENTER(DRIVER | UNSAFE);
    run pages;
    TRY(find_run(ptr, size, true, &pages));
    if (pages.first->count * GRANULARITY != size)
        return MISUSE(INVALID_VALUE, "the range holds several mappings");
    TRY(check_range_idle(ptr, size));
    drain(pages.first->physical->owner);
    if (mmap(pages.bytes, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED,
             -1, 0) == MAP_FAILED)
        abort();
    release(pages.first->physical);
    memset(pages.first, 0, size / GRANULARITY * sizeof(page));
    live[MAPPING]--;
    return CUDA_SUCCESS;
}

static CUresult check_access(const CUmemAccessDesc *wanted, run pages) {
    REQUIRE(wanted->location.type == CU_MEM_LOCATION_TYPE_DEVICE);
    REQUIRE(wanted->flags <= CU_MEM_ACCESS_FLAGS_PROT_READ ||
            wanted->flags == CU_MEM_ACCESS_FLAGS_PROT_READWRITE);
    TRY(check_device(wanted->location.id));
    for (const page *each = pages.first; each < pages.end; each++) {
        if (!configured()->peers && each->physical->owner->device != wanted->location.id)
            return REFUSE(INVALID_DEVICE, "the devices are not peers");
        if (wanted->flags < each->access[wanted->location.id])
            TRY(check_range_idle(pages.region->address +
                                     (size_t)(each - pages.region->pages) * GRANULARITY,
                                 GRANULARITY));
    }
    return CUDA_SUCCESS;
}

CUresult cuMemSetAccess(CUdeviceptr ptr, size_t size, const CUmemAccessDesc *desc, size_t count) {
    ENTER(DRIVER | UNSAFE);
    REQUIRE(desc && count);
    run pages;
    TRY(find_run(ptr, size, true, &pages));
    for (size_t i = 0; i < count; i++) TRY(check_access(&desc[i], pages));
    drain(pages.first->physical->owner);
    for (page *each = pages.first; each < pages.end; each++, pages.bytes += GRANULARITY) {
        for (size_t i = 0; i < count; i++) each->access[desc[i].location.id] = desc[i].flags;
        // The flags have the values of PROT_READ and PROT_WRITE.
        mprotect(pages.bytes, GRANULARITY, (int)(each->access[0] | each->access[1]));
    }
    return CUDA_SUCCESS;
}
