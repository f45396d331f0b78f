// The device's memory and pinned memory, from Headrace's pools.
#pragma once

#include "streams.h"

#include <ATen/EmptyTensor.h>
#include <c10/core/AutogradState.h>
#include <c10/core/CPUAllocator.h>
#include <c10/core/CachingDeviceAllocator.h>

#include <bit>
#include <map>

namespace headrace {

// What a dry run has of a storage's values; see values.h.
struct Contents {
    c10::Storage bytes;      // all of them, on the host; or none, and then
    double guess = 1;        // stands for every element
    bool is_assumed = false; // they do not follow from the script's own numbers
};

// The context of a storage's DataPtr. Sets of streams have a bit for each id.
struct Block {
    hr_buffer buffer;
    void *address;
    int64_t size;
    c10::DeviceIndex index;
    int8_t stream;                  // that it was allocated on
    std::atomic<uint64_t> users;    // noted only under the checker
    std::atomic<uint64_t> recorded; // by record_stream
    Contents contents;

    uint64_t unrecorded_users() const { return users & ~recorded & ~(uint64_t(1) << stream); }
};

// Our pool needs no record_stream, but CUDA's allocator hands a freed block straight back to the
// stream that allocated it. So a block that other streams used unrecorded is kept until that
// stream allocates again, and the checker is then told of a write to it.
class Reuses {
    std::atomic<bool> has_any;
    std::mutex lock;
    std::vector<std::unique_ptr<Block>> freed; // guarded by `lock`

    // The write follows the streams that were recorded, as CUDA's allocator would see to.
    static void declare(const Block &block) {
        hr_stream *own = stream_of(block.index, block.stream), *stream = own;
        if (block.recorded) check(hr_stream_create(hr_stream_device(own), 0, &stream));
        auto release = c10::make_scope_exit([&] {
            if (stream != own) hr_stream_release(stream);
        });
        if (stream != own) check(hr_stream_wait_stream(stream, own));
        for (uint64_t rest = block.recorded; rest; rest &= rest - 1)
            check(hr_stream_wait_stream(stream, stream_of(block.index, std::countr_zero(rest))));
        hr_kernel_desc desc{.struct_size = sizeof desc,
                            .name = "reuse without record_stream",
                            .signature = "out block",
                            .native = [](const hr_native_call *) { return HR_OK; }};
        hr_kernel *made;
        check(hr_kernel_create(hr_stream_device(own), &desc, &made));
        Owned<hr_kernel, hr_kernel_release> nothing(made);
        hr_arg argument = hr_arg_buffer(block.buffer);
        AtSite site;
        check(hr_launch(stream, made, 1, &argument, 1));
    }

    template <typename Choose> void release(Choose is_chosen) {
        if (!has_any.load(std::memory_order_relaxed)) return;
        std::lock_guard guard(lock);
        std::erase_if(freed, [&](const std::unique_ptr<Block> &block) {
            return is_chosen(*block) && ((void)hr_buffer_release(block->buffer), true);
        });
        has_any = !freed.empty();
    }

  public:
    void keep(std::unique_ptr<Block> block) {
        std::lock_guard guard(lock);
        freed.push_back(std::move(block));
        has_any = true;
    }

    void note_allocation() {
        release([](const Block &block) {
            bool is_its = block.index == current_index && block.stream == current_ids[block.index];
            if (is_its) declare(block);
            return is_its || !hr_check_is_on();
        });
    }

    void forget() {
        release([](const Block &) { return true; });
    }
};

// While it is set, operators only shape their results, and allocations have no memory.
inline thread_local bool is_inferring;

// Tells a dry run's Python of a device's first tensor. It is set with the device.
inline void (*note_device)(int index);

class Memory final : public c10::DeviceAllocator {
    static inline Reuses &reuses = *new Reuses;
    hr_memory_stats at_reset[MOST_DEVICES] = {};
    std::atomic<bool> is_used[MOST_DEVICES];

    static void tell_profiler(const Block &block, int64_t change) {
        if (!c10::memoryProfilingEnabled()) return;
        hr_memory_usage now = stats_of(block.index).current;
        c10::reportMemoryUsageToProfiler(block.address, change, now.allocated, now.reserved,
                                         {device_type, block.index});
    }

    static void release(void *context) {
        std::unique_ptr<Block> block(static_cast<Block *>(context));
        tell_profiler(*block, -block->size);
        if (block->unrecorded_users()) return reuses.keep(std::move(block));
        (void)hr_buffer_release(block->buffer);
    }

