// What a dry run knows of values. It computes none of a model's, but a script steers by masks,
// token ids, labels and counters. So small tensors are kept on the host and really computed, unless
// they are weights, or floats that follow from guesses. Any other has one guess for all its
// elements.
#pragma once

#include "host.h"
#include "jobs.h"

#include <ATen/ops/arange.h>
#include <ATen/ops/full.h>

namespace headrace {

constexpr size_t MOST_KEPT_INTEGERS = 1 << 20, MOST_KEPT_FLOATS = 1 << 16;

// Tells Python that the script has read an assumed value. It is set with the device.
inline void (*note_read)(const at::Tensor &value);

// Those of a tensor that is empty, or that borrows its memory, are not kept.
inline Contents &contents_of(const at::Tensor &tensor) {
    static thread_local Contents none;
    Block *block = Memory::block_of(tensor.storage().data_ptr());
    return block ? block->contents : none = {.is_assumed = tensor.numel() > 0};
}

inline bool is_whole(const at::Tensor &tensor) {
    return tensor.nbytes() == tensor.storage().nbytes() && tensor.is_non_overlapping_and_dense();
}

inline bool is_integral(const at::Tensor &tensor) {
    return c10::isIntegralType(tensor.scalar_type(), /*includeBool=*/true);
}

inline bool can_keep(const at::Tensor &tensor) {
    if (tensor.requires_grad() && tensor.numel() > 1) return false;
    if (!is_ours(tensor)) return !is_hollow(tensor);
    size_t most = is_integral(tensor) ? MOST_KEPT_INTEGERS : MOST_KEPT_FLOATS;
    return tensor.storage().nbytes() <= most * tensor.itemsize();
}

// Nothing is true, so that no check for an end or an error fires, and linear algebra's statuses,
// which are int32, are 0. Other numbers are 1, to divide by.
inline double usual_guess(const at::Tensor &tensor) {
    return tensor.dtype() != at::kBool && tensor.dtype() != at::kInt;
}

inline void forget(const at::Tensor &tensor) {
    contents_of(tensor) = {.guess = usual_guess(tensor), .is_assumed = true};
}

// A tensor of the CPU over the kept bytes, which start out as the guess.
inline at::Tensor kept(const at::Tensor &tensor) {
    if (!is_ours(tensor)) return tensor;
    Contents &contents = contents_of(tensor);
    if (contents.bytes) return Layout(tensor).over(contents.bytes);
    int64_t count = (tensor.storage().nbytes() + tensor.itemsize() - 1) / tensor.itemsize();
    c10::Storage bytes = at::full({count}, contents.guess, tensor.scalar_type()).storage();
    return Layout(tensor).over(contents_of(tensor).bytes = bytes);
}

// Whether there is more to its values than a guess.
inline bool is_informed(const at::Tensor &tensor) {
    if (!is_ours(tensor)) return !is_hollow(tensor);
    const Contents &contents = contents_of(tensor);
    return can_keep(tensor) && (contents.bytes || !contents.is_assumed);
}

// A tensor of the CPU with the same number of axes, and one element that stands for all.
inline at::Tensor sample_of(const at::Tensor &tensor) {
    if (!is_ours(tensor) && !tensor.dim()) return tensor;
    c10::DimVector ones(tensor.dim(), 1);
    if (is_ours(tensor) && contents_of(tensor).bytes && tensor.numel())
        return kept(tensor).as_strided(ones, ones);
    return at::full(ones, is_ours(tensor) ? contents_of(tensor).guess : 1, tensor.scalar_type());
}

// What the CPU's kernel returns for stand-ins of the arguments, unless it fails.
template <typename Replace> std::optional<Stack> compute(const Call &call, Replace &&stand_in) {
    c10::InferenceMode no_autograd;
    Stack stack;
    for (const IValue &each : call.arguments())
        stack.push_back(map_tensors(each, c10::kCPU, stand_in));
    if (call.facts.generator) Generator::lend(stack[*call.facts.generator], nullptr);
    try {
        call.facts.op.callBoxed(stack);
        return stack;
    } catch (const c10::Error &) { // the CPU lacks the kernel, or an assumed value does not suit it
        return {};
    }
}

// Of the tensors that a call reads.
struct Inputs {
    bool can_keep = true, are_informed = true, is_assumed = false, is_uniform = true;
    bool has_news = false; // one of several elements is informed
    bool are_lone = true;  // none has several elements

