"""How a graph runs: options, schedules, shared blocks, and nodes that are not launches."""

import threading
import weakref

import pytest

import headrace as hr

DISPATCHES = ["nodes", "capture", "groups", "replay"]


def chain(nbytes, length=3, **options):
    """Passes bytes through temps, two of which are live at once, to the buffer that it returns."""
    graph, result = hr.Graph(**options), hr.Buffer(nbytes)
    temps = [graph.temp(f"t{index}", nbytes) for index in range(length)]
    graph.fill(temps[0], length)
    for source, target in zip(temps, [*temps[1:], result], strict=True):
        graph.copy(target, source)
    return graph, result


def test_options_are_read_back(cpu):
    graph = hr.Graph()
    assert (graph.memory, graph.dispatch, graph.streams) == ("dynamic", "default", 1)
    graph = hr.Graph(memory="planned", dispatch="groups", streams=3)
    for option, value, text in (
        ("memory", "O1", "'dynamic', 'planned'"),
        ("dispatch", None, "'capture'"),
        ("streams", 0, "64"),
    ):
        with pytest.raises(ValueError, match=text):
            setattr(graph, option, value)
    with pytest.raises(AttributeError):
        graph.stream = 2
    assert (graph.memory, graph.dispatch, graph.streams) == ("planned", "groups", 3)


@pytest.mark.parametrize("dispatch", DISPATCHES)
def test_every_dispatch_runs_on_every_back_end(device, scale, dispatch):
    graph = hr.Graph(dispatch=dispatch)
    count, factor = graph.dimension("count", 2), graph.scalar("factor")
    x, middle = graph.input("x", 4 * count), graph.temp("middle", 4 * count)
    y = graph.output("y", 4 * count)
    graph.add(scale, count, middle, x, factor)
    graph.add(scale, count, y, middle, 10)
    graph.set(count, 2)
    for run in range(3):
        graph.bind(x, hr.Array.from_host([1, run], dtype="float32"))
        graph.set(factor, run)
        graph.launch()
        assert hr.Array.from_buffer(graph.take(y), 2, "float32").tolist() == [10 * run, 10 * run**2]
    stats = graph.stats()
    replays = {"capture": 2, "replay": 3}.get(dispatch, 0)
    assert (stats.runs, stats.captures, stats.replays) == (3, replays > 0, replays)


def test_a_graph_states_its_bytes_takes_them_once_and_gives_them_back(cpu):
    graph, result = chain(1000, memory="planned")
    assert graph.schedule().planned_bytes == 2048
    assert cpu.memory_stats().current.allocated == 1024
    graph.prepare()
    before = cpu.memory_stats()
    graph.launch()
    assert result.read() == b"\3" * 1000
    assert (before.current.allocated, cpu.memory_stats().allocations) == (3072, before.allocations)
    graph.trim()
    assert cpu.memory_stats().current.allocated == 1024


def test_graphs_share_one_block(cpu):
    (small, first), (large, second) = (chain(n, n // 512, memory="planned") for n in (1024, 2048))
    small.share_block(large)
    small.launch()
    large.launch()
    assert (first.read(), second.read()) == (b"\2" * 1024, b"\4" * 2048)
    assert cpu.memory_stats().current.allocated == 1024 + 2048 + large.schedule().planned_bytes
    with pytest.raises(TypeError, match="Graph"):
        small.share_block(first)


def test_a_group_is_its_members_back_to_back(cpu):
    graph, result = hr.Graph(), hr.Buffer(8)
    members = [graph.temp("a", 4), graph.temp("b", 4)]
    whole = graph.group("whole", members, alignment=4)
    for member in members:
        graph.fill(member, ord(member.name))
    graph.copy(result, whole)
    graph.launch()
    assert result.read() == b"aaaabbbb"


def test_a_schedule_shows_streams_waits_and_places(cpu):
    graph = hr.Graph(streams=2)
    left, right = graph.temp("left", 1), graph.temp("right", 600)
    first = graph.add_empty(name='"l"\\', writes=[left], stream=1)
    second = graph.add_empty(name="r", writes=[right], stream=2)
    graph.add_empty(name="join", reads=[left], after=[second], stream=1)
    schedule = graph.schedule()
    assert (first, second, graph.node_count) == (1, 2, 3)
    assert (schedule.streams, schedule.waits, schedule.planned_bytes) == (2, 1, 1536)
    join = schedule.nodes[2]
    assert (join.name, join.stream, sorted(join.dependencies), join.waits) == (
        "join",
        1,
        [1, 2],
        [2],
    )
    places = [(each.name, each.size, each.first, each.last) for each in schedule.tensors]
    assert places == [("left", 512, 1, 3), ("right", 1024, 2, 2)]
    for record in schedule, join, schedule.tensors[0], graph.stats():
        assert list(vars(record)) == list(type(record).__annotations__)
    drawing = schedule.to_dot()
    assert r'1 [label="1: \"l\"\\\nstream 1"' in drawing
    assert "1 -> 3;\n  2 -> 3 [color=red" in drawing


@pytest.mark.parametrize(
    ("options", "error", "text"),
    [
        ({"after": [1]}, ValueError, "node"),
        ({"after": [-1]}, ValueError, "-1"),
        ({"reads": ["x"]}, TypeError, "str"),
        ({"writes": [1]}, (TypeError, ValueError), "tensor"),
        ({"colour": 1}, TypeError, "colour"),
    ],
)
def test_a_refused_node_keeps_nothing(cpu, options, error, text):
    def function():
        pass

    graph, alive = hr.Graph(), weakref.ref(function)
    with pytest.raises(error, match=text):
        graph.add_host(function, **{"reads": [hr.Buffer(1)], **options})
    del function
    assert (graph.node_count, alive(), cpu.memory_stats().live_buffers) == (0, None, 0)


@pytest.mark.parametrize("dispatch", DISPATCHES)
def test_a_host_node_runs_each_time_raises_and_is_let_go(device, dispatch):
    graph, stream = hr.Graph(dispatch=dispatch), hr.Stream()
    turns, gone = [1, 2, 3], threading.Event()

    def function():
        turns.pop()

    weakref.finalize(function, gone.set)
    graph.fill(hr.Buffer(1), 0)
    graph.add_host(function)
    del function
    for _ in range(3):
        graph.launch(stream)
    stream.synchronize()
    graph.launch(stream)
    del graph
    with pytest.raises(IndexError, match="empty"):
        stream.synchronize()
    stream.clear_error()
    device.release()
    assert gone.wait(30)
