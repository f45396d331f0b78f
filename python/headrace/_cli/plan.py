"""Give each buffer of a CSV table (id,lower,upper,size) an offset in one small block."""

from __future__ import annotations

import argparse
import json
import math
import os
import signal
import sys
import time
from pathlib import Path

import headrace as hr
from headrace import _native

from .output import format_size, print_table

_BAR_WIDTH = 24
_BAR_DELAY = 0.25  # seconds; shorter work shows none


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", help="each buffer is live on [lower, upper)")
    parser.add_argument(
        "--capacity",
        metavar="SIZE",
        type=_size,
        help="stop at the first plan that fits, and exit with 1 if none does",
    )
    parser.add_argument(
        "--time-limit",
        metavar="SECONDS",
        type=_seconds,
        default=10.0,
        help="how long to search (default: 10; inf for no limit); Ctrl-C keeps the best plan",
    )
    parser.add_argument(
        "--alignment",
        metavar="SIZE",
        type=_power_of_two,
        default=1,
        help="round offsets and sizes up to this power of two",
    )
    parser.add_argument(
        "--output", metavar="OUT", type=_writable, help="write id,lower,upper,size,offset here"
    )


def _size(text: str) -> int:
    try:
        return hr.parse_size(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(error) from None


def _power_of_two(text: str) -> int:
    if (size := _size(text)).bit_count() != 1:
        raise argparse.ArgumentTypeError(f"{text!r} is no power of two")
    return size


def _seconds(text: str) -> float:
    try:
        seconds = float(text.removesuffix("s"))
    except ValueError:
        seconds = math.nan
    if not seconds >= 0:
        raise argparse.ArgumentTypeError(f"{text!r} is not a number of seconds, such as 2.5")
    return seconds


def _writable(text: str) -> str:
    """Finds the usual mistakes before the search rather than after it."""
    path = Path(text)
    if path.is_dir():
        raise argparse.ArgumentTypeError(f"{text!r} is a folder")
    if not path.parent.is_dir():
        raise argparse.ArgumentTypeError(f"the folder of {text!r} does not exist")
    if not os.access(path if path.exists() else path.parent, os.W_OK):
        raise argparse.ArgumentTypeError(f"{text!r} may not be written")
    return text


class _Progress:
    """Draws a bar at a terminal. Once there is a plan, it makes Ctrl-C end only the search."""

    def __init__(self, time_limit: float) -> None:
        self.interrupted = False
        self._time_limit = time_limit
        self._start = time.monotonic()
        self._drawn = False
        self._handler = signal.getsignal(signal.SIGINT)

    def __call__(self, plan: hr.MemoryPlan) -> bool:
        if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
            signal.signal(signal.SIGINT, self._interrupt)
        elapsed = time.monotonic() - self._start
        if elapsed >= _BAR_DELAY and sys.stderr.isatty():
            bar = "#" * int(_BAR_WIDTH * min(elapsed / max(self._time_limit, _BAR_DELAY), 1))
            self._draw(f"[{bar:.<{_BAR_WIDTH}}] {elapsed:.1f} s  {_excess(plan)}")
        return not self.interrupted

    def _interrupt(self, *_: object) -> None:
        self.interrupted = True

    def _draw(self, text: str) -> None:
        print(f"\r{text}\x1b[K", end="", file=sys.stderr, flush=True)
        self._drawn = True

    def close(self) -> None:
        if signal.getsignal(signal.SIGINT) is not self._handler:
            signal.signal(signal.SIGINT, self._handler)
        if self._drawn:
            self._draw("")


def run(arguments: argparse.Namespace) -> int:
    capacity: int | None = arguments.capacity
    progress = _Progress(arguments.time_limit)
    try:
        plan = _native._plan_file(
            os.fsencode(arguments.file),
            os.fsencode(arguments.output or ""),
            arguments.alignment,
            capacity,
            arguments.time_limit,
            progress,
        )
    finally:
        progress.close()

    fits = None if capacity is None else plan.height <= capacity
    if arguments.json:
        report = {
            "buffers": len(plan.offsets),
            "lower_bound_bytes": plan.lower_bound,
            "proved_bound_bytes": plan.proved_bound,
            "height_bytes": plan.height,
            "optimal": plan.optimal,
            "capacity_bytes": capacity,
            "fits": fits,
        }
        print(json.dumps(report, indent=2))
    else:
        _print_text(plan, capacity)
    if progress.interrupted:
        return 128 + signal.SIGINT
    return 1 if fits is False else 0


def _excess(plan: hr.MemoryPlan) -> str:
    if plan.height == plan.lower_bound:
        return "at the lower bound"
    percent = 100 * (plan.height / plan.lower_bound - 1)
    return (
        f"{percent:.2f}% over the lower bound" if percent >= 0.01 else "within 0.01% of the bound"
    )


def _verdict(plan: hr.MemoryPlan, capacity: int) -> str:
    if plan.height <= capacity:
        return "fits"
    if plan.proved_bound > capacity:
        return f"does not fit: every plan needs at least {plan.proved_bound:,} bytes"
    return "does not fit yet: a longer --time-limit may find a plan"


def _print_text(plan: hr.MemoryPlan, capacity: int | None) -> None:
    proof = "optimal" if plan.optimal else "not proved optimal"
    sizes = [
        ("lower bound", plan.lower_bound, "the most that is live at once"),
        ("height", plan.height, f"{_excess(plan)}; {proof}"),
    ]
    if capacity is not None:
        sizes.append(("capacity", capacity, _verdict(plan, capacity)))
    print_table(
        [
            ("buffers", f"{len(plan.offsets):,}", ""),
            *((name, f"{size:,} ({format_size(size)})", note) for name, size, note in sizes),
        ]
    )
