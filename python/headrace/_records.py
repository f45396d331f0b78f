"""The plain values that queries return. They are read by name, so that they can gain fields."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Self, dataclass_transform


@dataclass_transform(kw_only_default=True)
class Record:
    """Named values from one moment, as a dataclass."""

    def __init_subclass__(cls) -> None:
        # A generated __init__ would require every field, so a new one would break its callers.
        dataclass(init=False, kw_only=True)(cls)

    def __init__(self, **fields: object) -> None:
        vars(self).update(fields)

    @classmethod
    def _of(cls, *values: object) -> Self:
        """From a value for each field, in the order of their declaration."""
        return cls(**dict(zip(cls.__annotations__, values, strict=True)))


class DeviceProperties(Record):
    """What a device is and what it can do."""

    name: str  # the product, as its maker names it
    capabilities: tuple[str, ...]  # "host_access", "map_pages"...
    total_memory: int
    page_size: int  # the least that "map_pages" maps at once, else 0
    compute_units: int  # CPU threads, streaming multiprocessors or their like
    major: int  # compute capability or API version; 0 where there is none
    minor: int
    highest_priority: int  # highest <= 0 <= lowest
    lowest_priority: int
    warp_size: int
    pci_address: str  # "0000:3b:00.0", or empty
    padding: int  # the bytes after each buffer that its kernels may overwrite
    dlpack_type: int  # the DLDeviceType under which its addresses are pointers, or 0
    driver: str  # of a GPU, "cuda" or "hip"; otherwise it may be empty
    architecture: str  # what binary modules must be built for, such as "sm_90"; or empty
    matrix_units: int  # where matrix work has cores of its own, how many; else 0


class ComputeLimit(Record):
    """The most compute units that one kernel may occupy."""

    matrix: int  # for kernels marked as matrix work
    vector: int  # for all others


class MemoryUsage(Record):
    """Bytes, by state. At any moment, reserved = allocated + pending + idle."""

    requested: int  # in live buffers, as asked for
    allocated: int  # in live buffers, as rounded
    pending: int  # freed, but queued work has not been seen to finish with it
    idle: int  # cached for any use
    reserved: int  # held from the driver


class MemoryStats(Record):
    """The usage of a pool or a device, and counts since its start."""

    current: MemoryUsage
    peak: MemoryUsage
    paused_bytes: int  # in the buffers of paused pools, which `current` leaves out
    live_buffers: int
    allocations: int
    driver_calls: int  # that took or gave back memory or addresses
    page_operations: int  # pages or segments taken, plus those given back
    retries: int  # allocations that could not simply grow the pool
    stream_waits: int  # times that a stream was made to wait for pending memory
    host_waits: int  # times that the host was
    failures: int  # allocations that ran out of memory
    wrapped_bytes: int  # in no pool: a device's, or the registered memory of its pinned pool


class Block(Record):
    """One stretch of a pool's memory."""

    address: int
    size: int
    requested: int  # 0 unless live
    region: int  # the start of the address range or segment that holds it
    state: str  # "live", "pending" or "idle"
    persistent: bool
    tag: str | None


class Parameter(Record):
    """One parameter of a kernel."""

    name: str
    kind: str  # "in", "out" or "inout" for a buffer, or as "in_table"; "i32" and so on for a number
    element_type: str | None  # of a buffer that declares one, such as "float"
    extent: str | None  # likewise, such as "items * width"


class GraphStats(Record):
    """Counts since a graph's creation."""

    runs: int
    captures: int  # made, some of which may since have been dropped
    replays: int  # runs of a capture, its first included
    grouped_runs: int  # queued as launch groups


class ScheduledNode(Record):
    """Where one node runs. Nodes are numbered from 1, in the order of adding."""

    number: int
    name: str
    stream: int  # from 1, the one launched on; each runs its nodes by position
    dependencies: list[int]  # the nodes that it must follow
    waits: list[int]  # the nodes of other streams that its stream waits for just before it
    position: int  # from 1, in the order in which the nodes are queued


class ScheduledTensor(Record):
    """What takes a place in a graph's block: a temp, a group, or one node's workspace."""

    name: str
    offset: int
    size: int
    first: int  # of the nodes that use it
    last: int


class Schedule(Record):
    """How a graph would run if planned. Bytes count temps, at the largest dimensions."""

    streams: int  # that have nodes, and always the one launched on
    waits: int  # between nodes; starting and joining the other streams is not counted
    lower_bound_bytes: int  # the most that are live at once in the block
    dynamic_bytes: int  # spanned when each is placed by best fit on first use
    planned_bytes: int  # the block that planned memory takes
    offloaded_bytes: int  # what one run sends to the host
    prefetched_bytes: int  # and what it brings from there
    pinned_bytes: int  # the host memory that it takes for that
    nodes: list[ScheduledNode]
    tensors: list[ScheduledTensor]

    def to_dot(self, name: str = "graph") -> str:
        """A drawing in Graphviz's language: a colour for each stream, and the waits in bold."""
        from ._dot import draw

        return draw(self, name)


class MemoryPlan(Record):
    """Where buffers go in one block. lower_bound <= proved_bound <= the optimum <= height."""

    offsets: list[int]  # one for each buffer; empty in a report of progress
    height: int  # the bytes that the block needs
    lower_bound: int  # the most bytes that are live at once
    proved_bound: int  # what the search has shown that every plan needs
    effort: int  # spent; as a limit, it gives a plan at least as low
    optimal: bool


class Job(Record):
    """This process's place in a job. With no launcher, it is rank 0 of 1."""

    launcher: str | None  # such as "torchrun" or "Open MPI"
    rank: int  # on all machines
    size: int
    local_rank: int  # on this machine
    local_size: int | None  # if the launcher gives it
