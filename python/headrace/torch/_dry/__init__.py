"""The dry run: makes `torch.device("cuda")` a device that has addresses and no memory.

Tensors really are CUDA tensors, so PyTorch itself makes most of CUDA's choices. Only the kernels,
the allocator and the driver's calls are replaced.
"""

from __future__ import annotations

import importlib
import os
import weakref
from types import SimpleNamespace
from typing import Any

from ..._native import Device
from ..._run import dry
from ..._run.recorder import Recorder
from .._compile import torch
from .._device import add_kernels, native

_ADDRESSES = 4 << 40  # so that the verdict can say by how much a job is too large
_PASSES_IN_A_STEP = 100  # without an optimizer


class _Stopper:
    """Ends the script once it has only repeated itself for a while."""

    def __init__(self, steps: int) -> None:
        self._most_steps = steps
        self._leader: weakref.ref[Any] | None = None
        self._steps = self._idle_passes = self._most_held = self._depth = 0

    def begin_step(self, optimizer: Any, *arguments: object) -> None:
        if not self._leader or self._leader() is None:
            self._leader = weakref.ref(optimizer)
        if self._leader() is optimizer:
            self._steps += 1
        if self._steps > self._most_steps:
            self._stop(f"{self._most_steps} step{'s' * (self._most_steps > 1)}")

    def begin_module(self, *arguments: object) -> None:
        self._depth += 1
        if self._depth > 1 or self._leader:
            return
        held = torch.accelerator.max_memory_allocated(), torch.accelerator.memory_allocated()
        self._idle_passes = 0 if sum(held) > self._most_held else self._idle_passes + bool(held[0])
        self._most_held = max(self._most_held, sum(held))
        if self._idle_passes > self._most_steps * _PASSES_IN_A_STEP:
            self._stop(f"{self._idle_passes - 1} passes that needed no more memory")

    def end_module(self, *arguments: object) -> None:
        self._depth = max(self._depth - 1, 0)

    def _stop(self, when: str) -> None:
        dry.tell("stop", f"It stopped the script after {when}; --steps would let it go further.")
        raise SystemExit(0)


def _allocator() -> str:
    settings = os.environ.get("PYTORCH_ALLOC_CONF", "") + os.environ.get(
        "PYTORCH_CUDA_ALLOC_CONF", ""
    )
    is_expandable = "expandable_segments:True" in settings.replace(" ", "")
    return "pytorch-expandable" if is_expandable else "pytorch"


def start(recorder: Recorder) -> None:
    """Call it just after PyTorch is imported."""
    from . import assumptions, checkpoints, collectives, cuda_api, rules

    settings, module = dry.settings(), native()
    device = Device("sim")
    device.configure("address_only", "on")
    device.configure("capacity", _ADDRESSES)
    # Each of a launcher's ranks has one GPU of the machine's, whichever it chooses.
    count = int(os.environ.get("LOCAL_WORLD_SIZE", int(os.environ.get("LOCAL_RANK", 0)) + 1))
    count = min(max(count, 1), 16)
    imitator = SimpleNamespace(
        apply=rules.apply,
        note_read=assumptions.note_read,
        note_shape=assumptions.note_shape,
    )
    module.install([device.pool._address] * count, imitator)
    add_kernels(rules.KERNELS, "CUDA")
    add_kernels(rules.ANSWERS, "CUDA", "AutogradCUDA")
    module.adopt_operators()

    def start_cuda() -> None:
        module.adopt_operators()  # those of the libraries that the script has imported
        recorder.note_in_each_part(f"allocator: {_allocator()}")

    cuda_api.replace(count, settings.limit, start_cuda)
    checkpoints.protect_torch()
    collectives.replace_nccl()
    torch.nn.modules.module.register_module_forward_pre_hook(lambda *_: module.adopt_operators())
    stopper = _Stopper(settings.steps)
    optimizers = importlib.import_module("torch.optim.optimizer")
    optimizers.register_optimizer_step_pre_hook(stopper.begin_step)
    torch.nn.modules.module.register_module_forward_pre_hook(stopper.begin_module)
    torch.nn.modules.module.register_module_forward_hook(stopper.end_module, always_call=True)
