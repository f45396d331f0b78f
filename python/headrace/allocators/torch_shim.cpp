// What PyTorch's allocator hooks need from C++: a subclass, std::function and exceptions.
// _shim.py compiles it. It needs no CUDA headers.
//
// Nothing here is ever destroyed, since PyTorch frees tensors from static destructors too.
#include "torch_shim.h"

#include <headrace/headrace.h>

#include <c10/core/CPUAllocator.h>

#include <dlfcn.h>

#include <atomic>
#include <functional>
#include <limits>
#include <string>
#include <utility>

#define EXPORT extern "C" __attribute__((visibility("default")))

namespace {

void check(hr_status status) {
    if (status == HR_OK) return;
    std::string message = hr_error_message();
    TORCH_CHECK_WITH(OutOfMemoryError, status != HR_ERROR_OUT_OF_MEMORY, message);
    TORCH_CHECK(false, message);
}

// Lets recordings name the line of Python that allocated.
class CallSite {
    const hr_site *outer = hr_site_set(hr_site_ask());

  public:
    ~CallSite() { hr_site_set(outer); }
};

// ---- The CPU ----

thread_local headrace::Interceptor *interceptor;

// Passes what is too small for the pool, and any pointer that is no pool's, to `original`. A
// storage keeps its allocator for later resizing, so this one stays installed once it has been.
struct CpuAllocator final : c10::Allocator {
    static inline c10::Allocator *original;
    std::atomic<hr_pool *> pool{}; // NULL passes everything on
    std::atomic<size_t> min_size{};

    c10::DataPtr allocate(size_t size) override {
        headrace::Interceptor *first = interceptor;
        if (!first || size == 0) return take(size);
        void *pointer = first->provide(size);
        if (!pointer) first->note(pointer = take(size).release_context(), size);
        return {pointer, pointer, deallocate, c10::Device(c10::DeviceType::CPU)};
    }

    c10::DataPtr take(size_t size) {
        hr_pool *source = pool;
        if (!source || size == 0 || size < min_size) return original->allocate(size);
        void *pointer;
        CallSite site;
        check(hr_malloc(source, size, &pointer));
        c10::profiledCPUMemoryReporter().New(pointer, size);
        return {pointer, pointer, deallocate, c10::Device(c10::DeviceType::CPU)};
    }

    static void deallocate(void *pointer) {
        if (interceptor && interceptor->reclaim(pointer)) return;
        if (uintptr_t(pointer) % HR_BUFFER_ALIGNMENT) return original->raw_deallocate(pointer);
        c10::profiledCPUMemoryReporter().Delete(pointer);
        if (hr_free(pointer) == HR_ERROR_NOT_FOUND) original->raw_deallocate(pointer);
    }

    c10::DeleterFnPtr raw_deleter() const override { return deallocate; }

    void copy_data(void *target, const void *source, size_t size) const override {
        default_copy_data(target, source, size);
    }
};

// NULL if another library's allocator is in the way.
CpuAllocator *install_cpu_allocator() {
    static auto *ours = new CpuAllocator;
    if (c10::GetCPUAllocator() == c10::GetDefaultCPUAllocator()) {
        CpuAllocator::original = c10::GetDefaultCPUAllocator();
        c10::SetCPUAllocator(ours, 1);
    }
    return c10::GetCPUAllocator() == ours ? ours : nullptr;
}

// ---- CUDA, and HIP, which PyTorch calls CUDA too ----

using Filter = std::function<bool(struct CUstream_st *)>;
using PoolId = std::pair<unsigned long long, unsigned long long>;

bool is_hip() {
    static const bool answer = [] {
        hr_device *device;
        return hr_device_find("gpu:0", &device) == HR_OK &&
               std::string(hr_device_get_properties(device)->driver) == "hip";
    }();
    return answer;
}

// Headrace has loaded it by now.
void *driver_library() {
    if (!is_hip()) return dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
    for (const char *name : {"libamdhip64.so.7", "libamdhip64.so.6"}) {
        if (void *library = dlopen(name, RTLD_NOW | RTLD_NOLOAD)) return library;
    }
    return dlopen("libamdhip64.so", RTLD_NOW | RTLD_NOLOAD);
}

template <typename... Arguments> auto driver(const char *name) {
    static void *library = driver_library();
    return reinterpret_cast<int (*)(Arguments...)>(dlsym(library, name));
}

int drain_hip(int index) {
    int previous, result = driver<int *>("hipGetDevice")(&previous);
    if (!result) result = driver<int>("hipSetDevice")(index);
    if (!result) {
        result = driver<>("hipDeviceSynchronize")();
        driver<int>("hipSetDevice")(previous);
    }
    return result;
}

int drain_cuda(int index) {
    int device;
    void *context;
    int result = driver<int *, int>("cuDeviceGet")(&device, index);
    if (!result) result = driver<void **, int>("cuDevicePrimaryCtxRetain")(&context, device);
    if (!result) {
        if (auto synchronize = driver<void *>("cuCtxSynchronize_v2")) { // from CUDA 13
            result = synchronize(context);
        } else if (!(result = driver<void *>("cuCtxPushCurrent_v2")(context))) {
            result = driver<>("cuCtxSynchronize")();
            driver<void **>("cuCtxPopCurrent_v2")(&context);
        }
        driver<int>("cuDevicePrimaryCtxRelease_v2")(device);
    }
    return result;
}

hr_status drain(void *index) {
    int result = (is_hip() ? drain_hip : drain_cuda)(int(intptr_t(index)));
    return result
               ? hr_fail(HR_ERROR_SYSTEM, "waiting for the GPU gave the driver's error %d", result)
               : HR_OK;
}

constexpr int MOST_GPUS = std::numeric_limits<c10::DeviceIndex>::max() + 1;

std::atomic<hr_allocator *> allocators[MOST_GPUS];

// Whether one of PyTorch's captures has claimed this thread's latest allocation.
thread_local bool was_claimed;

// PyTorch copies a pluggable allocator's tensors with cudaMemcpyAsync, which cannot take mapped
// pages to a GPU that is no peer.
hr_pool *segment_pool_of(hr_device *device) {
    static std::atomic<hr_pool *> pools[MOST_GPUS];
    std::atomic<hr_pool *> &slot = pools[hr_device_index(device)];
    hr_pool *known = slot, *made;
    if (known) return known;
    hr_pool_desc desc{};
    desc.struct_size = sizeof desc;
    desc.name = "torch";
    desc.uses_segments = true;
    check(hr_pool_create(device, &desc, &made));
    if (slot.compare_exchange_strong(known, made)) return made;
    hr_pool_release(made);
    return known;
}

hr_pool *pool_of(int index) {
    hr_device *device;
    hr_pool *pool;
    check(hr_device_find(("gpu:" + std::to_string(index)).c_str(), &device));
    uint64_t can = hr_device_get_properties(device)->capabilities;
    if ((can & HR_CAN_MAP_PAGES) && !(can & HR_CAN_SHARE_PAGES)) return segment_pool_of(device);
    check(hr_default_pool(device, &pool));
    return pool;
}

hr_allocator *allocator_of(int index) {
    TORCH_CHECK(index >= 0 && index < MOST_GPUS, "there is no GPU ", index);
    hr_allocator *known = allocators[index], *made;
    if (known) return known;
    check(hr_allocator_create(pool_of(index), drain, (void *)intptr_t(index), &made));
    if (allocators[index].compare_exchange_strong(known, made)) return made;
    hr_allocator_release(made);
    return known;
}

bool is_captured(void *stream) {
    static auto ask =
        driver<void *, int *>(is_hip() ? "hipStreamIsCapturing" : "cuStreamIsCapturing");
    int status = 0;
    return stream && ask(stream, &status) == 0 && status != 0;
}

// PyTorch's filters may throw, and nothing may unwind through C.
bool ask_filter(void *filter, void *stream) {
    try {
        bool claims = (*static_cast<Filter *>(filter))(static_cast<CUstream_st *>(stream));
        was_claimed |= claims;
        return claims;
    } catch (...) {
        return false;
    }
}

} // namespace

