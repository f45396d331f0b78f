"""The protocols by which arrays and streams pass to and from other libraries."""

from __future__ import annotations

import operator
import sys

from . import _dtypes, _native
from ._errors import UnsupportedError
from ._native import Buffer, Device, Stream

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from ._array import Array

    Imported = tuple[Buffer, tuple[int, ...], str]  # the memory, its shape and its dtype

_DLPACK_VERSION = (1, 1)
_CPU, _CUDA, _ROCM, _UNNAMED = 1, 2, 10, 12  # DLPack's device types
_UNORDERED, _LEGACY_STREAM = -1, 1  # the protocols' numbers for streams

# By device type: the default stream's number, and the numbers that DLPack forbids.
_DEFAULT_STREAMS = {_CUDA: _LEGACY_STREAM, _ROCM: 0}
_FORBIDDEN_STREAMS = {_CUDA: (0,), _ROCM: (1, 2)}

_legacy_streams: dict[Device, Stream] = {}


def _default_stream_of(device: Device) -> int:
    return _DEFAULT_STREAMS.get(device.properties.dlpack_type, 0)


def _name_stream(stream: Stream) -> int:
    """Every driver takes 0 for its default stream, but the protocols may not."""
    return stream.native_handle or _default_stream_of(Device(stream.device))


def _expect_use_on_the_legacy_stream(array: Array) -> None:
    """A consumer may drop an array that its queued work still uses.

    Only this stream can be asked about that later, since any other may have been destroyed.
    """
    device = array.device
    if device not in _legacy_streams:
        _legacy_streams.setdefault(device, Stream.wrap(_default_stream_of(device), device))
    stream = _legacy_streams[device]
    _name_stream(stream)  # adopts it again if the device has been released since
    array.record_stream(stream)


def _stream_on(device: Device, stream: Stream | None) -> Stream:
    if stream is None:
        return device.current_stream
    if not isinstance(stream, Stream):
        raise TypeError(f"expected a Stream, not {type(stream).__name__}")
    if Device(stream.device) is not device:
        raise ValueError(f"the array is on {device}, but the stream is on {Device(stream.device)}")
    return stream


# ---- DLPack ----


def dlpack_device(array: Array) -> tuple[int, int]:
    try:
        return array._dlpack_place()
    except UnsupportedError:
        return _UNNAMED, array.device.index


def _copy_to(array: Array, device: Device) -> Array:
    stream = array.device.current_stream
    if stream.is_capturing:
        raise BufferError("a copy cannot be exported while its stream is being captured")
    copy = type(array)(array.shape, array.dtype, device)
    array._precede(stream)
    Buffer.copy_from(copy, array, stream)
    return copy


def _hand_over(array: Array, device_type: int, stream: int | None) -> None:
    """Orders the consumer after the work that is queued on the array."""
    default = _DEFAULT_STREAMS.get(device_type)
    if stream is None:
        stream = default
    if stream is None:
        array._precede(None)
        return
    stream = operator.index(stream)
    if stream == _UNORDERED:
        return
    if device_type == _CPU:
        raise ValueError(f"host memory has no streams, so `stream` is None, not {stream}")
    if stream < 0 or stream in _FORBIDDEN_STREAMS.get(device_type, ()):
        raise ValueError(
            f"DLPack has no stream {stream} on {array.device}; "
            "CUDA's default streams are 1 and 2, and ROCm's is 0"
        )
    array._precede(stream)
    if stream == default:
        _expect_use_on_the_legacy_stream(array)


def to_dlpack(
    array: Array,
    stream: int | None,
    max_version: tuple[int, int] | None,
    dl_device: tuple[int, int] | None,
    copy: bool | None,
) -> object:
    here = dlpack_device(array)
    there = here if dl_device is None else (int(dl_device[0]), int(dl_device[1]))
    if there not in (here, (_CPU, 0)):
        raise BufferError(f"an array on {array.device} cannot go to DLPack's device {there}")
    if there != here and copy is False:
        raise BufferError(f"an array on {array.device} reaches the host only by a copy")
    is_copy = bool(copy) or there != here
    is_versioned = max_version is not None and max_version[0] >= 1
    if is_copy:
        array = _copy_to(array, Device("cpu") if there[0] == _CPU else array.device)
    try:
        capsule = array._to_capsule(
            array.shape, _dtypes.to_dlpack(array.dtype), is_versioned, is_copy
        )
    except UnsupportedError as error:
        raise BufferError(str(error)) from None
    _hand_over(array, there[0], stream)
    return capsule


def _ask_for_capsule(source: Any, stream: Stream | None) -> tuple[object, Stream | None]:
    """Also gives the stream on which the contents are ready, unless they are so already."""
    device = _native._find_dlpack_device(*source.__dlpack_device__())
    stream = _stream_on(device, stream)
    ready_on = stream if "share_streams" in device.properties.capabilities else None
    keywords = {} if ready_on is None else {"stream": _name_stream(ready_on)}
    try:
        return source.__dlpack__(max_version=_DLPACK_VERSION, **keywords), ready_on
    except TypeError:  # from before DLPack 1.0
        return source.__dlpack__(**keywords), ready_on


def _forbid_resizing(source: Any) -> None:
    """PyTorch's `resize_` would free the memory, unless it has been shared with NumPy."""
    torch = sys.modules.get("torch")
    if torch is None or not isinstance(source, torch.Tensor) or not source.is_cpu:
        return
    # NumPy lacks some dtypes, so it gets the same storage as bytes.
    alias = torch.empty(0, dtype=torch.uint8, device="cpu").set_(source.untyped_storage())
    try:  # noqa: SIM105, since importing `contextlib` is slow
        alias.numpy()
    except RuntimeError:
        pass  # NumPy is not installed


