// Brings a thread's operators to its recorder, from just above their kernels.
//
// A Python dispatch mode would do so too, but PyTorch leaves its fast paths while one is active,
// and a recording would keep the slow ones. So two dispatch keys share the work:
//
// ENTRY is the one key that a thread can turn on without failing Dynamo's guards or passing for a
// mode. It lies above autograd, so its kernel only adds KERNEL to the keys that a call has left.
// For other threads it does what PyTorch's fallback for that key does.
//
// KERNEL is the key of a back end that PyTorch no longer has, just above the dense ones.
#pragma once

#include "recorder.h"

#include <ATen/core/PythonFallbackKernel.h>
#include <ATen/record_function.h>
#include <torch/library.h>

#include <mutex>

namespace headrace {

class Listening {
    using Key = c10::DispatchKey;
    using Keys = c10::DispatchKeySet;
    static constexpr Key ENTRY = Key::PythonTLSSnapshot, KERNEL = Key::FPGA;

    static inline thread_local Recorder *recorder;

    // The operators that lack our kernels. A library may define more at any time.
    struct Arrivals final : c10::OpRegistrationListener {
        std::mutex lock;
        std::vector<c10::OperatorName> names; // guarded by `lock`

        void onOperatorRegistered(const c10::OperatorHandle &op) override {
            std::lock_guard guard(lock);
            names.push_back(op.operator_name());
        }
        void onOperatorDeregistered(const c10::OperatorHandle &) override {}

        std::vector<c10::OperatorName> take() {
            std::lock_guard guard(lock);
            return std::exchange(names, {});
        }
    };

    template <c10::BoxedKernel::BoxedKernelFunction_withDispatchKeys *FUNCTION>
    static void add_kernel(const c10::OperatorHandle &op, Key key) {
        if (op.hasKernelForDispatchKey(key)) return;
        new auto(c10::Dispatcher::singleton().registerImpl(
            op.operator_name(), key, c10::KernelFunction::makeFromBoxedFunction<FUNCTION>(), {}, {},
            "registered by headrace.torch"));
    }

    // True if there were any. Registrations last for good.
    static bool register_arrivals() {
        c10::Dispatcher &dispatcher = c10::Dispatcher::singleton();
        static Arrivals *arrivals = [&] {
            auto *made = new Arrivals;
            new auto(dispatcher.addRegistrationListener(std::unique_ptr<Arrivals>(made)));
            return made;
        }();
        std::vector<c10::OperatorName> names = arrivals->take();
        for (const c10::OperatorName &name : names) {
            if (auto op = dispatcher.findSchema(name)) add_kernel<enter>(*op, ENTRY);
        }
        return !names.empty();
    }

    static void enter(const c10::OperatorHandle &op, Keys keys, torch::jit::Stack *stack) {
        keys = keys & Keys(Keys::FULL_AFTER, ENTRY);
        const std::string *outer = recorder ? recorder->composite : nullptr;
        auto leave = c10::make_scope_exit([&] {
            if (recorder) recorder->composite = outer;
        });
        if (recorder && recorder->is_listening())
            recorder->attempt([&] { keys = route(op, keys); });
        if (recorder && !keys.has(Key::Python)) return op.redispatchBoxed(keys, stack);
        at::impl::MaybeSetTLSOnEntryGuard guard;
        op.redispatchBoxed(keys, stack);
    }

