"""The package and the examples on the double of AMD's runtime. tests/hip has the C tests."""

import os
import re
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from conftest import BUILD, ROOT, run_program

pytestmark = pytest.mark.vendors

HERE = Path(__file__).parent

# What another library does with the runtime.
RUNTIME = """
import ctypes, sys, threading, types
from ctypes import byref, c_size_t, c_void_p

gpu, runtime, Record = hr.Device("gpu"), ctypes.CDLL("libamdhip64.so.7"), types.SimpleNamespace

def hip(name, *arguments):
    words = (c_size_t(each) if isinstance(each, int) else each for each in arguments)
    assert getattr(runtime, name)(*words) == 0, name

def new_stream():
    hip("hipStreamCreateWithPriority", byref(handle := c_void_p()), 1, 0)
    return handle.value

is_done = lambda stream: runtime.hipStreamQuery(c_size_t(stream)) == 0
"""

CAPTURE = """
#include <functional>
using Pool = std::pair<unsigned long long, unsigned long long>;
extern "C" {
void *headrace_cuda_allocate(std::size_t, int, void *);
void headrace_cuda_free(void *, std::size_t, int, void *);
void headrace_cuda_begin_capture(int, Pool, std::function<bool(struct ihipStream_t *)>);
void headrace_cuda_end_capture(int, Pool), headrace_cuda_release_graph_pool(int, Pool);

void capture(void *stream) {
    headrace_cuda_begin_capture(0, {1, 0}, [=](ihipStream_t *each) { return each == stream; });
    headrace_cuda_free(headrace_cuda_allocate(1000, 0, stream), 1000, 0, stream);
    headrace_cuda_end_capture(0, {1, 0});
    headrace_cuda_release_graph_pool(0, {1, 0});
}
}
"""


def with_the_hip_double():
    folder = BUILD / "hip_double"
    assert (folder / "libamdhip64.so.7").exists(), "run tools/test-hip.sh first"
    return {
        "LD_LIBRARY_PATH": ":".join(filter(None, [str(folder), os.environ.get("LD_LIBRARY_PATH")])),
        "HEADRACE_GPU_DRIVER": "hip",
        "ROCM_PATH": "",
    }


@pytest.fixture
def on_the_double(in_new_process):
    return lambda script: in_new_process(RUNTIME + textwrap.dedent(script), **with_the_hip_double())


def test_gpt2_matches_numpy():
    run_program(
        *(sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "-k", "gpu"),
        HERE / "test_gpt2.py",
        HEADRACE_TEST_DEVICES="gpu",
        HEADRACE_CACHE_DIR=str(BUILD / "examples" / "double-cache"),
        **with_the_hip_double(),
    )


def test_gpu_check_runs_the_steps_that_apply(tmp_path):
    script = ROOT / "tools" / "gpu-check.sh"
    run_program(script, "--output", tmp_path, "graphs", "first.c", **with_the_hip_double())
    report = (tmp_path / "report.txt").read_text()
    assert "NOT A GPU: 2 x HIP test double (gfx942:sramecc+:xnack-), HIP 7.1" in report
    assert re.search(r"^graphs .* does not apply\nfirst.c .* passed$", report, re.MULTILINE)


def test_rocm_path_comes_before_the_loaders_path(in_new_process):
    real = {"ROCM_PATH": str(ROOT / "build" / "hip"), "HIP_VISIBLE_DEVICES": "-1"}
    script = """
        with raises(ValueError, "HIP runtime finds no GPU"):
            hr.Device("gpu")
    """
    in_new_process(textwrap.dedent(script), **with_the_hip_double() | real)


def test_the_frameworks_names_tell_of_rocm(on_the_double):
    on_the_double("""
        facts = gpu.properties
        assert (facts.driver, facts.warp_size) == ("hip", 64)
        assert facts.architecture == "gfx942:sramecc+:xnack-"
        assert hr.hal.get_arch_list("GPU") == "gfx942"
        assert hr.device.is_compiled_with_rocm()
        assert hr.Device("dcu:1") is hr.Device("gpu:1")
    """)


