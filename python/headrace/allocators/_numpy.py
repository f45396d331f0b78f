"""NumPy's array data. extension/numpy.c has the handler."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar

from .. import _native, _threads
from .._native import Pool
from ._host import MIN_SIZE, numpy_core, pool_for, trim_pool_of

# The handler from before the outermost `numpy_scope`, while there is one.
_unscoped: ContextVar[object] = ContextVar("unscoped", default=None)


def use_for_numpy(pool: Pool | None = None, *, min_size: int | str = MIN_SIZE) -> Pool:
    """Has every thread's new arrays of at least `min_size` bytes come from a pool, and returns it.

    Without `pool` that is the one named "numpy".
    """
    pool = pool_for("numpy", pool)
    _native._set_numpy_default(pool, min_size)
    return pool


def stop_for_numpy() -> None:
    """Undoes `use_for_numpy`. The arrays made meanwhile stay valid."""
    _native._set_numpy_default(None, 0)
    trim_pool_of("numpy")


@contextlib.contextmanager
def numpy_scope(pool: Pool | None = None, *, min_size: int | str = MIN_SIZE) -> Iterator[Pool]:
    """As `use_for_numpy`, within a `with` block and for this thread or asyncio task alone."""
    pool = pool_for("numpy", pool)
    outer = _native._swap_numpy_handler(_native._new_numpy_handler(pool, min_size))
    unscoped = _unscoped.get()
    _unscoped.set(unscoped or outer)
    try:
        yield pool
    finally:
        _unscoped.set(unscoped)
        _native._swap_numpy_handler(outer)


def _leave_scopes() -> None:
    if unscoped := _unscoped.get():
        _unscoped.set(None)
        _native._swap_numpy_handler(unscoped)


_threads.resets.append(_leave_scopes)


def c_api() -> object:
    """The capsule that holds NumPy's table of C functions."""
    return numpy_core()._ARRAY_API
