// A recording as a Headrace graph, with what ties it to the tensors of each call.
#pragma once

#include "recompute.h"
#include "recorder.h"

#include <headrace/kernel.h>

#include <ATen/EmptyTensor.h>
#include <ATen/core/LegacyTypeDispatch.h>
#include <c10/core/CPUAllocator.h>
#include <c10/core/StreamGuard.h>

#include <map>

namespace headrace {

// One thread at a time may use a program, or any of those that share its block.
class Program {
  public:
    struct Options {
        // For one piece of a larger computation, which must hold no memory between calls: tensors
        // live just as long as they did in the recorded run, the caller's too.
        bool is_piece;
        uint64_t budget; // for the block; 0 is none
    };

    uint64_t planned_bytes = 0;
    Replay replay;

    // `tensors` are those that each replay will be given the likes of. `constants` are kept.
    Program(Recorder &recorder, const std::vector<at::Tensor> &tensors,
            std::vector<at::Tensor> constants, Options options)
        : options(options), constants(std::move(constants)), recorder(&recorder) {
        for (size_t i = 0; i < tensors.size(); i++) add_source(i, tensors[i]);
        for (size_t i = 0; i < this->constants.size(); i++)
            add_source(tensors.size() + i, this->constants[i]);
    }

    // Returns its index among the results of `run`. A gradient is dropped before the next call, so
    // it can lie in the block; what the caller keeps would hold the whole block.
    size_t add_result(const at::Tensor &tensor, bool may_lie_in_block) {
        Slot *slot = recorder->slot_for(tensor);
        if (!tensor.numel()) slot = nullptr;
        if (slot && !slot->is_external && !slot->is_written && !options.is_piece)
            throw Refusal{"returns a tensor that no operator wrote"};
        if (slot && !slot->is_external) {
            slot->is_result = true;
            auto [found, is_new] = outputs.try_emplace(slot);
            bool is_ours = (may_lie_in_block || options.is_piece) && tensor.is_cpu() &&
                           !recorder->recording.stream && slot->is_written && slot->size();
            found->second.is_from_graph = is_ours && (is_new || found->second.is_from_graph);
        }
        results.push_back({slot, Layout(tensor)});
        return results.size() - 1;
    }

    // Notes the tensors whose versions the run left alone, as a write through `.data` does.
    void keep_versions(const std::unordered_set<size_t> &indices) {
        for (Source &source : sources)
            source.keeps_version = indices.contains(source.index) && !source.slot->is_updated;
    }

    // Whether a tensor that the run made is still alive, and is no result.
    bool has_survivors() const {
        auto &slots = recorder->recording.slots;
        return std::any_of(slots.begin(), slots.end(), [](Slot &slot) {
            return !slot.is_external && slot.size() && !slot.original.expired() && !slot.is_result;
        });
    }

    // Takes the recording over. `sibling`, unless NULL, is a program whose block to share.
    void build(Program *sibling) {
        recording = std::move(std::exchange(recorder, nullptr)->recording);
        check_sources();
        plan_undo();
        if (recording.stream) place = recording.stream->device();
        std::string name = place.is_cpu() ? "cpu" : "gpu:" + std::to_string(place.index());
        if (is_headrace(place))
            device = hr_stream_device(stream());
        else
            check(hr_device_find(name.c_str(), &device));
        if (is_headrace(place)) replay.stream_within.emplace(c10::Stream::UNSAFE, place, IN_NODE);
        hr_graph *made;
        check(hr_graph_create(device, "step", &made));
        graph.reset(made);
        set_options();
        add_nodes();
        if (options.is_piece) return plan_releases();
        if (sibling && sibling->device == device)
            check(hr_graph_share_block(made, sibling->graph.get()));
        hr_schedule *schedule;
        check(hr_schedule_create(made, &schedule));
        planned_bytes = hr_schedule_get_summary(schedule)->planned_bytes;
        hr_schedule_release(schedule);
    }

    size_t node_count() const { return recording.nodes.size(); }

