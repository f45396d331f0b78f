// Copies and memsets, and when each of them makes the host wait.
#include "engine.h"

// A copy from pageable memory of at most this many bytes is staged without waiting for the stream.
#define STAGING ((size_t)64 << 10)

static CUresult resolve(const operation *work, place *at, CUmemAccess_flags access) {
    const region *in = region_at(at->address);
    if (!in) {
        if (work->action != COPY || at->address < 4096)
            return REFUSE(INVALID_VALUE, "%#llx is neither device memory nor pinned", at->address);
        at->bytes = (char *)at->address;
        return CUDA_SUCCESS;
    }
    if (work->size > in->address + in->size - at->address)
        return REFUSE(INVALID_VALUE, "%zu bytes at %#llx overrun their allocation", work->size,
                      at->address);
    if (in->is_read_only && access == CU_MEM_ACCESS_FLAGS_PROT_READWRITE)
        return MISUSE(INVALID_VALUE, "%#llx was registered as read-only", at->address);
    if (in->is_local && in->object.context != work->context)
        return MISUSE(INVALID_VALUE, "%#llx is pinned only for another context", at->address);
    // A copy can go through the memory's own device.
    const context *owner = owner_of(in, at->address);
    const context *user = work->action == COPY && owner ? owner : work->context;
    if (in->pages ? !pages_allow(in, at->address, work->size, user->device, access)
                  : !can_reach(user, in, at->address, work->size))
        return MISUSE(INVALID_VALUE, "device %d has no access to some of the %zu bytes at %#llx",
                      user->device, work->size, at->address);
    *at = (place){at->address, in->bytes + (at->address - in->address), owner,
                  in->object.kind == PINNED};
    return CUDA_SUCCESS;
}

CUresult resolve_places(operation *work) {
    if (!work->size) return CUDA_SUCCESS;
    if (work->action == COPY && !work->data_size) {
        TRY(resolve(work, &work->from, CU_MEM_ACCESS_FLAGS_PROT_READ));
        if (overlaps(work->to.address, work->size, work->from.address, work->size))
            return MISUSE(INVALID_VALUE, "the source and the destination overlap");
    }
    return resolve(work, &work->to,
                   work->action == WAIT_VALUE ? CU_MEM_ACCESS_FLAGS_PROT_READ
                                              : CU_MEM_ACCESS_FLAGS_PROT_READWRITE);
}

// ---- Copies ----

// What an entry point says that an address is.
typedef enum side { ANY, ON_HOST, ON_DEVICE } side;

static bool is_on_host(CUdeviceptr address) {
    const region *in = region_at(address);
    return !in || in->object.kind == PINNED;
}

// Pinned memory has a device address too.
static CUresult check_side(CUdeviceptr address, side said) {
    if (said == ON_HOST && !is_on_host(address))
        return MISUSE(INVALID_VALUE, "%#llx is device memory, not the host's", address);
    if (said == ON_DEVICE && !region_at(address))
        return REFUSE(INVALID_VALUE, "%#llx is not device memory", address);
    return CUDA_SUCCESS;
}

// Of the behaviours that CUDA allows, this takes those of real drivers. A copy from pageable memory
// to the device reads its source before it returns, and writes later, even if it is "synchronous".
static CUresult copy(CUdeviceptr to, side to_side, CUdeviceptr from, side from_side, size_t size,
                     CUstream handle, bool is_async) {
    FIND_STREAM(on, handle);
    if (!size) return CUDA_SUCCESS;
    TRY(check_side(to, to_side));
    TRY(check_side(from, from_side));
    operation fields = {.action = COPY, .to.address = to, .from.address = from, .size = size};
    if (on->capture) return submit(on, new_operation(fields));
    if (!is_async) TRY(check_unsafe_call());

    if (!region_at(from) && !is_on_host(to)) {
        REQUIRE(from);
        if (!is_async || size > STAGING) {
            TRY(submit(on, new_operation((operation){.action = EMPTY})));
            TRY(await(tail(on)));
        }
        fields.from.address = 0;
        fields.data_size = size;
        operation *work = new_operation(fields);
        memcpy(work->data, (const void *)from, size);
        return submit(on, work);
    }
    const int host_sides = is_on_host(to) + is_on_host(from);
    const bool waits = !region_at(to) || host_sides >= (is_async ? 2 : 1);
    TRY(submit(on, new_operation(fields)));
    return waits ? await(tail(on)) : CUDA_SUCCESS;
}

// Defines a copy and its Async form.
#define COPY_ENTRIES(name, async_name, To, to_side, From, from_side) \
    CUresult name(To to, From from, size_t size) { \
        ENTER(CURRENT); \
        return copy((CUdeviceptr)to, to_side, (CUdeviceptr)from, from_side, size, NULL, false); \
    } \
    CUresult async_name(To to, From from, size_t size, CUstream on) { \
        ENTER(CURRENT); \
        return copy((CUdeviceptr)to, to_side, (CUdeviceptr)from, from_side, size, on, true); \
    }