def from_dlpack(source: Any, stream: Stream | None) -> Imported:
    capsule = source
    try:
        if hasattr(source, "__dlpack__"):
            capsule, stream = _ask_for_capsule(source, stream)
        elif type(source).__name__ != "PyCapsule":
            raise TypeError(f"expected an object with __dlpack__, not {type(source).__name__}")
        buffer, shape, dtype = _native._import_capsule(capsule, stream)
    except UnsupportedError as error:
        raise BufferError(str(error)) from None
    name = _dtypes.of_dlpack(*dtype)
    if buffer.nbytes:
        _forbid_resizing(source)
    return buffer, tuple(shape), name


# ---- The buffer protocol ----


def host_layout(array: Array) -> tuple[str, int, tuple[int, ...]]:
    """For the extension: the format, the size of an element and the shape."""
    return _dtypes.to_format(array.dtype), array.itemsize, array.shape


# ---- The CUDA array interface ----


def _check_is_cuda(gpu: Device, advice: str) -> None:
    """Another driver would take CUDA's addresses and streams for its own."""
    if gpu.properties.dlpack_type != _CUDA:
        raise ValueError(f"CUDA's protocols do not apply to {gpu}, which is not NVIDIA's; {advice}")


def to_cuda_array(array: Array) -> dict[str, Any]:
    if array.is_freed or dlpack_device(array)[0] != _CUDA:
        raise AttributeError(f"{array!r} has no __cuda_array_interface__: it is not on a CUDA GPU")
    typestr, stream = _dtypes.to_typestr(array.dtype), array.device.current_stream
    # A consumer keeps the object and never says when it has finished, so the loan, which a capsule
    # that nobody takes is, lasts as long as the object. So must the stream.
    loans = array._loans = getattr(array, "_loans", {})
    if (key := (array.address, stream)) not in loans:
        loans[key] = array._to_capsule((0,), _dtypes.to_dlpack(array.dtype), True, False)
    handle = _name_stream(stream)
    if not stream.is_capturing:
        array._precede(stream)
        array.record_stream(stream)
    _expect_use_on_the_legacy_stream(array)
    return {
        "version": 3,
        "shape": array.shape,
        "typestr": typestr,
        "strides": None,
        "data": (array.address if array.nbytes else 0, array.is_read_only),
        "stream": handle,
    }


def _count_row_major_bytes(shape: tuple[int, ...], strides: Any, itemsize: int) -> int:
    if strides is not None and len(strides) != len(shape):
        raise ValueError(f"the strides {strides} do not go with the shape {shape}")
    size = itemsize
    for axis in reversed(range(len(shape))):
        if strides is not None and 0 not in shape and shape[axis] != 1 and strides[axis] != size:
            raise BufferError(
                f"the array is strided: axis {axis} steps by {strides[axis]} bytes, where "
                f"row-major order needs {size}; make it contiguous first"
            )
        size *= shape[axis]
    return size


def from_cuda_array(source: Any, stream: Stream | None) -> Imported:
    if not hasattr(source, "__cuda_array_interface__"):
        raise TypeError(f"a {type(source).__name__} has no __cuda_array_interface__")
    interface = source.__cuda_array_interface__
    if missing := {"shape", "typestr", "data"} - interface.keys():
        raise ValueError(f"the __cuda_array_interface__ lacks {', '.join(sorted(missing))}")
    if interface.get("mask") is not None:
        raise BufferError("an Array has no mask")
    shape = tuple(map(operator.index, interface["shape"]))
    if min(shape, default=0) < 0:
        raise ValueError(f"the shape {shape} has a negative size")
    dtype = _dtypes.of_typestr(interface["typestr"])
    nbytes = _count_row_major_bytes(shape, interface.get("strides"), _dtypes.size_of(dtype))
    address, read_only = interface["data"] if nbytes else (0, interface["data"][1])
    if address % _dtypes.alignment_of(dtype):
        raise BufferError(f"the array is misaligned: {dtype} cannot start at {address:#x}")
    if (theirs := interface.get("stream")) == 0:
        raise ValueError("the __cuda_array_interface__ names stream 0, which it forbids")

    _check_is_cuda(Device("gpu"), "use from_dlpack")
    device = (
        _native._locate_on_gpu(address) if nbytes else _some_gpu(getattr(stream, "device", None))
    )
    stream = _stream_on(device, stream)
    # Before version 3 a producer names no stream, and nearly always uses the legacy one.
    if interface.get("version", 0) < 3:
        theirs = _LEGACY_STREAM
    if theirs is not None:
        stream._wait_native(theirs)
    ready_on = None if theirs is None else stream
    buffer = Buffer.wrap(
        address, nbytes, device, owner=source, read_only=read_only, ready_on=ready_on
    )
    return buffer, shape, dtype


# ---- The CUDA stream protocol ----


def _some_gpu(device: Any) -> Device:
    """For where a protocol names none: the one given, else the current one, else the first."""
    chosen = Device(device)
    return chosen if device is not None or chosen.type == "gpu" else Device("gpu")


def read_cuda_stream(source: Any, device: Device | None) -> tuple[int, Device]:
    """For the extension: the handle of another library's stream, and the device to adopt it on."""
    described = source.__cuda_stream__
    version, handle = described() if callable(described) else described  # once an attribute
    if version != 0:
        raise ValueError(f"__cuda_stream__ gave version {version}, and Headrace knows only 0")
    device = _some_gpu(source.device if device is None and isinstance(source, Stream) else device)
    if device.type != "gpu":
        raise ValueError(f"a CUDA stream cannot be adopted on {device}")
    _check_is_cuda(device, "wrap the stream's handle")
    return handle, device
