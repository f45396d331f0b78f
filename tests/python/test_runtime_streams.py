"""The streams, events and compute limits of headrace.runtime."""

import ctypes
from concurrent.futures import ThreadPoolExecutor

import pytest

import headrace as hr
from headrace import runtime


def test_a_stream_describes_itself(device):
    stream, urgent = runtime.Stream(), runtime.Stream(-(10**30))
    assert (stream.priority, urgent.priority) == (0, device.properties.highest_priority)
    assert (stream.device_name, stream.device_id) == (device.device_target, device.index)
    assert 0 == runtime.default_stream().id < stream.id == stream.stream_id() < urgent.id
    assert repr(stream) == (
        f"Stream(device_name={device.device_target}, device_id:0, stream id:{stream.id})"
    )


def test_device_stream_is_the_drivers_handle_or_else_ours(device):
    stream = runtime.Stream()
    if "share_streams" in device.properties.capabilities:
        assert stream.device_stream() == stream.native_handle
    else:
        id_of = ctypes.CDLL(hr.get_library()).hr_stream_id
        assert id_of(ctypes.c_void_p(stream.device_stream())) == stream.id


def test_a_stream_is_found_by_its_id_while_anything_holds_it(cpu):
    native = hr.Stream()
    number = native.id
    by_id = runtime.Stream(stream_id=number)
    assert by_id == runtime.Stream(stream=native) == native
    assert hr.Stream.find(number) is native
    assert runtime.Stream(stream_id=0) == runtime.default_stream()
    del native
    assert runtime.Stream(stream_id=number) == by_id
    del by_id
    for unknown in number, -1, 2**64:
        with pytest.raises(ValueError, match=f"no stream {unknown}"):
            runtime.Stream(stream_id=unknown)


@pytest.mark.parametrize(
    "call",
    [
        "Stream('1')",
        "Stream(True)",
        "Stream(stream_id='0')",
        "Stream(stream=0)",
        "Stream(colour=1)",
        "Stream(stream=Stream(), stream_id=0)",
        "Stream().record_event(1)",
        "Stream().wait_event(None)",
        "Stream().wait_stream(Event())",
        "Event(1)",
        "Event(blocking='no')",
        "Event().record(1)",
        "Event().wait(1)",
        "set_cur_stream(1)",
        "get_device_limit('0')",
        "set_device_limit(0, 1.0)",
        "set_device_limit(0, 1, None)",
        "get_stream_limit(None)",
        "set_stream_limit(0, 1, 1)",
        "set_stream_limit(Stream(), '1')",
        "reset_stream_limit(0)",
        "StreamLimitCtx(None)",
        "StreamLimitCtx(Stream(), vector_num='1')",
    ],
)
def test_an_argument_of_the_wrong_type(cpu, call):
    with pytest.raises(TypeError):
        eval(call, dict(vars(runtime)))


def test_the_current_stream_is_each_threads_own(cpu):
    a, b = runtime.Stream(), runtime.Stream()
    runtime.set_cur_stream(a)
    runtime.set_cur_stream(None)
    with ThreadPoolExecutor(1) as other:
        assert other.submit(runtime.current_stream).result() == runtime.default_stream()
    block = runtime.StreamCtx(b)
    with block:
        assert (block.stream, block.prev_stream) == (b, a)
    assert runtime.current_stream() == a


def test_each_device_has_one_communication_stream(cpu):
    ours = runtime.communication_stream()
    with ThreadPoolExecutor(1) as other:
        assert other.submit(runtime.communication_stream).result() == ours
    with hr.Device("sim") as sim:
        assert runtime.communication_stream().device is sim
    assert runtime.communication_stream() == ours != runtime.default_stream()


def test_an_event_holds_back_the_streams_that_wait_for_it(cpu, hold):
    source, named, current = runtime.Stream(), runtime.Stream(), runtime.Stream()
    event = runtime.Event(blocking=True)
    event.wait(named)
    assert repr(event).startswith("Event(enable_timing=0, blocking:1, is_created:0, event:0x")
    gate = hold(source)
    with runtime.StreamCtx(source):
        event.record()
    event.wait(named)
    with runtime.StreamCtx(current):
        event.wait()
    assert "is_created:1" in repr(event)
    assert [each.query() for each in (named, current, cpu.default_stream)] == [False, False, True]
    gate.open()
    runtime.synchronize()
    assert [each.query() for each in (source, named, current)] == [True] * 3


