// The dry run's kernel, for every operator of CUDA's. It allocates what the real one would.
#pragma once

#include "values.h"

#include <torch/csrc/autograd/graph_task.h>

namespace headrace {

// Lets Python's rule for the operator fill in a plan. `infer` gives the usual results.
inline void (*apply_rule)(const Call &call, const Stack &arguments, Plan &plan);

// Tells Python that a shape has come from assumed values.
inline void (*note_shape)(const Facts &facts);

// cuBLAS keeps a workspace for each handle and stream. Each thread has a handle, and on CUDA the
// backward pass has a thread of its own.
class Workspaces {
    using Key = std::tuple<pthread_t, hr_stream *, size_t>;
    std::mutex lock;
    std::map<Key, c10::DataPtr> held; // guarded by `lock`

  public:
    // One for each library, in the order of its size among `sizes`; 0 is none.
    void take(const std::vector<size_t> &sizes) {
        bool is_backward = torch::autograd::get_current_graph_task_id() != -1;
        for (size_t i = 0; i < sizes.size(); i++) {
            Key key{is_backward ? pthread_t() : pthread_self(), current_stream(), i};
            if (std::lock_guard guard(lock); !sizes[i] || held.contains(key)) continue;
            c10::DataPtr made = memory.allocate(sizes[i]); // takes the GIL, so not under the lock
            std::lock_guard guard(lock);
            held.emplace(key, std::move(made));
        }
    }

    void clear() {
        std::lock_guard guard(lock);
        held.clear();
    }
};

inline Workspaces &workspaces = *new Workspaces;

inline void take_scratch(const Plan &plan) {
    c10::SmallVector<c10::DataPtr, 4> held;
    for (size_t size : plan.scratch) held.push_back(memory.allocate(size));
    workspaces.take(plan.workspaces);
}

inline void run_without_values(Call &call, const Plan &plan) {
    Stack results = call.allocate(plan);
    take_scratch(plan);
    follow_values(call, plan, results);
    call.finish(std::move(results));
}

// For an operator that returns a number, or whose results are shaped by values.
inline void run_on_assumptions(Call &call) {
    const Facts &facts = call.facts;
    Inputs inputs(call);
    if (facts.op.hasTag(at::Tag::data_dependent_output)) {
        bool is_lone = facts.name() == "_local_scalar_dense";
        bool is_exact = inputs.are_informed && !is_lone;
        std::optional<Stack> made = is_exact ? compute(call, kept) : compute(call, sample_of);
        TORCH_CHECK(made, facts.name(), " needs values, which a dry run does not have");
        if (inputs.is_assumed || (!is_exact && !is_lone))
            note_read(is_lone ? sample_of(call.arguments()[0].toTensor())
                              : at::full({}, made->front().toScalar(), at::kBool));
        return call.finish(std::move(*made));
    }
    std::optional<Stack> made =
        inputs.are_informed && !facts.has_outs ? compute(call, kept) : std::nullopt;
    if (made) {
        if (inputs.is_assumed) note_shape(facts);
        for (IValue &each : *made) {
            each = map_tensors(each, device_type, upload);
            for_each_tensor(each, [&](auto &t) { contents_of(t).is_assumed |= inputs.is_assumed; });
        }
        return call.finish(std::move(*made));
    }
    Stack arguments;
    for (const IValue &each : call.arguments()) {
        arguments.push_back(map_tensors(each, c10::kMeta, [&](const at::Tensor &tensor) {
            bool is_mask = tensor.dtype() == at::kBool || tensor.dtype() == at::kByte;
            if (!is_informed(tensor) || !(is_mask || !is_ours(tensor))) return meta_twin(tensor);
            if (is_ours(tensor) && contents_of(tensor).is_assumed) note_shape(facts);
            return kept(tensor);
        }));
    }
    Plan plan{.needs_values = true};
    apply_rule(call, arguments, plan);
    run_without_values(call, plan);
}

inline void run_dry(Call &call) {
    auto plan = call.checked_plan([&](Plan &made) {
        if (!made.needs_values) apply_rule(call, call.meta_arguments(), made);
    });
    plan->needs_values ? run_on_assumptions(call) : run_without_values(call, *plan);
}

// A copy between the host and a GPU goes through a temporary on the GPU, unless it is one memcpy.
inline void copy_dry(const at::Tensor &target, const at::Tensor &source) {
    if (is_ours(target) != is_ours(source)) {
        const at::Tensor &ours = is_ours(target) ? target : source;
        bool is_alike = target.is_non_overlapping_and_dense() &&
                        (target.strides() == source.strides() ||
                         (target.is_contiguous() && source.is_contiguous()));
        OnDevice on(ours.device().index());
        if (!is_alike && !ours.is_contiguous()) (void)memory.allocate(ours.nbytes());
    }
    follow_copy(target, source);
}

} // namespace headrace
