"""Choosing the default device."""

from __future__ import annotations

from ._native import Device, _get_default_device, _set_device

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from ._native import _DeviceLike

# The types that MindSpore has names of its own for.
TARGETS = {"cpu": "CPU", "gpu": "GPU", "npu": "Ascend"}

# Each is given a device that is about to become the default, and may refuse it by raising.
preparations: list[Callable[[Device], None]] = []


def target_of(device_type: str) -> str:
    return TARGETS.get(device_type, device_type)


def set_device(
    device: _DeviceLike = None,
    index: int | None = None,
    *,
    device_target: str | None = None,
    device_id: int | None = None,
) -> None:
    """Sets the default device for all threads: "gpu:1", or ("GPU", 1). None forgets it.

    The last two are MindSpore's names for the first two.
    """
    if None not in (device, device_target) or None not in (index, device_id):
        raise TypeError("set_device() was given one argument under both of its names")
    device = device_target if device is None else device
    index = device_id if index is None else index
    if device is not None or index is not None:
        device = Device(device, index)
        for prepare in preparations:
            prepare(device)
    _set_device(device)
    if device is None:
        for prepare in preparations:
            prepare(_get_default_device())
