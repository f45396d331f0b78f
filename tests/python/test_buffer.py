"""Buffers: contents, views and lifetimes."""

import ctypes
import threading
import weakref

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import headrace as hr
from conftest import examples

pytestmark = pytest.mark.usefixtures("cpu")


def holding(contents, **options):
    buffer = hr.Buffer(len(contents), **options)
    buffer.copy_from(contents)
    return buffer


def test_a_buffer_describes_itself(cpu):
    buffer = hr.Buffer(100, "cpu", alignment=1 << 16, tag="bias")
    assert (buffer.nbytes, buffer.allocated_nbytes, buffer.tag) == (100, 512, "bias")
    assert (buffer.device, buffer.pool) == (cpu, cpu.pool)
    assert buffer.address % (1 << 16) == 0
    assert buffer[10:].host_address == buffer[10:].address == buffer.address + 10
    assert repr(buffer) == "<Buffer 'bias' of 100 bytes on cpu>"
    assert hr.Buffer(1).tag is None


def test_an_empty_buffer():
    buffer = holding(b"")
    buffer.fill(1)
    assert (buffer.read(), buffer.address) == (b"", 0)


@pytest.mark.parametrize(
    ("nbytes", "error"),
    [
        (-1, ValueError),
        (2**64, ValueError),
        (2**62, hr.OutOfMemoryError),
        (2**64 - 1, hr.OutOfMemoryError),
        (1.0, TypeError),
        ("1", TypeError),
    ],
)
def test_a_bad_size_changes_nothing(cpu, nbytes, error):
    with pytest.raises(error):
        hr.Buffer(nbytes)
    assert cpu.memory_stats().live_buffers == 0


@pytest.mark.parametrize("byte", [-1, 256, 2**70])
def test_a_fill_takes_one_byte(byte):
    with pytest.raises(ValueError, match="0 to 255"):
        hr.Buffer(1).fill(byte)


bounds = st.none() | st.integers(-20, 20)


@examples(60)
@given(st.lists(st.tuples(bounds, bounds), max_size=3))
def test_views_slice_as_memoryviews_do(slices):
    expected = bytearray(range(16))
    whole = holding(expected)
    view, model = whole, memoryview(expected)
    for start, stop in slices:
        view, model = view[start:stop], model[start:stop]
    assert view.read() == model
    view.fill(255)
    model[:] = b"\xff" * len(model)
    assert whole.read() == expected


def test_a_view_is_a_plain_slice():
    with pytest.raises(ValueError, match="step"):
        hr.Buffer(4)[::2]
    with pytest.raises(TypeError, match="slice"):
        hr.Buffer(4)[0]


def test_a_view_keeps_the_memory(cpu):
    view = holding(b"abcd")[1:3]
    assert view.read() == b"bc"
    with pytest.raises(ValueError, match="view"):
        view.free()
    del view
    assert cpu.memory_stats().live_buffers == 0


@pytest.mark.parametrize(
    "use",
    [
        hr.Buffer.read,
        hr.Buffer.synchronize,
        lambda buffer: buffer.address,
        lambda buffer: buffer[:1],
        lambda buffer: buffer.fill(0),
        lambda buffer: buffer.copy_from(b"a"),
        lambda buffer: hr.Buffer(8).copy_from(buffer),
        lambda buffer: hr.Graph().fill(buffer, 0),
    ],
)
def test_a_freed_buffer_and_its_views_say_so(cpu, use):
    buffer = hr.Buffer(8)
    view = buffer[4:]
    buffer.free()
    for each in buffer, view:
        with pytest.raises(ValueError, match="freed"):
            use(each)
    assert view.is_freed
    assert repr(buffer) == "<Buffer of 8 bytes, freed>"


def test_a_second_free_leaves_the_next_owner_alone():
    first = hr.Buffer(4)
    first.free()
    second = holding(b"mine")
    with pytest.raises(ValueError, match="already freed"):
        first.free()
    assert second.read() == b"mine"


def test_a_free_during_another_threads_call_waits_for_that_call(cpu, hold):
    buffer, inside, freed = hr.Buffer(4), threading.Event(), threading.Event()
    kernel = hr.Kernel.from_function(ctypes.CFUNCTYPE(None)(lambda: None), "in x, i32 n")

    class Slow:
        def __index__(self):  # runs once the launch has taken the buffer
            inside.set()
            return freed.wait(30) + 0

    thread = threading.Thread(target=kernel.launch, args=(0, buffer, Slow()))
    thread.start()
    assert inside.wait(30)
    buffer.free()
    assert (buffer.is_freed, cpu.memory_stats().live_buffers) == (True, 1)
    freed.set()
    thread.join()
    assert cpu.memory_stats().live_buffers == 0


