"""The plain values that queries return. They are read by name, so that they can gain fields."""

from __future__ import annotations


class Record:
    """Named values from one moment. `vars(record)` gives them as a dictionary."""

    def __init__(self, **fields: object) -> None:
        vars(self).update(fields)

    def __eq__(self, other: object) -> bool:
        return vars(self) == vars(other) if type(other) is type(self) else NotImplemented

    def __repr__(self) -> str:
        fields = ", ".join(f"{name}={value!r}" for name, value in vars(self).items())
        return f"{type(self).__name__}({fields})"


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
    kind: str  # "in", "out" or "inout" for a buffer; "i32", "f64" and so on for a number
    element_type: str | None  # of a buffer that declares one, such as "float"
