// Puts the device into PyTorch: its hooks, its allocator, and a kernel for each operator.
#pragma once

#include "autocast.h"
#include "dry.h"

#include <ATen/ExpandUtils.h>
#include <ATen/MemoryOverlap.h>
#include <ATen/detail/CUDAHooksInterface.h>
#include <ATen/detail/PrivateUse1HooksInterface.h>
#include <ATen/native/transformers/attention.h>
#include <ATen/ops/_fused_sdp_choice.h>
#include <ATen/ops/_fused_sdp_choice_cpu_dispatch.h>
#include <torch/library.h>
#ifdef HAS_DISTRIBUTED
#include <torch/csrc/distributed/c10d/reducer_timer.hpp>
#endif

namespace headrace {

template <typename Interface> struct Hooks : Interface {
    void init() const override {}
    bool isBuilt() const override { return true; }
    bool isAvailable() const override { return true; }
    bool hasPrimaryContext(c10::DeviceIndex) const override { return true; }
    c10::DeviceIndex deviceCount() const override { return unit_count; }
    c10::DeviceIndex getCurrentDevice() const override { return current_index; }
    void setCurrentDevice(c10::DeviceIndex index) const override { current_index = resolve(index); }
    c10::DeviceIndex exchangeDevice(c10::DeviceIndex index) const override {
        return std::exchange(current_index, resolve(index));
    }
    c10::DeviceIndex maybeExchangeDevice(c10::DeviceIndex index) const override {
        return exchangeDevice(index);
    }
    const at::Generator &getDefaultGenerator(c10::DeviceIndex index) const override {
        return Generator::default_of(index);
    }
    at::Generator getNewGenerator(c10::DeviceIndex index) const override {
        return at::make_generator<Generator>(resolve(index));
    }
    c10::Allocator *getPinnedMemoryAllocator() const override { return &PinnedMemory::get(); }
    bool isPinnedPtr(const void *data) const override {
        return PinnedMemory::get().retain(data) != nullptr;
    }
};

struct DeviceHooks final : Hooks<at::PrivateUse1HooksInterface> {
    void resizePrivateUse1Bytes(const c10::Storage &storage, size_t size) const override {
        memory.resize(storage, size);
    }
};

// What ATen's composite operators ask before they choose a path.
struct CudaHooks final : Hooks<at::CUDAHooksInterface> {
    bool hasCUDA() const override { return true; }
    bool hasCUDART() const override { return true; }
    bool hasCuDNN() const override { return true; }
    bool hasCuSOLVER() const override { return true; }
    bool hasCuBLASLt() const override { return true; }
    bool compiledWithCuDNN() const override { return true; }
    bool supportsDilatedConvolutionWithCuDNN() const override { return true; }
    bool supportsDepthwiseConvolutionWithCuDNN() const override { return true; }
    bool supportsBFloat16ConvolutionWithCuDNNv8() const override { return true; }
    bool supportsBFloat16RNNWithCuDNN() const override { return true; }
    long versionCuDNN() const override { return 91900; }
    long versionRuntimeCuDNN() const override { return versionCuDNN(); }
    long versionCUDART() const override { return 13000; }
    double batchnormMinEpsilonCuDNN() const override { return 0; }
    int getNumGPUs() const override { return unit_count; }
    c10::DeviceIndex current_device() const override { return current_index; }
    c10::Allocator *getCUDADeviceAllocator() const override { return &memory; }
    void deviceSynchronize(c10::DeviceIndex) const override {}
    std::string showConfig() const override { return "  - CUDA is imitated by Headrace\n"; }
};

// ---- Operators that only allocate, or that copy ----

inline void empty(const c10::OperatorHandle &op, Stack *stack) {
    bool has_strides = op.schema().name() == "aten::empty_strided";
    Values arguments = torch::jit::last(*stack, 6);
    const IValue &dtype = arguments[1 + has_strides], &device = arguments[3 + has_strides];
    OnDevice on(device.isNone() ? -1 : device.toDevice().index());
    at::ScalarType type = c10::dtype_or_default(dtype.toOptional<at::ScalarType>());
    c10::DispatchKeySet keys(dense_key());
    c10::DimVector sizes = arguments[0].toDimVector();
    at::Tensor made = has_strides
                          ? at::detail::empty_strided_generic(sizes, arguments[1].toDimVector(),
                                                              &memory, keys, type)
                          : at::detail::empty_generic(sizes, &memory, keys, type,
                                                      arguments[5].toOptional<at::MemoryFormat>());
    torch::jit::drop(*stack, 5);
    stack->back() = std::move(made);
}

inline void resize(const c10::OperatorHandle &, Stack *stack) {
    auto format = torch::jit::pop(*stack).toOptional<at::MemoryFormat>();
    c10::DimVector sizes = torch::jit::pop(*stack).toDimVector();
    const at::Tensor &tensor = stack->back().toTensor();
    if (format || tensor.sizes() != sizes)
        reshape(tensor, sizes, at::detail::empty_meta(sizes, at::kByte, format).strides());
    else
        reshape(tensor, sizes, c10::DimVector(tensor.strides()));
}

// The CPU's kernels would grow the storage as if it were theirs.
inline void set_storage(const c10::OperatorHandle &op, Stack *stack) {
    Values arguments = torch::jit::last(*stack, 5);
    const c10::Storage &storage = arguments[1].toStorage();
    c10::DimVector sizes = arguments[3].toDimVector(), strides = arguments[4].toDimVector();
    size_t item = arguments[0].toTensor().itemsize(), offset = arguments[2].toInt();
    size_t size = strides.empty() ? at::detail::computeStorageNbytesContiguous(sizes, item, offset)
                                  : at::detail::computeStorageNbytes(sizes, strides, item, offset);
    if (storage.device_type() == device_type && size > storage.nbytes() &&
        c10::multiply_integers(sizes))
        memory.resize(storage, size);
    op.redispatchBoxed(c10::DispatchKeySet(c10::DispatchKey::CPU), stack);
}

inline void unset_storage(const c10::OperatorHandle &, Stack *stack) {
    const at::Tensor &tensor = stack->back().toTensor();
    tensor.set_(tensor.new_empty({0}).storage(), 0, {0}, {});
}

inline void copy(const c10::OperatorHandle &, Stack *stack) {
    bool may_be_late = torch::jit::pop(*stack).toBool();
    at::Tensor source = torch::jit::pop(*stack).toTensor();
    const at::Tensor &target = stack->back().toTensor();
    TORCH_CHECK(at::is_expandable_to(source.sizes(), target.sizes()),
                "cannot copy a tensor of size ", source.sizes(), " into one of size ",
                target.sizes());
    if (is_inferring || !target.numel() || target.is_same(source) || target.is_meta()) return;
    TORCH_CHECK_NOT_IMPLEMENTED(!source.is_meta(), "Cannot copy out of meta tensor; no data!");
    if (source._is_zerotensor()) return void(target.zero_());
    for (const at::Tensor &each : {target, source})
        TORCH_CHECK_NOT_IMPLEMENTED(is_ours(each) || each.is_cpu(), "cannot copy between ",
                                    source.device(), " and ", target.device());
    at::assert_no_internal_overlap(target);
    at::AutoDispatchBelowADInplaceOrView below;
    if (is_dry()) return copy_dry(target, source);
    if (is_ours(target) && is_ours(source) && target.device() != source.device())
        return queue_peer_copy(target, source);
    queue_copy(target, source, may_be_late);
}

inline void record_stream(const c10::OperatorHandle &, Stack *stack) {
    c10::Stream stream = torch::jit::pop(*stack).toStream();
    memory.recordStream(torch::jit::pop(*stack).toTensor().storage().data_ptr(), stream);
}

// With this, Module.to changes a parameter in place, and so tied weights stay tied.
inline void can_share_object(const c10::OperatorHandle &, Stack *stack) {
    at::Tensor from = torch::jit::pop(*stack).toTensor(), self = torch::jit::pop(*stack).toTensor();
    stack->push_back((is_plain(self) && is_plain(from)) ||
                     self.unsafeGetTensorImpl()->has_compatible_shallow_copy_type(from.key_set()));
}

// ---- Attention ----

// In a dry run Python answers, as CUDA would. Otherwise the CPU does, since its kernels will run.
inline int64_t choose_attention(const at::Tensor &query, const at::Tensor &key,
                                const at::Tensor &value, const std::optional<at::Tensor> &mask,
                                double dropout, bool is_causal, std::optional<double> scale,
                                bool has_groups) {
    if (is_dry())
        return at::_fused_sdp_choice(query, key, value, mask, dropout, is_causal, scale,
                                     has_groups);
    auto twin = [](const at::Tensor &tensor) {
        if (!tensor.defined()) return tensor;
        at::Tensor made = Layout(tensor).over(borrow(nullptr, tensor.storage().nbytes()));
        return tensor.requires_grad() && !made.is_inference() ? made.requires_grad_() : made;
    };
    return at::cpu::_fused_sdp_choice(twin(query), twin(key), twin(value),
                                      mask ? std::optional(twin(*mask)) : mask, dropout, is_causal,
                                      scale, has_groups);
}

// ---- All the others ----

class Kernel final : public c10::OperatorKernel {
    Facts facts;

