"""What this installation has: devices, settings, and the files that C programs build against."""

from __future__ import annotations

import os

from . import _native


def devices() -> list[_native.Device]:
    """Every device of every back end. None of them is started."""
    return [
        _native.Device(backend, index)
        for backend in _native._backend_names()
        for index in range(_native.device_count(backend))
    ]


def absent_backends() -> dict[str, str]:
    """For each back end that has no device, why not and what would change that."""
    return {
        backend: _native._backend_absence(backend)
        for backend in _native._backend_names()
        if _native.device_count(backend) == 0
    }


def settings() -> dict[str, str]:
    """Every setting, with its current value."""
    return {name: _native.get_setting(name) for name in _native._setting_names()}


def get_include() -> str:
    """The folder that holds headrace/headrace.h."""
    return _installed("include")


def get_library() -> str:
    """The path of the shared library that the package uses."""
    return _installed("lib", "libheadrace.so")


def get_cmake_dir() -> str:
    """The folder to give CMake as Headrace_DIR."""
    return _installed("lib", "cmake", "Headrace")


def _installed(*parts: str) -> str:
    # In an editable installation the built files lie beside the extension, not beside this file.
    return os.path.join(os.path.dirname(_native.__file__), *parts)
