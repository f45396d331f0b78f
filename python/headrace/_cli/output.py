"""Tables and sizes, as every subcommand prints them."""

from __future__ import annotations

from collections.abc import Sequence


def format_size(nbytes: int) -> str:
    """Such as "512 B" or "7.8 GiB"."""
    units = ("B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB")
    power = max(nbytes.bit_length() - 1, 0) // 10
    return f"{nbytes / 1024**power:.{1 if power else 0}f} {units[power]}"


def print_table(rows: Sequence[Sequence[str]]) -> None:
    """Aligns the cells of `rows`, of which the first is the heading."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print("  ".join(map(str.ljust, row, widths)).rstrip())