    // With the GIL a stack is read at once, and a dry run wants one for each allocation.
    static const hr_site *ask_site() {
        if (!is_dry()) return hr_site_ask();
        PyGILState_STATE state = PyGILState_Ensure();
        const hr_site *site = hr_site_ask();
        PyGILState_Release(state);
        return site;
    }

    static hr_memory_stats stats_of(c10::DeviceIndex index) {
        hr_memory_stats stats{.struct_size = sizeof stats};
        check(hr_pool_get_stats(units[resolve(index)].pool, &stats));
        return stats;
    }

  public:
    // NULL for memory that is empty, or that is borrowed, as a slice of a storage is.
    static Block *block_of(const c10::DataPtr &memory) {
        return memory.cast_context<Block>(release);
    }

    c10::DataPtr allocate(size_t size) override {
        c10::Device device(device_type, current_index);
        if (!size || is_inferring) return {nullptr, device};
        if (is_in_node()) {
            c10::DataPtr scratch = c10::GetCPUAllocator()->allocate(size);
            scratch.unsafe_set_device(device);
            return scratch;
        }
        // Autograd sizes its set of threads once, perhaps before this device was registered. And on
        // the caller's thread, a backward pass has a line of Python.
        c10::AutogradState::get_tls_state().set_multithreading_enabled(false);
        if (is_dry() && !is_used[current_index].exchange(true)) note_device(current_index);
        AtSite site(ask_site());
        reuses.note_allocation();
        hr_buffer_desc desc{.struct_size = sizeof desc,
                            .pool = units[current_index].pool,
                            .stream = current_stream()};
        auto block = std::make_unique<Block>();
        check(hr_buffer_allocate_with(&desc, size, &block->buffer));
        hr_buffer_info info{.struct_size = sizeof info};
        check(hr_buffer_get_info(block->buffer, &info));
        block->address = reinterpret_cast<void *>(info.address), block->size = size;
        block->index = current_index, block->stream = current_ids[current_index];
        tell_profiler(*block, block->size);
        return {block->address, block.release(), release, device};
    }

    // The bytes at an address of the current device.
    static hr_span span_at(const void *address, size_t size) {
        hr_span span;
        check(hr_buffer_find(units[current_index].device, hr_address(address), &span));
        return hr_slice(span.buffer, span.offset, size);
    }

    void copy_data(void *target, const void *source, size_t size) const override {
        if (!size || is_dry() || is_inferring) return;
        if (is_in_node()) return default_copy_data(target, source, size);
        check(hr_copy(current_stream(), span_at(target, size), span_at(source, size)));
    }

    bool is_simple_data_ptr(const c10::DataPtr &memory) const override {
        return !memory || block_of(memory);
    }

    // Keeps as much of the contents as fits.
    void resize(const c10::Storage &storage, size_t size) {
        TORCH_CHECK(storage.resizable(), "Trying to resize storage that is not resizable");
        OnDevice on(storage.device().index());
        c10::DataPtr next = allocate(size);
        if (storage.data()) copy_data(next.get(), storage.data(), std::min(size, storage.nbytes()));
        if (is_dry() && next && storage.data()) block_of(next)->contents.is_assumed = true;
        storage.set_data_ptr_noswap(std::move(next));
        storage.set_nbytes(size);
    }

    void recordStream(const c10::DataPtr &memory, c10::Stream stream) override {
        Block *block = block_of(memory);
        if (!block || stream.device_index() != block->index) return;
        hr_stream *user = stream_of(stream);
        block->recorded |= uint64_t(1) << stream.id();
        if (is_dry()) check(hr_buffer_record_stream(block->buffer, user));
    }

    bool initialized() override { return true; }

    void emptyCache(c10::MempoolId_t) override {
        reuses.forget();
        for (int i = 0; i < unit_count; i++) {
            wait_for(hr_device_synchronize, units[i].device);
            check(hr_pool_trim(units[i].pool, 0, nullptr));
        }
    }

    c10::CachingDeviceAllocator::DeviceStats getDeviceStats(c10::DeviceIndex index) override {
        hr_memory_stats now = stats_of(index), &then = at_reset[resolve(index)];
        c10::CachingDeviceAllocator::DeviceStats stats;
        auto set = [](auto &kinds, uint64_t current, uint64_t peak) {
            kinds[0].current = current, kinds[0].peak = peak; // the first is that of all sizes
        };
        set(stats.requested_bytes, now.current.requested, now.peak.requested);
        set(stats.allocated_bytes, now.current.allocated, now.peak.allocated);
        set(stats.reserved_bytes, now.current.reserved, now.peak.reserved);
        uint64_t active = now.current.allocated + now.current.pending;
        set(stats.active_bytes, active, std::max(active, now.peak.allocated));
        stats.allocation[0].current = now.live_buffers;
        stats.allocation[0].allocated = now.allocations - then.allocations;
        stats.allocation[0].freed =
            stats.allocation[0].allocated + then.live_buffers - now.live_buffers;
        stats.num_alloc_retries = now.retries - then.retries;
        stats.num_ooms = now.failures - then.failures;
        return stats;
    }

