"""Benchmark results as a table, as JSON and as a chart."""

from __future__ import annotations

import html
import math
from collections.abc import Sequence
from typing import Any

from results import Entry, Result

VERDICTS = {True: "met", False: "MISSED", None: "undecided"}


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 or isinstance(value, int) else f"{value:#.3g}"


def with_spread(entry: Entry) -> str:
    low, high = entry.quartiles
    spread = f"  ({number(low)} to {number(high)})" if len(entry.samples) > 1 else ""
    return f"{number(entry.median):>10}{spread}"


def print_result(result: Result) -> None:
    row = result.row
    print(f"\n{row.name}: {row.work}, in {row.unit}")
    for entry in sorted(result.entries, key=lambda entry: entry.role != "headrace"):
        figure = with_spread(entry) if entry.samples else f"{'absent':>10}"
        role = "" if entry.role == "headrace" else entry.role
        print(f"  {role:6}{entry.name:48}{figure}")
    if speedup := result.speedup("peer"):
        print(f"  {'times faster than the best peer':54}{with_spread(speedup)}")
    if row.share_of_floor and (share := result.speedup("floor")):
        print(f"  {'share of the floor':54}{with_spread(share)}")
    print(end="", flush=True)


def print_table(results: Sequence[Result]) -> None:
    """In Markdown, as docs/benchmarks.md has it."""

    def cell(entry: Entry | None, suffix: str = "") -> str:
        return number(entry.median) + suffix if entry else ""

    table = [["name", "unit", "Headrace", "best peer", "floor", "speed-up", "target"]]
    for result in results:
        row, peer = result.row, result.best("peer")
        peers = [f"{cell(peer)}, {peer.name}"] if peer else []
        table.append(
            [
                f"`{row.name}`",
                row.unit,
                cell(result.best("headrace")),
                "; ".join(peers + [f"{name} is absent" for name in result.absent]),
                cell(result.best("floor")),
                cell(result.speedup("peer"), " x"),
                row.target and f"{row.target}: {VERDICTS[result.is_met]}",
            ]
        )
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    table.insert(1, ["-" * width for width in widths])
    print()
    for cells in table:
        print("|", " | ".join(map(str.ljust, cells, widths)), "|")


def as_json(result: Result) -> dict[str, Any]:
    def median(entry: Entry | None) -> float | None:
        return entry.median if entry else None

    peer = result.best("peer")
    return {
        "name": result.row.name,
        "unit": result.row.unit,
        "headrace": median(result.best("headrace")),
        "peer": median(peer),
        "peer_name": peer.name if peer else None,
        "floor": median(result.best("floor")),
        "speedup": median(result.speedup("peer")),
        "target": result.row.target or None,
        "met": result.is_met,
        "absent": result.absent,
        "error": result.error,
        "contenders": [entry._asdict() for entry in result.entries if entry.samples],
    }


def as_chart(results: Sequence[Result]) -> str:
    """An SVG of each speed-up that has a target, with its quartiles, on a logarithmic axis."""
    bars = [(r, ratio) for r in results if r.row.speedup and (ratio := r.speedup("peer"))]
    values = [1.0, *(v for r, ratio in bars for v in (*ratio.quartiles, r.row.speedup or 1))]
    low, high = math.floor(math.log2(min(values))), math.ceil(math.log2(max(values)) + 0.01)
    left, right, top, pitch = 130, 520, 52, 28
    bottom = top + pitch * len(bars)

    def x(ratio: float) -> float:
        return round(left + (right - left) * (math.log2(ratio) - low) / (high - low), 1)

    def text(at: float, y: float, content: str, style: str = "") -> str:
        return f'<text x="{at}" y="{y}" {style}>{html.escape(content)}</text>'

    faint = 'fill="#667085"'
    parts = [
        '<rect width="100%" height="100%" rx="8" fill="#fff"/>',
        text(16, 26, "Times faster than the best peer", 'font-size="14" font-weight="600"'),
        text(864, 26, "line: quartiles; triangle: target", f'{faint} text-anchor="end"'),
    ]
    for power in range(low, high + 1):
        parts.append(f'<path d="M{x(2**power)} {top - 6}V{bottom}" stroke="#e2e5ea"/>')
        parts.append(
            text(x(2**power), bottom + 16, f"{2**power:g}", f'{faint} text-anchor="middle"')
        )
    for index, (result, ratio) in enumerate(bars):
        y = top + pitch * index + 10
        color = "#d9480f" if result.is_met is False else "#12a5b8"
        first, third = map(x, ratio.quartiles)
        parts += [
            text(left - 12, y + 4, result.row.name, 'text-anchor="end"'),
            f'<path d="M{x(1)} {y}H{x(ratio.median)}" stroke="{color}" stroke-width="14"/>',
            f'<path d="M{first} {y}H{third}" stroke="#1b2230" stroke-width="1.5"/>',
            f'<path d="M{x(result.row.speedup or 1)} {y + 7}l4 7h-8z"/>',
            text(
                right + 56,
                y + 4,
                f"{number(ratio.median)} x",
                'font-weight="600" text-anchor="end"',
            ),
            text(right + 68, y + 4, ratio.name, faint),
        ]
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="880" height="{bottom + 30}" '
        'font-family="system-ui, sans-serif" font-size="12" fill="#1b2230">\n'
        + "\n".join(parts)
        + "\n</svg>\n"
    )
