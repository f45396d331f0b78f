"""set_memory: the sizes of the default pool, and how graphs get their memory."""

from __future__ import annotations

import re
import warnings
from contextlib import ExitStack
from decimal import Decimal
from pathlib import Path

from .._default_device import preparations
from .._native import Device, _get_default_device, get_current_device, set_setting
from ._rules import Once, require

_LEVELS = ("O0", "O1")
_HUGE_PAGE = 2 << 20
_MOST_BYTES = 1 << 62  # more than any device has
_HOST_HUGE_PAGES = Path("/sys/kernel/mm/transparent_hugepage/enabled")

_once = Once("The 'set_memory' can not be set repeatedly.")


def set_memory(
    init_size: str = "2GB",
    increase_size: str = "2GB",
    max_size: str = "1024GB",
    optimize_level: str = "O0",
    huge_page_reserve_size: str = "0GB",
) -> None:
    """Sizes the default pool of the current device, and of any that is or becomes the default.

    Sizes are written as "3.5GB", of 2**30 bytes each. The pool reserves `init_size` at its first
    use, or at once if that has been; grows by `increase_size`; and stops at `max_size`. Where huge
    pages back it, it also leaves `huge_page_reserve_size` of the device to others. With "O1",
    graphs plan their memory unless they chose otherwise.

    It can be called once. Until then a pool reserves nothing ahead, and grows page by page.
    """
    sizes = {
        "init_size": init_size,
        "increase_size": increase_size,
        "max_size": max_size,
        "huge_page_reserve_size": huge_page_reserve_size,
    }
    for name, text in {**sizes, "optimize_level": optimize_level}.items():
        require(name, text, str)
    with _once.use():
        initial, step, most, for_others = (_read_size(*size) for size in sizes.items())
        if optimize_level not in _LEVELS:
            raise ValueError(f"'optimize_level' must be 'O0' or 'O1', not {optimize_level!r}")
        sized: set[Device] = set()

        def size_pools(*devices: Device) -> None:
            fresh = [device for device in dict.fromkeys(devices) if device not in sized]
            with ExitStack() as undo:  # the limits come first, as they alone can be refused
                for device in fresh:
                    undo.callback(setattr, device.pool, "limit", device.pool.limit)
                    device.pool.limit = _leave_to_others(device, most, for_others)
                undo.pop_all()
            for pool in (device.pool for device in fresh):
                limit = pool.limit or most
                pool.growth_step, pool.initial_size = min(step, limit), min(initial, limit)
            sized.update(fresh)

        size_pools(get_current_device(), _get_default_device())
        preparations.append(size_pools)
        if optimize_level == "O1":  # "O0" is also what leaving it out means
            set_setting("graph_memory", "planned")


def _read_size(name: str, text: str) -> int:
    if not re.fullmatch(r"(0|[1-9][0-9]*)(\.[0-9]+)?GB", text):
        raise ValueError(f"'{name}' must be a size such as '5GB' or '0.5GB', not {text!r}")
    size = min(int(Decimal(text[:-2]) * 2**30), _MOST_BYTES)
    if size == 0 and name != "huge_page_reserve_size":
        raise ValueError(f"'{name}' must be more than zero, not {text!r}")
    return size


def _has_huge_pages(device: Device) -> bool:
    if device.properties.page_size < _HUGE_PAGE:
        return False
    if device.type != "cpu":
        return True
    try:
        return "[never]" not in _HOST_HUGE_PAGES.read_text()
    except OSError:
        return False


def _leave_to_others(device: Device, limit: int, size: int) -> int:
    """The pool's limit, once `size` bytes of huge pages are left out of it."""
    if size == 0:
        return limit
    if not _has_huge_pages(device):
        message = (
            f"'huge_page_reserve_size' is ignored: huge pages do not back the pool of {device}"
        )
        warnings.warn(message, stacklevel=4)
        return limit
    total = device.properties.total_memory
    if size >= total:
        raise ValueError(
            f"'huge_page_reserve_size' leaves nothing of the {total} bytes of {device}"
        )
    return min(limit, total - size)