    // Points the external slots at `replay.tensors`. False if those share memory otherwise than the
    // recorded ones did.
    bool bind() {
        replay.tensors.insert(replay.tensors.end(), constants.begin(), constants.end());
        const Slot *previous = nullptr;
        for (const Source &source : sources) {
            const at::Tensor &tensor = replay.tensors[source.index];
            Slot &slot = *source.slot;
            if (slot.is_anchored && tensor.storage_offset() != source.offset) return false;
            char *base = static_cast<char *>(tensor.storage().mutable_data()) +
                         (tensor.storage_offset() - source.offset) * int64_t(tensor.itemsize());
            if (!tensor.storage().data()) return false;
            if (&slot == previous && base != slot.base) return false;
            slot.point_at(base + slot.begin);
            previous = &slot;
        }
        return true;
    }

    // After `bind`. If it throws Divergence, nothing has changed.
    std::vector<at::Tensor> run() {
        c10::OptionalDeviceGuard on_device(place.is_cpu() ? std::nullopt : std::optional(place));
        // An error of an operator that was queued earlier would be missed by the nodes.
        if (is_headrace(place))
            c10::impl::VirtualGuardImpl(place.type()).getStream(place).synchronize();
        auto clear = c10::make_scope_exit([&] {
            for (auto &[slot, output] : outputs) output.storage = {};
        });
        std::vector<at::Tensor> made(results.size());
        for (size_t i = 0; i < results.size(); i++) {
            const auto &[slot, layout] = results[i];
            if (!slot)
                made[i] = layout.over(bytes_on(layout.device, 0).storage());
            else if (slot->is_external)
                made[i] = view_of_source(results[i]);
        }
        allocate_outputs();
        std::vector<at::Generator> random_states = save();
        try {
            launch();
        } catch (Divergence &) {
            restore(random_states);
            throw;
        }
        take_outputs();
        for (size_t i = 0; i < results.size(); i++) {
            if (!made[i].defined())
                made[i] = results[i].layout.over(outputs[results[i].slot].storage);
        }
        return made;
    }

    // Whether this thread is inside a node, as a custom operator's Python is.
    static inline thread_local bool is_running;

  private:
    // A tensor that tells where an external slot is.
    struct Source {
        Slot *slot;
        size_t index;   // in replay.tensors
        int64_t offset; // its storage offset when recorded
        size_t begin, end;
        bool keeps_version = false;
    };
    struct Result {
        Slot *slot; // NULL if it has no elements
        Layout layout;
    };
    struct Output {
        bool is_from_graph; // else PyTorch allocates it before the run
        c10::Storage storage;
    };
    struct Backup {
        at::Tensor live, saved;
    };

    static constexpr size_t MOST_TO_UNDO = 1 << 20;

    Options options;
    std::vector<at::Tensor> constants;
    Recorder *recorder; // until `build`
    Recording recording;
    std::vector<Source> sources; // those of one slot are together, once built
    std::vector<Result> results;
    std::map<Slot *, Output> outputs;
    std::vector<Backup> backups;
    std::vector<at::Generator> generators; // to rewind if a check fails

    c10::Device place = c10::kCPU;
    hr_device *device = nullptr;
    Owned<hr_graph, hr_graph_release> graph;
    std::vector<Slot *> bound; // and for each of them:
    std::vector<hr_tensor> bound_tensors;
    std::vector<hr_address> addresses;
    std::vector<size_t> sizes;
    std::vector<at::Tensor> host_memory; // of the temps that are not on the graph's device
    std::map<void *, Owned<hr_stream, hr_stream_release>> gpu_streams;

    // ---- Building ----

    void add_source(size_t index, const at::Tensor &tensor) {
        if (!is_plain(tensor) || !tensor.numel()) return;
        Layout layout(tensor);
        Slot *slot = recorder->slot_of(tensor.storage(), Recorder::EXTERNAL);
        if (slot->is_external)
            sources.push_back({slot, index, layout.offset, layout.begin(), layout.end()});
    }

