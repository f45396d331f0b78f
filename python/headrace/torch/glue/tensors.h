// Tensors as a recording holds them: a layout over a slot, with no memory of their own.
#pragma once

#include <headrace/headrace.h>

#include <ATen/core/Tensor.h>
#include <ATen/core/stack.h>
#include <c10/util/ScopeExit.h>

#include <optional>

namespace headrace {

inline void check(hr_status status) {
    if (status == HR_OK) return;
    std::string message = hr_error_message();
    TORCH_CHECK_WITH(OutOfMemoryError, status != HR_ERROR_OUT_OF_MEMORY, message);
    TORCH_CHECK(false, message);
}

template <auto RELEASE> struct Releaser {
    template <typename Object> void operator()(Object *object) const { RELEASE(object); }
};
template <typename Object, auto RELEASE> using Owned = std::unique_ptr<Object, Releaser<RELEASE>>;

// The id that the current stream of Headrace's own device has within a graph's node. Operators then
// run at once, on pointers of the host.
constexpr c10::StreamId IN_NODE = -1;

// Why a run cannot be replayed, to follow "the step".
struct Refusal {
    std::string reason;
};

inline bool is_headrace(c10::Device device) {
    if (!device.is_privateuseone()) return false;
    static const bool is_ours = c10::get_privateuse1_backend() == "headrace";
    return is_ours;
}

// Whether the tensor is strided memory on a device that graphs run on.
inline bool is_plain(const at::Tensor &tensor) {
    using Key = c10::DispatchKey;
    constexpr c10::DispatchKeySet special({Key::Python, Key::Functionalize, Key::ZeroTensor,
                                           Key::FuncTorchBatched, Key::FuncTorchGradWrapper,
                                           Key::NestedTensor, Key::Quantized});
    return !tensor.key_set().has_any(special) && tensor.has_storage() &&
           (tensor.is_cpu() || tensor.is_cuda() || is_headrace(tensor.device())) &&
           tensor.layout() == at::kStrided;
}

// Copies of a list share its elements, and a kernel may replace those of one that it is given.
inline void unshare_lists(torch::jit::Stack &arguments) {
    for (c10::IValue &each : arguments) {
        if (each.isList() && (each.isTensorList() || each.isOptionalTensorList()))
            each = each.toList().copy();
    }
}

// Inline, as memcmp is not.
inline bool are_equal(c10::IntArrayRef a, c10::IntArrayRef b) {
    if (a.size() != b.size()) return false;
    for (size_t i = 0; i < a.size(); i++) {
        if (a[i] != b[i]) return false;
    }
    return true;
}

// All of a plain tensor but its storage.
struct Layout {
    caffe2::TypeMeta dtype;
    c10::Device device;
    c10::DimVector sizes, strides;
    int64_t offset; // in elements
    bool is_conj, is_neg;

    explicit Layout(const at::Tensor &tensor)
        : dtype(tensor.dtype()), device(tensor.device()), sizes(tensor.sizes()),
          strides(tensor.strides()), offset(tensor.storage_offset()), is_conj(tensor.is_conj()),
          is_neg(tensor.is_neg()) {}

    // The offset may differ.
    bool describes(const at::Tensor &tensor) const {
        return tensor.dtype() == dtype && tensor.device() == device &&
               tensor.sizes().equals(sizes) && tensor.strides().equals(strides) &&
               tensor.is_conj() == is_conj && tensor.is_neg() == is_neg;
    }

    // The bytes of the storage that it spans.
    size_t begin() const { return offset * dtype.itemsize(); }
    size_t end() const {
        int64_t last = offset;
        for (size_t i = 0; i < sizes.size(); i++) {
            if (sizes[i] == 0) return begin();
            last += (sizes[i] - 1) * strides[i];
        }
        return (last + 1) * dtype.itemsize();
    }

    // It is on the device of the storage.
    at::Tensor over(c10::Storage storage, int64_t shift = 0) const {
        c10::DispatchKeySet keys(c10::computeDispatchKey({}, at::kStrided, storage.device()));
        auto tensor = at::detail::make_tensor<c10::TensorImpl>(std::move(storage), keys, dtype);
        c10::TensorImpl *impl = tensor.unsafeGetTensorImpl();
        impl->set_sizes_and_strides(sizes, strides, offset + shift);
        if (is_conj) impl->_set_conj(true);
        if (is_neg) impl->_set_neg(true);
        return tensor;
    }
};

// One storage of the recorded run. Nodes hold tensors over `stand_in`, which each replay points at
// the memory that it has for the slot.
struct Slot {
    c10::weak_intrusive_ptr<c10::StorageImpl> original; // keeps its address from being reused
    c10::Storage stand_in;
    bool is_external;         // it was there before the run
    bool is_written = false;  // by a node
    bool varies;              // from run to run, though the guards pass
    bool is_updated = false;  // by an optimizer's node
    bool is_result = false;   // of the step
    bool is_anchored = false; // the run named an absolute offset in it
    size_t begin, end;        // the bytes in use: all of them, unless it is external

    const std::string *composite = nullptr; // the name of the one that allocated it, if any

    hr_tensor tensor{}; // none if no node uses it, or it is not on the graph's device
    char *base = nullptr;

    Slot(const c10::Storage &storage, bool is_external)
        : original(storage.getWeakStorageImpl()),
          stand_in(c10::Storage::use_byte_size_t(), 0, c10::DataPtr(nullptr, storage.device())),
          is_external(is_external), varies(is_external), begin(is_external ? SIZE_MAX : 0), end(0) {
    }

    size_t size() const { return end > begin ? end - begin : 0; }
    c10::Device device() const { return stand_in.device(); }

    void cover(size_t from, size_t to) {
        if (from == to) return;
        begin = std::min(begin, from);
        end = std::max(end, to);
        stand_in.unsafeGetStorageImpl()->set_nbytes(end);
    }

    // `address` is that of byte `begin`.
    void point_at(void *address) {
        char *next = static_cast<char *>(address) - begin;
        if (next != base) stand_in.set_data_ptr_noswap({base = next, device()});
    }
};

} // namespace headrace
