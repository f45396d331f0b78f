"""Replaying a trace through our pool and through models of other allocators."""

from __future__ import annotations

from collections.abc import Callable

from .. import _native
from .._native import Pool
from .._records import Record
from ._trace import Trace

ALLOCATORS = tuple(_native._allocators())
"""Our own pool, and then the models."""

USUAL_ALLOCATORS = tuple(name for name in ALLOCATORS if name != "mindspore-vmm")  # for reports

_REFUSED_TOO, _AS_RECORDED, _OLDEST_FIRST = 1, 2, 4

Progress = Callable[[float], object]


class Failure(Record):
    """A request that did not fit, and what the allocator held once it had tried all that it can.

    reserved = live + rounding + pending + idle.
    """

    event: int
    size: int
    live_bytes: int
    rounding_bytes: int
    pending_bytes: int  # freed, but other streams may still use them
    idle_bytes: int
    reserved_bytes: int
    largest_idle_bytes: int  # in one piece


class Replay(Record):
    """What a replay came to, up to its failure if it has one."""

    allocator: str
    limit: int | None
    failure: Failure | None
    streams_were_merged: bool  # the trace has several and no waits, so our pool was given one
    peak_live_bytes: int
    peak_allocated_bytes: int  # as the allocator rounded them
    peak_reserved_bytes: int
    driver_calls: int
    page_operations: int
    retries: int
    stream_waits: int
    host_waits: int
    matching_addresses: int  # recorded allocations that were placed at their recorded addresses
    addresses: memoryview | None  # of each block; 0 from the failure on
    reserved: memoryview | None  # after each event; likewise

    @property
    def is_model(self) -> bool:
        """Whether the allocator is a model of someone else's, and not our pool."""
        return self.allocator != ALLOCATORS[0]

    @property
    def fits(self) -> bool:
        """Whether every request was met."""
        return self.failure is None

    @property
    def failed_event(self) -> int | None:
        """The first request that was not."""
        return self.failure.event if self.failure else None

    @property
    def waste_bytes(self) -> int:
        """What it reserved at most, beyond what was live at most."""
        return max(self.peak_reserved_bytes - self.peak_live_bytes, 0)


class LeastLimit(Record):
    """The trace fits in `limit`, a multiple of 2 MiB, and does not in 2 MiB less."""

    limit: int | None  # None if no memory would do
    is_least: bool  # every multiple below was ruled out, and not just a sample of them
    replays: int


def _number_of(allocator: str) -> int:
    if allocator not in ALLOCATORS:
        raise ValueError(f"{allocator!r} is not one of the allocators: {', '.join(ALLOCATORS)}")
    return ALLOCATORS.index(allocator)


def replay(
    trace: Trace,
    allocator: str = "headrace",
    *,
    limit: int | str | None = None,
    pool: Pool | None = None,
    columns: bool = False,
    refused_too: bool = False,
    as_recorded: bool = False,
    oldest_first: bool = False,
    progress: Progress | None = None,
) -> Replay:
    """Makes the trace's requests of one of `ALLOCATORS`, until one does not fit in `limit`.

    No real memory is used, unless it is to come from `pool`. With `columns`, the result has
    `addresses` and `reserved`. `refused_too` also makes the last request that the recorded
    allocator refused. `as_recorded` starts the pytorch model from a snapshot's own segments, and
    with `oldest_first` it takes the oldest of equal gaps, as PyTorch has done since 2026.
    """
    if limit is not None:
        limit = _native.parse_size(limit)
    figures, failure, addresses, reserved = _native._replay(
        trace,
        _number_of(allocator),
        _REFUSED_TOO * bool(refused_too)
        | _AS_RECORDED * bool(as_recorded)
        | _OLDEST_FIRST * bool(oldest_first),
        0 if limit is None else limit or 1,  # the library reads 0 as no limit
        pool,
        columns,
        progress,
    )
    return Replay(
        allocator=allocator,
        limit=limit,
        failure=Failure._of(*failure) if failure else None,
        **figures,
        addresses=None if addresses is None else memoryview(addresses).cast("Q"),
        reserved=None if reserved is None else memoryview(reserved).cast("Q"),
    )


def find_limit(
    trace: Trace,
    allocator: str = "headrace",
    *,
    refused_too: bool = False,
    effort: int = 10_000_000,
    progress: Progress | None = None,
) -> LeastLimit:
    """Searches for the least memory in which the trace fits.

    More memory can make an allocator fail, so after finding an edge by halving, it tries the limits
    below that for about `effort` more events.
    """
    limit, is_least, replays = _native._find_limit(
        trace, _number_of(allocator), _REFUSED_TOO * bool(refused_too), effort or 1, progress
    )
    return LeastLimit(limit=limit or None, is_least=is_least, replays=replays)
