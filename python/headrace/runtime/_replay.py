"""memory_replay: an allocation trace, run on the real pool."""

from __future__ import annotations

import csv
import gzip
import io
import os
import zlib
from collections.abc import Iterable, Iterator
from typing import NamedTuple, TypedDict

from .._errors import OutOfMemoryError
from .._native import Buffer, Stream, get_current_device
from ._rules import require

_COLUMNS = ["action", "id", "size", "stream"]
_GZIP_MAGIC = b"\x1f\x8b"


class ReplaySummary(TypedDict):
    """What a replay came to."""

    events: int  # allocations and frees in the trace
    fits: bool
    failed_event: int | None  # the one that ran out of memory and ended the replay, from 0
    peak_live_bytes: int  # of the trace's own buffers, as asked for, up to that point
    peak_reserved_bytes: int  # by the pool, with whatever else it held
    page_operations: int
    host_waits: int


class _Event(NamedTuple):
    name: str
    size: int | None  # None for a free
    stream: str


def memory_replay(file_path: str | os.PathLike[str]) -> ReplaySummary:
    """Makes a trace's allocations and frees on the current pool, and then frees what is left.

    The trace is CSV, gzipped or not, with the columns `action,id,size,stream`. A file that is
    unreadable, malformed or of another format is a RuntimeError, raised before anything is
    allocated. Running out of memory is not an error: the summary tells of it.
    """
    require("file_path", file_path, str, os.PathLike)
    events = _read(os.fspath(file_path))
    device = get_current_device()
    pool, streams = device.current_pool, {"0": device.current_stream}
    before, watcher = pool.memory_stats(), pool.watch()
    live: dict[str, Buffer] = {}
    live_bytes = peak_live_bytes = 0
    failed_event = None
    try:
        for index, (name, size, stream) in enumerate(events):
            if size is None:
                live_bytes -= live.pop(name).nbytes
                continue
            if stream not in streams:
                streams[stream] = Stream(device)
            try:
                live[name] = Buffer(size, stream=streams[stream], pool=pool)
            except OutOfMemoryError:
                failed_event = index
                break
            live_bytes += size
            peak_live_bytes = max(peak_live_bytes, live_bytes)
    finally:
        live.clear()  # a traceback would keep them
    after = pool.memory_stats()
    return {
        "events": len(events),
        "fits": failed_event is None,
        "failed_event": failed_event,
        "peak_live_bytes": peak_live_bytes,
        "peak_reserved_bytes": watcher.peak.reserved,
        "page_operations": after.page_operations - before.page_operations,
        "host_waits": after.host_waits - before.host_waits,
    }


def _read(path: str) -> list[_Event]:
    try:
        with open(path, "rb") as file:
            data = gzip.GzipFile(fileobj=file) if file.peek(2)[:2] == _GZIP_MAGIC else file
            with io.TextIOWrapper(data, "utf-8-sig", errors="replace", newline="") as text:
                rows = csv.reader(text)
                try:
                    return list(_events(rows))
                except (ValueError, csv.Error) as error:
                    raise RuntimeError(f"{path}, line {rows.line_num or 1}: {error}") from None
    except (OSError, EOFError, zlib.error) as error:
        raise RuntimeError(f"cannot read {path}: {error}") from None


def _events(rows: Iterable[list[str]]) -> Iterator[_Event]:
    filled = ([field.strip() for field in row] for row in rows if row)
    if next(filled, None) != _COLUMNS:
        raise ValueError(f"the only format that is read is CSV that starts '{','.join(_COLUMNS)}'")
    live: set[str] = set()
    for row in filled:
        if len(row) != len(_COLUMNS):
            raise ValueError(f"expected {len(_COLUMNS)} fields, not {len(row)}")
        action, name, size, stream = row
        if action == "alloc":
            if name in live:
                raise ValueError(f"{name!r} is allocated again before it is freed")
            if not (size.isascii() and size.isdigit() and int(size) < 2**63):
                raise ValueError(f"{size!r} is not a size in bytes")
            live.add(name)
            yield _Event(name, int(size), stream or "0")
        elif action == "free":
            if name not in live:
                raise ValueError(f"{name!r} is freed, but is not allocated")
            live.remove(name)
            yield _Event(name, None, stream)
        elif action != "step":
            raise ValueError(f"{action!r} is not alloc, free or step")