  public:
    explicit Kernel(const c10::OperatorHandle &op) : facts(op) {}

    void operator()(const c10::OperatorHandle &op, c10::DispatchKeySet, Stack *stack) {
        if (facts.is_view)
            return op.redispatchBoxed(c10::DispatchKeySet(c10::DispatchKey::CPU), stack);
        at::AutoDispatchBelowADInplaceOrView below;
        Call call(facts, *stack);
        if (is_inferring && !facts.has_new_results) return call.finish({});
        if (is_inferring) {
            Plan plan;
            call.infer(plan);
            return call.finish(call.allocate(plan));
        }
        is_dry() ? run_dry(call) : run_on_device(call);
    }
};

// A list's operator allocates on CUDA what a loop over the list does.
inline void loop_over_list(const c10::OperatorHandle &op, Stack *stack) {
    op.callBoxedForDispatchKey(c10::DispatchKey::CompositeExplicitAutograd, *stack);
}

// Registrations last for good. Its functions need the GIL.
class Registry final : c10::WarningHandler {
    using Key = c10::DispatchKey;
    std::unordered_set<c10::OperatorName> adopted;

    struct Arrivals final : c10::OpRegistrationListener {
        static inline std::atomic<bool> are_new;
        void onOperatorRegistered(const c10::OperatorHandle &) override { are_new = true; }
        void onOperatorDeregistered(const c10::OperatorHandle &) override {}
    };

