"""Python imports this as it starts, since `headrace run` puts its folder on PYTHONPATH.

It imports no library itself, so a script can still set their environment variables first.
"""

from __future__ import annotations

import importlib
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from importlib.machinery import ModuleSpec
    from types import ModuleType

_LIBRARIES = (
    "headrace",
    "numpy",
    "torch",
    "safetensors",
    "safetensors.torch",
    "tokenizers",
    "datasets",
)


class _Watcher:
    """A finder that tells the recorder once one of its libraries has been imported."""

    def __init__(self, folder: str) -> None:
        self._folder = folder

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in _LIBRARIES:
            return None
        found = (each.find_spec(name, path, target) for each in sys.meta_path if each is not self)
        spec = next(filter(None, found), None)
        if spec is None or spec.loader is None:
            return spec
        execute = spec.loader.exec_module

        def execute_and_record(module: ModuleType) -> None:
            execute(module)
            importlib.import_module("headrace")
            importlib.import_module("headrace._run.recorder").attach(name, self._folder)

        spec.loader.exec_module = execute_and_record  # type: ignore[method-assign]
        return spec


def _run_the_hidden_sitecustomize() -> None:
    sys.path.remove(os.path.dirname(__file__))
    this = sys.modules.pop(__name__)
    try:
        importlib.import_module(__name__)
    except ModuleNotFoundError as error:
        if error.name != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, this)


if os.environ.get("_HEADRACE_RUN_PREFIX") == sys.prefix:  # another Python may lack Headrace
    sys.meta_path.insert(0, _Watcher(os.environ["_HEADRACE_RUN_FOLDER"]))
    if "_HEADRACE_RUN_DRY" in os.environ:
        importlib.import_module("headrace._run.overlay").overlay()
_run_the_hidden_sitecustomize()
