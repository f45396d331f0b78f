"""Our pool under PyTorch's CUDA allocator and under CuPy, on the double of the driver.

PyTorch's pluggable allocator is the real one, called from torch_caller.cpp. CuPy is a stand-in.
allocators_on_gpu.py has the tests for a real GPU.
"""

import os
import platform
import subprocess
import textwrap
from pathlib import Path

import pytest

from conftest import with_the_double

HERE = Path(__file__).parent

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="the double needs x86-64")

# What the other library does with the driver.
DRIVER = """
import ctypes, threading
from ctypes import byref, c_size_t, c_void_p

MIB = 1 << 20
SIZE = 16 * MIB
driver, pool = ctypes.CDLL("libcuda.so.1"), hr.Device("gpu:0").pool
usage = lambda: pool.verify() or pool.memory_stats().current

def words(arguments):
    return (c_size_t(each) if isinstance(each, int) else each for each in arguments)

def cuda(name, *arguments):
    assert getattr(driver, name)(*words(arguments)) == 0, name

def made_by(name, *arguments):
    cuda(name, byref(handle := c_void_p()), *arguments)
    return handle.value

context = made_by("cuDevicePrimaryCtxRetain", 0)
cuda("cuCtxSetCurrent", context)
new_stream = lambda: made_by("cuStreamCreate", 1)
synchronize = lambda: cuda("cuCtxSynchronize_v2", context)
begin_capture = lambda stream: cuda("cuStreamBeginCapture_v2", stream, 0)
end_capture = lambda stream: cuda("cuStreamEndCapture", stream, byref(c_void_p()))

@contextlib.contextmanager
def held(stream):
    gate = threading.Event()
    function = ctypes.CFUNCTYPE(None, c_void_p)(lambda _: gate.wait(120))
    cuda("cuLaunchHostFunc", stream, function, 0)
    try:
        yield
    finally:
        gate.set()
        synchronize()
"""

CUPY_STAND_IN = """
import sys, types

class Stream:
    destroyed = 0

    def __init__(self, ptr=None):
        self.ptr = new_stream() if ptr is None else ptr

    def is_capturing(self):
        cuda("cuStreamIsCapturing", self.ptr, byref(status := ctypes.c_int()))
        return status.value != 0

    @property
    def done(self):
        return driver.cuStreamQuery(c_size_t(self.ptr)) == 0

    def __del__(self):
        if self.ptr and not sys.is_finalizing():
            cuda("cuStreamDestroy_v2", self.ptr)
            Stream.destroyed += 1

class OutOfMemoryError(MemoryError):
    pass

Record = types.SimpleNamespace
state = Record(device=0, stream=Stream(0), allocator=None, limit=0)
their_pool = Record(get_limit=lambda: state.limit)
sys.modules["cupy"] = Record(get_default_memory_pool=lambda: their_pool, cuda=Record(
    set_allocator=lambda allocator: setattr(state, "allocator", allocator),
    get_current_stream=lambda: state.stream,
    runtime=Record(getDevice=lambda: state.device, is_hip=False),
    memory=Record(OutOfMemoryError=OutOfMemoryError),
    UnownedMemory=lambda ptr, size, owner, device_id: Record(**locals()),
    MemoryPointer=lambda mem, offset: Record(mem=mem, ptr=mem.ptr + offset),
))

def allocate(size, stream):
    state.stream = stream
    return state.allocator(size)

hr.allocators.use_for_cupy()
"""


@pytest.fixture
def on_the_double(in_new_process):
    path = with_the_double()["LD_LIBRARY_PATH"]  # the usual cache already has the shim

    def run(*scripts):
        in_new_process(DRIVER + "".join(map(textwrap.dedent, scripts)), LD_LIBRARY_PATH=path)

    return run


def test_cupys_memory_follows_its_streams_and_devices(on_the_double):
    script = """
        first, second = Stream(), Stream()
        allocate(3 * SIZE, first), allocate(0, second)
        synchronize()
        memory = allocate(SIZE, first)
        address = memory.ptr
        assert usage().requested == memory.mem.size == SIZE
        with held(first.ptr):
            del memory
            assert allocate(SIZE, first).ptr == address != allocate(SIZE, second).ptr
        assert allocate(SIZE, second).ptr == address

        pool.limit = 4 * SIZE
        with raises(OutOfMemoryError, f"({5 * SIZE}, 0, {4 * SIZE})"):
            allocate(5 * SIZE, first)
        begin_capture(first.ptr)
        with raises(hr.UnsupportedError, "while its stream is captured"):
            allocate(1, first)
        end_capture(first.ptr)
        with raises(ValueError, "per-thread"):
            allocate(1, Record(ptr=2, is_capturing=lambda: False))

        state.device = 1
        kept_to_the_end = allocate(100, Stream(0))
        assert kept_to_the_end.mem.device_id == 1
        assert hr.Buffer.find(kept_to_the_end.ptr, "gpu:1").nbytes == 100
    """
    on_the_double(CUPY_STAND_IN, script)


