"""What the tests of trace files share."""

import csv
from pathlib import Path

import pytest

from headrace import trace

OTHERS_DATA = Path(__file__).parents[3] / "shared" / "data"
MIB = 1 << 20


def others(name):
    """The path of a file that somebody else published, or that goes with those."""
    if not OTHERS_DATA.is_dir():
        pytest.skip(f"other people's files are not in {OTHERS_DATA}")
    return OTHERS_DATA / name


def expected_figures():
    with others("expected.csv").open() as file:
        return list(csv.DictReader(file))


def load_content(folder, content, device_index=None):
    """The file's name says nothing of its format."""
    path = folder / "file"
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return trace.load(path, device_index)


def story(source):
    """The block events, as +size for an allocation, ?size for a request and -size for a free."""
    signs = {trace.Kind.ALLOCATE: "+", trace.Kind.FREE_REQUESTED: "?", trace.Kind.FREE: "-"}
    pairs = zip(source.events.kind, source.events.subject, strict=True)
    sizes = source.blocks.size
    return " ".join(f"{signs[kind]}{sizes[block]}" for kind, block in pairs if kind in signs)


def tags(source):
    return [source.texts[tag] for tag in source.blocks.tag]


def stacks(source):
    return [source.stack(stack) for stack in source.blocks.stack]
