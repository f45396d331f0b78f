"""PyTorch's tensors, on the CPU and on CUDA, through torch_shim.cpp."""

from __future__ import annotations

import ctypes
import importlib

from .._errors import UnsupportedError
from .._locks import new_lock
from .._native import Pool, parse_size
from ._driver import check_driver
from ._host import MIN_SIZE, pool_for, trim_pool_of
from ._shim import load_shim

# The setters of PyTorch's pluggable allocator, and the shim's function for each.
_CUDA_HOOKS = {
    "set_record_stream_fn": "headrace_cuda_record_stream",
    "set_reset_fn": "headrace_cuda_empty_cache",
    "set_memory_fraction_fn": "headrace_cuda_set_fraction",
    "set_begin_allocate_to_pool": "headrace_cuda_begin_capture",
    "set_end_allocate_to_pool_fn": "headrace_cuda_end_capture",
    "set_release_pool": "headrace_cuda_release_graph_pool",
}

_lock = new_lock()
_in_use: set[str] = set()


def use_for_torch(pool: Pool | None = None, *, min_size: int | str = MIN_SIZE) -> Pool:
    """Has PyTorch's new CPU tensors of at least `min_size` bytes come from a pool, and returns it.

    Without `pool` that is the one named "torch". Make the first call before other threads use
    PyTorch. It needs a C++ compiler, once for each version of PyTorch.
    """
    pool = pool_for("torch", pool)
    with _lock:
        _set_cpu_pool(pool._address, parse_size(min_size))
        _in_use.add("cpu")
    return pool


def stop_for_torch() -> None:
    """Undoes `use_for_torch`. The tensors made meanwhile stay valid."""
    with _lock:
        if "cpu" in _in_use:
            _set_cpu_pool(None, 0)
    trim_pool_of("torch")


def _set_cpu_pool(address: int | None, min_size: int) -> None:
    function = load_shim().headrace_cpu_set_pool
    function.restype = ctypes.c_bool
    if not function(ctypes.c_void_p(address), ctypes.c_size_t(min_size)):
        raise UnsupportedError("another library has replaced PyTorch's CPU allocator")


def use_for_torch_cuda() -> None:
    """Has PyTorch's CUDA tensors come from each GPU's default pool, for the rest of the process.

    Call it before PyTorch first uses CUDA. A GPU that is not a peer of all the others gets a pool
    of whole segments instead, named "torch", since PyTorch could not copy its mapped pages to them.
    """
    torch = importlib.import_module("torch")
    with _lock:
        if "cuda" in _in_use:
            return
        if torch.version.cuda is None and torch.version.hip is None:
            raise UnsupportedError(f"PyTorch {torch.__version__} was not built for CUDA or ROCm")
        if torch.cuda.is_initialized():
            raise RuntimeError(
                "PyTorch has already started CUDA, and its allocator can no longer be changed: "
                "call use_for_torch_cuda() first"
            )
        check_driver(f"PyTorch {torch.__version__}", torch.version.hip is not None)
        shim = load_shim()
        allocator = torch.cuda.memory.CUDAPluggableAllocator(
            shim._name, "headrace_cuda_allocate", "headrace_cuda_free"
        )
        for setter, function in _CUDA_HOOKS.items():
            if not hasattr(allocator.allocator(), setter):
                raise UnsupportedError(
                    f"PyTorch {torch.__version__} lacks {setter}, without which its streams and "
                    "graphs are not safe on another allocator"
                )
            address = ctypes.cast(getattr(shim, function), ctypes.c_void_p).value
            getattr(allocator.allocator(), setter)(address)
        torch.cuda.memory.change_current_allocator(allocator)
        _in_use.add("cuda")
