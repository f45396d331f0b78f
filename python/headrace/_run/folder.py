"""The files that each process leaves, and the choice among them.

PID.N.hrtrace   a part of its recording, which is complete once a later one exists
PID.snapshot    PyTorch's history of its CUDA memory
PID.rank        its rank, if it has one
PID.told        what a dry run assumed and skipped; see dry.py
PID.warning     what could not be recorded
"""

from __future__ import annotations

import os
import sys
from pathlib import Path
from typing import NamedTuple

from ..trace import Trace, load


class Result(NamedTuple):
    rank: int | None
    path: Path
    is_part: bool  # of a longer recording


def environment(folder: Path) -> dict[str, str]:
    """Under which Python records to the folder."""
    paths = [str(Path(__file__).with_name("startup")), os.environ.get("PYTHONPATH")]
    return os.environ | {
        "PYTHONPATH": os.pathsep.join(filter(None, paths)),
        "_HEADRACE_RUN_FOLDER": str(folder),
        "_HEADRACE_RUN_PREFIX": sys.prefix,
    }


def _process_of(path: Path) -> str:
    return path.name.partition(".")[0]


def _importance(trace: Trace) -> tuple[int, ...]:
    is_device = trace.format == "pytorch"
    return is_device, trace.out_of_memory_count > 0, trace.peak_live_bytes, trace.step_count


class Folder:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._importances: dict[Path, tuple[int, ...]] = {}

    def _weigh(self, path: Path) -> tuple[int, ...]:
        """Empty for a file with no allocations."""
        if path not in self._importances:
            trace = load(path) if path.stat().st_size else None
            self._importances[path] = _importance(trace) if trace and len(trace.blocks) else ()
        return self._importances[path]

    def _parts(self) -> dict[str, list[Path]]:
        parts: dict[str, list[Path]] = {}
        for path in sorted(self._path.glob("*.hrtrace"), key=lambda x: int(x.suffixes[0][1:])):
            parts.setdefault(_process_of(path), []).append(path)
        return parts

    def prune(self) -> None:
        """Keeps one complete part for each process, so that a long run does not fill the disk."""
        for *complete, _ in self._parts().values():
            for path in sorted(complete, key=self._weigh)[:-1] if len(complete) > 1 else ():
                path.unlink()
                del self._importances[path]

    def results(self) -> list[Result]:
        """One for each rank, or with no ranks one in all: launchers and loaders are left out."""
        parts = self._parts()
        paths = [path for each in parts.values() for path in each]
        best: dict[int | None, Result] = {}
        for path in sorted([*paths, *self._path.glob("*.snapshot")], key=self._weigh):
            if not self._weigh(path):
                continue
            process = _process_of(path)
            named = self._path / f"{process}.rank"
            rank = int(named.read_text()) if named.exists() else None
            best[rank] = Result(rank, path, path in paths and len(parts[process]) > 1)
        ranks = sorted(rank for rank in best if rank is not None)
        return [best[rank] for rank in ranks] or list(best.values())

    def warnings(self) -> list[str]:
        texts = (path.read_text("utf-8") for path in self._path.glob("*.warning"))
        return sorted({line for text in texts for line in text.splitlines()})
