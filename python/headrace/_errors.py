"""The exceptions, and which one each status of the C library becomes."""

from __future__ import annotations

from ._failures import recall


class OutOfMemoryError(MemoryError, RuntimeError):
    """The device, the host or a pool's limit has no room. The message says which."""


class UnsupportedError(NotImplementedError):
    """The device lacks a capability."""


class CompileError(RuntimeError):
    """A module did not compile. The message holds the compiler's log."""


class ExecutionError(RuntimeError):
    """Queued work failed. Its stream skips later work until `clear_error()`."""


class DeviceLostError(ExecutionError):
    """The device failed for good."""


_OF_STATUS: dict[str, type[Exception]] = {
    "HR_ERROR_INVALID": ValueError,
    "HR_ERROR_SIGNATURE": TypeError,
    "HR_ERROR_NOT_FOUND": ValueError,
    "HR_ERROR_STATE": RuntimeError,
    "HR_ERROR_UNSUPPORTED": UnsupportedError,
    "HR_ERROR_OUT_OF_MEMORY": OutOfMemoryError,
    "HR_ERROR_TIMEOUT": TimeoutError,
    "HR_ERROR_INTERRUPTED": InterruptedError,
    "HR_ERROR_COMPILE": CompileError,
    "HR_ERROR_EXECUTION": ExecutionError,
    "HR_ERROR_DEVICE_LOST": DeviceLostError,
    "HR_ERROR_SYSTEM": OSError,
}


def exception_for(status: str, message: str) -> BaseException:
    """What the extension raises when a call fails."""
    kind = _OF_STATUS.get(status, RuntimeError)
    raised = recall(message) if kind is ExecutionError else None
    return kind(message) if raised is None else raised
