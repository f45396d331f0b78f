"""Places, and the other ways to name a device."""

from __future__ import annotations

from typing import TypeAlias

from .._native import Device, get_current_device


class Place:
    """A device's type and index, whether or not it is present. It goes wherever a Device does."""

    __slots__ = ("_index", "_type")

    def __init__(self, device_type: str, device_id: int) -> None:
        if not isinstance(device_type, str):
            raise TypeError(f"a device's type is a str, not {type(device_type).__name__}")
        if not isinstance(device_id, int) or isinstance(device_id, bool):
            raise TypeError(f"a device's index is an int, not {type(device_id).__name__}")
        if device_id < 0:
            raise ValueError(f"a device's index cannot be {device_id}")
        self._type, self._index = device_type.lower(), device_id

    def get_device_type(self) -> str:
        """Such as "gpu"."""
        return self._type

    def get_device_id(self) -> int:
        """Its index among the devices of that type."""
        return self._index

    @property
    def _device_name(self) -> str:  # the extension reads it
        return f"{self._type}:{self._index}"

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Place):
            return NotImplemented
        return self._device_name == other._device_name

    def __hash__(self) -> int:
        return hash(self._device_name)

    def __repr__(self) -> str:
        return "Place(cpu)" if self._device_name == "cpu:0" else f"Place({self._device_name})"


class CPUPlace(Place):
    """The CPU."""

    def __init__(self) -> None:
        super().__init__("cpu", 0)


class CUDAPlace(Place):
    """A GPU."""

    def __init__(self, dev_id: int) -> None:
        super().__init__("gpu", dev_id)


class XPUPlace(Place):
    """A device of the plug-in named "xpu"."""

    def __init__(self, dev_id: int) -> None:
        super().__init__("xpu", dev_id)


class IPUPlace(Place):
    """The first device of the plug-in named "ipu"."""

    def __init__(self) -> None:
        super().__init__("ipu", 0)


class CustomPlace(Place):
    """A device of any other type, such as "opencl"."""

    def __init__(self, device_type: str, device_id: int = 0) -> None:
        super().__init__(device_type, device_id)


DeviceLike: TypeAlias = Place | Device | str | int | None


def place_of(device: Device) -> Place:
    match device.type, device.index:
        case "cpu", _:
            return CPUPlace()
        case "gpu", index:
            return CUDAPlace(index)
        case "xpu", index:
            return XPUPlace(index)
        case "ipu", 0:
            return IPUPlace()
    return CustomPlace(device.type, device.index)


def resolve(device: DeviceLike, only_type: str | None = None) -> Device:
    """The device that an argument names. An int is an index of `only_type`, or the current type."""
    if device is None:
        current = get_current_device()
        return current if only_type in (None, current.type) else Device(only_type)
    if isinstance(device, int) and not isinstance(device, bool):
        return Device(only_type or get_current_device().type, device)
    if not isinstance(device, Place | Device | str):
        raise ValueError(f"expected a Place, an index or a name such as 'gpu:0', not {device!r}")
    found = Device(device)
    if only_type not in (None, found.type):
        raise ValueError(f"{found} is not a device of the type {only_type}")
    return found
