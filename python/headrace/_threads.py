"""Starts each new thread with the default device, stream and pool.

On free-threaded Python a thread gets a copy of its starter's context. An executor's worker would
then run every later job in whichever `with` blocks were open at the first.
"""

from __future__ import annotations

import sys
import threading

from . import _native


def register() -> None:
    if not getattr(sys.flags, "thread_inherit_context", False):
        return
    from contextvars import copy_context
    from functools import wraps

    start = threading.Thread.start

    @wraps(start)
    def start_outside_blocks(self: threading.Thread) -> None:
        context = copy_context()  # which keeps the program's other variables
        context.run(_native._forget_blocks)
        context.run(start, self)

    threading.Thread.start = start_outside_blocks  # type: ignore[method-assign]
