"""headrace.device, which is Paddle's interface."""

import ctypes
import pickle
import platform
from concurrent.futures import ThreadPoolExecutor

import pytest

import headrace as hr
from conftest import MIB, with_the_double
from headrace import device as paddle

HAS_GPU = hr.device_count("gpu") > 0


def places():
    return {
        ("cpu", 0): paddle.CPUPlace(),
        ("gpu", 0): paddle.CUDAPlace(0),
        ("gpu", 1): paddle.CUDAPlace(1),
        ("xpu", 1): paddle.XPUPlace(1),
        ("ipu", 0): paddle.IPUPlace(),
        ("sim", 0): paddle.CustomPlace("sim"),
    }


def test_places_compare_by_type_and_index():
    assert places() == pickle.loads(pickle.dumps(places()))
    assert len({*places().values(), *places().values()}) == len(places())
    for key, place in places().items():
        assert (place.get_device_type(), place.get_device_id()) == key
    assert (repr(paddle.CPUPlace()), repr(paddle.CUDAPlace(1))) == ("Place(cpu)", "Place(gpu:1)")
    assert paddle.CPUPlace() != "cpu"
    with pytest.raises(ValueError, match="-1"):
        paddle.CUDAPlace(-1)
    for arguments in ("sim", "0"), (0, 0):
        with pytest.raises(TypeError):
            paddle.CustomPlace(*arguments)


@pytest.mark.parametrize("spelling", ["sim:1", "SIM:1", 1, paddle.CustomPlace("sim", 1)])
def test_every_spelling_sets_the_device_for_all_threads(sim, spelling):
    place = paddle.set_device(spelling)
    assert (type(place), place) == (paddle.CustomPlace, paddle.CustomPlace("sim", 1))
    with ThreadPoolExecutor(1) as other:
        assert other.submit(paddle.get_device).result() == "sim:1"
    assert paddle.set_device(None) == place
    assert hr.Buffer(0, place).device is hr.get_current_device()
    assert isinstance(paddle.set_device("cpu"), paddle.CPUPlace)
    assert paddle.get_device() == "cpu"


TAKE_A_DEVICE = """set_device device_guard Stream Event current_stream default_stream synchronize
    get_device_properties get_device_name get_device_capability memory_allocated memory_reserved
    max_memory_allocated max_memory_reserved reset_max_memory_allocated reset_max_memory_reserved
    device set_default_device reset_peak_memory_stats"""


@pytest.mark.parametrize(
    "bad", ["", "sim:", "sim:x", "tpu", "sim:2", 1, -1, True, 0.0, b"cpu", paddle.XPUPlace(0)]
)
def test_whatever_names_no_device_is_a_value_error(cpu, bad):
    for name in TAKE_A_DEVICE.split():
        with pytest.raises(ValueError, match=r"\w"):
            getattr(paddle, name)(bad)
    assert paddle.get_device() == "cpu"


def test_properties(device):
    facts = device.properties
    assert vars(paddle.get_device_properties()) == {
        "name": facts.name,
        "major": facts.major,
        "minor": facts.minor,
        "total_memory": facts.total_memory,
        "multi_processor_count": facts.compute_units,
    }
    assert paddle.get_device_name() == facts.name
    assert paddle.get_device_capability() == (facts.major, facts.minor)


@pytest.mark.skipif(HAS_GPU, reason="it describes a machine with no GPU")
def test_the_inventory_grows_with_the_plugins(in_new_process, build_plugin, tmp_path):
    script = f"""
        from headrace import device as paddle
        assert paddle.get_all_device_type() == paddle.get_available_device() == ["cpu"]
        assert paddle.get_all_custom_device_type() == paddle.get_available_custom_device() == []
        assert paddle.device_count() == paddle.cuda.device_count() == paddle.xpu.device_count() == 0
        assert not paddle.is_available()
        assert (paddle.device_count("cpu"), paddle.device_count("gpu")) == (1, 0)
        assert not hr.hal.is_available("opencl") and not hr.hal.is_available("GPU")
        for bad in "tpu", 0:
            with raises(ValueError):
                paddle.device_count(bad)
        with raises(ValueError, "no gpu device"):
            paddle.cuda.Stream()

        def compiled():
            names = "cuda rocm xpu ipu cinn".split()
            return [name for name in names if getattr(paddle, "is_compiled_with_" + name)()]

        assert compiled() == ["cuda"]
        assert not any(map(paddle.is_compiled_with_custom_device, ["gpu", "ipu", "npu", ""]))
        hr.load_plugin("{build_plugin("ipu")}")
        assert compiled() == ["cuda", "ipu"] and paddle.is_compiled_with_custom_device("ipu")
        assert paddle.get_all_device_type() == ["cpu", "ipu"]
        assert paddle.get_all_custom_device_type() == ["ipu"]
        assert paddle.get_available_device() == ["cpu", "ipu:0", "ipu:1"]
        assert paddle.get_available_custom_device() == ["ipu:0", "ipu:1"]
        assert paddle.device_count() == 2 and paddle.is_available()
        assert type(paddle.set_device(paddle.IPUPlace())) is paddle.IPUPlace
    """
    no_drivers = str(tmp_path)
    in_new_process(script, OCL_ICD_VENDORS=no_drivers, OPENCL_VENDOR_PATH=no_drivers)


