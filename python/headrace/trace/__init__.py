"""Memory traces: read, replay, view and export them. See docs/traces.md."""

from __future__ import annotations

from ._load import load
from ._trace import NONE, Flag, Frame, Kind, Trace

__all__ = [
    "NONE",
    "Flag",
    "Frame",
    "Kind",
    "Trace",
    "load",
]

Trace.__module__ = __name__
