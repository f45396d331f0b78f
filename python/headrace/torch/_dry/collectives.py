"""Process groups that need no GPU, and no other rank."""

from __future__ import annotations

import functools
import importlib
import os
from typing import Any

from ..._run.dry import tell
from .._compile import torch
from .._device import add_kernels


def _done(tensors: list[Any]) -> Any:
    future = torch.futures.Future()
    future.set_result(tensors)
    return torch._C._distributed_c10d._create_work_from_future(future).boxed()


def _all_reduce(tensors: list[Any], *arguments: Any) -> tuple[list[Any], Any]:
    """The double's own future lacks the tensors, which DistributedDataParallel expects."""
    return tensors, _done(tensors)


def _all_gather(gathered: Any, own: Any, *arguments: Any) -> tuple[Any, Any]:
    """NCCL takes a result of any shape, as SyncBatchNorm's is, and the double does not."""
    if own.numel():
        gathered.view(-1, *own.shape).copy_(own)
    return gathered, _done([gathered])


def replace_nccl() -> None:
    """PyTorch's own double for tests takes its place. It moves no data."""
    distributed = torch.distributed
    if not distributed.is_available():
        return
    add_kernels({"allreduce_": _all_reduce, "_allgather_base_": _all_gather}, "CUDA", space="c10d")
    start, new_group = distributed.init_process_group, distributed.new_group
    broadcast = distributed.broadcast_object_list

    @functools.wraps(start)
    def start_alone(backend: object = None, *args: Any, **options: Any) -> Any:
        if backend in ("gloo", "mpi"):
            return start(backend, *args, **options)
        importlib.import_module("torch.testing._internal.distributed.fake_pg")
        given = dict(zip(("init_method", "timeout", "world_size", "rank"), args, strict=False))
        given |= options
        place = {
            name: given[name] if given.get(name, -1) >= 0 else int(os.environ[name.upper()])
            for name in ("rank", "world_size")
        }
        return start("fake", store=distributed.HashStore(), **place)

    @functools.wraps(new_group)
    def new_group_alone(ranks: Any = None, timeout: Any = None, *args: Any, **options: Any) -> Any:
        if distributed.get_backend() != "fake":
            return new_group(ranks, timeout, *args, **options)
        return new_group(ranks, timeout)

    @functools.wraps(broadcast)
    def keep_objects(
        object_list: Any, src: Any = None, group: Any = None, *args: Any, **options: Any
    ) -> Any:
        """A receiver would unpickle bytes that never came."""
        if distributed.get_backend(group) != "fake":
            return broadcast(object_list, src, group, *args, **options)
        if distributed.get_rank() != (src or 0):
            tell("remark", "broadcast_object_list left each rank with its own objects.")
        return None

    for module in distributed, distributed.distributed_c10d:
        module.broadcast_object_list = keep_objects
    for module in distributed, distributed.distributed_c10d, distributed.device_mesh:
        module.init_process_group, module.new_group = start_alone, new_group_alone
    distributed.is_nccl_available = lambda: True
