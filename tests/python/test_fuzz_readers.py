"""The readers that are written in Python, on files that are nearly right.

The examples are the same in every run. `make fuzz-python` asks for many more, and new ones.
"""

import gzip
import json
import os
import pickle
from collections import Counter

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from conftest import MIB
from headrace import _graph_file, trace
from test_graph_command import DIAMOND
from test_trace_snapshots import A, B, mid_run
from trace_support import load_content, places

EXAMPLES = int(os.environ.get("FUZZ_EXAMPLES", 0))
fuzz = settings(
    max_examples=EXAMPLES or 60,
    derandomize=not EXAMPLES,
    deadline=None,
    suppress_health_check=[HealthCheck.too_slow],
)

EDGES = [0, 1, -1, 512, 2 * MIB, A, A + 512, B, 2**31, 2**32, 2**53, 2**63, 2**64 - 1, 2**64]
WORDS = "alloc free_requested free_completed segment_alloc segment_free segment_map segment_unmap"
WORDS += " oom inactive active_allocated active_pending_free large input weight temp output"
numbers = st.sampled_from(EDGES) | st.integers(0, 5) | st.floats()
texts = st.sampled_from([*WORDS.split(), "", "7", "²", "\0", "\ud800", "9" * 5000]) | st.text()
values = numbers | texts | st.sampled_from([None, True, [], {}, [[]], [None], [{}], [0, 0]])


def clone(value):
    return json.loads(json.dumps(value))


@st.composite
def altered(draw, original):
    document = clone(original)
    for _ in range(draw(st.integers(1, 3))):
        everywhere = list(places(document)) or [(document, "")]
        home, key = everywhere[draw(st.integers(0, len(everywhere) - 1))]
        action = draw(st.sampled_from(["like", "like", "any", "drop", "repeat"]))
        if key == "":
            break
        if action == "drop":
            del home[key]
        elif action == "repeat" and isinstance(home, list):
            home.insert(draw(st.integers(0, len(home))), clone(home[key]))
        else:
            alike = {int: numbers, str: texts}.get(type(home[key]), values)
            home[key] = clone(draw(alike if action == "like" else values))
    return document


@st.composite
def damaged(draw, original):
    data = bytearray(original)
    for _ in range(draw(st.integers(1, 3))):
        start = draw(st.integers(0, len(data)))
        data[start : start + draw(st.integers(0, 2))] = draw(st.binary(max_size=2))
    return bytes(data)


def files(original, *savers):
    saved = [altered(original).map(save) for save in savers]
    return st.one_of(*saved, st.sampled_from([save(original) for save in savers]).flatmap(damaged))


def as_json(document):
    return json.dumps(document).encode()


def sizes(source):
    return Counter(size for size in source.blocks.size if size)


@fuzz
@given(files(mid_run(), pickle.dumps, as_json))
def test_a_snapshot_is_refused_by_name_or_can_be_replayed_and_saved(tmp_path_factory, content):
    folder = tmp_path_factory.getbasetemp()
    try:
        source, refusal = load_content(folder, content), None
    except ValueError as error:
        refusal = str(error)
    if refusal is not None:
        assert str(folder) in refusal
        return
    assert source.peak_live_bytes <= sum(source.blocks.size)
    for allocator in trace.ALLOCATORS:
        result = trace.replay(source, allocator, limit=64 * MIB)
        largest = max(source.blocks.size, default=0)
        assert not result.fits or largest <= result.peak_reserved_bytes <= 64 * MIB
    trace.write_memory_block(source, folder / "again")
    assert sizes(trace.load(folder / "again")) == sizes(source)
    if source.peak_live_bytes < 2**36:  # an export has an event for each page
        trace.write_snapshot(source, folder / "again")
        lost = sizes(source) - (kept := sizes(trace.load(folder / "again")))
        assert kept <= sizes(source)
        assert not lost or source.warnings  # of events that contradict the final state


@fuzz
@given(files(json.loads(DIAMOND), as_json, lambda graph: gzip.compress(as_json(graph), mtime=0)))
def test_a_graph_file_is_refused_or_can_be_scheduled(tmp_path_factory, content):
    path = tmp_path_factory.getbasetemp() / "graph"
    path.write_bytes(content)
    try:
        described = _graph_file.read(path)
        graph = described.outline("cpu")
        graph.streams = 2
        schedule = graph.schedule()
    except ValueError:
        return
    assert len(schedule.nodes) == len(described.kernels)
    assert schedule.lower_bound_bytes <= schedule.planned_bytes
    assert schedule.to_dot(described.name).encode().startswith(b"digraph")
