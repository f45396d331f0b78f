"""Print what an extra of pyproject.toml requires, or with "build" what the package itself does."""

import re
import sys
import tomllib
from collections.abc import Iterator
from pathlib import Path

PYPROJECT = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text("utf-8"))


def requirements(extra: str) -> Iterator[str]:
    """Expand references to Headrace's own extras, which pip would look for in an index."""
    if extra == "build":
        yield from PYPROJECT["build-system"]["requires"]
        yield from PYPROJECT["project"].get("dependencies", [])
        return
    for requirement in PYPROJECT["project"]["optional-dependencies"][extra]:
        if own := re.fullmatch(r"headrace\[(.*)\]", requirement):
            for name in own[1].split(","):
                yield from requirements(name.strip())
        else:
            yield requirement


if __name__ == "__main__":
    print(*requirements(sys.argv[1]), sep="\n")
