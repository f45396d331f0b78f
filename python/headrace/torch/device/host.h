// The host's tensors in a dry run. A model is often built or loaded there first, and must not take
// its memory. So large tensors of random numbers or from checkpoints are *hollow*: operators skip
// them, and their pages stay untouched. All others are real, so that data is prepared as usual.
#pragma once

#include "calls.h"

#include <ATen/ops/empty_strided.h>
#include <c10/core/impl/alloc_cpu.h>

#include <pthread.h>
#include <sys/mman.h>

namespace headrace {

constexpr size_t LEAST_HOLLOW_SIZE = 1 << 20;

class HostMemory final : public c10::Allocator {
  public:
    enum State { REAL, HOLLOW, CHECKPOINT };

  private:
    struct Mapping {
        size_t size;
        State state;
        std::optional<c10::weak_intrusive_ptr<c10::StorageImpl>> file; // whose mapping it is
    };
    static inline std::mutex lock;
    static inline auto &mappings = *new std::map<const char *, Mapping>; // guarded by `lock`

    static void release(void *data) {
        if (uintptr_t(data) % 4096 == 0) {
            std::lock_guard guard(lock);
            auto found = mappings.extract(static_cast<char *>(data));
            if (found && !found.mapped().file) return void(munmap(data, found.mapped().size));
        }
        c10::free_cpu(data);
    }

    // Drops the files that were once mapped there.
    static void add(const void *data, Mapping mapping) {
        auto start = static_cast<const char *>(data);
        std::lock_guard guard(lock);
        mappings.erase(mappings.lower_bound(start), mappings.lower_bound(start + mapping.size));
        mappings.emplace(start, std::move(mapping));
    }

  public:
    HostMemory() {
        auto unlock = [] { lock.unlock(); };
        pthread_atfork([] { lock.lock(); }, unlock, unlock);
    }

    c10::DataPtr allocate(size_t size) override {
        if (size < LEAST_HOLLOW_SIZE) {
            void *data = c10::alloc_cpu(size);
            return {data, data, release, c10::kCPU};
        }
        void *data = mmap(nullptr, size, PROT_READ | PROT_WRITE,
                          MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
        TORCH_CHECK_WITH(OutOfMemoryError, data != MAP_FAILED, "the host has no addresses for ",
                         size, " bytes");
        add(data, {size, REAL});
        return {data, data, release, c10::kCPU};
    }
    c10::DeleterFnPtr raw_deleter() const override { return release; }
    void copy_data(void *target, const void *source, size_t size) const override {
        default_copy_data(target, source, size);
    }

    static void add_checkpoint(const c10::Storage &file) {
        if (file.nbytes() >= LEAST_HOLLOW_SIZE)
            add(file.data(), {file.nbytes(), CHECKPOINT, file.getWeakStorageImpl()});
    }

    // `visit(state)` may change it. False if the tensor's memory is not in a mapping.
    template <typename Visit> static bool find(const at::Tensor &tensor, Visit &&visit) {
        if (!tensor.is_cpu() || !tensor.has_storage() || tensor.layout() != at::kStrided ||
            tensor.storage().nbytes() < LEAST_HOLLOW_SIZE)
            return false;
        auto start = static_cast<const char *>(tensor.storage().data());
        std::lock_guard guard(lock);
        auto after = mappings.upper_bound(start);
        if (after == mappings.begin()) return false;
        auto &[first, mapping] = *--after;
        if (start >= first + mapping.size || (mapping.file && mapping.file->expired()))
            return false;
        visit(mapping.state);
        return true;
    }
};

inline bool is_large_float(const at::Tensor &tensor) {
    return tensor.is_floating_point() && tensor.layout() == at::kStrided &&
           tensor.nbytes() >= LEAST_HOLLOW_SIZE;
}

inline bool is_hollow(const at::Tensor &tensor) {
    HostMemory::State state = HostMemory::REAL;
    HostMemory::find(tensor, [&](auto found) { state = found; });
    return state == HostMemory::CHECKPOINT ? is_large_float(tensor) : state == HostMemory::HOLLOW;
}

// False if it is too small for that, or its memory is another library's.
inline bool make_hollow(const at::Tensor &tensor) {
    return HostMemory::find(tensor, [](HostMemory::State &state) {
        if (state == HostMemory::REAL) state = HostMemory::HOLLOW;
    });
}

// Zeroes a whole storage by giving its pages back. False if the tensor is not that.
inline bool discard(const at::Tensor &tensor) {
    bool is_done = false;
    HostMemory::find(tensor, [&](HostMemory::State &state) {
        is_done = state != HostMemory::CHECKPOINT && tensor.nbytes() == tensor.storage().nbytes() &&
                  tensor.storage().resizable() && tensor.is_non_overlapping_and_dense() &&
                  madvise(tensor.storage().mutable_data(), tensor.nbytes(), MADV_DONTNEED) == 0;
        if (is_done) state = HostMemory::REAL;
    });
    return is_done;
}

// Stands before one of the CPU's kernels.
class HostKernel final : public c10::OperatorKernel {
    Facts facts;
    c10::SafeKernelFunction kernel;

    // False if the kernel has to run after all.
    bool skip(Call &call) {
        auto plan = call.plan([&](Plan &made) {
            try {
                if (!made.needs_values) call.infer(made);
            } catch (const std::exception &) {
                made.needs_values = true;
            }
        });
        if (plan->needs_values) return false;
        auto leave_empty = [](const at::Tensor &tensor) {
            if (!make_hollow(tensor)) tensor.fill_(tensor.is_floating_point());
        };
        Values arguments = call.arguments();
        for (const auto &[index, layout] : plan->resized)
            arguments[index].toTensor().resize_(layout.sizes);
        for (size_t i = 0; i < arguments.size(); i++) {
            if (facts.writes(i, arguments)) for_each_tensor(arguments[i], leave_empty);
        }
        Stack results;
        for (const IValue &each : plan->results) {
            results.push_back(map_tensors(each, c10::kCPU, [](const at::Tensor &like) {
                return at::empty_strided(like.sizes(), like.strides(), like.scalar_type());
            }));
            for_each_tensor(results.back(), leave_empty);
        }
        call.finish(std::move(results));
        return true;
    }

  public:
    explicit HostKernel(const c10::OperatorHandle &op)
        : facts(op), kernel(op.getComputedKernelForDispatchKey(c10::DispatchKey::CPU)) {}

    void operator()(const c10::OperatorHandle &op, c10::DispatchKeySet keys, Stack *stack) {
        bool has_hollow = false, has_large = false, are_plain = true;
        Values arguments = torch::jit::last(*stack, facts.argument_count);
        for (const IValue &each : arguments) {
            for_each_tensor(each, [&](const at::Tensor &tensor) {
                are_plain &= is_plain(tensor);
                has_hollow |= is_hollow(tensor);
                has_large |= is_large_float(tensor) && HostMemory::find(tensor, [](auto) {});
            });
        }
        bool only_writes = !facts.has_new_results;
        bool is_random_fill = has_large && facts.generator && only_writes;
        if (are_plain && (has_hollow || has_large || is_inferring)) {
            Call call(facts, *stack);
            if (is_inferring && only_writes) return call.finish({});
            if (facts.name() == "zero_" && discard(arguments[0].toTensor())) return call.finish({});
            if ((has_hollow || is_random_fill) && skip(call)) return;
        }
        kernel.callBoxed(op, keys, stack);
    }
};

} // namespace headrace