def test_synchronize_raises_the_failure_of_any_stream(device):
    stream = runtime.Stream()
    stream.launch_host(lambda: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        runtime.synchronize()


# ---- Limits ----


def limit(cube, vector):
    return {"cube_core_num": cube, "vector_core_num": vector}


@pytest.fixture
def limited(sim):
    """The simulator, of 16 units."""
    yield sim
    sim.reset_compute_limit()


def test_limits_start_at_the_whole_device(device):
    units = device.properties.compute_units
    runtime.set_device_limit(0)
    assert runtime.get_device_limit(0) == runtime.get_device_limit(-1) == limit(units, units)
    assert runtime.get_stream_limit(runtime.Stream()) == limit(units, units)


def test_a_stream_follows_its_device_where_it_has_no_limit_of_its_own(limited):
    stream = runtime.Stream()
    runtime.set_device_limit(0, 4, 8)
    runtime.set_device_limit(0, 0, 6)
    assert runtime.get_device_limit(0) == runtime.get_stream_limit(stream) == limit(4, 6)
    assert runtime.get_device_limit(1) == limit(16, 16)
    runtime.set_stream_limit(stream, cube_num=2)
    runtime.set_device_limit(0, 12, 16)
    assert runtime.get_stream_limit(stream) == limit(2, 16)
    runtime.reset_stream_limit(stream)
    assert runtime.get_stream_limit(stream) == limit(12, 16)


def test_a_limit_that_the_device_cannot_give_changes_nothing(limited):
    stream = runtime.Stream()
    with pytest.raises(ValueError, match="17"):
        runtime.set_device_limit(0, 2, 17)
    with pytest.raises(ValueError, match="17"):
        runtime.set_stream_limit(stream, 17, 2)
    with pytest.raises(ValueError, match="17"), runtime.StreamLimitCtx(stream, 17):
        pass
    with pytest.raises(ValueError, match="sim:9"):
        runtime.get_device_limit(9)
    assert runtime.get_stream_limit(stream) == limit(16, 16)
    assert runtime.current_stream() != stream


def test_a_block_gives_back_the_streams_own_limit_and_no_more(limited):
    stream = runtime.Stream()
    runtime.set_stream_limit(stream, cube_num=5)
    block = runtime.StreamLimitCtx(stream, 2, 3)
    assert (block.prev_cube_num, block.prev_vector_num) == (-1, -1)
    with block, runtime.StreamLimitCtx(stream, vector_num=1):
        assert runtime.get_stream_limit(stream) == limit(2, 1)
    with pytest.raises(KeyError), block:
        raise KeyError
    assert (block.stream, block.cube_num, block.vector_num) == (stream, 2, 3)
    assert (block.prev_cube_num, block.prev_vector_num) == (5, 16)
    runtime.set_device_limit(0, 9, 9)
    assert runtime.get_stream_limit(stream) == limit(5, 9)


def test_threads_may_leave_blocks_on_one_stream_in_any_order(limited):
    stream = runtime.Stream()
    later = runtime.StreamLimitCtx(stream, 4, 4)
    with ThreadPoolExecutor(1) as other:
        with runtime.StreamLimitCtx(stream, 2, 2):
            other.submit(later.__enter__).result()
        assert runtime.get_stream_limit(stream) == limit(4, 4)
        other.submit(later.__exit__).result()
    assert runtime.get_stream_limit(stream) == limit(16, 16)


# Its items wait until `expected` have run at once, and then linger to let any further ones in.
CROWD = """
#include <headrace/kernel.h>
#include <unistd.h>

HR_KERNEL(crowd, HR_INOUT(int, counts), HR_I32(expected)) {
    HR_FOR(i) {
        int now = __atomic_add_fetch(&counts[0], 1, __ATOMIC_SEQ_CST);
        __atomic_store_n(&counts[now], 1, __ATOMIC_SEQ_CST);
        for (int n = 0; n < 30000 && !__atomic_load_n(&counts[expected], __ATOMIC_SEQ_CST); n++)
            usleep(1000);
        usleep(1000);
        __atomic_sub_fetch(&counts[0], 1, __ATOMIC_SEQ_CST);
    }
}
"""


def test_a_kernel_never_has_more_workers_than_its_limit(in_new_process):
    script = f"""
        module = hr.Module({CROWD!r})
        kernels = [module.kernel("crowd", grain=1, matrix=matrix) for matrix in (True, False)]

        def check(*limits):
            for kernel, expected in zip(kernels, limits):
                counts = hr.Array.from_host([0] * 6, dtype="int32")
                kernel.launch(16, counts, expected)
                assert sum(counts.tolist()) == expected, (counts.tolist(), limits)

        check(4, 4)
        runtime.set_device_limit(0, 2, 3)
        check(2, 3)
        with runtime.StreamLimitCtx(runtime.Stream(), vector_num=1):
            check(2, 1)
        check(2, 3)
    """
    in_new_process(script, HEADRACE_CPU_THREADS="4")


def test_a_limited_block_works_on_each_device(device, scale):
    stream, model = runtime.Stream(), hr.Stream()
    model.set_compute_limit(1, 1)  # a GPU grants a whole group
    before, granted = runtime.get_stream_limit(stream), model.compute_limit
    with runtime.StreamLimitCtx(stream, 1, 1):
        assert runtime.get_stream_limit(stream) == limit(granted.matrix, granted.vector)
        x = hr.Array.from_host([1, 2], dtype="float32")
        scale.launch(2, x, x, 3)
    assert (x.tolist(stream), runtime.get_stream_limit(stream)) == ([3, 6], before)
