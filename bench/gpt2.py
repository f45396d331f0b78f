"""Time GPT-2's decoding on the CPU: Headrace, PyTorch eager, and reading the weights once."""

from __future__ import annotations

import argparse
import importlib
import itertools
import json
import mmap
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import headrace as hr

sys.path.insert(0, str(Path(__file__).parents[1] / "examples" / "gpt2"))

from checkpoint import Checkpoint
from config import Config
from decoder import Decoder

PROMPT = "The old mill by the river had stood empty for years, until"
HUGE_PAGE, CACHE_LINE = 2 << 20, 64

PIECES_PER_THREAD = 8  # of the floor's memory, so that one slow thread does not set its pace
TRIALS, TRIAL_TOKENS = 5, 6

# Yields that many tokens, each as soon as the host has it.
Contender = Callable[[int], Iterator[int]]


class Timing(NamedTuple):
    """One run of a contender."""

    first_seconds: float  # until the first token, which has the prompt to read
    rate: float  # tokens a second after that
    tokens: list[int]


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


def pytorch(model_name: str, threads: int, prompt: list[int]) -> dict[str, Contender]:
    """Return several ways to decode in PyTorch eager, all with a cache and with no generate()."""
    torch, transformers = map(importlib.import_module, ("torch", "transformers"))  # optional
    functional = torch.nn.functional
    torch.set_num_threads(threads)
    transformers.logging.disable_progress_bar()
    model: Any = transformers.GPT2LMHeadModel.from_pretrained(model_name, dtype=torch.float32)
    body, config = model.transformer, model.config

    def through_transformers(tokens: int) -> Iterator[int]:
        ids, cache = torch.tensor([prompt]), transformers.DynamicCache()
        for _ in range(tokens):
            ids = model(ids, cache, use_cache=True, logits_to_keep=1).logits.argmax(-1)
            yield int(ids)

    def bare(linear: dict[Any, Callable[[Any], Any]], tokens: int) -> Iterator[int]:
        shape = 2, 1, config.n_head, len(prompt) + tokens, config.n_embd // config.n_head
        caches = [torch.empty(shape) for _ in body.h]
        ids, start = torch.tensor(prompt), 0
        for _ in range(tokens):
            end = start + len(ids)
            x = body.wte.weight[ids] + body.wpe.weight[start:end]
            for block, cache in zip(body.h, caches, strict=True):
                qkv = linear[block.attn.c_attn](block.ln_1(x))
                qkv = qkv.view(1, len(ids), 3, config.n_head, -1).permute(2, 0, 3, 1, 4)
                cache[..., start:end, :] = qkv[1:]
                keys, values = cache[..., :end, :]
                y = functional.scaled_dot_product_attention(
                    qkv[0], keys, values, is_causal=start == 0
                )
                x += linear[block.attn.c_proj](y.transpose(1, 2).reshape(x.shape))
                y = functional.gelu(linear[block.mlp.c_fc](block.ln_2(x)), approximate="tanh")
                x += linear[block.mlp.c_proj](y)
            ids, start = linear[model.lm_head](body.ln_f(x[-1:])).argmax(-1), end
            yield int(ids)

    # Which library and layout multiply fastest depends on the CPU. `weight` is outputs x inputs.
    def blas_by_outputs(weight: Any, bias: Any) -> Callable[[Any], Any]:
        return partial(functional.linear, weight=weight.contiguous(), bias=bias)

    def blas_by_inputs(weight: Any, bias: Any) -> Callable[[Any], Any]:
        return partial(functional.linear, weight=weight.T.contiguous().T, bias=bias)

    def onednn(weight: Any, bias: Any) -> Callable[[Any], Any]:
        packed = weight.contiguous().to_mkldnn()
        return lambda x: functional.linear(x.to_mkldnn(), packed, bias).to_dense()

    model.requires_grad_(False)
    layers = {m: (m.weight.T, m.bias) for m in body.modules() if isinstance(m, transformers.Conv1D)}
    layers[model.lm_head] = model.lm_head.weight, None
    inference = torch.inference_mode()
    ways = {"transformers": inference(through_transformers)}
    for make in [blas_by_outputs, blas_by_inputs] + [onednn] * torch.backends.mkldnn.is_available():
        linear = {layer: make(*parameters) for layer, parameters in layers.items()}
        ways[f"bare operators, {make.__name__}"] = partial(inference(bare), linear)
    return ways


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


def run(model: str, prompt_tokens: int, tokens: int, rounds: int) -> dict[str, Any]:
    """Time the contenders, and check that they choose the same tokens."""
    hr.set_device("cpu")
    properties = hr.get_current_device().properties
    threads = properties.compute_units
    checkpoint = Checkpoint(model)
    nbytes, sentence = weight_bytes(checkpoint.config), checkpoint.tokenizer().encode(PROMPT).ids
    prompt = list(itertools.islice(itertools.cycle(sentence), prompt_tokens))
    headrace = partial(Decoder(checkpoint).generate, prompt)
    expected = measure(headrace, tokens).tokens

    entries: dict[str, tuple[str, Contender]] = {"headrace": ("one replay a token", headrace)}
    entries["floor"] = fastest(floors(nbytes, threads), tokens)
    try:
        entries["pytorch"] = fastest(pytorch(model, threads, prompt), tokens)
    except ModuleNotFoundError as missing:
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
            "share_of_floor": ratio(own, timings["floor"]),
            "first_token_seconds": statistics.median(timing.first_seconds for timing in own),
        }
    setup = {"model": model, "cpu": properties.name, "threads": threads, "weight_bytes": nbytes}
    return setup | {"prompt_tokens": prompt_tokens, "tokens": tokens, "results": results}


def print_table(report: dict[str, Any]) -> None:
    """Show what run() returned."""
    print(f"{report['model']} on {report['threads']} threads of {report['cpu']}")
    print(f"{report['prompt_tokens']} + {report['tokens']} tokens", end=", ")
    print(f"{report['weight_bytes'] / 1e6:.0f} MB of weights for each\n")
    print("           tokens/s   least    most   GB/s  of floor  first ms  way")
    for name, result in report["results"].items():
        rate, rates = result["tokens_per_second"], result["rates"]
        print(
            f"{name:10}{rate:9.1f}{min(rates):8.1f}{max(rates):8.1f}"
            f"{rate * report['weight_bytes'] / 1e9:7.1f}{result['share_of_floor']:10.0%}"
            f"{1e3 * result['first_token_seconds']:10.1f}  {result['way']}"
        )


def main() -> None:
    """Run the benchmark and print its results."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="openai-community/gpt2")
    parser.add_argument("--prompt-tokens", type=int, default=12)
    parser.add_argument("--tokens", type=int, default=32, help="new ones, in each run")
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--json", action="store_true")
    arguments = parser.parse_args()
    if arguments.prompt_tokens < 1 or arguments.tokens < 2 or arguments.rounds < 1:
        parser.error("it takes at least 1 prompt token, 2 new tokens and 1 round")
    try:
        report = run(arguments.model, arguments.prompt_tokens, arguments.tokens, arguments.rounds)
    except ValueError as error:
        parser.error(str(error))
    if arguments.json:
        print(json.dumps(report))
    else:
        print_table(report)


if __name__ == "__main__":
    main()
