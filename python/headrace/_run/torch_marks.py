"""Asking PyTorch what its memory is for. docs/analysis.md lists the marks that say so."""

from __future__ import annotations

import functools
import importlib
import threading
import warnings
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import chain
from typing import Any, TypeAlias

from .._native import Buffer, Device, Pool
from ..trace import note, step
from .recorder import Recorder
from .torch_cuda import CudaHistory

torch: Any = importlib.import_module("torch")
Module: TypeAlias = Any
Optimizer: TypeAlias = Any

_MOST_ADDRESSES = 200  # that fit in one note
_MOST_DEPTH = 2  # of the containers in which a module's operands are looked for
_EARLY_SAVE = 5  # the step after which a CUDA history is saved, in case the process is killed


def _storages(values: Iterable[object], depth: int = 0) -> Iterator[Any]:
    for value in values:
        if isinstance(value, torch.Tensor):
            local = getattr(value, "_local_tensor", value)  # of a DTensor
            if type(local) in (torch.Tensor, torch.nn.Parameter) and torch._C._has_storage(local):
                yield local.untyped_storage()
        elif isinstance(value, (dict, list, tuple)) and depth < _MOST_DEPTH:
            yield from _storages(value.values() if isinstance(value, dict) else value, depth + 1)


def _addresses(values: Iterable[object]) -> list[str]:
    try:
        return [f"{each.data_ptr():x}" for each in _storages(values)]
    except RuntimeError:  # a functional tensor's storage has no address
        return []


