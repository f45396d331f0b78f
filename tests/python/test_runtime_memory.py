"""The memory functions of headrace.runtime."""

import ctypes
import gzip

import pytest

import headrace as hr
from conftest import MIB
from headrace import runtime, trace

HEADER = "action,id,size,stream\n"

# ---- set_memory ----


@pytest.mark.parametrize(
    ("arguments", "error"),
    [
        ({"init_size": 2}, TypeError),
        ({"max_size": None}, TypeError),
        ({"init_size": "2", "optimize_level": 1}, TypeError),
        ({"optimize_level": "O2"}, ValueError),
        ({"huge_page_reserve_size": "0"}, ValueError),
        ({"huge_page_reserve_size": "8GB"}, ValueError),  # all of the simulator
        ({"increase_size": "0GB"}, ValueError),
        ({"init_size": "0.00GB"}, ValueError),
        *(
            ({"max_size": size}, ValueError)
            for size in ("1gb", "512MB", "1 GB", "-1GB", "01GB", ".5GB", "1.GB", "1GB\n", "0.0GB")
        ),
    ],
)
def test_a_refused_set_memory_changes_nothing(sim, arguments, error):
    with pytest.raises(error):
        runtime.set_memory(**arguments)
    assert (sim.pool.limit, sim.pool.initial_size, sim.pool.growth_step) == (None, 0, 0)


def test_without_set_memory_nothing_is_reserved_ahead(device):
    hr.Buffer(1)
    assert 0 < runtime.memory_reserved() <= 2 * MIB


def test_the_defaults_follow_the_default_device(in_new_process):
    in_new_process("""
        runtime.set_memory()
        hr.set_device("sim")
        assert runtime.memory_reserved() == 0
        kept = [hr.Buffer(3 << 29)]
        assert runtime.memory_reserved() == 2 << 30
        kept += [hr.Buffer(1 << 30)]
        assert runtime.memory_reserved() == 4 << 30
        assert (hr.Device().pool.limit, hr.Graph().memory) == (1 << 40, "dynamic")
        with raises(RuntimeError, "The 'set_memory' can not be set repeatedly."):
            runtime.set_memory("bad")
    """)


def test_inside_a_guard_it_sizes_the_default_device_too_or_neither(in_new_process):
    in_new_process("""
        kept = hr.Buffer(100 << 20)
        with hr.Device("sim:0") as guarded:
            with raises(RuntimeError, "100"):
                runtime.set_memory(max_size="0.0625GB")
            assert (guarded.pool.limit, guarded.pool.growth_step) == (None, 0)
            runtime.set_memory("0.125GB", max_size="0.25GB")
            assert hr.get_current_device() is guarded
        assert guarded.pool.limit == hr.Device("cpu").pool.limit == 256 << 20
    """)


def test_a_default_that_returns_inside_a_guard_is_sized(in_new_process):
    in_new_process("""
        hr.set_device("sim:0")
        runtime.set_memory(max_size="0.25GB")
        with hr.Device("sim:1") as guarded:
            hr.set_device(None)
        assert (hr.Device("cpu").pool.limit, guarded.pool.limit) == (256 << 20, None)
    """)


@pytest.mark.parametrize("name", ["cpu", "opencl"])
def test_sizes_are_clipped_to_the_limit(in_new_process, name):
    script = """
        runtime.set_memory(max_size="0.0625GB")
        kept = hr.Buffer(48 << 20)
        assert runtime.memory_reserved() == 64 << 20
        with raises(hr.OutOfMemoryError, "limit"):
            hr.Buffer(32 << 20)
    """
    in_new_process(script, HEADRACE_DEVICE=name)


def test_after_first_use_it_applies_or_says_why_not(in_new_process):
    in_new_process("""
        kept, graph = hr.Buffer(100 << 20), hr.Graph()
        graph.fill(graph.temp("t", 1 << 20), 0)
        with raises(RuntimeError, "100"):
            runtime.set_memory(max_size="0.0625GB", optimize_level="O1")
        graph.launch()
        assert runtime.memory_allocated() == 100 << 20
        runtime.set_memory("0.25GB", optimize_level="O1")
        assert runtime.memory_reserved() == 256 << 20
        graph.launch()
        assert runtime.memory_allocated() == 101 << 20  # the block that a planned graph keeps
        assert (hr.Graph().memory, hr.Graph(memory="dynamic").memory) == ("planned", "dynamic")
    """)


def test_huge_pages_are_left_to_others_where_they_back_the_pool(in_new_process):
    script = """
        runtime.set_memory("8GB", huge_page_reserve_size="5GB")
        kept = hr.Buffer(1)
        assert hr.Device().memory_info() == (5 << 30, 8 << 30)
        with raises(UserWarning, "ignored: huge pages do not back the pool of sim:1"):
            hr.set_device("sim:1")
    """
    in_new_process(script, HEADRACE_DEVICE="sim", HEADRACE_SIM="1:map_pages=off")


