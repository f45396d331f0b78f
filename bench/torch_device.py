"""Times PyTorch's operators on the device, and a dry run against FakeTensorMode with MemTracker."""

from __future__ import annotations

import importlib
import json
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from typing import Any

torch: Any = importlib.import_module("torch")

CALLS, ROUNDS = 5000, 15
STEPS = 3


def operators(device: str) -> dict[str, Callable[[], object]]:
    x, bias = torch.ones(8, 8, device=device), torch.ones(8, device=device)
    y = x.clone()
    return {
        "x + x": lambda: x + x,
        "y.add_(x)": lambda: y.add_(x),
        "x * 2": lambda: x * 2,
        "x @ x": lambda: x @ x,
        "x.sum(1)": lambda: x.sum(1),
        "softmax": lambda: x.softmax(1),
        "layer_norm": lambda: torch.layer_norm(x, (8,), bias, bias),
        "x.view(-1)": lambda: x.view(-1),
    }


def time_operators() -> None:
    """Each round ends once the device has done its work."""
    importlib.import_module("headrace.torch").register_device()
    torch.set_num_threads(1)
    contenders = operators("cpu"), operators("headrace")
    print(f"{'microseconds':14}{'cpu':>8}{'device':>8}{'added':>8}")
    for name in contenders[0]:
        times: tuple[list[float], ...] = [], []
        for _ in range(ROUNDS):
            for calls, found in zip(contenders, times, strict=True):
                call, start = calls[name], time.perf_counter()
                for _ in range(CALLS):
                    call()
                torch.accelerator.synchronize()
                found.append((time.perf_counter() - start) / CALLS * 1e6)
        cpu, device = map(statistics.median, times)
        print(f"{name:14}{cpu:8.2f}{device:8.2f}{device - cpu:+8.2f}")


def llama(device: str) -> tuple[Any, Any, Callable[[], None]]:
    """Llama 2 7B, its optimizer, and a step on 4,096 tokens."""
    transformers = importlib.import_module("transformers")
    torch.set_default_dtype(torch.bfloat16)
    with torch.device(device):
        model = transformers.LlamaForCausalLM(transformers.LlamaConfig(use_cache=False))
        x = torch.randint(32000, (1, 4096))
    torch.set_default_dtype(torch.float32)
    optimizer = torch.optim.AdamW(model.parameters(), foreach=True)

    def step() -> None:
        model(x, labels=x).loss.backward()
        optimizer.step()
        optimizer.zero_grad()

    return model, optimizer, step


def time_steps(step: Callable[[], None], after: Callable[[], object] = dict) -> list[float]:
    times = []
    for _ in range(STEPS):
        start = time.perf_counter()
        step()
        times.append(time.perf_counter() - start)
        after()
    return times


def dry() -> tuple[list[float], int]:
    return time_steps(llama("cuda")[2]), torch.cuda.max_memory_allocated()


def fake() -> tuple[list[float], int]:
    """Fake tensors of the CPU, since those of CUDA need a GPU for the backward pass."""
    with importlib.import_module("torch._subclasses.fake_tensor").FakeTensorMode():
        model, optimizer, step = llama("cpu")
        tracker = importlib.import_module("torch.distributed._tools.mem_tracker").MemTracker()
        tracker.track_external(model, optimizer)
        with tracker:
            times = time_steps(step, tracker.reset_mod_stats)
        return times, tracker.get_tracker_snapshot("peak")[torch.device("cpu")]["Total"]


def time_llama() -> None:
    medians = []
    print(f"{'7B Llama':14}{'first s':>9}{'median s':>9}{'peak GiB':>9}")
    for name, runner in ("dry", ["-m", "headrace", "run", "--dry"]), ("fake", []):
        command = [sys.executable, *runner, __file__, name]
        times, peak = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
        medians.append(statistics.median(times))
        print(f"{name:14}{times[0]:9.2f}{medians[-1]:9.2f}{peak / 2**30:9.2f}")
    print(f"A dry step is {medians[1] / medians[0]:.0f} times as fast.")


if __name__ == "__main__":
    for part in sys.argv[1:] or ["llama", "operators"]:
        if part in ("dry", "fake"):
            print(json.dumps(dry() if part == "dry" else fake()))
        else:
            {"llama": time_llama, "operators": time_operators}[part]()
