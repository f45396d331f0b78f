// Memory, pages, copies and memsets.
#include "acl.h"

ENTRY aclrtMalloc(void **out_pointer, size_t size, unsigned policy) {
    BEGIN(CURRENT);
    EXPECT(policy <= 2);
    CUdeviceptr address;
    PASS(cuMemAlloc(&address, size));
    *out_pointer = (void *)address;
    return 0;
}

ENTRY aclrtFree(void *pointer) {
    BEGIN_RELEASE;
    return code_of(cuMemFree((CUdeviceptr)pointer));
}

ENTRY aclrtMallocHost(void **out_pointer, size_t size) {
    BEGIN(CURRENT);
    return code_of(cuMemAllocHost(out_pointer, size));
}

ENTRY aclrtFreeHost(void *pointer) {
    BEGIN_RELEASE;
    return code_of(cuMemFreeHost(pointer));
}

ENTRY aclrtGetMemInfo(unsigned attribute, size_t *out_free, size_t *out_total) {
    BEGIN(CURRENT);
    EXPECT(attribute == 1);
    return code_of(cuMemGetInfo(out_free, out_total));
}

// ---- Pages ----

ENTRY aclrtReserveMemAddress(void **out_pointer, size_t size, size_t alignment, void *wanted,
                             uint64_t flags) {
    BEGIN(CURRENT);
    if (!the_chip()->maps_pages) return DENY(UNSUPPORTED, "this chip maps no pages");
    EXPECT(alignment == 0 && !wanted && flags <= 1);
    CUdeviceptr address;
    PASS(cuMemAddressReserve(&address, size, 0, 0, 0));
    *out_pointer = (void *)address;
    return 0;
}

ENTRY aclrtReleaseMemAddress(void *pointer) {
    BEGIN(DRIVER);
    const region *range = region_at((CUdeviceptr)pointer);
    EXPECT(range);
    return code_of(cuMemAddressFree((CUdeviceptr)pointer, range->size));
}

ENTRY aclrtMallocPhysical(void **out_handle, size_t size, const void *properties, uint64_t flags) {
    BEGIN(CURRENT);
    const struct {
        uint32_t handle_type, allocation_type, attribute, id, type;
        uint64_t reserved;
    } *asked = properties;
    EXPECT(!asked->handle_type && !asked->allocation_type && !asked->reserved && flags == 0);
    EXPECT(asked->attribute == 4 && asked->type == 1 && (int)asked->id == current()->device);
    const CUmemAllocationProp wanted = {.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                        .location = {CU_MEM_LOCATION_TYPE_DEVICE, (int)asked->id}};
    CUmemGenericAllocationHandle handle;
    PASS(cuMemCreate(&handle, size, &wanted, 0));
    *out_handle = (void *)handle;
    return 0;
}

typedef struct mapping {
    void *pointer, *handle;
    size_t size;
} mapping;

static list mappings;

ENTRY aclrtFreePhysical(void *handle) {
    BEGIN(DRIVER);
    EACH (mapping, each, mappings)
        if (each->handle == handle) return code_of(MISUSE(INVALID_VALUE, "it is still mapped"));
    return code_of(cuMemRelease((CUmemGenericAllocationHandle)handle));
}

ENTRY aclrtMapMem(void *pointer, size_t size, size_t offset, void *handle, uint64_t flags) {
    BEGIN(CURRENT);
    PASS(cuMemMap((CUdeviceptr)pointer, size, offset, (CUmemGenericAllocationHandle)handle, flags));
    mapping *added = malloc(sizeof *added);
    *added = (mapping){pointer, handle, size};
    append(&mappings, added);
    const CUmemAccessDesc access = {{CU_MEM_LOCATION_TYPE_DEVICE, current()->device},
                                    CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    return code_of(cuMemSetAccess((CUdeviceptr)pointer, size, &access, 1));
}

ENTRY aclrtUnmapMem(void *pointer) {
    BEGIN(DRIVER);
    EACH (mapping, each, mappings) {
        if (each->pointer != pointer) continue;
        PASS(cuMemUnmap((CUdeviceptr)pointer, each->size));
        remove_item(&mappings, each);
        free(each);
        return 0;
    }
    return code_of(MISUSE(INVALID_VALUE, "%p is not the start of a mapping", pointer));
}

// ---- Copies and memsets ----

static bool is_on_own_device(const void *pointer) {
    const region *in = region_at((CUdeviceptr)pointer);
    return in && in->object.kind != PINNED && owner_of(in, (CUdeviceptr)pointer) == current();
}

static bool is_of_host(const void *pointer) {
    const region *in = region_at((CUdeviceptr)pointer);
    return !in || in->object.kind == PINNED;
}

ENTRY aclrtMemcpyAsync(void *to, size_t room, const void *from, size_t size, unsigned way,
                       void *on) {
    BEGIN(CURRENT);
    OWN_STREAM(queue, on);
    EXPECT(size <= room && way >= 1 && way <= 3);
    EXPECT(way == 2 ? is_of_host(to) : is_on_own_device(to));
    EXPECT(way == 1 ? is_of_host(from) : is_on_own_device(from));
    PASS(cuMemcpyAsync((CUdeviceptr)to, (CUdeviceptr)from, size, on));
    const bool is_pinned = region_at((CUdeviceptr)to) && region_at((CUdeviceptr)from);
    return is_pinned ? 0 : code_of(await(tail(queue)));
}

ENTRY aclrtMemsetAsync(void *to, size_t room, int32_t value, size_t size, void *on) {
    BEGIN(CURRENT);
    OWN_STREAM(queue, on);
    EXPECT(size <= room && is_on_own_device(to));
    return code_of(cuMemsetD8Async((CUdeviceptr)to, (unsigned char)value, size, on));
}
