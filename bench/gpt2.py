"""Time GPT-2's decoding on the CPU: Headrace, PyTorch eager, and reading the weights once."""

from __future__ import annotations

import argparse
import itertools
import json
import mmap
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import headrace as hr

sys.path.insert(0, str(Path(__file__).parents[1] / "examples" / "gpt2"))

from checkpoint import Checkpoint
from config import Config
from decoder import Decoder

PROMPT = "The old mill by the river had stood empty for years, until"
HUGE_PAGE, CACHE_LINE = 2 << 20, 64

# Yields once for each token, as soon as the host has it.
Contender = Callable[[], Iterator[int]]


def weight_bytes(config: Config) -> int:
    """Count the bytes of weights that one token reads. The cache of keys and values is extra."""
    width, inner = config.width, config.inner_width
    layer = 4 * width * width + 2 * width * inner + 9 * width + inner
    return 4 * (config.layers * layer + config.vocabulary * width + 3 * width)


def floors(nbytes: int, threads: int, tokens: int) -> dict[str, Contender]:
    """Return several ways to read that many bytes for each token, from huge pages if possible."""
    lines = nbytes // CACHE_LINE // threads // 8 * 8
    pages = mmap.mmap(-1, nbytes + 2 * HUGE_PAGE, mmap.MAP_PRIVATE)
    if Path("/sys/kernel/mm/transparent_hugepage").exists():
        pages.madvise(mmap.MADV_HUGEPAGE)
    words = np.frombuffer(pages, np.uint64)
    words[:] = 1
    memory = hr.Buffer.wrap(-(-words.ctypes.data // HUGE_PAGE) * HUGE_PAGE, nbytes, owner=words)
    sums = hr.Array(threads, "uint64")
    module = hr.Module(Path(__file__).with_name("gpt2_floor.c").read_text(encoding="utf-8"))

    def read(kernel: hr.Kernel, ahead: int) -> Iterator[int]:
        done = []
        for _ in range(tokens):
            kernel.launch(threads, sums, memory, lines, ahead)
            done.append(sums.device.current_stream.record_event(hr.Event(blocking=True)))
        for event in done:
            event.synchronize()
            yield 0
        if sums.tolist() != [lines * CACHE_LINE // 8] * threads:
            raise RuntimeError(f"{kernel.name} did not read all its memory")

    return {
        f"{runs} runs a thread, prefetch {ahead}": partial(read, module[f"read_{runs}"], ahead)
        for runs, ahead in itertools.product((1, 4, 8), (0, 16, 64))
    }


def pytorch(name: str, threads: int, prompt: list[int], tokens: int) -> dict[str, Contender]:
    """Return several ways to decode in PyTorch eager, all with a cache and with no generate()."""
    import torch
    import transformers
    from torch.nn import functional

    torch.set_num_threads(threads)
    transformers.logging.disable_progress_bar()
    model: Any = transformers.GPT2LMHeadModel.from_pretrained(name, dtype=torch.float32)
    body, config = model.transformer, model.config

    @torch.inference_mode()
    def through_transformers() -> Iterator[int]:
        ids, cache = torch.tensor([prompt]), None
        for _ in range(tokens):
            output = model(ids, past_key_values=cache, use_cache=True, logits_to_keep=1)
            ids, cache = output.logits.argmax(-1), output.past_key_values
            yield int(ids)

    @torch.inference_mode()
    def bare(matrices: dict[Any, Any]) -> Iterator[int]:
        def linear(layer: Any, x: Any) -> Any:
            return torch.addmm(layer.bias, x, matrices[layer])

        shape = 2, 1, config.n_head, len(prompt) + tokens, config.n_embd // config.n_head
        caches = [torch.empty(shape) for _ in body.h]
        ids, start = torch.tensor(prompt), 0
        for _ in range(tokens):
            end = start + len(ids)
            x = body.wte.weight[ids] + body.wpe.weight[start:end]
            for block, cache in zip(body.h, caches, strict=True):
                qkv = linear(block.attn.c_attn, block.ln_1(x))
                qkv = qkv.view(1, len(ids), 3, config.n_head, -1).permute(2, 0, 3, 1, 4)
                cache[..., start:end, :] = qkv[1:]
                keys, values = cache[..., :end, :]
                y = functional.scaled_dot_product_attention(
                    qkv[0], keys, values, is_causal=start == 0
                )
                x += linear(block.attn.c_proj, y.transpose(1, 2).reshape(x.shape))
                y = functional.gelu(linear(block.mlp.c_fc, block.ln_2(x)), approximate="tanh")
                x += linear(block.mlp.c_proj, y)
            ids, start = (body.ln_f(x[-1:]) @ matrices[model.lm_head]).argmax(-1), end
            yield int(ids)

    # Each matrix as inputs x outputs, laid out both ways, since a BLAS may favour either.
    stored = {m: m.weight.detach() for m in body.modules() if isinstance(m, transformers.Conv1D)}
    stored[model.lm_head] = model.lm_head.weight.detach().T
    return {
        "transformers": through_transformers,
        "bare operators, rows of outputs": partial(
            bare, {layer: matrix.T.contiguous().T for layer, matrix in stored.items()}
        ),
        "bare operators, rows of inputs": partial(
            bare, {layer: matrix.contiguous() for layer, matrix in stored.items()}
        ),
    }


def measure(contender: Contender) -> tuple[float, list[int]]:
    """Return the tokens a second after the first, which has the prompt to read, and the tokens."""
    time.sleep(0.05)  # lets the threads of the one before stop spinning
    arrivals = [(time.perf_counter(), token) for token in contender()]
    rate = (len(arrivals) - 1) / (arrivals[-1][0] - arrivals[0][0])
    return rate, [token for _, token in arrivals]


def fastest(ways: dict[str, Contender]) -> tuple[str, Contender]:
    """Pick a way by trial runs, which are not reported."""
    return max(ways.items(), key=lambda way: max(measure(way[1])[0] for _ in range(2)))


def run(model: str, tokens: int, rounds: int) -> dict[str, Any]:
    """Time the contenders in turn, `rounds` times over."""
    hr.set_device("cpu")
    properties = hr.get_current_device().properties
    threads = properties.compute_units
    checkpoint = Checkpoint(model)
    nbytes, prompt = weight_bytes(checkpoint.config), checkpoint.tokenizer().encode(PROMPT).ids
    headrace = partial(Decoder(checkpoint).generate, prompt, tokens)
    expected = measure(headrace)[1]

    contenders: dict[str, tuple[str, Contender]] = {"headrace": ("one graph a token", headrace)}
    try:
        contenders["pytorch"] = fastest(pytorch(model, threads, prompt, tokens))
    except ModuleNotFoundError as missing:
        print(f"PyTorch is left out: {missing}", file=sys.stderr)
    contenders["floor"] = fastest(floors(nbytes, threads, tokens))

    rates: dict[str, list[float]] = {name: [] for name in contenders}
    for _, (name, (_, contender)) in itertools.product(range(rounds), contenders.items()):
        rate, chosen = measure(contender)
        if name != "floor" and chosen != expected:
            raise RuntimeError(f"{name} chose the tokens {chosen}, not {expected}")
        rates[name].append(rate)
    results = {
        name: {"way": contenders[name][0], "median": statistics.median(r), "rates": sorted(r)}
        for name, r in rates.items()
    }
    setup = {"model": model, "cpu": properties.name, "threads": threads, "weight_bytes": nbytes}
    return setup | {"results": results}


def main() -> None:
    """Run the benchmark and print its results."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="openai-community/gpt2")
    parser.add_argument("--tokens", type=int, default=32, help="in each run")
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--json", action="store_true")
    arguments = parser.parse_args()
    if arguments.tokens < 2 or arguments.rounds < 1:
        parser.error("it takes at least 2 tokens and 1 round")
    try:
        report = run(arguments.model, arguments.tokens, arguments.rounds)
    except ValueError as error:
        parser.error(str(error))
    if arguments.json:
        print(json.dumps(report))
        return

    print(f"{report['model']} on {report['threads']} threads of {report['cpu']}")
    print(f"{report['weight_bytes'] / 1e6:.0f} MB of weights a token\n")
    print(f"{'':10}{'tokens/s':>9}{'least':>8}{'most':>8}{'GB/s':>7}{'of floor':>10}  way")
    for name, result in report["results"].items():
        median, rates = result["median"], result["rates"]
        print(
            f"{name:10}{median:9.1f}{rates[0]:8.1f}{rates[-1]:8.1f}"
            f"{median * report['weight_bytes'] / 1e9:7.1f}"
            f"{median / report['results']['floor']['median']:10.0%}  {result['way']}"
        )


if __name__ == "__main__":
    main()
