"""The dry run: makes `torch.device("cuda")` a device that has addresses and no memory.

Tensors really are CUDA tensors, so PyTorch itself makes most of CUDA's choices. Only the kernels,
the allocator and the driver's calls are replaced.
"""

from __future__ import annotations

import os
import re
from types import SimpleNamespace

from ..._native import Device
from ..._run import dry
from ..._run.recorder import Recorder
from .._compile import torch
from .._device import add_kernels, native

_ADDRESSES = 4 << 40  # so that the verdict can say by how much a job is too large


def _allocator() -> str:
    text = ",".join(os.environ.get(f"PYTORCH_{each}ALLOC_CONF", "") for each in ("", "CUDA_"))
    settings = dict(re.findall(r"([a-z_]\w*):(\w*)", text.replace(" ", "")))
    is_expandable = settings.pop("expandable_segments", None) == "True"
    if settings:
        dry.tell("remark", f"It left out these settings of the allocator: {', '.join(settings)}.")
    return "pytorch-expandable" if is_expandable else "pytorch"


def start(recorder: Recorder) -> None:
    """Call it just after PyTorch is imported."""
    from . import assumptions, checkpoints, collectives, cuda_api, rules
    from .stopper import Stopper

    settings, module = dry.settings(), native()
    device = Device("sim")
    device.configure("address_only", "on")
    device.configure("capacity", _ADDRESSES)
    stopper = Stopper(settings.steps)

    def note_read(value: object) -> None:
        stopper.count_read(assumptions.note_read(value))

    imitator = SimpleNamespace(
        apply=rules.apply,
        note_read=note_read,
        note_shape=assumptions.note_shape,
        note_device=cuda_api.note_device,
    )
    module.install([device.pool._address] * cuda_api.MOST_DEVICES, imitator)
    add_kernels(rules.KERNELS, "CUDA")
    add_kernels(rules.ANSWERS, "CUDA", "AutogradCUDA")
    module.adopt_operators()

    def start_cuda() -> None:
        module.adopt_operators()  # those of the libraries that the script has imported
        recorder.note_in_each_part(f"allocator: {_allocator()}")

    cuda_api.replace(settings.limit, start_cuda)
    checkpoints.protect_torch()
    collectives.replace_nccl()
    torch.nn.modules.module.register_module_forward_pre_hook(lambda *_: module.adopt_operators())
    stopper.follow_torch()
