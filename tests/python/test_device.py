"""Devices, settings and plug-ins."""

import pickle

import pytest

import headrace as hr

pytestmark = pytest.mark.usefixtures("cpu")


@pytest.mark.parametrize("arguments", [(), (None,), ("cpu",), ("CPU",), ("cpu:0",), ("Cpu", 0)])
def test_every_spelling_gives_the_same_object(cpu, arguments):
    assert hr.Device(*arguments) is cpu


def test_it_describes_itself(cpu):
    assert (cpu.type, cpu.index, cpu.name, str(cpu)) == ("cpu", 0, "cpu", "cpu")
    assert repr(cpu) == "Device('cpu')"
    assert cpu in hr.devices()
    assert hr.device_count("cpu") == 1
    assert "cpu" not in hr.absent_backends()
    assert pickle.loads(pickle.dumps(cpu)) is hr.Device(cpu)


def test_properties(cpu):
    facts = cpu.properties
    assert facts.compute_units >= 1
    assert facts.highest_priority <= 0 <= facts.lowest_priority
    assert {"host_access", "host_kernels"} <= set(facts.capabilities)
    available, total = cpu.memory_info()
    assert 0 < available <= total


@pytest.mark.parametrize("arguments", [("npu",), ("cpu:7",), ("cpu", -1), ("",), ("cpu:x",)])
def test_a_bad_name_changes_nothing(cpu, arguments):
    with pytest.raises(ValueError, match=arguments[0][:3] or "device"):
        hr.set_device(*arguments)
    assert hr.get_current_device() is cpu


def test_an_unknown_type_lists_those_present():
    with pytest.raises(ValueError, match=r"xpu.*cpu.*(plug|PLUG)"):
        hr.set_device("xpu")


def test_a_name_is_not_cut_at_a_nul():
    with pytest.raises(ValueError, match="null"):
        hr.Device("cpu\0:1")


@pytest.mark.parametrize("arguments", [(0,), (b"cpu",), (None, 0), ("cpu", "0")])
def test_other_objects_are_no_devices(arguments):
    with pytest.raises(TypeError):
        hr.Device(*arguments)


def test_release_is_refused_while_a_buffer_is_held(cpu):
    buffer = hr.Buffer(16)
    with pytest.raises(RuntimeError, match="buffer"):
        cpu.release()
    buffer.fill(1)
    assert buffer.read() == b"\1" * 16


def test_a_released_device_starts_again(cpu, kernels):
    stream, scale = hr.Stream(), kernels["scale"]
    hr.Buffer(1 << 20, stream=stream).fill(0, stream)
    cpu.release()
    assert not cpu.is_started
    assert cpu.memory_stats().current.reserved == 0
    with stream:
        y = hr.Array(1)
        scale.launch(1, y, hr.Array.from_host([2], dtype="float32"), 3)
        assert y.tolist() == [6]
    assert cpu.is_started


def test_synchronize_covers_every_stream(cpu, hold):
    gate = hold(hr.Stream())
    with pytest.raises(TimeoutError):
        cpu.synchronize(timeout=0)
    gate.open()
    cpu.synchronize()


def test_an_unknown_option_is_named(cpu):
    with pytest.raises((ValueError, hr.UnsupportedError), match="colour"):
        cpu.configure("colour", 3)


def test_launch_blocking_is_a_setting_like_any_other(kernels):
    before = hr.settings()
    hr.set_setting("launch_blocking", True)
    try:
        changed = {name for name, value in hr.settings().items() if value != before[name]}
        assert changed == {"launch_blocking"}
        with pytest.raises(hr.ExecutionError, match="told to give up"):
            kernels["give_up"].launch(1, 0)
    finally:
        hr.set_setting("launch_blocking", None)
    assert hr.settings() == before


def test_bad_settings_are_named():
    with pytest.raises(ValueError, match="no_such"):
        hr.get_setting("no_such")
    with pytest.raises(ValueError, match="maybe"):
        hr.set_setting("launch_blocking", "maybe")
    with pytest.raises(TypeError, match="list"):
        hr.set_setting("launch_blocking", [])


def test_a_bad_variable_fails_the_first_use_and_not_the_import(run_python):
    script = "import headrace as hr; print('imported'); hr.get_current_device()"
    result = run_python(script, HEADRACE_LAUNCH_BLOCKING="maybe")
    assert result.stdout == "imported\n"
    assert all(part in result.stderr for part in ("ValueError", "_LAUNCH_BLOCKING", "maybe"))


def test_parse_size():
    assert [hr.parse_size(size) for size in (7, "512MiB", "3.5GB")] == [7, 1 << 29, 7 << 29]
    with pytest.raises(ValueError, match="12 parsecs"):
        hr.parse_size("12 parsecs")


def test_a_library_that_is_no_plugin_is_refused(build_library):
    before = hr.devices()
    with pytest.raises((ValueError, OSError), match=r"library\.so"):
        hr.load_plugin(build_library("int unrelated;"))
    assert hr.devices() == before
