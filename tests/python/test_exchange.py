"""Arrays shared with NumPy and Python itself, through DLPack and the buffer protocol."""

import ctypes
import hashlib
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import headrace as hr
from headrace import foreign

DTYPES = ["bool", "float16", "float32", "float64", "complex64", "complex128"]
DTYPES += [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]


class Legacy:
    """A producer from before DLPack 1.0."""

    def __init__(self, array):
        self.array = array

    def __dlpack__(self, stream=None):
        return self.array.__dlpack__(stream=stream)

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()


WAYS_OUT = {
    "versioned": np.from_dlpack,
    "legacy": lambda array: np.from_dlpack(Legacy(array)),
    "buffer": np.asarray,
}
WAYS_IN = {
    "versioned": hr.from_dlpack,
    "legacy": lambda array: hr.from_dlpack(Legacy(array)),
    "capsule": lambda array: hr.from_dlpack(array.__dlpack__(max_version=(1, 0))),
}
each_way_out = pytest.mark.parametrize("export", WAYS_OUT.values(), ids=WAYS_OUT)
each_way_in = pytest.mark.parametrize("adopt", WAYS_IN.values(), ids=WAYS_IN)


def allocated(device):
    return device.pool.memory_stats().current.allocated


@each_way_out
@each_way_in
def test_a_round_trip_keeps_the_address_dtype_and_shape(cpu, adopt, export):
    for dtype in DTYPES:
        for shape in [(), (1,), (5,), (2, 1, 3)]:
            source = np.arange(1, 1 + np.prod(shape)).astype(dtype).reshape(shape)
            ours = adopt(source)
            assert (ours.address, ours.dtype, ours.shape) == (source.ctypes.data, dtype, shape)
            back = export(ours)
            assert (back.ctypes.data, back.dtype.type) == (source.ctypes.data, source.dtype.type)
            np.testing.assert_array_equal(back, source, strict=True)


@each_way_out
@each_way_in
@pytest.mark.parametrize("shape", [(0,), (3, 0, 2)])
def test_empty_arrays_pass_both_ways(cpu, adopt, export, shape):
    assert export(hr.Array(shape, "int16")).shape == shape
    assert adopt(np.zeros(shape, np.int16).T).shape == shape[::-1]


@pytest.mark.parametrize("export", [np.from_dlpack, np.asarray])
def test_each_side_sees_the_others_writes_to_a_view(cpu, kernels, export):
    ours = hr.Array.from_host([[1, 2], [3, 4], [5, 6]], dtype="float32")
    theirs = export(ours[1:])
    theirs[0] = 7
    kernels["scale"].launch(2, ours[2], ours[1], 2)
    ours.synchronize()
    assert ours.tolist()[1:] == theirs.tolist() == [[7, 7], [14, 14]]


@each_way_out
@pytest.mark.parametrize("free", [True, False])
def test_lent_memory_is_kept_until_the_borrower_drops_it(cpu, export, free):
    ours = hr.Array.from_host(np.full(1000, 7, np.uint8))
    address, theirs = ours.address, export(ours)[10:]
    if free:
        ours.free()
    del ours
    other = hr.Buffer(1000)
    other.fill(1)
    other.synchronize()
    assert other.address != address
    other.free()
    cpu.empty_cache()
    with pytest.raises(RuntimeError, match=r"cannot pause.*1 loan"):
        cpu.pool.pause()
    with pytest.raises(RuntimeError, match="1 buffer is still held"):
        cpu.release()
    assert (theirs == 7).all()
    del theirs
    assert allocated(cpu) == 0
    cpu.pool.pause()
    cpu.pool.resume()


@each_way_out
def test_ours_survives_the_borrower(cpu, export):
    ours = hr.Array.from_host([1, 2], dtype="int8")
    export(ours)
    hr.Buffer(2).fill(0)
    assert ours.tolist() == [1, 2]


@each_way_in
def test_imported_memory_outlives_our_queued_work(cpu, kernels, hold, adopt):
    source, y = np.arange(4, dtype=np.float32), hr.Array(4)
    alive, gate = weakref.ref(source), hold(cpu.current_stream)
    kernels["scale"].launch(4, y, adopt(source), 2)
    del source
    assert alive() is not None
    gate.open()
    assert y.tolist() == [0, 2, 4, 6]
    assert alive() is None


@each_way_out
def test_an_export_waits_for_work_on_any_stream(cpu, hold, export):
    ours, side = hr.Array.from_host([1], dtype="uint8"), hr.Stream()
    ours.synchronize()
    gate = hold(side)
    ours.fill(9, side)
    with ThreadPoolExecutor() as threads:
        seen = threads.submit(lambda: export(ours).tolist())
        with pytest.raises(TimeoutError):
            seen.result(0.03)
        gate.open()
        assert seen.result() == [9]


@each_way_out
def test_an_export_raises_the_failure_of_that_work(cpu, export):
    ours, side = hr.Array(1), hr.Stream()
    side.launch_host(lambda: 1 / 0)
    ours.fill(9, side)
    with pytest.raises(ZeroDivisionError):
        export(ours)
    side.clear_error()


