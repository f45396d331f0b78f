"""Questions about devices. None of them starts one."""

from __future__ import annotations

import warnings

from .. import _native
from .._compat import devices_of, has_backend
from .._default_device import TARGETS
from .._native import Device, get_current_device
from .._records import Record
from ..runtime._rules import require

_TYPES = {target: device_type for device_type, target in TARGETS.items()}


class DeviceProperties(Record):
    """What a device is."""

    name: str
    major: int  # compute capability or API version; 0 where there is none
    minor: int
    is_multi_gpu_board: None  # no back end reports it
    is_integrated: bool  # the host can touch its memory
    multi_processor_count: int
    total_memory: int
    warp_size: int
    free_memory: int  # 0 until it has started


def _type_of(target: object) -> str:
    """Other back ends go by their types, but MindSpore's three by no other spelling."""
    if isinstance(target, str):
        if target in _TYPES:
            return _TYPES[target]
        if has_backend(target) and target.lower() not in TARGETS:
            return target.lower()
    others = [name for name in _native._backend_names() if name not in TARGETS]
    raise ValueError(f"'device_target' must be one of {[*_TYPES, *others]}, not {target!r}")


def _devices(target: str | None) -> list[Device]:
    require("device_target", target, str, optional=True)
    device_type = get_current_device().type if target is None else _type_of(target)
    return devices_of(device_type) or [Device(device_type)]  # which raises, saying why it is absent


def _device(device_id: int, target: str | None) -> Device:
    devices = _devices(target)
    require("device_id", device_id, int, bool)
    if not 0 <= device_id < len(devices):
        raise ValueError(f"'device_id' must be from 0 to {len(devices) - 1}, not {device_id}")
    return devices[device_id]


def device_of(target: str | None) -> Device:
    """The current device if it is of that target, and else the target's default one."""
    current = get_current_device()
    devices = _devices(target)
    return current if current in devices else Device(devices[0].type)


def is_available(device_target: str) -> bool:
    """Whether there is a device of that target."""
    return bool(devices_of(_type_of(device_target)))


def is_initialized(device_target: str) -> bool:
    """Whether a device of that target has been started, which its first real use does."""
    return any(device.is_started for device in devices_of(_type_of(device_target)))


def device_count(device_target: str | None = None) -> int:
    """How many devices a target has. One that has none is a ValueError that says why."""
    return len(_devices(device_target))


def get_device_name(device_id: int, device_target: str | None = None) -> str:
    """The product, as its maker names it. The CPU's is "CPU"."""
    device = _device(device_id, device_target)
    return "CPU" if device.type == "cpu" else device.properties.name


def get_device_capability(
    device_id: int, device_target: str | None = None
) -> tuple[int, int] | None:
    """The compute capability or API version. None, with a warning, for a device that has none."""
    device = _device(device_id, device_target)
    facts = device.properties
    if facts.major == 0:
        warnings.warn(f"{device} has no compute capability", stacklevel=2)
        return None
    return facts.major, facts.minor


def get_device_properties(device_id: int, device_target: str | None = None) -> DeviceProperties:
    """Its `name`, `major`, `minor`, `multi_processor_count`, `total_memory` and so on."""
    device = _device(device_id, device_target)
    facts = device.properties
    return DeviceProperties(
        name=facts.name,
        major=facts.major,
        minor=facts.minor,
        is_multi_gpu_board=None,
        is_integrated="host_access" in facts.capabilities,
        multi_processor_count=facts.compute_units,
        total_memory=facts.total_memory,
        warp_size=facts.warp_size,
        free_memory=device.memory_info()[0] if device.is_started else 0,
    )


def get_arch_list(device_target: str | None = None) -> str | None:
    """What GPU kernels are compiled for, as "sm_80 sm_90". Other targets warn, and give None."""
    devices = _devices(device_target)
    if devices[0].type != "gpu":
        warnings.warn(f"{devices[0].device_target} has no list of architectures", stacklevel=2)
        return None
    facts = [device.properties for device in devices]
    found = {(each.major, each.minor, each.architecture.partition(":")[0]) for each in facts}
    return " ".join(name for *_, name in sorted(found))
