"""Time NumPy and PyTorch on their own allocators, on Headrace's pool and on preloaded tcmalloc.

Each allocator has a process of its own. They take turns, so that all meet the same machine.
"""

import argparse
import ctypes.util
import importlib
import os
import resource
import statistics
import subprocess
import sys
import time
from collections.abc import Callable

import numpy as np

from headrace import allocators

ALLOCATORS = ["default", "Headrace", "tcmalloc"]

# Does one round, and returns a number that the allocator must not change.
Work = Callable[[], float]


def expressions(count: int, repeats: int) -> Work:
    a, b, c = np.random.default_rng(0).random((3, count))

    def work() -> float:
        for _ in range(repeats):
            length = np.sqrt(a * a + b * b + c * c)
            scores = (length - length.mean()) / length.std()
            blend = np.maximum(scores, 0) * a + (1 - b) * c
        return float(blend[-1])

    return work


def resnet() -> Work:
    torch = importlib.import_module("torch")
    torch.manual_seed(0)
    model = importlib.import_module("torchvision").models.resnet50().eval()
    images = torch.randn(16, 3, 224, 224)

    def work() -> float:
        with torch.inference_mode():
            return float(model(images).sum())

    return work


WORKLOADS: dict[str, tuple[str, Callable[[], Work]]] = {
    "large": ("NumPy, arrays of 128 MiB", lambda: expressions(1 << 24, 1)),
    "mid-large": ("NumPy, arrays of 32 MiB", lambda: expressions(1 << 22, 4)),
    "medium": ("NumPy, arrays of 8 MiB", lambda: expressions(1 << 20, 10)),
    "small": ("NumPy, arrays of 8 KiB", lambda: expressions(1 << 10, 2000)),
    "tiny": ("NumPy, arrays of 64 B", lambda: expressions(8, 2000)),
    "resnet": ("ResNet-50 inference, batch 16", resnet),
}


def serve(workload: str, allocator: str) -> None:
    """Answers each line of input with a round's seconds and result, and the peak resident KiB."""
    if allocator == "Headrace":
        (allocators.use_for_torch if workload == "resnet" else allocators.use_for_numpy)()
    if allocator == "tcmalloc" and not hasattr(ctypes.CDLL(None), "tc_malloc"):
        sys.exit("tcmalloc was not preloaded")
    work = WORKLOADS[workload][1]()
    for _ in sys.stdin:
        start = time.perf_counter()
        result = work()
        seconds = time.perf_counter() - start
        print(seconds, result, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, flush=True)


def start(workload: str, allocator: str) -> subprocess.Popen[str]:
    variables = dict(os.environ)
    if allocator == "tcmalloc":
        library = ctypes.util.find_library("tcmalloc_minimal")
        variables["LD_PRELOAD"] = library or sys.exit("tcmalloc is not installed")
    command = [sys.executable, __file__, workload, "--serve", allocator]
    pipe = subprocess.PIPE
    return subprocess.Popen(command, env=variables, stdin=pipe, stdout=pipe, text=True)


def take_turn(process: subprocess.Popen[str]) -> list[float]:
    assert process.stdin
    assert process.stdout
    print(file=process.stdin, flush=True)
    answer = process.stdout.readline() or sys.exit("a measuring process failed")
    return [float(word) for word in answer.split()]


def measure(workload: str, rounds: int) -> str:
    processes = [start(workload, allocator) for allocator in ALLOCATORS]
    turns = [[take_turn(each) for each in processes] for _ in range(1 + rounds)][1:]
    for process in processes:
        process.communicate()
    results = [result for turn in turns for _, result, _ in turn]
    if not np.allclose(results, results[0], rtol=1e-4):
        sys.exit(f"the results differ: {results}")
    times = [statistics.median(turn[i][0] for turn in turns) for i in range(len(ALLOCATORS))]
    cells = [
        f"{times[0] * 1000:,.0f} ms",
        *(f"{times[0] / each:.2f} ×" for each in times[1:]),  # noqa: RUF001
        " / ".join(f"{peak / 1024:,.0f}" for _, _, peak in turns[-1]),
    ]
    return f"| {WORKLOADS[workload][0]} | {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", help=f"any of {', '.join(WORKLOADS)}")
    parser.add_argument("--rounds", type=int, default=7, help="after one to warm up")
    parser.add_argument("--serve", choices=ALLOCATORS, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.rounds < 1 or not set(options.workloads) <= set(WORKLOADS):
        parser.error(f"give at least one round, and workloads among {', '.join(WORKLOADS)}")
    if options.serve:
        return serve(options.workloads[0], options.serve)
    print("| workload | default | Headrace | tcmalloc | peak resident MiB, in that order |")
    print("| --- | --: | --: | --: | --: |")
    for workload in options.workloads or WORKLOADS:
        print(measure(workload, options.rounds), flush=True)
    return None


if __name__ == "__main__":
    main()
