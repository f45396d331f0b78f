"""The form of a rule, which says what one of CUDA's kernels does with memory."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from .._compile import torch

Tensor: TypeAlias = Any


@dataclasses.dataclass
class Effects:
    results: Sequence[Any] | None = None  # on the Meta device; by default, the Meta kernel's
    scratch: Sequence[int] = ()  # sizes that are live together, while the kernel runs
    workspaces: Sequence[int] = ()  # of cuBLAS and of cuBLASLt, which stay; 0 is none
    choices: int = 0  # among how many places the indices that it gives choose


# It gets a function that gives the Meta kernel's new results, and then all the operator's
# arguments, with Meta tensors. It runs once for each set of shapes.
Rule: TypeAlias = Callable[..., Effects]
Infer: TypeAlias = Callable[[], list[Any]]

RULES: dict[str, Rule] = {}  # by the operator's name, for all its overloads


def rule(*names: str) -> Callable[[Rule], Rule]:
    def add(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(names, function))
        return function

    return add


def round_up(size: int, unit: int) -> int:
    return -(-size // unit) * unit


def is_channels_last(tensor: Tensor) -> bool:
    layout = {4: torch.channels_last, 5: torch.channels_last_3d}.get(tensor.dim())
    return bool(
        layout and tensor.is_contiguous(memory_format=layout) and not tensor.is_contiguous()
    )


def copies(*tensors: Tensor | None) -> list[int]:
    """What it takes to make them contiguous."""
    return [each.nbytes for each in tensors if each is not None and not each.is_contiguous()]