    // Nothing would tell of a change in memory that no guarded tensor covers.
    void check_sources() {
        std::erase_if(sources, [](const Source &source) { return !source.slot->size(); });
        std::stable_sort(sources.begin(), sources.end(),
                         [](auto &a, auto &b) { return a.slot < b.slot; });
        std::map<Slot *, std::pair<size_t, size_t>> covered;
        for (const Source &source : sources) {
            auto &[begin, end] = covered.try_emplace(source.slot, SIZE_MAX, 0).first->second;
            begin = std::min(begin, source.begin), end = std::max(end, source.end);
        }
        for (Slot &slot : recording.slots) {
            if (!slot.is_external || !slot.size()) continue;
            auto found = covered.find(&slot);
            if (found == covered.end())
                throw Refusal{
                    "uses a tensor that is neither made by it nor found in Python's objects"};
            if (slot.begin < found->second.first || slot.end > found->second.second)
                throw Refusal{"uses memory beyond the ends of a tensor"};
        }
        for (const at::Tensor &tensor : recording.opaque) {
            auto is_it = [&](const at::Tensor &constant) { return constant.is_same(tensor); };
            if (std::none_of(constants.begin(), constants.end(), is_it))
                throw Refusal{"uses a tensor in oneDNN's layout"};
        }
    }

    // A failed check must leave no trace, so what is written before the last one is saved first.
    void plan_undo() {
        auto &nodes = recording.nodes;
        auto last =
            std::find_if(nodes.rbegin(), nodes.rend(), [](auto &node) { return node->is_check; });
        auto refuse = [&](const char *how) {
            throw Refusal{"depends on values, through " + (*last)->name + how};
        };
        if (options.is_piece && last != nodes.rend()) refuse("");
        std::unordered_set<Slot *> saved;
        size_t total = 0;
        for (auto node = last; node != nodes.rend(); ++node) {
            for (auto [slot, writes] : (*node)->uses) {
                if (!writes || !slot->is_external || !saved.insert(slot).second) continue;
                if ((total += slot->size()) > MOST_TO_UNDO)
                    refuse(", after it has changed more than can be undone");
                at::Tensor copy = bytes_on(slot->device(), slot->size());
                backups.push_back({Layout(copy).over(slot->stand_in, slot->begin), copy});
            }
        }
        for (auto &node : nodes) {
            for (auto [slot, writes] : node->uses)
                node->commits |= writes && slot->is_external && !saved.count(slot);
        }
        if (!recording.draws || options.is_piece) return;
        generators = recording.generators;
        generators.push_back(at::globalContext().defaultGenerator(c10::kCPU));
        if (recording.stream)
            generators.push_back(at::globalContext().defaultGenerator(recording.stream->device()));
    }

    // On a GPU, nodes are queued one by one: a driver's graph would keep the hyperparameters,
    // random offsets and scratch addresses of its capture.
    void set_options() {
        auto set = [&](hr_graph_option option, int64_t value) {
            check(hr_graph_set_option(graph.get(), option, value));
        };
        set(HR_GRAPH_DISPATCH,
            place.is_cpu() && !options.is_piece ? HR_DISPATCH_REPLAY : HR_DISPATCH_NODES);
        set(HR_GRAPH_MEMORY, options.is_piece ? HR_MEMORY_DYNAMIC : HR_MEMORY_PLANNED);
        set(HR_GRAPH_REORDER, !options.is_piece);
        if (options.budget && !place.is_cpu()) set(HR_GRAPH_BUDGET, options.budget);
    }

    void add_tensor(Slot &slot) {
        auto output = outputs.find(&slot);
        bool is_output = output != outputs.end();
        hr_tensor_kind kind = slot.is_external
                                  ? (slot.is_written ? HR_TENSOR_WEIGHT : HR_TENSOR_INPUT)
                              : is_output ? HR_TENSOR_OUTPUT
                                          : HR_TENSOR_TEMP;
        check(hr_graph_add_tensor(graph.get(), kind, nullptr, hr_fixed(slot.size()), &slot.tensor));
        if (is_output && output->second.is_from_graph) {
            if (!options.is_piece) check(hr_graph_plan_output(graph.get(), slot.tensor));
        } else if (kind != HR_TENSOR_TEMP) {
            bound.push_back(&slot);
            bound_tensors.push_back(slot.tensor);
            sizes.push_back(slot.size());
        }
    }

