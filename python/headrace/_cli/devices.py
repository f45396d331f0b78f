"""List the devices and their capabilities, why a back end is absent, and what each has run on."""

from __future__ import annotations

import argparse
import json
from typing import Literal

import headrace as hr

from .._evidence import EVIDENCE
from .output import format_size, print_table

_WAYS: dict[Literal["device", "mpi"], str] = {"device": "its own library", "mpi": "MPI"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """It has none of its own."""


def run(arguments: argparse.Namespace) -> int:
    default = hr.get_current_device()  # reports a bad HEADRACE_* variable
    if arguments.json:
        _print_json(default)
    else:
        _print_text(default)
    return 0


def _transports(device: hr.Device) -> list[Literal["device", "mpi"]]:
    return [transport for transport in _WAYS if not hr.Communicator.absence(device, transport)]


def _absences() -> dict[str, str]:
    reasons = {"on MPI": hr.Communicator.absence("cpu", "mpi")}
    if hr.device_count("gpu"):
        library = "RCCL" if hr.Device("gpu:0").properties.driver == "hip" else "NCCL"
        reasons[f"on {library}"] = hr.Communicator.absence("gpu:0", "device")
    return {how: why for how, why in reasons.items() if why}


def _print_json(default: hr.Device) -> None:
    report = {
        "version": hr.__version__,
        "default": default.name,
        "devices": [
            {"device": each.name, "type": each.type, "index": each.index, **vars(each.properties)}
            for each in hr.devices()
        ],
        "absent": [{"type": name, "reason": why} for name, why in hr.absent_backends().items()],
        "collectives": {each.name: _transports(each) for each in hr.devices()},
        "collectives_absences": _absences(),
        "affinity_absence": hr.affinity.absence(),
        "refused_plugins": hr.plugin_refusals(),
        "tested": [
            {"backend": name, "has_run_on": has, "has_not_run_on": has_not}
            for name, (has, has_not) in EVIDENCE.items()
        ],
    }
    print(json.dumps(report, indent=2))


def _print_text(default: hr.Device) -> None:
    rows = [("DEVICE", "NAME", "MEMORY", "UNITS", "CAPABILITIES")]
    for device in hr.devices():
        facts = device.properties
        rows.append(
            (
                f"{device} (default)" if device is default else device.name,
                facts.name,
                format_size(facts.total_memory),
                str(facts.compute_units),
                " ".join(facts.capabilities),
            )
        )
    print_table(rows)
    notes = [f"No {name} devices: {why}" for name, why in hr.absent_backends().items()]
    notes += [f"Refused plug-in: {why}" for why in hr.plugin_refusals()]
    for device in hr.devices():
        ways = [_WAYS[transport] for transport in _transports(device)]
        if ways:
            notes.append(f"Collectives on {device}: {' or '.join(ways)}")
    notes += [f"No collectives {how}: {why}" for how, why in _absences().items()]
    if hr.affinity.absence():
        notes.append(f"No topology files for affinity: {hr.affinity.absence()}")
    if notes:
        print("", *notes, sep="\n")
    print("\nWhat each back end has been tested on:")
    for name, (has, has_not) in EVIDENCE.items():
        print(f"{name}\n  has run on:     {has}\n  has not run on: {has_not}")
