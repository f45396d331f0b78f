"""The private functions beneath `torch.cuda`, which would call the driver."""

from __future__ import annotations

import functools
import os
from collections import defaultdict
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from ..._errors import UnsupportedError
from ..._run.dry import tell
from .._compile import torch
from .._device import native
from .rules import MULTIPROCESSORS, THREADS_OF_ONE

C = torch._C

MOST_DEVICES = 16  # as in streams.h

_USUAL_MEMORY = 80 << 30
_CUDNN_VERSION = 91900  # as in kernels.h
_STREAMS_OF_A_PRIORITY = 31  # as in streams.h

# They tune or observe the real allocator and driver.
_WITHOUT_EFFECT = (
    *("record_memory_history", "record_memory_history_legacy", "attach_out_of_memory_observer"),
    *("setMemoryFraction", "set_sync_debug_mode", "ipc_collect", "sleep"),
    *("resetPeakHostMemoryStats", "resetAccumulatedHostMemoryStats"),
)

# They ask NVML.
_GAUGES = "utilization", "memory_usage", "temperature", "power_draw", "clock_rate"

_used_devices: set[int] = set()


def _nothing(*args: Any, **options: Any) -> None:
    pass


class Stream(torch.Stream):  # type: ignore[misc]
    def __new__(cls, device: Any = None, priority: int = 0, **ids: int) -> Any:
        if ids:
            return super().__new__(cls, ids["stream_id"], ids["device_index"], ids["device_type"])
        index = torch.cuda._get_device_index(device, optional=True)
        return super().__new__(cls, torch.device("cuda", index), priority=priority)

    @property
    def cuda_stream(self) -> int:
        return int(self.stream_id)

    @property
    def priority(self) -> int:
        return -1 if self.stream_id > _STREAMS_OF_A_PRIORITY else 0

    @staticmethod
    def priority_range() -> tuple[int, int]:
        return 0, -1


class _EventKind(type):
    def __instancecheck__(cls, other: object) -> bool:
        return isinstance(other, torch.Event)


class Event(metaclass=_EventKind):
    """It makes a torch.Event, since the methods of that refuse a subclass."""

    def __new__(cls, enable_timing: bool = False, *args: Any, **options: Any) -> Any:
        return torch.Event("cuda", enable_timing=enable_timing)


def _properties(total_memory: int) -> SimpleNamespace:
    return SimpleNamespace(
        name="NVIDIA H100 (dry run)",
        major=9,
        minor=0,
        total_memory=total_memory,
        multi_processor_count=MULTIPROCESSORS,
        max_threads_per_multi_processor=THREADS_OF_ONE,
        regs_per_multiprocessor=65536,
        shared_memory_per_block=49152,
        shared_memory_per_block_optin=232448,
        shared_memory_per_multiprocessor=233472,
        L2_cache_size=50 << 20,
        clock_rate=1_980_000,
        memory_clock_rate=2_619_000,
        memory_bus_width=5120,
        max_threads_per_block=1024,
        warp_size=32,
        is_integrated=0,
        is_multi_gpu_board=0,
        gcnArchName="",
        uuid="",
    )


def _ids_of(stream: Any) -> tuple[int, int, int]:
    return stream.stream_id, stream.device_index, stream.device_type


def _exchange_device(index: int) -> int:
    return int(C._accelerator_exchangeDevice(index)) if index >= 0 else -1


def _count_device(index: int) -> None:
    """The machine has whichever GPU the script names."""
    torch.cuda._cached_device_count = max(torch.cuda._cached_device_count, index + 1)


def _set_device(index: int) -> None:
    C._accelerator_setDeviceIndex(index)
    _count_device(index)


def note_device(index: int) -> None:
    """Called for a GPU's first tensor."""
    _count_device(index)
    _used_devices.add(index)
    if len(_used_devices) > 1:
        tell("remark", "One process used several GPUs, and the verdict is of their sum.")


def _snapshot(*args: object) -> dict[str, Any]:
    tell("remark", "PyTorch's snapshots were empty. --output and --html keep the dry run's trace.")
    return {
        "segments": [],
        "device_traces": [[]] * torch.cuda.device_count(),
        "external_annotations": [],
    }


def _no_graphs(*args: object, **options: object) -> None:
    raise UnsupportedError("a dry run cannot capture CUDA graphs")


def _replace_compile() -> None:
    original = torch.compile

    @functools.wraps(original)
    def compile_nothing(*args: Any, **options: Any) -> Any:
        tell("remark", "It ran torch.compile's models eagerly. Compiled, they often need less.")
        return original(*args, **{**options, "fullgraph": False})  # or it must find a graph

    torch.compile = compile_nothing


def _replace_truncated_normal() -> None:
    """PyTorch's draws again until all values are within the bounds, which guesses never are."""
    original = torch.nn.init._no_grad_trunc_normal_

    def fill(tensor: Any, *args: Any, **options: Any) -> Any:
        if not tensor.is_cuda:
            return original(tensor, *args, **options)
        with torch.no_grad():
            return tensor.normal_()

    torch.nn.init._no_grad_trunc_normal_ = fill