def test_an_array_outlives_the_work_of_another_stream_that_may_read_it(on_the_double):
    script = """
        first, reader, bystander = Stream(), Stream(), Stream()
        allocate(3 * SIZE, first), allocate(100, bystander), allocate(100, reader)
        synchronize()
        memory = allocate(SIZE, first)
        address = memory.ptr
        result = allocate(100, reader)
        with held(reader.ptr):
            del memory
            assert allocate(SIZE, first).ptr != address

        memory = allocate(SIZE, first)
        assert memory.ptr == address
        with held(bystander.ptr):
            del memory
            assert allocate(SIZE, first).ptr == address
    """
    on_the_double(CUPY_STAND_IN, script)


def test_cupys_own_limit_still_holds(on_the_double):
    script = """
        state.limit, stream = 2 * SIZE, Stream()
        kept, not_cupys = allocate(SIZE, stream), hr.Buffer(SIZE, "gpu:0")
        for _ in range(2):
            allocate(SIZE, stream)
        with raises(OutOfMemoryError, f"({SIZE + 1}, {SIZE}, {2 * SIZE})"):
            allocate(SIZE + 1, stream)
    """
    on_the_double(CUPY_STAND_IN, script)


def test_cupys_streams_live_while_needed_and_do_not_pile_up(on_the_double):
    script = """
        kept = allocate(100, Stream())  # the double aborts if a destroyed stream is used
        for _ in range(200):
            allocate(100, Stream())
            synchronize()
        assert Stream.destroyed > 50
        state.allocator = state.stream = None  # as when CuPy is given another
        del kept
        assert usage().allocated == 0
    """
    on_the_double(CUPY_STAND_IN, script)


@pytest.fixture(scope="module")
def torch_caller(tmp_path_factory):
    import torch

    from headrace.allocators._shim import compiler_options

    site = Path(torch.__path__[0]).parent
    # NVIDIA's wheels lack the runtime's crt/ folder, which Triton's has.
    folders = [*site.glob("nvidia/*/include"), site / "triton/backends/nvidia/include"]
    library = tmp_path_factory.mktemp("caller") / "caller.so"
    command = [*os.environ.get("CXX", "c++").split(), HERE / "torch_caller.cpp", "-o", library]
    options = [*compiler_options(), "-O0", *(f"-I{folder}" for folder in folders)]
    subprocess.run([*command, *options, "-lc10_cuda", "-ltorch_cuda"], check=True)
    return library


@pytest.mark.torch
def test_each_hook_of_torchs_pluggable_allocator(on_the_double, torch_caller):
    on_the_double(f"""
        hr.allocators.use_for_torch_cuda()
        hr.allocators.use_for_torch_cuda()
        caller = ctypes.CDLL({str(torch_caller)!r})

        def call(name, *arguments):
            function = getattr(caller, name)
            function.restype = ctypes.c_char_p
            if thrown := function(*words(arguments)):
                raise RuntimeError(thrown.decode())

        def allocate(size, stream, device=0):
            call("allocate", size, device, stream, byref(pointer := c_void_p()))
            return pointer.value

        def probe(size, stream):
            call("deallocate", address := allocate(size, stream))
            return address

        first, second = new_stream(), new_stream()
        probe(3 * SIZE, first), probe(1, second)
        pool.device.synchronize()
        assert allocate(0, first) is None
        assert hr.Buffer.find(allocate(100, 0, device=1), "gpu:1").nbytes == 100

        address = allocate(SIZE, first)
        assert usage().requested == SIZE
        call("record_stream", address, second)
        call("record_stream", 512, second)
        with held(second):
            call("deallocate", address)
            assert probe(SIZE, first) != address
        assert probe(SIZE, first) == address

        call("begin_capture", 1, first)
        begin_capture(first)
        temporary = probe(SIZE, first)
        assert probe(SIZE, first) == temporary != probe(SIZE, second)
        end_capture(first)
        call("end_capture", 1)
        call("empty_cache")
        assert usage().allocated == SIZE and probe(SIZE, first) != temporary
        call("release_pool", 1)
        call("empty_cache")
        assert usage().reserved == 0

        begin_capture(first)
        with raises(RuntimeError, "not by torch.cuda.graph"):
            allocate(SIZE, first)
        end_capture(first)
        assert usage().allocated == 0

        call("set_percentage", 25)
        assert pool.limit == pool.device.properties.total_memory // 4
        with raises(RuntimeError, "OutOfMemoryError: out of memory: the pool 'default' of gpu:0"):
            allocate(pool.limit + 1, first)
    """)


@pytest.mark.torch
def test_torch_gets_no_mapped_pages_if_the_gpus_are_not_peers(
    on_the_double, torch_caller, monkeypatch
):
    monkeypatch.setenv("CUDA_DOUBLE_WITHOUT", "peers")
    on_the_double(f"""
        hr.allocators.use_for_torch_cuda()
        allocate = ctypes.CDLL({str(torch_caller)!r}).allocate
        allocate.restype = ctypes.c_char_p
        assert allocate(*words([SIZE, 0, 0, byref(c_void_p())])) is None
        assert pool.device.memory_stats().current.requested == SIZE
        assert driver.cuda_double_count(b"cuMemCreate") == 0
    """)


@pytest.mark.torch
def test_without_a_gpu_torchs_allocator_is_left_alone(in_new_process):
    script = """
        import torch
        with raises(ValueError, "gpu"):
            hr.allocators.use_for_torch_cuda()
        assert torch.cuda.get_allocator_backend() == "native"
    """
    in_new_process(script, CUDA_VISIBLE_DEVICES="")
