"""Print the coverage of src/ and backends/ by folder, and fail if too few branches were taken.

Usage: llvm-cov export --summary-only ... | coverage_report.py ROOT
"""

import json
import sys
from collections import Counter, defaultdict
from pathlib import Path
from typing import Any

LEAST_PERCENT = 85
ALL = "all"

Counts = Counter[tuple[str, str]]  # such as ("branches", "covered")


def count_by_folder(root: Path, files: list[dict[str, Any]]) -> dict[str, Counts]:
    folders: dict[str, Counts] = defaultdict(Counter)
    for file in files:
        path = Path(file["filename"]).resolve()
        if any(path.is_relative_to(root / top) for top in ("src", "backends")):
            folder = "/".join(path.parent.relative_to(root).parts[:2])
            for unit in "branches", "lines":
                for field in "count", "covered":
                    folders[folder][unit, field] += file["summary"][unit][field]
    return dict(sorted(folders.items())) | {ALL: sum(folders.values(), Counter())}


def share(counts: Counts, unit: str) -> str:
    covered, count = counts[unit, "covered"], counts[unit, "count"]
    return f"{covered:>7} of {count:<6}{covered / count:>7.1%}" if count else " " * 24


def main(root: Path) -> str | None:
    folders = count_by_folder(root.resolve(), json.load(sys.stdin)["data"][0]["files"])
    print(f"{'':16}{'branches':>24}{'lines':>24}")
    for folder, counts in folders.items():
        print(f"{folder:16}{share(counts, 'branches')}{share(counts, 'lines')}")
    covered, count = (folders[ALL]["branches", field] for field in ("covered", "count"))
    if count == 0 or 100 * covered < LEAST_PERCENT * count:
        return f"The tests take fewer than {LEAST_PERCENT}% of the branches."
    return None


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