    void process(const c10::Warning &) override {} // that a kernel is overridden

    void add(const c10::OperatorName &name, Key key, c10::KernelFunction kernel) {
        c10::WarningUtils::WarningHandlerGuard quiet(this);
        new auto(c10::Dispatcher::singleton().registerImpl(name, key, std::move(kernel), {}, {},
                                                           "registered by headrace.torch"));
    }

    template <c10::BoxedKernel::BoxedKernelFunction *FUNCTION>
    void add(const c10::OperatorName &name, Key key = dense_key()) {
        add(name, key, c10::KernelFunction::makeFromBoxedFunction<FUNCTION>());
        adopted.insert(name);
    }

    template <typename Functor, typename Argument>
    void add(const c10::OperatorName &name, Key key, const Argument &argument) {
        add(name, key,
            c10::KernelFunction::makeFromBoxedFunctor(std::make_unique<Functor>(argument)));
    }

    void adopt(const c10::OperatorHandle &op) {
        const c10::OperatorName &name = op.operator_name();
        Operator about(op);
        if (about.is_collective() || (!is_dry() && !about.is_aten())) return;
        // These have one kernel for all devices, which then calls the device's own code directly.
        bool is_generic =
            about.is_one_of({"convolution", "convolution_backward"}) && name.overload_name.empty();
        is_generic |= is_dry() && about.is_one_of({"ldexp", "ldexp_"});
        bool is_on_cpu = op.hasKernelForDispatchKey(Key::CPU);
        if (!is_generic && !op.hasKernelForDispatchKey(is_dry() ? Key::CUDA : Key::CPU) &&
            !(is_on_cpu && !op.hasKernelForDispatchKey(Key::CompositeImplicitAutograd)) &&
            !(is_dry() && about.is_aten() && !op.hasComputedKernelForDispatchKey(Key::CUDA)))
            return;
        if (!adopted.insert(name).second) return;
        if (about.name().starts_with("_foreach") &&
            op.hasKernelForDispatchKey(Key::CompositeExplicitAutograd))
            add<loop_over_list>(name);
        else
            add<Kernel>(name, dense_key(), op);
        if (is_dry() && is_on_cpu && about.is_aten() && !Facts(op).is_view)
            add<HostKernel>(name, Key::CPU, op);
    }

