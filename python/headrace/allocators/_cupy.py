"""CuPy's device memory."""

from __future__ import annotations

import functools
import importlib
import weakref
from typing import Any

from .._errors import OutOfMemoryError, UnsupportedError
from .._locks import new_lock
from .._native import Buffer, Device, Stream


def use_for_cupy() -> None:
    """Has CuPy's new arrays come from each GPU's current pool, in the order of CuPy's streams."""
    cuda = importlib.import_module("cupy").cuda
    Device("gpu")  # says why, if there is none
    cuda.set_allocator(_allocator().allocate)


@functools.cache
def _allocator() -> _Allocator:
    """It is never dropped, since its streams must go in order."""
    return _Allocator(importlib.import_module("cupy").cuda)


class _Adoption:
    """One of CuPy's streams, kept alive for as long as Headrace may touch its handle."""

    def __init__(self, theirs: Any, index: int) -> None:
        self.theirs = theirs
        self.ours = Stream.wrap(theirs.ptr, Device("gpu", index))
        self.owners: weakref.WeakSet[_Owner] = weakref.WeakSet()


class _Owner:
    """What CuPy holds on to. The buffer goes first, since its release uses the stream."""

    __slots__ = ("__weakref__", "adoption", "buffer")

    def __init__(self, adoption: _Adoption) -> None:
        self.adoption = adoption
        self.buffer: Buffer | None = None
        adoption.owners.add(self)

    def __del__(self) -> None:
        self.buffer = None


class _Allocator:
    # Programs that make a stream for each task would otherwise pile them up.
    STREAMS_KEPT = 64

    def __init__(self, cuda: Any) -> None:
        self._cuda = cuda
        self._lock = new_lock()  # reentrant, since a finalizer may allocate
        self._adoptions: dict[tuple[int, int], _Adoption] = {}

    def allocate(self, size: int) -> Any:
        cuda = self._cuda
        index, stream = cuda.runtime.getDevice(), cuda.get_current_stream()
        if stream.ptr and stream.is_capturing():
            raise UnsupportedError(
                "CuPy cannot allocate while its stream is captured: nothing would keep the memory "
                "for the graph's replays. Allocate before the capture, and pass `out=`"
            )
        owner = self._owner_on(stream, index)
        ours = owner.adoption.ours
        try:
            owner.buffer = buffer = Buffer(size, stream=ours)
        except OutOfMemoryError as error:
            pool = ours.device.current_pool
            held = pool.memory_stats().current.allocated
            raise cuda.memory.OutOfMemoryError(size, held, pool.limit or 0) from error
        buffer.record_stream(ours)
        return cuda.MemoryPointer(cuda.UnownedMemory(buffer.address, size, owner, index), 0)

    def _owner_on(self, stream: Any, index: int) -> _Owner:
        key = index, stream.ptr
        with self._lock:
            if key not in self._adoptions:
                if len(self._adoptions) >= self.STREAMS_KEPT:
                    self._retire_unused()
                self._adoptions[key] = _Adoption(stream, index)
            return _Owner(self._adoptions[key])

    def _retire_unused(self) -> None:
        for key, adoption in list(self._adoptions.items()):
            if key[1] and not adoption.owners and not adoption.theirs.is_capturing():
                del self._adoptions[key], adoption.ours  # before theirs can go
