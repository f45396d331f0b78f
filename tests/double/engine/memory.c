// The address space: allocations, pinned memory, and what a pointer is.
#include "engine.h"

#include <sys/mman.h>

#define HOST_PAGE ((size_t)4096)
#define ALIGNMENT ((size_t)256) // all that cuMemAlloc promises

static list regions;

static size_t round_up(size_t size, size_t unit) { return (size + unit - 1) / unit * unit; }

static void destroy_region(void *dying) {
    region *self = dying;
    if (self->object.kind == ALLOCATION)
        self->object.context->used -= round_up(self->size, ALIGNMENT);
    if (self->span) munmap(self->span, self->span_size);
    remove_item(&regions, self);
    free(self->pages);
    free(self);
}

static region *new_region(kind of, context *owner, size_t size, size_t span_size, int protection) {
    void *span = NULL;
    if (span_size)
        span =
            mmap(NULL, span_size, protection, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (span == MAP_FAILED) return NULL;
    region *self = new_object(sizeof *self, of, owner, destroy_region);
    self->size = size;
    self->span = self->bytes = span;
    self->span_size = span_size;
    self->address = (CUdeviceptr)span;
    append(&regions, self);
    return self;
}

// The span is the addresses, a page, the bytes and a page. The bytes end as near to that last page
// as their alignment allows, so that a kernel that overruns them faults.
region *new_device_region(kind of, context *owner, size_t size, size_t alignment, char *bytes) {
    if (size > (size_t)1 << 46) return NULL;
    const size_t whole = round_up(size, HOST_PAGE), half = whole + HOST_PAGE;
    const size_t slack = alignment > HOST_PAGE ? alignment : 0;
    region *self = new_region(of, owner, size, slack + 2 * half, PROT_NONE);
    if (!self) return NULL;
    self->address = slack ? round_up(self->address, alignment)
                          : self->address + whole - round_up(size, alignment);
    self->bytes = bytes ? bytes : (char *)self->address + half;
    return self;
}

region *region_at(CUdeviceptr address) {
    EACH (region, each, regions)
        if (address - each->address < each->size) return each;
    return NULL;
}

context *owner_of(const region *self, CUdeviceptr address) {
    if (!self->pages) return self->object.context;
    return owner_of_page(&self->pages[(address - self->address) / GRANULARITY]);
}

bool can_reach(const context *from, const region *self, CUdeviceptr address, size_t size) {
    if (self->pages)
        return pages_allow(self, address, size, from->device, CU_MEM_ACCESS_FLAGS_PROT_READ);
    return self->object.kind == PINNED || self->object.context == from || from->reaches_peer;
}

// ---- Device memory ----

CUresult take_memory(context *owner, size_t size) {
    if (size > configured()->memory - owner->used)
        return REFUSE(OUT_OF_MEMORY, "%zu bytes, with %zu in use", size, owner->used);
    owner->used += size;
    return CUDA_SUCCESS;
}

// New memory is not zero. Only its start is made so, to keep large allocations cheap.
void scribble(char *bytes, size_t size) { memset(bytes, 0xfb, size < 65536 ? size : 65536); }

CUresult cuMemGetInfo(size_t *free, size_t *total) {
    ENTER(CURRENT);
    if (free) *free = configured()->memory - current()->used;
    if (total) *total = configured()->memory;
    return CUDA_SUCCESS;
}

static CUresult allocate(CUdeviceptr *dptr, size_t bytesize) {
    REQUIRE(dptr && bytesize);
    const size_t rounded =
        bytesize > configured()->memory ? bytesize : round_up(bytesize, ALIGNMENT);
    TRY(take_memory(current(), rounded));
    region *self = new_device_region(ALLOCATION, current(), bytesize, ALIGNMENT, NULL);
    if (!self) {
        current()->used -= rounded;
        return REFUSE(OUT_OF_MEMORY, "the host has no room for %zu bytes", bytesize);
    }
    mprotect(self->bytes - (uintptr_t)self->bytes % HOST_PAGE, rounded, PROT_READ | PROT_WRITE);
    scribble(self->bytes, bytesize);
    *dptr = self->address;
    return CUDA_SUCCESS;
}

CUresult cuMemAlloc(CUdeviceptr *dptr, size_t bytesize) {
    ENTER(CURRENT | UNSAFE);
    return allocate(dptr, bytesize);
}

static CUresult give_back(CUdeviceptr address, kind of, bool is_registered, bool drains) {
    if (!address) return CUDA_SUCCESS;
    region *self = region_at(address);
    if (!self || self->address != address || self->object.kind != of ||
        !self->span != is_registered)
        return MISUSE(INVALID_VALUE, "%#llx is not the start of memory of that kind", address);
    TRY(self->object.context->failure);
    TRY(check_range_idle(address, self->size));
    if (drains) TRY(drain(self->object.context));
    destroy_object(self);
    return CUDA_SUCCESS;
}

CUresult cuMemFree(CUdeviceptr dptr) {
    ENTER(CURRENT | UNSAFE);
    return give_back(dptr, ALLOCATION, false, true);
}

// ---- Each device's default pool, which keeps nothing ----

static struct CUmemPoolHandle_st { cuuint64_t threshold, used, most_used; } pools[DEVICES];

CUresult cuDeviceGetDefaultMemPool(CUmemoryPool *pool_out, CUdevice dev) {
    ENTER(DRIVER);
    TRY(check_device(dev));
    *pool_out = &pools[dev];
    return CUDA_SUCCESS;
}

CUresult cuMemPoolSetAttribute(CUmemoryPool pool, CUmemPool_attribute attr, void *value) {
    ENTER(DRIVER | UNSAFE);
    if (attr != CU_MEMPOOL_ATTR_RELEASE_THRESHOLD)
        return MISUSE(NOT_SUPPORTED, "the double cannot set pool attribute %d", attr);
    pool->threshold = *(cuuint64_t *)value;
    return CUDA_SUCCESS;
}

CUresult cuMemPoolGetAttribute(CUmemoryPool pool, CUmemPool_attribute attr, void *value) {
    ENTER(DRIVER | UNSAFE);
    if (attr != CU_MEMPOOL_ATTR_RELEASE_THRESHOLD && attr != CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH)
        return MISUSE(NOT_SUPPORTED, "the double lacks pool attribute %d", attr);
    *(cuuint64_t *)value =
        attr == CU_MEMPOOL_ATTR_RELEASE_THRESHOLD ? pool->threshold : pool->most_used;
    return CUDA_SUCCESS;
}

static CUresult check_pool_stream(const stream *on) {
    if (!on->capture && on->object.context == current()) return CUDA_SUCCESS;
    return MISUSE(NOT_SUPPORTED, "the double's pools serve no capture, and no other context");
}

CUresult cuMemAllocAsync(CUdeviceptr *dptr, size_t bytesize, CUstream hStream) {
    ENTER(CURRENT);
    FIND_STREAM(on, hStream);
    TRY(check_pool_stream(on));
    TRY(allocate(dptr, bytesize));
    CUmemoryPool pool = &pools[current()->device];
    pool->used += bytesize;
    if (pool->used > pool->most_used) pool->most_used = pool->used;
    return CUDA_SUCCESS;
}

CUresult cuMemFreeAsync(CUdeviceptr dptr, CUstream hStream) {
    ENTER(CURRENT);
    FIND_STREAM(on, hStream);
    TRY(check_pool_stream(on));
    TRY(await(tail(on)));
    const region *self = region_at(dptr);
    const size_t size = self ? self->size : 0;
    TRY(give_back(dptr, ALLOCATION, false, false));
    pools[current()->device].used -= size;
    return CUDA_SUCCESS;
}

// ---- Pinned memory ----

static CUresult allocate_pinned(void **pointer, size_t size) {
    REQUIRE(pointer && size);
    const region *self = new_region(PINNED, current(), size, size, PROT_READ | PROT_WRITE);
    if (!self) return REFUSE(OUT_OF_MEMORY, "the host has no room for %zu bytes", size);
    scribble(self->bytes, size);
    *pointer = self->bytes;
    return CUDA_SUCCESS;
}

CUresult cuMemAllocHost(void **pp, size_t bytesize) {
    ENTER(CURRENT | UNSAFE);
    return allocate_pinned(pp, bytesize);
}

CUresult cuMemHostAlloc(void **pp, size_t bytesize, unsigned Flags) {
    ENTER(CURRENT | UNSAFE);
    REQUIRE(Flags < 2 * CU_MEMHOSTALLOC_WRITECOMBINED);
    return allocate_pinned(pp, bytesize);
}

CUresult cuMemFreeHost(void *p) {
    ENTER(CURRENT | UNSAFE);
    return give_back((CUdeviceptr)p, PINNED, false, true);
}

// Whether the host can read all the bytes, and write them if that is asked.
static bool host_allows(uintptr_t address, size_t size, bool needs_writing) {
    FILE *maps = fopen("/proc/self/maps", "re");
    const uintptr_t end = address + size;
    char *line = NULL, *rest;
    for (size_t capacity = 0; maps && address < end && getline(&line, &capacity, maps) > 0;) {
        const uintptr_t from = strtoul(line, &rest, 16), to = strtoul(rest + 1, &rest, 16);
        if (to <= address) continue;
        if (from > address || rest[1] != 'r' || (needs_writing && rest[2] != 'w')) break;
        address = to;
    }
    free(line);
    if (maps) fclose(maps);
    return address >= end;
}

CUresult cuMemHostRegister(void *p, size_t bytesize, unsigned Flags) {
    ENTER(CURRENT | UNSAFE);
    const bool is_read_only = Flags & CU_MEMHOSTREGISTER_READ_ONLY;
    REQUIRE(p && bytesize && Flags < 2 * CU_MEMHOSTREGISTER_READ_ONLY);
    if (Flags & CU_MEMHOSTREGISTER_IOMEMORY) return REFUSE(NOT_SUPPORTED, "there is no I/O memory");
    if (is_read_only && !configured()->read_only_host)
        return REFUSE(NOT_SUPPORTED, "the device cannot register memory as read-only");
    TRY(drain(current()));
    EACH (region, each, regions) {
        if (!overlaps((CUdeviceptr)p, bytesize, each->address, each->size)) continue;
        if (each->span) return REFUSE(INVALID_VALUE, "%p is memory that CUDA allocated", p);
        return CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED;
    }
    if (!host_allows((uintptr_t)p, bytesize, !is_read_only))
        return REFUSE(INVALID_VALUE, "the host lacks that access to %zu bytes at %p", bytesize, p);
    region *self = new_region(PINNED, current(), bytesize, 0, PROT_NONE);
    self->address = (CUdeviceptr)p;
    self->bytes = p;
    self->is_read_only = is_read_only;
    self->is_local = !(Flags & CU_MEMHOSTREGISTER_PORTABLE);
    return CUDA_SUCCESS;
}

CUresult cuMemHostUnregister(void *p) {
    ENTER(CURRENT | UNSAFE);
    const region *self = region_at((CUdeviceptr)p);
    if (!self) return CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED;
    if (!self->span && !host_allows(self->address, self->size, false))
        return MISUSE(INVALID_VALUE, "%p was unmapped while it was registered", p);
    return give_back((CUdeviceptr)p, PINNED, true, true);
}

CUresult cuMemHostGetDevicePointer(CUdeviceptr *pdptr, void *p, unsigned Flags) {
    ENTER(CURRENT);
    const region *self = region_at((CUdeviceptr)p);
    REQUIRE(Flags == 0 && self && self->object.kind == PINNED);
    *pdptr = (CUdeviceptr)p;
    return CUDA_SUCCESS;
}

// ---- Pointers ----

static const region *mapped_region_at(CUdeviceptr address) {
    const region *self = region_at(address);
    return self && owner_of(self, address) ? self : NULL;
}

CUresult cuMemGetAddressRange(CUdeviceptr *pbase, size_t *psize, CUdeviceptr dptr) {
    ENTER(CURRENT);
    const region *self = mapped_region_at(dptr);
    if (!self) return REFUSE(NOT_FOUND, "%#llx is not CUDA's", dptr);
    const page *at = self->pages ? &self->pages[(dptr - self->address) / GRANULARITY] : NULL;
    if (pbase) *pbase = self->address + (at ? at->first * GRANULARITY : 0);
    if (psize) *psize = at ? at->count * GRANULARITY : self->size;
    return CUDA_SUCCESS;
}

// Where CUDA knows nothing of the address, each attribute has its null value.
static CUresult describe(CUdeviceptr address, CUpointer_attribute attribute, void *data) {
    const region *self = mapped_region_at(address);
    const context *owner = self ? owner_of(self, address) : NULL;
    const bool is_host = self && self->object.kind == PINNED;
    const CUmemAllocationProp *made =
        self && self->pages
            ? properties_of_page(&self->pages[(address - self->address) / GRANULARITY])
            : NULL;
#define IS(name, type, value) \
    case CU_POINTER_ATTRIBUTE_##name: \
        *(type *)data = self ? (value) : 0; \
        return CUDA_SUCCESS
    switch (attribute) {
        IS(CONTEXT, context *, self->object.context); // mapped pages belong to none
        IS(MEMORY_TYPE, unsigned, is_host ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE);
        IS(DEVICE_POINTER, CUdeviceptr, address);
        IS(HOST_POINTER, CUdeviceptr, is_host ? address : 0);
        IS(BUFFER_ID, unsigned long long, (uintptr_t)self->object.handle);
        IS(RANGE_START_ADDR, CUdeviceptr, self->address);
        IS(RANGE_SIZE, size_t, self->size);
        IS(MAPPED, unsigned, 1);
        IS(IS_MANAGED, unsigned, 0); // NOLINT(bugprone-branch-clone)
        IS(IS_GPU_DIRECT_RDMA_CAPABLE, unsigned,
           made ? made->allocFlags.gpuDirectRDMACapable : configured()->sharing && !is_host);
        IS(ALLOWED_HANDLE_TYPES, unsigned long long, made ? made->requestedHandleTypes : 0);
    case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL:
        *(int *)data = owner ? owner->device : CU_DEVICE_INVALID;
        return CUDA_SUCCESS;
    default:
        return MISUSE(NOT_SUPPORTED, "the double lacks pointer attribute %d", attribute);
    }
}

CUresult cuPointerGetAttribute(void *data, CUpointer_attribute attribute, CUdeviceptr ptr) {
    ENTER(DRIVER);
    const region *self = mapped_region_at(ptr);
    REQUIRE(self &&
            (attribute != CU_POINTER_ATTRIBUTE_HOST_POINTER || self->object.kind == PINNED));
    return describe(ptr, attribute, data);
}

CUresult cuPointerGetAttributes(unsigned numAttributes, CUpointer_attribute *attributes,
                                void **data, CUdeviceptr ptr) {
    ENTER(DRIVER);
    for (unsigned i = 0; i < numAttributes; i++) TRY(describe(ptr, attributes[i], data[i]));
    return CUDA_SUCCESS;
}
