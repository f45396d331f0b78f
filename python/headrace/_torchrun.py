"""Communicators under torchrun and other launchers of torch.distributed, which MPI does not know.

The ranks meet in the job's store. If they all have their device's own library, such as NCCL, the
store hands out its id. Otherwise the collectives run on a Gloo group of the communicator's own.
"""

from __future__ import annotations

import contextlib
import importlib
import itertools
import os
import re
import time
from collections.abc import Callable
from datetime import timedelta
from typing import Any

from ._errors import UnsupportedError

torch: Any = importlib.import_module("torch")
dist: Any = importlib.import_module("torch.distributed")

# As in comm.h. Gloo has no wide unsigned integers, and signed ones add and multiply alike.
_ALL_REDUCE, _ALL_GATHER, _REDUCE_SCATTER, _BROADCAST, _SEND, _RECEIVE = range(6)
_DTYPES = {0: torch.uint8, 1: torch.int8, 8: torch.float32, 9: torch.float64}
_DTYPES |= {2: torch.int32, 3: torch.int32, 4: torch.int64, 5: torch.int64}
_WIDE_UNSIGNED = 2, 4
_REDUCTIONS = dist.ReduceOp.SUM, dist.ReduceOp.PRODUCT, dist.ReduceOp.MIN, dist.ReduceOp.MAX
_MIN = 2
_LONGEST_WAIT = 1e6  # seconds; Gloo counts milliseconds in an int

_process = os.getpid()
_meetings = itertools.count()
_job_store: tuple[Any, int, int] | None = None  # kept, since rank 0's may be the server


def _open_store(timeout: timedelta) -> tuple[Any, int, int]:
    global _job_store
    if dist.is_initialized():
        return dist.group.WORLD.get_group_store(), dist.get_rank(), dist.get_world_size()
    if _job_store is None:
        _job_store = next(dist.rendezvous("env://", timeout=timeout))
    return _job_store


class Meeting:
    """The ranks' agreement on one communicator. Making it waits for them all."""

    def __init__(self, timeout: float, wishes: set[str]) -> None:
        if os.getpid() != _process:
            raise RuntimeError("a forked child cannot use its parent's place among the ranks")
        self.timeout = min(timeout, _LONGEST_WAIT)
        self._deadline = time.monotonic() + self.timeout
        try:
            store, self.rank, self.size = _open_store(timedelta(seconds=self.timeout))
        except dist.DistError as error:
            raise TimeoutError(f"cannot reach the job's store: {_gist(error)}") from error
        # The store outlives a restart of the ranks, which their machines need not count alike. So
        # rank 0 names a new prefix each time, and the others try each one that they see.
        key, tried, is_counted = f"headrace/{self.size}/{next(_meetings)}", None, False
        if self.rank == 0:
            store.set(key, os.urandom(8).hex())

        def have_all_come() -> bool:
            nonlocal tried, is_counted
            if not store.check([key]):
                return False
            if (prefix := store.get(key).decode()) != tried:
                tried, self.store = prefix, dist.PrefixStore(f"{key}/{prefix}", store)
                for wish in wishes:
                    self.store.set(wish, "")
                is_counted = self.store.add("arrived", 1) <= self.size
            if self.rank == 0 and self.store.add("arrived", 0) >= self.size:
                self.store.set("all", "")
            return is_counted and self.has("all")

        self._await(have_all_come)

    def has(self, wish: str) -> bool:
        """Whether any rank came with it."""
        return bool(self.store.check([wish]))

    def share(self, data: bytes | None) -> bytes:
        """Gives every rank the data of the one that has any."""
        if data is not None:
            self.store.set("shared", data)
        self._await(lambda: self.has("shared"))
        return bytes(self.store.get("shared"))

    def _await(self, is_done: Callable[[], bool]) -> None:
        """The store's own wait would not answer Ctrl-C."""
        pause = 0.001
        while not is_done():
            if time.monotonic() > self._deadline:
                raise TimeoutError(
                    f"cannot make a communicator: rank {self.rank} timed out after "
                    f"{self.timeout:g} s, waiting for other ranks"
                )
            time.sleep(pause := min(2 * pause, 0.1))


def _gist(error: Exception) -> str:
    """Its first sentence, less the place in PyTorch's source."""
    return re.sub(r"^\[.*?\] *", "", str(error)).split(". ")[0].split("\n")[0]