@each_way_out
def test_freed_and_paused_arrays_are_not_exported(cpu, export):
    pool = hr.Pool()
    ours = hr.Array(4, pool=pool)
    pool.pause()
    with pytest.raises(RuntimeError, match="paused"):
        export(ours)
    pool.resume()
    ours.free()
    with pytest.raises(ValueError, match="freed"):
        export(ours)


def test_a_capsule_is_taken_once_and_an_untaken_one_ends_its_loan(cpu):
    for keywords, name in [({}, '"dltensor"'), ({"max_version": (2, 0)}, '"dltensor_versioned"')]:
        capsule = hr.Array(4).__dlpack__(**keywords)
        assert name in repr(capsule)
        assert allocated(cpu) > 0
        del capsule
        assert allocated(cpu) == 0
    capsule = np.ones(2).__dlpack__()
    assert hr.from_dlpack(capsule).tolist() == [1, 1]
    with pytest.raises(ValueError, match="no longer"):
        hr.from_dlpack(capsule)
    with pytest.raises(TypeError, match="__dlpack__, not list"):
        hr.from_dlpack([1])


def test_an_array_of_ours_comes_back_as_a_view(device):
    ours = hr.Array((1, 2), layout="NC")
    view = hr.from_dlpack(ours)
    assert (view.address, view.pool, view.layout) == (ours.address, device.pool, "NC")


def test_read_only_memory_stays_so(cpu, kernels):
    source = np.ones(4, np.float32)
    source.flags.writeable = False
    x, y, scale = hr.from_dlpack(source), hr.Array(4), kernels["scale"]
    assert (x.is_read_only, y.is_read_only) == (True, False)
    scale.launch(4, y, x, 3)
    assert y.tolist() == [3] * 4

    graph = hr.Graph()
    weight = graph.weight("w", 16)
    graph.fill(weight, 0)
    graph.bind(weight, y)
    graph.launch()
    graph.bind(weight, x)
    for write in [
        lambda: scale.launch(4, x, y, 3),
        lambda: x[1:].fill(0),
        lambda: x.copy_from(y),
        lambda: x.copy_from(bytes(16)),
        graph.launch,
    ]:
        with pytest.raises(ValueError, match="read-only"):
            write()
    assert not np.from_dlpack(x).flags.writeable
    assert not np.asarray(x).flags.writeable
    with pytest.raises(BufferError, match="read-only"):
        x.__dlpack__()
    with pytest.raises(TypeError, match="read-write"):
        y.read_into(x)
    assert np.from_dlpack(x, copy=True).flags.writeable
    assert source.tolist() == [1] * 4


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: np.ones((2, 3)).T, "strided: axis 1 steps by 3"),
        (lambda: np.ones(4)[::-1], "steps by -1"),
        (lambda: np.broadcast_to(np.ones(1), 4), "steps by 0"),
        (lambda: np.ones(9, np.uint8)[1:].view(np.float32), "misaligned"),
    ],
)
def test_what_an_array_cannot_describe_is_refused_and_given_back(cpu, make, cause):
    source = make()
    alive = weakref.ref(source)
    with pytest.raises(BufferError, match=cause):
        hr.from_dlpack(source)
    del source
    assert alive() is None


def test_the_stride_of_an_axis_of_one_does_not_matter(cpu):
    assert hr.from_dlpack(np.arange(6).reshape(2, 3)[::2]).tolist() == [[0, 1, 2]]


def test_any_device_exports_a_copy_to_the_host(device):
    ours, side = hr.Array(3, "uint8"), hr.Stream()
    ours.fill(5, side)
    theirs = np.from_dlpack(ours, device="cpu", copy=True)
    assert theirs.tolist() == [5, 5, 5]
    theirs[0] = 0
    assert ours.tolist() == [5, 5, 5]


def test_memory_that_the_host_cannot_touch_is_not_shared_with_it(sim):
    ours = hr.Array.from_host([1], dtype="int8")
    for share, cause in [
        (memoryview, "cannot touch the memory of sim:0"),
        (np.from_dlpack, "cannot name the memory of sim:0"),
        (lambda x: np.from_dlpack(x, device="cpu", copy=False), "only by a copy"),
        (lambda x: x.__dlpack__(dl_device=(2, 0)), r"device \(2, 0\)"),
    ]:
        with pytest.raises(BufferError, match=cause):
            share(ours)
    assert np.asarray(ours).tolist() == [1]
    assert not hasattr(ours, "__cuda_array_interface__")
    with pytest.raises(TypeError, match="no CUDA stream"):
        sim.current_stream.__cuda_stream__()


def test_pinned_memory_is_the_hosts(device):
    ours = hr.Array(2, "uint8", pool=device.pinned_pool)
    ours.fill(3)
    assert np.from_dlpack(ours).ctypes.data == ours.host_address
    assert memoryview(ours).tolist() == [3, 3]


