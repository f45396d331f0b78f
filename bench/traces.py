"""Times `headrace replay` on large CSV traces, and measures its memory.

The traces are a sample's events again and again, under fresh ids. The peer is Python's csv module,
which only splits the same rows into cells. Exits with 1 if a target is missed.
"""

import argparse
import csv
import itertools
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from playwright.sync_api import sync_playwright

from headrace import trace

SAMPLE = "moe_train"
MOST_SECONDS, MOST_BYTES, AT_EVENTS = 10, 2**30, 10_000_000
MOST_GROWTH = 1.5  # of the time for each event, from the smallest trace to the largest
MOST_PAGE_SECONDS = 2  # for a tenth of those events
HEADER = "action,id,size,stream\n"
HEADRACE = (sys.executable, "-m", "headrace")


def endless_rows() -> Iterator[str]:
    source = trace.load(trace.sample(SAMPLE))
    sizes = source.blocks.size.tolist()
    actions = {trace.Kind.ALLOCATE: "alloc", trace.Kind.FREE: "free"}
    pairs = zip(source.events.kind, source.events.subject, strict=True)
    events = [(actions.get(trace.Kind(kind)), block) for kind, block in pairs]
    events += [("free", i) for i, freed in enumerate(source.blocks.freed) if freed == trace.NONE]
    for first in itertools.count(step=len(sizes)):
        for action, block in events:
            yield f"{action},{first + block},{sizes[block]},0\n" if action else "step,,,\n"


def replay(path: Path) -> tuple[int, float, int]:
    """The events, seconds and bytes of the whole command, with Python's start."""
    start = time.perf_counter()
    command = [*HEADRACE, "replay", str(path), "--allocator", "headrace", "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        assert process.stdout
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - start
    if status:
        sys.exit(f"{' '.join(command)} failed")
    return json.loads(output)["events"], seconds, usage.ru_maxrss * 1024


def split_in_python(path: Path) -> float:
    start = time.perf_counter()
    with path.open(newline="") as file:
        for _ in csv.reader(file):
            pass
    return time.perf_counter() - start


def measure(name: str, path: Path) -> tuple[int, float, int]:
    events, seconds, memory = replay(path)
    print(
        f"{name:<18}{events:>12,}{seconds:>9.2f}{1e9 * seconds / events:>10.0f}"
        f"{memory / 2**20:>9.0f}{seconds / split_in_python(path):>16.2f}",
        flush=True,
    )
    return events, seconds, memory


def open_page(events: Path) -> float:
    """The median seconds from asking a running Chromium for the page until it has been drawn."""
    page, times = events.with_suffix(".html"), []
    subprocess.run([*HEADRACE, "replay", events, "--html", page], check=True, capture_output=True)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        for _ in range(5):
            tab = browser.new_page(viewport={"width": 1920, "height": 1080})
            start = time.perf_counter()
            tab.goto(page.as_uri())
            tab.wait_for_selector("body[data-state=ready]")
            tab.evaluate("new Promise((done) => requestAnimationFrame(() => setTimeout(done)))")
            times.append(time.perf_counter() - start)
            tab.close()
    return statistics.median(times)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=AT_EVENTS, help="in the largest trace")
    most = parser.parse_args().events
    print(
        f"{'format':<18}{'events':>12}{'seconds':>9}{'ns/event':>10}{'MiB':>9}{'/ Python csv':>16}"
    )
    with tempfile.TemporaryDirectory() as folder:
        events, blocks = Path(folder, "events.csv"), Path(folder, "memory_block.csv")
        events.write_text(HEADER)
        rows, results = endless_rows(), []
        for written, count in itertools.pairwise((0, most // 8, most // 4, most // 2, most)):
            with events.open("a") as file:
                file.writelines(itertools.islice(rows, count - written))
            results.append(measure("action,id,size", events))
        subprocess.run([*HEADRACE, "convert", events, blocks], check=True, capture_output=True)
        largest = [results[-1], measure("memory_block.csv", blocks)]
        with events.open("w") as file:
            file.writelines([HEADER, *itertools.islice(endless_rows(), most // 10)])
        page_seconds = open_page(events)

    growth = (results[-1][1] / results[-1][0]) / (results[0][1] / results[0][0])
    print(f"\nEight times the events take {8 * growth:.1f} times as long.")
    print(f"The page for {most // 10:,} events and four allocators opens in {page_seconds:.2f} s.")
    if most != AT_EVENTS:
        return 0
    is_met = growth < MOST_GROWTH and all(
        seconds < MOST_SECONDS and memory < MOST_BYTES for _, seconds, memory in largest
    )
    print(f"Linear, and under {MOST_SECONDS} s and 1 GiB: {'yes' if is_met else 'NO'}")
    is_quick = page_seconds < MOST_PAGE_SECONDS
    print(f"The page in under {MOST_PAGE_SECONDS} s: {'yes' if is_quick else 'NO'}")
    return 0 if is_met and is_quick else 1


if __name__ == "__main__":
    sys.exit(main())