def _replace_storages() -> None:
    """PyTorch's call the real allocators directly."""
    make, original = torch.UntypedStorage.__new__, torch.UntypedStorage.resize_

    def new(kind: type, *args: Any, **options: Any) -> Any:
        size, device = args[0] if args else 0, torch.device(options.get("device") or "cpu")
        is_plain = kind is torch.UntypedStorage and type(size) is int and "allocator" not in options
        if is_plain and device.type in ("cpu", "cuda"):
            return torch.empty(size, dtype=torch.uint8, device=device).untyped_storage()
        return make(kind, *args, **options)

    def resize(storage: Any, size: int) -> Any:
        if not storage.is_cuda:
            return original(storage, size)
        native().resize_storage(storage, size)
        return storage

    torch.UntypedStorage.__new__, torch.UntypedStorage.resize_ = staticmethod(new), resize


def replace(limit: int | None, on_start: Callable[[], None]) -> None:
    """`on_start` is called when the script first uses CUDA."""
    total = limit or _USUAL_MEMORY
    cuda = torch.cuda
    ranks = int(os.environ.get("LOCAL_WORLD_SIZE", int(os.environ.get("LOCAL_RANK", 0)) + 1))

    def memory_info(device: object = None) -> tuple[int, int]:
        return max(total - cuda.memory_allocated(), 0), total

    functions = {
        **dict.fromkeys(_WITHOUT_EFFECT, _nothing),
        "init": on_start,
        "isInBadFork": lambda: False,
        "getDeviceCount": lambda: cuda._cached_device_count,
        "getDevice": C._accelerator_getDeviceIndex,
        "setDevice": _set_device,
        "exchangeDevice": _exchange_device,
        "maybeExchangeDevice": _exchange_device,
        "hasPrimaryContext": lambda index: True,
        "canDeviceAccessPeer": lambda first, second: True,
        "getArchFlags": lambda: "sm_90",
        "getCurrentStream": lambda index: _ids_of(C._accelerator_getStream(index)),
        "getCurrentRawStream": lambda index: C._accelerator_getStream(index).stream_id,
        "getDefaultStream": lambda index: (0, *_ids_of(C._accelerator_getStream(index))[1:]),
        "setStream": lambda **ids: C._accelerator_setStream(Stream(**ids)),
        "synchronize": lambda: C._accelerator_synchronizeDevice(cuda.current_device()),
        "emptyCache": C._accelerator_emptyCache,
        "memoryStats": C._accelerator_getDeviceStats,
        "hostMemoryStats": lambda: defaultdict(int),
        "resetPeakMemoryStats": C._accelerator_resetPeakStats,
        "resetAccumulatedMemoryStats": C._accelerator_resetAccumulatedStats,
        "memorySnapshot": _snapshot,
        "getAllocatorBackend": lambda: "native",
        "getMemoryFraction": lambda index: 1.0,
        "clearCublasWorkspaces": native().clear_workspaces,
    }
    for name, function in functions.items():
        setattr(C, f"_cuda_{name}", function)
    for name in _GAUGES:
        setattr(cuda, name, lambda device=None: 0)
    cuda.device_memory_used = cuda.memory_reserved
    cuda._cudart = cuda._cudart or SimpleNamespace()
    cuda._cached_device_count = min(max(ranks, 1), MOST_DEVICES)
    cuda._is_in_bad_fork = C._cuda_isInBadFork
    cuda._exchange_device = cuda._maybe_exchange_device = _exchange_device
    cuda._get_device_properties = lambda index: _properties(total)
    cuda._queued_calls.clear()  # they check the real GPU against this build
    cuda.default_generators = tuple(map(native().default_generator, range(MOST_DEVICES)))
    cuda.Stream = cuda.streams.Stream = Stream
    cuda.Event = cuda.streams.Event = Event
    cuda.mem_get_info = cuda.memory.mem_get_info = torch.accelerator.get_memory_info = memory_info
    cuda.graphs._cuda_isCurrentStreamCapturing = lambda: False
    cuda.CUDAGraph.__new__ = _no_graphs
    cuda.profiler.start = cuda.profiler.stop = _nothing
    cuda.nvtx._nvtx = SimpleNamespace(
        **dict.fromkeys(("rangePushA", "rangePop", "rangeStartA", "rangeEnd", "markA"), _nothing)
    )
    cudnn = torch.backends.cudnn.m
    cudnn._init = cudnn.is_available = lambda: True
    cudnn.version = lambda: _CUDNN_VERSION
    torch._use_cudnn_rnn_flatten_weight = lambda: False
    torch.backends.cuda.is_built = lambda: True
    torch.version.cuda = torch.version.cuda or "13.0"
    _replace_compile()
    _replace_truncated_normal()
    _replace_storages()
