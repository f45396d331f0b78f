"""Check that the headers, the export list and the library name the same functions.

Usage: check_exports.py ROOT LIBRARY
"""

import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

DEFINED_BY_PLUG_INS = {"hr_plugin_entry"}


def declared(root: Path) -> set[str]:
    text = "".join(path.read_text("utf-8") for path in (root / "include").rglob("*.h"))
    return set(re.findall(r"^HR_API\b[^(;]*?(\w+)\(", text, re.MULTILINE)) - DEFINED_BY_PLUG_INS


def listed(root: Path) -> set[str]:
    text = (root / "src" / "headrace.map").read_text("utf-8")
    return set(re.findall(r"^\s*(\w[\w*]*);", text, re.MULTILINE))


def exported(library: Path) -> set[str]:
    table = subprocess.check_output(["nm", "--dynamic", "--defined-only", library], text=True)
    rows = (line.split() for line in table.splitlines())
    # An absolute symbol is the name of a version.
    return {name.partition("@")[0] for _, kind, name in rows if kind != "A"}


def disagreements(root: Path, library: Path) -> Iterator[str]:
    places = {
        "the headers": declared(root),
        "src/headrace.map": listed(root),
        "the library": exported(library),
    }
    for name in sorted(set().union(*places.values())):
        if lacking := [place for place, names in places.items() if name not in names]:
            yield f"{name} is missing from {' and '.join(lacking)}"


if __name__ == "__main__":
    sys.exit("\n".join(disagreements(Path(sys.argv[1]), Path(sys.argv[2]))) or None)
