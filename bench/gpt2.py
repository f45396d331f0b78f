"""Time GPT-2's decoding in Headrace and PyTorch eager, and on a CPU, reading the weights once."""

from __future__ import annotations

import argparse
import itertools
import json
import mmap
import statistics
import sys
import time
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

import double
import headrace as hr

sys.path.insert(0, str(Path(__file__).parents[1] / "examples" / "gpt2"))

from config import Config
from decoder import Decoder
from step import Model

PROMPT = "The old mill by the river had stood empty for years, until"
HUGE_PAGE, CACHE_LINE = 2 << 20, 64

PIECES_PER_THREAD = 8  # of the floor's memory, so that one slow thread does not set its pace
TRIALS, TRIAL_TOKENS = 5, 6
ON_THE_DOUBLE = {"vocab_size": 256, "n_positions": 32, "n_embd": 8, "n_head": 1, "n_layer": 1}

# Yields that many tokens, each as soon as the host has it.
Contender = Callable[[int], Iterator[int]]


class Timing(NamedTuple):
    """One run of a contender."""

    first_seconds: float  # until the first token, which has the prompt to read
    rate: float  # tokens a second after that
    tokens: list[int]


class RandomModel:
    """The smallest GPT-2, but for `fields`. Its weights are the same each time they are read."""

    def __init__(self, fields: dict[str, int]) -> None:
        self.config = Config.parse({"eos_token_id": None, **fields})

    def tensor(self, name: str, *shape: int) -> NDArray[np.float32]:
        values = np.random.default_rng(zlib.crc32(name.encode())).standard_normal(shape, np.float32)
        if "ln_" in name and name.endswith("weight"):
            return np.asarray(values / 10 + 1, np.float32)
        # Strong positions keep the text from repeating one token, which would check little.
        return values if name == "wpe.weight" else np.asarray(values / 50, np.float32)


def weight_bytes(config: Config) -> int:
    """Count the bytes of weights that one token reads. The cache of keys and values is extra."""
    width, inner = config.width, config.inner_width
    layer = 4 * width * width + 2 * width * inner + 9 * width + inner
    return 4 * (config.layers * layer + config.vocabulary * width + 3 * width)


