"""Streams, events, and the blocks that switch device and stream."""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from contextlib import ExitStack
from typing import ClassVar, Self

from .. import _native
from .._compat import Scope, driver_handle
from ._places import DeviceLike, Place, place_of, resolve

_HIGH, _LOW = 1, 2


def _check_stream(stream: object) -> None:
    if not isinstance(stream, _native.Stream):
        raise TypeError(f"expected a Stream, not {type(stream).__name__}")


class Event(_native.Event):
    """A point in a stream's work, to wait for or, with `enable_timing`, to time.

    With `blocking`, the host sleeps at once when it waits. With `interprocess` it can be pickled.
    It is a `headrace.Event`.
    """

    _home: _native.Device
    enable_timing: bool = False

    def __new__(
        cls,
        device: DeviceLike = None,
        enable_timing: bool = False,
        blocking: bool = False,
        interprocess: bool = False,
    ) -> Self:
        home = resolve(device)
        event = super().__new__(cls, enable_timing, blocking, interprocess)
        event._home, event.enable_timing = home, enable_timing
        return event

    @classmethod
    def from_ipc_handle(cls, device: DeviceLike, ipc_handle: bytes) -> Self:  # type: ignore[override]
        """Opens an interprocess event, to be recorded on `device` unless told otherwise."""
        home = resolve(device)
        event = super().from_ipc_handle(ipc_handle)
        event._home = home
        return event

    def __reduce__(self) -> tuple[Callable[..., Self], tuple[object, ...]]:
        _, handle = super().__reduce__()
        return type(self).from_ipc_handle, (self._home.name, *handle)

    @property
    def device(self) -> Place:  # type: ignore[override]
        """The Place of its latest record, or else the one that it was made for."""
        return place_of(super().device or self._home)

    @property
    def event_base(self) -> _native.Event:
        """The native object, which is this one."""
        return self

    def record(self, stream: _native.Stream | None = None) -> None:
        """Marks the end of the work queued on `stream`, by default its device's current one."""
        super().record(self._home.current_stream if stream is None else stream)

    def elapsed_time(self, end_event: _native.Event) -> float:
        """Milliseconds from this event to `end_event`. Both must have timing, and be done."""
        return super().elapsed_time(end_event)

    def __repr__(self) -> str:
        return f"<headrace.device.Event device={self.device}>"


class Stream(_native.Stream):
    """A new stream, of `priority` 1 (high) or 2 (low), or another object for `stream_base`.

    Objects for one stream are equal, and each is a `headrace.Stream`.
    """

    _only_type: ClassVar[str | None] = None

    def __new__(
        cls,
        device: DeviceLike = None,
        priority: int = _LOW,
        stream_base: _native.Stream | None = None,
    ) -> Self:
        if stream_base is not None:
            _check_stream(stream_base)
            home = resolve(stream_base.device, cls._only_type)
            if device is not None and resolve(device, cls._only_type) is not home:
                raise ValueError(f"stream_base belongs to {home}, not to {device}")
            return cls._alias_of(stream_base)
        home = resolve(device, cls._only_type)
        if priority not in (_HIGH, _LOW):
            raise ValueError(f"a priority is {_HIGH} (high) or {_LOW} (low), not {priority!r}")
        urgency = home.properties.highest_priority if priority == _HIGH else 0
        return cls._alias_of(_native.Stream(home, urgency))

    @property
    def device(self) -> Place:  # type: ignore[override]
        """The Place that runs its work."""
        return place_of(super().device)

    @property
    def stream_base(self) -> _native.Stream:
        """The native object for the same stream."""
        return _native.Stream.find(self.id, super().device)

    @property
    def _as_parameter_(self) -> ctypes.c_void_p:
        """For ctypes: the driver's handle, or on a device without a driver its `hr_stream *`."""
        return ctypes.c_void_p(driver_handle(self))

    def record_event(self, event: _native.Event | None = None) -> _native.Event:
        """Records `event`, or a new Event, and returns it."""
        return super().record_event(Event(super().device) if event is None else event)

    def __repr__(self) -> str:
        return f"<headrace.device.Stream device={self.device} id={self.id}>"


def set_stream(stream: _native.Stream) -> Stream:
    """Makes `stream` current on its device in this thread or task. Returns the one that was."""
    _check_stream(stream)
    previous = Stream._alias_of(resolve(stream.device).current_stream)
    stream.make_current()
    return previous


def get_stream_from_external(data_ptr: int, device: DeviceLike = None) -> Stream:
    """A Stream for another library's, given the driver's handle. That library keeps it alive."""
    return Stream._alias_of(_native.Stream.wrap(data_ptr, resolve(device)))


def is_current_stream_capturing() -> bool:
    """Whether `headrace.capture` is recording the current stream."""
    return resolve(None).current_stream.is_capturing


class stream_guard(Scope):
    """Makes `stream` and its device current in a block of this thread or task, unless None."""

    def __init__(self, stream: _native.Stream | None = None) -> None:
        if stream is not None:
            _check_stream(stream)
        self.stream = stream

    def _enter(self, changes: ExitStack) -> None:
        if self.stream is not None:
            changes.enter_context(self.stream)


class device_guard(Scope):
    """A block in which `device` is current in this thread or task, whatever the default is."""

    def __init__(self, device: DeviceLike) -> None:
        self._device = resolve(device)

    def _enter(self, changes: ExitStack) -> None:
        changes.enter_context(self._device)


class device(device_guard):
    """As `device_guard`, under the name that `torch.cuda` has."""

    def __init__(self, device: DeviceLike = None) -> None:
        super().__init__(device)
