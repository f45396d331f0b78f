"""Compiling torch_shim.cpp against the installed PyTorch, whose C++ interface has no stable ABI."""

from __future__ import annotations

import ctypes
import functools
import hashlib
import importlib
import os
import shlex
import subprocess
import tempfile
from pathlib import Path

from .. import _native
from .._errors import CompileError
from .._inventory import get_include, get_library

_SOURCE = Path(__file__).with_name("torch_shim.cpp")


@functools.cache
def load_shim() -> ctypes.CDLL:
    """As with kernels, a cache that is damaged or cannot be written only costs time."""
    torch = importlib.import_module("torch")
    options = compiler_options()
    # It finds both libraries among those already loaded, so their paths are no part of it.
    parts = torch.__version__, torch.version.git_version, _native.__version__, os.uname().machine
    key = repr([*parts, *(each for each in options if not each.startswith(("-I", "-L")))])
    name = f"torch-{hashlib.sha256(key.encode() + _SOURCE.read_bytes()).hexdigest()[:32]}.so"
    folder = _cache_folder()
    if folder and _is_intact(folder / name):
        return ctypes.CDLL(str(folder / name))
    with tempfile.TemporaryDirectory(dir=folder, prefix="torch-") as scratch:
        library = Path(scratch, name)
        _compile(library, options)
        if folder:
            image = library.read_bytes()
            library.write_bytes(image + hashlib.sha256(image).digest())
            library = library.replace(folder / name)
        return ctypes.CDLL(str(library))


def compiler_options() -> list[str]:
    """For a shared library that uses c10 and Headrace."""
    torch = importlib.import_module("torch")
    home = Path(torch.__path__[0])
    return [
        *("-std=c++20", "-O2", "-shared", "-fPIC", "-fvisibility=hidden"),
        f"-D_GLIBCXX_USE_CXX11_ABI={int(torch.compiled_with_cxx11_abi())}",
        *(f"-I{home / 'include'}", f"-I{get_include()}"),
        *(f"-L{home / 'lib'}", f"-L{Path(get_library()).parent}"),
        *("-lc10", "-lheadrace", "-ldl"),
    ]


def _cache_folder() -> Path | None:
    caches = os.environ.get("XDG_CACHE_HOME", "")
    if not os.path.isabs(caches):
        caches = os.path.expanduser("~/.cache")
    folder = Path(_native.get_setting("cache_dir") or os.path.join(caches, "headrace")).absolute()
    try:
        folder.mkdir(0o700, parents=True, exist_ok=True)
    except OSError:
        return None
    return folder if os.access(folder, os.W_OK) else None


def _is_intact(library: Path) -> bool:
    """The file ends with the checksum of the rest, which the loader ignores."""
    try:
        image = library.read_bytes()
    except OSError:
        return False
    return hashlib.sha256(image[:-32]).digest() == image[-32:]


def _compile(library: Path, options: list[str]) -> None:
    compiler = shlex.split(os.environ.get("CXX") or "c++")
    command = [*compiler, str(_SOURCE), "-o", str(library), *options]
    try:
        result = subprocess.run(command, capture_output=True, text=True, errors="replace")
    except OSError as error:
        raise CompileError(
            f"cannot run the C++ compiler '{compiler[0]}' ({error.strerror}), which the allocator "
            "for PyTorch needs once; install g++, or name one in CXX"
        ) from None
    if result.returncode != 0:
        raise CompileError(
            f"the allocator for PyTorch did not compile:\n{shlex.join(command)}\n{result.stderr}"
        )
