"""Allocation traces, as the pool's benchmark and tests replay them."""

import csv
import gzip
import io
import pickle
from collections.abc import Hashable, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

RECORDED = sorted((Path(__file__).parents[1] / "data" / "traces").glob("*.csv.gz"))

FREE, STEP = -1, -2


class Event(NamedTuple):
    slot: int  # reused once free, so that slots stay few
    size: int  # or FREE, or STEP


def in_slots(events: Iterable[tuple[Hashable, int]]) -> list[Event]:
    """Turn (name, size) pairs into events."""
    slots: dict[Hashable, int] = {}
    spare: list[int] = []
    result = []
    for name, size in events:
        if size == FREE:
            spare.append(slots.pop(name))
        elif size != STEP:
            slots[name] = spare.pop() if spare else len(slots)
        result.append(Event(spare[-1] if size == FREE else slots.get(name, 0), size))
    return result


def read_csv(path: Path) -> Iterator[tuple[Hashable, int]]:
    with gzip.open(path, "rt") as file:
        for row in csv.DictReader(file):
            yield row["id"], {"free": FREE, "step": STEP}.get(row["action"]) or int(row["size"])


class DataUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> NoReturn:
        raise pickle.UnpicklingError(f"a snapshot is only data, but this names {module}.{name}")


def read_snapshot(path: Path, device: int) -> Iterator[tuple[Hashable, int]]:
    """Read a PyTorch snapshot as one stream, starting with what was live before its trace."""
    snapshot: Any = DataUnpickler(io.BytesIO(path.read_bytes())).load()
    trace = [
        event
        for event in snapshot["device_traces"][device]
        if event["action"] in ("alloc", "free_completed")
    ]
    live = {}
    for segment in snapshot["segments"]:
        address = segment["address"]
        for block in segment["blocks"]:
            if segment["device"] == device and block["state"] != "inactive":
                live[address] = block["requested_size"]
            address += block["size"]
    for event in reversed(trace):
        if event["action"] == "alloc":
            live.pop(event["addr"], None)
        else:
            live[event["addr"]] = event["size"]
    yield from sorted(live.items())
    for event in trace:
        yield event["addr"], event["size"] if event["action"] == "alloc" else FREE


def read(path: Path, device: int = 0) -> list[Event]:
    return in_slots(read_snapshot(path, device) if path.suffix == ".pickle" else read_csv(path))
