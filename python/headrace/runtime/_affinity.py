"""set_cpu_affinity: from MindSpore's lists, maps and files to the roles of `headrace.affinity`."""

from __future__ import annotations

import ast
import os
import re
import warnings
from dataclasses import dataclass, field
from typing import Any

from .. import affinity
from .._errors import UnsupportedError
from .._files import load_file
from .._json_text import parse_json
from .._native import Device, get_current_device, get_setting
from ._rules import Once, require

_ROLES = {"main": "main", "runtime": "workers", "pynative": "streams", "minddata": "data"}
_LARGEST_FILE = 64 << 20

_once = Once("The 'mindspore.runtime.set_cpu_affinity' cannot be set repeatedly.")


@dataclass
class _Binding:
    cpus: dict[str, list[int]] = field(default_factory=dict)  # for each module
    numa_nodes: list[int] = field(default_factory=list)
    is_automatic: bool = False  # the nodes were not the user's choice
    notes: list[str] = field(default_factory=list)  # to warn of


def set_cpu_affinity(
    enable_affinity: bool,
    affinity_cpu_list: list[str] | dict[str, list[str]] | None = None,
    module_to_cpu_dict: dict[str, list[int]] | None = None,
    bind_file: str | None = None,
) -> None:
    """Binds this process's threads to CPUs, at once, and those that start later too.

    `affinity_cpu_list` is such as `["0-3", "8"]`, or `{"device0": ["0-3"]}` for each device. By
    default it is this rank's share of the machine, near its device.

    `module_to_cpu_dict` gives modules positions in that list, and leaves the others unbound. By
    default all four have the whole list:

    main      the caller
    runtime   graph dispatch threads and the CPU's workers
    pynative  each stream's thread
    minddata  threads that call `headrace.affinity.enrol()`

    `bind_file`, a JSON file, overrides both. It can be called once, and `False` counts.
    """
    require("enable_affinity", enable_affinity, bool)
    require("bind_file", bind_file, str, optional=True)
    cpus = None
    if bind_file is None:
        require("affinity_cpu_list", affinity_cpu_list, list, dict, optional=True)
        cpus = _choose_list(affinity_cpu_list)
        _check_modules(module_to_cpu_dict)
    binding = None if bind_file is None else _read_file(bind_file)
    if cpus is None and binding is None and enable_affinity:
        warnings.warn(f"no CPUs are listed for {_device_key()}, so none are bound", stacklevel=2)
        return
    with _once.use():
        if not enable_affinity:
            return
        binding = binding or _divide(cpus or _launcher_list(), module_to_cpu_dict or {})
        _apply(binding)
    for note in binding.notes:
        warnings.warn(note, stacklevel=2)


def _device_key() -> str:
    return f"device{get_current_device().index}"


def _read_list(name: str, ranges: list[str]) -> list[int]:
    """In the order given and with any repeats, since modules name positions in it."""
    cpus: list[int] = []
    for index, text in enumerate(ranges):
        require(f"{name}[{index}]", text, str)
        if not affinity.parse_cpus(text):
            raise ValueError(f"'{name}[{index}]' names no CPU")
        cpus += (cpu for part in text.split(",") for cpu in affinity.parse_cpus(part))
    return cpus


def _choose_list(given: list[str] | dict[str, list[str]] | None) -> list[int] | None:
    """Empty to choose automatically. None if other devices have lists, but not this one."""
    if not isinstance(given, dict) or not given:
        return _read_list("affinity_cpu_list", list(given or ()))
    lists = {}
    for key, ranges in given.items():
        is_list = isinstance(ranges, list) and all(isinstance(text, str) for text in ranges)
        if not (isinstance(key, str) and re.fullmatch("device(0|[1-9][0-9]*)", key) and is_list):
            raise ValueError(f"expected an entry like 'device0': ['0-9'], not {key!r}: {ranges!r}")
        lists[key] = _read_list(key, ranges)
    return lists.get(_device_key())


def _launcher_list() -> list[int]:
    text = os.environ.get("MSRUN_CPU_LIST") or "[]"
    try:
        ranges = ast.literal_eval(text)
        require("it", ranges, list)
        return _read_list("it", ranges)
    except (SyntaxError, TypeError, ValueError) as error:
        raise ValueError(f"MSRUN_CPU_LIST: {text!r} is not a list like ['0-9']: {error}") from None


def _check_modules(modules: dict[str, list[int]] | None) -> None:
    require("module_to_cpu_dict", modules, dict, optional=True)
    for module, positions in (modules or {}).items():
        if not isinstance(module, str):
            raise TypeError(f"a module is named by a str, such as 'main', not by {module!r}")
        require(f"module_to_cpu_dict[{module!r}]", positions, list)
        for position in positions:
            if type(position) is not int or position < 0:
                raise ValueError(f"{position!r}, for '{module}', is not a position from 0 up")


