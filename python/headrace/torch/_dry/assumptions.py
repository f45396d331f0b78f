"""Tells the user where a value that does not exist has steered the script."""

from __future__ import annotations

import os
import sys
from types import FrameType
from typing import Any

from ..._run.dry import tell
from .._compile import torch

_OURS = (f"{torch.__path__[0]}/", f"{os.path.dirname(os.path.dirname(os.path.dirname(__file__)))}/")


def _place() -> tuple[str, bool]:
    """The innermost line outside PyTorch, and whether it is only printing a tensor."""
    frame: FrameType | None = sys._getframe()
    is_printing = False
    while frame and frame.f_code.co_filename.startswith(_OURS):
        is_printing |= frame.f_code.co_filename.endswith("_tensor_str.py")
        frame = frame.f_back
    if not frame:
        return "PyTorch's own code", is_printing
    _, is_installed, name = frame.f_code.co_filename.rpartition("-packages/")
    return f"{name if is_installed else os.path.basename(name)}:{frame.f_lineno}", is_printing


def assume(text: str) -> str:
    """Gives the place."""
    place, is_printing = _place()
    if is_printing:
        tell("number", place)
    else:
        tell("assumption", f"At {place} it assumed {text}.")
    return place


def note_read(value: Any) -> str:
    """Gives the place. A float is most often logged, but the others may decide a branch."""
    if value.numel() != 1 or value.is_floating_point() or value.is_complex():
        tell("number", place := _place()[0])
        return place
    what = "a condition on values" if value.dtype == torch.bool else "an integer from a tensor"
    return assume(f"that {what} is {value.item()}")


def note_shape(operator: str) -> None:
    assume(f"values, and those decide the shape that {operator} gives")
