"""headrace.hal."""

import warnings

import pytest

import headrace as hr
from headrace import hal, runtime
from headrace.hal import _memory
from headrace.hal.contiguous_tensors_handle import combine_tensor_list_contiguous as combine

# ---- Devices ----


def test_the_queries_describe_each_device_and_start_none(device):
    device.release()
    target, facts = device.device_target, device.properties
    assert hal.device_count() == hal.device_count(target) == hr.device_count(device.type)
    assert hal.get_device_name(0) == ("CPU" if device.type == "cpu" else facts.name)
    described = hal.get_device_properties(0, target)
    assert (described.name, described.total_memory) == (facts.name, facts.total_memory)
    assert (described.multi_processor_count, described.free_memory) == (facts.compute_units, 0)
    assert hal.is_available(target)
    assert not device.is_started
    hr.Buffer(1)
    assert hal.is_initialized(target)
    assert 0 < hal.get_device_properties(0).free_memory <= facts.total_memory


def test_what_a_device_lacks_is_none_with_a_warning(cpu):
    with pytest.warns(UserWarning, match="cpu has no compute capability"):
        assert hal.get_device_capability(0) is None
    with pytest.warns(UserWarning, match="CPU has no list"):
        assert hal.get_arch_list() is None
    facts = hr.Device("opencl").properties
    assert hal.get_device_capability(0, "OpenCL") == (facts.major, facts.minor)


def test_a_plugin_named_npu_can_be_ascend(in_new_process, build_plugin):
    in_new_process(f"""
        from headrace import hal
        assert not hal.is_available("Ascend") and not hal.is_initialized("Ascend")
        with raises(ValueError, "CANN"):
            hal.device_count("Ascend")
        hr.load_plugin("{build_plugin("npu")}")
        assert hal.is_available("Ascend") and not hal.is_initialized("Ascend")
        hr.set_device("Ascend", 1)
        assert (hal.device_count(), hal.Stream().device_name) == (2, "Ascend")
        hr.Buffer(1)
        assert hal.is_initialized("Ascend") and not hal.is_initialized("CPU")
    """)


@pytest.mark.parametrize(
    ("call", "error"),
    [
        ("is_available('cpu')", ValueError),
        ("is_available('cuda')", ValueError),
        ("is_available(None)", ValueError),
        ("is_initialized([])", ValueError),
        ("is_initialized('TPU')", ValueError),
        ("device_count(1)", TypeError),
        ("device_count('')", ValueError),
        ("get_arch_list('TPU')", ValueError),
        ("get_device_name('0')", TypeError),
        ("get_device_name(-1)", ValueError),
        ("get_device_capability(1)", ValueError),
        ("get_device_properties(2, 'sim')", ValueError),
        ("memory_allocated(0)", TypeError),
        ("memory_stats('TPU')", ValueError),
    ],
)
def test_a_bad_target_or_id(cpu, call, error):
    with pytest.raises(error):
        eval(call, dict(vars(hal)))


# ---- Memory ----


@pytest.mark.parametrize("name", [n for n in hal.__all__ if "memory" in n or n == "empty_cache"])
def test_a_memory_function_is_its_twin_and_warns_once(cpu, monkeypatch, name):
    monkeypatch.setattr(_memory, "_warned", set())
    kept = hr.Buffer(1)
    with warnings.catch_warnings(record=True, action="always") as warned:
        results = [getattr(module, name)() for module in (hal, hal, runtime)]
    assert results[0] == results[1] == results[2]
    assert [(each.category, each.filename) for each in warned] == [(DeprecationWarning, __file__)]
    assert str(warned[0].message).endswith(f"use headrace.runtime.{name}")
    kept.free()


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_the_target_chooses_the_device(sim, cpu):
    sim.release()
    with pytest.warns(UserWarning, match="sim:0 has not started"):
        assert hal.memory_stats("sim") == {}
    hal.reset_peak_memory_stats("sim")
    kept = hr.Buffer(1, sim)
    hr.Buffer(8 << 20, sim)
    assert (hal.memory_allocated("sim"), hal.memory_allocated()) == (kept.allocated_nbytes, 0)
    assert hal.max_memory_allocated("sim") > 8 << 20
    hal.reset_max_memory_allocated("sim")
    assert hal.memory_stats("sim")["max_allocated_memory"] == 512
    with sim:
        hal.empty_cache()
    assert hal.max_memory_reserved("sim") > hal.memory_reserved("sim")
    hal.reset_max_memory_reserved("sim")
    assert hal.max_memory_reserved("sim") == hal.memory_reserved("sim")


# ---- Contiguous tensors ----


def arrays():
    values = [1, 2, 3], [[4, 5], [6, 7]], [8]
    return [hr.Array.from_host(each, dtype="float32", layout="ND") for each in values]