# ---- Statistics ----


def test_the_figures_follow_the_buffers(device):
    runtime.reset_peak_memory_stats()
    kept, weight, gone = hr.Buffer(8), hr.Buffer(513, persistent=True), hr.Buffer(8 * MIB)
    gone.free()
    stats = runtime.memory_stats()
    assert list(stats)[:8] == [
        *(f"total_{name}_memory" for name in ("reserved", "allocated", "idle", "eager_free")),
        *("max_reserved_memory", "max_allocated_memory"),
        *("common_mem_pool_stats", "persistent_mem_pool_stats"),
    ]
    assert stats["total_allocated_memory"] == runtime.memory_allocated() == 1536
    assert stats["max_allocated_memory"] == runtime.max_memory_allocated() == 8 * MIB + 1536
    assert (stats["total_requested_memory"], stats["live_buffers"]) == (521, 2)
    reserved = runtime.memory_reserved()
    assert reserved == stats["total_reserved_memory"] == stats["total_idle_memory"] + 1536
    assert reserved == stats["max_reserved_memory"] == runtime.max_memory_reserved()
    for buffer, pool in (kept, "common"), (weight, "persistent"):
        described = stats[f"{pool}_mem_pool_stats"]
        assert described["block_counts"] == len(described["blocks_info"])
        assert described["block_unit_size"] == device.properties.page_size
        assert described["blocks_info"][buffer.address]["block_stream_id"] == 0
        reserved -= sum(each["block_memory_size"] for each in described["blocks_info"].values())
    assert reserved == 0


def test_each_reset_restarts_its_peak_at_the_current_value(device):
    def peaks():
        return runtime.max_memory_allocated(), runtime.max_memory_reserved()

    def spike():
        hr.Buffer(8 * MIB).fill(0)
        runtime.empty_cache()
        return peaks()

    runtime.reset_peak_memory_stats()
    kept = hr.Buffer(512)
    now, high = peaks(), spike()
    assert high[1] > now[1] == runtime.memory_reserved()
    runtime.reset_max_memory_allocated()
    assert peaks() == (now[0], high[1])
    spike()
    runtime.reset_max_memory_reserved()
    assert peaks() == (high[0], now[1])
    spike()
    runtime.reset_peak_memory_stats()
    assert peaks() == now
    assert runtime.memory_allocated() == kept.nbytes


def test_eager_free_memory_is_the_addresses_that_lost_their_pages(sim):
    buffers = [hr.Buffer(8 * MIB), hr.Buffer(8 * MIB)]
    del buffers[0]
    assert runtime.memory_stats()["total_eager_free_memory"] == 0
    assert runtime.empty_cache() is None
    assert runtime.memory_stats()["total_eager_free_memory"] == 8 * MIB


def test_the_summary(sim):
    runtime.reset_peak_memory_stats()
    buffers = [hr.Buffer(1024 * MIB)]
    buffers.clear()
    runtime.reset_max_memory_allocated()
    buffers.append(hr.Buffer(768 * MIB - 1024))
    lines = runtime.memory_summary().splitlines(keepends=True)
    assert [len(line) for line in lines] == [48] * 17
    assert lines[0] == lines[2] == lines[16] == f"|{'=' * 45}|\n"
    assert set(lines[4:16:2]) == {f"|{'-' * 45}|\n"}
    assert lines[1::2] == [
        "|               Memory summary                |\n",
        "| Metric               | Data                 |\n",
        "| Reserved memory      |   1024 MB            |\n",
        "| Allocated memory     | 786431 KB            |\n",
        "| Idle memory          | 262145 KB            |\n",
        "| Eager free memory    |      0 B             |\n",
        "| Max reserved memory  |   1024 MB            |\n",
        "| Max allocated memory | 786431 KB            |\n",
    ]


# ---- Pluggable allocators ----


@pytest.fixture(scope="module")
def library(build_library):
    return build_library("""
        #include <stdlib.h>
        long held;
        void *take(size_t size, int device, void *stream) {
            held += size;
            return aligned_alloc(4096, size);
        }
        void *refuse(size_t size, int device, void *stream) { return NULL; }
        void give(void *pointer, size_t size, int device, void *stream) {
            if (device == 0 && !stream) held -= size;
            free(pointer);
        }
    """)