def test_dlpack_has_rocms_device_type_and_streams(on_the_double):
    on_the_double("""
        ours, theirs, gate = hr.Stream(gpu), new_stream(), threading.Event()
        array = hr.Array((4,), "uint8", gpu)
        assert array.__dlpack_device__() == (10, 0)
        for forbidden in 1, 2:
            with raises(ValueError, "ROCm's is 0"):
                array.__dlpack__(stream=forbidden)

        array.__dlpack__()  # starts the default stream, which a host function would hold up
        ours.launch_host(lambda: gate.wait(120))
        array.fill(7, stream=ours)
        for stream in theirs, None:
            array.__dlpack__(stream=stream)
            assert not is_done(stream or 0)
        gate.set()
        ours.synchronize()

        asked = []
        producer = Record(
            __dlpack_device__=array.__dlpack_device__,
            __dlpack__=lambda **given: asked.append(given["stream"]) or array.__dlpack__(**given),
        )
        for handle in 0, theirs:
            again = hr.from_dlpack(producer, stream=hr.Stream.wrap(handle, gpu))
            assert again.address == array.address and again.tolist() == [7] * 4
        assert asked == [0, theirs]
    """)


def test_cudas_protocols_are_refused(on_the_double):
    on_the_double("""
        array = hr.Array((4,), "uint8", gpu)
        assert not hasattr(array, "__cuda_array_interface__")
        interface = {"shape": (4,), "typestr": "|u1", "data": (array.address, False), "version": 2}
        with raises(ValueError, "use from_dlpack"):
            hr.from_cuda_array(Record(__cuda_array_interface__=interface))
        with raises(ValueError, "wrap the stream's handle"):
            hr.Stream.wrap(Record(__cuda_stream__=lambda: (0, 1)))
        with raises(TypeError, "no CUDA stream"):
            gpu.current_stream.__cuda_stream__()
    """)


def test_cupy_must_be_built_for_the_same_driver(on_the_double):
    on_the_double("""
        hooks, stream = [], Record(ptr=new_stream(), is_capturing=lambda: False)
        cuda = Record(
            set_allocator=hooks.append,
            get_current_stream=lambda: stream,
            runtime=Record(getDevice=lambda: 0, is_hip=False),
            UnownedMemory=lambda ptr, size, owner, device_id: Record(**locals()),
            MemoryPointer=lambda memory, offset: memory,
        )
        their_pool = Record(get_limit=lambda: 0)
        sys.modules["cupy"] = Record(cuda=cuda, get_default_memory_pool=lambda: their_pool)
        with raises(hr.UnsupportedError, "CuPy was built for CUDA, but"):
            hr.allocators.use_for_cupy()
        assert not hooks
        cuda.runtime.is_hip = True
        hr.allocators.use_for_cupy()
        memory = hooks[0](1000)
        assert hr.Buffer.find(memory.ptr, gpu).nbytes == 1000
    """)


def test_the_hook_for_pytorch_calls_hips_runtime(on_the_double, tmp_path):
    """PyTorch's build for ROCm is not here, so the hook's functions are called as it would."""
    pytest.importorskip("torch")
    caller = tmp_path / "caller.so"
    command = [
        *os.environ.get("CXX", "c++").split(),
        "-shared",
        "-fPIC",
        "-xc++",
        "-",
        "-o",
        caller,
    ]
    subprocess.run(command, input=CAPTURE, text=True, check=True)
    on_the_double(f"""
        import torch
        from headrace.allocators._shim import load_shim

        if torch.version.cuda:
            with raises(hr.UnsupportedError, "HEADRACE_GPU_DRIVER=cuda"):
                hr.allocators.use_for_torch_cuda()
        shim, stream, size = load_shim(), c_void_p(new_stream()), c_size_t(1 << 24)
        shim.headrace_cuda_allocate.restype = c_void_p
        address = shim.headrace_cuda_allocate(size, 0, stream)
        assert gpu.memory_stats().current.requested == size.value
        assert runtime.hip_double_count(b"hipStreamIsCapturing") > 0
        shim.headrace_cuda_free(c_void_p(address), size, 0, stream)

        # A graph's pool is given back only once the device has drained.
        ctypes.CDLL(shim._name, ctypes.RTLD_GLOBAL)
        ctypes.CDLL({str(caller)!r}).capture(stream)
        hip("hipSetDevice", 1)
        shim.headrace_cuda_empty_cache()
        assert runtime.hip_double_count(b"hipDeviceSynchronize") > 0
        assert gpu.memory_stats().current.reserved == 0
        hip("hipGetDevice", byref(current := ctypes.c_int()))
        assert current.value == 1
    """)
