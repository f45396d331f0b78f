"""PyTorch's own history of its CUDA memory, with our marks among its annotations."""

from __future__ import annotations

import atexit
import importlib
import pickle
import time
from collections import deque
from typing import Any

from .._files import save_file
from .recorder import Recorder

torch: Any = importlib.import_module("torch")

_MOST_ENTRIES = 500_000  # of either kind; the oldest are dropped
_STEP = "Optimizer.step#"


class CudaHistory:
    """It starts when the script first uses CUDA, if it ever does."""

    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._marks: deque[tuple[int, str]] | None = None
        if not recorder.is_dry:
            torch.cuda._lazy_call(self._start)

    def _start(self) -> None:
        try:
            torch.cuda.memory._record_memory_history(stacks="python", max_entries=_MOST_ENTRIES)
        except RuntimeError as error:  # another allocator has been plugged in
            self._recorder.warn(f"PyTorch's CUDA history was not recorded: {error}")
            return
        self._marks = deque(maxlen=_MOST_ENTRIES)
        atexit.register(self.save)

    def note(self, text: str) -> None:
        if self._marks is not None:
            self._marks.append((time.time_ns() // 1000, text))

    def save(self) -> None:
        if self._marks is None or self._recorder.is_forked:
            return
        try:
            snapshot = torch.cuda.memory._snapshot()
            theirs = snapshot.get("external_annotations", ())
            snapshot["external_annotations"] = [
                *(each for each in theirs if not each["name"].startswith(_STEP)),
                *(_annotation(*each) for each in list(self._marks)),
            ]
            save_file(self._recorder.path("snapshot"), pickle.dumps(snapshot))
        except (OSError, RuntimeError) as error:
            self._recorder.warn(f"PyTorch's CUDA history was not saved: {error}")


def _annotation(time_us: int, text: str) -> dict[str, Any]:
    word, _, name = text.partition(" ")
    if not name.startswith(_STEP):
        return {"time_us": time_us, "name": text}
    return {"time_us": time_us, "name": name, "stage": "START" if word == "begin" else "END"}