    // The graph may reorder nodes whose bytes do not conflict. But a step that fails or diverges
    // must have changed what eager code would have by then, and no more. So a write to the
    // caller's memory follows each earlier check, and each earlier node of a forward pass.
    void add_nodes() {
        std::vector<Node *> nodes = Recomputation(recording.nodes).order;
        auto last =
            std::find_if(nodes.rbegin(), nodes.rend(), [](auto &n) { return n->is_backward; });
        size_t forward_count = last == nodes.rend() ? nodes.size() : nodes.rend() - last;
        std::map<std::string, Owned<hr_kernel, hr_kernel_release>> kernels;
        std::vector<hr_graph_node> may_fail;
        hr_graph_node forward_write{};
        for (size_t i = 0; i < nodes.size(); i++) {
            Node &node = *nodes[i];
            bool is_repeat = node.replay;
            if (is_repeat) forget_results(node);
            bool is_forward =
                i < forward_count && !node.is_backward && !node.is_update && !is_repeat;
            bool writes = std::any_of(node.uses.begin(), node.uses.end(), [](Node::Use use) {
                return use.writes && use.slot->is_external;
            });
            std::vector<hr_graph_node> after;
            bool must_wait = writes || node.is_ordered;
            // Joined where a forward pass ends, they do not keep an update from running early.
            if ((must_wait || node.is_backward) && may_fail.size() > 1) may_fail = {join(may_fail)};
            if (must_wait) after = may_fail;
            if (is_forward && forward_write.id) after.push_back(forward_write);
            hr_graph_node added = add_node(node, after, kernels);
            if (is_forward || node.is_check) may_fail.push_back(added);
            if (is_forward && writes) forward_write = added;
        }
        addresses.resize(bound.size());
    }

    static void forget_results(Node &node) {
        for (auto [slot, writes] : node.uses) {
            if (writes) slot->tensor = {};
        }
        node.parameters.clear();
    }

    hr_graph_node join(const std::vector<hr_graph_node> &nodes) {
        hr_node_desc desc{
            .struct_size = sizeof desc, .after = nodes.data(), .after_count = nodes.size()};
        check(hr_graph_add_node(graph.get(), &desc));
        return hr_graph_last_node(graph.get());
    }

    hr_graph_node add_node(Node &node, const std::vector<hr_graph_node> &after, auto &kernels) {
        node.replay = &replay;
        if (options.is_piece) node.workspace_size = 0; // it would outlast what it stands for
        std::string signature;
        std::vector<hr_arg> arguments;
        for (auto [slot, writes] : node.uses) {
            if (!slot->size()) continue;
            if (slot->device() != place) {
                keep_on_host(*slot);
                node.is_ordered = true;
                continue;
            }
            bool is_first = !slot->tensor.id;
            if (is_first) add_tensor(*slot);
            slot->is_written |= is_first && !slot->is_external;
            const char *kind = is_first && !slot->is_external ? "out" : writes ? "inout" : "in";
            signature += c10::str(arguments.empty() ? "" : ", ", kind, " t", arguments.size());
            arguments.push_back(hr_arg_tensor(slot->tensor));
            node.parameters.push_back(slot);
        }
        auto &kernel = kernels[signature];
        if (!kernel) {
            hr_kernel_desc desc{.struct_size = sizeof desc,
                                .name = "operator",
                                .signature = signature.c_str(),
                                .native = run_node};
            hr_kernel *made;
            check(hr_kernel_create(device, &desc, &made));
            kernel.reset(made);
        }
        hr_node_desc desc{.struct_size = sizeof desc,
                          .name = node.name.c_str(),
                          .kernel = kernel.get(),
                          .items = hr_fixed(1),
                          .args = arguments.data(),
                          .arg_count = arguments.size(),
                          .user = &node,
                          .after = after.data(),
                          .after_count = after.size()};
        if (node.is_ordered) desc.flags = HR_NODE_RANDOM;
        if (!place.is_cpu()) node.targets.clear(), node.workspace_size = 0;
        desc.workspace = hr_fixed(node.workspace_size);
        std::vector<hr_in_place> hints;
        for (auto [result, input] : node.in_place) {
            if (result->tensor.id && input->tensor.id && !input->is_result)
                hints.push_back({result->tensor, input->tensor});
        }
        desc.in_place = hints.data(), desc.in_place_count = hints.size();
        check(hr_graph_add_node(graph.get(), &desc));
        return hr_graph_last_node(graph.get());
    }

