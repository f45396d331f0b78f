"""Graph, and the tensors and variables that one is built from."""

from __future__ import annotations

import operator

from ._native import _Graph, _Operand

TYPE_CHECKING = False  # importing `typing` would cost more than the rest of the package
if TYPE_CHECKING:
    from typing import Self, SupportsIndex, TypeVar

    from ._native import Buffer, Kernel, _DeviceLike, _Extent, _Number

    _T = TypeVar("_T")
    _Kind = TypeVar("_Kind", bound="_Member")

_TENSOR_KINDS = ("input", "weight", "output", "temp", "workspace")  # in hr_tensor_kind's order


class _Member(_Operand):
    """Something that belongs to one graph.

    It knows the graph only by a token, so that keeping it keeps no device memory.
    """

    __slots__ = ("_id", "_token", "name")
    _id: int
    _token: object
    name: str

    def __new__(
        cls, token: object, id: int, name: str, span: tuple[int, int | None] | None = None
    ) -> Self:
        member = super().__new__(cls, id, span)
        member._token, member._id, member.name = token, id, name
        return member

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name!r}>"


class Tensor(_Member):
    """Bytes that a graph's nodes read and write. `tensor[start:stop]` is a part of them."""

    __slots__ = ()

    def __new__(cls, token: object, id: int, name: str) -> Self:
        return super().__new__(cls, token, id, name, (0, None))

    def __getitem__(self, key: slice, /) -> TensorSlice:
        if not isinstance(key, slice):
            raise TypeError(f"a tensor takes a slice of bytes, not {type(key).__name__}")
        start = 0 if key.start is None else operator.index(key.start)
        size = None if key.stop is None else operator.index(key.stop) - start
        if key.step not in (None, 1) or start < 0 or (size or 0) < 0:
            raise ValueError(f"a tensor's slice needs 0 <= start <= stop and no step, not {key}")
        name = f"{self.name}[{start}:{'' if size is None else start + size}]"
        return TensorSlice(self._token, self._id, name, (start, size))


class TensorSlice(_Member):
    """A part of a tensor, as a node's argument."""

    __slots__ = ()


class Variable(_Member):
    """A number that is set between a graph's runs."""

    __slots__ = ()


class Dimension(Variable):
    """A variable that sizes and item counts may be multiples of, as in `4 * 768 * tokens`."""

    __slots__ = ()

    def __mul__(self, other: SupportsIndex | Dimension | Extent) -> Extent:
        return Extent(1, (self,)).__mul__(other)

    __rmul__ = __mul__


class Extent:
    """A size or an item count: a whole number times the values of some dimensions."""

    __slots__ = ("dimensions", "factor")

    def __init__(self, factor: int, dimensions: tuple[Dimension, ...] = ()) -> None:
        self.factor = factor
        self.dimensions = dimensions

    def __mul__(self, other: SupportsIndex | Dimension | Extent) -> Extent:
        extent = _to_extent(other)
        return Extent(self.factor * extent.factor, self.dimensions + extent.dimensions)

    __rmul__ = __mul__

    def __repr__(self) -> str:
        return " * ".join([str(self.factor), *(dimension.name for dimension in self.dimensions)])


def _to_extent(value: SupportsIndex | Dimension | Extent) -> Extent:
    if isinstance(value, Extent):
        return value
    if isinstance(value, Dimension):
        return Extent(1, (value,))
    if not hasattr(value, "__index__"):
        raise TypeError(f"a size is a product of whole numbers and dimensions, not {value!r}")
    return Extent(operator.index(value))


class Graph(_Graph):
    """Kernels and the tensors that they read and write, built once and launched many times.

    Nodes mean what they would if launched in the order they were added. The graph allocates each
    of its own tensors just before its first writer, and frees it right after its last use.
    """

    def __init__(self, device: _DeviceLike = None, name: str | None = None) -> None:
        self._name = name
        self._token = object()

    def dimension(self, name: str, most: SupportsIndex) -> Dimension:
        """A whole number from 0 to `most`, for sizes, item counts and arguments."""
        return Dimension(self._token, self._add_dimension(name, most), name)

    def scalar(self, name: str) -> Variable:
        """Any number, for arguments only."""
        return Variable(self._token, self._add_scalar(name), name)

    def input(self, name: str, nbytes: SupportsIndex | Dimension | Extent) -> Tensor:
        """A tensor that the caller binds, and that is only read."""
        return self._tensor("input", name, nbytes)

    def weight(self, name: str, nbytes: SupportsIndex | Dimension | Extent) -> Tensor:
        """A tensor that the caller binds, and that may be updated in place."""
        return self._tensor("weight", name, nbytes)

    def output(self, name: str, nbytes: SupportsIndex | Dimension | Extent) -> Tensor:
        """A tensor that the caller binds, or else takes after each run."""
        return self._tensor("output", name, nbytes)

    def temp(self, name: str, nbytes: SupportsIndex | Dimension | Extent) -> Tensor:
        """A tensor that passes from node to node."""
        return self._tensor("temp", name, nbytes)

    def workspace(self, name: str, nbytes: SupportsIndex | Dimension | Extent) -> Tensor:
        """Scratch, which holds nothing from one node to the next."""
        return self._tensor("workspace", name, nbytes)

    def add(
        self,
        kernel: Kernel,
        items: SupportsIndex | Dimension | Extent,
        *args: Tensor | TensorSlice | Variable | Buffer | _Number,
    ) -> None:
        """Adds a launch of `kernel` over `items`. The graph keeps the kernel and any buffers."""
        self._add_launch(kernel, self._extent(items), *map(self._own, args))

    def copy(
        self, target: Tensor | TensorSlice | Buffer, source: Tensor | TensorSlice | Buffer
    ) -> None:
        """Adds a copy of all of `source` to the start of `target`."""
        self._add_copy(self._own(target), self._own(source))

    def fill(self, target: Tensor | TensorSlice | Buffer, byte: int) -> None:
        """Adds a node that sets every byte of `target`."""
        self._add_fill(self._own(target), byte)

    def bind(self, tensor: Tensor, buffer: Buffer | None) -> None:
        """Gives an input, weight or output its memory for the runs to come. None unbinds it."""
        self._bind(self._id_of(tensor, Tensor), buffer)

    def set(self, variable: Variable, value: _Number) -> None:
        """Gives a dimension or a scalar its value for the runs to come."""
        self._set(self._id_of(variable, Variable), value)

    def take(self, output: Tensor) -> Buffer:
        """Takes over the buffer that the latest run allocated for an unbound output."""
        return self._take(self._id_of(output, Tensor))

    def __repr__(self) -> str:
        name = "" if self._name is None else f" {self._name!r}"
        return f"<Graph{name} on {self.device}>"

    def _tensor(self, kind: str, name: str, nbytes: SupportsIndex | Dimension | Extent) -> Tensor:
        id = self._add_tensor(_TENSOR_KINDS.index(kind), name, self._extent(nbytes))
        return Tensor(self._token, id, name)

    def _extent(self, value: SupportsIndex | Dimension | Extent) -> _Extent:
        extent = _to_extent(value)
        return extent.factor, tuple(self._id_of(each, Dimension) for each in extent.dimensions)

    def _own(self, argument: _T) -> _T:
        if isinstance(argument, _Member) and argument._token is not self._token:
            raise ValueError(f"{argument!r} belongs to another graph")
        return argument

    def _id_of(self, member: _Kind, kind: type[_Kind]) -> int:
        if not isinstance(member, kind):
            raise TypeError(f"expected a {kind.__name__}, not {member!r}")
        return self._own(member)._id
