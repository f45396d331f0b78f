// Checks that what a step read from Python is still as it was, and finds its tensors.
//
// Each guard fetches one value, from a constant or from an earlier guard's value, and checks it.
// _reads.py makes them. They hold no tensor and no container, so they keep no memory alive.
#pragma once

#include "nodes.h"

#include <ATen/Context.h>
#include <ATen/Parallel.h>
#include <ATen/PythonTorchFunctionTLS.h>
#include <ATen/SavedTensorHooks.h>
#include <ATen/autocast_mode.h>
#include <torch/csrc/autograd/anomaly_mode.h>
#include <torch/csrc/autograd/function.h>
#include <torch/csrc/autograd/python_variable.h>

#include <array>
#include <bit>

namespace headrace {

inline bool has_saved_tensor_hooks() {
    return at::SavedTensorDefaultHooks::get_hooks().has_value();
}

// Whether the node that accumulates a leaf's gradient has any. Python cannot list them.
inline bool has_accumulator_hooks(const at::Tensor &leaf) {
    auto node = torch::autograd::impl::try_get_grad_accumulator(leaf);
    return node && !(node->pre_hooks().empty() && node->post_hooks().empty());
}

// The settings by which PyTorch chooses operators. Those that an operator reads for itself take
// effect in a replay anyway.
struct Modes {
    std::array<uint64_t, 19> values;
    std::vector<std::shared_ptr<c10::SafePyObject>> function_modes;

    Modes() {
        c10::impl::LocalDispatchKeySet keys = c10::impl::tls_local_dispatch_key_set();
        at::Context &context = at::globalContext();
        values = {keys.included_.raw_repr(),
                  keys.excluded_.raw_repr(),
                  c10::GradMode::is_enabled(),
                  c10::InferenceMode::is_enabled(),
                  torch::autograd::AnomalyMode::is_enabled(),
                  uint64_t(at::autocast::get_autocast_dtype(at::kCPU)),
                  uint64_t(at::autocast::get_autocast_dtype(at::kCUDA)),
                  uint64_t(at::autocast::get_autocast_dtype(at::kPrivateUse1)),
                  uint64_t(c10::get_default_dtype_as_scalartype()),
                  uint64_t(at::get_num_threads()),
                  context.deterministicAlgorithms(),
                  context.userEnabledMkldnn(),
                  context.userEnabledCuDNN(),
                  context.userEnabledFlashSDP(),
                  context.userEnabledMemEfficientSDP(),
                  context.userEnabledMathSDP(),
                  context.userEnabledCuDNNSDP(),
                  context.allowFP16BF16ReductionMathSDP(),
                  has_saved_tensor_hooks()};
        for (int64_t i = 0; i < at::impl::PythonTorchFunctionTLS::stack_len(); i++)
            function_modes.push_back(at::impl::PythonTorchFunctionTLS::get_stack_at(i));
    }

    bool operator==(const Modes &) const = default;
};

// A tensor as a step first saw it.
struct TensorState {
    PyTypeObject *type; // Tensor or Parameter
    Layout layout;
    c10::DispatchKeySet keys;
    bool requires_grad, is_leaf, has_attributes;
    const void *impl, *data; // only to compare

    explicit TensorState(py::handle object)
        : TensorState(object, THPVariable_Unpack(object.ptr())) {}

    TensorState(py::handle object, const at::Tensor &tensor)
        : type(Py_TYPE(object.ptr())), layout(tensor), keys(tensor.key_set()),
          requires_grad(tensor.requires_grad()), is_leaf(tensor.is_leaf()),
          has_attributes(has_any(object.ptr())), impl(tensor.unsafeGetTensorImpl()),
          data(tensor.storage().data()) {}

    static bool has_any(PyObject *object) {
        auto attributes =
            py::reinterpret_steal<py::object>(PyObject_GenericGetDict(object, nullptr));
        return !attributes || PyDict_GET_SIZE(attributes.ptr());
    }

