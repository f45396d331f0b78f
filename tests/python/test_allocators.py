"""Our pool under NumPy, and under PyTorch on the CPU."""

import asyncio
import os
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import headrace as hr
from conftest import MIB
from headrace import allocators

handler_name = np._core.multiarray.get_handler_name


def requested(pool):
    pool.verify()
    return pool.memory_stats().current.requested


@pytest.fixture
def pool(cpu):
    """Releasing the device afterwards fails if an array's memory has leaked."""
    return hr.Pool(cpu, name="mine")


# ---- NumPy, in a scope ----


def test_arrays_of_a_scope_are_counted_and_outlive_it(pool):
    before = np.ones(MIB, "u1")
    with allocators.numpy_scope(pool) as given:
        inside, small = before + 1, np.ones(100, "u1")
        del before
    after = np.ones(MIB, "u1")
    assert given is pool
    assert (handler_name(inside), handler_name(after)) == ("headrace", "default_allocator")
    assert requested(pool) == MIB
    assert (inside.sum(), small.sum()) == (2 * MIB, 100)
    del inside
    assert requested(pool) == 0


def test_an_array_keeps_its_pool_alive(cpu):
    with allocators.numpy_scope(hr.Pool(cpu)):
        array = np.arange(MIB)
    array.resize(2 * MIB, refcheck=False)
    assert array[MIB - 1 : MIB + 1].tolist() == [MIB - 1, 0]
    del array
    assert cpu.memory_stats().current.reserved == 0


def test_scopes_nest_and_end_on_an_exception(pool):
    with allocators.numpy_scope(pool):
        with pytest.raises(KeyError), allocators.numpy_scope() as inner:
            raise KeyError
        array = np.empty(MIB, "u1")
    assert requested(pool) == array.nbytes
    assert inner.name == "numpy"
    assert 0 < inner.idle_limit <= 1 << 30


def test_a_scope_is_its_threads_or_tasks_own(pool):
    async def name_outside(entered):
        await entered.wait()
        return handler_name()

    async def main():
        entered = asyncio.Event()
        other = asyncio.create_task(name_outside(entered))
        outer, inner = allocators.numpy_scope(pool), allocators.numpy_scope(pool)
        with outer, inner, ThreadPoolExecutor(1) as threads:
            entered.set()
            return await other, threads.submit(handler_name).result(), handler_name()

    assert asyncio.run(main()) == ("default_allocator", "default_allocator", "headrace")


@pytest.mark.parametrize("size", [1, 5000, 3 * MIB + 1, 20 * MIB])
def test_zeros_are_zero_in_used_memory(pool, size):
    with allocators.numpy_scope(pool, min_size=0):
        address = np.full(size, 255, "u1").ctypes.data
        zeros = np.zeros(size, "u1")
    assert zeros.ctypes.data == address
    assert not zeros.any()


def test_resizing_moves_a_small_array_into_the_pool(pool):
    with allocators.numpy_scope(pool):
        array = np.arange(10, dtype="u1")
        assert requested(pool) == 0
        array.resize(MIB, refcheck=False)
        assert requested(pool) == MIB
        array.resize(5, refcheck=False)
        assert array.tolist() == [0, 1, 2, 3, 4]
        array.resize(0, refcheck=False)


def test_reading_text_resizes_without_the_gil_and_seldom(pool):
    text = " ".join(map(str, range(400_000)))
    with allocators.numpy_scope(pool):
        numbers = np.fromstring(text, dtype=int, sep=" ")
    assert np.array_equal(numbers, np.arange(400_000))
    assert pool.memory_stats().allocations < 30  # of 98 requests to grow


def test_the_limit_raises_memory_error_and_loses_nothing(pool):
    pool.limit = "16MiB"
    with allocators.numpy_scope(pool):
        array = np.ones(10 * MIB, "u1")
        for too_much in array.copy, lambda: np.zeros(2 * MIB), lambda: np.empty(1 << 62, "u1"):
            with pytest.raises(MemoryError):
                too_much()
        with pytest.raises(MemoryError):
            array.resize(20 * MIB, refcheck=False)
    assert array.sum() == requested(pool) == 10 * MIB


