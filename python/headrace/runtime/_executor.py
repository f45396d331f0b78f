"""How kernels and graphs are issued."""

from __future__ import annotations

from .._native import get_setting, set_setting
from ._rules import Once, require, settings_lock

_MOST_DISPATCH_THREADS = 4096  # that the setting takes; a higher cap would cap nothing

_dispatch_threads = Once("The 'dispatch_threads_num' can not be set repeatedly.")
_launch_group = Once("The 'kernel_launch_group' can not be set repeatedly.")


def launch_blocking() -> None:
    """From now on waits for each launch, so that a failure is raised by the call that caused it."""
    set_setting("launch_blocking", 1)


def dispatch_threads_num(threads_num: int) -> None:
    """Caps the host threads that issue or run a graph's kernels at once. It can be set once."""
    require("threads_num", threads_num, int, bool, optional=True)
    with _dispatch_threads.use():
        require("threads_num", threads_num, int)
        if threads_num <= 0:
            raise ValueError(f"'threads_num' must be at least 1, not {threads_num}")
        set_setting("dispatch_threads", min(threads_num, _MOST_DISPATCH_THREADS))


def set_kernel_launch_group(thread_num: int = 2, kernel_group_num: int = 8) -> None:
    """Has `thread_num` host threads issue each graph, cut into `kernel_group_num` groups.

    The device still runs the kernels in order. It can be set once, and not while capture is on.
    """
    require("thread_num", thread_num, int, bool)
    require("kernel_group_num", kernel_group_num, int, bool)
    with _launch_group.use():
        if get_setting("graph_dispatch") == "capture":
            raise RuntimeError("launch groups cannot be set while kernel launch capture is on")
        if thread_num < 1 or kernel_group_num < 1:
            raise ValueError(
                "'thread_num' and 'kernel_group_num' must be at least 1, "
                f"not {thread_num} and {kernel_group_num}"
            )
        if kernel_group_num % thread_num:
            raise ValueError(
                f"'kernel_group_num' must be a multiple of 'thread_num', but {kernel_group_num} "
                f"is not a multiple of {thread_num}"
            )
        threads_before = get_setting("launch_threads")
        set_setting("launch_threads", int(thread_num))
        try:
            set_setting("launch_groups", int(kernel_group_num))
        except ValueError:
            set_setting("launch_threads", threads_before)
            raise
        set_setting("graph_dispatch", "groups")


def set_kernel_launch_capture(
    enable_capture_graph: bool, op_capture_skip: list[str] | None = None
) -> None:
    """Switches automatic capture: a graph's shape is captured on its second run, then replayed.

    Kernels named in `op_capture_skip`, in any letter case, are launched as usual. It can be called
    at any time, unless launch groups are set.
    """
    require("enable_capture_graph", enable_capture_graph, bool)
    with settings_lock:  # makes looking at graph_dispatch and changing it one step
        if get_setting("graph_dispatch") == "groups":
            raise RuntimeError("kernel launch capture cannot be set once launch groups are")
        require("op_capture_skip", op_capture_skip, list, optional=True)
        for index, name in enumerate(op_capture_skip or ()):
            require(f"op_capture_skip[{index}]", name, str)
            if "," in name:
                raise ValueError(f"{name!r} is not one kernel's name; list each on its own")
        set_setting("capture_skip", ",".join(filter(None, op_capture_skip or ())))
        set_setting("graph_dispatch", "capture" if enable_capture_graph else "nodes")
