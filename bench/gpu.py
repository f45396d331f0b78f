"""The allocators of a GPU on the recorded traces."""

from __future__ import annotations

import functools
import importlib.util
import os
import shlex
import statistics
import subprocess
from collections.abc import Iterator
from pathlib import Path

import headrace as hr
import pool
from double import DOUBLE, is_double
from results import BUILD, PROGRAMS, Entry

PEERS = {"gpu_alloc_driver": "cuMemAllocAsync", "gpu_alloc_pytorch": "PyTorch's cache"}
ROOM = 2  # times a trace's peak live bytes, that the GPU must have for every allocator to fit
ROUNDS, PASSES = 3, 3
EVENTS_ON_THE_DOUBLE = 200


def replay(allocator: object, events: bytes, *options: int) -> dict[str, float] | None:
    return pool.replay([PROGRAMS / "bench-alloc", allocator, *options], events, pool.ADDRESS_ONLY)


@functools.cache
def traces() -> dict[str, tuple[bytes, int]]:
    """The events and the peak live bytes of each trace that this GPU has room for."""
    total, found = hr.Device("gpu:0").properties.total_memory, {}
    for name, events in pool.recorded_traces(EVENTS_ON_THE_DOUBLE if is_double() else None).items():
        simulated = replay("sim", events, 1)
        if simulated and ROOM * simulated["peak_live"] < total:
            found[name] = events, int(simulated["peak_live"])
        else:
            print(f"{name} is left out: it is too large for this device")
    if not found:
        raise RuntimeError("every trace is too large for this device")
    return found


def pytorch_peer() -> Path | None:
    """Compile the peer, if there is a PyTorch for CUDA. That cannot start on the double."""
    spec = importlib.util.find_spec("torch")
    home = Path(spec.origin).parent if spec and spec.origin else None
    if not home or not (home / "lib/libc10_cuda.so").exists() or is_double():
        return None
    return compile_against_pytorch(home)


def compile_against_pytorch(home: Path) -> Path:
    site, library = home.parent, BUILD / "bench/alloc/pytorch.so"
    folders = [
        *(home / "include", hr.get_include(), *site.glob("nvidia/*/include")),
        Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"), "include"),
        site / "triton/backends/nvidia/include",  # has the crt/ folder, which NVIDIA's wheels lack
    ]
    command = [
        *shlex.split(os.environ.get("CXX") or "c++"),
        *("-std=c++20", "-O2", "-shared", "-fPIC", *(f"-I{folder}" for folder in folders)),
        *(str(Path(__file__).with_name("alloc") / "pytorch.cpp"), "-o", str(library)),
        *(f"-L{home / 'lib'}", f"-Wl,-rpath,{home / 'lib'}", "-lc10_cuda", "-lc10"),
    ]
    subprocess.run(command, check=True, timeout=pool.PATIENCE)
    return library


@functools.cache
def turns() -> dict[str, dict[str, list[dict[str, float]]] | Exception]:
    """What each allocator reported, by trace and round, or why it failed. Three rows share this."""
    finders = {
        "Headrace": lambda: "gpu:0",
        PEERS["gpu_alloc_driver"]: lambda: next(BUILD.glob("bench/alloc/cuda_pool.so"), None),
        PEERS["gpu_alloc_pytorch"]: pytorch_peer,
    }
    cached = {name: functools.cache(finder) for name, finder in finders.items()}
    found: dict[str, dict[str, list[dict[str, float]]] | Exception] = {name: {} for name in cached}
    for trace, (events, _) in traces().items():
        for name in [*cached] * (1 if is_double() else ROUNDS):
            reports = found[name]
            try:
                if isinstance(reports, dict) and (allocator := cached[name]()):
                    if not (report := replay(allocator, events, PASSES)):
                        raise RuntimeError(f"{name} ran out of memory on {trace}")
                    reports.setdefault(trace, []).append(report)
            except (OSError, RuntimeError, subprocess.SubprocessError) as error:
                found[name] = error
    return found


def alloc(row: str) -> Iterator[Entry]:
    for name in "Headrace", PEERS[row]:
        if isinstance(reports := turns()[name], Exception):
            raise reports
        rounds = zip(*reports.values(), strict=True)
        means = [statistics.geometric_mean(each["nanoseconds"] for each in turn) for turn in rounds]
        yield Entry(name, "headrace" if name == "Headrace" else "peer", means)


def tight(_: str) -> Iterator[Entry]:
    """Count the traces that do not fit their tight limit, and show each trace's figures."""

    def cell(reports: list[dict[str, float]]) -> str:
        reserved = max(each["peak_reserved"] for each in reports) / pool.MIB
        return f"{reserved:,.0f} / {statistics.median(e['nanoseconds'] for e in reports):,.0f}"

    unlimited = turns()
    print(f"\n{DOUBLE + ': ' if is_double() else ''}MiB reserved / nanoseconds for each call")
    pool.show("", "peak live", "tight limit", "under it", *unlimited, width=17)
    misfits = 0
    for trace, (events, live) in traces().items():
        limit = pool.tight_limit(live)
        report = replay("gpu:0", events, 2, limit)
        fits = report is not None and report["peak_reserved"] <= limit
        misfits += not fits
        cells = [f"{live // pool.MIB:,}", f"{limit // pool.MIB:,}"]
        cells.append(cell([report]) if report and fits else "DOES NOT FIT")
        for reports in unlimited.values():
            if isinstance(reports, Exception):
                cells.append("failed")
            else:
                cells.append(cell(reports[trace]) if reports else "absent")
        pool.show(trace, *cells, width=17)
    yield Entry("Headrace", "headrace", [misfits])
