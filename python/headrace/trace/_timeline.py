"""Timing each stream's commands, for Perfetto. See docs/recording.md."""

from __future__ import annotations

import os
import warnings

from .. import _native

# How long a block that has raised waits for its work, which may be what hangs.
_PATIENCE_AFTER_FAILURE = 1.0


class Timeline:
    """A timeline that has started. It is written at `stop()`, after its `with` block, or at exit.

    Once it has stopped, `kept` and `dropped` count its commands and notes.
    """

    def __init__(
        self, path: str | os.PathLike[str], *, capacity: int = 1_000_000, whole_graphs: bool = False
    ) -> None:
        if capacity == 0:
            raise ValueError("a timeline's capacity must be at least 1")
        self.path = os.fspath(path)
        self.kept = self.dropped = 0
        _native._start_timeline(self.path, capacity, whole_graphs)
        self._process: int | None = os.getpid()

    def stop(self, timeout: float | None = None) -> None:
        """Wait up to `timeout` seconds for the timed work, and write what has ended."""
        if self._process != os.getpid():
            return
        if timeout is not None and not timeout >= 0:
            raise ValueError(f"a timeout must be 0 or more, not {timeout}")
        self._process = None
        self.kept, self.dropped = _native._stop_timeline(timeout)
        if self.dropped:
            warnings.warn(
                f"{self.path} lacks {self.dropped} commands that were past its capacity, "
                "unfinished or untimed",
                RuntimeWarning,
                stacklevel=2,
            )

    def __enter__(self) -> Timeline:
        return self

    def __exit__(self, kind: type[BaseException] | None, *details: object) -> None:
        self.stop(None if kind is None else _PATIENCE_AFTER_FAILURE)

    def __repr__(self) -> str:
        return f"<Timeline {self.path!r}{' stopped' if self._process is None else ''}>"


def timeline(
    path: str | os.PathLike[str], *, capacity: int = 1_000_000, whole_graphs: bool = False
) -> Timeline:
    """Start timing the kernels, copies and waits of every stream, for Chrome trace JSON at `path`.

    It keeps the first `capacity` of them. Graphs are queued node by node, unless `whole_graphs`.
    """
    return Timeline(path, capacity=capacity, whole_graphs=whole_graphs)
