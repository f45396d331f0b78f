// Random numbers. A generator draws what a CPU's generator with the same seed would.
#pragma once

#include "memory.h"

#include <ATen/CPUGeneratorImpl.h>

namespace headrace {

// A CPU generator, and the queued operators that have yet to draw from it. Those are all on one
// stream, so the numbers do not depend on timing.
struct Draws {
    at::Generator source;
    hr_stream *stream = nullptr; // guarded by the mutex of its GeneratorImpl
    std::atomic<int> pending;

    // It is not one of Headrace's waits, which the checker would count as the program's own.
    void wait() {
        if (!pending) return;
        WithoutGil released;
        while (int count = pending) pending.wait(count);
    }

    void finish_one() {
        if (--pending == 0) pending.notify_all();
    }
};

// Seeding never waits, since queued operators keep the draws that they were given.
class Generator final : public c10::GeneratorImpl {
    std::shared_ptr<Draws> draws;

    void restart(at::Generator source) { draws = std::make_shared<Draws>(std::move(source)); }

    Generator *clone_impl() const override {
        draws->wait();
        return new Generator(device_.index(), draws->source.clone());
    }

  public:
    explicit Generator(c10::DeviceIndex index,
                       at::Generator source = at::detail::createCPUGenerator())
        : GeneratorImpl({headrace::device_type, index}, c10::DispatchKeySet(dense_key())) {
        restart(std::move(source));
    }

    void set_current_seed(uint64_t seed) override { restart(at::detail::createCPUGenerator(seed)); }
    uint64_t current_seed() const override { return draws->source.current_seed(); }
    uint64_t seed() override {
        restart(at::detail::createCPUGenerator());
        return draws->source.seed();
    }
    // Its state says all, but pickling and copying ask for an offset too.
    void set_offset(uint64_t offset) override {
        TORCH_CHECK(!offset, "this generator has no offset; use set_state");
    }
    uint64_t get_offset() const override { return 0; }
    void set_state(const c10::TensorImpl &state) override {
        at::Generator source = at::detail::createCPUGenerator();
        source.unsafeGetGeneratorImpl()->set_state(state);
        restart(std::move(source));
    }
    c10::intrusive_ptr<c10::TensorImpl> get_state() const override {
        draws->wait();
        return draws->source.unsafeGetGeneratorImpl()->get_state();
    }

    static const at::Generator &default_of(c10::DeviceIndex index) {
        static const auto &all = *[] {
            auto *made = new std::vector<at::Generator>;
            for (c10::DeviceIndex i = 0; i < unit_count; i++)
                made->push_back(at::make_generator<Generator>(i));
            return made;
        }();
        return all[resolve(index)];
    }

    // Swaps an operator's argument for the CPU's generator. `stream` is where the operator will be
    // queued, and then the caller owes a `finish_one`; it is NULL if the operator runs at once.
    static std::shared_ptr<Draws> lend(c10::IValue &argument, hr_stream *stream) {
        at::Generator given = argument.isNone() ? at::Generator() : argument.toGenerator();
        if (!given.defined()) given = default_of(current_index);
        TORCH_CHECK(given.device().type() == headrace::device_type, "Expected a '",
                    headrace::device_type, "' device type for generator but found '",
                    given.device().type(), "'");
        std::lock_guard guard(given.mutex());
        std::shared_ptr<Draws> draws = given.get<Generator>()->draws;
        if (stream && std::exchange(draws->stream, stream) != stream) draws->wait();
        if (stream) draws->pending++;
        argument = draws->source;
        return draws;
    }
};

} // namespace headrace