def test_host_memory_takes_no_stream(cpu, hold):
    ours = hr.Array(1)
    with pytest.raises(ValueError, match="no streams"):
        ours.__dlpack__(stream=1)
    with pytest.raises(ValueError, match="stream is on sim:0"):
        hr.from_dlpack(np.ones(1), stream=hr.Device("sim:0").default_stream)
    gate = hold(cpu.current_stream)
    ours.fill(0)
    ours.__dlpack__(stream=-1)  # does not wait
    gate.open()


def test_the_buffer_protocol_gives_what_is_asked_for(cpu):
    ours = hr.Array.from_host([[1, 2, 3], [4, 5, 6]], dtype="int16")
    with memoryview(ours) as view:
        assert (view.format, view.shape, view.strides) == ("h", (2, 3), (6, 2))
    with memoryview(ours.buffer[2:6]) as view:
        assert (view.format, view.tolist()) == ("B", [2, 0, 3, 0])
    assert hashlib.sha1(ours).digest() == hashlib.sha1(ours.read()).digest()
    assert bytes(hr.Buffer(0)) == b""
    with pytest.raises(BufferError, match="no bfloat16"):
        memoryview(hr.Array(1, "bfloat16"))
    fortran_order, view = 0x58, ctypes.create_string_buffer(128)
    with pytest.raises(BufferError, match="Fortran"):
        ctypes.pythonapi.PyObject_GetBuffer(ctypes.py_object(ours), view, fortran_order)


# Takes a versioned capsule as a library in C would, and calls its deleter without the GIL.
CONSUMER = """
#include <headrace/dlpack.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

static hr_dlpack_versioned *kept;
static void *drop(void *tensor) {
    ((hr_dlpack_versioned *)tensor)->deleter(tensor);
    return NULL;
}
static void drop_kept(void) {
    printf("%d", *(char *)kept->tensor.data);
    drop(kept);
}
void drop_on_a_thread(void *tensor) {
    pthread_t thread;
    pthread_create(&thread, NULL, drop, tensor);
    pthread_join(thread, NULL);
}
void drop_at_exit(void *tensor) { kept = tensor, atexit(drop_kept); }
"""


def test_a_deleter_runs_on_any_thread_and_after_the_interpreter(build_library, run_python):
    result = run_python(f"""
        import ctypes, headrace as hr, numpy as np
        consumer, api = ctypes.CDLL("{build_library(CONSUMER)}"), ctypes.pythonapi
        api.PyCapsule_GetPointer.restype = ctypes.c_void_p
        USED = b"used_dltensor_versioned"

        def take(array):
            capsule = ctypes.py_object(array.__dlpack__(max_version=(1, 0)))
            api.PyCapsule_SetName(capsule, USED)
            return ctypes.c_void_p(api.PyCapsule_GetPointer(capsule, USED))

        consumer.drop_on_a_thread(take(hr.Array(1)))
        consumer.drop_on_a_thread(take(hr.from_dlpack(np.ones(1))))
        hr.Device().release()
        consumer.drop_at_exit(take(hr.Array.from_host([7], dtype="int8")))
        left = np.from_dlpack(hr.from_dlpack(np.from_dlpack(hr.Array(1))))
    """)
    assert (result.returncode, result.stdout, result.stderr) == (0, "7", "")


def test_a_host_function_may_drop_the_last_loan(cpu):
    loans = [np.from_dlpack(hr.Array(1))]
    cpu.current_stream.launch_host(loans.clear)
    cpu.synchronize()
    assert allocated(cpu) == 0


# ---- Functions ----


def test_a_ctypes_kernel_gets_each_kind_of_argument(cpu):
    signature = "out double y, in x, i32 a, i64 b, u32 c, u64 d, f32 e, f64 f"
    threads = set()

    @foreign.kernel_type(signature)
    def kernel(arguments, tile):
        given = arguments[0]
        first = ctypes.c_uint8.from_address(given.x).value
        values = [first, given.a, given.b, given.c, given.d, given.e, given.f]
        for i in range(tile[0].begin, tile[0].end):
            given.y[i] = values[i]
        threads.add(threading.get_ident())

    y, numbers = hr.Array(7, "float64"), [-1, -(2**40), 2**32 - 1, 2**63, 0.5, 0.1]
    hr.Kernel.from_function(kernel, signature).launch(7, y, hr.Array.from_host(b"a"), *numbers)
    assert y.tolist() == [97, *numbers]
    assert threading.get_ident() not in threads


def test_a_ctypes_kernel_can_fail(cpu):
    @foreign.kernel_type("")
    def kernel(_, tile):
        tile[0].failure = b"on purpose"

    stream = hr.Stream()
    hr.Kernel.from_function(kernel, "").launch(1, stream=stream)
    with pytest.raises(hr.ExecutionError, match="on purpose"):
        stream.synchronize()


def test_a_ctypes_native_call_gets_its_call(cpu):
    @foreign.native_type("out int64_t y, i32 a")
    def native(call):
        given = call[0].arguments[0]
        given.y[0] = call[0].items + call[0].user + given.a
        return 0

    y = hr.Array(1, "int64")
    hr.Kernel.from_native(native, "out int64_t y, i32 a", user=20).launch(300, y, 1)
    assert y.tolist() == [321]
