"""What a benchmark measures, and what that comes to."""

from __future__ import annotations

import os
import statistics
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Literal, NamedTuple

ROOT = Path(__file__).parents[1]
BUILD = Path(os.environ.get("HEADRACE_BUILD_DIR", ROOT / "build" / "release")).absolute()
PROGRAMS = BUILD / "bin"

Role = Literal["headrace", "peer", "floor", "aside"]


class Entry(NamedTuple):
    """One contender. Its samples are from the same turns as the others'; with none it is absent."""

    name: str
    role: Role
    samples: list[float]

    @property
    def median(self) -> float:
        return statistics.median(self.samples)

    @property
    def quartiles(self) -> tuple[float, float]:
        ordered = sorted(self.samples)
        return ordered[len(ordered) // 4], ordered[-1 - len(ordered) // 4]


class Row(NamedTuple):
    """A piece of work, and what Headrace aims for. `measure` is given the row's name."""

    name: str
    work: str
    measure: Callable[[str], Iterable[Entry]]
    unit: str = "ns"
    speedup: float | None = None  # the least, over the best peer
    share_of_floor: float | None = None  # the least
    below: float | None = None  # in the unit

    @property
    def is_rate(self) -> bool:
        return self.unit.endswith("/s")

    @property
    def target(self) -> str:
        parts = [
            self.speedup and f"{self.speedup:.3g} x",
            self.share_of_floor and f"{self.share_of_floor:.0%} of the floor",
            self.below and f"under {self.below:g}",
        ]
        return ", ".join(part for part in parts if part)


class Result(NamedTuple):
    row: Row
    entries: list[Entry]
    error: str | None = None  # why it could not be measured

    def best(self, role: Role) -> Entry | None:
        present = [entry for entry in self.entries if entry.role == role and entry.samples]
        choose = max if self.row.is_rate else min
        return choose(present, key=lambda entry: entry.median, default=None)

    def speedup(self, role: Role) -> Entry | None:
        """How many times faster Headrace is than the best of that role, turn by turn."""
        ours, other = self.best("headrace"), self.best(role)
        if not ours or not other:
            return None
        pairs = zip(ours.samples, other.samples, strict=True)
        return Entry(other.name, role, [a / b if self.row.is_rate else b / a for a, b in pairs])

    @property
    def absent(self) -> list[str]:
        return [entry.name for entry in self.entries if not entry.samples]

    @property
    def is_met(self) -> bool | None:
        """None if there is no target, or if whoever would decide it is absent."""
        row, ours = self.row, self.best("headrace")
        verdicts = []
        for least, ratio in (
            (row.speedup, self.speedup("peer")),
            (row.share_of_floor, self.speedup("floor")),
        ):
            if least:
                verdicts.append(ratio and ratio.median >= least)
        if row.below:
            verdicts.append(ours and ours.median < row.below)
        if False in verdicts:
            return False
        return None if not verdicts or None in verdicts or self.absent else True