class _Marker:
    """Its methods are global hooks, so they return None and keep no tensor alive."""

    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._cuda = CudaHistory(recorder)
        # For each outermost module that has been labelled, the names of its modules by their ids.
        self._models: weakref.WeakKeyDictionary[Module, dict[int, str]]
        self._models = weakref.WeakKeyDictionary()
        self._names: Mapping[int, str] = {}
        self._calls: list[int] = []  # the ids of the modules that are running
        self._thread = 0  # that runs them
        self._leader: weakref.ref[Optimizer] | None = None  # whose steps are the program's
        self._step_count = 0
        self._batches: dict[int, int] = {}  # of the latest training call of each model, by its id
        self._has_seen_batch = False  # in this call of a model
        self._mapped: dict[int, Buffer] = {}

    def _note(self, text: str) -> None:
        note(text)
        self._cuda.note(text)

    def _label(self, category: str, values: Iterable[object]) -> None:
        addresses = _addresses(values)
        for start in range(0, len(addresses), _MOST_ADDRESSES):
            self._note(f"{category}: {' '.join(addresses[start : start + _MOST_ADDRESSES])}")

    def _count_mapped(self, storages: Iterable[Any], tag: str) -> None:
        """Mapped memory was never allocated, so each storage gets a buffer that is not used."""
        for storage in () if self._recorder.is_dry else storages:
            if storage.device.type != "cpu" or not storage.nbytes():
                continue
            address = storage.data_ptr()
            if address not in self._mapped and not _is_in_a_pool(address):
                self._mapped[address] = Buffer(storage.nbytes(), pool=_pool(), tag=tag)
                weakref.finalize(storage, self._mapped.pop, address).atexit = False

    def _compare_batch(self, inputs: tuple[Any, ...]) -> None:
        """An evaluation need not have the training's batch."""
        shapes = (
            each.shape for each in inputs if type(each) is torch.Tensor and not each.is_nested
        )
        if not (shape := next(shapes, None)):
            return
        self._has_seen_batch = True
        if torch.is_grad_enabled():
            self._batches[self._calls[0]] = shape[0]
        elif self._batches.get(self._calls[0], shape[0]) != shape[0]:
            self._note("other batch")

    def _begin_pass(self, model: Module) -> None:
        self._thread, self._has_seen_batch = threading.get_ident(), False
        if model not in self._models:
            self._models[model] = {id(each): name for name, each in model.named_modules()}
            weights = list(chain(model.parameters(), model.buffers()))
            self._count_mapped(_storages(weights), "weights")
            self._label("weights", weights)
            if torch.distributed.is_available() and torch.distributed.is_initialized():
                self._note_rank()
        self._names = self._models[model]
        if torch.is_autocast_enabled("cuda") or torch.is_autocast_enabled("cpu"):
            self._note("autocast")

    def _note_rank(self) -> None:
        if torch.distributed.get_world_size() > 1:
            self._recorder.set_rank(torch.distributed.get_rank())

    def _start_part(self) -> None:
        self._recorder.start_part()
        self._models.clear()

    def begin_module(self, module: Module, inputs: tuple[object, ...]) -> None:
        # A checkpoint's second run is a part of the backward pass.
        if torch._C._current_graph_task_id() != -1:
            return
        if not self._calls:
            if not self._leader and self._recorder.is_full:
                self._start_part()
            self._begin_pass(module)
        elif threading.get_ident() != self._thread:
            return
        self._calls.append(id(module))
        name = f"{type(module).__name__} {self._names.get(id(module), '')}"
        self._note(f"begin module {name}: {' '.join(_addresses(inputs)[:_MOST_ADDRESSES])}")
        if not self._has_seen_batch:
            self._compare_batch(inputs)
            self._count_mapped((each for each in _storages(inputs) if each.is_shared()), "")

    def end_module(self, module: Module, inputs: tuple[object, ...], output: object) -> None:
        if threading.get_ident() != self._thread:
            return
        while id(module) in self._calls:  # more than once if a KeyboardInterrupt skipped hooks
            text = f"end module: {' '.join(_addresses([output])[:_MOST_ADDRESSES])}"
            self._note(text)
            if self._calls.pop() == id(module):
                return

    def begin_step(self, optimizer: Optimizer, *arguments: object) -> None:
        self._note(f"begin Optimizer.step#{type(optimizer).__name__}")

    def end_step(self, optimizer: Optimizer, *arguments: object) -> None:
        weights = [each for group in optimizer.param_groups for each in group["params"]]
        self._label("weights", weights)
        self._label("gradients", (each.grad for each in weights))
        self._label("optimizer", optimizer.state.values())
        self._note(f"end Optimizer.step#{type(optimizer).__name__}")
        if not self._leader or self._leader() is None:
            self._leader = weakref.ref(optimizer)
        if self._leader() is not optimizer:
            return
        step()
        self._step_count += 1
        if self._step_count == _EARLY_SAVE:
            self._cuda.save()
        if self._recorder.is_forked or self._recorder.is_full:
            self._start_part()


@functools.cache
def _pool() -> Pool:
    """Apart from the others, so that its pages are never touched."""
    return Pool(Device("cpu"), name="mapped")


def _is_in_a_pool(address: int) -> bool:
    try:
        Buffer.find(address, "cpu")
    except (LookupError, ValueError):
        return False
    return True


def follow_torch(recorder: Recorder) -> None:
    marker = _Marker(recorder)

    def hook(method: Callable[..., None]) -> Callable[..., None]:
        def call(*arguments: object) -> None:
            if torch.compiler.is_compiling():
                return
            try:
                method(*arguments)
            except Exception as error:  # the script must run as it otherwise would
                recorder.warn(f"PyTorch could not say what some memory is for: {error!r}")

        return call

    modules, optimizers = torch.nn.modules.module, importlib.import_module("torch.optim.optimizer")
    modules.register_module_forward_pre_hook(hook(marker.begin_module))
    modules.register_module_forward_hook(hook(marker.end_module), always_call=True)
    optimizers.register_optimizer_step_pre_hook(hook(marker.begin_step))
    optimizers.register_optimizer_step_post_hook(hook(marker.end_step))
    warnings.filterwarnings(
        "ignore", r"Using `torch\.compile\(module\)` when there are global hooks"
    )
