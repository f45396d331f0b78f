"""What MindSpore's examples import: Headrace, and just enough of a Tensor for them to run.

Headrace has no operators. These compute on the host, and keep their results on the current stream.
"""

import numpy as np

import headrace

float32 = "float32"


def __getattr__(name):
    return getattr(headrace, name)


class Tensor:
    def __init__(self, values, dtype=float32):
        self._array = headrace.Array.from_host(np.asarray(values, dtype))

    def asnumpy(self):
        return np.frombuffer(self._array.read(), float32).reshape(self._array.shape)

    def __add__(self, other):
        return Tensor(self.asnumpy() + getattr(other, "asnumpy", lambda: other)())

    def __mul__(self, other):
        return Tensor(self.asnumpy() * other.asnumpy())

    def __str__(self):
        return str(self.asnumpy())


class ops:
    add = Tensor.__add__

    def matmul(a, b):
        return Tensor(a.asnumpy() @ b.asnumpy())

    def Ones():
        return lambda shape, dtype: Tensor(np.ones(shape), dtype)