def test_the_top_level_has_what_paddles_does():
    for name in "CPUPlace", "CUDAPlace", "CustomPlace", "get_device", "is_compiled_with_rocm":
        assert getattr(hr, name) is getattr(paddle, name)


def test_the_names_that_paddle_took_from_torch(cpu):
    with paddle.device("sim:1"):
        assert (paddle.current_device(), paddle.get_default_device().type) == (1, "sim")
    paddle.set_default_device("sim:0")
    assert paddle.get_device() == "sim:0"
    paddle.set_default_device("cpu")
    side = paddle.Stream()
    with paddle.stream(side), hr.capture(side):
        assert paddle.is_current_stream_capturing()
        with paddle.StreamContext(paddle.default_stream()):
            assert not paddle.is_current_stream_capturing()
    hr.Buffer(MIB)
    assert paddle.max_memory_allocated() >= MIB
    paddle.reset_peak_memory_stats()
    assert paddle.max_memory_allocated() == paddle.memory_allocated() < MIB


def test_an_event_has_paddles_attributes(cpu):
    timed, plain = paddle.Event(enable_timing=True), paddle.Event()
    assert (timed.enable_timing, plain.enable_timing) == (True, False)
    timed.event_base.record(paddle.current_stream().stream_base)
    assert timed.is_recorded


def test_an_nvidia_gpu_is_not_rocm_and_shares_its_streams(in_new_process):
    script = """
        import io
        from headrace import device as paddle
        assert paddle.is_compiled_with_cuda() and not paddle.is_compiled_with_rocm()
        assert not paddle.is_compiled_with_custom_device("cuda")
        theirs = paddle.cuda.Stream(1)
        ours = paddle.get_stream_from_external(theirs.cuda_stream, "gpu:1")
        assert (ours.native_handle, ours.device) == (theirs.cuda_stream, paddle.CUDAPlace(1))
        kept = hr.Buffer(1000, "gpu:1")
        with contextlib.redirect_stdout(io.StringIO()) as output:
            paddle.cuda.memory_summary(1)
        assert "Allocated memory     |   1024 B" in output.getvalue()
    """
    in_new_process(script, **with_the_double())


def test_dcu_is_a_rocm_plugin(in_new_process, build_plugin):
    script = "assert hr.device.is_compiled_with_rocm()"
    in_new_process(script, HEADRACE_PLUGIN_PATH=str(build_plugin("dcu")))


def test_a_submodule_keeps_to_its_type(in_new_process, build_plugin):
    script = """
        from headrace import device as paddle
        from headrace.device import xpu
        assert paddle.is_compiled_with_xpu() and xpu.device_count() == 2
        assert xpu.Stream().device == xpu.Event().device == paddle.XPUPlace(0)
        kept = hr.Buffer(1, paddle.XPUPlace(1))
        assert [xpu.memory_allocated(each) for each in (None, 1, "xpu:1")] == [0, 512, 512]
        assert (xpu.memory_total(1), xpu.memory_used(1)) == (8 << 30, xpu.memory_reserved(1))
        with xpu.stream_guard(xpu.Stream(1)):
            assert type(xpu.current_stream()) is xpu.Stream
            assert xpu.current_stream() != xpu.default_stream() == paddle.default_stream("xpu:1")
            kept.free()
            xpu.empty_cache()
            assert xpu.memory_reserved() == 0 < xpu.max_memory_reserved()
        with raises(ValueError, "cpu is not a device of the type xpu"):
            xpu.synchronize(paddle.CPUPlace())
        with raises(ValueError, "type xpu"):
            xpu.Stream(stream_base=hr.Stream())
    """
    in_new_process(script, HEADRACE_PLUGIN_PATH=str(build_plugin("xpu")))


def test_the_cudnn_version_comes_from_the_library(in_new_process, build_library):
    stand_in = build_library("unsigned long cudnnGetVersion(void) { return 90107; }")
    stand_in.rename(stand_in.with_name("libcudnn.so"))
    script = "assert hr.device.get_cudnn_version() == 90107"
    in_new_process(script, LD_LIBRARY_PATH=str(stand_in.parent))


