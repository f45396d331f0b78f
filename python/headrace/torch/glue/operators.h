// What the recorder has to know about an operator, beyond the letter of its schema.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

#include <algorithm>
#include <optional>
#include <string_view>

namespace headrace {

class Operator {
    c10::OperatorHandle op;
    const c10::FunctionSchema &schema;

  public:
    explicit Operator(const c10::OperatorHandle &op) : op(op), schema(op.schema()) {}

    std::string_view space() const {
        return std::string_view(schema.name()).substr(0, schema.name().find(':'));
    }
    std::string_view name() const {
        return std::string_view(schema.name()).substr(space().size() + 2);
    }

    const c10::IValue *find(c10::ArrayRef<c10::IValue> arguments, std::string_view name) const {
        std::optional<int> index = schema.argumentIndexWithName(name);
        return index ? &arguments[*index] : nullptr;
    }

    bool is_one_of(std::initializer_list<std::string_view> names) const {
        return is_aten() && std::find(names.begin(), names.end(), name()) != names.end();
    }

    bool is_aten() const { return space() == "aten"; }
    bool is_collective() const { return space().find("c10d") != std::string_view::npos; }

    // Whether its effects are just those of its schema.
    bool is_pytorchs() const {
        std::string_view of = space();
        return is_aten() || of == "prims" || of == "inductor" || of == "mkl" || of == "mkldnn";
    }

    // Whether it is only a way to call others, which are then recorded in its place.
    bool is_composite(c10::DispatchKey backend) const {
        using Key = c10::DispatchKey;
        return op.hasKernelForDispatchKey(Key::CompositeImplicitAutograd) &&
               !op.hasKernelForDispatchKey(backend) &&
               !op.hasKernelForDispatchKey(Key::CompositeExplicitAutograd);
    }

    // Of a composite: whether it chooses its calls by values that it reads from a tensor's memory.
    bool reads_directly() const {
        const std::string &overload = schema.overload_name();
        return !is_pytorchs() ||
               is_one_of({"_pad_packed_sequence", "_pack_padded_sequence_backward", "quantile",
                          "nanquantile"}) ||
               (is_one_of({"lstm", "gru", "rnn_tanh", "rnn_relu"}) && overload == "data") ||
               (is_one_of({"ctc_loss"}) && overload == "Tensor") ||
               overload == "tensor_indices_or_sections";
    }

    bool only_allocates() const {
        return is_one_of({"empty", "empty_strided", "empty_like", "empty_permuted", "new_empty",
                          "new_empty_strided"});
    }
    bool only_changes_layout() const { return op.hasTag(at::Tag::inplace_view); }
    bool names_offset() const { return is_aten() && name().starts_with("as_strided"); }

    bool writes(size_t index, c10::ArrayRef<c10::IValue> arguments) const {
        const c10::Argument &argument = schema.arguments()[index];
        if (argument.alias_info() && argument.alias_info()->isWrite()) return true;
        // The batch norms update their statistics, and most do not say so.
        if (!argument.name().starts_with("running_") || name().ends_with("backward")) return false;
        const c10::IValue *training = find(arguments, "training");
        return training ? training->toBool() : !name().ends_with("no_training");
    }

    // Whether what the argument holds can make a difference. To a view it does not, as yet.
    bool reads(size_t index, c10::ArrayRef<c10::IValue> arguments) const {
        const c10::Argument &argument = schema.arguments()[index];
        if (!writes(index, arguments)) return !argument.alias_info() || is_one_of({"lift_fresh"});
        return !argument.is_out() && !is_one_of({"fill_", "zero_", "copy_"}) &&
               !op.hasTag(at::Tag::nondeterministic_seeded) && !only_changes_layout();
    }

    bool draws(c10::ArrayRef<c10::IValue> arguments) const {
        const c10::IValue *dropout = find(arguments, "dropout_p");
        return op.hasTag(at::Tag::nondeterministic_seeded) &&
               !(dropout && dropout->toDouble() == 0);
    }

    bool has_shape_from_values(c10::ArrayRef<c10::IValue> arguments) const {
        if (!is_one_of({"index"})) {
            return op.hasTag(at::Tag::dynamic_output_shape) || is_one_of({"_pack_padded_sequence"});
        }
        auto indices = arguments[1].toListRef();
        return std::any_of(indices.begin(), indices.end(), [](const c10::IValue &index) {
            return index.isTensor() && index.toTensor().defined() &&
                   (index.toTensor().dtype() == at::kBool || index.toTensor().dtype() == at::kByte);
        });
    }

    // Whether it has done with each element by the time that it writes that of its result.
    bool can_work_in_place(c10::ArrayRef<c10::IValue> arguments) const {
        if (is_one_of({"_softmax", "_log_softmax", "_softmax_backward_data",
                       "_log_softmax_backward_data"})) {
            const at::Tensor &input = arguments[0].toTensor();
            int64_t axis = find(arguments, "dim")->toInt();
            return input.is_cpu() && (axis == -1 || axis == input.dim() - 1);
        }
        return is_one_of({"add",           "sub",           "mul",           "div",
                          "neg",           "exp",           "sqrt",          "rsqrt",
                          "pow",           "where",         "relu",          "gelu",
                          "silu",          "tanh",          "sigmoid",       "threshold_backward",
                          "gelu_backward", "silu_backward", "tanh_backward", "sigmoid_backward"});
    }

    bool is_cheap() const {
        return is_one_of({"gelu", "silu", "mul", "native_layer_norm"}) && !schema.is_mutable();
    }

    // The overload that takes its results as arguments, if both are generated from one kernel.
    std::optional<c10::OperatorHandle> out_form(c10::DispatchKey backend) const {
        if (!op.hasKernelForDispatchKey(c10::DispatchKey::CompositeExplicitAutogradNonFunctional))
            return {};
        const std::vector<c10::Argument> &inputs = schema.arguments();
        auto is_same = [](const c10::Argument &a, const c10::Argument &b) {
            return a.name() == b.name() && *a.type() == *b.type();
        };
        for (const std::string &overload :
             {schema.overload_name() + "_out", std::string("out"), std::string("grad_input"),
              std::string("IntList_out")}) {
            auto other = c10::Dispatcher::singleton().findSchema({schema.name(), overload});
            if (!other || !other->hasKernelForDispatchKey(backend)) continue;
            const std::vector<c10::Argument> &all = other->schema().arguments();
            if (all.size() == inputs.size() + schema.returns().size() &&
                all[inputs.size()].is_out() &&
                std::equal(inputs.begin(), inputs.end(), all.begin(), is_same))
                return other;
        }
        return {};
    }
};

} // namespace headrace