def test_the_idle_limit_bounds_the_cache(pool):
    assert pool.idle_limit is None
    pool.idle_limit = "16MiB"
    with allocators.numpy_scope(pool):
        np.empty(100 * MIB, "u1")
    assert pool.memory_stats().current.reserved == pool.idle_limit == 16 * MIB
    pool.idle_limit = None
    assert pool.idle_limit is None


@pytest.mark.parametrize(("setting", "advice"), [("0", "nh"), ("1", "hg")])
def test_huge_pages_are_asked_for_only_if_numpy_allows_them(in_new_process, setting, advice):
    if not os.path.exists("/sys/kernel/mm/transparent_hugepage"):
        pytest.skip("this kernel has no transparent huge pages")
    script = f"""
        import numpy as np, re

        def flags_of(array):
            with open("/proc/self/smaps") as maps:
                found = re.findall(r"(?ms)^(\\w+)-(\\w+) .*?^VmFlags:(.*?)$", maps.read())
            at = array.ctypes.data
            return next(flags for a, b, flags in found if int(a, 16) <= at < int(b, 16)).split()

        used = hr.Pool("cpu")
        kept = hr.Buffer(8 << 20, pool=used)
        for pool in None, used:
            with hr.allocators.numpy_scope(pool):
                assert all("{advice}" in flags_of(np.empty(n << 20, "u1")) for n in (1, 8))
    """
    in_new_process(script, NUMPY_MADVISE_HUGEPAGE=setting)


def test_zeros_touch_only_the_pages_that_were_resident(in_new_process):
    script = """
        import ctypes, mmap, numpy as np
        hr.allocators.use_for_numpy()
        size, page = 1 << 20, mmap.PAGESIZE
        for _ in range(2):
            array = np.zeros(size - 100, "u1")
            start = array.ctypes.data // page * page
            residence = (ctypes.c_ubyte * (size // page))()
            ctypes.CDLL(None).mincore(ctypes.c_void_p(start), ctypes.c_size_t(size), residence)
            assert 0 < sum(each & 1 for each in residence) <= 2 + 4
            assert not array[:: size // 4].any() and array[-1] == 0
            array[:: size // 4] = array[-1] = 1
            del array
        assert not np.zeros(size - 100, "u1").any()
    """
    in_new_process(script, NUMPY_MADVISE_HUGEPAGE="0")


def test_a_capture_takes_no_notice_of_arrays(pool):
    with allocators.numpy_scope(pool), hr.capture(hr.Stream()) as graph:
        array = np.ones(MIB, "u1")
    del array
    assert requested(pool) == 0
    del graph


def test_a_pool_cannot_be_paused_under_an_array(pool):
    with allocators.numpy_scope(pool):
        array = np.ones(MIB, "u1")
    with pytest.raises(RuntimeError, match="stands in for malloc"):
        pool.pause()
    assert array.sum() == MIB
    del array
    pool.pause()
    with allocators.numpy_scope(pool), pytest.raises(MemoryError):
        np.ones(MIB, "u1")
    pool.resume()


def test_what_is_unsuitable_is_refused(cpu):
    for use in allocators.use_for_numpy, allocators.use_for_torch:
        for unsuitable in cpu.pinned_pool, hr.Device("sim:0").pool:
            with pytest.raises(ValueError, match="needs a pool of the cpu"):
                use(unsuitable)
        with pytest.raises(TypeError, match="expected a Pool, not str"):
            use("cpu")
    with pytest.raises(ValueError, match="-1"):
        allocators.use_for_numpy(min_size=-1)
    assert handler_name() == "default_allocator"


def test_threads_free_each_others_arrays(pool):
    arrays, lock = [np.zeros(1)], threading.Lock()

    def work(value):
        with allocators.numpy_scope(pool):
            for size in range(1, 400_000, 5000):
                mine = np.zeros(size) + value
                with lock:
                    theirs, arrays[0] = arrays[0], mine
                assert theirs.min() == theirs.max()

    with ThreadPoolExecutor(3) as threads:
        list(threads.map(work, range(3)))
    arrays.clear()
    assert requested(pool) == 0


# ---- NumPy, for the process ----


