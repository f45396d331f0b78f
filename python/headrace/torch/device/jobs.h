// Runs ATen's CPU kernels on the device's streams, as native calls that declare their bytes.
#pragma once

#include "calls.h"

#include <headrace/kernel.h>

#include <ATen/Parallel.h>
#include <c10/core/InferenceMode.h>

namespace headrace {

// Calls `visit(offset, size)` for each run of adjacent bytes in the tensor. False, with no calls,
// if there are more than `most`.
template <typename Visit> bool for_each_run(const Layout &layout, int64_t most, Visit &&visit) {
    std::vector<std::pair<int64_t, int64_t>> axes; // a stride in bytes, and a size
    int64_t run = layout.dtype.itemsize(), count = 1;
    for (size_t i = 0; i < layout.sizes.size(); i++) {
        if (layout.sizes[i] > 1) axes.emplace_back(layout.strides[i] * run, layout.sizes[i]);
    }
    std::sort(axes.begin(), axes.end());
    auto outer = axes.begin();
    for (; outer != axes.end() && outer->first <= run; ++outer)
        run += (outer->second - 1) * outer->first;
    for (auto axis = outer; axis != axes.end(); ++axis) count *= axis->second;
    for (int64_t i = 0; i < count && count <= most; i++) {
        int64_t offset = layout.begin(), rest = i;
        for (auto axis = outer; axis != axes.end(); rest /= axis++->second)
            offset += rest % axis->second * axis->first;
        visit(offset, run);
    }
    return count <= most;
}

// Copies an operator's new results to their places. A Meta kernel may give a shape to a result that
// the CPU's leaves empty, or the reverse.
inline void place_results(const Facts &facts, const Stack &returned, const Stack &places) {
    auto place = [](const IValue &to, const IValue &from) {
        if (!to.isTensor() || !to.toTensor().defined() || !to.toTensor().numel()) return;
        if (!from.isTensor() || !from.toTensor().defined() || !from.toTensor().numel())
            return void(to.toTensor().zero_());
        const at::Tensor &target = to.toTensor(), &source = from.toTensor();
        constexpr size_t SMALL = 1 << 16; // beyond it, ATen's threads gain more than its call costs
        if (target.nbytes() < SMALL && target.is_contiguous() && is_plain(source) &&
            Layout(target).describes(source))
            return void(
                memcpy(target.mutable_data_ptr(), source.const_data_ptr(), target.nbytes()));
        target.copy_(source.sizes() == target.sizes() ? source : source.reshape(target.sizes()));
    };
    auto next = places.begin();
    for (size_t i = 0; i < returned.size(); i++) {
        if (facts.aliases[i] >= 0) continue;
        const IValue &to = *next++;
        if (!to.isList()) place(to, returned[i]);
        for (size_t j = 0; to.isList() && j < to.toListRef().size(); j++)
            place(to.toListRef()[j], returned[i].toListRef().at(j));
    }
}

// A part of the tensor's storage.
inline hr_span span_of(const at::Tensor &tensor, size_t offset, size_t size) {
    const c10::DataPtr &data = tensor.storage().data_ptr();
    TORCH_CHECK(data && offset + size <= tensor.storage().nbytes(),
                "an operator got a tensor that is larger than its storage");
    if (Block *block = Memory::block_of(data)) return hr_slice(block->buffer, offset, size);
    return Memory::span_at(static_cast<char *>(data.get()) + offset, size);
}

// An operator, with twins of its arguments and results on the CPU, which get their addresses when
// it runs. It holds no tensor of the device's, so memory is released in stream order.
//
// Most jobs are launched again for each call of the same shapes on their stream, with other spans
// and numbers. Then a call allocates nothing that another thread must free, which would cost more
// than a small operator does. Once it is launched, only that stream's thread changes a job.
class Job : public c10::intrusive_ptr_target {
  public:
    // Of its kernel: the job, the number of threads and a span for each use. A repeatable job then
    // has its numbers, and the id of each span's buffer.
    using Arguments = c10::SmallVector<hr_arg, 8>;
    static constexpr size_t FIRST_SPAN = 2;

    const Facts &facts;
    c10::OperatorHandle op;       // that of `facts`, or its form with `out` arguments
    Stack stack;                  // the arguments; if it is awaited, then what was returned
    Stack places;                 // to copy its new results to
    std::shared_ptr<void> pinned; // that it uses
    bool is_awaited = false, has_run = false;

