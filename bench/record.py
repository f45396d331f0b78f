"""What recordings and timelines cost on the CPU. Usage: record.py PATH-OF-bench-record"""

import contextlib
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable

import headrace as hr

CALLS, TURNS, DEPTH = 20_000, 7, 10

MODES: dict[str, Callable[[str], contextlib.AbstractContextManager[object]]] = {
    "off": contextlib.nullcontext,
    "recording": lambda path: hr.trace.record(path, stacks=False),
    "with stacks": hr.trace.record,
    "timeline": hr.trace.timeline,
}


def allocate_and_free(depth: int) -> float:
    """Nanoseconds for each pair, so many frames down."""
    if depth > 1:
        return allocate_and_free(depth - 1)
    start = time.perf_counter_ns()
    for _ in range(CALLS):
        hr.Buffer(4096).free()
    return (time.perf_counter_ns() - start) / CALLS


def main(program: str, path: str) -> None:
    rows: dict[str, dict[str, list[float]]] = {}
    for line in subprocess.check_output([program, path], text=True).splitlines():
        result = json.loads(line)
        rows.setdefault(result["race"], {})[result["name"]] = result["samples"]

    hr.set_device("cpu")
    row = rows[f"allocate and free, Python, {DEPTH + 2} frames"] = {name: [] for name in MODES}
    sizes = {}
    for _ in range(TURNS):
        for name, mode in MODES.items():
            with mode(path):
                row[name].append(allocate_and_free(DEPTH))
            sizes[name] = os.path.getsize(path)

    print(f"| median ns | {' | '.join(MODES)} |\n| --- |{' ---: |' * len(MODES)}")
    for title, samples in rows.items():
        print(f"| {title} |", *(f"{statistics.median(samples[name]):,.0f} |" for name in MODES))
    print(
        f"\nAn allocation and its free take {sizes['with stacks'] / CALLS:.0f} bytes of the file."
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(sys.argv[1], os.path.join(folder, "output"))
