"""Streams and events."""

import math
import threading

import pytest

import headrace as hr

pytestmark = pytest.mark.usefixtures("cpu")


def test_a_stream_describes_itself(cpu):
    stream = hr.Stream("cpu", priority=-1000)
    assert stream.device is cpu
    assert stream.priority == cpu.properties.highest_priority
    assert stream.id != cpu.default_stream.id == 0
    assert repr(stream) == f"<Stream {stream.id} on cpu, priority {stream.priority}>"


def test_host_functions_run_in_order_off_the_calling_thread(hold):
    stream, seen = hr.Stream(), []
    gate = hold(stream)
    for number in range(100):
        stream.launch_host(lambda number=number: seen.append((number, threading.get_ident())))
    assert seen == []
    assert not stream.query()
    gate.open()
    stream.synchronize()
    assert stream.query()
    assert [number for number, _ in seen] == list(range(100))
    assert threading.get_ident() not in {thread for _, thread in seen}


def test_a_blocked_stream_holds_up_no_other(hold):
    hold(hr.Stream()).wait_until_reached()
    with hr.Stream():
        assert hr.Array.from_host(b"free").read() == b"free"


@pytest.mark.parametrize(
    "follow",
    [hr.Stream.wait_stream, lambda waiter, stream: waiter.wait_event(stream.record_event())],
    ids=["stream", "event"],
)
def test_a_wait_orders_two_streams(hold, follow):
    first, second, order = hr.Stream(), hr.Stream(), []
    gate = hold(first)
    first.launch_host(lambda: order.append("first"))
    follow(second, first)
    second.launch_host(lambda: order.append("second"))
    with pytest.raises(TimeoutError):
        second.synchronize(timeout=0.05)
    gate.open()
    second.synchronize(timeout=math.inf)
    assert order == ["first", "second"]


def test_a_dropped_stream_finishes_its_work(cpu, hold):
    stream, done = hr.Stream(), threading.Event()
    gate = hold(stream)
    stream.launch_host(done.set)
    del stream
    gate.open()
    cpu.synchronize()
    assert done.is_set()


def test_a_call_that_waits_for_room_in_the_queue_lets_python_run(run_python):
    """The queue drains only through Python functions, so a launch that kept the GIL would hang."""
    result = run_python(
        """
        import headrace as hr
        stream, ran = hr.Stream("sim"), []
        for number in range(200):
            stream.launch_host(lambda number=number: ran.append(number))
        stream.synchronize()
        print(ran == list(range(200)))
        """,
        HEADRACE_SIM="queue_depth=2",
    )
    assert (result.stdout, result.stderr) == ("True\n", "")


@pytest.mark.parametrize("timeout", [-1, math.nan])
def test_a_bad_timeout(timeout):
    with pytest.raises(ValueError, match="timeout"):
        hr.Stream().synchronize(timeout)


@pytest.mark.parametrize(
    "method", ["wait_event", "wait_stream", "record_event", "launch_host", "synchronize"]
)
def test_an_argument_of_the_wrong_type(method):
    with pytest.raises(TypeError, match="str"):
        getattr(hr.Stream(), method)("other")


def test_the_cpu_has_no_native_streams():
    with pytest.raises(hr.UnsupportedError, match="cpu"):
        _ = hr.Stream().native_handle
    with pytest.raises(hr.UnsupportedError, match="cpu"):
        hr.Stream.wrap(1)


def test_subclasses_mix_with_the_native_types(cpu):
    class Urgent(hr.Stream):
        def __new__(cls):
            return super().__new__(cls, priority=-1)

    class Timed(hr.Event):
        def __new__(cls):
            return super().__new__(cls, timing=True)

    with Urgent() as stream:
        assert cpu.current_stream is stream
    event = Timed()
    assert stream.record_event(event) is event


def test_an_event_that_was_never_recorded_is_done_and_says_so(cpu):
    event = hr.Event()
    assert event.query()
    event.synchronize(timeout=0)
    assert (event.is_recorded, event.device, repr(event)) == (
        False,
        None,
        "<Event, never recorded>",
    )
    event.record()
    assert (event.is_recorded, event.device, repr(event)) == (True, cpu, "<Event recorded on cpu>")


@pytest.mark.parametrize("blocking", [False, True])
def test_an_event_follows_its_stream(hold, blocking):
    stream, event = hr.Stream(), hr.Event(blocking=blocking)
    gate = hold(stream)
    event.record(stream)
    assert not event.query()
    with pytest.raises(TimeoutError):
        event.synchronize(timeout=0.01)
    gate.open()
    event.synchronize()
    assert event.query()


def test_elapsed_time_names_each_of_three_causes(hold):
    stream = hr.Stream()
    start, untimed = stream.record_event(hr.Event(timing=True)), stream.record_event()
    stream.synchronize()
    gate = hold(stream)
    unfinished = stream.record_event(hr.Event(timing=True))
    messages = set()
    for end in untimed, hr.Event(timing=True), unfinished:
        with pytest.raises((ValueError, RuntimeError)) as caught:
            start.elapsed_time(end)
        messages.add(str(caught.value))
    assert len(messages) == 3
    gate.open()
    unfinished.synchronize()
    assert start.elapsed_time(unfinished) > 0
