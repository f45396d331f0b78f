// Turns the work of one real run into nodes. dispatch.h brings it the operators, and Python brings
// it Inductor's kernels and the optimizers' updates.
#pragma once

#include "operators.h"
#include "products.h"
#include "updates.h"

#include <ATen/Context.h>
#include <ATen/ops/empty.h>
#include <c10/core/impl/VirtualGuardImpl.h>
#include <torch/csrc/autograd/graph_task.h>

#include <deque>
#include <unordered_set>

namespace headrace {

struct Recording {
    std::deque<Slot> slots;
    std::vector<std::unique_ptr<Node>> nodes;
    std::vector<at::Generator> generators; // that operators were given
    std::vector<at::Tensor> opaque;        // packed weights, which nodes hold as they are
    std::optional<c10::Stream> stream;     // unless it ran on the CPU
    bool draws = false;                    // random numbers
};

// It belongs to one thread. After a refusal it notes nothing, and the run goes on unharmed.
class Recorder final : public Interceptor {
  public:
    Recording recording;
    std::string refusal;
    bool is_paused = false, is_in_operator = false;
    bool has_backward = false;
    const std::string *composite = nullptr; // the name of the outermost one that is running

    bool is_listening() const { return !is_paused && !is_in_operator && refusal.empty(); }

    void refuse(std::string reason) {
        if (refusal.empty()) refusal = std::move(reason);
    }

    template <typename Work> void attempt(Work &&work) {
        try {
            if (refusal.empty()) work();
        } catch (Refusal &refused) {
            refuse(std::move(refused.reason));
        }
    }

    // Nodes hold the others as they are: Python's numbers, and packed weights.
    static bool has_slot(const at::Tensor &tensor) {
        return tensor.defined() && !tensor.is_mkldnn() &&
               !tensor.unsafeGetTensorImpl()->is_wrapped_number();
    }

    enum Origin { UNKNOWN, EXTERNAL, NEW };

    Slot *slot_of(const c10::Storage &storage, Origin origin = UNKNOWN) {
        Slot *&slot = slots[storage.unsafeGetStorageImpl()];
        if (slot) return slot;
        bool is_new = origin == UNKNOWN ? !storage.nbytes() || allocations.contains(storage.data())
                                        : origin == NEW;
        return slot = &recording.slots.emplace_back(storage, !is_new);
    }

    // The same, and notes that the run uses the tensor.
    Slot *slot_for(const at::Tensor &tensor, Origin origin = UNKNOWN) {
        if (!is_plain(tensor))
            throw Refusal{"uses a tensor that is not dense, or not on a CPU or GPU"};
        const c10::Storage &storage = tensor.storage();
        Slot *slot = slot_of(storage, origin);
        Layout layout(tensor);
        slot->is_external ? slot->cover(layout.begin(), layout.end())
                          : slot->cover(0, storage.nbytes());
        if (!tensor.is_cpu()) note_stream(tensor.device());
        return slot;
    }

    // Runs the operator, whose arguments end the stack. Nothing above its kernel is left to run.
    void run_operator(const c10::OperatorHandle &op, torch::jit::Stack &stack) {
        Operator about(op);
        size_t first = stack.size() - op.schema().arguments().size();
        torch::jit::Stack arguments(stack.begin() + first, stack.end());
        unshare_lists(arguments);
        auto node = std::make_unique<OperatorNode>(op);
        is_in_operator = true;
        auto leave = c10::make_scope_exit([&] { is_in_operator = false, log.reset(); });
        attempt([&] { note_inputs(about, arguments); });
        log.emplace();
        try {
            op.callBoxed(stack);
        } catch (...) {
            refuse("catches an error of " + node->name);
            throw;
        }
        attempt([&] {
            note_operator(about, std::move(node), arguments, c10::ArrayRef(stack).slice(first));
        });
    }

    struct KernelArgument {
        at::Tensor tensor; // undefined for an integer
        int64_t value;
        bool writes;
    };

    void add_kernel(std::string name, void *function,
                    const std::vector<KernelArgument> &arguments) {
        if (arguments.size() > KernelNode::MOST_ARGUMENTS)
            throw Refusal{"has a generated kernel with too many arguments"};
        auto node = std::make_unique<KernelNode>();
        node->name = std::move(name);
        node->function = function;
        node->calls_operators = false;
        for (const auto &[tensor, value, writes] : arguments) {
            Slot *slot = tensor.defined() ? slot_for(tensor) : nullptr;
            node->arguments.push_back({slot, slot ? int64_t(Layout(tensor).begin()) : value});
            if (slot) node->use(slot, writes);
        }
        add(std::move(node));
    }