  public:
    void install() {
        c10::SetAllocator(device_type, &memory, UINT8_MAX);
        c10::impl::device_guard_impl_registry[size_t(device_type)] = new Guard;
        new auto(
            c10::Dispatcher::singleton().addRegistrationListener(std::make_unique<Arrivals>()));
        add<empty>({"aten::empty", "memory_format"});
        add<empty>({"aten::empty_strided", ""});
        add<resize>({"aten::resize_", ""});
        add<set_storage>({"aten::set_", "source_Storage_storage_offset"});
        add<unset_storage>({"aten::set_", ""});
        add<copy>({"aten::copy_", ""});
        add<record_stream>({"aten::record_stream", ""});
        is_dry() ? imitate_cuda() : add_device();
    }

    // Gives kernels to the operators that have none of ours yet.
    void adopt_operators() {
        if (!Arrivals::are_new.exchange(false)) return;
        c10::Dispatcher &dispatcher = c10::Dispatcher::singleton();
        for (const c10::OperatorName &name : dispatcher.getAllOpNames()) {
            if (auto op = dispatcher.findSchema(name)) adopt(*op);
        }
    }

    // Python has registered one of its own.
    void leave(const c10::OperatorName &name) { adopted.insert(name); }

    void add_autocast(const c10::OperatorName &name, Cast cast) {
        add<AutocastKernel>(name, Key::AutocastPrivateUse1, cast);
    }

  private:
    // For other libraries' operators, which may come and go.
    static void run_unadopted(const c10::OperatorHandle &op, c10::DispatchKeySet keys,
                              Stack *stack) {
        TORCH_CHECK_NOT_IMPLEMENTED(op.hasKernelForDispatchKey(Key::CPU), "Could not run ",
                                    op.operator_name(), " on ", device_type,
                                    ", since it has no kernel for the CPU");
        static std::mutex lock;
        static auto &kernels = *new std::unordered_map<c10::OperatorHandle, Kernel>;
        std::unique_lock guard(lock);
        Kernel &kernel = kernels.try_emplace(op, op).first->second;
        guard.unlock();
        kernel(op, keys, stack);
    }

    void add_device() {
        at::RegisterPrivateUse1HooksInterface(new DeviceHooks);
        at::native::_fused_sdp_choice_stub.set_privateuse1_dispatch_ptr(choose_attention);
        for (Key key : {Key::PrivateUse1, Key::AutogradPrivateUse1})
            add<can_share_object>({"aten::_has_compatible_shallow_copy_type", ""}, key);
        auto add_fallback = [](Key key, c10::KernelFunction kernel) {
            new auto(c10::Dispatcher::singleton().registerFallback(key, std::move(kernel), ""));
        };
        add_fallback(Key::PrivateUse1, c10::KernelFunction::makeFromBoxedFunction<run_unadopted>());
        add_fallback(Key::AutocastPrivateUse1, c10::KernelFunction::makeFallthrough());
    }

    void imitate_cuda() {
        // PyTorch has made its hooks by now, and keeps the pointer. They have no state.
        static_assert(sizeof(CudaHooks) == sizeof(at::CUDAHooksInterface));
        new (const_cast<at::CUDAHooksInterface *>(&at::detail::getCUDAHooks())) CudaHooks;
        at::native::_fused_sdp_choice_stub.set_cuda_dispatch_ptr(choose_attention);
#ifdef HAS_DISTRIBUTED
        // DistributedDataParallel would time its first steps with the driver's events.
        struct NoTimer final : c10d::Timer {
            std::optional<int64_t> measureDifference(Event, Event) override { return {}; }
        };
        auto make_timer = [](c10::Device) { return std::make_unique<NoTimer>(); };
        c10d::TimerRegistry()->Register(c10::kCUDA, make_timer, c10::REGISTRY_PREFERRED);
#endif
        c10::SetCPUAllocator(new HostMemory, UINT8_MAX);
        c10::OperatorName name{"aten::copy_", ""};
        add<HostKernel>(name, Key::CPU, *c10::Dispatcher::singleton().findSchema(name));
    }
};

} // namespace headrace
