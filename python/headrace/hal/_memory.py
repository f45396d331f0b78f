"""The memory functions of `headrace.runtime`, under their deprecated names."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from typing import Any, TypeVar

from .. import runtime
from ._devices import device_of

_Result = TypeVar("_Result")

_warned: set[str] = set()


def _call(twin: Callable[[], _Result], device_target: str | None) -> _Result:
    with device_of(device_target):
        if (name := twin.__name__) not in _warned:
            _warned.add(name)
            message = f"headrace.hal.{name} is deprecated; use headrace.runtime.{name}"
            warnings.warn(message, DeprecationWarning, stacklevel=3)
        return twin()


def memory_stats(device_target: str | None = None) -> dict[str, Any]:
    """As `runtime.memory_stats`, but `{}` and a warning until the device has started."""
    stats = _call(runtime.memory_stats, device_target)
    if (device := device_of(device_target)).is_started:
        return stats
    warnings.warn(f"{device} has not started, so it has no memory statistics", stacklevel=2)
    return {}


def empty_cache() -> None:
    """As `runtime.empty_cache`."""
    _call(runtime.empty_cache, None)


def memory_summary(device_target: str | None = None) -> str:
    """As `runtime.memory_summary`, for that target."""
    return _call(runtime.memory_summary, device_target)


def memory_allocated(device_target: str | None = None) -> int:
    """As `runtime.memory_allocated`, for that target."""
    return _call(runtime.memory_allocated, device_target)


def memory_reserved(device_target: str | None = None) -> int:
    """As `runtime.memory_reserved`, for that target."""
    return _call(runtime.memory_reserved, device_target)


def max_memory_allocated(device_target: str | None = None) -> int:
    """As `runtime.max_memory_allocated`, for that target."""
    return _call(runtime.max_memory_allocated, device_target)


def max_memory_reserved(device_target: str | None = None) -> int:
    """As `runtime.max_memory_reserved`, for that target."""
    return _call(runtime.max_memory_reserved, device_target)


def reset_max_memory_allocated(device_target: str | None = None) -> None:
    """As `runtime.reset_max_memory_allocated`, for that target."""
    _call(runtime.reset_max_memory_allocated, device_target)


def reset_max_memory_reserved(device_target: str | None = None) -> None:
    """As `runtime.reset_max_memory_reserved`, for that target."""
    _call(runtime.reset_max_memory_reserved, device_target)


def reset_peak_memory_stats(device_target: str | None = None) -> None:
    """As `runtime.reset_peak_memory_stats`, for that target."""
    _call(runtime.reset_peak_memory_stats, device_target)
