"""Communicator."""

from __future__ import annotations

import os
import sys

from . import _dtypes
from ._array import Array
from ._errors import UnsupportedError
from ._graph import Graph, _index_of
from ._native import Buffer, _Communicator, get_setting
from ._tensors import Tensor, TensorSlice
from ._terminal import printable

TYPE_CHECKING = False  # importing `typing` would cost more than the rest of the package
if TYPE_CHECKING:
    from collections.abc import Sequence
    from typing import Literal, Self, TypeAlias, TypedDict, Unpack

    from ._native import Stream, _DeviceLike
    from ._records import Job

    _Piece: TypeAlias = Buffer | Tensor | TensorSlice
    _Data: TypeAlias = _Piece | Sequence[_Piece]
    _Transport: TypeAlias = Literal["best", "mpi", "device", "gloo"]
    _Reduction: TypeAlias = Literal["sum", "product", "min", "max", "mean"]

    class _Options(TypedDict, total=False):
        stream: Stream | None
        graph: Graph | None


# Each is in the order of its enumeration in comm.h.
_TRANSPORTS: tuple[_Transport, ...] = ("best", "mpi", "device", "gloo")
_ALL_REDUCE, _ALL_GATHER, _REDUCE_SCATTER, _BROADCAST, _SEND, _RECEIVE, _SEND_RECEIVE = range(7)
_SHAPED = {_ALL_REDUCE: "reduce", _ALL_GATHER: "gather", _REDUCE_SCATTER: "scatter"}
_INTEGERS = ("uint8", "int8", "uint32", "int32", "uint64", "int64")
_DTYPES = (*_INTEGERS, "float16", "bfloat16", "float32", "float64")
_REDUCTIONS = ("sum", "product", "min", "max", "mean")
_UNCHECKED = 1


def get_job() -> Job:
    """This process's rank and the job's size, as its launcher's variables give them."""
    from ._records import Job

    *fields, local_size = _Communicator._job()
    return Job._of(*fields, local_size or None)


