"""Ends a dry run once the script only repeats itself."""

from __future__ import annotations

import functools
import importlib
import weakref
from typing import Any, NoReturn

from ..._run.dry import tell
from .._compile import torch

# What counts as one of `--steps`, where no optimizer takes any.
_PASSES = 100  # with no optimizer at all
_PASSES_BEFORE_TRAINING = 2000  # as in a first evaluation, or in accumulating gradients
_READS = 4000  # of assumed values by one line, with no pass between them


class Stopper:
    def __init__(self, steps: int) -> None:
        self._most_steps = steps
        self._leader: weakref.ref[Any] | None = None  # the optimizer whose steps are counted
        self._has_optimizer = False
        self._reader = ""
        self._steps = self._idle_passes = self._reads = self._most_held = self._depth = 0

    def follow_torch(self) -> None:
        optimizers = importlib.import_module("torch.optim.optimizer")
        make = optimizers.Optimizer.__init__

        @functools.wraps(make)
        def make_optimizer(*args: Any, **options: Any) -> None:
            self._has_optimizer = True
            make(*args, **options)

        optimizers.Optimizer.__init__ = make_optimizer
        optimizers.register_optimizer_step_pre_hook(self._begin_step)
        torch.nn.modules.module.register_module_forward_pre_hook(self._begin_module)
        torch.nn.modules.module.register_module_forward_hook(self._end_module, always_call=True)

    def count_read(self, place: str) -> None:
        """A loop that waits for a value to change would never end."""
        self._reads = self._reads + 1 if place == self._reader else 1
        self._reader = place
        if self._reads > self._most_steps * _READS:
            self._stop(f"in a loop that {place} steers by values", is_early=True)

    def _begin_step(self, optimizer: Any, *arguments: object) -> None:
        self._reads = 0
        if not self._leader or self._leader() is None:
            self._leader = weakref.ref(optimizer)
        if self._leader() is optimizer:
            self._steps += 1
        if self._steps > self._most_steps:
            self._stop(f"after {self._most_steps} step{'s' * (self._most_steps > 1)}")

    def _begin_module(self, *arguments: object) -> None:
        self._depth += 1
        self._reads = 0
        if self._depth > 1 or self._leader:
            return
        held = torch.accelerator.max_memory_allocated(), torch.accelerator.memory_allocated()
        self._idle_passes = 0 if sum(held) > self._most_held else self._idle_passes + bool(held[0])
        self._most_held = max(self._most_held, sum(held))
        most = self._most_steps * (_PASSES_BEFORE_TRAINING if self._has_optimizer else _PASSES)
        if self._idle_passes > most:
            before = "its optimizer's first step" if self._has_optimizer else "any training"
            when = f"before {before}, after {most:,} passes that needed no more memory"
            self._stop(when, is_early=self._has_optimizer)

    def _end_module(self, *arguments: object) -> None:
        self._depth = max(self._depth - 1, 0)

    def _stop(self, when: str, is_early: bool = False) -> NoReturn:
        """An early stop is a failure, so that the verdict does not say that the job fits."""
        tell("stop", f"It stopped the script {when}; --steps would let it go further.")
        raise SystemExit(int(is_early))
