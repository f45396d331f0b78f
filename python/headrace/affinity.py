"""CPU affinity: dividing a machine among the ranks of a job, and binding threads to a share.

Wherever CPUs are taken, numbers will do, or a list as Linux writes it: "0-3,8".
"""

from __future__ import annotations

import operator
import os

from . import _native
from ._records import Record

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable

__all__ = [
    "ROLES",
    "Plan",
    "Share",
    "absence",
    "bind",
    "enrol",
    "format_cpus",
    "inherited_cpus",
    "parse_cpus",
    "plan",
    "prefer_memory",
]

ROLES = ("main", "workers", "streams", "data")  # in the order of hr_thread_role's bits
_USE_REMOTE, _NO_DEVICES = 1, 2
_MOST_RANKS = 2**31 - 1


class Share(Record):
    """One rank's whole cores."""

    rank: int
    cpus: list[int]
    numa_nodes: list[int]
    cores: int
    device: str | None  # its PCI address
    is_local: bool  # it has no device, or has only cores near it


class Plan(Record):
    """The shares of a machine's ranks, or just this one's if its launcher has confined it."""

    shares: list[Share]
    own: Share | None  # this process's, by its launcher's variables
    notes: list[str]  # what to know about how it was made


def plan(
    ranks: int | None = None,
    *,
    cpus: str | Iterable[int] | None = None,
    topology: str | os.PathLike[str] | None = None,
    devices: Iterable[str] | None = None,
    use_remote: bool = False,
) -> Plan:
    """Gives each rank cores of its own, near its device. It changes nothing.

    `ranks` defaults to the launcher's count, `cpus` to all that are allowed, and `topology`, an
    hwloc XML file, to this machine. Rank i uses device i modulo their count: the visible GPUs, or
    the PCI addresses in `devices`, which may be none. With `use_remote`, the cores that are near no
    rank's device are shared out too.
    """
    if ranks is not None and not 1 <= operator.index(ranks) <= _MOST_RANKS:
        raise ValueError(f"there cannot be {ranks} ranks")
    if isinstance(devices, str):
        raise TypeError("devices must be a list of PCI addresses, not a str")
    addresses = None if devices is None else tuple(devices)
    flags = _USE_REMOTE * bool(use_remote) | _NO_DEVICES * (addresses == ())
    path = None if topology is None else os.fsencode(topology)
    fields, own_rank, notes = _native._plan_affinity(path, cpus, ranks or 0, flags, addresses or ())
    shares = [Share._of(*each) for each in fields]
    own = next((share for share in shares if share.rank == own_rank), None)
    return Plan(shares=shares, own=own, notes=notes.splitlines())


def _bit(role: str) -> int:
    if role not in ROLES:
        raise ValueError(f"{role!r} is not a role; they are {', '.join(ROLES)}")
    return 1 << ROLES.index(role)


def bind(cpus: str | Iterable[int] | None, roles: str | Iterable[str] = ROLES) -> None:
    """Binds the threads of those roles, present and to come. None restores the inherited CPUs.

    "main" is the caller, "workers" the CPU's workers and graph dispatch threads, "streams" each
    stream's thread, and "data" the threads that enrol. The CPU device counts its workers when it is
    first looked for, so bind before that.
    """
    names = [roles] if isinstance(roles, str) else roles
    _native._bind_roles(sum({_bit(name) for name in names}), cpus)


def enrol(role: str = "data") -> None:
    """Gives the calling thread a role, and so that role's CPUs, for as long as it lives."""
    _native._enrol(_bit(role))


def prefer_memory(numa_nodes: str | Iterable[int]) -> None:
    """Has this thread, and those that it starts, take memory from those nodes while they have any.

    Raises UnsupportedError where that is not permitted, as in many containers.
    """
    _native._prefer_memory(numa_nodes)


def inherited_cpus() -> list[int]:
    """What the calling thread may run on, or could before the first `bind`."""
    return _native._inherited_cpus()


def parse_cpus(cpus: str | Iterable[int]) -> list[int]:
    """The CPUs of "0-3,8", in order and once each."""
    return _native._parse_cpus(cpus)


def format_cpus(cpus: str | Iterable[int]) -> str:
    """Such as "0-3,8"."""
    return _native._format_cpus(cpus)


def absence() -> str | None:
    """Why topology files cannot be read here and what would change that, or None if they can."""
    return _native._affinity_absence()
