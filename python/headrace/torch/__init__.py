"""Runs PyTorch code on Headrace's graphs: whole steps, or the pieces that torch.compile makes.

Headrace can also be a device of PyTorch's.

The first use compiles some C++ against the installed PyTorch, and keeps it in the compile cache.
"""

from __future__ import annotations

import dataclasses
import types
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from .._native import parse_size

if TYPE_CHECKING:
    from ._cache import Tally

__all__ = ["Graphed", "Stats", "backend", "backend_stats", "graphed", "register_device"]


@dataclasses.dataclass(frozen=True)
class Stats:
    """How calls have run so far. Each was recorded, replayed, or run eagerly.

    `planned_bytes` is the size of the block that all the recordings share. `fallbacks` has the
    reasons why calls ran eagerly, other than to warm up.
    """

    recordings: int
    replays: int
    eager_calls: int
    planned_bytes: int
    fallbacks: list[str]


def graphed(fn: Callable[..., Any], memory_budget: int | str | None = None) -> Graphed:
    """Wraps a function or a module, so that its calls are recorded once and then replayed.

    A call has the results and effects of `fn`, but for printing. One that cannot be replayed runs
    `fn`, and `stats()` says why. `memory_budget` bounds the block that holds the step's
    temporaries. A step that cannot meet it raises OutOfMemoryError, once it has run to be recorded.
    For a module, the result is a module too, which can take its place in a parent.
    """
    from ._module import GraphedModule, Module

    return (GraphedModule if isinstance(fn, Module) else Graphed)(fn, memory_budget)


class Graphed:
    """What `graphed` returns. Any other attribute is that of the function or module."""

    __slots__ = ("__dict__", "__weakref__", "_runner")

    def __init__(self, fn: Callable[..., Any], memory_budget: int | str | None = None) -> None:
        if not callable(fn):
            raise TypeError(f"expected a function or a module, not {type(fn).__name__}")
        budget = 0 if memory_budget is None else parse_size(memory_budget)
        if memory_budget is not None and budget <= 0:
            raise ValueError(f"memory_budget must be positive, not {memory_budget!r}")
        from ._runner import Runner

        vars(self)["__wrapped__"] = fn
        object.__setattr__(self, "_runner", Runner(fn, budget))

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._runner.call(args, kwargs)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        is_method = instance is not None and isinstance(self.__wrapped__, types.FunctionType)
        return types.MethodType(self, instance) if is_method else self

    def __getattr__(self, name: str) -> Any:
        return getattr(vars(self)["__wrapped__"], name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self.__wrapped__, name, value)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.__wrapped__, self._runner.budget or None)

    def __repr__(self) -> str:
        return f"graphed({self.__wrapped__!r})"

    def stats(self) -> Stats:
        """How its calls have run so far."""
        return _stats_of(self._runner.cache.tally)


def backend(
    module: Any, inputs: Any, *, mode: str | None = None, options: dict[str, Any] | None = None
) -> Any:
    """What `torch.compile(backend="headrace")` calls. `mode` and `options` are Inductor's."""
    from ._backend import compile_graph

    return compile_graph(module, inputs, mode, options or {})


def backend_stats() -> Stats:
    """How the pieces that the back end has compiled have run, other than within `graphed`."""
    from ._backend import tally

    return _stats_of(tally)


def register_device(backing: str = "cpu", count: int | None = None) -> None:
    """Makes `torch.device("headrace")`, and `torch.headrace`, for the rest of the process.

    Its memory and streams are those of `backing`, which is "cpu" or "sim". `count` is the number
    of devices: by default one on "cpu", and all that "sim" has. The same call again does nothing.
    """
    from ._device import register

    register(backing, count)


def _stats_of(tally: Tally) -> Stats:
    return Stats(
        tally.recordings, tally.replays, tally.eager_calls, tally.planned_bytes, [*tally.fallbacks]
    )
