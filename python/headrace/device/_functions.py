"""The functions that `device`, `device.cuda` and `device.xpu` all have."""

from __future__ import annotations

from typing import Generic, TypeVar

from .._native import Device
from .._records import Record
from ._places import DeviceLike, resolve
from ._streams import Stream

_Stream = TypeVar("_Stream", bound=Stream)


class DeviceProperties(Record):
    """What a device is."""

    name: str
    major: int  # compute capability or API version; 0 where there is none
    minor: int
    total_memory: int
    multi_processor_count: int


class Functions(Generic[_Stream]):
    """Its methods are a module's functions, for the type of device that its streams are for."""

    def __init__(self, stream_class: type[_Stream]) -> None:
        self._stream_class = stream_class

    def _find(self, device: DeviceLike) -> Device:
        return resolve(device, self._stream_class._only_type)

    def get_device_properties(self, device: DeviceLike = None) -> DeviceProperties:
        """Its `name`, `major`, `minor`, `total_memory` and `multi_processor_count`."""
        facts = self._find(device).properties
        return DeviceProperties(
            name=facts.name,
            major=facts.major,
            minor=facts.minor,
            total_memory=facts.total_memory,
            multi_processor_count=facts.compute_units,
        )

    def get_device_name(self, device: DeviceLike = None) -> str:
        """The product, as its maker names it."""
        return self._find(device).properties.name

    def get_device_capability(self, device: DeviceLike = None) -> tuple[int, int]:
        """The compute capability or API version, or (0, 0) where there is none."""
        facts = self._find(device).properties
        return facts.major, facts.minor

    def current_stream(self, device: DeviceLike = None) -> _Stream:
        """Where this thread's or task's work on the device goes."""
        return self._stream_class._alias_of(self._find(device).current_stream)

    def default_stream(self, device: DeviceLike = None) -> _Stream:
        """The device's stream for threads that chose no other."""
        return self._stream_class._alias_of(self._find(device).default_stream)

    def synchronize(self, device: DeviceLike = None) -> None:
        """Waits for all the device's streams, and raises the first failure among them."""
        self._find(device).synchronize()

    def memory_allocated(self, device: DeviceLike = None) -> int:
        """The bytes in the device's live buffers, each with any padding and rounded up to 512."""
        return self._find(device).memory_stats().current.allocated

    def memory_reserved(self, device: DeviceLike = None) -> int:
        """The bytes that the device's pools hold from the driver."""
        return self._find(device).memory_stats().current.reserved

    def max_memory_allocated(self, device: DeviceLike = None) -> int:
        """The peak of `memory_allocated`, since the start or the last reset."""
        return self._find(device).memory_stats().peak.allocated

    def max_memory_reserved(self, device: DeviceLike = None) -> int:
        """The peak of `memory_reserved`, since the start or the last reset."""
        return self._find(device).memory_stats().peak.reserved

    def reset_max_memory_allocated(self, device: DeviceLike = None) -> None:
        """Restarts `max_memory_allocated` at the current value."""
        self._find(device).reset_peaks("allocated", "requested")

    def reset_max_memory_reserved(self, device: DeviceLike = None) -> None:
        """Restarts `max_memory_reserved` at the current value."""
        self._find(device).reset_peaks("reserved")

    def reset_peak_memory_stats(self, device: DeviceLike = None) -> None:
        """Restarts every peak at its current value."""
        self._find(device).reset_peaks()

    def memory_total(self, device: DeviceLike = None) -> int:
        """The bytes of memory that the device has."""
        return self._find(device).memory_info()[1]

    def memory_used(self, device: DeviceLike = None) -> int:
        """The bytes that its driver counts as taken, by any process."""
        free, total = self._find(device).memory_info()
        return total - free

    def memory_summary(self, device: DeviceLike = None) -> None:
        """Prints the table of `headrace.runtime.memory_summary`."""
        from ..runtime import memory_summary  # which is slow to import

        with self._find(device):
            print(end=memory_summary())

    def empty_cache(self) -> None:
        """Gives the current device's idle memory back to the driver. It does not wait."""
        self._find(None).empty_cache()
