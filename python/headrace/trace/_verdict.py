"""What matters most about a trace: whether it fits, what it is made of, and what to change."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from .._native import parse_size
from .._records import Record
from ._analysis import CATEGORIES, LEAK_STEPS, Analysis, Leak
from ._holders import last_refusal
from ._replay import find_limit, replay
from ._source_lines import shortened
from ._trace import Frame, Kind, Trace

_MOST_CLASSES = 6  # whose checkpointing is tried
_MOST_CHECKPOINTS = 2  # that are advised
_LEAST_SAVING = 0.02  # of the peak
_NOUNS = {"optimizer": "optimizer state", "other": "neither the model's nor a pass's"}


class Advice(Record):
    """A change to the program, and what a replay of the changed trace showed."""

    action: str  # "checkpoint", "expandable_segments", "planned_step" or "batch"
    text: str
    saved_bytes: int  # of live memory or, for "expandable_segments", of reserved memory
    fits: bool | None  # None with no limit
    modules: list[str]  # to checkpoint


class Verdict(Record):
    """`str` gives it in a few lines. A field is None where the trace cannot support an answer."""

    allocator: str  # the one that the run used, or its model
    limit: int | None  # the one that was given, or else what a run that ran out had
    peak_bytes: int  # that are live, or held by a private pool
    fits: bool | None
    over_limit_bytes: int | None  # of the whole run
    categories: dict[str, int] | None  # of the peak
    modules: dict[str, int]  # the activations of the peak, by the class of module that saved them
    leaks: list[Leak] | None
    largest_batch: int | None
    advice: list[Advice]  # the largest saving first
    lines: list[str]

    def __str__(self) -> str:
        return "\n".join(self.lines)


def own_allocator(trace: Trace) -> str:
    """The one that the run used, or the nearest that there is."""
    for name in "pytorch", "pytorch-expandable":
        if f"allocator: {name}" in trace.texts:  # a dry run's mark
            return name
    if trace.format == "memory_block":
        return "mindspore"
    is_pytorch = trace.format.startswith("pytorch") or trace.format == "operator_memory"
    if not is_pytorch or trace.properties.get("memory") == "host":
        return "headrace"
    is_expandable = trace.properties.get("expandable_segments") == "1"
    return (
        "pytorch-expandable" if is_expandable or Kind.MAP in bytes(trace.events.kind) else "pytorch"
    )


def size_text(nbytes: int) -> str:
    """With about three digits, and in GiB only where that hides nothing that matters."""
    if nbytes >= 2 << 30:
        return f"{nbytes / 2**30:,.1f} GiB"
    if nbytes >= 1 << 20:
        return f"{nbytes / 2**20:,.1f} MiB"
    return f"{nbytes / 2**10:.1f} KiB" if nbytes >= 1 << 10 else f"{nbytes} B"


def place_text(line: Frame) -> str:
    line = shortened(line)
    return f"{line.file.rpartition('/')[2]}:{line.line}" if line.line else str(line)


class _Judge:
    def __init__(self, analysis: Analysis, limit: int | None, batch: int | None) -> None:
        self.analysis, self.batch = analysis, batch
        self.trace = trace = analysis.trace
        self.allocator = own_allocator(trace)
        self.refusal = last_refusal(trace)
        if limit is None and self.refusal:
            limit = self.refusal.available_bytes
        self.limit = limit
        self.lines: list[str] = []
        self.unlimited = replay(trace, self.allocator, limit=1 << 60, refused_too=True)
        self.peak = max(self.unlimited.peak_live_bytes, trace.peak_live_bytes)

    def fits(self, trace: Trace, allocator: str = "") -> bool | None:
        if self.limit is None:
            return None
        return replay(trace, allocator or self.allocator, limit=self.limit, refused_too=True).fits

    def judge_fit(self, has_failed: bool) -> tuple[bool | None, int | None]:
        trace, limit, peak = self.trace, self.limit, size_text(self.peak)
        ran_out = "The run ran out of memory. " * bool(self.refusal)
        at_least = "at least " * bool(self.refusal or trace.is_partial or has_failed)
        if limit is None:
            self.lines.append(f"{ran_out}The peak is {at_least}{peak}.")
            return None, None
        room = size_text(limit)
        if self.peak > limit:
            over = self.peak - limit
            text = (
                f"{at_least}{size_text(over)} over the limit: it needs {at_least}{peak} of {room}."
            )
            self.lines.append(ran_out + text[0].upper() + text[1:])
            return False, over
        if not self.fits(trace):
            least = find_limit(trace, self.allocator, refused_too=True, effort=0).limit or 0
            over = max(least - limit, 0)
            self.lines.append(
                f"{ran_out}{size_text(over)} over the limit: only {peak} of {room} is live, but "
                f"{self.allocator} cannot use the gaps that it leaves."
            )
            return False, over
        if at_least:
            self.lines.append(
                f"{ran_out}What is recorded fits in {room}, with a peak of {peak}, but that is not "
                "the whole run."
            )
            return None, None
        self.lines.append(f"It fits in {room}, with a peak of {peak}.")
        return True, 0

    def judge_peak(self, modules: dict[str, int]) -> dict[str, int] | None:
        held, total = self.analysis.at_peak(), self.trace.peak_live_bytes
        if not total:
            return None
        sums = {
            name: sum(n for (each, *_), n in held.items() if each == name) for name in CATEGORIES
        }
        most = max(CATEGORIES, key=sums.__getitem__)
        lines: Counter[Frame | None] = Counter()
        for (category, line, _), nbytes in held.items():
            lines[line] += nbytes * (category == most and line is not None)
        ((line, nbytes),) = lines.most_common(1)
        if not self.analysis.has_categories:
            share = f"{nbytes / total:.0%} of the peak is from {place_text(line)}. " if line else ""
            self.lines.append(
                f"{share}The trace shows no model, so it cannot tell weights from activations."
            )
            return None
        is_saved = most == "activations" and (self.analysis.backward_count or self.refusal)
        noun = "saved activations" if is_saved else _NOUNS.get(most, most)
        text = f"{sums[most] / total:.0%} of the peak is {noun}"
        if line and nbytes:
            text += f", {size_text(nbytes)} of that from {place_text(line)}"
        if is_saved and modules:
            repeated = (name for name in modules if len(self.analysis.modules_of(name)) > 1)
            name = next(repeated, next(iter(modules)))
            text += f", and {size_text(modules[name])} in {name}"
        self.lines.append(f"{text}.")
        return sums

    def judge_leaks(self) -> list[Leak] | None:
        if self.trace.step_count < LEAK_STEPS or len(self.trace.frames) == 1:
            return None
        leaks = self.analysis.leaks
        self.lines += (
            f"{place_text(leak.line)} leaks {size_text(leak.bytes_per_step)} per step."
            for leak in leaks[:3]
        )
        return leaks

    def judge_batch(self) -> int | None:
        if self.batch is None or self.limit is None:
            return None
        if not self.analysis.can_scale:
            cause = (
                "it ends before its first step"
                if self.refusal
                else "it does not show a model's weights and passes"
            )
            self.lines.append(f"The trace cannot tell which batch would fit, since {cause}.")
            return None
        largest = self.analysis.find_batch(self.batch, self.allocator, self.limit)
        self.lines.append(
            f"A batch of {largest:,} would fit." if largest else "Not even a batch of 1 would fit."
        )
        return largest

    def advise(self, action: str, text: str, changed: Trace, modules: list[str]) -> Advice:
        saved = self.trace.peak_live_bytes - changed.peak_live_bytes
        return Advice._of(action, text, saved, self.fits(changed), modules)

    def checkpoints(self) -> Iterator[Advice]:
        classes = self.analysis.classes
        for index in sorted(range(len(classes)), key=lambda i: -classes[i][1])[:_MOST_CLASSES]:
            name = classes[index][0]
            modules = self.analysis.modules_of(name)
            span = " to ".join(dict.fromkeys(modules[:1] + modules[-1:]))
            text = f"Checkpoint {f'the {len(modules)} ' * (len(modules) > 1)}{name} ({span})"
            yield self.advise(
                "checkpoint", text, self.analysis.predict(checkpointed=index), modules
            )

    def all_advice(self, largest_batch: int | None) -> Iterator[Advice]:
        analysis = self.analysis
        if analysis.backward_count:
            yield from sorted(self.checkpoints(), key=_by_saving)[:_MOST_CHECKPOINTS]
        if analysis.can_update_early:
            text = "Plan the step with headrace.torch.graphed, unless it clips gradients"
            yield self.advise("planned_step", text, analysis.predict(updates_early=True), [])
        if self.batch and self.batch > 1 and analysis.can_scale:
            smaller = self.batch // 2 if largest_batch is None else max(largest_batch, 1)
            if smaller < self.batch:
                changed = analysis.predict((self.batch, smaller))
                yield self.advise("batch", f"Use a batch of {smaller:,}", changed, [])
        if self.allocator == "pytorch":
            other = replay(self.trace, "pytorch-expandable", refused_too=True)
            saved = self.unlimited.peak_reserved_bytes - other.peak_reserved_bytes
            text = "Set PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True"
            fits = self.fits(self.trace, "pytorch-expandable")
            yield Advice._of("expandable_segments", text, max(saved, 0), fits, [])


def _by_saving(advice: Advice) -> int:
    return -advice.saved_bytes


def judge(
    analysis: Analysis, limit: int | None, batch: int | None, has_failed: bool = False
) -> Verdict:
    """A program that `has_failed` did not do all that it would have."""
    if batch is not None and not 1 <= batch <= 1 << 20:
        raise ValueError(f"a batch is from 1 to 1,048,576, not {batch}")
    self = _Judge(analysis, limit, batch)
    fits, over = self.judge_fit(has_failed)
    modules = dict(sorted((each for each in analysis.classes if each[1]), key=lambda x: -x[1]))
    categories, leaks = self.judge_peak(modules), self.judge_leaks()
    largest_batch = self.judge_batch()
    advice = [
        each
        for each in sorted(self.all_advice(largest_batch), key=_by_saving)
        if each.saved_bytes > _LEAST_SAVING * self.peak or (each.fits and fits is False)
    ]
    for each in advice:
        outcome = {True: ", and fits", False: ", which is not enough", None: ""}[each.fits]
        self.lines.append(
            f"{each.text}: saves {size_text(each.saved_bytes)}{outcome * (not fits)}."
        )
    return Verdict._of(
        *(self.allocator, self.limit, self.peak, fits, over, categories, modules),
        *(leaks, largest_batch, advice, self.lines),
    )


def verdict(trace: Trace, *, limit: int | str | None = None, batch: int | None = None) -> Verdict:
    """Whether the run fits in `limit`, what its peak is made of, what leaks, and what to change.

    Given the `batch` that was recorded too, it finds the largest that would fit.
    """
    return judge(Analysis(trace), None if limit is None else parse_size(limit), batch)
