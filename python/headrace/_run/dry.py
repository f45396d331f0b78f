"""What `headrace run --dry` tells the script's processes, and what they tell it."""

from __future__ import annotations

import contextlib
import functools
import json
import os
import re
from collections import defaultdict
from pathlib import Path
from typing import Literal, NamedTuple

DEFAULT_STEPS = 5
VARIABLE = "_HEADRACE_RUN_DRY"

_MOST_NAMED = 4  # files, or lines, in one sentence
_MOST_ASSUMPTIONS = 8

Kind = Literal["stop", "assumption", "number", "save", "file", "remark"]


class Settings(NamedTuple):
    steps: int
    limit: int | None


def environment(folder: Path, settings: Settings) -> dict[str, str]:
    """It hides any real GPU, and keeps temporary files and experiment trackers to the run."""
    (folder / "tmp").mkdir()
    return {
        VARIABLE: json.dumps(settings),
        "CUDA_VISIBLE_DEVICES": "",
        "TMPDIR": str(folder / "tmp"),
        "TORCH_COMPILE_DISABLE": "1",
        "USE_HUB_KERNELS": "NO",  # transformers' own kernels, which need a real GPU
        "WANDB_MODE": "disabled",
    }


def settings() -> Settings:
    return Settings(*json.loads(os.environ[VARIABLE]))


@functools.cache
def tell(kind: Kind, text: str) -> None:
    """At once, since the process may be killed. Never at the script's expense."""
    path = Path(os.environ["_HEADRACE_RUN_FOLDER"], f"{os.getpid()}.told")
    with contextlib.suppress(OSError), path.open("a") as file:
        print(json.dumps([kind, text]), file=file)


def _listed(names: list[str]) -> str:
    more = len(names) - _MOST_NAMED
    return ", ".join(names[:_MOST_NAMED]) + f" and {more} more" * (more > 0)


def notes(folder: Path) -> list[str]:
    """The sentences that follow a dry run's verdict."""
    told: dict[Kind, list[str]] = defaultdict(list)
    lines = (line for path in sorted(folder.glob("*.told")) for line in path.open())
    for line in dict.fromkeys(line for line in lines if line.endswith("\n")):
        kind, text = json.loads(line)
        told[kind].append(text)
    alike: dict[str, str] = {}  # so that one line's many numbers do not crowd out other lines
    for text in told["assumption"]:
        place, _, what = text.partition(" it assumed ")
        alike.setdefault(place + re.sub(r"[-\d,]", "", what), text)
    assumptions = list(alike.values())
    found = [*told["stop"], *assumptions[:_MOST_ASSUMPTIONS]]
    if (more := len(assumptions) - _MOST_ASSUMPTIONS) > 0:
        found.append(f"It made {more} more such assumptions.")
    if told["number"]:
        found.append(f"It gave made-up numbers, mostly 1, to {_listed(told['number'])}.")
    if told["save"]:
        found.append(f"It skipped saving {_listed(told['save'])}.")
    if others := [name for name in told["file"] if name not in told["save"]]:
        found.append(f"It discarded the script's changes to {_listed(others)}.")
    return [
        *found,
        *told["remark"],
        "This was a dry run, so the numbers that the script printed mean nothing. It leaves out "
        "the driver's context and NCCL's buffers, so leave 1 GiB or more spare.",
    ]
