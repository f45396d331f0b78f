"""The interface of `paddle.device`, on any device. docs/porting.md lists the differences.

A device is given as None (the current one), an index among those of the current type, a Place, a
`headrace.Device`, or a name such as "cpu", "gpu" or "cuda:1". Anything else is a ValueError.
"""

from . import cuda, xpu
from ._functions import Functions as _Functions
from ._inventory import (
    current_device,
    device_count,
    get_all_custom_device_type,
    get_all_device_type,
    get_available_custom_device,
    get_available_device,
    get_cudnn_version,
    get_default_device,
    get_device,
    is_available,
    is_compiled_with_cinn,
    is_compiled_with_cuda,
    is_compiled_with_custom_device,
    is_compiled_with_distribute,
    is_compiled_with_ipu,
    is_compiled_with_rocm,
    is_compiled_with_xpu,
    set_default_device,
    set_device,
)
from ._places import CPUPlace, CUDAPlace, CustomPlace, IPUPlace, Place, XPUPlace
from ._streams import (
    Event,
    Stream,
    device,
    device_guard,
    get_stream_from_external,
    is_current_stream_capturing,
    set_stream,
    stream_guard,
)

__all__ = [
    "CPUPlace",
    "CUDAPlace",
    "CustomPlace",
    "Event",
    "IPUPlace",
    "Place",
    "Stream",
    "StreamContext",
    "XPUPlace",
    "cuda",
    "current_device",
    "current_stream",
    "default_stream",
    "device",
    "device_count",
    "device_guard",
    "empty_cache",
    "get_all_custom_device_type",
    "get_all_device_type",
    "get_available_custom_device",
    "get_available_device",
    "get_cudnn_version",
    "get_default_device",
    "get_device",
    "get_device_capability",
    "get_device_name",
    "get_device_properties",
    "get_stream_from_external",
    "is_available",
    "is_compiled_with_cinn",
    "is_compiled_with_cuda",
    "is_compiled_with_custom_device",
    "is_compiled_with_distribute",
    "is_compiled_with_ipu",
    "is_compiled_with_rocm",
    "is_compiled_with_xpu",
    "is_current_stream_capturing",
    "max_memory_allocated",
    "max_memory_reserved",
    "memory_allocated",
    "memory_reserved",
    "reset_max_memory_allocated",
    "reset_max_memory_reserved",
    "reset_peak_memory_stats",
    "set_default_device",
    "set_device",
    "set_stream",
    "stream",
    "stream_guard",
    "synchronize",
    "xpu",
]

_shared = _Functions(Stream)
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
reset_max_memory_allocated = _shared.reset_max_memory_allocated
reset_max_memory_reserved = _shared.reset_max_memory_reserved
reset_peak_memory_stats = _shared.reset_peak_memory_stats
synchronize = _shared.synchronize

StreamContext = stream = stream_guard
