"""Every private name of PyTorch's Python that headrace.torch uses, but for the dry run's."""

from __future__ import annotations

import ast
import contextlib
import ctypes
import functools
import importlib
import inspect
import re
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from types import CodeType
from typing import Any

from .._errors import UnsupportedError
from ._compile import Refusal, torch

NAMES = {
    "cache_entries": "torch._C._dynamo.eval_frame:_debug_get_cache_entry_list",
    "compile_fx": "torch._inductor.compile_fx:compile_fx",
    "compile_fx_inner": "torch._inductor.compile_fx:compile_fx_inner",
    "delayed_error": "torch._C:_functions.DelayedError",
    "device_mode": "torch.utils._device:DeviceContext",
    "extra_backend": "torch._C:_get_privateuse1_backend_name",
    "frame_action": "torch._C._dynamo.eval_frame:_FrameAction",
    "frame_strategy": "torch._C._dynamo.eval_frame:_FrameExecStrategy",
    "function_modes": "torch.overrides:_get_current_function_mode_stack",
    "functorch_config": "torch._functorch.config:patch",
    "inductor_modes": "torch._inductor:list_mode_options",
    "original_codes": "torch._dynamo.utils:orig_code_map",
    "register_device_module": "torch:_register_device_module",
    "set_strategy": "torch._C._dynamo.eval_frame:set_code_exec_strategy",
}

# A frame whose `module:function` starts so means that something is being compiled.
COMPILERS = ("torch._dynamo.convert_frame:", "torch._inductor.compile_fx:compile_fx")

# The code that runs around a compiled function.
RUNTIMES = ("torch._dynamo", "torch._functorch", "torch._inductor", "headrace.torch")

# Where a tensor keeps its hooks.
TENSOR_HOOKS = ("_backward_hooks", "_post_accumulate_grad_hooks")

# The functions of torch._C that change how operators compute.
SETTERS = re.compile(
    r"_set_(cublas|cudnn|default|deterministic|float32|fp32|mkldnn|nnpack|onednn)"
    r"|set_(flush_denormal|num_threads)"
)

_KERNEL = re.compile(r"^(\w+) = async_compile\.(\w+)\((\[.*?\])?", re.MULTILINE)


@functools.cache
def find(what: str) -> Any:
    module, _, path = NAMES[what].partition(":")
    try:
        top = module.startswith("torch._C.")  # its submodules are only attributes
        start = importlib.import_module("torch._C" if top else module)
        names = [*module.split(".")[2:], path] if top else path.split(".")
        return functools.reduce(getattr, names, start)
    except (ImportError, AttributeError) as error:
        raise unsupported(f"{module}.{path}") from error


def unsupported(name: str) -> UnsupportedError:
    return UnsupportedError(
        f"PyTorch {torch.__version__} lacks {name}, which headrace.torch needs. "
        "It is tested with PyTorch 2.11 and 2.16."
    )


def hide_from_dynamo(function: Callable[..., Any]) -> None:
    """Keeps Dynamo from compiling the function, and what it calls, in a compiled region."""
    skip = find("frame_action").SKIP
    find("set_strategy")(function.__code__, find("frame_strategy")(skip, skip))


def version_of(tensor: Any) -> int:
    """The count of writes by which autograd tells that a tensor that it saved has changed."""
    return int(tensor._version)


def has_function_modes() -> bool:
    """Other than the one that sets the default device."""
    return any(not isinstance(mode, find("device_mode")) for mode in find("function_modes")())


def names_in_guards(code: CodeType) -> set[str] | None:
    """If Dynamo made the code, all the names by which the functions that it traced read values."""
    if "torch._dynamo" not in sys.modules or code not in (originals := find("original_codes")):
        return None
    for entry in find("cache_entries")(originals[code]):
        if entry.code is code:
            text = re.sub(r"  # .*|, (accessed_by|type)=.*", "", str(entry.guard_manager))
            if "RootGuardManager" not in text:
                raise unsupported("the text of Dynamo's guards")
            return set(re.findall(r"[^\W\d]\w*", text))
    raise Refusal("runs compiled code whose guards are gone")


def is_generated(names: dict[str, Any]) -> bool:
    """Whether these are the globals of a module that Inductor wrote."""
    return str(names.get("__name__")).startswith("torch._inductor.runtime.compile_tasks.")


@functools.cache
def _kernels_in(path: str) -> dict[str, list[bool]]:
    """For each kernel of a generated module, which of its arguments it may write."""
    source, kernels = Path(path).read_text(), {}
    if "CppWrapperCodeCache" in source:
        raise Refusal("runs code that Inductor made with cpp_wrapper")
    for name, language, listed in _KERNEL.findall(source):
        if language != "cpp_pybinding":
            raise Refusal(f"runs a kernel that Inductor made with {language}")
        types = ast.literal_eval(listed)
        if not all(each.endswith(("*", "int64_t")) for each in types):
            raise Refusal("runs a kernel of Inductor's that takes a float")
        kernels[name] = [not each.startswith("const") for each in types]
    return kernels


@contextlib.contextmanager
def reporting_kernels(names: dict[str, Any], report: Callable[..., None]) -> Iterator[None]:
    """Has each kernel of a generated module call `report(name, address, args, writes)` first."""

    def spy(name: str, kernel: Any, writes: list[bool]) -> Callable[..., None]:
        library = ctypes.CDLL(inspect.unwrap(kernel).__self__.__file__)
        address = ctypes.cast(library.kernel, ctypes.c_void_p).value

        def call(*args: Any) -> None:
            report(name, address, args, writes)
            kernel(*args)

        call.__wrapped__ = kernel  # type: ignore[attr-defined]
        return call

    kernels = _kernels_in(names["__file__"])
    originals = {name: names[name] for name in kernels}
    names.update({name: spy(name, originals[name], writes) for name, writes in kernels.items()})
    try:
        yield
    finally:
        names.update(originals)


def constants_in(names: dict[str, Any]) -> list[Any]:
    """The tensors that are a part of a generated module, such as frozen weights."""
    return [value for value in names.values() if isinstance(value, torch.Tensor)]


def compile_with_inductor(
    module: Any, inputs: Any, wrap: Callable[..., Any], mode: str | None, options: dict[str, Any]
) -> Any:
    """Compiles as Inductor does, with `wrap(call, globals)` in place of each generated `call`."""

    def compile_piece(*args: Any, **kwargs: Any) -> Any:
        piece = find("compile_fx_inner")(*args, **kwargs)
        call = getattr(piece, "current_callable", None)  # a graph with no operators has none
        if call is not None:
            piece.current_callable = wrap(call, _generated_globals(call))
        return piece

    settings = {
        "allow_buffer_reuse": False,  # the graph does better, given each buffer's true life
        **(find("inductor_modes")(mode) if mode else {}),
        **options,
    }
    with find("functorch_config")(enable_autograd_cache=False):  # a hit would skip compile_piece
        return find("compile_fx")(
            module, inputs, inner_compile=compile_piece, config_patches=settings
        )


def _generated_globals(call: Any) -> dict[str, Any] | None:
    names = getattr(call, "__globals__", {})
    return names if is_generated(names) else None