def _own_share(binding: _Binding) -> list[int]:
    try:
        plan = affinity.plan()
        # Ranks must all make the same plan, so only one that is alone may name its device.
        if len(plan.shares) == 1:
            address = get_current_device().properties.pci_address
            plan = affinity.plan(devices=[address] if address else [])
        elif any(share.device for share in plan.shares) and get_current_device().type == "cpu":
            plan = affinity.plan(devices=[])
    except RuntimeError as error:
        binding.notes.append(f"no CPUs are bound: {error}")
        return []
    if not all(share.is_local for share in plan.shares):
        binding.notes += plan.notes  # the rest are routine
    if plan.own is None:
        binding.notes.append("no CPUs are bound: this rank has no share of the machine")
        return []
    binding.numa_nodes, binding.is_automatic = plan.own.numa_nodes, True
    return plan.own.cpus


def _divide(cpus: list[int], modules: dict[str, list[int]]) -> _Binding:
    binding = _Binding()
    _check_allowed(cpus)
    cpus = cpus or _own_share(binding)
    if cpus:
        positions = modules or {module: list(range(len(cpus))) for module in _ROLES}
        for module, wanted in positions.items():
            binding.cpus[module] = [cpus[position] for position in wanted if position < len(cpus)]
    return binding


def _check_allowed(cpus: list[int]) -> None:
    allowed = affinity.inherited_cpus()
    if outside := set(cpus) - set(allowed):
        raise RuntimeError(
            f"cannot bind to CPUs {affinity.format_cpus(outside)}: this process may use only "
            f"{affinity.format_cpus(allowed)}"
        )


def _apply(binding: _Binding) -> None:
    _check_allowed([cpu for module in _ROLES for cpu in binding.cpus.get(module, ())])
    if binding.numa_nodes:
        try:
            affinity.prefer_memory(binding.numa_nodes)
        except UnsupportedError as error:
            if os.path.exists("/sys/devices/system/node/node1"):  # else all memory is local
                binding.notes.append(str(error))
        except ValueError as error:  # this process may not use that node's memory
            if not binding.is_automatic:
                raise
            binding.notes.append(str(error))
    for module, cpus in binding.cpus.items():
        if module not in _ROLES:
            binding.notes.append(f"'{module}' is not a module; they are {', '.join(_ROLES)}")
        elif not cpus:
            binding.notes.append(f"'{module}' is not bound: none of its positions is in the list")
        else:
            affinity.bind(cpus, _ROLES[module])
    if binding.cpus.get("runtime"):
        _fit_workers(len(set(binding.cpus["runtime"])))


def _fit_workers(cpu_count: int) -> None:
    """The CPU device may have counted its workers before they were bound."""
    cpu = Device("cpu:0")
    limit = cpu.compute_limit
    if get_setting("cpu_threads") == "0" and max(limit.matrix, limit.vector) > cpu_count:
        cpu.set_compute_limit(
            matrix=min(limit.matrix, cpu_count), vector=min(limit.vector, cpu_count)
        )


# ---- bind_file ----


def _read_file(path: str) -> _Binding:
    try:
        return _read_document(parse_json(load_file(path, _LARGEST_FILE)))
    except (OSError, TypeError, ValueError) as error:
        raise ValueError(f"cannot use the bind_file {path}: {error}") from None


def _read_document(document: Any) -> _Binding:
    require("its content", document, dict)
    config = document.get("bind_config")
    require("bind_config", config, dict)
    binding = _Binding()
    cpu_mode = _read_mode(config, "bind_cpu_mode", "cpu", "numa")
    if cpu_mode == "numa":
        binding.notes.append("bind_cpu_mode 'numa' binds no CPUs here; use 'cpu'")
    if cpu_mode == "cpu" and (modules := _own_entry(document, "bind_cpu", binding)) is not None:
        require("an entry of bind_cpu", modules, dict)
        binding.cpus = {module: _read_list(module, [text]) for module, text in modules.items()}
    wants_memory = _read_mode(config, "bind_memory_mode", "numa") == "numa"
    if wants_memory and (node := _own_entry(document, "bind_memory", binding)) is not None:
        require("an entry of bind_memory", node, int, str)
        binding.numa_nodes = affinity.parse_cpus(str(node))
    pins = config.get("actor_thread_fix_bind", False)
    require("actor_thread_fix_bind", pins, bool)
    if pins:
        binding.notes.append(
            "actor_thread_fix_bind has no effect: threads share their module's CPUs"
        )
    return binding


def _read_mode(config: dict[str, Any], key: str, *modes: str) -> object:
    mode = config.get(key, "none")
    if mode not in (*modes, "none"):
        raise ValueError(f"{key} is {mode!r}, but must be {', '.join(modes)} or none")
    return mode


def _own_entry(document: dict[str, Any], section: str, binding: _Binding) -> Any:
    entries: Any = document.get(section)
    require(section, entries, dict)
    key = "scheduler" if os.environ.get("MS_ROLE") == "MS_SCHED" else _device_key()
    entry = entries.get(key, entries.get(key.replace("device", "device_")))
    if entry is None:
        binding.notes.append(f"{section} has no entry for {key}")
    return entry