    // The keys cover the kind of device, and the conjugate and negative bits.
    bool describes(const at::Tensor &tensor) const {
        const c10::TensorImpl &impl = *tensor.unsafeGetTensorImpl();
        return impl.key_set() == keys && impl.dtype() == layout.dtype &&
               are_equal(impl.sizes(), layout.sizes) && are_equal(impl.strides(), layout.strides) &&
               impl.device() == layout.device && impl.requires_grad() == requires_grad &&
               (!requires_grad || tensor.is_leaf() == is_leaf);
    }

    bool is_still(const at::Tensor &tensor) const {
        return tensor.unsafeGetTensorImpl() == impl && tensor.storage().data() == data &&
               tensor.storage_offset() == layout.offset;
    }
};

// A number that is new with each change to any dict, or 0 where Python keeps none.
inline uint64_t version_of([[maybe_unused]] PyObject *dict) {
#if PY_VERSION_HEX < 0x030C0000
    return reinterpret_cast<PyDictObject *>(dict)->ma_version_tag;
#else
    return 0;
#endif
}

inline bool is_unchanged(PyObject *dict, uint64_t version) {
    return version && version_of(dict) == version;
}

enum class Fetch {
    ROOT,     // the call's arguments
    CONSTANT, // the key
    PARENT,
    ITEM,      // parent[key], of a dict
    INDEX,     // parent[key], of a list or a tuple whose length is checked
    FIELDS,    // parent.__dict__
    ATTRIBUTE, // parent.key, whatever the class's __getattribute__ would do
    CALL,      // key(parent)
};

enum class Check {
    NOTHING,
    ABSENT,
    FALSE,
    IS,
    EQUALS, // and has the same type
    TYPE,
    INSTANCE, // (type, id)
    KEYS,     // (type, keys) of a dict
    LENGTH,   // (type, length) of a list, a tuple or a dict
    SAME,     // as the value of the guard with that index
    TENSOR,   // a TensorState; the tensor goes to the replay
    UNHOOKED, // a leaf whose gradient's accumulator has no hooks
    NUMBER,   // any, which goes to the replay
};

class Guards {
    struct Guard {
        Fetch fetch;
        Check check;
        size_t parent;
        py::object key, expected, type;
        Py_ssize_t number = 0;    // the id, length or index in `expected`
        Py_ssize_t position = -1; // where the key was in its dict, or its index
        const TensorState *tensor = nullptr;
        PyObject *item = nullptr; // borrowed from the parent, as that was at `parent_version`
        uint64_t parent_version = 0;
        uint64_t version = 0; // of the dict that last had the expected keys
    };

    std::vector<Guard> guards;
    Modes modes;
    std::vector<PyObject *> values; // of the latest check; borrowed
    std::vector<py::object> owned;
    std::vector<const c10::TensorImpl *> distinct; // the tensors that were last found to be so

  public:
    static constexpr ptrdiff_t PASSED = -1, MODES = -2, ALIASES = -3;

    explicit Guards(Modes modes) : modes(std::move(modes)) {}

    void add(Fetch fetch, size_t parent, py::object key, Check check, py::object expected) {
        Guard guard{fetch, check, parent, key, expected};
        if (fetch == Fetch::INDEX) guard.position = key.cast<Py_ssize_t>();
        if (check == Check::INSTANCE || check == Check::KEYS || check == Check::LENGTH) {
            guard.type = py::tuple(expected)[0];
            guard.expected = py::tuple(expected)[1];
        }
        if (check == Check::INSTANCE || check == Check::LENGTH || check == Check::SAME)
            guard.number = guard.expected.cast<Py_ssize_t>();
        if (check == Check::TENSOR) guard.tensor = &expected.cast<const TensorState &>();
        guards.push_back(std::move(guard));
        values.push_back(nullptr);
    }

    // The index of the first guard that fails, or one of the constants above. With `is_strict`,
    // tensors must be the very ones. Call `forget` afterwards.
    ptrdiff_t check(PyObject *root, Replay &replay, bool is_strict = false) {
        if (Modes() != modes) return MODES;
        for (size_t i = 0; i < guards.size(); i++) {
            Guard &guard = guards[i];
            PyObject *value = values[i] = fetch(guard, root);
            if (value ? passes(guard, value, replay, is_strict) : guard.check == Check::ABSENT)
                continue;
            PyErr_Clear();
            return i;
        }
        return are_distinct(replay.tensors) ? PASSED : ALIASES;
    }

