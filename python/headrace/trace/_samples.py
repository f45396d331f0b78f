"""The traces that come with the package. samples/README.md says what they are."""

from __future__ import annotations

from pathlib import Path


def samples() -> dict[str, Path]:
    """Their paths, by name."""
    paths = sorted(Path(__file__).with_name("samples").glob("*.gz"))
    return {path.name.partition(".")[0]: path for path in paths}


def sample(name: str) -> Path:
    """The path of one of `samples()`."""
    known = samples()
    if name not in known:
        raise ValueError(f"there is no sample {name!r}, only {', '.join(known)}")
    return known[name]
