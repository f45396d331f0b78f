// What a replay runs: PyTorch's operators, and the kernels that Inductor generated.
#pragma once

#include "steering.h"

#include <ATen/core/dispatch/Dispatcher.h>
#include <c10/core/AutogradState.h>

#include <utility>

namespace headrace {

// A node has done otherwise than in the recorded run, in a way that Python could act on: it has
// found another value or shape, or has failed.
struct Divergence {
    std::string node;
};

// What the nodes of one replay share.
struct Replay {
    std::vector<at::Tensor> tensors;          // those that the guards found
    std::vector<double> numbers;              // likewise, the optimizers' hyperparameters
    std::optional<c10::Stream> stream_within; // nodes, on Headrace's own device
    std::exception_ptr failure;
    bool is_committed = false; // it has made a change that cannot be undone
};

struct Node {
    struct Use {
        Slot *slot;
        bool writes;
    };

    std::string name;
    std::vector<Use> uses; // one for each slot
    std::vector<Target> targets;
    size_t workspace_size = 0;
    std::vector<std::pair<Slot *, Slot *>> in_place; // a result, and an input that it may replace

    bool is_ordered = false;  // it draws random numbers, or has effects that we do not know
    bool is_cheap = false;    // it only makes new tensors, in about one pass over its inputs
    bool is_check = false;    // it may throw Divergence
    bool is_backward = false; // autograd ran it
    bool is_update = false;   // an optimizer did

    bool calls_operators = true;
    // Operators depend on these. For example, oneDNN's LSTM fills its reserve only in grad mode.
    c10::impl::LocalDispatchKeySet keys = c10::impl::tls_local_dispatch_key_set();
    c10::AutogradState autograd = c10::AutogradState::get_tls_state();

    // The program sets these.
    Replay *replay = nullptr;
    std::vector<Slot *> parameters; // the slots that the graph gives it addresses for
    bool commits = false;
    std::vector<size_t> last_to_use; // which of the replay's tensors to let go of afterwards

    virtual ~Node() = default;
    // Leaves no tensor alive that it allocated, even if it throws.
    virtual void run() = 0;

    void use(Slot *slot, bool writes) {
        for (Use &each : uses) {
            if (each.slot == slot) return void(each.writes |= writes);
        }
        uses.push_back({slot, writes});
    }
};

// Visits a value, or each element of a list.
template <typename Visit> void for_each_leaf(const c10::IValue &value, Visit &&visit) {
    if (!value.isList()) return visit(value);
    for (const c10::IValue &each : value.toListRef()) visit(each);
}

struct OperatorNode final : Node {
    // One leaf of what the operator returns.
    struct Result {
        c10::IValue expected; // a tensor over `slot`, or a value to check, or else None
        Slot *slot = nullptr;
    };

    c10::OperatorHandle op;
    torch::jit::Stack arguments, stack;
    std::vector<Result> results; // none if they are all among the arguments

    explicit OperatorNode(c10::OperatorHandle op) : op(op) { name = toString(op.operator_name()); }

    void run() override {
        struct Clear {
            torch::jit::Stack &stack;
            ~Clear() { stack.clear(); }
        } clear{stack};
        stack.assign(arguments.begin(), arguments.end());
        unshare_lists(stack);
        op.callBoxed(stack);
        if (!results.empty()) place_results();
    }

  private:
    void place_results() {
        c10::SmallVector<std::pair<const at::Tensor *, at::Tensor>, 2> misplaced;
        size_t count = 0;
        for (const c10::IValue &returned : stack) {
            for_each_leaf(returned, [&](const c10::IValue &got) {
                if (count == results.size()) throw Divergence{name};
                const Result &result = results[count++];
                if (!result.slot) {
                    if (!result.expected.isNone() && result.expected != got) throw Divergence{name};
                    return;
                }
                const at::Tensor &place = result.expected.toTensor(), &made = got.toTensor();
                if (!made.sizes().equals(place.sizes())) throw Divergence{name};
                if (made.const_data_ptr() == place.const_data_ptr() &&
                    made.strides().equals(place.strides()))
                    return;
                misplaced.emplace_back(&place, made);
            });
        }
        if (count != results.size()) throw Divergence{name};
        // One may lie in the place of another, so all leave before any is written.
        for (auto &[place, made] : misplaced) {
            auto holds_it = [&](Target target) {
                return target.slot->base == made.storage().data();
            };
            if (std::any_of(targets.begin(), targets.end(), holds_it)) made = made.clone();
        }
        for (auto &[place, made] : misplaced) copy(*place, made);
    }

    // `copy_` refuses a target whose elements share memory, as those of an expanded result do.
    static void copy(at::Tensor target, at::Tensor source) {
        for (int64_t axis = 0; axis < target.dim(); axis++) {
            if (target.stride(axis) != 0 || target.size(axis) < 2) continue;
            target = target.narrow(axis, 0, 1);
            source = source.narrow(axis, 0, 1);
        }
        target.copy_(source);
    }
};

// Its parameters are all pointers and 64-bit integers. The caller removes a call's arguments, so
// it is given as many as the next of a few arities.
struct KernelNode final : Node {
    struct Argument {
        Slot *slot;    // NULL for an integer
        int64_t value; // that, or an offset in the slot
    };
    static constexpr size_t MOST_ARGUMENTS = 1024;

    void *function;
    std::vector<Argument> arguments;

    void run() override {
        size_t count = arguments.size();
        if (count <= 6) return call(std::make_index_sequence<6>());
        if (count <= 16) return call(std::make_index_sequence<16>());
        if (count <= 128) return call(std::make_index_sequence<128>());
        call(std::make_index_sequence<MOST_ARGUMENTS>());
    }

  private:
    template <size_t> using Word = intptr_t;

    template <size_t... INDEX> void call(std::index_sequence<INDEX...>) {
        intptr_t words[sizeof...(INDEX)] = {}, *next = words;
        for (auto [slot, value] : arguments) *next++ = value + (slot ? intptr_t(slot->base) : 0);
        reinterpret_cast<void (*)(Word<INDEX>...)>(function)(words[INDEX]...);
    }
};

} // namespace headrace
