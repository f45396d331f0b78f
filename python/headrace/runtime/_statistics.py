"""The current device's memory, over all its pools."""

from __future__ import annotations

from typing import Any

from .._native import get_current_device
from .._records import Block

_SUMMARY_ROWS = {
    "Reserved memory": "total_reserved_memory",
    "Allocated memory": "total_allocated_memory",
    "Idle memory": "total_idle_memory",
    "Eager free memory": "total_eager_free_memory",
    "Max reserved memory": "max_reserved_memory",
    "Max allocated memory": "max_allocated_memory",
}
_UNITS = ("B", "KB", "MB", "GB", "TB", "PB")
_NEXT_UNIT_FROM = 768 * 1024


def memory_stats() -> dict[str, Any]:
    """MindSpore's figures, in bytes, and then Headrace's own.

    Reserved = allocated + pending + idle. The two `*_mem_pool_stats` describe the default pool,
    where a block is an address range or a segment. It takes time in proportion to the live buffers.
    """
    device = get_current_device()
    stats, pool = device.memory_stats(), device.pool
    regions: dict[int, list[Block]] = {}
    for block in pool.snapshot():
        regions.setdefault(block.region, []).append(block)
    held = {start: sum(block.size for block in blocks) for start, blocks in regions.items()}
    spanned = sum(blocks[-1].address + blocks[-1].size - start for start, blocks in regions.items())

    def describe(persistent: bool) -> dict[str, Any]:
        blocks = {
            start: {"block_stream_id": 0, "block_memory_size": size}  # all streams share each
            for start, size in held.items()
            if regions[start][0].persistent == persistent
        }
        unit = pool.growth_step or device.properties.page_size
        return {"block_unit_size": unit, "block_counts": len(blocks), "blocks_info": blocks}

    return {
        "total_reserved_memory": stats.current.reserved,
        "total_allocated_memory": stats.current.allocated,
        "total_idle_memory": stats.current.idle,
        "total_eager_free_memory": spanned - sum(held.values()),
        "max_reserved_memory": stats.peak.reserved,
        "max_allocated_memory": stats.peak.allocated,
        "common_mem_pool_stats": describe(persistent=False),
        "persistent_mem_pool_stats": describe(persistent=True),
        "total_requested_memory": stats.current.requested,
        "total_pending_memory": stats.current.pending,
        "max_requested_memory": stats.peak.requested,
        "max_pending_memory": stats.peak.pending,
        **{name: count for name, count in vars(stats).items() if isinstance(count, int)},
    }


def memory_summary() -> str:
    """The first six figures of `memory_stats`, as a table."""
    stats = memory_stats()
    rows = [("Metric", "Data")]
    rows += [(title, _format_size(stats[key])) for title, key in _SUMMARY_ROWS.items()]
    thick, thin = f"|{'=' * 45}|\n", f"|{'-' * 45}|\n"
    body = thin.join(f"| {title:<20} | {data:<20} |\n" for title, data in rows)
    return f"{thick}|{'Memory summary':^45}|\n{thick}{body}{thick}"


def _format_size(size: int) -> str:
    unit = 0
    while size >= _NEXT_UNIT_FROM:
        size, unit = size // 1024, unit + 1
    return f"{size:>6} {_UNITS[unit]}"


def memory_allocated() -> int:
    """The bytes in live buffers, each with any padding and rounded up to 512."""
    return get_current_device().memory_stats().current.allocated


def memory_reserved() -> int:
    """The bytes that are held from the driver."""
    return get_current_device().memory_stats().current.reserved


def max_memory_allocated() -> int:
    """The peak of `memory_allocated`, since the start or the last reset."""
    return get_current_device().memory_stats().peak.allocated


def max_memory_reserved() -> int:
    """The peak of `memory_reserved`, since the start or the last reset."""
    return get_current_device().memory_stats().peak.reserved


def reset_max_memory_allocated() -> None:
    """Restarts `max_memory_allocated` at the current value."""
    get_current_device().reset_peaks("allocated", "requested")


def reset_max_memory_reserved() -> None:
    """Restarts `max_memory_reserved` at the current value."""
    get_current_device().reset_peaks("reserved")


def reset_peak_memory_stats() -> None:
    """Restarts every peak at its current value."""
    get_current_device().reset_peaks()


def empty_cache() -> None:
    """Waits for the device, then gives its idle memory back to the driver."""
    device = get_current_device()
    try:
        device.synchronize()
    finally:
        device.empty_cache()