    py::handle value(size_t index) const { return values[index]; }
    void forget() { owned.clear(); }

    int traverse(visitproc visit, void *arg) const {
        for (const Guard &guard : guards) {
            Py_VISIT(guard.key.ptr());
            Py_VISIT(guard.expected.ptr());
            Py_VISIT(guard.type.ptr());
        }
        return 0;
    }

  private:
    PyObject *own(PyObject *object) {
        if (!object) return PyErr_Clear(), nullptr;
        return owned.emplace_back(py::reinterpret_steal<py::object>(object)).ptr();
    }

    PyObject *fetch(Guard &guard, PyObject *root) {
        PyObject *parent = values[guard.parent], *key = guard.key.ptr();
        switch (guard.fetch) {
        case Fetch::ROOT:
            return root;
        case Fetch::CONSTANT:
            return key;
        case Fetch::PARENT:
            return parent;
        case Fetch::ITEM:
            return item(guard, parent);
        case Fetch::INDEX:
            return PySequence_Fast_GET_ITEM(parent, guard.position);
        case Fetch::FIELDS:
            return fields(parent);
        case Fetch::ATTRIBUTE:
            return own(PyObject_GenericGetAttr(parent, key));
        case Fetch::CALL:
            return own(PyObject_CallOneArg(key, parent));
        }
        return nullptr;
    }

    static PyObject *fields(PyObject *object) {
        PyObject *dict = PyObject_GenericGetDict(object, nullptr);
        Py_XDECREF(dict); // the object holds it
        return dict;
    }

    static PyObject *item(Guard &guard, PyObject *dict) {
        if (!is_unchanged(dict, guard.parent_version)) {
            guard.item = look_up(guard, dict);
            guard.parent_version = version_of(dict);
        }
        return guard.item;
    }

    // A key seldom moves, and looking where it was is faster than hashing it.
    static PyObject *look_up(Guard &guard, PyObject *dict) {
        PyObject *key, *value;
        if (guard.position < 0) {
            guard.position = 0;
            for (Py_ssize_t next = 0;
                 PyDict_Next(dict, &next, &key, &value) && key != guard.key.ptr();)
                guard.position = next;
        }
        Py_ssize_t next = guard.position;
        if (PyDict_Next(dict, &next, &key, &value) && key == guard.key.ptr()) return value;
        return PyDict_GetItem(dict, guard.key.ptr());
    }

    static bool equals(PyObject *a, PyObject *b) {
        if (a == b) return true;
        if (Py_TYPE(a) != Py_TYPE(b) || THPVariable_Check(a)) return false;
        if (PyFloat_Check(a)) // -0.0 is not 0.0, and NaN is itself
            return std::bit_cast<uint64_t>(PyFloat_AS_DOUBLE(a)) ==
                   std::bit_cast<uint64_t>(PyFloat_AS_DOUBLE(b));
        return PyObject_RichCompareBool(a, b, Py_EQ) == 1;
    }

    static bool has_keys(Guard &guard, PyObject *dict) {
        if (is_unchanged(dict, guard.version)) return true;
        PyObject *keys = guard.expected.ptr();
        Py_ssize_t count = PyTuple_GET_SIZE(keys), next = 0;
        if (PyDict_GET_SIZE(dict) != count) return false;
        PyObject *key;
        for (Py_ssize_t i = 0; i < count; i++) {
            if (!PyDict_Next(dict, &next, &key, nullptr) || !equals(key, PyTuple_GET_ITEM(keys, i)))
                return false;
        }
        guard.version = version_of(dict);
        return true;
    }