    explicit Job(const Facts &facts) : facts(facts), op(facts.op) {}

    // The tensor as the kernel is to see it. Twins alias as their originals do, since kernels look.
    at::Tensor twin(const at::Tensor &tensor, bool writes) {
        if (!is_ours(tensor)) {
            at::Tensor copy = tensor.clone();
            if (is_number(tensor)) copy.unsafeGetTensorImpl()->set_wrapped_number(true);
            return copy;
        }
        Layout layout(tensor);
        const c10::Storage &storage = tensor.storage();
        Twin made{tensor.unsafeGetTensorImpl(), storage.unsafeGetStorageImpl()};
        for (const Twin &other : twins) {
            if (is_repeatable) break;
            if (other.original == made.original) made.tensor = other.tensor;
            if (other.storage == made.storage && !made.tensor.defined())
                made.tensor = layout.over(other.tensor.storage());
        }
        if (!made.tensor.defined())
            made.tensor = layout.over(borrow(storage.mutable_data(), storage.nbytes()));
        if (tensor.numel() && !is_in_node())
            declare(tensor, layout, made.tensor.storage().unsafeGetStorageImpl(), writes);
        return twins.emplace_back(std::move(made)).tensor;
    }

    IValue twin(const IValue &value, bool writes) {
        return map_tensors(value, c10::kCPU, [&](auto &tensor) { return twin(tensor, writes); });
    }

    // Whether any call of these shapes could take this one's place. None can if a kernel might
    // notice that what it writes is also another argument.
    static bool can_repeat(const Call &call) {
        if (call.facts.generator || is_in_node() || hr_check_is_on()) return false;
        Values arguments = call.arguments();
        c10::SmallVector<std::pair<const void *, bool>, 8> seen;
        bool can = true;
        for (size_t i = 0; i < arguments.size() && can; i++) {
            can = !arguments[i].isComplexDouble();
            for_each_tensor(arguments[i], [&](const at::Tensor &tensor) {
                if (!is_ours(tensor))
                    return void(can &= arguments[i].isTensor() && is_lone_number(tensor));
                const void *storage = tensor.storage().unsafeGetStorageImpl();
                bool writes = call.facts.writes(i, arguments);
                for (auto other : seen) can &= other.first != storage || !(writes || other.second);
                seen.emplace_back(storage, writes);
            });
        }
        return can;
    }

    // Call it before `twin`, and only if `can_repeat`.
    void make_repeatable(Values arguments) {
        is_repeatable = true;
        for (size_t i = 0; i < arguments.size(); i++) {
            if (arguments[i].isDouble() ||
                (arguments[i].isTensor() && is_lone_number(arguments[i].toTensor())))
                numbers.push_back(i);
        }
    }

    bool is_fit_to_repeat() const { return !has_failed.load(std::memory_order_relaxed); }

    // Launches a repeatable job, with a call's own tensors and numbers.
    void launch_for(Values arguments, const Stack &results) {
        Arguments given(FIRST_SPAN);
        auto add = [&](const at::Tensor &tensor) {
            if (!is_ours(tensor) || !tensor.numel()) return;
            size_t size = uses[given.size() - FIRST_SPAN].span.size;
            given.push_back(
                hr_arg_span(span_of(tensor, tensor.storage_offset() * tensor.itemsize(), size)));
        };
        for (const IValue &each : arguments) for_each_tensor(each, add);
        for (const IValue &each : results) for_each_tensor(each, add);
        for (size_t index : numbers) {
            const IValue &number = arguments[index];
            uint64_t bits = number.isDouble() ? std::bit_cast<uint64_t>(number.toDouble()) : 0;
            if (number.isTensor())
                memcpy(&bits, number.toTensor().const_data_ptr(), number.toTensor().itemsize());
            given.push_back(hr_arg_uint(bits));
        }
        for (size_t i = 0; i < uses.size(); i++)
            given.push_back(hr_arg_uint(given[FIRST_SPAN + i].as.span.buffer.id));
        queue(given);
    }

