"""The pools that serve other libraries' host memory."""

from __future__ import annotations

from .._native import Device, Pool

# Below this, the libraries' own allocators are faster, and waste less than a pool's rounding does.
MIN_SIZE = 4096

_MOST_IDLE = 1 << 30
_SHARE_OF_MEMORY = 8

_pools: dict[str, Pool] = {}


def pool_for(library: str, chosen: Pool | None) -> Pool:
    """The user's pool if it is suitable, or without one the library's own."""
    cpu = Device("cpu")
    if chosen is None:
        if library not in _pools:
            pool = Pool(cpu, name=library)
            pool.idle_limit = min(_MOST_IDLE, cpu.properties.total_memory // _SHARE_OF_MEMORY)
            _pools.setdefault(library, pool)
        return _pools[library]
    if not isinstance(chosen, Pool):
        raise TypeError(f"expected a Pool, not {type(chosen).__name__}")
    if chosen.device is not cpu or chosen is cpu.pinned_pool:
        raise ValueError(f"{library} needs a pool of the cpu, and not the pinned one: {chosen!r}")
    return chosen


def trim_pool_of(library: str) -> None:
    if library in _pools:
        _pools[library].trim()
