"""Time GPT-2's decoding, and bare launches, with the checker on and off."""

from __future__ import annotations

import argparse
import statistics
import time
from collections.abc import Iterator
from functools import partial

from gpt2 import PROMPT, Contender, ratio, take_turns

# isort: split
from checkpoint import Checkpoint
from decoder import Decoder

import headrace as hr
from headrace import checker

LAUNCHES = 5000


def checked(contender: Contender, tokens: int) -> Iterator[int]:
    """Run a contender under the checker, which must find nothing."""
    with checker.checking():
        yield from contender(tokens)


def launch_microseconds(buffer: hr.Buffer) -> float:
    """Return the caller's own CPU time for one fill."""
    start = time.thread_time()
    for _ in range(LAUNCHES):
        buffer.fill(0)
    took = time.thread_time() - start
    buffer.synchronize()
    return 1e6 * took / LAUNCHES


def main() -> None:
    """Run the benchmark and print its results."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="openai-community/gpt2")
    parser.add_argument("--tokens", type=int, default=32, help="new ones, in each run")
    parser.add_argument("--rounds", type=int, default=25)
    arguments = parser.parse_args()
    if arguments.tokens < 2 or arguments.rounds < 1:
        parser.error("it takes at least 2 new tokens and 1 round")

    hr.set_device("cpu")
    checkpoint = Checkpoint(arguments.model)
    plain = partial(Decoder(checkpoint).generate, checkpoint.tokenizer().encode(PROMPT).ids)
    ways: dict[str, Contender] = {"off": plain, "on": partial(checked, plain)}
    timings = take_turns(ways, arguments.tokens, arguments.rounds)
    if len({tuple(timing.tokens) for own in timings.values() for timing in own}) > 1:
        raise RuntimeError("the runs did not all choose the same tokens")
    for name, own in timings.items():
        print(f"checker {name:4}{statistics.median(t.rate for t in own):7.1f} tokens/s")
    print(f"a token takes {ratio(timings['off'], timings['on']) - 1:+.1%} with it on", end=", ")
    print(f"over {checker.stats().operations} checked operations")

    buffer = hr.Buffer(64)
    off = statistics.median(launch_microseconds(buffer) for _ in range(5))
    with checker.checking():
        on = statistics.median(launch_microseconds(buffer) for _ in range(5))
    print(f"a fill from Python costs its caller {off:.2f} us with it off, and {on:.2f} us on")


if __name__ == "__main__":
    main()
