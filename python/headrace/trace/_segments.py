"""The address ranges that an allocator holds from the driver at one moment."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterator
from typing import NamedTuple

from ._trace import Flag


class Segment(NamedTuple):
    address: int
    size: int
    stream: int
    pool: int
    flags: int
    stack: int

    @property
    def end(self) -> int:
        return self.address + self.size

    def continues_in(self, other: Segment) -> bool:
        """Neighbouring pages of one expandable segment count as one range."""
        are_alike = (self.stream, self.pool) == (other.stream, other.pool)
        are_expandable = bool(self.flags & other.flags & Flag.EXPANDABLE)
        return are_expandable and are_alike and self.end == other.address


class Segments:
    """Ranges that never overlap, in address order."""

    def __init__(self) -> None:
        self._items: list[Segment] = []

    def __iter__(self) -> Iterator[Segment]:
        return iter(self._items)

    def _first_ending_after(self, address: int) -> int:
        return bisect_right(self._items, address, key=lambda item: item.end)

    def find(self, address: int) -> Segment | None:
        index = self._first_ending_after(address)
        found = self._items[index] if index < len(self._items) else None
        return found if found and found.address <= address else None

    def gaps(self, start: int, end: int) -> list[tuple[int, int]]:
        """The parts of that range which are not held."""
        gaps, index = [], self._first_ending_after(start)
        while index < len(self._items) and (held := self._items[index]).address < end:
            if held.address > start:
                gaps.append((start, held.address))
            start, index = held.end, index + 1
        return [*gaps, (start, end)] if start < end else gaps

    def remove(self, address: int, size: int) -> list[Segment]:
        """Gives the ranges that lost anything, as they were."""
        end = address + size
        first = last = self._first_ending_after(address)
        while last < len(self._items) and self._items[last].address < end:
            last += 1
        touched, rest = self._items[first:last], []
        if touched and touched[0].address < address:
            rest.append(touched[0]._replace(size=address - touched[0].address))
        if touched and touched[-1].end > end:
            rest.append(touched[-1]._replace(address=end, size=touched[-1].end - end))
        self._items[first:last] = rest
        return touched

    def add(self, new: Segment) -> None:
        self.remove(new.address, new.size)
        first = last = self._first_ending_after(new.address)
        if last < len(self._items) and new.continues_in(after := self._items[last]):
            new = new._replace(size=new.size + after.size, flags=new.flags | after.flags)
            last += 1
        if first and (before := self._items[first - 1]).continues_in(new):
            new = before._replace(size=before.size + new.size, flags=before.flags | new.flags)
            first -= 1
        self._items[first:last] = [new]
