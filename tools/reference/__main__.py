"""Usage: python -m tools.reference [--check]

Writes the pages, or with --check only compares them. Either way it fails if a public name has no
description.
"""

import sys

from . import c, commands, python
from .page import ROOT


def main(only_check: bool) -> list[str]:
    problems = []
    for name, page in {"c": c.page(), "python": python.page(), "commands": commands.page()}.items():
        path = ROOT / "docs" / "reference" / f"{name}.md"
        problems += page.problems
        if not only_check:
            path.write_text(page.text(), "utf-8")
        elif not path.exists() or path.read_text("utf-8") != page.text():
            problems.append(f"{path.relative_to(ROOT)} is out of date: run `make docs`")
    return problems


if sys.argv[1:] not in ([], ["--check"]):
    sys.exit(__doc__)
sys.exit("\n".join(main(only_check=len(sys.argv) > 1)) or None)