def test_it_reaches_threads_old_and_new_and_can_be_stopped(in_new_process):
    in_new_process("""
        from concurrent.futures import ThreadPoolExecutor
        import gc, numpy as np
        old_thread = ThreadPoolExecutor(1)
        old = [old_thread.submit(np.ones, 10_000 + 64 * i).result() for i in range(100)]
        pool = hr.allocators.use_for_numpy()
        live = lambda: pool.memory_stats().live_buffers
        ours = [each.submit(np.ones, 1000).result() for each in (old_thread, ThreadPoolExecutor(1))]
        assert live() == 2
        old[0].resize(20_000, refcheck=False)
        assert live() == 3 and old[0].sum() == 10_000
        del old
        gc.collect()  # free-threaded Python frees another thread's objects late
        assert live() == 2

        hr.allocators.stop_for_numpy()
        later = np.ones(1000)
        assert np._core.multiarray.get_handler_name(later) == "default_allocator"
        assert live() == 2 and sum(ours).sum() == 2000
        del ours
        gc.collect()
        assert live() == 0
    """)


def test_forked_children_free_and_allocate_while_threads_do(in_new_process):
    in_new_process("""
        import threading, warnings, numpy as np
        warnings.filterwarnings("ignore", ".*multi-threaded.*fork")
        pool = hr.allocators.use_for_numpy()
        inherited, stop = np.arange(1_000_000), threading.Event()

        def churn():
            while not stop.is_set():
                np.zeros(200_000)  # without the GIL

        thread = threading.Thread(target=churn)
        thread.start()
        try:
            for _ in range(10):
                if (child := os.fork()) == 0:
                    total = inherited.sum()
                    del inherited
                    is_right = np.full(5_000_000, 2).sum() == 10_000_000 and total == 499999500000
                    pool.verify()
                    os._exit(0 if is_right else 1)
                assert os.waitpid(child, 0)[1] == 0
        finally:
            stop.set()
        assert inherited[-1] == 999_999
    """)


def test_a_child_forked_during_a_switch_can_switch(in_new_process):
    in_new_process("""
        import signal, threading, warnings
        from headrace.allocators._torch import _lock
        warnings.filterwarnings("ignore", ".*multi-threaded.*fork")
        holding, forking = threading.Event(), threading.Event()
        os.register_at_fork(before=forking.set)

        def switch():
            with _lock:
                holding.set()
                forking.wait()

        threading.Thread(target=switch).start()
        holding.wait()
        if os.fork() == 0:
            signal.alarm(30)
            hr.allocators.stop_for_torch()
            os._exit(0)
        assert os.wait()[1] == 0
    """)


def test_arrays_are_made_and_freed_as_the_interpreter_exits(run_python):
    result = run_python("""
        import os, threading, numpy as np, headrace as hr
        hr.allocators.use_for_numpy()

        class Late:
            def __del__(self, zeros=np.zeros, write=os.write):
                write(1, b"%d" % len(zeros(1_000_000)))

        with hr.allocators.numpy_scope(hr.Pool("cpu")):
            scoped = np.ones(100_000)
        late, kept = Late(), np.ones(100_000)
        # With globals of its own, so that these are still destroyed.
        churn = "while True: zeros(200_000)", {"zeros": np.zeros}
        threading.Thread(target=exec, args=churn, daemon=True).start()
    """)
    assert (result.returncode, result.stdout, result.stderr) == (0, "1000000", "")


RECORDING = """
    import {0}
    hr.allocators.use_for_{0}()

    def step():
        ones = {0}.ones(1 << 20, dtype={0}.uint8)
        return ones + ones

    with hr.trace.record("run.hrtrace"):
        kept = step()
    trace = hr.trace.load("run.hrtrace")
    assert list(trace.blocks.size) == [1 << 20] * 2
    for stack in trace.blocks.stack:
        assert "step" in [frame.function for frame in trace.stack(stack)]
"""


def test_a_recording_has_numpys_arrays_and_who_made_them(in_new_process):
    in_new_process(RECORDING.format("numpy"))


def test_importing_loads_none_of_the_libraries(in_new_process):
    in_new_process("""
        import sys, headrace.allocators
        assert not {"numpy", "torch", "cupy"} & set(sys.modules)
    """)


# ---- PyTorch on the CPU ----


@pytest.fixture(scope="module")
def warm_torch():
    """Compiles the shim, and the bytecode of what the profiler imports, outside any timeout."""
    import torch._dynamo  # noqa: F401

    allocators._shim.load_shim()


def needs_torch(test):
    return pytest.mark.torch(pytest.mark.usefixtures("warm_torch")(test))


