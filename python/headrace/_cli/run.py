"""Run a Python script, and say what its memory was for and what to change."""

from __future__ import annotations

import argparse
import contextlib
import json
import os
import signal
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from .._files import save_file
from .._run import dry
from .._run.folder import Folder, Result, environment
from .._terminal import printable
from ..trace import load
from ..trace._analysis import Analysis
from ..trace._html import write_report
from ..trace._study import study, usual_allocators
from ..trace._verdict import judge
from . import replay_json
from .options import add_batch, protect, size, writable

_FORWARDED = {signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM}
_FORWARDED |= {signal.SIGUSR1, signal.SIGUSR2}  # a scheduler's warnings
_NOTHING = (
    "the script allocated nothing that Headrace sees: PyTorch's tensors, NumPy's arrays of 4 KiB "
    "or more, and Headrace's buffers"
)
_NOTHING_DRY = "the script put no tensor on the GPU"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.allow_abbrev = False  # or it would complain of the script's options
    parser.usage = "%(prog)s [OPTION...] (SCRIPT | -m MODULE) [ARGUMENT...]"
    parser.add_argument(
        "--output", metavar="TRACE", type=writable, help="keep the trace, for `headrace replay`"
    )
    parser.add_argument("--html", metavar="OUT", type=writable, help="write a page with charts")
    parser.add_argument("--limit", metavar="SIZE", type=size, help="the memory to fit in")
    add_batch(parser)
    parser.add_argument(
        "--dry", action="store_true", help="imitate a CUDA GPU, with no memory or arithmetic"
    )
    parser.add_argument(
        "--steps",
        metavar="N",
        type=int,
        help=f"of the optimizer, after which a dry run stops (default: {dry.DEFAULT_STEPS})",
    )
    parser.add_argument("-m", action="store_true", help="run a module, as `python -m` does")
    parser.add_argument("words", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)


def _say(text: str) -> None:
    print(f"headrace: {printable(text)}", file=sys.stderr)


def _supervise(command: list[str], variables: dict[str, str], tend: Callable[[], object]) -> int:
    """Runs the command to its end, calling `tend` about once a second. Gives a shell's status."""
    awaited = _FORWARDED | {signal.SIGCHLD}
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, awaited)
    try:
        child = os.posix_spawn(command[0], command, variables, setsigmask=mask)
        while not (ended := os.waitpid(child, os.WNOHANG))[0]:
            received = signal.sigtimedwait(awaited, 1)
            if received is None:
                with contextlib.suppress(OSError, ValueError):  # met again, and told, at the end
                    tend()
            elif received.si_signo in _FORWARDED and received.si_pid:  # a terminal's reach both
                os.kill(child, received.si_signo)
        while signal.sigtimedwait(awaited, 0):
            pass
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    status = os.waitstatus_to_exitcode(ended[1])
    return status if status >= 0 else 128 - status


def _for_rank(name: str, rank: int | None) -> Path:
    path = Path(name)
    return path if rank is None else path.with_stem(f"{path.stem}.rank{rank}")


def _report(
    result: Result, arguments: argparse.Namespace, title: str, has_failed: bool, more: list[str]
) -> None:
    rank, limit, batch = result.rank, arguments.limit, arguments.batch
    if arguments.output:
        save_file(_for_rank(arguments.output, rank), result.path.read_bytes())
    trace = load(result.path)
    notes = [*trace.warnings, *more]
    if result.is_part:
        notes.append("the run was long, so this is the part of it that has the highest peak")
    if arguments.html or arguments.json:
        allocators = usual_allocators(trace)
        found = study(
            trace,
            allocators,
            limit=limit,
            batch=batch,
            has_failed=has_failed,
            columns=bool(arguments.html),
        )
        lines = found.verdict.lines
    else:
        lines = judge(Analysis(trace), limit, batch, has_failed).lines
    if arguments.json:
        described = replay_json.describe(found) | {"rank": rank, "warnings": notes}
        print(json.dumps(described), file=sys.stderr)
    else:
        for line in [*lines, *notes]:
            _say(line if rank is None else f"rank {rank}: {line}")
    if arguments.html:
        write_report(found, _for_rank(arguments.html, rank), title)


def run(arguments: argparse.Namespace) -> int:
    words: list[str] = arguments.words[arguments.words[:1] == ["--"] :]
    if not words:
        raise ValueError("name a script, or -m and a module; see `headrace run --help`")
    if arguments.steps is not None and not arguments.dry:
        raise ValueError("--steps needs --dry")
    if arguments.steps is not None and arguments.steps < 1:
        raise ValueError(f"--steps must be at least 1, not {arguments.steps}")
    if not arguments.m:
        os.stat(words[0])
        protect(words[0], arguments.output, "the script")
        protect(words[0], arguments.html, "the script")
    if arguments.html and os.path.realpath(arguments.html) == os.path.realpath(
        arguments.output or ""
    ):
        raise ValueError(f"{arguments.html}: the page would replace the trace")
    with tempfile.TemporaryDirectory(prefix="headrace-", ignore_cleanup_errors=True) as path:
        folder = Folder(Path(path))
        command = [sys.executable, "-m" if arguments.m else "--", *words]
        variables = environment(Path(path))
        if arguments.dry:
            settings = dry.Settings(arguments.steps or dry.DEFAULT_STEPS, arguments.limit)
            variables |= dry.environment(Path(path), settings)
        status = _supervise(command, variables, folder.prune)
        try:
            for warning in folder.warnings():
                _say(warning)
            results = folder.results()
            notes = dry.notes(Path(path)) if arguments.dry else []
            for result in results:
                more = notes if arguments.json or result is results[-1] else []
                _report(result, arguments, os.path.basename(words[0]), status != 0, more)
            for line in () if results else [_NOTHING_DRY if arguments.dry else _NOTHING, *notes]:
                _say(line)
        except (ValueError, OSError, RuntimeError, MemoryError) as error:
            if not status:
                raise
            _say(str(error))
    return status
