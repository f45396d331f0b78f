"""CuPy's device memory."""

from __future__ import annotations

import collections
import functools
import importlib
import itertools
import sys
import weakref
from typing import Any

from .._errors import OutOfMemoryError, UnsupportedError
from .._locks import new_lock
from .._native import Buffer, Device, Stream
from ._driver import check_driver


def use_for_cupy() -> None:
    """Has CuPy's new arrays come from each GPU's current pool, in the order of CuPy's streams."""
    cuda = importlib.import_module("cupy").cuda
    check_driver("CuPy", cuda.runtime.is_hip)
    cuda.set_allocator(_allocator().allocate)


@functools.cache
def _allocator() -> _Allocator:
    """It is never dropped, since its streams must go in order."""
    return _Allocator(importlib.import_module("cupy"))


class _Adoption:
    """One of CuPy's streams, kept alive for as long as Headrace may touch its handle."""

    def __init__(self, theirs: Any, index: int) -> None:
        self.theirs, self.index = theirs, index
        self.ours = Stream.wrap(theirs.ptr, Device("gpu", index))
        self.owners: weakref.WeakSet[_Owner] = weakref.WeakSet()
        self.latest_allocation = 0  # its number

    def __del__(self) -> None:
        vars(self).pop("ours", None)  # before theirs can go

    def is_capturing(self) -> bool:
        return bool(self.theirs.ptr and self.theirs.is_capturing())


class _Owner:
    """What CuPy holds on to. The buffer goes first, since its release uses the streams."""

    __slots__ = ("__weakref__", "adoption", "allocator", "buffer", "number")

    def __init__(self, allocator: _Allocator, adoption: _Adoption, number: int) -> None:
        self.allocator, self.adoption, self.number = allocator, adoption, number
        self.buffer: Buffer | None = None
        adoption.owners.add(self)

    def __del__(self) -> None:
        try:
            if self.buffer is not None and not sys.is_finalizing():
                self.allocator.prepare_release(self, self.buffer)
        finally:
            self.buffer = None


class _Allocator:
    # Programs that make a stream for each task would otherwise pile them up.
    STREAMS_KEPT = 64

    def __init__(self, cupy: Any) -> None:
        self._cuda, self._their_pool = cupy.cuda, cupy.get_default_memory_pool()
        self._lock = new_lock()  # reentrant, since a finalizer may allocate
        self._adoptions: dict[tuple[int, int], _Adoption] = {}
        self._numbers = itertools.count(1)
        self._held: collections.Counter[int] = collections.Counter()  # bytes, for each GPU

    def allocate(self, size: int) -> Any:
        cuda = self._cuda
        index, stream = cuda.runtime.getDevice(), cuda.get_current_stream()
        if stream.ptr and stream.is_capturing():
            raise UnsupportedError(
                "CuPy cannot allocate while its stream is captured: nothing would keep the memory "
                "for the graph's replays. Allocate before the capture, and pass `out=`"
            )
        limit = self._their_pool.get_limit()  # from CUPY_GPU_MEMORY_LIMIT or `set_limit`, or 0
        if limit and self._held[index] + size > limit:
            raise cuda.memory.OutOfMemoryError(size, self._held[index], limit)
        owner = self._owner_on(stream, index)
        ours = owner.adoption.ours
        try:
            owner.buffer = buffer = Buffer(size, stream=ours)
        except OutOfMemoryError as error:
            pool = ours.device.current_pool
            held = pool.memory_stats().current.allocated
            raise cuda.memory.OutOfMemoryError(size, held, pool.limit or 0) from error
        self._held[index] += size
        buffer.record_stream(ours)
        return cuda.MemoryPointer(cuda.UnownedMemory(buffer.address, size, owner, index), 0)

    def prepare_release(self, owner: _Owner, buffer: Buffer) -> None:
        """CuPy does not say which streams use an array, but nearly every use allocates a result.

        So any stream that has allocated since the array was made is taken to be using it.
        """
        own = owner.adoption
        self._held[own.index] -= buffer.nbytes
        for other in list(self._adoptions.values()):
            may_use = other.index == own.index and other.latest_allocation > owner.number
            if may_use and other is not own and not other.is_capturing():
                buffer.record_stream(other.ours)

    def _owner_on(self, stream: Any, index: int) -> _Owner:
        key = index, stream.ptr
        with self._lock:
            if key not in self._adoptions:
                if len(self._adoptions) >= self.STREAMS_KEPT:
                    self._retire_unused()
                self._adoptions[key] = _Adoption(stream, index)
            adoption = self._adoptions[key]
            adoption.latest_allocation = number = next(self._numbers)
            return _Owner(self, adoption, number)

    def _retire_unused(self) -> None:
        for key, adoption in list(self._adoptions.items()):
            is_free = key[1] and not adoption.owners and not adoption.is_capturing()
            if is_free and adoption.theirs.done:
                del self._adoptions[key]
