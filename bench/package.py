"""What the Python package costs: to launch from, to import and to ship."""

from __future__ import annotations

import importlib
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

import headrace as hr
from results import Entry

TURNS, CALLS = 15, 20_000

ADD_ONE = """
#include <headrace/kernel.h>
HR_KERNEL(add_one, HR_INOUT(float, y)) { HR_FOR(i) y[i] += 1; }
"""


def nanoseconds_each(loop: Callable[[], None]) -> float:
    start = time.perf_counter_ns()
    loop()
    return (time.perf_counter_ns() - start) / CALLS


def pytorch_loops() -> dict[str, Callable[[], None]]:
    """The cheapest operators: in place, on one thread, and with no autograd."""
    torch: Any = importlib.import_module("torch")
    torch.set_num_threads(1)
    with torch.inference_mode():
        y, one = torch.zeros(1), torch.ones(1)

    def add() -> None:
        for _ in range(CALLS):
            y.add_(one)

    def negate() -> None:
        for _ in range(CALLS):
            y.neg_()

    inference = torch.inference_mode()
    return {"PyTorch, add_": inference(add), "PyTorch, neg_": inference(negate)}


def launch(_: str) -> Iterator[Entry]:
    hr.set_device("cpu")
    kernel, y = hr.Module(ADD_ONE)["add_one"], hr.Array.from_host([0], dtype="float32")

    def ours() -> None:
        for _ in range(CALLS):
            kernel.launch(1, y)
        y.device.synchronize()

    loops = {"Headrace": ours}
    try:
        loops |= pytorch_loops()
    except ModuleNotFoundError:
        yield Entry("PyTorch", "peer", [])
    turns = [[nanoseconds_each(loop) for loop in loops.values()] for _ in range(TURNS + 1)]
    if y.tolist() != [CALLS * len(turns)]:
        raise RuntimeError("not every launch ran")
    for name, samples in zip(loops, zip(*turns[1:], strict=True), strict=True):
        yield Entry(name, "headrace" if name == "Headrace" else "peer", list(samples))


def importing(_: str) -> Iterator[Entry]:
    script = "from time import perf_counter as now; t = now(); import headrace; print(now() - t)"
    command = [sys.executable, "-c", script]
    seconds = [float(subprocess.check_output(command)) for _ in range(TURNS + 1)]
    yield Entry("Headrace", "headrace", [1000 * each for each in seconds[1:]])


def size(_: str) -> Iterator[Entry]:
    yield Entry("libheadrace.so", "headrace", [os.path.getsize(hr.get_library()) / 1024])