COPY_ENTRIES(cuMemcpy, cuMemcpyAsync, CUdeviceptr, ANY, CUdeviceptr, ANY)
COPY_ENTRIES(cuMemcpyHtoD, cuMemcpyHtoDAsync, CUdeviceptr, ON_DEVICE, const void *, ON_HOST)
COPY_ENTRIES(cuMemcpyDtoH, cuMemcpyDtoHAsync, void *, ON_HOST, CUdeviceptr, ON_DEVICE)
COPY_ENTRIES(cuMemcpyDtoD, cuMemcpyDtoDAsync, CUdeviceptr, ON_DEVICE, CUdeviceptr, ON_DEVICE)

static CUresult check_owner(CUdeviceptr address, CUcontext handle) {
    context *said;
    TRY(find_context(handle, &said));
    if (!is_on_host(address) && owner_of(region_at(address), address) == said) return CUDA_SUCCESS;
    return MISUSE(INVALID_VALUE, "%#llx is not memory of device %d", address, said->device);
}

CUresult cuMemcpyPeerAsync(CUdeviceptr dstDevice, CUcontext dstContext, CUdeviceptr srcDevice,
                           CUcontext srcContext, size_t ByteCount, CUstream hStream) {
    ENTER(CURRENT);
    if (ByteCount) TRY(check_owner(dstDevice, dstContext));
    if (ByteCount) TRY(check_owner(srcDevice, srcContext));
    return copy(dstDevice, ON_DEVICE, srcDevice, ON_DEVICE, ByteCount, hStream, true);
}

// ---- Memsets ----

static CUresult describe_fill(CUdeviceptr to, unsigned value, unsigned width, size_t count,
                              operation *fields) {
    REQUIRE(to % width == 0 && count <= SIZE_MAX / width);
    *fields = (operation){.action = count ? FILL : EMPTY,
                          .to.address = to,
                          .size = count * width,
                          .value = value,
                          .width = width};
    return CUDA_SUCCESS;
}

// A "synchronous" memset waits only if it is of pinned memory.
static CUresult fill(CUdeviceptr to, unsigned value, unsigned width, size_t count, CUstream handle,
                     bool is_async) {
    operation fields;
    TRY(describe_fill(to, value, width, count, &fields));
    TRY(submit_to(handle, fields));
    return !is_async && is_on_host(to) ? await(tail(current()->legacy)) : CUDA_SUCCESS;
}

#define FILL_ENTRIES(name, async_name, type) \
    CUresult name(CUdeviceptr to, type value, size_t count) { \
        ENTER(CURRENT | UNSAFE); \
        return fill(to, value, sizeof value, count, NULL, false); \
    } \
    CUresult async_name(CUdeviceptr to, type value, size_t count, CUstream on) { \
        ENTER(CURRENT); \
        return fill(to, value, sizeof value, count, on, true); \
    }

FILL_ENTRIES(cuMemsetD8, cuMemsetD8Async, unsigned char)
FILL_ENTRIES(cuMemsetD16, cuMemsetD16Async, unsigned short)
FILL_ENTRIES(cuMemsetD32, cuMemsetD32Async, unsigned)

// ---- As nodes of a graph ----

static CUresult new_checked(operation fields, CUcontext handle, operation **work) {
    TRY(find_context(handle, &fields.context));
    TRY(resolve_places(&fields));
    *work = new_operation(fields);
    return CUDA_SUCCESS;
}

static CUresult address_of(CUmemorytype type, const void *host, CUdeviceptr device, size_t offset,
                           CUdeviceptr *address) {
    REQUIRE(type == CU_MEMORYTYPE_HOST || type == CU_MEMORYTYPE_DEVICE ||
            type == CU_MEMORYTYPE_UNIFIED);
    *address = (type == CU_MEMORYTYPE_HOST ? (CUdeviceptr)host : device) + offset;
    return check_side(*address, type == CU_MEMORYTYPE_HOST     ? ON_HOST
                                : type == CU_MEMORYTYPE_DEVICE ? ON_DEVICE
                                                               : ANY);
}

CUresult new_copy(const CUDA_MEMCPY3D *p, CUcontext handle, operation **work) {
    REQUIRE(p && p->WidthInBytes && p->Height && p->Depth);
    REQUIRE(!p->srcLOD && !p->dstLOD && !p->reserved0 && !p->reserved1);
    if (p->Height > 1 || p->Depth > 1 || p->srcY || p->srcZ || p->dstY || p->dstZ)
        return MISUSE(NOT_SUPPORTED, "the double lacks copies of several rows");
    operation fields = {.action = COPY, .size = p->WidthInBytes};
    TRY(address_of(p->dstMemoryType, p->dstHost, p->dstDevice, p->dstXInBytes, &fields.to.address));
    TRY(address_of(p->srcMemoryType, p->srcHost, p->srcDevice, p->srcXInBytes,
                   &fields.from.address));
    return new_checked(fields, handle, work);
}

CUresult new_fill(const CUDA_MEMSET_NODE_PARAMS *p, CUcontext handle, operation **work) {
    REQUIRE(p && p->width && p->height);
    REQUIRE(p->elementSize == 1 || p->elementSize == 2 || p->elementSize == 4);
    if (p->height > 1) return MISUSE(NOT_SUPPORTED, "the double lacks memsets of several rows");
    operation fields;
    TRY(describe_fill(p->dst, p->value, p->elementSize, p->width, &fields));
    return new_checked(fields, handle, work);
}
