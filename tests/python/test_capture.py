"""Recording a stream as a graph."""

import pytest

import headrace as hr
from conftest import floats


def test_recorded_work_runs_only_when_launched(device, scale):
    stream, calls = hr.Stream(), []
    with stream:
        x, y = floats(1, 2), floats(0, 0)
    with hr.capture(stream, "step") as graph:
        assert device.current_stream is stream
        assert stream.is_capturing
        scale.launch(2, y, x, 3)
        x.copy_from(y)
        stream.launch_host(lambda: calls.append(None))
    assert not stream.is_capturing
    assert device.current_stream is device.default_stream
    assert (x.tolist(stream), calls, graph.node_count) == ([1, 2], [], 3)
    for _ in range(3):
        graph.launch()
    assert (x.tolist(), len(calls), graph.stats().replays) == ([27, 54], 3, 3)


def test_host_data_is_recorded_as_it_was(device):
    buffer, source = hr.Buffer(3), bytearray(b"old")
    with hr.capture() as graph:
        buffer.copy_from(source)
    source[:] = b"new"
    for _ in range(2):
        buffer.fill(0)
        graph.launch()
        assert buffer.read() == b"old"


def test_another_stream_forks_and_joins(device):
    main, side, left, right = device.current_stream, hr.Stream(), hr.Buffer(1), hr.Buffer(1)
    with hr.capture() as graph:
        side.wait_stream(main)
        right.fill(2, side)
        left.fill(1)
        main.wait_event(side.record_event())
        left.copy_from(right)
    graph.launch()
    assert (left.read(), graph.streams, side.is_capturing) == (b"\2", 2, False)


def test_a_fork_that_is_not_joined_fails_the_capture(cpu):
    side, buffer = hr.Stream(), hr.Buffer(1)
    with pytest.raises(RuntimeError, match="wait"), hr.capture(hr.Stream()) as graph:  # noqa: PT012
        side.wait_stream(cpu.current_stream)
        buffer.fill(0, side)
    assert (graph.node_count, side.is_capturing) == (0, False)
    assert cpu.current_stream is cpu.default_stream


def test_a_graph_owns_its_temporaries(device):
    result = hr.Buffer(4)
    with hr.capture() as graph:
        scratch = hr.Buffer(4)
        scratch.fill(1)
        result.copy_from(scratch)
        del scratch
    later = hr.Array.from_host(b"mine")
    graph.launch()
    assert (later.read(), result.read()) == (b"mine", b"\1" * 4)
    assert graph.schedule().planned_bytes == 512


def test_an_exception_undoes_the_capture_which_can_be_entered_again(cpu):
    recording = hr.capture()
    with pytest.raises(KeyError), recording as failed:  # noqa: PT012
        hr.Buffer(1).fill(0)
        raise KeyError
    assert (failed.node_count, cpu.memory_stats().live_buffers) == (0, 0)
    buffer = hr.Array.from_host(b"-")
    with recording as graph:
        buffer.fill(ord("+"))
        del failed
    graph.launch()
    assert buffer.read() == b"+"


def test_refused_calls_leave_the_capture_open(cpu):
    buffer = hr.Buffer(1)
    with hr.capture() as graph:
        buffer.fill(7)
        for call in (
            cpu.current_stream.synchronize,
            buffer.read,
            hr.capture().__enter__,
            graph.launch,
        ):
            with pytest.raises(RuntimeError, match="captur"):
                call()
    graph.launch()
    assert (buffer.read(), graph.node_count) == (b"\7", 1)


def test_captures_of_two_streams_nest(cpu):
    buffer = hr.Buffer(2)
    with hr.capture(hr.Stream()) as outer:
        with hr.capture(hr.Stream()) as inner:
            buffer[:1].fill(1)
        inner.launch()
        buffer[1:].fill(2)
    outer.launch()
    assert buffer.read() == b"\1\2"


def test_buffers_and_numbers_are_rebound_without_another_capture(device, scale):
    x, y, z = floats(1), floats(0), floats(0)
    with hr.capture() as graph:
        scale.launch(1, y, x, 2)
        scale.launch(1, z, y, 3)
    graph.launch()
    assert z.tolist() == [6]
    with pytest.raises(ValueError, match="'a'"):
        graph.expose_number("a")
    source, factor = graph.expose_buffer(x, "x"), graph.expose_number("a", node=2)
    graph.launch()
    captures = graph.stats().captures
    graph.bind(source, floats(10))
    graph.set(factor, 5)
    graph.launch()
    assert (z.tolist(), graph.stats().captures) == ([100], captures)


def test_a_graph_outlives_a_pause_of_its_pool(sim):
    with hr.Pool() as pool:
        source, target = hr.Array.from_host(b"kept"), hr.Buffer(4)
    with hr.capture() as graph:
        target.copy_from(source)
    graph.launch()
    target.fill(0)
    pool.pause()
    with pytest.raises(RuntimeError, match="paused"):
        graph.launch()
    pool.resume()
    graph.launch()
    assert target.read() == b"kept"


def test_what_is_no_stream():
    with pytest.raises(TypeError, match="Stream"):
        hr.capture("cpu")
