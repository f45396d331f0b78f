"""Recording one process of the script."""

from __future__ import annotations

import atexit
import contextlib
import functools
import os
import sys
from pathlib import Path

from .._errors import CompileError, UnsupportedError
from .._files import save_file
from ..allocators import use_for_numpy, use_for_torch
from ..trace import Recording, note
from . import dry

PART_SIZE = 64 << 20  # a few million events
_MOST_WARNINGS = 4
_FORKED = "the script forked, and its children's memory is not counted unless they train"

# The variables for a rank and for the number of ranks: torchrun's, Open MPI's, MPICH's and Slurm's.
_LAUNCHERS = (
    ("RANK", "WORLD_SIZE"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE"),
    ("SLURM_PROCID", "SLURM_NTASKS"),
)


class Recorder:
    def __init__(self, folder: str) -> None:
        self._folder = Path(folder)
        self._part = 0
        self._rank: int | None = None
        self._warnings: list[str] = []
        self._notes: list[str] = []
        self.is_dry = dry.VARIABLE in os.environ
        self._start()
        if not self.is_dry:  # where a forked child cannot use the GPU anyway
            os.register_at_fork(after_in_parent=lambda: self.warn(_FORKED))
        atexit.register(self._stop)  # C's exit handlers do not run after a KeyboardInterrupt

    def path(self, suffix: str) -> Path:
        return self._folder / f"{os.getpid()}.{suffix}"

    def _start(self) -> None:
        self._process = os.getpid()
        self._part += 1
        self._recording: Recording | None = None
        try:
            self._recording = Recording(self.path(f"{self._part}.hrtrace"))
        except OSError:
            return  # the command has ended, and this process has outlived it
        for text in self._notes:
            note(text)
        self._rank = None
        for rank, count in _LAUNCHERS:
            if os.environ.get(rank, "").isdecimal() and os.environ.get(count, "1") != "1":
                self.set_rank(int(os.environ[rank]))
                break

    def _stop(self) -> None:
        try:
            if self._recording:
                self._recording.stop()
        except OSError as error:
            self.warn(f"the recording was cut short: {error}")

    def _leave(self, suffix: str, text: str) -> None:
        with contextlib.suppress(OSError):  # never at the script's expense
            save_file(self.path(suffix), text.encode(errors="replace"))

    def set_rank(self, rank: int) -> None:
        if rank != self._rank:
            self._rank = rank
            self._leave("rank", str(rank))

    def note_in_each_part(self, text: str) -> None:
        self._notes.append(text)
        note(text)

    def warn(self, text: str) -> None:
        if text not in self._warnings and len(self._warnings) < _MOST_WARNINGS:
            self._warnings.append(text)
            self._leave("warning", "\n".join(self._warnings))

    @property
    def is_forked(self) -> bool:
        """If so, nothing is recorded until `start_part`."""
        return self._process != os.getpid()

    @property
    def is_full(self) -> bool:
        try:
            return bool(self._recording and os.path.getsize(self._recording.path) > PART_SIZE)
        except OSError:
            return False

    def start_part(self) -> None:
        self._stop()
        self._start()


_recorder_for = functools.cache(Recorder)


def _attach_dry(library: str, recorder: Recorder) -> None:
    """Only the GPU's memory is recorded."""
    if library == "torch":
        from ..torch._dry import start
        from .torch_marks import follow_torch

        start(recorder)
        follow_torch(recorder)
    elif library == "safetensors.torch":
        from ..torch._dry.checkpoints import protect_safetensors

        protect_safetensors(sys.modules[library])
    else:
        from .overlay import redirect_library

        redirect_library(sys.modules[library])


def attach(library: str, folder: str) -> None:
    """Starts to record a library that has just been imported."""
    recorder = _recorder_for(folder)
    if recorder.is_dry:
        _attach_dry(library, recorder)
    elif library == "numpy":
        use_for_numpy()
    elif library == "torch":
        from .torch_marks import follow_torch

        try:
            use_for_torch(min_size=1)
        except (CompileError, UnsupportedError) as error:
            recorder.warn(f"PyTorch's CPU tensors were not recorded: {error}")
        follow_torch(recorder)
