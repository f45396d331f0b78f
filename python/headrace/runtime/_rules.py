"""MindSpore's rules for arguments, and for settings that are made once."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from .._locks import new_lock

# One for all settings. A fork takes every such lock, and two could be taken in either order.
settings_lock = new_lock()


def require(name: str, value: object, *kinds: type, optional: bool = False) -> None:
    """Raises TypeError unless `value` is one of `kinds`. A bool is not an int."""
    if value is None and optional:
        return
    if not isinstance(value, kinds) or (isinstance(value, bool) and bool not in kinds):
        wanted = " or ".join([kind.__name__ for kind in kinds] + ["None"] * optional)
        raise TypeError(f"'{name}' must be {wanted}, not {type(value).__name__}")


class Once:
    """A setting that a process can make once. A call that raises does not use it up."""

    def __init__(self, refusal: str) -> None:
        self._refusal = refusal
        self._is_used = False

    @contextmanager
    def use(self) -> Iterator[None]:
        with settings_lock:
            if self._is_used:
                raise RuntimeError(self._refusal)
            yield
            self._is_used = True
