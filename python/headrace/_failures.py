"""Carries a host function's exception to whatever waits for it.

The C library passes a failure from stream to stream as text, so the text holds a number under
which the exception is kept here. Raising the exception adds the waiter's frames to its traceback,
and those may hold buffers. So from then on only the failed Stream keeps it alive. Once that is
cleared or dropped, the remaining waiters get a copy with no traceback.
"""

from __future__ import annotations

import itertools
import weakref

_MARK = "Python exception #"
_MOST_KEPT = 4096  # beyond that, the oldest failures are reported by their text alone


class Original:
    """An exception with its first traceback. Exceptions themselves take no weak references."""

    def __init__(self, error: BaseException) -> None:
        self.raised: BaseException | None = error
        self.traceback = error.__traceback__


class _Failure:
    def __init__(self, original: Original, device: object, stream_id: int) -> None:
        self.device = device
        self.stream_id = stream_id
        self.unseen: Original | None = original
        self.original = weakref.ref(original)
        self.spare = _copy(original.raised)


_numbers = itertools.count(1)
_failures: dict[int, _Failure] = {}


def remember(error: BaseException, device: object, stream_id: int) -> tuple[Original, bytes]:
    """Returns what the stream must keep, and the text to fail it with."""
    number, original = next(_numbers), Original(error)
    _failures[number] = _Failure(original, device, stream_id)
    _failures.pop(number - _MOST_KEPT, None)
    try:
        detail = f": {error}"
    except Exception:
        detail = ""
    text = f"{_MARK}{number}, {type(error).__name__}{detail}"
    return original, text.encode(errors="backslashreplace")


def recall(message: str) -> BaseException | None:
    """The exception behind a failure's message, if there is one."""
    number = message.partition(_MARK)[2].partition(",")[0]
    failure = _failures.get(int(number)) if number.isdecimal() else None
    if failure is None:
        return None
    original, failure.unseen = failure.original(), None
    if original is None or original.raised is None:
        return _copy(failure.spare)
    return original.raised.with_traceback(original.traceback)


def forget(device: object, stream_id: int | None) -> None:
    """Lets go of the tracebacks from one of a device's streams, or from all of them."""
    for failure in list(_failures.values()):
        if failure.device is device and stream_id in (None, failure.stream_id):
            original, failure.unseen = failure.original(), None
            if original is not None:
                original.raised = original.traceback = None


def _copy(error: BaseException | None) -> BaseException | None:
    import copy

    try:
        return copy.copy(error)
    except Exception:  # its class cannot be rebuilt from its arguments
        return None