@needs_torch
def test_a_recording_has_torchs_tensors_and_who_made_them(in_new_process):
    in_new_process(RECORDING.format("torch"))


@needs_torch
def test_torch_computes_the_same_and_its_memory_is_ours(in_new_process):
    in_new_process("""
        import torch
        from concurrent.futures import ThreadPoolExecutor
        MIB = 1 << 20
        model = torch.nn.Sequential(torch.nn.Conv2d(3, 32, 3), torch.nn.ReLU())
        images, old = torch.randn(4, 3, 64, 64), torch.ones(MIB)

        def gradient():
            return torch.autograd.grad(model(images).square().sum(), model[0].weight)[0]

        expected = gradient()
        pool = hr.allocators.use_for_torch()
        requested = lambda: pool.memory_stats().current.requested
        torch.testing.assert_close(ThreadPoolExecutor(1).submit(gradient).result(), expected)
        assert pool.memory_stats().allocations > 4 and requested() == 0
        del old

        small, empty = torch.ones(4), torch.empty(0)
        assert requested() == 0
        small.resize_(MIB)
        assert requested() == 4 * MIB and small[:4].sum() == 4
        lazy = small._lazy_clone().add_(1)
        assert requested() == 8 * MIB and (small[0], lazy[0]) == (1, 2)
        del lazy

        pool.limit = "32MiB"
        with raises(torch.OutOfMemoryError, "limit of 32.00 MiB"):
            torch.empty(30 * MIB, dtype=torch.uint8)
        pool.limit = None

        with torch.autograd.profiler.profile(profile_memory=True, use_cpu=True) as profile:
            profiled = torch.empty(MIB)
        assert max(event.cpu_memory_usage for event in profile.function_events) == 4 * MIB

        hr.allocators.stop_for_torch()
        later = torch.ones(MIB)
        assert requested() == 8 * MIB
        del small
        assert requested() == 4 * MIB
        assert hr.allocators.use_for_torch() is pool
        kept_to_the_end = torch.ones(MIB)
        assert requested() == 8 * MIB
        pool.verify()
    """, KINETO_LOG_LEVEL="6")  # fmt: skip


@needs_torch
def test_data_loader_workers_fork(in_new_process):
    in_new_process("""
        import warnings, numpy as np, torch
        warnings.filterwarnings("ignore", ".*(multi-threaded.*fork|worker processes)")
        pools = hr.allocators.use_for_numpy(), hr.allocators.use_for_torch()

        class Samples(torch.utils.data.Dataset):
            table, doomed = torch.ones(100_000), (torch.ones(500_000), np.ones(500_000))

            def __len__(self):
                return 12

            def __getitem__(self, index):
                Samples.doomed = None
                before = [pool.memory_stats().allocations for pool in pools]
                sample = self.table * torch.from_numpy(np.full(100_000, index, "f4"))
                assert all(p.memory_stats().allocations > n for p, n in zip(pools, before))
                return sample

        loader = torch.utils.data.DataLoader(
            Samples(), batch_size=3, num_workers=2, multiprocessing_context="fork"
        )
        assert torch.cat([batch.mean(1) for batch in loader]).tolist() == list(range(12))
        assert Samples.doomed[0].sum() == Samples.doomed[1].sum() == 500_000
    """)


@needs_torch
def test_the_shim_is_compiled_once_and_again_if_damaged(in_new_process, tmp_path):
    in_new_process(
        f"""
        import pathlib
        from headrace.allocators._shim import load_shim
        os.environ["CXX"] = "no-such-compiler"
        with raises(hr.CompileError, "cannot run the C++ compiler 'no-such-compiler'"):
            hr.allocators.use_for_torch()
        os.environ["CXX"] = {os.environ.get("CXX", "c++")!r}
        hr.allocators.use_for_torch()

        os.environ["PATH"] = "/nowhere"
        load_shim.__wrapped__()
        (library,) = pathlib.Path(hr.get_setting("cache_dir")).glob("*.module")
        image = library.read_bytes()
        library.unlink()
        library.write_bytes(image[: len(image) // 2])
        with raises(hr.CompileError, "did not compile"):
            load_shim.__wrapped__()
        """,
        HEADRACE_CACHE_DIR=str(tmp_path / "cache"),
    )