    // A GPU's graph does not see host tensors, so the nodes that use them keep their order.
    void keep_on_host(Slot &slot) {
        if (slot.is_external || slot.base || slot.is_result) return;
        slot.point_at(host_memory.emplace_back(bytes_on(slot.device(), slot.size())).data_ptr());
    }

    // Inductor's code lets go of each argument after its last use. That is how a backward pass
    // frees the activations.
    void plan_releases() {
        std::map<Slot *, Node *> last_user;
        for (auto &node : recording.nodes) {
            for (Node::Use use : node->uses) last_user[use.slot] = node.get();
        }
        for (const Source &source : sources) {
            if (Node *node = last_user[source.slot]) node->last_to_use.push_back(source.index);
        }
    }

    // ---- Running ----

    static hr_status run_node(const hr_native_call *call) {
        Node &node = *static_cast<Node *>(call->user);
        try {
            c10::OptionalStreamGuard within(node.replay->stream_within);
            for (size_t i = 0; i < node.parameters.size(); i++)
                node.parameters[i]->point_at(call->arguments[i].pointer);
            node.replay->is_committed |= node.commits;
            if (node.calls_operators) {
                c10::impl::_force_tls_local_dispatch_key_set(node.keys);
                c10::AutogradState::set_tls_state(node.autograd);
            }
            if (node.targets.empty() && !node.workspace_size) {
                node.run();
            } else {
                Steering steering(node.targets, call->workspace, node.workspace_size);
                node.run();
                TORCH_CHECK(steering.has_all_back(), node.name,
                            " has kept a part of its workspace");
            }
            for (size_t index : node.last_to_use) node.replay->tensors[index].reset();
            return HR_OK;
        } catch (...) {
            node.replay->failure = failure_of(node);
        }
        return hr_fail(HR_ERROR_EXECUTION, "%s failed", node.name.c_str());
    }

    // While the run can be undone, an error is left for eager code to meet, which may catch it.
    static std::exception_ptr failure_of(const Node &node) {
        if (!node.replay->is_committed) return std::make_exception_ptr(Divergence{node.name});
        try {
            throw;
        } catch (Divergence &) {
            return std::make_exception_ptr(std::runtime_error(
                node.name + " gave a result of another shape than when it was recorded. If its "
                            "shapes depend on values, tag it torch.Tag.dynamic_output_shape"));
        } catch (...) {
            return std::current_exception();
        }
    }

    static at::Tensor bytes_on(c10::Device device, size_t size) {
        if (device.is_cpu()) return at::detail::empty_cpu({int64_t(size)}, at::kByte);
        return at::empty({int64_t(size)}, at::TensorOptions(device).dtype(at::kByte));
    }

    at::Tensor view_of_source(const Result &result) const {
        auto is_its = [&](const Source &source) { return source.slot == result.slot; };
        const Source &source = *std::find_if(sources.begin(), sources.end(), is_its);
        const at::Tensor &tensor = replay.tensors[source.index];
        int64_t shift = (tensor.storage_offset() - source.offset) * int64_t(tensor.itemsize());
        int64_t itemsize = result.layout.dtype.itemsize();
        TORCH_CHECK(shift % itemsize == 0, "a view of an argument is not aligned for its dtype");
        at::Tensor view = result.layout.over(tensor.storage(), shift / itemsize);
        if (!view.is_inference() && !tensor.is_inference())
            view.unsafeGetTensorImpl()->set_version_counter(
                tensor.unsafeGetTensorImpl()->version_counter());
        return view;
    }

    void allocate_outputs() {
        for (auto &[slot, output] : outputs) {
            if (output.is_from_graph) continue;
            output.storage = bytes_on(slot->device(), slot->size()).storage();
            slot->point_at(output.storage.mutable_data());
        }
    }