def _tensor(data: bytearray, dtype: Any = torch.uint8) -> Any:
    return torch.frombuffer(data, dtype=dtype)


class _MismatchError(Exception):
    pass


class Gloo:
    """An hr_host_transport. Gloo is shown only copies, which it may go on using after a failure."""

    def __init__(self, meeting: Meeting) -> None:
        if not dist.is_gloo_available():
            raise UnsupportedError("this PyTorch was built without Gloo")
        self._meeting = meeting
        store, timeout = dist.PrefixStore("gloo", meeting.store), timedelta(seconds=meeting.timeout)
        self._group = dist.ProcessGroupGloo(store, meeting.rank, meeting.size, timeout)

    def run(
        self,
        kind: int,
        dtype: int,
        reduction: int,
        to: int,
        from_: int,
        target: memoryview,
        source: memoryview,
        shape_hash: int,
    ) -> str | None:
        """Gives the cause of a failure."""
        try:
            if kind == _BROADCAST:
                data = bytearray(target)
                self._group.broadcast(_tensor(data), from_).wait()
            elif kind == _ALL_GATHER:
                data = bytearray(len(target))
                parts = list(_tensor(data).split(len(source)))
                self._group.allgather([parts], [_tensor(bytearray(source))]).wait()
            elif kind < _SEND:
                data = self._reduce(bytearray(source), dtype, reduction)
                if kind == _REDUCE_SCATTER:
                    data = data[self._meeting.rank * len(target) :][: len(target)]
            else:
                peers = None if kind == _RECEIVE else to, None if kind == _SEND else from_
                data = self._exchange(*peers, bytearray(source), len(target), shape_hash)
        except _MismatchError as error:
            return str(error)
        except RuntimeError as error:
            whom = f"rank {to if kind == _SEND else from_}" if kind >= _SEND else None
            return self._explain(error, whom)
        target[:] = data
        return None

    def abandon(self, cause: str) -> None:
        """Closes the connections, so that the ranks that need this one fail and find the cause."""
        with contextlib.suppress(RuntimeError):  # the store may have gone with rank 0
            self._meeting.store.compare_set("failure", "", cause)
        vars(self).pop("_group", None)

    def _reduce(self, data: bytearray, dtype: int, reduction: int) -> bytearray:
        values = _tensor(data, _DTYPES[dtype])
        # With its highest bit inverted, an unsigned integer compares as a signed one.
        inverts = dtype in _WIDE_UNSIGNED and reduction >= _MIN
        if inverts:
            values ^= torch.iinfo(values.dtype).min
        self._group.allreduce(values, _REDUCTIONS[reduction]).wait()
        if inverts:
            values ^= torch.iinfo(values.dtype).min
        return data

    def _exchange(
        self, to: int | None, from_: int | None, source: bytearray, size: int, shape_hash: int
    ) -> bytearray:
        """Gloo aborts on a message of another size, so a header goes first."""
        rank = self._meeting.rank
        header = torch.tensor([len(source), shape_hash], dtype=torch.int64, device="cpu")
        data = bytearray(size)
        sends = []
        if to is not None and to != rank:
            parts = [header, _tensor(source)] if source else [header]
            sends = [self._group.send([part], to, tag) for tag, part in enumerate(parts)]
        if from_ is not None:
            if from_ != rank:
                self._group.recv([header := torch.empty_like(header)], from_, 0).wait()
            their_size, their_hash = header.tolist()
            if their_size != size:
                raise _MismatchError(
                    f"rank {rank} expects {size} bytes, but rank {from_} sends another size"
                )
            if their_hash and shape_hash and their_hash != shape_hash:
                raise _MismatchError(
                    "the ranks disagree on the shape, dtype, layout or pieces of their data"
                )
            if from_ == rank:
                data = source
            elif size:
                self._group.recv([_tensor(data)], from_, 1).wait()
        for send in sends:
            send.wait()
        return data

    def _explain(self, error: RuntimeError, whom: str | None) -> str:
        meeting = self._meeting
        with contextlib.suppress(RuntimeError):
            if meeting.store.check(["failure"]):
                return str(meeting.store.get("failure"), "utf-8")
        if "Timed out" in str(error):
            return (
                f"rank {meeting.rank} timed out after {meeting.timeout:g} s, waiting for "
                f"{whom or 'other ranks'}"
            )
        return (
            f"{whom or 'a rank'} has exited or released the communicator, and rank {meeting.rank} "
            f"needs it (Gloo: {_gist(error)})"
        )
