"""Moving Arrays into one region, so that one copy or collective covers them all."""

from __future__ import annotations

import gc
import time
from itertools import accumulate

from .._array import Array
from .._native import Buffer
from ..runtime._rules import require

__all__ = ["ContiguousTensorsHandle", "combine_tensor_list_contiguous"]

_ALIGNMENT = 512  # HR_BUFFER_ALIGNMENT
_ATTEMPTS = 100


class ContiguousTensorsHandle:
    """Moves Arrays of one dtype and device into one region, and gives flat views of it.

    It waits for the work that uses them, and keeps their values. Each is then a part of the region,
    and takes its views with it. The region lasts while any part does. If an Array is itself a view
    or an import, only it moves. One whose memory is exported or held by a graph is refused.

    With `enable_mem_align` each is padded with zeros, by the device's padding and then to a
    multiple of 512 bytes; without, only the whole is. The CPU pads nothing.
    """

    def __init__(
        self, tensor_list: list[Array] | tuple[Array, ...], enable_mem_align: bool = True
    ) -> None:
        require("tensor_list", tensor_list, list, tuple)
        require("enable_mem_align", enable_mem_align, bool)
        _check(tensor_list)
        for index, tensor in enumerate(tensor_list):
            if _is_shared(tensor):
                raise RuntimeError(
                    f"tensor {index} is exported or held by a graph, which would keep the old "
                    "memory; combine it first"
                )
        first = tensor_list[0]
        sizes = [tensor.nbytes for tensor in tensor_list]
        unit = 1 if first.device.type == "cpu" else _ALIGNMENT
        extra = first.device.properties.padding

        def padding(size: int) -> int:
            return extra + -(size + extra) % unit if size else 0

        slots = [size + (padding(size) if enable_mem_align else 0) for size in sizes]
        if not enable_mem_align:
            slots[-1] += padding(sum(slots))

        self.tensor_list = tuple(tensor_list)
        self.enable_mem_align = enable_mem_align
        self.before_padding_sizes, self.after_padding_sizes = sizes, slots  # in bytes
        self.total_padding_size = sum(slots)  # the bytes of the whole region
        self.handle_shape = self.total_padding_size / first.itemsize
        self._starts = [offset // first.itemsize for offset in accumulate(slots, initial=0)]
        self._region = self._gather()

    def _gather(self) -> Array:
        first = self.tensor_list[0]
        stream = first.device.default_stream
        region = Array(self._starts[-1], first.dtype, first.device, stream)
        region.fill(0, stream)
        places = []
        for tensor, start in zip(self.tensor_list, self._starts, strict=False):
            places.append(region[start : start + tensor.size])
            Buffer.copy_from(places[-1], tensor, stream)
        stream.synchronize()  # so that any stream may use them, and a failed copy moves none
        for tensor, place in zip(self.tensor_list, places, strict=True):
            tensor._point_at(place)
        return region

    def __getitem__(self, item: int | slice) -> Array:
        """A flat view, counted in elements, padding included."""
        if not isinstance(item, slice):
            require("index", item, int)
            item = slice(item, item + 1)
        if item.step not in (None, 1):
            raise ValueError("a view is contiguous, so a slice cannot have a step")
        start, end = _span(item.start, item.stop, self._region.size, "elements")
        return self._region[start:end]

    def slice_by_tensor_index(self, start: int | None = None, end: int | None = None) -> Array:
        """A flat view of the tensors from `start` to before `end`, by default all of them.

        `start` alone is that one tensor. A view of one tensor leaves out its padding.
        """
        if end is None and isinstance(start, int):
            end = start + 1
        start, end = _span(start, end, len(self.tensor_list), "tensors")
        first = self._starts[start]
        last = first + self.tensor_list[start].size if end == start + 1 else self._starts[end]
        return self._region[first:last]

    def __repr__(self) -> str:
        return f"ContiguousTensorsHandle({list(self.tensor_list)}, {self.total_padding_size} bytes)"


def _check(tensors: list[Array] | tuple[Array, ...]) -> None:
    if not tensors:
        raise ValueError("'tensor_list' is empty")
    seen: set[int] = set()
    for index, tensor in enumerate(tensors):
        require(f"tensor_list[{index}]", tensor, Array)
        first = tensors[0]
        if tensor.dtype != first.dtype:
            raise TypeError(f"tensor {index} holds {tensor.dtype}, but the first {first.dtype}")
        if tensor.device != first.device:
            raise ValueError(f"tensor {index} is on {tensor.device}, but the first {first.device}")
        if id(tensor) in seen:
            raise RuntimeError(f"tensor {index} is in 'tensor_list' twice")
        seen.add(id(tensor))


def _is_shared(tensor: Array) -> bool:
    """Waits for its work, and says whether anything but it and its views holds its memory."""
    for attempt in range(_ATTEMPTS):
        tensor.synchronize()
        if tensor._is_exclusive():
            return False
        if attempt == 0:
            gc.collect()  # the holder may be garbage
        time.sleep(0.001)  # the answer is also no while another thread has the allocator's lock
    return True


def _span(start: int | None, end: int | None, count: int, what: str) -> tuple[int, int]:
    require("start", start, int, optional=True)
    require("end", end, int, optional=True)
    start, end = start or 0, count if end is None else end
    if not 0 <= start < end <= count:
        raise ValueError(f"[{start}, {end}) is empty, or lies outside the {count} {what}")
    return start, end


def combine_tensor_list_contiguous(
    tensor_list: list[Array] | tuple[Array, ...], enable_mem_align: bool = True
) -> ContiguousTensorsHandle:
    """Moves the Arrays into one region; see ContiguousTensorsHandle."""
    return ContiguousTensorsHandle(tensor_list, enable_mem_align)