class Communicator(_Communicator):
    """The processes of a job, its ranks, and the collectives that they run together.

    Every rank makes one, which waits for them all. They are those that `mpirun` or `torchrun`
    started, those of an mpi4py communicator, or those that give the same `id`, each with its `rank`
    and the `size`. `timeout` is the seconds to wait for other ranks, now and in each collective.

    Every rank must queue the same collectives in the same order. A small exchange checks each one,
    unless all the ranks give `checked=False`. Each takes these options:

    stream  where it is queued. By default that is the communication stream, after the current
            stream's work so far; `wait()` leads back
    graph   adds it to this graph instead, and returns the node's number

    A list of buffers from `Buffer.contiguous`, or a graph's group, is fused into one collective.
    """

    __slots__ = ()

    def __new__(
        cls,
        device: _DeviceLike = None,
        *,
        transport: _Transport = "best",
        timeout: float | None = None,
        mpi_comm: object = None,
        id: bytes | None = None,
        rank: int = 0,
        size: int = 0,
        checked: bool = True,
    ) -> Self:
        if timeout is None:
            timeout = int(get_setting("comm_timeout_seconds"))
        if timeout == 0:
            raise ValueError("the timeout must be more than 0")
        how = _index_of(transport, _TRANSPORTS, "transport")
        parent, flags = _address_of(mpi_comm), 0 if checked else _UNCHECKED
        host = None
        is_placed = bool(parent or id is not None or rank or size)
        if transport == "gloo" and is_placed:
            raise ValueError("on Gloo, it is torch.distributed that gives the ranks")
        if transport == "gloo" or (transport != "mpi" and not is_placed and _is_torchs_job()):
            rank, size, id, host = _meet(device, transport, timeout, checked)
            how = _TRANSPORTS.index("gloo" if host else "device")
        return super().__new__(cls, device, how, timeout, parent, id, rank, size, flags, host)

    def __repr__(self) -> str:
        return f"<Communicator on {self.device}: rank {self.rank} of {self.size}>"

    @staticmethod
    def absence(device: _DeviceLike = None, transport: _Transport = "best") -> str | None:
        """Why the device's collectives cannot run that way here, or None if they can."""
        if transport == "gloo" or (transport == "best" and _is_torchs_job()):
            return _torch_absence()
        try:
            Communicator._check(device, _index_of(transport, _TRANSPORTS, "transport"))
        except UnsupportedError as error:
            return str(error)
        return None

    @property
    def transport(self) -> _Transport:
        """What it runs on: "mpi", "gloo", or "device" for the device's own library, as NCCL is."""
        return _TRANSPORTS[self._transport]

    def all_reduce(
        self,
        target: _Data,
        source: _Data | None = None,
        *,
        op: _Reduction = "sum",
        dtype: object = None,
        **options: Unpack[_Options],
    ) -> int | None:
        """Gives every rank the reduction of all the sources. With no source it is in place.

        Arrays have their own `dtype`; buffers and tensors need one.
        """
        return self._queue(_ALL_REDUCE, target, source, (op, dtype), **options)

    def reduce_scatter(
        self,
        target: _Data,
        source: _Data,
        *,
        op: _Reduction = "sum",
        dtype: object = None,
        **options: Unpack[_Options],
    ) -> int | None:
        """Gives rank r part r of the reduction of all the sources."""
        return self._queue(_REDUCE_SCATTER, target, source, (op, dtype), **options)

    def all_gather(self, target: _Data, source: _Data, **options: Unpack[_Options]) -> int | None:
        """Gives every rank all the sources, in the order of their ranks."""
        return self._queue(_ALL_GATHER, target, source, **options)

    def broadcast(self, data: _Data, root: int = 0, **options: Unpack[_Options]) -> int | None:
        """Gives every rank the data of rank `root`."""
        return self._queue(_BROADCAST, data, None, None, 0, root, **options)

    def send(self, source: _Data, to: int, **options: Unpack[_Options]) -> int | None:
        """Sends to one rank. Later collectives may be held up until that has received it."""
        return self._queue(_SEND, None, source, None, to, **options)

    def receive(self, target: _Data, from_: int, **options: Unpack[_Options]) -> int | None:
        """Receives from one rank."""
        return self._queue(_RECEIVE, target, None, None, 0, from_, **options)

    def send_receive(
        self, source: _Data, to: int, target: _Data, from_: int, **options: Unpack[_Options]
    ) -> int | None:
        """Does both at once, so that a ring of ranks cannot deadlock."""
        return self._queue(_SEND_RECEIVE, target, source, None, to, from_, **options)

    def _queue(
        self,
        kind: int,
        target: _Data | None,
        source: _Data | None,
        arithmetic: tuple[str, object] | None = None,
        to: int = 0,
        from_: int = 0,
        /,
        *,
        stream: Stream | None = None,
        graph: Graph | None = None,
    ) -> int | None:
        targets, sources = _pieces_of(target), _pieces_of(source)
        dtype = _common_dtype(targets + sources, arithmetic[1] if arithmetic else None)
        if kind in _SHAPED:
            _check_shapes(kind, targets, sources, self.size)
        element = reduction = 0  # the rest only move bytes
        if arithmetic:
            if dtype is None:
                raise TypeError("only an Array knows its dtype, so give one: dtype='float32'")
            element = _index_of(dtype, _DTYPES, "the dtype of a reduction")
            reduction = _index_of(arithmetic[0], _REDUCTIONS, "op")
        if not isinstance(graph, Graph | None):
            raise TypeError(f"expected a Graph, not {type(graph).__name__}")
        if graph is not None and stream is not None:
            raise ValueError("a collective goes on a stream or in a graph, not both")
        if graph is not None:
            targets, sources = graph._own_all(targets), graph._own_all(sources)
        shape = _hash_shape(kind, targets, sources, graph)
        request = kind, element, reduction, to, from_, targets, sources, shape
        if graph is None:
            return self._issue(stream, *request)
        parts = [x for x in targets + sources if not isinstance(x, Buffer)]
        uses = [(part, dtype, "in a collective") for part in parts] if dtype else []
        graph._bindings.check_uses(uses)
        node = self._issue(graph, *request)
        graph._bindings.add_uses(uses)
        if kind in _SHAPED and len(targets) == len(sources) == 1:
            whole, part = sources + targets if kind == _REDUCE_SCATTER else targets + sources
            graph._add_transfer(whole, part, may_stack=kind != _ALL_REDUCE)
        return node


def _is_torchs_job() -> bool:
    """Whether the ranks meet through torch.distributed, rather than through MPI."""
    if "TORCHELASTIC_RUN_ID" in os.environ:
        return True
    launcher, _, size, *_ = _Communicator._job()
    if size == 1:  # as under torch.multiprocessing.spawn
        dist = sys.modules.get("torch.distributed")
        return bool(dist and dist.is_available() and dist.is_initialized() and not launcher)
    if not {"MASTER_ADDR", "RANK", "WORLD_SIZE"} <= os.environ.keys():
        return False
    return launcher in ("torchrun", "DeepSpeed") or bool(Communicator.absence(None, "mpi"))


def _torch_absence() -> str | None:
    from importlib.util import find_spec

    return None if find_spec("torch") else "torch.distributed is missing; install PyTorch"


def _meet(
    device: _DeviceLike, transport: _Transport, timeout: float, checked: bool
) -> tuple[int, int, bytes | None, object]:
    """The rank and the size, with the id of the device's own library or else a host transport."""
    if absence := _torch_absence():
        raise UnsupportedError(f"cannot make a communicator: {absence}")
    from . import _torchrun

    lack = Communicator.absence(device, "device")
    if transport == "gloo":
        lack = "this rank asks for Gloo, but not all do"
    wishes = {transport, "checked" if checked else "unchecked", "lacks" if lack else "has"}
    meeting = _torchrun.Meeting(timeout, wishes)
    if meeting.has("checked") and meeting.has("unchecked"):
        raise ValueError("some ranks ask for unchecked collectives, but not all")
    if not meeting.has("lacks"):
        id = meeting.share(None if meeting.rank else Communicator.make_id(device))
        return meeting.rank, meeting.size, id, None
    if meeting.has("device"):
        raise UnsupportedError(lack or "another rank cannot use its device's own library")
    return meeting.rank, meeting.size, None, _torchrun.Gloo(meeting)