    explicit Inputs(const Call &call) {
        Values arguments = call.arguments();
        for (size_t i = 0; i < arguments.size(); i++) {
            if (!arguments[i].isTensor() && !arguments[i].isList()) continue;
            if (call.facts.writes(i, arguments) && !call.facts.reads(i, arguments)) continue;
            for_each_tensor(arguments[i], [&](const at::Tensor &tensor) {
                can_keep &= headrace::can_keep(tensor);
                are_informed &= is_informed(tensor);
                is_assumed |= is_ours(tensor) && contents_of(tensor).is_assumed;
                if (tensor.numel() <= 1) return;
                is_uniform &= is_ours(tensor) && !contents_of(tensor).bytes;
                has_news |= is_informed(tensor);
                are_lone = false;
            });
        }
    }
};

// Notes that a tensor's kept bytes have been written.
inline void note_written(const at::Tensor &tensor, bool is_assumed) {
    Contents &contents = contents_of(tensor);
    contents.is_assumed = is_assumed || (contents.is_assumed && !is_whole(tensor));
    if (is_assumed && tensor.is_floating_point() && tensor.numel() == 1 &&
        !std::isfinite(kept(tensor).item<double>()))
        forget(tensor);
}

// Indices that go round all the choices, so that each expert of a mixture gets its share. They
// start away from 0, where a vocabulary has the token that ends a text.
inline void spread(const at::Tensor &indices, int64_t choices) {
    at::Tensor all = at::arange(indices.numel(), at::kLong).add_(choices / 3).remainder_(choices);
    kept(indices).copy_(all.view(indices.sizes()));
}

// Brings the contents of what a call writes up to date.
inline void follow_values(const Call &call, const Plan &plan, const Stack &results) {
    const Facts &facts = call.facts;
    Values arguments = call.arguments();
    c10::SmallVector<at::Tensor, 4> written;
    auto add = [&](const at::Tensor &tensor) { written.push_back(tensor); };
    for (const IValue &each : results) for_each_tensor(each, add);
    for (size_t i = 0; i < arguments.size(); i++) {
        if (facts.writes(i, arguments)) for_each_tensor(arguments[i], add);
    }
    if (written.empty() || facts.is_one_of({"_amp_foreach_non_finite_check_and_unscale_"})) return;
    if (facts.is_one_of({"fill_", "zero_"}) && is_whole(written[0]) &&
        (arguments.size() == 1 || arguments[1].isScalar()) && !can_keep(written[0])) {
        c10::Scalar value = arguments.size() == 1 ? 0 : arguments[1].toScalar();
        contents_of(written[0]) = {.guess = value.isComplex() ? 1 : value.toDouble()};
        return;
    }
    // So that a test for infinities or NaNs passes, however it is put, the guess goes through
    // these.
    bool keeps_guess = written[0].dtype() == at::kBool
                           ? facts.op.hasTag(at::Tag::pointwise) || facts.is_one_of({"all", "any"})
                           : facts.name() == "where" && !written[0].is_complex();
    bool is_small = std::all_of(written.begin(), written.end(), can_keep);
    if (is_small || keeps_guess) {
        c10::InferenceMode no_autograd;
        Inputs inputs(call);
        bool is_assumed = inputs.is_assumed || facts.generator;
        auto is_worth_it = [&](const at::Tensor &tensor) {
            return !is_assumed || is_integral(tensor) || tensor.numel() <= 1;
        };
        is_small &= std::all_of(written.begin(), written.end(), is_worth_it);
        std::optional<Stack> made;
        if (is_small && inputs.can_keep && (inputs.has_news || inputs.are_lone) &&
            (made = compute(call, kept))) {
            Stack places;
            for (const IValue &each : results) places.push_back(map_tensors(each, c10::kCPU, kept));
            if (!places.empty()) place_results(facts, *made, places);
            for (const at::Tensor &each : written) note_written(each, is_assumed);
            return;
        }
        if (keeps_guess && is_whole(written[0]) && !facts.has_outs &&
            (made = compute(call, sample_of))) {
            double guess = made->front().toTensor().item<double>();
            contents_of(written[0]) = {.guess = std::isfinite(guess) ? guess : 1,
                                       .is_assumed = is_assumed || !inputs.is_uniform};
            return;
        }
    }
    for (const at::Tensor &each : written) {
        forget(each);
        if (plan.choices && each.dtype() == at::kLong && can_keep(each)) spread(each, plan.choices);
    }
}

inline void follow_copy(const at::Tensor &target, const at::Tensor &source) {
    c10::InferenceMode no_autograd;
    bool is_assumed = is_ours(source) ? contents_of(source).is_assumed : !can_keep(source);
    bool has_bytes = is_ours(source) ? bool(contents_of(source).bytes) : !is_assumed;
    double guess = is_ours(source) && !has_bytes ? contents_of(source).guess : 1;
    if (!is_ours(target)) {
        at::Tensor bytes = Layout(target).over(target.storage());
        if (has_bytes) bytes.copy_(kept(source));
        if (!has_bytes && !make_hollow(target)) bytes.fill_(guess);
        if (is_assumed || (!has_bytes && is_hollow(target))) note_read(bytes);
    } else if (can_keep(target) && (has_bytes || !is_whole(target))) {
        has_bytes ? kept(target).copy_(kept(source)) : kept(target).fill_(guess);
        note_written(target, is_assumed);
    } else if (is_whole(target) && !has_bytes) {
        contents_of(target) = {.guess = guess, .is_assumed = is_assumed};
    } else {
        forget(target);
    }
}

} // namespace headrace
