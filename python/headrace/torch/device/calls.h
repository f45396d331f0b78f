// An operator's call, and the shapes of its results, which are needed before it has run.
#pragma once

#include "../glue/operators.h"
#include "generator.h"

#include <ATen/core/LegacyTypeDispatch.h>
#include <ATen/core/stack.h>

namespace headrace {

using c10::IValue;
using torch::jit::Stack;
using Values = c10::ArrayRef<IValue>;

// Visits a tensor, or those of a list.
template <typename Visit> void for_each_tensor(const IValue &value, Visit &&visit) {
    auto visit_leaf = [&](const IValue &leaf) {
        if (leaf.isTensor() && leaf.toTensor().defined()) visit(leaf.toTensor());
    };
    if (!value.isList()) return visit_leaf(value);
    for (const IValue &each : value.toListRef()) visit_leaf(each);
}

// The value with each tensor replaced, and a device by `type`.
template <typename Replace>
IValue map_tensors(const IValue &value, c10::DeviceType type, Replace &&replace) {
    if (value.isTensor()) return value.toTensor().defined() ? replace(value.toTensor()) : value;
    if (value.isDevice()) return c10::Device(type);
    if (!value.isList() || !(value.isTensorList() || value.isOptionalTensorList())) return value;
    c10::impl::GenericList list(value.toList().elementType());
    for (const IValue &each : value.toListRef()) list.push_back(map_tensors(each, type, replace));
    return list;
}

inline bool is_number(const at::Tensor &tensor) {
    return tensor.unsafeGetTensorImpl()->is_wrapped_number();
}

// A storage of the CPU that does not own its memory.
inline c10::Storage borrow(void *data, size_t size) {
    return {c10::Storage::use_byte_size_t(), size, c10::DataPtr(data, c10::kCPU)};
}

inline at::Tensor meta_twin(const at::Tensor &tensor) {
    if (is_number(tensor)) return tensor;
    return Layout(tensor).over(c10::Storage(c10::Storage::use_byte_size_t(),
                                            tensor.storage().nbytes(),
                                            c10::GetAllocator(c10::kMeta), /*resizable=*/true));
}

// All that follows from the shapes, strides and dtypes of a call's arguments.
struct Plan {
    bool needs_values = false; // to know the results, which are then not here

    // Whatever the operator returns that is no argument, with tensors on the Meta device.
    Stack results;
    // The new layouts of the tensors that it resizes, by their places among the arguments.
    std::vector<std::pair<size_t, Layout>> resized;

    // On the device, the Job that each stream repeats.
    mutable std::map<int, c10::intrusive_ptr<c10::intrusive_ptr_target>> jobs;

    // In a dry run, what CUDA's kernel takes besides. See _dry/effects.py.
    std::vector<size_t> scratch, workspaces;
    int64_t choices = 0;
};

// What is the same for every call of an operator.
class Facts : public Operator {
    static bool is_written(const c10::Argument &argument) {
        return argument.alias_info() && argument.alias_info()->isWrite();
    }

  public:
    c10::OperatorHandle op;
    size_t argument_count;
    std::vector<int> aliases; // for each result, the argument that it is, or else -1
    std::optional<int> generator;
    std::optional<c10::OperatorHandle> with_outs = out_form(c10::DispatchKey::CPU);
    bool has_outs = false, has_new_results = false;
    bool is_view, is_structured, is_sized_by_floats, has_statistics, may_be_dynamic;

    explicit Facts(const c10::OperatorHandle &op)
        : Operator(op), op(op), argument_count(op.schema().arguments().size()) {
        const auto &arguments = op.schema().arguments(), &returns = op.schema().returns();
        for (const c10::Argument &result : returns) {
            auto is_it = [&](const c10::Argument &each) {
                return is_written(each) && is_written(result) &&
                       *each.alias_info() == *result.alias_info();
            };
            auto found = std::find_if(arguments.begin(), arguments.end(), is_it);
            aliases.push_back(found == arguments.end() ? -1 : found - arguments.begin());
            has_new_results |= aliases.back() < 0;
        }
        for (size_t i = 0; i < argument_count; i++) {
            has_outs |= arguments[i].is_out();
            if (arguments[i].type()->str().starts_with("Generator")) generator = i;
        }
        is_view = (!returns.empty() && returns[0].alias_info() && !is_written(returns[0])) ||
                  is_one_of({"is_set_to", "set_"});
        is_structured =
            op.hasKernelForDispatchKey(c10::DispatchKey::CompositeExplicitAutogradNonFunctional) &&
            !is_one_of({"index"}); // its meta function looks at masks
        is_sized_by_floats = is_one_of({"arange", "range"});
        has_statistics = op.schema().argumentIndexWithName("running_mean").has_value();
        may_be_dynamic = op.hasTag(at::Tag::dynamic_output_shape) ||
                         op.hasTag(at::Tag::data_dependent_output) ||
                         is_one_of({"index", "_pack_padded_sequence"});
    }