    // On the current stream. Within a graph's node, which is on that stream already, it runs now.
    void launch_once() {
        hr_stream *stream = is_in_node() ? nullptr : current_stream();
        if (facts.generator) draws = Generator::lend(stack[*facts.generator], stream);
        if (!stream) return run();
        Arguments given(FIRST_SPAN);
        for (const Use &use : uses) given.push_back(hr_arg_span(use.span));
        try {
            queue(given);
        } catch (...) {
            if (draws) draws->finish_one();
            throw;
        }
        if (!is_awaited) return;
        wait_for(hr_stream_synchronize, stream);
        TORCH_CHECK(has_run, facts.name(), " needs the result of an operator that failed");
    }

  private:
    // Beyond this, the checker is told of all the bytes from a tensor's first to its last.
    static constexpr int64_t MOST_RUNS = 1 << 16;

    struct Use {
        c10::StorageImpl *storage; // kept by a twin
        size_t offset;             // of the span in that
        hr_span span;              // of the first launch
        bool writes;
    };
    struct Twin {
        const c10::TensorImpl *original;
        const c10::StorageImpl *storage;
        at::Tensor tensor;
    };

    std::vector<Use> uses;
    std::vector<size_t> numbers; // the arguments that each launch gives anew
    std::vector<Twin> twins;
    bool is_repeatable = false;
    std::atomic<bool> has_failed; // and so may have left its twins reshaped
    std::shared_ptr<Draws> draws;
    hr_kernel *kernel = nullptr; // borrowed from the launching thread

    static bool is_lone_number(const at::Tensor &tensor) {
        return tensor.defined() && tensor.is_cpu() && !tensor.dim() && !tensor.is_complex() &&
               !tensor.is_neg();
    }

    void declare(const at::Tensor &tensor, const Layout &layout, c10::StorageImpl *storage,
                 bool writes) {
        auto add = [&](size_t offset, size_t size) {
            uses.push_back({storage, offset, span_of(tensor, offset, size), writes});
        };
        bool is_checked = !is_repeatable && hr_check_is_on();
        Block *block = Memory::block_of(tensor.storage().data_ptr());
        if (is_checked && block) block->users |= uint64_t(1) << current_ids[current_index];
        if (!is_checked || !for_each_run(layout, MOST_RUNS, add))
            add(layout.begin(), layout.end() - layout.begin());
    }

    // Each thread keeps a kernel for each operator and each signature.
    hr_kernel *find_kernel() const {
        using Kernels = std::unordered_map<std::string, Owned<hr_kernel, hr_kernel_release>>;
        static thread_local Kernels kernels;
        std::string name(facts.name()), key = name + char(current_index);
        for (const Use &use : uses) key += use.writes ? 'w' : 'r';
        size_t word_count = is_repeatable ? numbers.size() + uses.size() : 0;
        auto &found = kernels[key.append(word_count, 'n')];
        if (found) return found.get();
        std::string signature = "u64 job, u64 threads";
        for (size_t i = 0; i < uses.size(); i++)
            signature += (uses[i].writes ? ", inout t" : ", in t") + std::to_string(i);
        for (size_t i = 0; i < word_count; i++) signature += ", u64 n" + std::to_string(i);
        hr_kernel_desc desc{.struct_size = sizeof desc,
                            .name = name.c_str(),
                            .signature = signature.c_str(),
                            .native = run_queued};
        hr_kernel *made;
        check(hr_kernel_create(units[current_index].device, &desc, &made));
        found.reset(made);
        return made;
    }

    void queue(Arguments &given) {
        if (!kernel) kernel = find_kernel();
        hr_stream *stream = current_stream();
        given[0] = hr_arg_uint(uintptr_t(this)), given[1] = hr_arg_uint(at::get_num_threads());
        AtSite site;
        c10::raw::intrusive_ptr::incref(this);
        hr_status status = hr_launch(stream, kernel, 1, given.data(), given.size());
        if (status != HR_OK) c10::raw::intrusive_ptr::decref(this);
        check(status);
    }

    static hr_status run_queued(const hr_native_call *call) {
        auto job =
            c10::intrusive_ptr<Job>::reclaim(reinterpret_cast<Job *>(call->arguments[0].u64));
        static thread_local uint64_t thread_count;
        if (std::exchange(thread_count, call->arguments[1].u64) != call->arguments[1].u64)
            at::init_num_threads();
        const hr_value *spans = call->arguments + FIRST_SPAN;
        job->take_arguments(spans);
        if (!job->try_to_run(spans)) {
            for (size_t i = 0; i < job->uses.size(); i++) {
                if (job->uses[i].writes) failure.spoil(job->buffer_of(spans, i));
            }
        }
        if (job->draws) job->draws->finish_one();
        return HR_OK;
    }