    void resetAccumulatedStats(c10::DeviceIndex index) override {
        at_reset[resolve(index)] = stats_of(index);
    }

    void resetPeakStats(c10::DeviceIndex index) override {
        check(hr_pool_reset_peaks(units[resolve(index)].pool, HR_PEAK_ALL));
    }

    std::pair<size_t, size_t> getMemoryInfo(c10::DeviceIndex index) override {
        uint64_t free, total;
        check(hr_device_get_memory_info(units[resolve(index)].device, &free, &total));
        return {free, total};
    }
};

inline Memory &memory = *new Memory;

inline void Guard::recordDataPtrOnStream(const c10::DataPtr &data, const Stream &stream) const {
    memory.recordStream(data, stream);
}

// Host memory that queued copies may use, which they keep alive by their own references.
class PinnedMemory final : public c10::Allocator {
    struct Buffer {
        const char *end;
        std::shared_ptr<void> owner;
    };
    std::mutex lock;
    std::map<const char *, Buffer> buffers; // by their starts; guarded by `lock`

    // It points to the memory. A dry run's is the host's, so that it can be hollow.
    static std::shared_ptr<void> take(size_t size) {
        if (is_dry()) {
            auto owner = std::make_shared<c10::DataPtr>(c10::GetCPUAllocator()->allocate(size));
            return {owner, owner->get()};
        }
        hr_buffer_desc desc{.struct_size = sizeof desc, .stream = stream_of(0, 0)};
        check(hr_pinned_pool(units[0].device, &desc.pool));
        hr_buffer buffer;
        check(hr_buffer_allocate_with(&desc, size, &buffer));
        std::shared_ptr<void> owner(&get(), [buffer](void *) { (void)hr_buffer_release(buffer); });
        hr_buffer_info info{.struct_size = sizeof info};
        check(hr_buffer_get_info(buffer, &info));
        return {owner, info.host_pointer};
    }

  public:
    static PinnedMemory &get() {
        static PinnedMemory &instance = *new PinnedMemory;
        return instance;
    }

    c10::DataPtr allocate(size_t size) override {
        if (!size) return c10::GetCPUAllocator()->allocate(size);
        std::shared_ptr<void> owner = take(size);
        char *start = static_cast<char *>(owner.get());
        std::lock_guard guard(lock);
        buffers[start] = {start + size, std::move(owner)};
        auto release = [](void *start) {
            std::lock_guard guard(get().lock);
            get().buffers.erase(static_cast<char *>(start));
        };
        return {start, start, release, c10::kCPU};
    }

    void copy_data(void *target, const void *source, size_t size) const override {
        default_copy_data(target, source, size);
    }

    // NULL unless the address is in pinned memory.
    std::shared_ptr<void> retain(const void *address) {
        std::lock_guard guard(lock);
        auto after = buffers.upper_bound(static_cast<const char *>(address));
        if (after == buffers.begin() || (--after)->second.end <= address) return {};
        return after->second.owner;
    }
};

inline c10::DispatchKey dense_key() {
    return is_dry() ? c10::DispatchKey::CUDA : c10::DispatchKey::PrivateUse1;
}

inline bool is_ours(const at::Tensor &tensor) {
    return tensor.defined() && tensor.device().type() == device_type;
}

// A new tensor on the current device.
inline at::Tensor allocate_like(const Layout &layout) {
    return at::detail::empty_strided_generic(layout.sizes, layout.strides, &memory,
                                             c10::DispatchKeySet(dense_key()),
                                             layout.dtype.toScalarType());
}

// Grows the tensor's storage if need be.
inline void reshape(const at::Tensor &tensor, c10::IntArrayRef sizes, c10::IntArrayRef strides) {
    size_t size = at::detail::computeStorageNbytes(sizes, strides, tensor.itemsize(),
                                                   tensor.storage_offset());
    if (size > tensor.storage().nbytes()) memory.resize(tensor.storage(), size);
    tensor.unsafeGetTensorImpl()->set_sizes_and_strides(sizes, strides);
}

} // namespace headrace
