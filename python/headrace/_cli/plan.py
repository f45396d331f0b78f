"""Give each buffer of a CSV table (id,lower,upper,size) an offset in one small block."""

from __future__ import annotations

import argparse
import json
import math
import os
import signal

import headrace as hr

from .. import _native
from .options import size, writable
from .output import ProgressBar, format_size, print_table


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", help="each buffer is live on [lower, upper)")
    parser.add_argument(
        "--capacity",
        metavar="SIZE",
        type=size,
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
        "--output", metavar="OUT", type=writable, help="write id,lower,upper,size,offset here"
    )


def _power_of_two(text: str) -> int:
    if (nbytes := size(text)).bit_count() != 1:
        raise argparse.ArgumentTypeError(f"{text!r} is no power of two")
    return nbytes


def _seconds(text: str) -> float:
    try:
        seconds = float(text.removesuffix("s"))
    except ValueError:
        seconds = math.nan
    if not seconds >= 0:
        raise argparse.ArgumentTypeError(f"{text!r} is not a number of seconds, such as 2.5")
    return seconds


class _Progress:
    """Draws a bar at a terminal. Once there is a plan, it makes Ctrl-C end only the search."""

    def __init__(self, time_limit: float) -> None:
        self.interrupted = False
        self._time_limit = time_limit
        self._bar = ProgressBar()
        self._handler = signal.getsignal(signal.SIGINT)

    def __call__(self, plan: hr.MemoryPlan) -> bool:
        if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
            signal.signal(signal.SIGINT, self._interrupt)
        elapsed = self._bar.elapsed
        fraction = elapsed / self._time_limit if self._time_limit else 1
        self._bar.show(f"{elapsed:.1f} s  {_excess(plan)}", fraction)
        return not self.interrupted

    def _interrupt(self, *_: object) -> None:
        self.interrupted = True

    def close(self) -> None:
        if signal.getsignal(signal.SIGINT) is not self._handler:
            signal.signal(signal.SIGINT, self._handler)
        self._bar.close()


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
            *((name, f"{n:,} ({format_size(n)})", note) for name, n, note in sizes),
        ]
    )
