// PyTorch's caching allocator as a peer, by its cheapest calls: no Python, and no tensors.
// bench/gpu.py compiles it against the PyTorch that is installed.
#include "peer.h"

#include <c10/cuda/CUDACachingAllocator.h>

#include <cstdio>
#include <cstdlib>

namespace {

namespace cache = c10::cuda::CUDACachingAllocator;

void *allocate(size_t size) try {
    return cache::raw_alloc_with_stream(size, nullptr);
} catch (const c10::OutOfMemoryError &) {
    std::fputs("out of memory in PyTorch\n", stderr);
    std::_Exit(EXIT_FAILURE);
}

uint64_t peak_reserved() {
    constexpr size_t all_pools = 0; // StatType::AGGREGATE, whose namespace depends on the version
    return cache::getDeviceStats(0).reserved_bytes[all_pools].peak;
}

} // namespace

peer start_peer() {
    cache::init(c10::cuda::device_count_ensure_non_zero());
    return {allocate, cache::raw_delete, peak_reserved};
}