def floors(nbytes: int, threads: int) -> dict[str, Contender]:
    """Return several ways to read that many bytes for each token, from huge pages if possible."""
    pieces = threads * PIECES_PER_THREAD
    lines = nbytes // CACHE_LINE // pieces // 8 * 8
    pages = mmap.mmap(-1, nbytes + 2 * HUGE_PAGE, mmap.MAP_PRIVATE)
    if Path("/sys/kernel/mm/transparent_hugepage").exists():
        pages.madvise(mmap.MADV_HUGEPAGE)
    words = np.frombuffer(pages, np.uint64)
    words[:] = 1
    memory = hr.Buffer.wrap(-(-words.ctypes.data // HUGE_PAGE) * HUGE_PAGE, nbytes, owner=words)
    sums = hr.Array(pieces, "uint64")
    module = hr.Module(Path(__file__).with_name("gpt2_floor.c").read_text(encoding="utf-8"))

    def read(kernel: hr.Kernel, ahead: int, tokens: int) -> Iterator[int]:
        done = []
        for _ in range(tokens):
            kernel.launch(pieces, sums, memory, lines, ahead)
            done.append(sums.device.current_stream.record_event(hr.Event(blocking=True)))
        for event in done:
            event.synchronize()
            yield 0
        if sums.tolist() != [lines * CACHE_LINE // 8] * pieces:
            raise RuntimeError(f"{kernel.name} did not read all its memory")

    return {
        f"{runs} runs a thread, prefetch {ahead}": partial(read, module[f"read_{runs}"], ahead)
        for runs, ahead in itertools.product((1, 4, 8), (0, 16, 64))
    }


def pytorch(model: Model, device: hr.Device, prompt: list[int]) -> dict[str, Contender]:
    """Return several ways to decode in PyTorch eager, or raise ImportError to say why not."""
    if device.type == "gpu" and double.is_double():
        raise ImportError("it cannot start on the double")
    from gpt2_pytorch import Peer, torch

    if device.type == "cpu":
        torch.set_num_threads(device.properties.compute_units)
    elif not torch.cuda.is_available():
        raise ImportError(f"version {torch.__version__} finds no GPU")
    return Peer(model, "cpu" if device.type == "cpu" else f"cuda:{device.index}", prompt).ways()


def measure(contender: Contender, tokens: int) -> Timing:
    """Run a contender once."""
    time.sleep(0.02)  # lets the threads of the one before stop spinning
    start = time.perf_counter()
    times, chosen = zip(*((time.perf_counter(), token) for token in contender(tokens)), strict=True)
    if len(chosen) < tokens:
        raise ValueError(f"the text ends after {len(chosen)} tokens; ask for no more")
    return Timing(times[0] - start, (tokens - 1) / (times[-1] - times[0]), list(chosen))


def take_turns(ways: dict[str, Contender], tokens: int, rounds: int) -> dict[str, list[Timing]]:
    """Run each way once a round, so that a machine whose speed drifts treats them alike."""
    timings: dict[str, list[Timing]] = {name: [] for name in ways}
    for _, name in itertools.product(range(rounds), ways):
        timings[name].append(measure(ways[name], tokens))
    return timings


def ratio(timings: list[Timing], others: list[Timing]) -> float:
    """Return the median, over the rounds, of one rate divided by the other."""
    return statistics.median(a.rate / b.rate for a, b in zip(timings, others, strict=True))


def fastest(ways: dict[str, Contender], tokens: int) -> tuple[str, Contender]:
    """Pick a way by short trials, which are not reported."""
    trials = take_turns(ways, min(tokens, TRIAL_TOKENS), TRIALS)
    best = max(ways, key=lambda name: ratio(trials[name], next(iter(trials.values()))))
    return best, ways[best]


def load(name: str | None, on_double: bool) -> tuple[Model, list[int]]:
    """Return the model of that name, or else a random one, and a sentence in its tokens."""
    if name is None:
        return RandomModel(ON_THE_DOUBLE if on_double else {}), list(PROMPT.encode())
    from checkpoint import Checkpoint  # needs packages that a random model does not

    checkpoint = Checkpoint(name)
    return checkpoint, checkpoint.tokenizer().encode(PROMPT).ids


def run(
    model_name: str | None, device: hr.Device, prompt_tokens: int, tokens: int, rounds: int
) -> dict[str, Any]:
    """Time the contenders, and check that they choose the same tokens."""
    if device.type not in ("cpu", "gpu"):
        raise ValueError(f"PyTorch has no {device.type}; choose cpu or gpu")
    hr.set_device(device)
    hardware, threads = device.properties.name, device.properties.compute_units
    if on_double := device.type == "gpu" and double.is_double():
        hardware, tokens, rounds = double.DOUBLE, min(tokens, 3), 1
    model, sentence = load(model_name, on_double)
    nbytes = weight_bytes(model.config)
    prompt = list(itertools.islice(itertools.cycle(sentence), prompt_tokens))
    headrace = partial(Decoder(model).generate, prompt)
    expected = measure(headrace, tokens).tokens

    entries: dict[str, tuple[str, Contender]] = {"headrace": ("one replay a token", headrace)}
    if device.type == "cpu":
        hardware = f"{threads} threads of {hardware}"
        entries["floor"] = fastest(floors(nbytes, threads), tokens)
    try:
        entries["pytorch"] = fastest(pytorch(model, device, prompt), tokens)
    except ImportError as missing:
        print(f"PyTorch is left out: {missing}", file=sys.stderr)

    timings = take_turns({name: entry[1] for name, entry in entries.items()}, tokens, rounds)
    results = {}
    for name, own in timings.items():
        if name != "floor" and any(timing.tokens != expected for timing in own):
            raise RuntimeError(f"{name} did not always choose the tokens {expected}")
        results[name] = {
            "way": entries[name][0],
            "tokens_per_second": statistics.median(timing.rate for timing in own),
            "rates": [timing.rate for timing in own],
            "share_of_floor": ratio(own, timings["floor"]) if "floor" in timings else None,
            "first_token_seconds": statistics.median(timing.first_seconds for timing in own),
        }
    setup = {"model": model_name or "random weights", "hardware": hardware, "weight_bytes": nbytes}
    return setup | {"prompt_tokens": prompt_tokens, "tokens": tokens, "results": results}


def print_table(report: dict[str, Any]) -> None:
    """Show what run() returned."""
    print(f"{report['model']} on {report['hardware']}")
    print(f"{report['prompt_tokens']} + {report['tokens']} tokens", end=", ")
    print(f"{report['weight_bytes'] / 1e6:.0f} MB of weights for each\n")
    print("           tokens/s   least    most   GB/s  of floor  first ms  way")
    for name, result in report["results"].items():
        rate, rates = result["tokens_per_second"], result["rates"]
        share = f"{result['share_of_floor']:.0%}" if result["share_of_floor"] else ""
        print(
            f"{name:10}{rate:9.1f}{min(rates):8.1f}{max(rates):8.1f}"
            f"{rate * report['weight_bytes'] / 1e9:7.1f}{share:>10}"
            f"{1e3 * result['first_token_seconds']:10.1f}  {result['way']}"
        )


def main() -> None:
    """Run the benchmark and print its results."""
    parser = argparse.ArgumentParser(description=__doc__)
    weights = parser.add_mutually_exclusive_group()
    weights.add_argument("--model", default="openai-community/gpt2")
    weights.add_argument("--random", action="store_true", help="weights that need no download")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--prompt-tokens", type=int, default=12)
    parser.add_argument("--tokens", type=int, default=32, help="new ones, in each run")
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--json", action="store_true")
    arguments = parser.parse_args()
    if arguments.prompt_tokens < 1 or arguments.tokens < 2 or arguments.rounds < 1:
        parser.error("it takes at least 1 prompt token, 2 new tokens and 1 round")
    try:
        model, device = None if arguments.random else arguments.model, hr.Device(arguments.device)
        report = run(model, device, arguments.prompt_tokens, arguments.tokens, arguments.rounds)
    except ValueError as error:
        parser.error(str(error))
    if arguments.json:
        print(json.dumps(report))
    else:
        print_table(report)


if __name__ == "__main__":
    main()
