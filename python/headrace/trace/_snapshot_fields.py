"""The values in a snapshot. Each `as_` function checks one, and else raises a ValueError."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from operator import itemgetter
from typing import Any

from .._native import _TraceBuilder

_frame_fields = itemgetter("filename", "line", "name")

Record = dict[str, Any]


def describe(value: object) -> str:
    if isinstance(value, str | int | float | None):
        return repr(value)[:40]
    return "a dictionary" if isinstance(value, dict) else f"a {type(value).__name__}"


def as_record(value: object) -> Record:
    if not isinstance(value, dict):
        raise ValueError(f"expected a dictionary, not {describe(value)}")
    return value


def as_list(value: object, name: str) -> Sequence[Any]:
    if not isinstance(value, list | tuple | None):
        raise ValueError(f"{name} must be a list, not {describe(value)}")
    return value or ()


def as_whole(value: Any, name: str, least: int = 0, bits: int = 63) -> int:
    if type(value) is int and least <= value < 1 << bits:
        return value
    if type(value) is float and value.is_integer() and least <= value < 1 << bits:
        if abs(value) < 2**53:
            return int(value)
        raise ValueError(f"{name} {value} has lost digits; write the number in full")
    if isinstance(value, str) and len(value) <= 20 and value.isdecimal():  # to spare JavaScript
        return as_whole(int(value), name, least, bits)
    if value is None:
        raise ValueError(f"{name} is missing")
    wanted = f"a whole number {'' if least else 'from 0 and '}below 2**{bits}"
    raise ValueError(f"{name} must be {wanted}, not {describe(value)}")


def as_pointer(value: Any, name: str) -> int:
    """Some versions write addresses and streams as signed numbers."""
    return as_whole(value, name, -(2**63), 64) % 2**64


def as_text(value: object, name: str) -> bytes:
    if not isinstance(value, str | None):
        raise ValueError(f"{name} must be text, not {describe(value)}")
    return (value or "")[:4096].encode(errors="backslashreplace")


def as_pool(value: object) -> int:
    parts = as_list(value, "a pool's id") or (0, 0)
    high, low = as_whole(parts[0], "a pool's id", 0, 32), as_whole(parts[-1], "a pool's id", 0, 32)
    return high << 32 | low


def read_each(items: object, name: str, read: Callable[[Record], object]) -> None:
    for index, item in enumerate(as_list(items, name)):
        try:
            read(as_record(item))
        except ValueError as error:
            raise ValueError(f"{name}[{index}]: {error}") from None


class Stacks:
    """Lists of frames, as the builder's stacks. A pickle may share one list among many events."""

    def __init__(self, builder: _TraceBuilder) -> None:
        self._builder = builder
        self._by_identity: dict[int, int] = {}
        self._by_content: dict[tuple[object, ...], int] = {}

    def __call__(self, frames: Any) -> int:
        stack = self._by_identity.get(id(frames))
        if stack is None:
            stack = self._by_identity[id(frames)] = self._find(as_list(frames, "frames"))
        return stack

    def _find(self, frames: Any) -> int:
        try:
            content = tuple(map(_frame_fields, frames))
            if content not in self._by_content:
                self._by_content[content] = self._add(frames)
            return self._by_content[content]
        except (KeyError, TypeError):
            return self._add(frames)

    def _add(self, frames: Any) -> int:
        stack = 0
        for frame in map(as_record, reversed(frames)):
            stack = self._builder.add_frame(
                stack,
                as_text(frame.get("filename"), "a frame's filename"),
                max(as_whole(frame.get("line") or 0, "a frame's line", -(2**63), 64), 0) % 2**32,
                as_text(frame.get("name"), "a frame's name"),
            )
        return stack
