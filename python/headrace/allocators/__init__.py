"""Headrace's pool under NumPy, PyTorch and CuPy. Each is imported only when it is named."""

from ._cupy import use_for_cupy
from ._numpy import numpy_scope, stop_for_numpy, use_for_numpy
from ._torch import stop_for_torch, use_for_torch, use_for_torch_cuda

__all__ = [
    "numpy_scope",
    "stop_for_numpy",
    "stop_for_torch",
    "use_for_cupy",
    "use_for_numpy",
    "use_for_torch",
    "use_for_torch_cuda",
]
