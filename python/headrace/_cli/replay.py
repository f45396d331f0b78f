"""Replay a memory trace: see where the memory went, and what it would fit in."""

from __future__ import annotations

import argparse
import json
import os
from functools import partial

from .options import add_trace, size, trace_path, writable
from .output import ProgressBar

_USUAL = ("headrace", "pytorch", "pytorch-expandable", "mindspore")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_trace(parser)
    parser.add_argument(
        "--allocator",
        metavar="NAME",
        action="append",
        type=str.lower,
        choices=(*_USUAL, "mindspore-vmm"),
        help=f"may be repeated (default: {', '.join(_USUAL)}; there is also mindspore-vmm)",
    )
    parser.add_argument(
        "--limit",
        metavar="SIZE",
        type=size,
        help="the memory that an allocator may take; exit with 1 if none fits",
    )
    parser.add_argument(
        "--find-limit", action="store_true", help="search for the least memory that each fits in"
    )
    parser.add_argument(
        "--html",
        metavar="OUT",
        type=writable,
        help="also write a page with charts and a memory map",
    )


def run(arguments: argparse.Namespace) -> int:
    # Imported here, so that the other commands start without them.
    from ..trace import load
    from ..trace._replay_study import study
    from . import replay_json, replay_text

    name: str = arguments.file
    path = trace_path(name)
    if arguments.html and os.path.exists(arguments.html) and path.samefile(arguments.html):
        raise ValueError(f"{arguments.html}: the page would replace the trace")
    with ProgressBar() as bar:
        found = study(
            load(path, arguments.device_index, progress=partial(bar.show, "reading")),
            list(dict.fromkeys(arguments.allocator or _USUAL)),
            limit=arguments.limit,
            find_limits=arguments.find_limit,
            columns=bool(arguments.html),
            progress=bar.show,
        )
        if arguments.html:
            from ..trace._html import write_report

            bar.show("writing the page", 1)
            write_report(found, arguments.html, os.path.basename(name))
    if arguments.json:
        print(json.dumps(replay_json.describe(found), indent=2))
    else:
        replay_text.print_report(found, name)
    return 0 if any(outcome.replay.fits for outcome in found.outcomes) else 1