    bool writes(size_t index, Values arguments) const {
        if (!has_statistics) return is_written(op.schema().arguments()[index]);
        return Operator::writes(index, arguments);
    }

    bool needs_values(Values arguments) const {
        return may_be_dynamic &&
               (op.hasTag(at::Tag::data_dependent_output) || has_shape_from_values(arguments));
    }

    // As on CUDA, where these may be on the host though they have dimensions.
    bool takes_host_tensor(size_t index) const {
        const std::string &argument = op.schema().arguments()[index].name();
        return !is_aten() || argument == "lengths" || argument.starts_with("philox_") ||
               (argument == "indices" && is_one_of({"index", "_index_put_impl_"}));
    }
};

// One call, whose arguments end a stack. Its device is the current one while it lasts.
class Call {
    Stack &stack;
    OnDevice on_device;

    c10::DeviceIndex find_device() const {
        c10::DeviceIndex index = -1;
        for (const IValue &value : arguments()) {
            if (value.isDevice()) return value.toDevice().index();
            for_each_tensor(value, [&](const at::Tensor &tensor) {
                if (index < 0 && is_ours(tensor)) index = tensor.device().index();
            });
            if (index >= 0) break;
        }
        return index;
    }

    static void describe(const IValue &value, bool keeps_floats, std::vector<int64_t> &words) {
        if (value.isTensor() && value.toTensor().defined()) {
            const at::Tensor &tensor = value.toTensor();
            c10::Device device = tensor.device();
            words.push_back(tensor.dim() << 32 | int(tensor.scalar_type()) << 24 |
                            int(device.type()) << 16 | uint8_t(device.index()) << 8 |
                            is_number(tensor) << 3 | tensor.is_conj() << 2 | tensor.is_neg() << 1);
            words.insert(words.end(), tensor.sizes().begin(), tensor.sizes().end());
            words.insert(words.end(), tensor.strides().begin(), tensor.strides().end());
        } else if (value.isInt() || value.isBool()) {
            words.insert(words.end(), {-1 - value.isBool(), value.toScalar().toLong()});
        } else if (value.isDouble()) {
            words.insert(words.end(),
                         {-3, keeps_floats ? std::bit_cast<int64_t>(value.toDouble()) : 0});
        } else if (value.isList()) {
            words.insert(words.end(), {-4, int64_t(value.toListRef().size())});
            for (const IValue &each : value.toListRef()) describe(each, keeps_floats, words);
        } else if (value.isString()) {
            words.insert(words.end(), {-5, int64_t(value.toStringRef().size())});
            words.insert(words.end(), value.toStringRef().begin(), value.toStringRef().end());
        } else {
            words.push_back(value.isComplexDouble() ? -6 : -7);
        }
    }

    void check_devices(Plan &plan) const {
        c10::Device device(device_type, current_index);
        for (size_t i = 0; i < facts.argument_count; i++) {
            for_each_tensor(arguments()[i], [&](const at::Tensor &tensor) {
                if (tensor.device() == device) return;
                TORCH_CHECK(tensor.is_cpu() && !facts.writes(i, arguments()) &&
                                (!tensor.dim() || facts.takes_host_tensor(i)),
                            "Expected all tensors to be on the same device, but ", facts.name(),
                            " got ", device, " and ", tensor.device());
            });
        }
    }

  public:
    const Facts &facts;

    Call(const Facts &facts, Stack &stack) : stack(stack), on_device(-1), facts(facts) {
        current_index = resolve(find_device());
    }

    Values arguments() const { return torch::jit::last(stack, facts.argument_count); }

