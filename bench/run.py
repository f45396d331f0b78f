"""Run Headrace and its peers side by side. docs/benchmarks.md explains each row."""

from __future__ import annotations

import argparse
import json
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import headrace as hr
import package
import pool
import report
from results import Entry, Result, Role, Row

BUILD = Path(__file__).parents[1] / "build"
PROGRAMS = BUILD / "release" / "bin"


def native(name: str) -> Iterator[Entry]:
    for line in subprocess.check_output([PROGRAMS / "bench-native", name]).splitlines():
        found = json.loads(line)
        yield Entry(found["name"], found["role"], found["samples"])


def alloc(_: str) -> Iterator[Entry]:
    return pool.race(PROGRAMS / "bench-alloc", pool.recorded_traces(), "cpu", rounds=5)


def gpt2(_: str) -> Iterator[Entry]:
    """It runs in a process of its own, so that PyTorch's threads disturb no other row."""
    results = json.loads(
        subprocess.check_output([sys.executable, Path(__file__).with_name("gpt2.py"), "--json"])
    )["results"]
    contenders: list[tuple[str, str, Role]] = [
        ("headrace", "Headrace", "headrace"),
        ("pytorch", "PyTorch eager", "peer"),
        ("floor", "reading the weights once", "floor"),
    ]
    for key, name, role in contenders:
        yield Entry(name, role, results[key]["rates"] if key in results else [])


ROWS = [
    Row("launch", "each of 10,000 ordered empty kernels on a CPU stream", native, speedup=8),
    Row("round_trip", "launching one kernel and waiting for it", native, speedup=1),
    Row("replay_chain", "each node of a chain of 10,000", native, speedup=8),
    Row("replay_stencil", "each node of a stencil 8 wide", native, speedup=8),
    Row("parallel_for", "a fork and a join over all the CPUs", native, speedup=1.5),
    Row("alloc", "each call on six traces, as a geometric mean", alloc, speedup=1.5),
    Row("opencl_launch", "each of 1,000 empty kernels on OpenCL", native, speedup=1 / 1.1),
    Row("python_launch", "a kernel of one element, from Python", package.launch, speedup=3),
    Row("gpt2", "decoding", gpt2, "tokens/s", speedup=1, share_of_floor=0.9),
    Row("parallel_work", "a fork and a join with 1 us of work for each CPU", native),
    Row("event_hop", "a kernel that waits for one on another stream", native),
    Row("wake", "a launch and a wait after 100 ms idle", native),
    Row("idle", "the CPU used in the 100 ms after a burst", native, "%", below=1),
    Row("crowd", "allocate, launch and release, on eight threads", native),
    Row("two_streams", "each 100 us kernel of two chains, on two streams", native),
    Row("launch_groups", "each kernel on two threads, where a simulated launch takes 5 us", native),
    Row("import", "import headrace", package.importing, "ms", below=30),
    Row("library", "the size of the shared library", package.size, "KiB"),
]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="ROW", help=", ".join(row.name for row in ROWS))
    parser.add_argument("--output", type=Path, default=BUILD, help="for bench.json and bench.svg")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - {row.name for row in ROWS}:
        parser.error(f"there is no row named {' or '.join(sorted(unknown))}")

    cpu = hr.Device("cpu").properties
    print(f"{cpu.compute_units} CPUs of {cpu.name}. Medians, with their quartiles.")
    results, failed = [], []
    for row in ROWS:
        if arguments.names and row.name not in arguments.names:
            continue
        try:
            results.append(Result(row, list(row.measure(row.name))))
            report.print_result(results[-1])
        except subprocess.CalledProcessError:
            failed.append(row.name)  # it has said why
    report.print_table(results)
    arguments.output.mkdir(parents=True, exist_ok=True)
    data, chart = arguments.output / "bench.json", arguments.output / "bench.svg"
    data.write_text(json.dumps(list(map(report.as_json, results)), indent=1))
    chart.write_text(report.as_chart(results))
    print(f"\nWrote {data} and {chart}")
    if failed:
        sys.exit(f"Could not measure: {', '.join(failed)}")


if __name__ == "__main__":
    main()
