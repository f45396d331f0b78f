// The extension module behind torch.device("headrace") and `headrace run --dry`. _device.py
// compiles it against the installed PyTorch, as one unit.
#include <torch/csrc/DynamicTypes.h>
#include <torch/csrc/Exceptions.h>
#include <torch/csrc/Generator.h>
#include <torch/csrc/utils/pybind.h>

#include "kernels.h"

namespace headrace {
namespace {

Registry &registry = *new Registry;
py::handle imitator; // the dry run's Python; see _dry/__init__.py

// Enough for an ATen operator's arguments. A dtype, for one, is its number.
py::object to_python(const IValue &value) {
    if (value.isTensor() && !value.toTensor().defined()) return py::none();
    if (value.isTensor())
        return is_number(value.toTensor()) ? to_python(value.toTensor().item())
                                           : py::cast(value.toTensor());
    if (value.isBool()) return py::bool_(value.toBool());
    if (value.isInt()) return py::int_(value.toInt());
    if (value.isDouble()) return py::float_(value.toDouble());
    if (value.isString()) return py::str(value.toStringRef());
    if (!value.isList()) return py::none();
    py::list list;
    for (const IValue &each : value.toListRef()) list.append(to_python(each));
    return list;
}

py::list to_python(const Stack &values) {
    py::list list;
    for (const IValue &each : values) list.append(to_python(each));
    return list;
}

IValue from_python(py::handle value) {
    if (value.is_none()) return at::Tensor();
    if (py::isinstance<py::int_>(value)) return value.cast<int64_t>();
    if (!py::isinstance<py::list>(value)) return value.cast<at::Tensor>();
    c10::List<at::Tensor> list;
    for (py::handle each : value) list.push_back(from_python(each).toTensor());
    return list;
}

// Python's rules see no mode of the script's, and leave no trace in autograd.
template <typename... Arguments> py::object call_imitator(const char *name, Arguments &&...given) {
    at::impl::PythonTorchFunctionTLS state = at::impl::PythonTorchFunctionTLS::get_state();
    auto restore =
        c10::make_scope_exit([&] { at::impl::PythonTorchFunctionTLS::set_state(state); });
    at::impl::PythonTorchFunctionTLS::set_disabled_state(at::impl::ALL_DISABLED);
    c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::autocast_dispatch_keyset);
    return imitator.attr(name)(given...);
}

void apply_python_rule(const Call &call, const Stack &arguments, Plan &plan) {
    py::gil_scoped_acquire gil;
    const c10::OperatorName &name = call.facts.op.operator_name();
    py::cpp_function infer([&] {
        HANDLE_TH_ERRORS
        call.infer(plan);
        return to_python(plan.results);
        END_HANDLE_TH_ERRORS_PYBIND
    });
    py::object effects = call_imitator("apply", name.name, name.overload_name, plan.needs_values,
                                       to_python(arguments), infer);
    if (py::object results = effects.attr("results"); !results.is_none()) {
        plan.results.clear();
        for (py::handle each : results) plan.results.push_back(from_python(each));
    }
    plan.scratch = effects.attr("scratch").cast<std::vector<size_t>>();
    plan.workspaces = effects.attr("workspaces").cast<std::vector<size_t>>();
    plan.choices = effects.attr("choices").cast<int64_t>();
}

// `pools` are the addresses of one for each device. Only a dry run has an imitator.
void install(const std::vector<uintptr_t> &pools, py::object dry_imitator) {
    device_type = dry_imitator.is_none() ? c10::kPrivateUse1 : c10::kCUDA;
    for (uintptr_t address : pools) {
        auto *pool = reinterpret_cast<hr_pool *>(address);
        hr_pool_retain(pool);
        units[unit_count].pool = pool;
        units[unit_count++].device = hr_pool_device(pool);
    }
    torch_folder = py::module_::import("torch").attr("__path__")[py::int_(0)].cast<std::string>();
    torch_folder += '/';
    imitator = dry_imitator.release();
    apply_rule = apply_python_rule;
    note_read = [](const at::Tensor &value) {
        py::gil_scoped_acquire gil;
        call_imitator("note_read", value);
    };
    note_shape = [](const Facts &facts) {
        py::gil_scoped_acquire gil;
        call_imitator("note_shape", std::string(facts.name()));
    };
    note_device = [](int index) {
        py::gil_scoped_acquire gil;
        call_imitator("note_device", index);
    };
    registry.install();
}

void define(py::module_ &module) {
    module.def("device_count", [] { return int(unit_count); });
    module.def("install", install);
    module.def("adopt_operators", [] { registry.adopt_operators(); });
    module.def("leave", [](std::string name, std::string overload) {
        registry.leave({name, overload});
    });
    module.def("add_autocast", [](std::string name, std::string overload, int cast) {
        registry.add_autocast({name, overload}, Cast(cast));
    });
    module.def("default_generator", [](int index) {
        return Generator::default_of(c10::DeviceIndex(std::clamp(index, -1, MOST_DEVICES)));
    });
    module.def("add_checkpoint", [](py::handle file) {
        HostMemory::add_checkpoint(torch::createStorage(file.ptr()));
    });
    module.def("resize_storage", [](py::handle storage, size_t size) {
        memory.resize(torch::createStorage(storage.ptr()), size);
    });
    module.def("clear_workspaces", [] { workspaces.clear(); });
}

} // namespace
} // namespace headrace

extern "C" __attribute__((visibility("default"))) PyObject *headrace_device_module() {
    auto module = py::reinterpret_steal<py::module_>(PyModule_New("headrace.torch.device"));
    headrace::define(module);
    return module.release().ptr();
}