def test_without_cudnn_there_is_no_version(monkeypatch):
    monkeypatch.setattr(paddle._inventory, "_CUDNN_NAMES", ("libabsent.so", "libc.so.6"))
    assert paddle.get_cudnn_version() is None


# ---- Streams and events ----


def test_a_stream_describes_itself(device):
    low, high = paddle.Stream(), paddle.Stream(device.name, 1)
    assert (low.priority, high.priority) == (0, device.properties.highest_priority)
    assert hr.Device(low.device) is device
    assert f"device={low.device}" in repr(low)
    assert type(low.stream_base) is hr.Stream
    assert paddle.Stream(stream_base=low.stream_base) == low != high
    assert ctypes.cast(low, ctypes.c_void_p).value == hr.runtime.Stream(stream=low).device_stream()


def test_the_errors_of_streams_and_events(cpu):
    for priority in 0, 3, "1":
        with pytest.raises(ValueError, match="priority"):
            paddle.Stream(priority=priority)
    for call in lambda: paddle.Stream(stream_base=1), lambda: paddle.set_stream(None):
        with pytest.raises(TypeError, match="Stream"):
            call()
    with pytest.raises(ValueError, match="cannot have timing"):
        paddle.Event(enable_timing=True, interprocess=True)


def test_set_stream_returns_the_previous_one_of_its_device(sim, cpu):
    stream = paddle.Stream(sim)
    previous = paddle.set_stream(stream)
    assert (previous, paddle.get_device()) == (paddle.default_stream("sim"), "cpu")
    assert paddle.set_stream(previous) == stream


def test_the_guard_switches_device_and_stream_and_restores_both(sim, cpu):
    chosen, other = paddle.Stream(sim), paddle.Stream(sim)
    paddle.set_stream(chosen)
    with paddle.stream_guard(other):
        assert (paddle.get_device(), paddle.current_stream()) == ("sim:0", other)
    with paddle.stream_guard():
        assert (paddle.get_device(), paddle.current_stream(sim)) == ("cpu", chosen)


def test_an_event_records_on_its_own_device_by_default(sim, cpu, hold):
    event = paddle.Event("sim")
    gate = hold(sim.default_stream)
    event.record()
    paddle.synchronize()
    assert (event.device, event.query()) == (paddle.CustomPlace("sim"), False)
    gate.open()
    paddle.synchronize("sim")
    assert event.query()
    event.record(paddle.current_stream())
    assert event.device == paddle.CPUPlace()
    assert "Place(cpu)" in repr(event)


def test_memory(device):
    def figures():
        names = "memory_allocated", "max_memory_allocated", "memory_reserved", "max_memory_reserved"
        return [getattr(paddle, name)() for name in names]

    device.reset_peaks()
    kept = hr.Buffer(1)
    small = paddle.memory_reserved()
    hr.Buffer(8 * MIB)
    large = paddle.memory_reserved()
    assert figures() == [kept.allocated_nbytes, 8 * MIB + 512, large, large]
    paddle.empty_cache()
    paddle.reset_max_memory_allocated()
    assert figures() == [512, 512, small, large]
    paddle.reset_max_memory_reserved()
    assert figures() == [512, 512, small, small]


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the double needs x86-64")
def test_the_gpu_names_on_the_cuda_double(in_new_process):
    script = """
        from headrace import device as paddle, hal
        from headrace.device import cuda
        assert cuda.device_count() == paddle.device_count() == hal.device_count("GPU") == 2
        assert cuda.get_device_capability(1) == hal.get_device_capability(1, "GPU") == (9, 0)
        assert hal.get_arch_list("GPU") == "sm_90" and not hal.is_initialized("GPU")
        assert paddle.set_device("cuda") == cuda.Event().device == paddle.CUDAPlace(1)
        stream = cuda.Stream(priority=1)
        assert stream.priority < 0 < stream.cuda_stream == stream._as_parameter_.value
        with cuda.stream_guard(stream):
            kept = hr.Buffer(1)
            assert runtime.current_stream().device_stream() == stream.cuda_stream
        cuda.synchronize()
        assert (cuda.memory_allocated(), cuda.memory_allocated(0)) == (512, 0)
        assert not hr.Device("gpu:0").is_started
    """
    in_new_process(script, FLAGS_selected_gpus="1,0", **with_the_double())


def test_a_stream_base_of_another_device_is_refused(cpu):
    with pytest.raises(ValueError, match="belongs to cpu"):
        hr.device.Stream("sim:0", stream_base=hr.Stream())