def test_a_mem_pool_caches_what_its_allocator_gives(cpu, library):
    loaded = ctypes.CDLL(library)
    held = ctypes.c_long.in_dll(loaded, "held")
    allocator = runtime.PluggableAllocator(str(library), "take", "give")
    assert allocator.alloc_fn_ptr == ctypes.cast(loaded.take, ctypes.c_void_p).value
    assert allocator.free_fn_ptr == ctypes.cast(loaded.give, ctypes.c_void_p).value
    pool = runtime.MemPool(allocator)
    assert pool.allocator is allocator
    with runtime.use_mem_pool(pool):
        address = hr.Buffer(4).address
    with runtime.use_mem_pool(runtime.MemPool(allocator)):
        assert hr.Buffer(4).address != address
    with runtime.use_mem_pool(pool):
        array = hr.Array.from_host(b"mine")
    runtime.empty_cache()
    assert (array.address, held.value) == (address, runtime.memory_reserved())
    assert runtime.memory_stats()["common_mem_pool_stats"]["block_counts"] == 0
    del pool, allocator
    assert array.read() == b"mine"
    array.free()
    runtime.empty_cache()
    assert held.value == 0


def test_the_errors_of_a_pluggable_allocator(cpu, library):
    with pytest.raises(OSError, match="absent"):
        runtime.PluggableAllocator("./absent.so", "take", "give")
    with pytest.raises(AttributeError, match="borrow"):
        runtime.PluggableAllocator(library, "take", "borrow")
    for block in runtime.use_mem_pool("pool"), runtime.use_mem_pool(runtime.MemPool(None)):
        with pytest.raises(AttributeError), block:
            pass
    barren = runtime.MemPool(runtime.PluggableAllocator(library, "refuse", "give"))
    with pytest.raises(RuntimeError), runtime.use_mem_pool(barren):
        hr.Buffer(1)
    assert cpu.current_pool is cpu.pool


# ---- memory_replay ----


@pytest.mark.parametrize("encode", [bytes, gzip.compress])
def test_a_replay_runs_on_the_real_pool(device, tmp_path, encode):
    rows = "alloc,a,600,0\r\nalloc,b,400,7\n\nfree,a,,\nstep,,,\nalloc,a,100,0\n"
    (tmp_path / "trace").write_bytes(encode((HEADER + rows).encode()))
    runtime.reset_peak_memory_stats()
    before = runtime.memory_stats()
    summary = runtime.memory_replay(tmp_path / "trace")
    after = runtime.memory_stats()
    assert summary == {
        "events": 5,
        "fits": True,
        "failed_event": None,
        "peak_live_bytes": 1000,
        "peak_reserved_bytes": after["max_reserved_memory"],
        "page_operations": after["page_operations"] - before["page_operations"],
        "driver_calls": after["driver_calls"] - before["driver_calls"],
        "stream_waits": 0,
        "host_waits": 0,
    }
    assert after["allocations"] - before["allocations"] == 3
    assert (after["max_allocated_memory"], after["total_allocated_memory"]) == (1536, 0)


def test_a_recorded_trace_fits_or_says_where_it_did_not(sim):
    path = str(trace.sample("gpt2_medium_train"))
    sim.configure("address_only", "on")
    try:
        short = runtime.memory_replay(path)
        sim.configure("capacity", "80GiB")
        sim.release()
        whole = runtime.memory_replay(path)
    finally:
        sim.release()
        sim.configure("address_only", "off")
    assert not short["fits"]
    assert 0 < short["failed_event"] < short["events"] == whole["events"]
    assert whole["fits"]
    assert 8 << 30 < whole["peak_live_bytes"] <= whole["peak_reserved_bytes"]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "cannot read"),
        (gzip.compress(HEADER.encode())[:-9], "trace"),
        (b"", "trace"),
        ("alloc,b,-1,0", "line 3.*-1"),
        ("free,b,,", "line 3"),
    ],
)
def test_a_bad_trace_is_refused_before_anything_is_allocated(cpu, tmp_path, content, cause):
    path, before = tmp_path / "trace", cpu.memory_stats().allocations
    if isinstance(content, str):
        content = f"{HEADER}alloc,a,1,0\n{content}".encode()
    if content is not None:
        path.write_bytes(content)
    with pytest.raises(RuntimeError, match=cause):
        runtime.memory_replay(path)
    assert cpu.memory_stats().allocations == before


def test_a_trace_is_named_by_a_path():
    with pytest.raises(TypeError, match="file_path"):
        runtime.memory_replay(0)


def test_set_memory_keeps_other_settings_and_follows_a_forgotten_default(run_python):
    result = run_python("""
        import headrace as hr
        hr.set_setting("graph_memory", "planned")
        hr.set_device("sim")
        hr.runtime.set_memory(max_size="1GB")
        hr.set_device(None)
        print(hr.get_setting("graph_memory"), hr.Device("cpu").pool.limit)
    """)
    assert result.stdout.split() == ["planned", str(1 << 30)]
