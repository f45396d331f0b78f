"""Starts each new thread outside the `with` blocks of the thread that starts it.

On free-threaded Python a thread gets a copy of its starter's context. An executor's worker would
then run every later job in whichever `with` blocks were open at the first.
"""

from __future__ import annotations

import sys
import threading

from . import _native

# Each undoes one kind of block in the running context.
resets = [_native._forget_blocks]


def register() -> None:
    if not getattr(sys.flags, "thread_inherit_context", False):
        return
    from contextvars import copy_context
    from functools import wraps

    start = threading.Thread.start

    @wraps(start)
    def start_outside_blocks(self: threading.Thread) -> None:
        context = copy_context()  # which keeps the program's other variables
        for reset in resets:
            context.run(reset)
        context.run(start, self)

    threading.Thread.start = start_outside_blocks  # type: ignore[method-assign]
