"""What the hooks for GPUs ask before they are installed."""

from __future__ import annotations

from .._errors import UnsupportedError
from .._native import Device


def check_driver(library: str, is_for_hip: bool) -> None:
    """Raises unless there is a GPU, and the library was built for its driver."""
    theirs, ours = "hip" if is_for_hip else "cuda", Device("gpu").properties.driver
    if theirs != ours:
        raise UnsupportedError(
            f"{library} was built for {theirs.upper()}, but Headrace's GPUs are those of "
            f"{ours.upper()}; set HEADRACE_GPU_DRIVER={theirs}"
        )