// False if another library's allocator is in the way. A pool is never released, since another
// thread may have just read it.
EXPORT bool headrace_cpu_set_pool(hr_pool *pool, size_t min_size) {
    CpuAllocator *ours = install_cpu_allocator();
    if (!ours) return !pool;
    hr_pool_retain(pool);
    ours->min_size = min_size;
    ours->pool = pool;
    return true;
}

// NULL if another library's allocator is in the way.
EXPORT headrace::SwapInterceptor headrace_cpu_allow_interceptors() {
    if (!install_cpu_allocator()) return nullptr;
    return [](headrace::Interceptor *next) { return std::exchange(interceptor, next); };
}

EXPORT void *headrace_cuda_allocate(size_t size, int device, void *stream) {
    hr_allocator *allocator = allocator_of(device);
    hr_address address;
    CallSite site;
    was_claimed = false;
    check(hr_allocator_allocate(allocator, stream, size, &address));
    if (address && !was_claimed && is_captured(stream)) {
        hr_allocator_free(allocator, address);
        TORCH_CHECK(false, "cannot allocate on a stream that is being captured, but not by "
                           "torch.cuda.graph: nothing would keep the memory for the replays");
    }
    return reinterpret_cast<void *>(address);
}

// This and headrace_cuda_release_graph_pool run in destructors, so they cannot report a failure.
EXPORT void headrace_cuda_free(void *pointer, size_t, int device, void *) {
    hr_allocator_free(allocators[device], reinterpret_cast<hr_address>(pointer));
}

// Like PyTorch's own, it ignores memory that came from elsewhere.
EXPORT void headrace_cuda_record_stream(void *pointer, void *stream) {
    for (hr_allocator *allocator : allocators) {
        if (!allocator) continue;
        hr_status status =
            hr_allocator_record_stream(allocator, reinterpret_cast<hr_address>(pointer), stream);
        if (status != HR_ERROR_NOT_FOUND) return check(status);
    }
}

EXPORT void headrace_cuda_empty_cache() {
    for (hr_allocator *allocator : allocators) {
        if (allocator) check(hr_allocator_empty_cache(allocator));
    }
}

EXPORT void headrace_cuda_set_fraction(double fraction, int device) {
    TORCH_CHECK(fraction >= 0 && fraction <= 1, "the fraction ", fraction, " is not from 0 to 1");
    hr_pool *pool = pool_of(device);
    uint64_t total = hr_device_get_properties(hr_pool_device(pool))->total_memory;
    check(hr_pool_set_option(pool, HR_POOL_LIMIT, uint64_t(fraction * total)));
}

EXPORT void headrace_cuda_begin_capture(int device, PoolId id, Filter filter) {
    hr_allocator *allocator = allocator_of(device);
    check(hr_allocator_begin_capture(allocator, {id.first, id.second}, ask_filter,
                                     new Filter(std::move(filter)),
                                     [](void *each) { delete static_cast<Filter *>(each); }));
}

EXPORT void headrace_cuda_end_capture(int device, PoolId id) {
    check(hr_allocator_end_capture(allocator_of(device), {id.first, id.second}));
}

EXPORT void headrace_cuda_release_graph_pool(int device, PoolId id) {
    hr_allocator_release_graph_pool(allocators[device], {id.first, id.second});
}