    // The tensor as `node` is to hold it.
    at::Tensor stand_in(Node &node, const at::Tensor &tensor, bool writes,
                        Origin origin = UNKNOWN) {
        if (tensor.defined() && tensor.is_mkldnn()) recording.opaque.push_back(tensor);
        if (!has_slot(tensor)) return tensor;
        Slot *slot = slot_for(tensor, origin);
        node.use(slot, writes);
        at::Tensor made = Layout(tensor).over(slot->stand_in);
        if (tensor.requires_grad() && !made.is_inference()) made.set_requires_grad(true);
        return made;
    }

    void add(std::unique_ptr<Node> node) {
        node->is_backward = torch::autograd::get_current_graph_task_id() != -1;
        has_backward |= node->is_backward;
        bool is_varying = varies(*node);
        for (Node::Use use : node->uses) {
            use.slot->is_written |= use.writes;
            use.slot->is_updated |= use.writes && node->is_update;
            use.slot->varies |= use.writes && is_varying;
        }
        recording.nodes.push_back(std::move(node));
    }

    // NULL if the run has not used the tensor's storage.
    const Slot *find_slot(const at::Tensor &tensor) const {
        auto found = slots.find(tensor.storage().unsafeGetStorageImpl());
        return found == slots.end() ? nullptr : found->second;
    }

    // If no node has written the tensor, the run filled it from Python's values, as torch.tensor
    // does. This adds a node that puts those back. A composite may have used a tensor's instead.
    void keep_constant(const at::Tensor &tensor) {
        if (!has_slot(tensor)) return;
        Slot *slot = slot_for(tensor);
        if (slot->is_external || slot->is_written || !slot->size()) return;
        if (slot->composite)
            throw Refusal{"calls " + *slot->composite + ", which fills a tensor unseen"};
        static auto copy = c10::Dispatcher::singleton().findSchemaOrThrow("aten::copy_", "");
        at::Tensor bytes = at::empty({0}, tensor.options().dtype(at::kByte)).set_(tensor.storage());
        auto node = std::make_unique<OperatorNode>(copy);
        node->arguments = {stand_in(*node, bytes, true), bytes.clone(), false};
        add(std::move(node));
    }

  private:
    std::unordered_map<c10::StorageImpl *, Slot *> slots;
    std::unordered_set<const void *> allocations; // of this run, while they live
    std::optional<AllocationLog> log;             // of the operator that is running

    void *provide(size_t) override { return nullptr; }

    void note(void *pointer, size_t size) override {
        allocations.insert(pointer);
        if (log) log->allocated(pointer, size);
    }

    bool reclaim(void *pointer) override {
        allocations.erase(pointer);
        if (log) log->freed(pointer);
        return false;
    }

    static bool varies(const Node &node) {
        auto has_varying = [](Node::Use use) { return use.slot->varies; };
        return node.is_ordered || node.is_update ||
               std::any_of(node.uses.begin(), node.uses.end(), has_varying);
    }

    void note_stream(c10::Device device) {
        c10::Stream stream = c10::impl::VirtualGuardImpl(device.type()).getStream(device);
        if (recording.stream && recording.stream != stream)
            throw Refusal{"uses several streams or GPUs"};
        recording.stream = stream;
    }

    template <typename Visit> static void for_each_tensor(const c10::IValue &value, Visit &&visit) {
        for_each_leaf(value, [&](const c10::IValue &leaf) {
            if (leaf.isTensor() && has_slot(leaf.toTensor())) visit(leaf.toTensor());
        });
    }

    void note_inputs(const Operator &about, const torch::jit::Stack &arguments) {
        if (about.only_allocates()) return;
        for (size_t i = 0; i < arguments.size(); i++) {
            for_each_tensor(arguments[i], [&](const at::Tensor &tensor) {
                Slot *slot = slot_for(tensor);
                slot->is_anchored |= about.names_offset();
                if (about.reads(i, arguments)) keep_constant(tensor);
            });
        }
    }

    c10::IValue stand_in(Node &node, const c10::IValue &value, bool writes) {
        if (value.isTensor()) return stand_in(node, value.toTensor(), writes);
        if (value.isGenerator()) recording.generators.push_back(value.toGenerator());
        if (value.isObject() || value.isPyObject() || value.isStorage() || value.isGenericDict() ||
            value.isTuple() || value.isCapsule())
            throw Refusal{"gives " + node.name + " an object that cannot be recorded"};
        if (!value.isList()) return value;
        c10::impl::GenericList list(value.toList().elementType());
        for (const c10::IValue &each : value.toListRef())
            list.push_back(stand_in(node, each, writes));
        return list;
    }