def _pieces_of(data: _Data | None) -> tuple[_Piece, ...]:
    if data is None:
        return ()
    pieces = tuple(data) if isinstance(data, list | tuple) else (data,)
    for piece in pieces:
        if not isinstance(piece, Buffer | Tensor | TensorSlice):
            hint = "; pass hr.from_dlpack(x)" if hasattr(piece, "__dlpack__") else ""
            kind = type(piece).__name__
            raise TypeError(f"expected a Buffer or a graph's tensor, not {kind}{hint}")
    return pieces


def _common_dtype(pieces: tuple[_Piece, ...], given: object) -> str | None:
    names = {name for piece in pieces if (name := getattr(piece, "_dtype", None))}
    if given is not None:
        names.add(_dtypes.name_of(given))
    if len(names) > 1:
        raise TypeError(f"a collective has one dtype, not {' and '.join(sorted(names))}")
    return names.pop() if names else None


def _check_shapes(
    kind: int, targets: tuple[_Piece, ...], sources: tuple[_Piece, ...], ranks: int
) -> None:
    """Refuses Arrays between which an element would land in another's place."""
    if len(targets) != len(sources) or (kind != _ALL_REDUCE and len(targets) > 1):
        return  # fused pieces count as bytes
    count = 1 if kind == _ALL_REDUCE else ranks
    for target, source in zip(targets, sources, strict=True):
        if not isinstance(target, Buffer) or not isinstance(source, Buffer):
            continue
        if not isinstance(target, Array) or not isinstance(source, Array):
            if len(targets) > 1 and target.nbytes != source.nbytes:
                raise ValueError(
                    f"cannot reduce a piece of {source.nbytes} bytes into one of {target.nbytes}"
                )
            continue
        whole, part = (source, target) if kind == _REDUCE_SCATTER else (target, source)
        if len(targets) == 1 and whole.nbytes != part.nbytes * count:
            continue  # the library refuses that
        fitting = [part.shape] if kind == _ALL_REDUCE else _joined_shapes(part.shape, count)
        start = f"cannot {_SHAPED[kind]} an array of"
        if whole.shape not in fitting:
            raise ValueError(
                f"{start} shape {source.shape} into one of {target.shape}; the "
                f"{'source' if whole is source else 'target'} must have the shape "
                + " or ".join(map(str, fitting))
            )
        if target.layout and source.layout and target.layout != source.layout:
            raise ValueError(
                printable(f"{start} layout {source.layout} into one of {target.layout}")
            )


def _hash_shape(
    kind: int, targets: tuple[_Piece, ...], sources: tuple[_Piece, ...], graph: Graph | None
) -> int:
    """For the ranks to compare: a hash of the data that they all hold whole, or 0 if it is bytes.

    Hashes can only be equal or not, so no layout label is a label like any other.
    """
    form = _form_of(sources if kind in (_REDUCE_SCATTER, _SEND) else targets, graph)
    if kind == _SEND_RECEIVE and form != _form_of(sources, graph):
        return 0  # one hash cannot stand for both
    if not form and kind == _ALL_REDUCE:
        form = _form_of(sources, graph)
    if not form:
        return 0
    labels = (x._layout for x in targets + sources if isinstance(x, Array) and x._layout)
    # Unlike that of a str, the hash of a tuple of ints is the same in every process.
    return hash((*map(ord, next(labels, "")), form)) % 0xFFFF_FFFF + 1


def _form_of(pieces: tuple[_Piece, ...], graph: Graph | None) -> tuple[object, ...]:
    """The dtypes and shapes of Arrays, else the sizes of fused pieces, else nothing."""
    arrays = [(*x._dtype.encode(), 0, *x._shape) for x in pieces if isinstance(x, Array)]
    if len(arrays) == len(pieces):
        return tuple(arrays)
    sizes: list[int] = []
    for piece in pieces:
        if isinstance(piece, Buffer):
            sizes.append(piece.nbytes)
        elif graph is not None and isinstance(piece, Tensor) and piece._id in graph._sizes:
            sizes += graph._sizes[piece._id]
        else:
            return ()
    return tuple(sizes) if len(sizes) > 1 else ()


def _joined_shapes(part: tuple[int, ...], count: int) -> list[tuple[int, ...]]:
    """Those of `count` parts, stacked or concatenated along the first axis."""
    return [(count, *part), (count * part[0], *part[1:])] if part else [(count,)]


def _address_of(mpi_comm: object) -> int:
    if mpi_comm is None:
        return 0
    mpi = sys.modules.get("mpi4py.MPI")
    if mpi is None or not isinstance(mpi_comm, mpi.Comm):
        raise TypeError(f"expected a communicator of mpi4py, not {type(mpi_comm).__name__}")
    return int(mpi._addressof(mpi_comm))
