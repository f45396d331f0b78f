"""Finding a GPT-2 checkpoint, and reading its configuration, tokenizer and weights."""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
from config import Config, InputError
from numpy.typing import NDArray
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

_SINGLE_FILE = "model.safetensors"
_SHARD_INDEX = "model.safetensors.index.json"
_SMALL_FILES = ["config.json", "tokenizer.json", "vocab.json", "merges.txt", _SHARD_INDEX]
_END_OF_TEXT = "<|endoftext|>"


class Checkpoint:
    """A model in Hugging Face's layout, given by its name on the hub or by its folder.

    The weights are fetched when the first is asked for, so that a bad request fails before that.
    """

    def __init__(self, model: str) -> None:
        self._model = model
        self._folder = self._fetch(_SMALL_FILES)
        self._files: dict[str, Path] = {}  # by the name of each tensor
        self._raw: dict[str, Any] = {}  # the tensors of the latest bfloat16 file, not yet used
        self.config = Config.parse(_read_json(self._folder / "config.json"))

    def tokenizer(self) -> Tokenizer:
        """Load the model's tokenizer."""
        whole = self._folder / "tokenizer.json"
        vocabulary, merges = self._folder / "vocab.json", self._folder / "merges.txt"
        if whole.exists():
            with _reading(whole):
                tokenizer = Tokenizer.from_file(str(whole))
            # These are left over from training, and would change the prompt without a word.
            tokenizer.no_truncation()
            tokenizer.no_padding()
            return tokenizer
        if not (vocabulary.exists() and merges.exists()):
            raise InputError(f"{self._model} has no tokenizer.json, nor vocab.json and merges.txt")
        with _reading(f"{vocabulary} and {merges.name}"):
            tokenizer = Tokenizer(models.BPE.from_file(str(vocabulary), str(merges)))
        tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
        tokenizer.decoder = decoders.ByteLevel()
        if tokenizer.token_to_id(_END_OF_TEXT) is not None:
            tokenizer.add_special_tokens([_END_OF_TEXT])
        return tokenizer

    def tensor(self, name: str, *shape: int) -> NDArray[np.float32]:
        """Read a weight, named without the "transformer." prefix, which must have that shape."""
        self._files = self._files or self._find_tensors()
        spellings = [name, f"transformer.{name}"]
        if name == "wte.weight" and self.config.tied_embeddings:
            spellings.append("lm_head.weight")  # of two tied tensors, either may be the one saved
        key = next((key for key in spellings if key in self._files), None)
        if key is None:
            raise InputError(f"the weights of {self._model} lack {name}")
        with _reading(self._files[key]):
            values = self._read(self._files[key], key)
        if values.shape != shape:
            raise InputError(f"{key} has the shape {values.shape}, but config.json implies {shape}")
        return values

    def _read(self, path: Path, key: str) -> NDArray[np.float32]:
        with safetensors.safe_open(path, framework="numpy") as file:
            dtype = file.get_slice(key).get_dtype()
            if dtype in ("F16", "F32", "F64"):
                return np.asarray(file.get_tensor(key), np.float32)
        if dtype != "BF16":
            raise InputError(f"{key} has the type {dtype}, not F16, BF16, F32 or F64")
        # NumPy has no bfloat16, which is the upper half of a float32.
        if key not in self._raw:
            deserialize: Any = safetensors.deserialize  # which has no annotations
            self._raw = dict(deserialize(path.read_bytes()))
        raw = self._raw.pop(key)
        halves = np.frombuffer(raw["data"], "<u2").reshape(raw["shape"])
        return (halves.astype(np.uint32) << 16).view(np.float32)

    def _find_tensors(self) -> dict[str, Path]:
        names = [_SINGLE_FILE]
        index = self._folder / _SHARD_INDEX
        if index.exists() and not (self._folder / _SINGLE_FILE).exists():
            shards = _read_json(index).get("weight_map")
            if not isinstance(shards, dict):
                raise InputError(f"{index} has no weight_map")
            names = sorted({str(name) for name in shards.values()})
        folder = self._fetch(names)
        files: dict[str, Path] = {}
        for name in names:
            if not (folder / name).exists():
                raise InputError(f"{self._model} has no {name}; only safetensors weights are read")
            with _reading(folder / name), safetensors.safe_open(folder / name, "numpy") as file:
                files |= dict.fromkeys(file.keys(), folder / name)
        return files

    def _fetch(self, names: list[str]) -> Path:
        """Return the folder that holds those of the named files that the model has."""
        with _reading(self._model):
            local = Path(self._model).expanduser()
            if self._model and local.is_dir():
                return local
            if local.exists() or self._model.startswith((".", "/", "~")):
                raise InputError(f"model {self._model!r} not found: there is no such folder")

        if not sys.stderr.isatty():
            os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
        import huggingface_hub  # slow to import, and a local folder does not need it

        try:
            return Path(huggingface_hub.snapshot_download(self._model, allow_patterns=names))
        except Exception as error:  # each version of the hub's client raises other kinds
            raise InputError(
                f"model {self._model!r} not found: it is no folder, and fetching it from "
                f"Hugging Face failed: {_first_line(error)}"
            ) from error


def _read_json(path: Path) -> dict[str, Any]:
    with _reading(path):
        fields = json.loads(path.read_bytes())
    if not isinstance(fields, dict):
        raise InputError(f"{path} does not hold a JSON object")
    return fields


@contextmanager
def _reading(what: Path | str) -> Iterator[None]:
    """Turn a failure to read or parse a file into an InputError that names it."""
    try:
        yield
    except (InputError, MemoryError):
        raise
    except Exception as error:  # tokenizers raises nothing more specific
        cause = getattr(error, "strerror", None) or _first_line(error)
        raise InputError(f"cannot read {what}: {cause}") from error


def _first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0] or type(error).__name__
