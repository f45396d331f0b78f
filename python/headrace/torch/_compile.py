"""Compiles C++ against the installed PyTorch. Importing this needs PyTorch."""

from __future__ import annotations

import ctypes
import importlib
import sysconfig
from pathlib import Path
from typing import Any

from .._errors import UnsupportedError
from ..allocators._shim import compiler, compiler_options, load_built

try:
    torch: Any = importlib.import_module("torch")
except ModuleNotFoundError as error:
    error.add_note('headrace.torch needs PyTorch: pip install "headrace[torch]"')
    raise

if torch.__version__ < (2, 11):
    raise UnsupportedError(f"headrace.torch needs PyTorch 2.11 or later, not {torch.__version__}")


class Refusal(Exception):
    """Why a run cannot be replayed, in words that follow "the step"."""


def load_module(folder: str, *options: str) -> ctypes.CDLL:
    """The library that the folder's module.cpp makes."""
    command = [
        *(*compiler(), str(Path(__file__).with_name(folder) / "module.cpp"), *compiler_options()),
        *(f"-I{sysconfig.get_path('include')}", "-ltorch_cpu", "-ltorch_python", "-DNDEBUG"),
        *options,
    ]
    return load_built(command, f"the {folder} for PyTorch {torch.__version__}")
