"""Saving that replaces no checkpoint, and loading that reads no weights."""

from __future__ import annotations

import functools
import io
import json
import mmap
import os
import socket
import ssl
import tempfile
import zipfile
from typing import Any

from ..._run.dry import tell
from ..._run.overlay import overlay, real
from .._compile import torch
from .._device import native

_MARK = b"A dry run saved this in "
_MOST_SAVED = 64 << 20
_MAP_NORESERVE = 0x4000  # so that a file may be larger than the machine's memory


def _path_of(file: Any) -> str | None:
    path = file if isinstance(file, str | os.PathLike) else getattr(file, "name", None)
    return os.fspath(path) if isinstance(path, str | os.PathLike) else None


def _map_file(filename: Any, shared: bool = False, nbytes: int = 0) -> Any:
    """Always privately, so that the file is never written."""
    with real.io_open(overlay().to_read(filename), "rb") as file:
        mapping = mmap.mmap(file.fileno(), nbytes, mmap.MAP_PRIVATE | _MAP_NORESERVE)
    storage = torch.frombuffer(mapping, dtype=torch.uint8).untyped_storage()
    native().add_checkpoint(storage)
    return storage


def _stand_in_for(file: Any) -> str | None:
    """The temporary file that a stream names, if a skipped save wrote it."""
    start = file.tell()
    line = file.readline(len(_MARK) + 4096)
    file.seek(start)
    return os.fsdecode(line[len(_MARK) : -1]) if line.startswith(_MARK) else None


def _refuse_to_send() -> None:
    """What was saved to a stream could be on its way to replace a checkpoint elsewhere."""

    def guarded(send: Any) -> Any:
        def call(self: socket.socket, *args: Any, **options: Any) -> Any:
            if self.family != socket.AF_UNIX:
                raise PermissionError("a dry run sends nothing once it has saved to a stream")
            return send(self, *args, **options)

        return call

    for kind in socket.socket, ssl.SSLSocket:
        for name in "send", "sendall":
            setattr(kind, name, guarded(getattr(kind, name)))


def protect_torch() -> None:
    """A save goes to a temporary file, which the script can load. A large one has only holes."""
    save, load, refuse_to_send = torch.save, torch.load, functools.cache(_refuse_to_send)

    def save_to(shadow: str, obj: object, *args: Any, **options: Any) -> None:
        options.pop("_use_new_zipfile_serialization", None)
        with torch.serialization.skip_data():
            save(obj, shadow, *args, **options)
        if real.stat(shadow).st_size <= _MOST_SAVED:  # it may be data, or a generator's state
            save(obj, shadow, *args, **options)

    @functools.wraps(save)
    def save_aside(obj: object, f: Any, *args: Any, **options: Any) -> None:
        if isinstance(f, str | os.PathLike):
            shadow = overlay().to_save(f)
            save_to(shadow, obj, *args, **options)
            overlay().note_save(shadow)
        elif torch.is_storage(obj):  # which is how pickle takes one
            save(obj, f, *args, **options)
        else:
            descriptor, stand_in = tempfile.mkstemp()
            os.close(descriptor)
            save_to(stand_in, obj, *args, **options)
            if isinstance(f, io.BufferedWriter | io.BufferedRandom) and (path := _path_of(f)):
                overlay().note_save(overlay().to_read(path))
            else:
                tell("save", f"to a {type(f).__name__}")
                refuse_to_send()
            f.write(_MARK + os.fsencode(stand_in) + b"\n")

    @functools.wraps(load)
    def load_lazily(f: Any, *args: Any, **options: Any) -> Any:
        path: Any
        with overlay().reading_saves():
            if isinstance(f, str | os.PathLike):
                with open(f, "rb") as file:
                    path = _stand_in_for(file) or f
            else:
                path = _stand_in_for(f) or (isinstance(f, io.BufferedReader) and _path_of(f))
            if path and zipfile.is_zipfile(path):
                return load(path, *args, **{**options, "mmap": True})
            return load(f, *args, **options)

    torch.save = torch.serialization.save = save_aside
    torch.load = torch.serialization.load = load_lazily
    torch.UntypedStorage.from_file = staticmethod(_map_file)

    profile = torch.autograd.profiler.profile
    export = profile.export_chrome_trace  # which writes from C++
    profile.export_chrome_trace = lambda self, path, *args, **options: export(
        self, overlay().to_open(path, os.O_TRUNC), *args, **options
    )


def protect_safetensors(module: Any) -> None:
    """The module is safetensors.torch."""

    @functools.wraps(module.save_file)
    def save_nothing(tensors: dict[str, Any], filename: Any, metadata: Any = None) -> None:
        names = {dtype: name for name, dtype in module._TYPES.items()}
        header, size = {"__metadata__": metadata} if metadata else {}, 0
        for name, tensor in tensors.items():
            offsets = [size, size := size + tensor.nbytes]
            header[name] = {
                "dtype": names[tensor.dtype],
                "shape": tensor.shape,
                "data_offsets": offsets,
            }
        text = json.dumps(header).encode()
        text += b" " * (-len(text) % 8)
        shadow = overlay().to_save(filename)
        with real.io_open(shadow, "wb") as file:
            file.write(len(text).to_bytes(8, "little") + text)
            file.truncate(file.tell() + size)
        overlay().note_save(shadow)

    module.save_file = save_nothing