def test_frees_race_with_launches(cpu, kernels):
    shared, done = [hr.Array(64)], threading.Event()

    def launch_until_done():
        with hr.Stream():
            while not done.is_set():
                try:
                    kernels["scale"].launch(64, hr.Array(64), shared[0], 1.0)
                except ValueError as error:
                    if "already freed" not in str(error):
                        raise

    threads = [threading.Thread(target=launch_until_done) for _ in range(2)]
    for thread in threads:
        thread.start()
    for _ in range(500):
        shared[0].free()
        shared[0] = hr.Array(64)
    done.set()
    for thread in threads:
        thread.join()
    cpu.pool.verify()
    assert cpu.memory_stats().live_buffers == 1


@pytest.mark.parametrize("offset", [0, 600])
def test_freed_memory_is_not_overwritten_while_another_stream_has_yet_to_read_it(hold, offset):
    reader, writer = hr.Stream(), hr.Stream()
    with writer:
        x, result = holding(b"x" * 1024), hr.Buffer(1024 - offset)
        reader.wait_stream(writer)
        gate = hold(reader)
        result.copy_from(x[offset:], reader)
        x.free()
        hr.Buffer(1024).fill(0)
        writer.synchronize(timeout=30)
    gate.open()
    assert result.read(reader) == b"x" * (1024 - offset)


def test_host_memory_may_change_as_soon_as_a_copy_returns(cpu, hold):
    source = bytearray(b"before")
    gate = hold(cpu.current_stream)
    buffer = holding(source)
    source[:] = b"and after"
    gate.open()
    assert buffer.read() == b"before"


def test_a_pinned_buffer_is_read_later(cpu, hold):
    pinned, target = hr.Buffer(4, pool=cpu.pinned_pool), hr.Buffer(4)
    gate = hold(cpu.current_stream)
    target.copy_from(pinned)
    ctypes.memmove(pinned.host_address, b"late", 4)
    gate.open()
    assert target.read() == b"late"


def test_a_strided_source_is_copied_in_row_major_order():
    source = np.arange(12, dtype=np.int16).reshape(3, 4).T[::-2]
    buffer = hr.Buffer(source.nbytes)
    buffer.copy_from(source)
    assert buffer.read() == source.tobytes()


def test_a_copy_that_does_not_fit_changes_nothing():
    buffer, target = holding(b"abcd"), bytearray(3)
    with pytest.raises(ValueError, match=r"5.*4|4.*5"):
        buffer.copy_from(b"12345")
    with pytest.raises(TypeError, match="buffer protocol"):
        buffer.copy_from("text")
    with pytest.raises(ValueError, match="4 bytes into a target of 3"):
        buffer.read_into(target)
    buffer[1:3].read_into(target)
    assert target == b"bc\0"


def test_waits_for_a_buffer_time_out(cpu, hold):
    stream, buffer = hr.Stream(), hr.Buffer(4)
    gate = hold(stream)
    buffer.fill(7, stream)
    with pytest.raises(TimeoutError):
        buffer.read(stream, timeout=0)
    with pytest.raises(TimeoutError):
        buffer.synchronize(timeout=0)
    gate.open()
    buffer.synchronize()
    assert ctypes.string_at(buffer.host_address, 4) == b"\7" * 4


def test_record_stream_keeps_memory_for_work_that_is_not_ours(cpu, hold):
    stream, buffer = hr.Stream(), hr.Buffer(512)
    address = buffer.address
    buffer.record_stream(stream)
    hold(stream)
    buffer.free()
    assert hr.Buffer(512).address != address


def test_host_ordered_memory_has_no_work_queued_on_it(cpu, hold):
    hold(cpu.current_stream)
    buffer = hr.Buffer(512)
    buffer.fill(0)
    address = buffer.address
    buffer.free()
    assert hr.Buffer(512, host_ordered=True).address != address


def test_contiguous_buffers_are_freed_one_by_one(cpu):
    a, b, c = hr.Buffer.contiguous(iter([1, 513, 512]), tag="fused")
    assert [each.address - a.address for each in (a, b, c)] == [0, 512, 1536]
    assert (b.nbytes, b.tag) == (513, "fused")
    b.free()
    assert cpu.memory_stats().live_buffers == 2
    assert hr.Buffer.contiguous([]) == []
    with pytest.raises(ValueError, match="-1"):
        hr.Buffer.contiguous([1, -1])


def test_wrapped_memory_keeps_its_owner_until_its_last_use_ends(cpu, hold):
    owner = np.frombuffer(bytearray(b"wrapped!"), np.uint8)
    alive, target = weakref.ref(owner), hr.Buffer(8)
    wrapped = hr.Buffer.wrap(owner.ctypes.data, 8, owner=owner)
    assert wrapped.pool is None
    gate = hold(cpu.current_stream)
    target.copy_from(wrapped)
    del owner, wrapped
    assert alive() is not None
    gate.open()
    assert target.read() == b"wrapped!"
    target.free()
    cpu.release()
    assert alive() is None


def test_find_gives_a_reference_of_its_own():
    buffer = holding(b"abcdef")
    address = buffer.address + 2
    found = hr.Buffer.find(address)
    buffer.free()
    assert (found.address, found.read()) == (address, b"cdef")
    found.free()
    with pytest.raises(ValueError, match=f"{address:x}"):
        hr.Buffer.find(address)
