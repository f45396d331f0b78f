"""All that `headrace replay` finds out about a trace, as data that each report is made from."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from ._analysis import Analysis
from ._holders import Holdings, Refusal, holdings, last_refusal, was_ever_limited
from ._replay import LeastLimit, Replay, find_limit, replay
from ._trace import Flag, Frame, Kind, Trace
from ._verdict import Verdict, judge, own_allocator

# Settings under which PyTorch places blocks otherwise than its model does, and their defaults.
_PYTORCH_DEFAULTS = {
    "max_split_size": r"-1",
    "garbage_collection_threshold": r"0(\.0)?",
    "roundup_power2_divisions": r"((\d+:)?0,?)*",
}


class Shortage(NamedTuple):
    """Who asked, and who held the memory, when a replay failed."""

    stack: list[Frame]
    tag: str
    held: Holdings


class Outcome(NamedTuple):
    """Of one allocator."""

    replay: Replay
    shortage: Shortage | None
    least: LeastLimit | None
    meets_refused: bool | None  # whether it gets past the refusal in the memory that there was
    least_with_refused: LeastLimit | None


class Study(NamedTuple):
    trace: Trace
    limit: int | None
    keeps_recorded_limit: bool  # our pool does, in place of `limit`
    at_peak: Holdings
    outcomes: list[Outcome]
    refusal: Refusal | None
    notes: list[str]
    analysis: Analysis
    verdict: Verdict


def _shortage(trace: Trace, result: Replay) -> Shortage | None:
    if not result.failure:
        return None
    event = result.failure.event
    held = holdings(trace, event, with_released=not result.is_model)
    if trace.events.kind[event] != Kind.ALLOCATE:
        return Shortage([], "", held)
    block = trace.events.subject[event]
    return Shortage(
        trace.stack(trace.blocks.stack[block]), trace.texts[trace.blocks.tag[block]], held
    )


def _pytorch_notes(trace: Trace) -> list[str]:
    """How far the model can be trusted on this snapshot."""
    settings = trace.properties
    notes = [
        f"The run set {name} to {settings[name]}; the models of PyTorch have its default."
        for name, default in _PYTORCH_DEFAULTS.items()
        if name in settings and not re.fullmatch(default, settings[name])
    ]
    if padding := settings.get("request_padding"):
        notes.append(
            f"Each request took {padding} more bytes, as on Ascend; every replay adds them."
        )
    kinds = bytes(trace.events.kind)
    if own_allocator(trace) == "pytorch-expandable":
        return [*notes, "The run had expandable segments: pytorch-expandable is its model."]
    recorded = kinds.count(Kind.ALLOCATE, trace.initial_event_count)
    if recorded:
        matching = replay(trace, "pytorch", as_recorded=True).matching_addresses
        if matching < recorded:  # a snapshot does not say which version of PyTorch made it
            newer = replay(trace, "pytorch", as_recorded=True, oldest_first=True)
            matching = max(matching, newer.matching_addresses)
        notes.append(
            f"Started from the recorded segments, the pytorch model predicts {matching:,} of the "
            f"{recorded:,} recorded addresses."
        )
    return notes


def _notes(trace: Trace, keeps_limit: bool, results: Sequence[Replay]) -> list[str]:
    notes = []
    if not trace.has_waits and any(not result.is_model for result in results):
        streams = len(trace.streams)
        what = f"its {streams:,} streams" if streams > 1 else "it"
        notes.append(f"The trace records no waits, so headrace replays {what} as one stream.")
    if any(flags & Flag.PRIVATE for flags in set(trace.ranges.flags)):
        notes.append(
            "A private pool, such as a CUDA graph's, counts as live for as long as it holds memory."
        )
    if keeps_limit:
        notes.append("headrace keeps to the limit that the run set on its pool; the models do not.")
    if early := bytes(trace.events.kind[: trace.initial_event_count]).count(Kind.ALLOCATE):
        notes.append(
            f"Recording began with {early:,} live block{'s' * (early > 1)}, which each allocator "
            "is asked for first, from a cold start."
        )
    if (
        trace.format == "pytorch"
        and own_allocator(trace) != "headrace"
        and any(r.allocator.startswith("pytorch") for r in results)
    ):
        notes += _pytorch_notes(trace)
    return notes


def usual_allocators(trace: Trace) -> list[str]:
    """The run's own, those that it could switch to, and ours."""
    own = own_allocator(trace)
    is_pytorch = own.startswith("pytorch") or trace.format == "events"
    return list(dict.fromkeys([own, *["pytorch", "pytorch-expandable"] * is_pytorch, "headrace"]))


def study(
    trace: Trace,
    allocators: Sequence[str],
    *,
    limit: int | None = None,
    batch: int | None = None,
    has_failed: bool = False,
    find_limits: bool = False,
    columns: bool = False,
    progress: Callable[[str, float], object] = lambda task, fraction: None,
) -> Study:
    """Replays the trace through each allocator, and looks into each failure."""
    refusal = last_refusal(trace)
    outcomes = []
    for name in allocators:
        replaying = partial(progress, f"replaying through {name}")
        searching = partial(progress, f"finding the limit of {name}")
        result = replay(trace, name, limit=limit, columns=columns, progress=replaying)
        least = find_limit(trace, name, progress=searching) if find_limits else None
        meets_refused = least_with_refused = None
        if refusal and (available := refusal.available_bytes) is not None:
            again = replay(trace, name, limit=available, refused_too=True, progress=replaying)
            meets_refused = not again.failure or again.failure.event > refusal.event
        if refusal and find_limits:
            least_with_refused = find_limit(trace, name, refused_too=True, progress=searching)
        outcomes.append(
            Outcome(result, _shortage(trace, result), least, meets_refused, least_with_refused)
        )
    at_peak = holdings(trace, min(trace.peak_event + 1, trace.event_count))
    results = [outcome.replay for outcome in outcomes]
    has_ours = not all(result.is_model for result in results)
    keeps_limit = limit is None and has_ours and was_ever_limited(trace)
    notes = _notes(trace, keeps_limit, results)
    analysis = Analysis(trace)
    verdict = judge(analysis, limit, batch, has_failed)
    return Study(trace, limit, keeps_limit, at_peak, outcomes, refusal, notes, analysis, verdict)
