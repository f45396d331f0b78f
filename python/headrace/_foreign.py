"""The addresses of functions that other libraries made."""

from __future__ import annotations

import ctypes


def address_of(function: object) -> int:
    """Takes an address, a ctypes function pointer, or what has an `address`, as a cfunc does."""
    address = getattr(function, "address", function)
    if isinstance(address, ctypes._CFuncPtr | ctypes.c_void_p):  # type: ignore[attr-defined]
        address = ctypes.cast(address, ctypes.c_void_p).value or 0
    if not isinstance(address, int) or isinstance(address, bool):
        raise TypeError(
            f"expected a C function's address or a ctypes pointer, not {type(function).__name__}"
        )
    if not 0 < address < 2**64:
        raise ValueError(f"{address} is not the address of a function")
    return address
