"""Pools and their statistics."""

import ctypes
import gc
import mmap
import weakref

import pytest

import headrace as hr

pytestmark = pytest.mark.usefixtures("cpu")

MIB = 1 << 20


def test_a_pool_describes_itself(cpu):
    pool = hr.Pool("cpu", name="scratch")
    assert (pool.device, pool.name, repr(pool)) == (cpu, "scratch", "<Pool 'scratch' on cpu>")
    assert cpu.pool is cpu.current_pool is not cpu.pinned_pool


def test_options_are_read_back_and_leave_each_other_alone():
    pool = hr.Pool()
    assert pool.limit is None
    pool.limit, pool.initial_size, pool.growth_step = "64MiB", 16 * MIB, "8m"
    assert (pool.limit, pool.initial_size, pool.growth_step) == (64 * MIB, 16 * MIB, 8 * MIB)
    hr.Buffer(1, pool=pool)
    assert pool.memory_stats().current.reserved == 16 * MIB
    pool.limit = None
    assert (pool.limit, pool.initial_size) == (None, 16 * MIB)
    with pytest.raises(ValueError, match="-1"):
        pool.limit = -1
    with pytest.raises(AttributeError):
        del pool.limit


def test_the_limit_is_named_as_the_cause():
    pool = hr.Pool(limit="8MiB")
    with pytest.raises(hr.OutOfMemoryError, match="limit") as caught:
        hr.Buffer(9 * MIB, pool=pool)
    assert isinstance(caught.value, MemoryError)
    assert isinstance(caught.value, RuntimeError)
    assert pool.memory_stats().failures == 1
    pool.verify()


def test_near_the_limit_an_allocation_waits_for_a_python_host_function():
    pool, side = hr.Pool(limit="8MiB"), hr.Stream()

    def until_the_allocation_waits():
        while not pool.memory_stats().retries:
            pass

    first = hr.Buffer(8 * MIB, pool=pool)
    side.launch_host(until_the_allocation_waits)
    first.fill(0, side)
    first.free()
    hr.Buffer(8 * MIB, pool=pool, host_ordered=True)
    assert pool.memory_stats().host_waits >= 1


@pytest.mark.parametrize("source", ["pool", "device"])
def test_a_reset_changes_only_the_chosen_peaks(cpu, source):
    pool = hr.Pool()
    counted = pool if source == "pool" else cpu
    counted.reset_peaks()
    watcher = counted.watch()
    kept = hr.Buffer(100, pool=pool)
    hr.Buffer(MIB, pool=pool)
    before = counted.memory_stats()
    assert (before.current.requested, before.current.allocated) == (kept.nbytes, 512)
    counted.reset_peaks("allocated")
    after = counted.memory_stats()
    assert after.current == before.current
    assert (after.peak.requested, after.peak.allocated) == (MIB + 100, 512)
    counted.reset_peaks()
    assert counted.memory_stats().peak == before.current
    assert watcher.peak.allocated == MIB + 512
    assert f"allocated={MIB + 512}" in repr(watcher)
    with pytest.raises(ValueError, match="'highest'"):
        counted.reset_peaks("highest")


def test_records_have_the_fields_that_they_declare(cpu, kernels):
    buffer = hr.Buffer(1)
    stats, block = cpu.memory_stats(), buffer.pool.snapshot()[0]
    for record in cpu.properties, stats, stats.peak, block, kernels["scale"].parameters[0]:
        assert list(vars(record)) == list(type(record).__annotations__)


def test_trimming_gives_idle_memory_back(cpu):
    pool = hr.Pool()
    hr.Buffer(32 * MIB, pool=pool)
    cpu.synchronize()
    reserved = pool.memory_stats().current.reserved
    released = pool.trim("16MiB")
    assert 0 < released == reserved - pool.memory_stats().current.reserved
    assert cpu.empty_cache() == reserved - released
    assert pool.memory_stats().current.reserved == 0


def test_a_snapshot_accounts_for_every_reserved_byte():
    pool = hr.Pool()
    buffer = hr.Buffer(100, pool=pool, persistent=True, tag="weights")
    blocks = pool.snapshot()
    assert sum(block.size for block in blocks) == pool.memory_stats().current.reserved
    (live,) = (block for block in blocks if block.state == "live")
    assert (live.address, live.requested, live.size) == (buffer.address, 100, 512)
    assert (live.persistent, live.tag) == (True, "weights")


def test_a_paused_pool_comes_back_as_it_was():
    pool = hr.Pool(name="cache")
    array = hr.Array.from_host(b"kept", pool=pool)
    address = array.address
    pool.pause()
    assert pool.is_paused
    assert pool.memory_stats().current.reserved == 0
    with pytest.raises(RuntimeError, match="paused"):
        array.fill(0)
    pool.resume()
    pool.resume()
    assert (array.address, array.read(), pool.is_paused) == (address, b"kept", False)


def test_buffers_keep_a_dropped_pool_and_its_allocator(cpu):
    segments = {}
    size_t, pointer = ctypes.c_size_t, ctypes.c_void_p

    @ctypes.CFUNCTYPE(pointer, size_t, ctypes.c_int, pointer)
    def allocate(size, device, stream):
        memory = mmap.mmap(-1, size)
        address = ctypes.addressof(ctypes.c_char.from_buffer(memory))
        segments[address] = memory
        return address

    @ctypes.CFUNCTYPE(None, pointer, size_t, ctypes.c_int, pointer)
    def free(address, size, device, stream):
        del segments[address]

    array = hr.Array.from_host(b"mine", pool=hr.Pool(allocate=allocate, free=free))
    alive = weakref.ref(free)
    del allocate, free
    gc.collect()
    assert array.read() == b"mine"
    assert any(0 <= array.address - start < len(memory) for start, memory in segments.items())
    array.free()
    cpu.release()
    gc.collect()
    assert (segments, alive()) == ({}, None)


def test_an_allocator_needs_both_functions():
    with pytest.raises(TypeError, match="both"):
        hr.Pool(allocate=1)


def test_an_allocator_from_a_library(build_library):
    library = build_library("""
        #include <stdlib.h>
        int taken;
        void *take(size_t size, int device, void *stream) {
            taken++;
            return aligned_alloc(4096, size);
        }
        void give(void *pointer, size_t size, int device, void *stream) { free(pointer); }
    """)
    pool = hr.Pool.from_library(library, "take", "give")
    assert hr.Array.from_host(b"mine", pool=pool).read() == b"mine"
    assert ctypes.c_int.in_dll(ctypes.CDLL(library), "taken").value == 1
    with pytest.raises(ValueError, match="borrow"):
        hr.Pool.from_library(library, "borrow", "give")
