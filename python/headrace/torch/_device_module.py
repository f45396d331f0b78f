"""This is `torch.headrace`. It has the names of `torch.cuda` that make sense for the device."""

from __future__ import annotations

import contextlib
import os
from typing import Any, TypeAlias

from ._compile import torch
from ._device import NAME, native

Where: TypeAlias = Any  # an index, a name or a torch.device; None is the current device

_process = os.getpid()
_initialized = True  # without it, checkpointing would recompute with other random numbers

Stream, Event = torch.Stream, torch.Event
current_device = torch.accelerator.current_device_index
set_device = torch.accelerator.set_device_index
current_stream = torch.accelerator.current_stream
set_stream = torch.accelerator.set_stream
synchronize = torch.accelerator.synchronize
empty_cache = torch.accelerator.empty_cache
mem_get_info = torch.accelerator.get_memory_info
memory_stats = torch.accelerator.memory_stats
memory_allocated = torch.accelerator.memory_allocated
memory_reserved = torch.accelerator.memory_reserved
max_memory_allocated = torch.accelerator.max_memory_allocated
max_memory_reserved = torch.accelerator.max_memory_reserved
reset_peak_memory_stats = torch.accelerator.reset_peak_memory_stats
reset_accumulated_memory_stats = torch.accelerator.reset_accumulated_memory_stats

default_generators = tuple(map(native().default_generator, range(native().device_count())))


def _index_of(where: Where) -> int:
    if where is not None and not isinstance(where, int):
        if torch.device(where).type != NAME:
            raise ValueError(f"expected a {NAME} device, not {where}")
        where = torch.device(where).index
    return int(current_device()) if where is None or where < 0 else where


def is_available() -> bool:
    return True


def is_initialized() -> bool:
    return True


def _lazy_init() -> None:
    """Without it, PyTorch 2.11 takes the device to be unused, and does not synchronize it."""


def _is_in_bad_fork() -> bool:
    return os.getpid() != _process


def device_count() -> int:
    return len(default_generators)


def device(where: Where) -> Any:
    """A context in which that device is the current one."""
    return torch.accelerator.device_index(_index_of(where))


def stream(chosen: Any) -> Any:
    """A context in which that stream is the current one. None changes nothing."""
    return contextlib.nullcontext() if chosen is None else chosen


def default_stream(where: Where = None) -> Any:
    current = current_stream(_index_of(where))
    return Stream(0, current.device_index, current.device_type)


def synchronize_all() -> None:
    if not _is_in_bad_fork():
        for index in range(device_count()):
            synchronize(index)


def get_amp_supported_dtype() -> list[Any]:
    return [torch.float16, torch.bfloat16]


def manual_seed(seed: int) -> None:
    default_generators[current_device()].manual_seed(seed)


def manual_seed_all(seed: int) -> None:
    for generator in default_generators:
        generator.manual_seed(seed)


def initial_seed() -> int:
    return int(default_generators[current_device()].initial_seed())


def get_rng_state(device: Where = None) -> Any:
    return native().default_generator(_index_of(device)).get_state()


def set_rng_state(new_state: Any, device: Where = None) -> None:
    native().default_generator(_index_of(device)).set_state(new_state)