    void take_outputs() {
        auto release = [](void *id) { (void)hr_buffer_release({uint64_t(uintptr_t(id))}); };
        for (auto &[slot, output] : outputs) {
            if (!output.is_from_graph) continue;
            hr_span span;
            check(hr_graph_take_output_span(graph.get(), slot->tensor, &span));
            c10::DataPtr memory(slot->base, reinterpret_cast<void *>(span.buffer.id), release,
                                place);
            output.storage =
                c10::Storage(c10::Storage::use_byte_size_t(), slot->size(), std::move(memory),
                             c10::GetCPUAllocator(), /*resizable=*/true);
        }
    }

    std::vector<at::Generator> save() {
        at::AutoDispatchBelowADInplaceOrView below; // the backups may be from inference mode
        for (auto &[live, saved] : backups) saved.copy_(live);
        std::vector<at::Generator> states;
        for (at::Generator &generator : generators) {
            std::lock_guard guard(generator.mutex());
            states.push_back(generator.clone());
        }
        return states;
    }

    void restore(const std::vector<at::Generator> &states) {
        at::AutoDispatchBelowADInplaceOrView below;
        for (auto &[live, saved] : backups) live.copy_(saved);
        for (size_t i = 0; i < generators.size(); i++) {
            std::lock_guard guard(generators[i].mutex());
            generators[i].set_state(states[i].get_state());
        }
    }

    void launch() {
        replay.is_committed = options.is_piece; // its arguments are gone
        for (size_t i = 0; i < bound.size(); i++)
            addresses[i] = hr_address(bound[i]->base + bound[i]->begin);
        check(hr_graph_bind_addresses(graph.get(), bound_tensors.data(), addresses.data(),
                                      sizes.data(), bound.size()));
        c10::impl::ForceDispatchKeyGuard keys;
        c10::AutogradState autograd = c10::AutogradState::get_tls_state();
        is_running = true;
        auto leave = c10::make_scope_exit([&] {
            is_running = false;
            c10::AutogradState::set_tls_state(autograd);
        });
        hr_stream *on = stream();
        hr_status status =
            place.is_cpu() ? hr_graph_run(graph.get(), on) : hr_graph_launch(graph.get(), on);
        if (is_headrace(place) && status == HR_OK) status = wait_for_nodes(on);
        if (!options.is_piece && (status == HR_OK || replay.is_committed)) bump_versions();
        if (!replay.failure) return check(status);
        if (!place.is_cpu()) check(hr_stream_clear_error(on));
        std::rethrow_exception(std::exchange(replay.failure, nullptr));
    }

    // On Headrace's own device they run on the stream's thread, and leave their slots pointing at
    // the host's view of the memory.
    hr_status wait_for_nodes(hr_stream *on) {
        hr_status status;
        do status = hr_stream_synchronize(on, HR_FOREVER);
        while (status == HR_ERROR_INTERRUPTED); // they use this call's tensors
        for (size_t i = 0; i < bound.size(); i++)
            bound[i]->point_at(reinterpret_cast<void *>(addresses[i]));
        return status;
    }

    // So that autograd notices if it had saved one of them.
    void bump_versions() {
        for (const Source &source : sources) {
            const at::Tensor &tensor = replay.tensors[source.index];
            if (source.slot->is_written && !source.keeps_version && !tensor.is_inference())
                tensor.unsafeGetTensorImpl()->bump_version();
        }
    }

    // Except on the CPU, it is PyTorch's current one.
    hr_stream *stream() {
        static thread_local Owned<hr_stream, hr_stream_release> own;
        void *native = nullptr;
        if (!place.is_cpu()) {
            c10::impl::VirtualGuardImpl driver(place.type());
            native = driver.getStreamNativeHandle(driver.getStream(place));
            if (is_headrace(place)) return static_cast<hr_stream *>(native);
        }
        auto &stream = place.is_cpu() ? own : gpu_streams[native];
        if (!stream) {
            hr_stream *made;
            check(place.is_cpu() ? hr_stream_create(device, 0, &made)
                                 : hr_stream_wrap(device, native, &made));
            stream.reset(made);
        }
        return stream.get();
    }
};

} // namespace headrace
