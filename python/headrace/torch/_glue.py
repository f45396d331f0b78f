"""Compiles and loads glue/module.cpp. Importing this needs PyTorch."""

from __future__ import annotations

import ctypes
from typing import Any

from .._errors import UnsupportedError
from ..allocators._shim import load_shim
from ._compile import Refusal, load_module, torch

__all__ = ["Refusal", "glue", "torch"]


def _load() -> Any:
    allow_interceptors = load_shim().headrace_cpu_allow_interceptors
    allow_interceptors.restype = ctypes.c_void_p
    if not (swap := allow_interceptors()):
        raise UnsupportedError("another library has replaced PyTorch's CPU allocator")
    exact = "-ffp-contract=off", "-fno-math-errno", "-fno-trapping-math"
    library = load_module("glue", "-fopenmp", *exact)
    make = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object)
    return make(("headrace_torch_module", library))(swap, Refusal)


glue = _load()
