"""What headrace.runtime, hal and device have in common: names, scopes, streams and the guide."""

import inspect
import re
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import headrace as hr
from conftest import ROOT
from headrace import device as paddle
from headrace import hal, runtime

GUIDE = (ROOT / "docs/porting.md").read_text()

PEAKS = """memory_allocated memory_reserved max_memory_allocated max_memory_reserved empty_cache
    reset_max_memory_allocated reset_max_memory_reserved Stream Event current_stream default_stream
    synchronize"""
MINDSPORE = f"""{PEAKS} memory_stats memory_summary reset_peak_memory_stats StreamCtx set_cur_stream
    communication_stream"""
ONE_TYPE = f"""{PEAKS} device_count stream_guard get_device_properties get_device_name
    get_device_capability"""
NAMES = {
    runtime: f"""{MINDSPORE} dispatch_threads_num launch_blocking set_cpu_affinity set_memory
        set_kernel_launch_capture set_kernel_launch_group MemPool PluggableAllocator use_mem_pool
        memory_replay get_device_limit set_device_limit get_stream_limit set_stream_limit
        reset_stream_limit StreamLimitCtx""",
    hal: f"""{MINDSPORE} is_available is_initialized device_count get_device_name get_arch_list
        get_device_capability get_device_properties contiguous_tensors_handle""",
    hal.contiguous_tensors_handle: "ContiguousTensorsHandle combine_tensor_list_contiguous",
    paddle: f"""{ONE_TYPE} Place CPUPlace CUDAPlace XPUPlace IPUPlace CustomPlace set_device
        get_device device_guard get_all_device_type get_available_device get_all_custom_device_type
        get_available_custom_device is_compiled_with_cuda is_compiled_with_rocm is_compiled_with_xpu
        is_compiled_with_ipu is_compiled_with_distribute is_compiled_with_cinn get_cudnn_version
        is_compiled_with_custom_device set_stream cuda xpu current_device get_default_device
        set_default_device is_available device stream StreamContext get_stream_from_external
        is_current_stream_capturing reset_peak_memory_stats""",
    paddle.cuda: f"{ONE_TYPE} memory_summary",
    paddle.xpu: f"{ONE_TYPE} memory_total memory_used",
}


@pytest.mark.parametrize("module", NAMES, ids=lambda module: module.__name__)
def test_every_name_is_exported_typed_and_documented(module):
    assert sorted(module.__all__) == sorted(NAMES[module].split())
    for name in module.__all__:
        value = getattr(module, name)
        assert value.__doc__, name
        assert re.search(rf"\b{name}\b", GUIDE), f"docs/porting.md does not have {name}"
        members = vars(value) if inspect.isclass(value) else {name: value}
        for member_name, member in members.items():
            function = getattr(member, "fget", getattr(member, "__func__", member))
            if inspect.isfunction(function):
                assert function.__doc__ or member_name.startswith("_"), (name, member_name)
                wanted = {*inspect.signature(function).parameters, "return"} - {"self", "cls"}
                assert set(function.__annotations__) == wanted, (name, member_name)


def test_the_modules_come_on_first_use_and_start_nothing(run_python):
    result = run_python("""
        import headrace as hr
        assert hr.device.cuda.Stream and hr.hal.Stream is hr.runtime.Stream
        assert not hasattr(hr, "tensor")
        print(any(device.is_started for device in hr.devices()))
    """)
    assert (result.stdout, result.stderr) == ("False\n", "")


def test_set_device_takes_mindspores_keywords(cpu):
    hr.set_device(device_target="SIM", device_id=1)
    current = hr.get_current_device()
    assert (current.device_target, current.device_id) == ("sim", 1)
    with pytest.raises(TypeError, match="both"):
        hr.set_device("cpu", device_target="CPU")
    hr.set_device("CPU", device_id=0)
    assert hr.get_current_device().device_target == "CPU"


# ---- Streams and events ----

KINDS = [hr, runtime, paddle]


@pytest.mark.parametrize("events", KINDS)
@pytest.mark.parametrize("streams", KINDS)
def test_streams_and_events_mix(cpu, hold, streams, events):
    first, second, event = streams.Stream(), events.Stream(), events.Event()
    gate = hold(first)
    assert first.record_event(event) is event
    second.wait_event(event)
    third = streams.Stream()
    third.wait_stream(second)
    buffer = hr.Buffer(2, stream=third)
    buffer.fill(7, third)
    assert not any(each.query() for each in (event, second, third))
    gate.open()
    assert buffer.read(third) == b"\7\7"
    assert event.query()