    hr_buffer buffer_of(const hr_value *spans, size_t use) const {
        if (!is_repeatable) return uses[use].span.buffer;
        return {spans[uses.size() + numbers.size() + use].u64};
    }

    void take_arguments(const hr_value *next) {
        for (const Use &use : uses) {
            char *start = static_cast<char *>(next++->pointer);
            use.storage->set_data_ptr_noswap({start - use.offset, c10::kCPU});
        }
        for (size_t index : numbers) {
            IValue &number = stack[index];
            if (number.isTensor())
                memcpy(number.toTensor().mutable_data_ptr(), next++, number.toTensor().itemsize());
            else
                number = std::bit_cast<double>(next++->u64);
        }
    }

    bool try_to_run(const hr_value *spans) {
        for (size_t i = 0; failure.is_pending() && i < uses.size(); i++) {
            if (failure.has_spoiled(buffer_of(spans, i))) return false;
        }
        try {
            run();
            return true;
        } catch (c10::Error &error) {
            if (!is_awaited)
                error.add_context(c10::str("in ", facts.name(), ", which was queued earlier"));
            failure.set(std::current_exception());
        } catch (...) {
            failure.set(std::current_exception());
        }
        has_failed = true;
        return false;
    }

    void run() {
        c10::InferenceMode no_autograd;
        c10::impl::ExcludeDispatchKeyGuard below(
            c10::autocast_dispatch_keyset.add(c10::DispatchKey::ADInplaceOrView));
        Stack returned = stack;
        unshare_lists(returned);
        op.callBoxed(returned);
        if (!places.empty()) place_results(facts, returned, places);
        if (is_awaited) stack = std::move(returned), has_run = true;
    }
};

inline const Facts &facts_of(const char *name, const char *overload = "") {
    return *new Facts(c10::Dispatcher::singleton().findSchemaOrThrow(name, overload));
}

// A copy on one device, or between it and the host. The host waits as it would on CUDA: unless it
// need not block, and then only to have pageable memory written.
inline void queue_copy(const at::Tensor &target, const at::Tensor &source, bool may_be_late) {
    static const Facts &facts = facts_of("aten::copy_");
    OnDevice on((is_ours(target) ? target : source).device().index());
    auto job = c10::make_intrusive<Job>(facts);
    auto twin = [&](const at::Tensor &tensor, bool writes) {
        if (is_ours(tensor)) return job->twin(tensor, writes);
        const c10::Storage &storage = tensor.storage();
        if (may_be_late) job->pinned = PinnedMemory::get().retain(storage.data());
        if (job->pinned)
            return Layout(tensor).over(borrow(storage.mutable_data(), storage.nbytes()));
        job->is_awaited = writes || !may_be_late;
        return job->is_awaited ? Layout(tensor).over(storage) : tensor.clone();
    };
    job->stack = {twin(target, true), twin(source, false), false};
    job->launch_once();
}

// As on CUDA, it is ordered with the current streams of both devices.
inline void queue_peer_copy(const at::Tensor &target, const at::Tensor &source) {
    at::Tensor sent = source.contiguous();
    OnDevice on(target.device().index());
    at::Tensor received = allocate_like(Layout(sent));
    auto whole = [](const at::Tensor &tensor) {
        OnDevice on(tensor.device().index());
        return span_of(tensor, Layout(tensor).begin(), tensor.nbytes());
    };
    hr_stream *receiver = current_stream(), *sender = current_stream(source.device().index());
    AtSite site;
    check(hr_stream_wait_stream(sender, receiver));
    check(hr_copy(sender, whole(received), whole(sent)));
    check(hr_stream_wait_stream(receiver, sender));
    received._set_conj(sent.is_conj()), received._set_neg(sent.is_neg());
    queue_copy(target, received, true);
}

inline void queue_operator(Call &call, const Plan &plan) {
    const Facts &facts = call.facts;
    Stack results = call.allocate(plan);
    Values arguments = call.arguments();
    auto make_job = [&](bool is_repeatable) {
        auto job = c10::make_intrusive<Job>(facts);
        if (is_repeatable) job->make_repeatable(arguments);
        for (size_t i = 0; i < arguments.size(); i++)
            job->stack.push_back(job->twin(arguments[i], facts.writes(i, arguments)));
        if (facts.with_outs) job->op = *facts.with_outs;
        for (const IValue &each : results)
            (facts.with_outs ? job->stack : job->places).push_back(job->twin(each, true));
        return job;
    };
    if (Job::can_repeat(call)) {
        auto &kept = plan.jobs[current_ids[current_index]];
        if (!kept || !static_cast<Job &>(*kept).is_fit_to_repeat()) kept = make_job(true);
        static_cast<Job &>(*kept).launch_for(arguments, results);
    } else {
        make_job(false)->launch_once();
    }
    call.finish(std::move(results));
}

// Resizes a tensor of the device to fit one of the host, and fills it from that.
inline void assign(const at::Tensor &target, const at::Tensor &source) {
    if (target.sizes() != source.sizes()) reshape(target, source.sizes(), source.strides());
    target.copy_(source);
}

inline at::Tensor upload(const at::Tensor &tensor) {
    TORCH_CHECK_NOT_IMPLEMENTED(is_plain(tensor), "the device has only dense tensors");
    at::Tensor dense = tensor.is_non_overlapping_and_dense() ? tensor : tensor.contiguous();
    return allocate_like(Layout(dense)).copy_(dense);
}

// For an operator whose results only its kernel can shape. Its `out` arguments are on the host.
inline void await_operator(Call &call) {
    const Facts &facts = call.facts;
    auto job = c10::make_intrusive<Job>(facts);
    job->is_awaited = true;
    Values arguments = call.arguments();
    std::vector<std::pair<at::Tensor, at::Tensor>> outs;
    for (size_t i = 0; i < arguments.size(); i++) {
        auto download = [&](const at::Tensor &out) {
            return outs.emplace_back(out, out.cpu()).second;
        };
        job->stack.push_back(facts.op.schema().arguments()[i].is_out()
                                 ? map_tensors(arguments[i], c10::kCPU, download)
                                 : job->twin(arguments[i], facts.writes(i, arguments)));
    }
    job->launch_once();
    for (const auto &[out, made] : outs) assign(out, made);
    Stack results;
    for (size_t i = 0; i < job->stack.size(); i++) {
        if (facts.aliases[i] < 0)
            results.push_back(map_tensors(job->stack[i], device_type, upload));
    }
    call.finish(std::move(results));
}

// Meta kernels describe CUDA's results, and a norm's statistics are otherwise on the CPU: they have
// the dtype of the parameters, and there are none outside training.
inline void correct_statistics(const Call &call, Plan &plan) {
    if (!call.facts.is_one_of({"native_layer_norm", "native_group_norm", "native_batch_norm",
                               "_native_batch_norm_legit", "_batch_norm_with_update"}) ||
        plan.results.size() < 3)
        return;
    at::ScalarType dtype{};
    for (const IValue &each : call.arguments())
        for_each_tensor(each, [&](const at::Tensor &tensor) { dtype = tensor.scalar_type(); });
    const IValue *training = call.facts.find(call.arguments(), "training");
    for (int i : {1, 2}) {
        c10::DimVector sizes(plan.results[i].toTensor().sizes());
        if (training && !training->toBool()) sizes = {0};
        plan.results[i] = at::Tensor(at::detail::empty_meta(sizes, dtype));
    }
}

inline void run_on_device(Call &call) {
    auto plan = call.checked_plan([&](Plan &made) {
        // What these keep for the backward pass depends on the path that the kernel takes.
        made.needs_values |=
            call.facts.is_one_of({"_embedding_bag", "_embedding_bag_forward_only"});
        try {
            if (!made.needs_values) call.infer(made);
            correct_statistics(call, made);
        } catch (const std::exception &) { // the kernel will raise the CPU's own error, if any
            made = {.needs_values = true};
        }
        for (const IValue &each : made.results)
            made.needs_values |= !each.isTensor() && !each.isTensorList() && !each.isNone();
    });
    plan->needs_values ? await_operator(call) : queue_operator(call, *plan);
}

} // namespace headrace
