"""What the tests of trace files share."""

import csv

import pytest

from conftest import OTHERS_DATA
from headrace import trace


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


def places(value):
    """Each (container, key) in nested lists and dictionaries."""
    if isinstance(value, dict | list):
        for key in list(value) if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from places(value[key])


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