@pytest.mark.parametrize("kind", KINDS)
def test_each_module_sees_the_same_current_stream(device, kind):
    stream = kind.Stream()
    with stream:
        seen = [device.current_stream, runtime.current_stream(), paddle.current_stream()]
    assert [type(each) for each in seen] == [each.Stream for each in KINDS]
    assert len({stream, *seen}) == 1
    assert all(stream != other for other in (kind.Stream(), device.default_stream, None, stream.id))


@pytest.mark.parametrize("kind", KINDS)
def test_any_stream_can_be_captured(cpu, kind):
    buffer, stream = hr.Buffer(1), kind.Stream()
    with hr.capture(stream) as graph:
        buffer.fill(9)
    graph.launch(stream)
    assert buffer.read(stream) == b"\t"


@pytest.mark.parametrize("kind", [runtime, paddle])
def test_an_event_that_was_never_recorded_is_done_and_says_so(cpu, kind):
    event = kind.Event()
    event.synchronize()
    assert event.query()
    assert not event.is_recorded


@pytest.mark.parametrize("kind", [runtime, paddle])
def test_elapsed_time_names_each_of_three_causes(cpu, hold, kind):
    stream = kind.Stream()
    start, end = kind.Event(enable_timing=True), kind.Event(enable_timing=True, blocking=True)
    untimed = stream.record_event()
    start.record(stream)
    stream.synchronize()
    assert type(untimed) is kind.Event
    with pytest.raises(RuntimeError, match="timing"):
        start.elapsed_time(untimed)
    with pytest.raises(RuntimeError, match="recorded"):
        start.elapsed_time(end)
    gate = hold(stream)
    end.record(stream)
    with pytest.raises(RuntimeError, match="finished"):
        start.elapsed_time(end)
    with pytest.raises(TypeError):
        start.elapsed_time(stream)
    gate.open()
    end.synchronize()
    assert start.elapsed_time(end_event=end) > 0


# ---- Scopes ----


def limit_block(stream):
    return runtime.StreamLimitCtx(stream, 2, 3)


@pytest.fixture(
    params=[
        runtime.StreamCtx,
        limit_block,
        paddle.stream_guard,
        paddle.device_guard,
        runtime.use_mem_pool,
    ]
)
def scopes(request, sim):
    """Two blocks of a kind, what each makes current, and a function that gives the current one."""
    if request.param is paddle.device_guard:
        things, current = [hr.Device("cpu"), hr.Device("sim:1")], hr.get_current_device
    elif request.param is runtime.use_mem_pool:
        things, current = [hr.Pool(), hr.Pool()], lambda: sim.current_pool
    else:
        things, current = [hr.Stream(), hr.Stream("sim:1")], runtime.current_stream
    return *map(request.param, things), *things, current


def test_blocks_nest_can_be_entered_again_and_restore_on_any_exit(scopes):
    outer, inner, a, b, current = scopes
    default = current()
    for _ in range(2):
        with outer as entered:
            assert (entered, current()) == (None, a)
            with inner:
                with outer:
                    assert current() == a
                assert current() == b
            with pytest.raises(KeyError), inner:
                raise KeyError
            assert current() == a
        assert current() == default


def test_one_block_serves_several_threads_and_touches_no_other(scopes):
    block, _, thing, _, current = scopes
    default, meeting = current(), threading.Barrier(3, timeout=30)

    def visit():
        with block:
            meeting.wait()
            meeting.wait()
            inside = current()
        return inside, current()

    with ThreadPoolExecutor(2) as threads:
        visits = [threads.submit(visit) for _ in range(2)]
        meeting.wait()
        outside = current()
        with pytest.raises(RuntimeError, match="not entered on this thread"):
            block.__exit__(None, None, None)
        meeting.wait()
    assert outside == default
    assert [each.result() for each in visits] == [(thing, default)] * 2


def test_a_block_is_a_decorator_too(scopes):
    block, _, thing, _, current = scopes
    assert block(current)() == thing != current()


@pytest.mark.parametrize("block", [runtime.StreamCtx, paddle.stream_guard])
def test_a_block_for_no_stream_does_nothing(cpu, block):
    with hr.Stream() as stream, block(None):
        assert cpu.current_stream is stream
    with pytest.raises(TypeError, match="Stream"):
        block("stream")
