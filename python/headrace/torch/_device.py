"""Compiles device/module.cpp, and registers it with PyTorch."""

from __future__ import annotations

import atexit
import ctypes
import functools
import importlib
import os
import re
import warnings
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from .._errors import UnsupportedError
from .._locks import new_lock
from .._native import Device, Pool, device_count
from ..allocators._shim import torch_headers
from ._compile import load_module, torch
from ._private import find, unsupported

NAME = "headrace"

# The macros of ATen/autocast_mode.h that list operators, and the Cast of autocast.h for each.
_AUTOCAST_LISTS = {
    "LOWER_PRECISION_FP": 0,
    "FP32": 1,
    "DIFFERENT_REDISPATCH_SIGNATURE": 1,
    "FP32_SET_OPT_DTYPE": 2,
    "PROMOTE": 3,
}

_lock = new_lock()
_pools: list[Pool] = []  # of the registered devices


@functools.cache
def native() -> Any:
    library = load_module(
        "device", "-O1", *["-DHAS_DISTRIBUTED"] * torch.distributed.is_available()
    )
    return ctypes.PYFUNCTYPE(ctypes.py_object)(("headrace_device_module", library))()


def add_kernels(kernels: Mapping[str, Callable[..., Any]], *keys: str, space: str = "aten") -> None:
    """Registers Python's functions for operators, in place of the usual kernels."""
    for name, kernel in kernels.items():
        base, _, overload = name.partition(".")
        if hasattr(getattr(torch.ops, space), base):
            native().leave(f"{space}::{base}", overload)
            for key in keys:
                with warnings.catch_warnings(action="ignore"):  # that a kernel is overridden
                    _library(space).impl(name, kernel, key, allow_override=True)


@functools.cache
def _library(space: str) -> Any:
    return torch.library.Library(space, "IMPL")


def _autocast_lists() -> Iterator[tuple[str, str, int]]:
    header = (torch_headers() / "ATen/autocast_mode.h").read_text()
    for macro, cast in _AUTOCAST_LISTS.items():
        found = re.search(rf"#define AT_FORALL_{macro}\(_\)((?:.*\\\n)*.*)", header)
        if not found:
            raise unsupported(f"AT_FORALL_{macro}")
        entries = re.findall(r'ADD_NS.*[\s\\]*"(\w+)\.?(\w*)"', found[1])
        for name, overload in entries or re.findall(r"\b_\((\w+)(?:, (\w+))?\)", found[1]):
            yield f"aten::{name}", overload, cast


def _devices_for(backing: str, count: int | None) -> list[Device]:
    if backing not in ("cpu", "sim"):
        raise ValueError(f"backing must be 'cpu' or 'sim', not {backing!r}")
    if count is None:
        count = device_count("sim") if backing == "sim" else 1
    if type(count) is not int or not 1 <= count <= 16:
        raise ValueError(f"count must be a whole number from 1 to 16, not {count!r}")
    return [Device("cpu" if backing == "cpu" else f"sim:{index}") for index in range(count)]


def register(backing: str, count: int | None) -> None:
    devices = _devices_for(backing, count)
    with _lock:
        if _pools:
            if devices != [pool.device for pool in _pools]:
                raise RuntimeError(
                    f"the device is already registered, with {len(_pools)} on "
                    f"{_pools[0].device.type!r}, and PyTorch cannot change that"
                )
            return
        if (taken := find("extra_backend")()) != "privateuseone":
            raise UnsupportedError(f"PyTorch has room for one such device, and {taken!r} has it")
        casts, module = list(_autocast_lists()), native()
        _pools.extend(
            Pool(device, name=f"{NAME}:{index}") if device in devices[:index] else device.pool
            for index, device in enumerate(devices)
        )
        torch.utils.rename_privateuse1_backend(NAME)
        module.install([pool._address for pool in _pools], None)
        for entry in casts:
            module.add_autocast(*entry)
        from ._composites import COMPOSITES, KERNELS

        add_kernels(KERNELS, "PrivateUse1")
        add_kernels(COMPOSITES, "PrivateUse1", "AutogradPrivateUse1")
        module.adopt_operators()
        interface = importlib.import_module("._device_module", __package__)
        find("register_device_module")(NAME, interface)
        torch.utils.generate_methods_for_privateuse1_backend(for_storage=True)
        # With its default, transformers refuses to train on a device that it has no kernels for.
        os.environ.setdefault("USE_HUB_KERNELS", "NO")
        atexit.register(interface.synchronize_all)