    bool passes(Guard &guard, PyObject *value, Replay &replay, bool is_strict) const {
        PyObject *expected = guard.expected.ptr(),
                 *type = reinterpret_cast<PyObject *>(Py_TYPE(value));
        switch (guard.check) {
        case Check::NOTHING:
            return true;
        case Check::ABSENT:
            return false;
        case Check::FALSE:
            return PyObject_Not(value) == 1;
        case Check::IS:
            return value == expected;
        case Check::EQUALS:
            return equals(value, expected);
        case Check::TYPE:
            return type == expected;
        case Check::INSTANCE:
            return type == guard.type.ptr() && intptr_t(value) == guard.number;
        case Check::KEYS:
            return type == guard.type.ptr() && has_keys(guard, value);
        case Check::LENGTH:
            return type == guard.type.ptr() &&
                   (PyDict_Check(value) ? PyDict_GET_SIZE(value) : Py_SIZE(value)) == guard.number;
        case Check::SAME:
            return value == values[guard.number];
        case Check::TENSOR: {
            if (Py_TYPE(value) != guard.tensor->type) return false;
            if (!guard.tensor->has_attributes && TensorState::has_any(value)) return false;
            const at::Tensor &tensor = replay.tensors.emplace_back(THPVariable_Unpack(value));
            return guard.tensor->describes(tensor) &&
                   (!is_strict || guard.tensor->is_still(tensor));
        }
        case Check::UNHOOKED:
            return !has_accumulator_hooks(THPVariable_Unpack(value));
        case Check::NUMBER:
            return replay.numbers.emplace_back(PyFloat_AsDouble(value)) != -1 || !PyErr_Occurred();
        }
        return false;
    }

    // Two that were distinct when recorded must be so now, or Python and autograd would act
    // otherwise.
    bool are_distinct(const std::vector<at::Tensor> &tensors) {
        distinct.resize(tensors.size());
        for (size_t i = 0; i < tensors.size(); i++) {
            const c10::TensorImpl *impl = tensors[i].unsafeGetTensorImpl();
            if (distinct[i] == impl) continue;
            auto is_it = [&](const at::Tensor &other) {
                return other.unsafeGetTensorImpl() == impl;
            };
            if (std::count_if(tensors.begin(), tensors.end(), is_it) > 1) return false;
            distinct[i] = impl;
        }
        return true;
    }
};

// A hash of the shapes among a call's arguments, by which to find the recordings worth checking.
class Signature {
    size_t left; // objects to look at
    bool has_integers;

    void mix(uint64_t word) { hash = (hash ^ word) * 0x9E3779B97F4A7C15 + 1; }

    void add(PyObject *value, int depth) {
        if (!left || depth > 5) return;
        left--;
        if (THPVariable_CheckExact(value)) {
            const at::Tensor &tensor = THPVariable_Unpack(value);
            mix(uint64_t(tensor.scalar_type()));
            if (!is_plain(tensor)) return;
            for (int64_t size : tensor.sizes()) mix(size);
        } else if (PyTuple_Check(value) || PyList_Check(value)) {
            mix(Py_SIZE(value));
            for (Py_ssize_t i = 0; i < Py_SIZE(value); i++)
                add(PySequence_Fast_GET_ITEM(value, i), depth + 1);
        } else if (PyDict_Check(value)) {
            PyObject *each;
            for (Py_ssize_t next = 0; PyDict_Next(value, &next, nullptr, &each);)
                add(each, depth + 1);
        } else if (PyLong_CheckExact(value)) {
            if (has_integers) mix(PyObject_Hash(value));
        } else if (depth <= 2 && Py_TYPE(value)->tp_dictoffset && !PyCallable_Check(value)) {
            auto fields =
                py::reinterpret_steal<py::object>(PyObject_GenericGetDict(value, nullptr));
            fields ? add(fields.ptr(), depth + 1) : PyErr_Clear();
        }
    }

  public:
    uint64_t hash = c10::GradMode::is_enabled();

    // The integers that a compiled piece is given are sizes.
    Signature(PyObject *root, bool is_piece)
        : left(is_piece ? SIZE_MAX : 128), has_integers(is_piece) {
        add(root, 0);
    }
};

} // namespace headrace
