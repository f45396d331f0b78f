"""Bring the record of Headrace's interfaces up to date, unless that would break a promise.

An interface is a set of facts, each about one name. Facts may be added, and none may be lost. A
fact that starts with "needs" is a demand on the caller, so it may be dropped and not added.
"""

import argparse
import hashlib
import sys
from collections import defaultdict
from pathlib import Path

import c_interface
import headrace as hr
import python_interface
from headrace import _cli

FOLDER = Path(__file__).parent / "baselines"
TRACES = Path(__file__).parents[1] / "data"


def trace_facts(folder):
    for path in folder.glob("format-*.hrtrace"):
        yield path.name, f"sha256 {hashlib.sha256(path.read_bytes()).hexdigest()}"


INTERFACES = {
    "c": lambda: c_interface.facts(hr.get_include(), hr.get_library()),
    "python": lambda: python_interface.package_facts(hr),
    "commands": lambda: python_interface.command_facts(_cli._make_parser()),
    "settings": lambda: ((name, "setting") for name in hr.settings()),
    "traces": lambda: trace_facts(TRACES),
}


def read(path):
    rows = (line.split(": ", 1) for line in path.read_text("utf-8").splitlines())
    return {(name, fact) for name, facts in rows for fact in facts.split(" | ")}


def write(path, facts):
    by_name = defaultdict(dict)
    for name, fact in facts:
        by_name[name][fact] = None
    lines = (f"{name}: {' | '.join(by_name[name])}\n" for name in sorted(by_name))
    path.write_text("".join(lines), "utf-8")


def breaks(promised, facts):
    """How the present `facts` fall short of those that were promised."""
    facts, names = set(facts), {name for name, _ in promised}
    lost = {(name, fact) for name, fact in promised - facts if not fact.startswith("needs ")}
    demands = {(name, fact) for name, fact in facts - promised if fact.startswith("needs ")}
    return sorted(
        [f"{name} has lost: {fact}" for name, fact in lost]
        + [f"{name} now {fact}" for name, fact in demands if name in names]
    )


def refresh(folder, interfaces, *, may_break):
    """Returns what is broken. Unless `may_break`, nothing is then written."""
    found = {folder / f"{name}.txt": list(find()) for name, find in interfaces.items()}
    broken = [line for path in found if path.exists() for line in breaks(read(path), found[path])]
    if may_break or not broken:
        for path, facts in found.items():
            write(path, facts)
    return broken


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--allow-breaks", action="store_true", help="drop what no longer holds")
    may_break = parser.parse_args().allow_breaks
    if broken := refresh(FOLDER, INTERFACES, may_break=may_break):
        print(*broken, sep="\n")
        sys.exit(None if may_break else "Nothing was written. --allow-breaks accepts these.")
