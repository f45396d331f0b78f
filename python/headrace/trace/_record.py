"""Recording what the pools are asked to do. See docs/recording.md."""

from __future__ import annotations

import os
from _thread import allocate_lock

from .. import _native


class Recording:
    """A recording that has started. It ends at `stop()`, with its `with` block, or at exit."""

    def __init__(self, path: str | os.PathLike[str], *, stacks: bool = True) -> None:
        self.path = os.fspath(path)
        self._process = os.getpid()
        self._lock = allocate_lock()  # so that no thread flushes what another has stopped
        self._handle: object | None = _native._start_recording(self.path, stacks)

    def flush(self) -> None:
        """Write all that is buffered. OSError says why, if the file has been cut short."""
        if os.getpid() != self._process:
            return
        with self._lock:
            if self._handle is not None:
                _native._flush_recording(self._handle)

    def stop(self) -> None:
        """Complete the file. It raises as `flush` does, and does nothing the second time."""
        if os.getpid() != self._process:
            return
        with self._lock:
            handle, self._handle = self._handle, None
        if handle is not None:
            _native._stop_recording(handle)

    def __enter__(self) -> Recording:
        return self

    def __exit__(self, *details: object) -> None:
        self.stop()

    def __repr__(self) -> str:
        return f"<Recording {self.path!r}{' stopped' if self._handle is None else ''}>"


def record(path: str | os.PathLike[str], *, stacks: bool = True) -> Recording:
    """Start writing all that happens to every pool to `path`, for `load` and `headrace replay`.

    With `stacks`, each allocation keeps the lines of Python that asked for it.
    """
    return Recording(path, stacks=stacks)


def step(name: str = "") -> None:
    """Tell recordings and timelines that an iteration of the program has ended."""
    _native._note_step(name)


def note(text: str) -> None:
    """Put `text` in recordings and timelines, at this moment."""
    _native._note(text)
