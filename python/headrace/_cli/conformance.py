"""Check that a device's back end keeps Headrace's contract."""

from __future__ import annotations

import argparse
import json
import subprocess
from pathlib import Path

import headrace as hr

_PROGRAM = "headrace-conformance"
_RESULTS = {"PASS": "passed", "FAIL": "failed", "SKIP": "skipped"}
_INDENT = "    "  # of a message's further lines


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("device", metavar="DEVICE", nargs="?", help="such as cpu, sim or gpu:1")
    parser.add_argument(
        "cases", metavar="CASE", nargs="*", help="a name, a group or a pattern (default: all)"
    )
    parser.add_argument("--list", action="store_true", help="name the cases; takes no DEVICE")
    parser.add_argument("--seed", metavar="N", help="the first seed of the random programs")
    parser.add_argument("--timeout", metavar="SECONDS", help="when a case counts as hung")


def run(arguments: argparse.Namespace) -> int:
    command = [str(Path(hr.get_library()).parent.parent / "bin" / _PROGRAM)]
    command += ["--list"] if arguments.list else []
    for option in ("seed", "timeout"):
        if (value := getattr(arguments, option)) is not None:
            command.append(f"--{option}={value}")
    command += ["--", *([] if arguments.device is None else [arguments.device]), *arguments.cases]

    # The program explains bad input itself, in one line and with status 2.
    stdout = subprocess.PIPE if arguments.json else None
    result = subprocess.run(command, stdout=stdout, text=True, errors="replace", check=False)
    if arguments.json and result.returncode in (0, 1):
        lines = result.stdout.splitlines()
        print(json.dumps(lines if arguments.list else _report(arguments.device, lines), indent=2))
    return result.returncode if result.returncode >= 0 else 128 - result.returncode


def _report(device: str, lines: list[str]) -> dict[str, object]:
    cases: list[dict[str, str]] = []
    for line in lines:
        word, _, rest = line.partition(" ")
        if word in _RESULTS:
            name, _, message = rest.partition(": ")
            cases.append({"name": name, "result": _RESULTS[word], "message": message})
        elif cases and line.startswith(_INDENT):
            cases[-1]["message"] += "\n" + line.removeprefix(_INDENT)
    totals = {each: sum(case["result"] == each for case in cases) for each in _RESULTS.values()}
    return {"device": device, **totals, "cases": cases}
