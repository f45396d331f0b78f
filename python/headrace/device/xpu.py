"""The functions of `headrace.device`, for devices of the plug-in named "xpu" alone."""

from __future__ import annotations

from typing import Self

from .._compat import devices_of
from . import _streams
from ._functions import Functions
from ._places import resolve
from ._streams import stream_guard

__all__ = [
    "Event",
    "Stream",
    "current_stream",
    "default_stream",
    "device_count",
    "empty_cache",
    "get_device_capability",
    "get_device_name",
    "get_device_properties",
    "max_memory_allocated",
    "max_memory_reserved",
    "memory_allocated",
    "memory_reserved",
    "memory_total",
    "memory_used",
    "reset_max_memory_allocated",
    "reset_max_memory_reserved",
    "stream_guard",
    "synchronize",
]


class Stream(_streams.Stream):
    """As `headrace.device.Stream`, on a device of this type."""

    _only_type = "xpu"


class Event(_streams.Event):
    """As `headrace.device.Event`, for the current device of this type."""

    def __new__(
        cls, enable_timing: bool = False, blocking: bool = False, interprocess: bool = False
    ) -> Self:
        return super().__new__(cls, resolve(None, "xpu"), enable_timing, blocking, interprocess)


def device_count() -> int:
    """How many there are, which may be none."""
    return len(devices_of("xpu"))


_shared = Functions(Stream)
current_stream = _shared.current_stream
default_stream = _shared.default_stream
empty_cache = _shared.empty_cache
get_device_capability = _shared.get_device_capability
get_device_name = _shared.get_device_name
get_device_properties = _shared.get_device_properties
max_memory_allocated = _shared.max_memory_allocated
max_memory_reserved = _shared.max_memory_reserved
memory_allocated = _shared.memory_allocated
memory_reserved = _shared.memory_reserved
memory_total = _shared.memory_total
memory_used = _shared.memory_used
reset_max_memory_allocated = _shared.reset_max_memory_allocated
reset_max_memory_reserved = _shared.reset_max_memory_reserved
synchronize = _shared.synchronize
