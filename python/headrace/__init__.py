"""Headrace: devices, streams, events, pooled memory and kernel graphs."""

from __future__ import annotations

from . import _exit, _native, _threads
from ._array import Array, from_cuda_array, from_dlpack
from ._capture import capture
from ._comm import Communicator, get_job
from ._default_device import set_device
from ._errors import (
    CompileError,
    DeviceLostError,
    ExecutionError,
    OutOfMemoryError,
    UnsupportedError,
)
from ._graph import Graph
from ._inventory import absent_backends, devices, get_cmake_dir, get_include, get_library, settings
from ._native import (
    Buffer,
    Device,
    Event,
    Kernel,
    Module,
    Pool,
    Stream,
    Watcher,
    device_count,
    get_current_device,
    get_setting,
    load_plugin,
    parse_size,
    partition_streams,
    plan_memory,
    plugin_refusals,
    set_setting,
)
from ._tensors import Dimension, Extent, Tensor, TensorSlice, Variable

__version__ = _native.__version__

_exit.register()
_threads.register()

__all__ = [
    "Array",
    "Block",
    "Buffer",
    "Communicator",
    "CompileError",
    "ComputeLimit",
    "Device",
    "DeviceLostError",
    "DeviceProperties",
    "Dimension",
    "Event",
    "ExecutionError",
    "Extent",
    "Graph",
    "GraphStats",
    "Job",
    "Kernel",
    "MemoryPlan",
    "MemoryStats",
    "MemoryUsage",
    "Module",
    "OutOfMemoryError",
    "Parameter",
    "Pool",
    "Schedule",
    "ScheduledNode",
    "ScheduledTensor",
    "Stream",
    "Tensor",
    "TensorSlice",
    "UnsupportedError",
    "Variable",
    "Watcher",
    "absent_backends",
    "affinity",
    "capture",
    "device_count",
    "devices",
    "from_cuda_array",
    "from_dlpack",
    "get_cmake_dir",
    "get_current_device",
    "get_include",
    "get_job",
    "get_library",
    "get_setting",
    "load_plugin",
    "parse_size",
    "partition_streams",
    "plan_memory",
    "plugin_refusals",
    "set_device",
    "set_setting",
    "settings",
]

# Tracebacks and pickles then use the public names, which outlast the private modules.
for _exception in CompileError, DeviceLostError, ExecutionError, OutOfMemoryError, UnsupportedError:
    _exception.__module__ = __name__

# These are imported when they are first used. Importing `dataclasses`, which the records need,
# takes longer than all the rest of the package.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from . import affinity as affinity
    from . import allocators as allocators
    from . import checker as checker
    from . import device as device
    from . import foreign as foreign
    from . import hal as hal
    from . import runtime as runtime
    from . import torch as torch
    from . import trace as trace
    from ._records import (
        Block,
        ComputeLimit,
        DeviceProperties,
        GraphStats,
        Job,
        MemoryPlan,
        MemoryStats,
        MemoryUsage,
        Parameter,
        Schedule,
        ScheduledNode,
        ScheduledTensor,
    )
    from .device import CPUPlace as CPUPlace
    from .device import CUDAPlace as CUDAPlace
    from .device import CustomPlace as CustomPlace
    from .device import IPUPlace as IPUPlace
    from .device import XPUPlace as XPUPlace
    from .device import device_guard as device_guard
    from .device import get_cudnn_version as get_cudnn_version
    from .device import get_default_device as get_default_device
    from .device import get_device as get_device
    from .device import is_compiled_with_cinn as is_compiled_with_cinn
    from .device import is_compiled_with_cuda as is_compiled_with_cuda
    from .device import is_compiled_with_custom_device as is_compiled_with_custom_device
    from .device import is_compiled_with_distribute as is_compiled_with_distribute
    from .device import is_compiled_with_ipu as is_compiled_with_ipu
    from .device import is_compiled_with_rocm as is_compiled_with_rocm
    from .device import is_compiled_with_xpu as is_compiled_with_xpu
    from .device import set_default_device as set_default_device
else:
    # Paddle has these at its top level too. A star import leaves them out.
    _OF_PADDLE = """CPUPlace CUDAPlace CustomPlace IPUPlace XPUPlace device_guard get_cudnn_version
        get_default_device get_device is_compiled_with_cinn is_compiled_with_cuda
        is_compiled_with_custom_device is_compiled_with_distribute is_compiled_with_ipu
        is_compiled_with_rocm is_compiled_with_xpu set_default_device"""

    def __getattr__(name: str) -> object:
        frameworks = "allocators", "device", "foreign", "hal", "runtime", "torch"
        if name in ("affinity", "checker", "trace", *frameworks):
            __import__(f"{__name__}.{name}")
        elif name in _OF_PADDLE.split():
            return getattr(__getattr__("device"), name)
        elif name in __all__:
            from . import _records

            globals()[name] = getattr(_records, name)
        else:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return globals()[name]

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})


del TYPE_CHECKING
