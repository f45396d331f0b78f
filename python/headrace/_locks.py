"""Locks that are safe across a fork."""

import os
import threading


def new_lock() -> threading.RLock:
    """A lock for the life of the process, which a forked child never finds held."""
    lock = threading.RLock()
    os.register_at_fork(
        before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release
    )
    return lock