    // The arguments are taken after the call, which may have resized those that it wrote.
    void note_operator(const Operator &about, std::unique_ptr<OperatorNode> node,
                       const torch::jit::Stack &arguments, c10::ArrayRef<c10::IValue> returned) {
        if (about.only_allocates() && !node->op.schema().is_mutable())
            return void(slot_for(returned[0].toTensor(), NEW)->composite = composite);
        for (size_t i = 0; i < arguments.size(); i++) {
            bool writes = about.writes(i, arguments);
            node->arguments.push_back(stand_in(*node, arguments[i], writes));
            if (writes)
                for_each_tensor(arguments[i], [&](auto &t) { log->claim(t.storage().data(), {}); });
        }
        if (about.only_changes_layout()) return;
        size_t input_count = node->uses.size();
        recording.draws |= about.draws(arguments);
        node->is_ordered = about.draws(arguments) || !about.is_pytorchs();
        for (const c10::IValue &value : returned)
            for_each_leaf(value,
                          [&](const c10::IValue &leaf) { note_result(*node, input_count, leaf); });

        bool writes =
            std::any_of(node->uses.begin(), node->uses.end(), [](auto u) { return u.writes; });
        if (!writes && !node->is_check && !returned.empty() && about.is_pytorchs())
            return; // no work

        if (about.has_shape_from_values(arguments) && varies(*node)) {
            if (node->op.schema().is_mutable())
                throw Refusal{"has " + node->name + " resize a tensor by the values in another"};
            node->is_check = true;
        }
        if (about.is_pytorchs())
            node->workspace_size = log->workspace_size();
        else
            node->targets.clear(); // it may keep what it allocates
        if (about.can_work_in_place(arguments) && node->results[0].slot)
            offer_inputs(*node, arguments);
        node->is_cheap = about.is_cheap();
        use_out_form(about, *node);
        std::unique_ptr<Node> product = ProductNode::replacing(*node);
        add(product ? std::move(product) : std::move(node));
    }

    void note_result(OperatorNode &node, size_t input_count, const c10::IValue &leaf) {
        OperatorNode::Result &result = node.results.emplace_back();
        if (!leaf.isTensor() && !varies(node)) return;
        if (leaf.isDouble() || leaf.isComplexDouble())
            throw Refusal{"reads a float from a tensor, as .item() does, and goes on with it"};
        if (!leaf.isTensor()) {
            node.is_check |= !leaf.isNone();
            result.expected = leaf;
            return;
        }
        const at::Tensor &tensor = leaf.toTensor();
        if (!tensor.defined() || tensor.unsafeGetTensorImpl()->is_wrapped_number()) return;
        Slot *slot = slot_for(tensor, tensor.is_cpu() ? UNKNOWN : NEW);
        auto is_it = [&](Node::Use use) { return use.slot == slot; };
        if (std::any_of(node.uses.begin(), node.uses.begin() + input_count, is_it)) return;
        if (slot->is_external || slot->is_written)
            throw Refusal{"gets a tensor from " + node.name + " that was there before"};
        result = {stand_in(node, tensor.detach(), true), slot};
        if (auto target = log->claim(tensor.storage().data(), slot))
            node.targets.push_back(*target);
    }

    // An input can give way to the result if every view of it here is laid out as that is.
    void offer_inputs(OperatorNode &node, const torch::jit::Stack &arguments) {
        Slot *result = node.results[0].slot;
        Layout layout(node.results[0].expected.toTensor());
        for (Node::Use use : node.uses) {
            bool fits = !use.writes && !use.slot->is_external && use.slot->size() == result->size();
            for (const c10::IValue &argument : arguments) {
                for_each_tensor(argument, [&](const at::Tensor &tensor) {
                    if (slot_of(tensor.storage()) == use.slot)
                        fits &=
                            layout.describes(tensor) && layout.offset == tensor.storage_offset();
                });
            }
            if (fits) node.in_place.emplace_back(result, use.slot);
        }
    }

    static void use_out_form(const Operator &about, OperatorNode &node) {
        auto is_new = [](const OperatorNode::Result &result) { return result.slot != nullptr; };
        if (node.is_check || node.results.empty() ||
            !std::all_of(node.results.begin(), node.results.end(), is_new))
            return;
        auto out = about.out_form(
            c10::computeDispatchKey({}, at::kStrided, node.results[0].slot->device()));
        if (!out) return;
        node.op = *out;
        for (OperatorNode::Result &result : node.results) node.arguments.push_back(result.expected);
        node.results.clear();
        node.targets.clear();
    }
};

} // namespace headrace
