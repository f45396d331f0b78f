"""Which frames of a stack tell its story, for every report."""

from __future__ import annotations

import itertools
import re
from collections.abc import Sequence

from ._trace import Frame

_FRAMEWORK = re.compile(r"(^|[/\\])(torch|torch_npu|mindspore)[/\\]")
_INSTALLED = re.compile(r"(site|dist)-packages[/\\]|lib/python[\d.]+/|\\Lib\\|^<frozen ")
_UP_TO_PACKAGE = re.compile(r"^.*-packages[/\\]")
_LAYER = re.compile(r"(^|\.)(forward|construct)$")
_PLUMBING = re.compile(r"^$|unwind|CapturedTraceback|gather|Allocator|^c10::|::_?empty|create_out")
_GENERATED = "torch::autograd::generated::"
_AUTOGRAD_NODE = re.compile(r"(Backward\d*|AccumulateGrad)>?::apply\b")


def _is_python(frame: Frame) -> bool:
    return frame.file.endswith((".py", ".ipynb")) or frame.file.startswith("<")


def is_own(frame: Frame) -> bool:
    """The user's code, or a layer of a model that some library other than the framework has."""
    if not _is_python(frame) or _FRAMEWORK.search(shortened(frame).file):
        return False
    return not _INSTALLED.search(frame.file) or bool(_LAYER.search(frame.function))


def shortened(frame: Frame) -> Frame:
    """With an installed file's path from its package on."""
    return frame._replace(file=_UP_TO_PACKAGE.sub("", frame.file))


def _concise(frame: Frame) -> Frame:
    """A C++ frame without its parameters, or a file that has no line to go with it."""
    name = frame.function.replace("(anonymous namespace)::", "").removeprefix(_GENERATED)
    return Frame(frame.file if frame.line else "", frame.line, name.partition("(")[0] or name)


def telling_frames(stack: Sequence[Frame]) -> list[Frame]:
    """Its Python frames or, with none, those above the unwinder and the allocator."""
    python = [frame for frame in stack if _is_python(frame)]
    if python:
        return python
    native = [_concise(frame) for frame in stack]
    return [frame for frame in native if not _PLUMBING.search(frame.function)] or list(stack)


def source_line(stack: Sequence[Frame]) -> Frame | None:
    """The frame that a user would look at: the innermost of their own, or the next best."""
    frames = telling_frames(stack)
    own = (frame for frame in frames if is_own(frame))
    backward = (frame for frame in frames if _AUTOGRAD_NODE.search(frame.function))
    placed = (frame for frame in frames if frame.line or frame.function.startswith("at::"))
    return next(itertools.chain(own, backward, placed, frames), None)
