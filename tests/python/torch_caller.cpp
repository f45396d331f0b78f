// Calls PyTorch's current CUDA allocator as PyTorch itself does, for test_allocators_cuda.py.
// Tensors would need the CUDA runtime, which does not start on the driver's double.
#include <torch/csrc/cuda/CUDAPluggableAllocator.h>

#include <string>

#pragma GCC visibility push(default)

using torch::cuda::CUDAPluggableAllocator::CUDAPluggableAllocator;

static CUDAPluggableAllocator &current() {
    return dynamic_cast<CUDAPluggableAllocator &>(*c10::cuda::CUDACachingAllocator::get());
}

// NULL, or what was thrown.
template <typename Function> static const char *attempt(Function function) {
    static std::string thrown;
    try {
        function();
        return nullptr;
    } catch (const c10::OutOfMemoryError &error) {
        thrown = std::string("OutOfMemoryError: ") + error.what_without_backtrace();
    } catch (const c10::Error &error) {
        thrown = error.what_without_backtrace();
    }
    return thrown.c_str();
}

extern "C" {

const char *allocate(size_t size, intptr_t device, cudaStream_t stream, void **out_pointer) {
    return attempt([&] { *out_pointer = current().malloc(size, device, stream); });
}

const char *deallocate(void *pointer) {
    return attempt([&] { current().raw_delete(pointer); });
}

// recordStream starts the runtime, so this calls the hook that it was given.
const char *record_stream(void *pointer, cudaStream_t stream) {
    struct Opened : CUDAPluggableAllocator {
        using CUDAPluggableAllocator::record_stream_fn_;
    };
    return attempt([&] { (current().*&Opened::record_stream_fn_)(pointer, stream); });
}

const char *empty_cache() {
    return attempt([] { current().emptyCache(); });
}

const char *set_percentage(intptr_t percentage) {
    return attempt([&] { current().setMemoryFraction(percentage / 100.0, 0); });
}

const char *begin_capture(size_t id, cudaStream_t captured) {
    return attempt([&] {
        current().beginAllocateToPool(0, {id, 0}, [=](cudaStream_t it) { return it == captured; });
    });
}

const char *end_capture(size_t id) {
    return attempt([&] { current().endAllocateToPool(0, {id, 0}); });
}

const char *release_pool(size_t id) {
    return attempt([&] { current().releasePool(0, {id, 0}); });
}
}