    Stack meta_arguments() const {
        Stack twins;
        for (const IValue &each : arguments())
            twins.push_back(each.isGenerator() ? IValue()
                                               : map_tensors(each, c10::kMeta, meta_twin));
        return twins;
    }

    // Fills in the results and what is resized, or throws. Most Meta kernels are written in Python,
    // and take a hundred times as long as a structured operator's own meta function.
    void infer(Plan &plan) const {
        at::AutoDispatchBelowADInplaceOrView below;
        if (facts.is_structured) {
            Stack returned(arguments().begin(), arguments().end());
            bool was_inferring = std::exchange(is_inferring, true);
            auto restore = c10::make_scope_exit([&] { is_inferring = was_inferring; });
            facts.op.callBoxedForDispatchKey(
                c10::DispatchKey::CompositeExplicitAutogradNonFunctional, returned);
            return take_results(plan, returned);
        }
        if (!facts.has_new_results && !facts.has_outs) return;
        Stack twins = meta_arguments(), returned = twins;
        facts.op.redispatchBoxed(c10::DispatchKeySet(c10::DispatchKey::Meta), &returned);
        take_results(plan, returned);
        for (size_t i = 0; i < twins.size(); i++) {
            if (twins[i].isTensor() && twins[i].toTensor().defined() &&
                twins[i].toTensor().sizes() != arguments()[i].toTensor().sizes())
                plan.resized.emplace_back(i, Layout(twins[i].toTensor()));
        }
    }

    void take_results(Plan &plan, const Stack &returned) const {
        for (size_t i = 0; i < returned.size(); i++) {
            if (facts.aliases[i] < 0)
                plan.results.push_back(map_tensors(returned[i], c10::kMeta, meta_twin));
        }
    }

    // `make(plan)` fills one in, unless this thread has met the like of these arguments before.
    template <typename Make> std::shared_ptr<const Plan> plan(Make &&make) const {
        using Words = std::vector<int64_t>;
        struct Hash {
            size_t operator()(const Words &words) const {
                uint64_t hash = 0;
                for (int64_t word : words) hash = (std::rotl(hash, 5) ^ word) * 0x9e3779b97f4a7c15;
                return hash;
            }
        };
        constexpr size_t MOST_PLANS = 1 << 14;
        static thread_local std::unordered_map<Words, std::shared_ptr<const Plan>, Hash> plans;
        static thread_local Words words;

        words.assign({intptr_t(&facts), int64_t(c10::get_default_dtype_as_scalartype())});
        for (size_t i = 0; i < facts.argument_count; i++) {
            // A Scalar is a value, such as a learning rate. A float may be a scale.
            bool is_scalar =
                facts.op.schema().arguments()[i].type()->kind() == c10::TypeKind::NumberType;
            describe(arguments()[i], !is_scalar || facts.is_sized_by_floats, words);
        }
        if (auto found = plans.find(words); found != plans.end()) return found->second;

        Words key = words; // making a plan calls other operators
        auto made = std::make_shared<Plan>();
        made->needs_values = facts.needs_values(arguments());
        make(*made);
        if (plans.size() == MOST_PLANS) plans.clear();
        return plans[std::move(key)] = made;
    }

    // The same, for a call on the device.
    template <typename Make> std::shared_ptr<const Plan> checked_plan(Make &&make) const {
        return plan([&](Plan &made) { check_devices(made), make(made); });
    }

    // Resizes the arguments, and gives the new results.
    Stack allocate(const Plan &plan) const {
        for (const auto &[index, layout] : plan.resized)
            reshape(arguments()[index].toTensor(), layout.sizes, layout.strides);
        Stack results;
        for (const IValue &each : plan.results) {
            results.push_back(map_tensors(each, device_type, [](const at::Tensor &like) {
                return allocate_like(Layout(like));
            }));
        }
        return results;
    }

    // Replaces the arguments on the stack by what the operator returns.
    void finish(Stack &&results) {
        c10::SmallVector<IValue, 4> returned;
        auto next = results.begin();
        for (int alias : facts.aliases)
            returned.push_back(alias < 0 ? std::move(*next++) : IValue(arguments()[alias]));
        torch::jit::drop(stack, facts.argument_count);
        for (IValue &each : returned) stack.push_back(std::move(each));
    }
};

} // namespace headrace
