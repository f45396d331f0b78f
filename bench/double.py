"""Telling a GPU from the test double of its driver, whose figures must never pass for a GPU's."""

from __future__ import annotations

import ctypes

from results import Result

DOUBLE = "THE TEST DOUBLE, NOT A GPU"


def is_double() -> bool:
    return hasattr(ctypes.CDLL("libcuda.so.1"), "cuda_double_count")


def as_the_doubles(result: Result) -> Result:
    """A row that only shows that it runs. It has no target, and no copy of it lacks the label."""
    row = result.row
    name, work = f"double_{row.name.removeprefix('gpu_')}", f"{DOUBLE}: {row.work}"
    return result._replace(row=row._replace(name=name, work=work, speedup=None, below=None))
