"""Compiling torch_shim.cpp against the installed PyTorch, whose C++ interface has no stable ABI."""

from __future__ import annotations

import ctypes
import functools
import importlib
import os
import shlex
import sys
from pathlib import Path

from .._errors import CompileError
from .._inventory import get_include, get_library

_SOURCE = Path(__file__).with_name("torch_shim.cpp")
_PATH_MAX = 4096


@functools.cache
def load_shim() -> ctypes.CDLL:
    """It finds c10 and Headrace among the libraries that are already loaded."""
    return load_built([*compiler(), str(_SOURCE), *compiler_options()])


def compiler() -> list[str]:
    return shlex.split(os.environ.get("CXX") or "c++")


def load_built(command: list[str], what: str = "the allocator for PyTorch") -> ctypes.CDLL:
    """The library that a C++ compiler's command makes, by way of the compile cache."""
    core = ctypes.CDLL(get_library())
    core.hr_error_message.restype = ctypes.c_char_p
    words = (ctypes.c_char_p * (len(command) + 1))(*map(os.fsencode, command))
    name = ctypes.create_string_buffer(_PATH_MAX)
    if core.hr_shim_load(words, name, ctypes.c_size_t(len(name))):
        cause = core.hr_error_message().decode(errors="replace")
        raise CompileError(f"{what} did not compile: {cause}")
    return ctypes.CDLL(os.fsdecode(name.value))


def torch_headers() -> Path:
    """A wheel has them inside it, and conda has them with all others."""
    own = Path(importlib.import_module("torch").__path__[0], "include")
    shared = Path(sys.prefix, "include")
    return shared if (shared / "c10").is_dir() and not (own / "c10").is_dir() else own


def compiler_options() -> list[str]:
    """For a shared library that uses c10 and Headrace."""
    torch = importlib.import_module("torch")
    home = Path(torch.__path__[0])
    return [
        *("-std=c++20", "-O2", "-shared", "-fPIC", "-fvisibility=hidden"),
        f"-D_GLIBCXX_USE_CXX11_ABI={int(torch.compiled_with_cxx11_abi())}",
        *(f"-I{torch_headers()}", f"-I{get_include()}"),
        *(f"-L{home / 'lib'}", f"-L{Path(get_library()).parent}"),
        *("-lc10", "-lheadrace", "-ldl"),
    ]
