"""What MindSpore's examples import: Headrace, and just enough tensors and context for them to run.

Headrace has no operators. These compute on the host, and keep their results on the current stream.
"""

from types import SimpleNamespace

import numpy as np

import headrace

float32 = "float32"


def __getattr__(name):
    return getattr(headrace, name)


def Tensor(values, dtype=float32):
    return headrace.Array.from_host(np.asarray(values, dtype))


tensor = Tensor
Array = headrace.Array
Array.asnumpy = lambda self: np.frombuffer(self.read(), float32).reshape(self.shape)
Array.__array__ = lambda self, dtype=None, copy=None: self.asnumpy()
Array.__add__ = lambda self, other: Tensor(self.asnumpy() + np.asarray(other))
Array.__mul__ = lambda self, other: Tensor(self.asnumpy() * other.asnumpy())
Array.__str__ = lambda self: str(self.asnumpy())

ops = SimpleNamespace(
    add=Array.__add__,
    matmul=lambda a, b: Tensor(a.asnumpy() @ b.asnumpy()),
    ones=np.ones,
    Ones=lambda: lambda shape, dtype: Tensor(np.ones(shape), dtype),
)
context = SimpleNamespace(
    get_context=lambda key: getattr(headrace.get_current_device(), key),
    set_context=headrace.set_device,
)
