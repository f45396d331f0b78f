"""Which devices there are, and which is the current one."""

from __future__ import annotations

import ctypes

from .. import _default_device, _native
from .._comm import Communicator
from .._compat import devices_of
from .._inventory import devices
from ._places import DeviceLike, Place, place_of, resolve

_BUILT_IN = ("cpu", "gpu")
_CUDNN_NAMES = ("libcudnn.so", "libcudnn.so.9", "libcudnn.so.8")


def set_device(device: DeviceLike) -> Place:
    """Sets the default device for all threads, and returns its Place."""
    found = resolve(device)
    _default_device.set_device(found)
    return place_of(found)


def get_device() -> str:
    """The current device: "cpu", or such as "gpu:0"."""
    return _native.get_current_device().name


def set_default_device(device: DeviceLike) -> None:
    """As `set_device`."""
    set_device(device)


def get_default_device() -> _native.Device:
    """The current device, which has a `type` and an `index`."""
    return _native.get_current_device()


def current_device() -> int:
    """The current device's index."""
    return _native.get_current_device().index


def is_available() -> bool:
    """Whether there is a device besides the CPU."""
    return device_count() > 0


def device_count(dev_type: str | None = None) -> int:
    """How many devices a type has: by default the GPUs if any, else the first custom type's."""
    if dev_type is None:
        types = ["gpu", *get_all_custom_device_type()]
        return next(filter(None, map(len, map(devices_of, types))), 0)
    if not isinstance(dev_type, str):
        raise ValueError(f"expected a device type such as 'gpu', not {dev_type!r}")
    return _native.device_count(dev_type)


def get_all_device_type() -> list[str]:
    """The types that have a device, such as ["cpu", "gpu"]."""
    return list(dict.fromkeys(device.type for device in devices()))


def get_all_custom_device_type() -> list[str]:
    """The types of `get_available_custom_device`."""
    return list(dict.fromkeys(device.type for device in _custom_devices()))


def get_available_device() -> list[str]:
    """Every device, such as ["cpu", "gpu:0"]."""
    return [device.name for device in devices()]


def get_available_custom_device() -> list[str]:
    """As `get_available_device`, without the CPU and GPUs, and with OpenCL's last."""
    return [device.name for device in _custom_devices()]


def _custom_devices() -> list[_native.Device]:
    """Programs take the first for the vendor's card, while OpenCL's is often just the CPU again."""
    found = (device for device in devices() if device.type not in _BUILT_IN)
    return sorted(found, key=lambda device: device.type == "opencl")


def is_compiled_with_cuda() -> bool:
    """Whether the CUDA back end is part of this installation, even on a machine with no GPU."""
    return "gpu" in _native._backend_names()


def is_compiled_with_rocm() -> bool:
    """Whether the GPUs are AMD's, or a plug-in named "rocm" or "dcu" has devices."""
    if any(gpu.properties.driver == "hip" for gpu in devices_of("gpu")):
        return True
    return is_compiled_with_custom_device("rocm") or is_compiled_with_custom_device("dcu")


def is_compiled_with_xpu() -> bool:
    """Whether a plug-in named "xpu" has devices."""
    return is_compiled_with_custom_device("xpu")


def is_compiled_with_ipu() -> bool:
    """Whether a plug-in named "ipu" has devices."""
    return is_compiled_with_custom_device("ipu")


def is_compiled_with_custom_device(device_type: str) -> bool:
    """Whether there are devices of that very type, unless it is that of the CPU or of GPUs."""
    found = devices_of(device_type)
    return bool(found) and found[0].type == device_type.lower() and found[0].type not in _BUILT_IN


def is_compiled_with_distribute() -> bool:
    """Whether collectives can run here: on MPI, or on some device's own library."""
    return any(Communicator.absence(device) is None for device in devices())


def is_compiled_with_cinn() -> bool:
    """False, since CINN is Paddle's own compiler."""
    return False


def get_cudnn_version() -> int | None:
    """The version of a cuDNN that can be loaded, such as 90100, or None. Headrace uses none."""
    for name in _CUDNN_NAMES:
        try:
            get_version = ctypes.CDLL(name).cudnnGetVersion
        except (OSError, AttributeError):
            continue
        get_version.restype = ctypes.c_size_t
        return int(get_version())
    return None