@pytest.mark.parametrize("aligned", [True, False])
def test_the_arrays_move_into_one_region(device, scale, aligned):
    hr.Buffer(1 << 16).fill(0xFF)  # so that padding is not zero by chance
    a, b, c = arrays()
    handle = combine([a, b, c]) if aligned else combine((a, b, c), False)
    slots = [12, 16, 4] if device.type == "cpu" else [512] * 3 if aligned else [12, 16, 484]
    assert (handle.before_padding_sizes, handle.after_padding_sizes) == ([12, 16, 4], slots)
    assert (handle.total_padding_size, handle.handle_shape) == (sum(slots), sum(slots) / 4)
    assert (handle.tensor_list, handle.enable_mem_align) == ((a, b, c), aligned)
    assert (b.address - a.address, c.address - b.address) == tuple(slots[:2])
    assert (b.tolist(), b.layout, device.memory_stats().live_buffers) == ([[4, 5], [6, 7]], "ND", 1)

    whole = handle[:]
    assert sorted(whole.tolist()) == [0] * (whole.size - 8) + [*range(1, 9)]
    scale.launch(whole.size, whole, whole, 10)
    del handle, whole
    assert (a.tolist(), c.tolist()) == ([10, 20, 30], [80])


def test_views_count_elements_or_tensors(sim):
    handle = combine(arrays())
    assert (handle[128].tolist(), handle[2:4].tolist(), handle[383:].size) == ([4], [3, 0], 1)
    by_index = handle.slice_by_tensor_index
    assert by_index(1).tolist() == by_index(1, 2).tolist() == [4, 5, 6, 7]
    assert (by_index().size, by_index(end=2).size, by_index(1, 3).tolist()[128]) == (384, 256, 8)
    for key in -1, 384, slice(3, 3), slice(0, 385), slice(-1, 2), slice(0, 4, 2):
        with pytest.raises(ValueError, match=r"outside|step"):
            handle[key]
    for arguments in (3,), (-1,), (2, 1), (0, 4):
        with pytest.raises(ValueError, match="outside"):
            by_index(*arguments)
    for call in lambda: handle[1.0], lambda: handle["a":], lambda: by_index(0, "1"):
        with pytest.raises(TypeError):
            call()


def test_work_on_other_streams_is_kept_and_an_earlier_view_moves_too(sim):
    sim.configure("reorder", 1)
    a, b, _ = arrays()
    earlier, side = a[1:3], hr.Stream()
    side.wait_stream(sim.default_stream)
    b.fill(0, side)
    combine([a, b])
    assert b.tolist(side) == [[0, 0], [0, 0]]
    assert earlier.tolist() == [2, 3]
    a[:2].fill(0)
    assert earlier.tolist() == [0, 3]


def test_combined_arrays_are_freed_and_combined_again_one_by_one(sim):
    a, b, c = arrays()
    values, row = b.tolist(), b[1]
    combine([a, b, c])
    a.free()
    combine([c, b])
    assert (b.tolist(), row.tolist(), row.address) == (values, values[1], b[1].address)
    del b, c, row
    assert sim.memory_stats().current.allocated == 0


def test_a_refused_list_moves_nothing(sim):
    a, b, freed = arrays()
    freed.free()
    address = a.address
    for arguments, error in [
        ([a], TypeError),
        ([[a, b"b"]], TypeError),
        ([[a, b], 1], TypeError),
        ([[a, hr.Array(1, "int32")]], TypeError),
        ([[a, b, a]], RuntimeError),
        ([[]], ValueError),
        ([[a, freed]], ValueError),
        ([[a, hr.Array(1, device="sim:1")]], ValueError),
    ]:
        with pytest.raises(error):
            combine(*arguments)
    assert a.address == address


def bound(array):
    graph = hr.Graph(dispatch="replay")
    graph.fill(tensor := graph.weight("w", array.nbytes), 0)
    graph.bind(tensor, array)
    graph.launch()
    return graph


def captured(array):
    with hr.capture(hr.Stream()) as graph:
        array[1:].fill(0)
    return graph


@pytest.mark.parametrize("share", [bound, captured, memoryview, hr.Array.__dlpack__])
@pytest.mark.parametrize("is_combined", [False, True])
def test_an_array_that_something_else_holds_is_not_moved_from_under_it(cpu, share, is_combined):
    a, b, _ = arrays()
    if is_combined:
        combine([b])
    holder, addresses = [share(b)], (a.address, b.address)
    with pytest.raises(RuntimeError, match="tensor 1 is exported or held by a graph"):
        combine([a, b])
    assert (a.address, b.address) == addresses
    holder.append(holder)  # garbage holds nothing
    del holder
    combine([a, b])
    assert b.address == a.address + a.nbytes


def test_an_array_is_combined_once_it_is_unbound(device):
    a, b, _ = arrays()
    graph = hr.Graph(dispatch="replay")
    graph.fill(tensor := graph.weight("w", b.nbytes), 0)
    graph.bind(tensor, b)
    graph.launch()
    graph.bind(tensor, None)
    handle = combine([a, b])
    b.fill(1)
    graph.bind(tensor, b)
    graph.launch()
    assert handle.slice_by_tensor_index(1).tolist() == [0] * 4