    // The keys with which a call reaches `run`, if it is to.
    static Keys route(const c10::OperatorHandle &op, Keys keys) {
        constexpr Keys understood({Key::Dense, Key::MkldnnCPU, Key::BackendSelect, Key::Conjugate,
                                   Key::Negative, Key::ADInplaceOrView, Key::AutogradOther,
                                   Key::AutogradFunctionality, Key::AutocastCPU, Key::AutocastCUDA,
                                   Key::AutocastPrivateUse1});
        Operator about(op);
        if (about.space() == "profiler") return keys;
        if (about.is_collective()) throw Refusal{"calls the collective " + op.schema().name()};
        if (Key other = (keys - understood).highestFunctionalityKey(); other != Key::Undefined)
            throw Refusal{c10::str("runs ", op.schema().name(), " under the dispatch key ", other)};
        Key backend = keys.has_backend(c10::BackendComponent::CUDABit) ? Key::CUDA : Key::CPU;
        if (about.is_composite(backend)) {
            if (about.reads_directly())
                throw Refusal{"calls " + op.schema().name() + ", which may read tensors unseen"};
            if (!recorder->composite) recorder->composite = &op.schema().name();
            return keys;
        }
        if (!about.is_pytorchs() && !op.hasComputedKernelForDispatchKey(Key::CPU) &&
            !op.hasComputedKernelForDispatchKey(Key::CUDA))
            throw Refusal{"calls " + op.schema().name() + ", which has no kernel below autograd"};
        add_kernel<run>(op, KERNEL);
        return (keys - Keys({Key::MkldnnCPU, Key::BackendSelect})).add(KERNEL);
    }

    static void run(const c10::OperatorHandle &op, Keys, torch::jit::Stack *stack) {
        c10::impl::ExcludeDispatchKeyGuard below(
            c10::autograd_dispatch_keyset_with_ADInplaceOrView);
        Entry off(false);
        recorder->run_operator(op, *stack);
    }

    // PyTorch turns ENTRY off in places, as torch.tensor does to build one from a list. The
    // profiler's hook still sees those calls, and so whether any could have read a tensor.
    static std::unique_ptr<at::ObserverContext> notice(const at::RecordFunction &call) {
        if (!recorder || !recorder->is_listening()) return nullptr;
        c10::impl::LocalDispatchKeySet local = c10::impl::tls_local_dispatch_key_set();
        if (local.included_.has(ENTRY) && !local.excluded_.has(ENTRY)) return nullptr;
        std::string_view name = call.name();
        if (!name.starts_with("aten::empty") && name != "aten::to" && name != "aten::_to_copy" &&
            name != "aten::copy_")
            recorder->refuse(c10::str("calls ", name, " where it cannot be recorded"));
        return nullptr;
    }

    class Entry {
        bool was_on = c10::impl::tls_is_dispatch_key_included(ENTRY);

      public:
        explicit Entry(bool is_on) { c10::impl::tls_set_dispatch_key_included(ENTRY, is_on); }
        ~Entry() { c10::impl::tls_set_dispatch_key_included(ENTRY, was_on); }
    };

    Entry entry{true};
    Intercepting intercepting;
    at::CallbackHandle callback;
    bool was_multithreaded = c10::AutogradState::get_tls_state().get_multithreading_enabled();

  public:
    // Both ends need the GIL, and the same thread.
    explicit Listening(Recorder &to) : intercepting(&to) {
        register_arrivals();
        recorder = &to;
        callback = at::addThreadLocalCallback(
            at::RecordFunctionCallback(notice).scopes({at::RecordScope::FUNCTION}));
        c10::AutogradState::get_tls_state().set_multithreading_enabled(false);
    }

    ~Listening() {
        c10::AutogradState::get_tls_state().set_multithreading_enabled(was_multithreaded);
        at::removeCallback(callback);
        if (register_arrivals()) recorder->refuse("defines operators");
        recorder = nullptr;
    }

    static bool is_active() { return recorder; }

    // Runs our own calls of operators, unrecorded.
    template <typename Work> static void aside(Recorder &recorder, Work &&work) {
        c10::impl::ExcludeDispatchKeyGuard below(
            c10::autograd_dispatch_keyset_with_ADInplaceOrView);
        Entry off(false);
        bool was_paused = std::exchange(recorder.is_paused, true);
        auto resume = c10::make_scope_exit([&] { recorder.is_paused = was_paused; });
        recorder.attempt(work);
    }
};

} // namespace headrace
