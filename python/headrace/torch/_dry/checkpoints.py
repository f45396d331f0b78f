"""Saving that writes no tensors, and loading that reads none."""

from __future__ import annotations

import functools
import io
import json
import mmap
import os
import zipfile
from typing import Any

from ..._run.overlay import overlay, real
from .._compile import torch
from .._device import native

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


def protect_torch() -> None:
    """A save leaves a shadow with holes for its tensors, which the script can load again."""
    save, load = torch.save, torch.load

    @functools.wraps(save)
    def save_nothing(obj: object, f: Any, *args: Any, **options: Any) -> Any:
        if isinstance(f, io.BytesIO):  # as pickle and multiprocessing use it
            return save(obj, f, *args, **options)
        is_path = isinstance(f, str | os.PathLike)
        target = overlay().to_write(os.fspath(f), always=True) if is_path else f
        options.pop("_use_new_zipfile_serialization", None)
        with torch.serialization.skip_data():
            save(obj, target, *args, **options)
        if path := _path_of(target):
            overlay().note_save(overlay().to_read(path))
        return None

    @functools.wraps(load)
    def load_lazily(f: Any, *args: Any, **options: Any) -> Any:
        path = _path_of(f)
        if path and isinstance(f, str | os.PathLike | io.BufferedReader):
            with overlay().reading_saves():
                if zipfile.is_zipfile(path):
                    return load(path, *args, **{**options, "mmap": True})
        return load(f, *args, **options)

    torch.save = torch.serialization.save = save_nothing
    torch.load = torch.serialization.load = load_lazily
    torch.UntypedStorage.from_file = staticmethod(_map_file)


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
        shadow = overlay().to_write(os.fspath(filename), always=True)
        with real.io_open(shadow, "wb") as file:
            file.write(len(text).to_bytes(8, "little") + text)
            file.truncate(file.tell() + size)
        overlay().note_save(shadow)

    module.save_file = save_nothing
