"""A page of the reference, in Markdown."""

import re
import textwrap
from collections.abc import Iterable, Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


def prose(text: str) -> str:
    """One line, in which only `code` is markup."""
    pieces = " ".join(text.split()).split("`")
    pieces[::2] = [re.sub(r"[*<]|(?<![^\W_])_", r"\\\g<0>", piece) for piece in pieces[::2]]
    return "`".join(pieces)


def paragraphs_of(text: str) -> Iterator[str]:
    """Those that are indented or laid out in columns stay so."""
    for each in text.strip().split("\n\n"):
        yield f"```text\n{textwrap.dedent(each)}\n```" if "  " in each else prose(each)


class Page:
    def __init__(self, title: str, introduction: str) -> None:
        self.problems: list[str] = []
        self._top = [
            "<!-- Written by `make docs`. Edit the source instead. -->",
            f"# {title}",
            introduction,
        ]
        self._contents: list[str] = []
        self._blocks: list[str] = []

    def section(self, title: str) -> None:
        anchor = re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-")
        self._contents.append(f"[{title}](#{anchor})")
        self.add(f"## {title}")

    def add(self, block: str) -> None:
        self._blocks.append(block)

    def table(self, rows: Iterable[tuple[str, str]], header: str = "name") -> None:
        lines = [" | ".join(cell.replace("|", r"\|") for cell in row) for row in rows]
        if lines:
            lines = [f"{header} | description", "--- | ---", *lines]
            self.add("\n".join(f"| {line} |" for line in lines))

    def require(self, name: str, description: str | None) -> str:
        if not description:
            self.problems.append(f"{name} has no description")
        return description or ""

    def text(self) -> str:
        return "\n\n".join([*self._top, " ·\n".join(self._contents), *self._blocks]) + "\n"
