"""The sample device of Paddle's own wheels, as a plug-in, in two layouts of its table."""

import os
import subprocess
import sysconfig

import pytest

from conftest import ROOT, VENDORS, run_program

TABLE_SIZES = {"2.6": 912, "3.3": 1128}

# The sample has no entry point. It has 1 MiB, which is too little for the conformance suite.
ENTRY = """
#include <cstdlib>
#include <string>
#include <vector>
#include "paddle/phi/backends/custom/fake_cpu_device.h"

void InitPlugin(CustomRuntimeParams *given) {
    PADDLE_CUSTOM_RUNTIME_CHECK_VERSION(given);
    InitFakeCPUDevice(given);
    if (!getenv("SAMPLE_IS_LARGE")) return;
    global_free_memory = 1 << 30;
    given->interface->device_memory_stats = [](const C_Device, size_t *total, size_t *free) {
        *total = 1 << 30, *free = global_free_memory;
        return C_SUCCESS;
    };
}
"""


@pytest.fixture(scope="module", params=TABLE_SIZES)
def version(request):
    return request.param


def compile_against(version, *options, source=None):
    headers = VENDORS / f"paddle-{version}" / "paddle" / "include"
    command = ["c++", "-std=c++17", "-isystem", headers, *options]
    subprocess.run(command, input=source, text=True, check=True)


@pytest.fixture(scope="module")
def sample(version, tmp_path_factory):
    """The variable under which a new process finds it."""
    folder = tmp_path_factory.mktemp("plugins")
    options = "-shared", "-fPIC", "-o", folder / "sample.so", "-xc++", "-"
    compile_against(version, *options, source=ENTRY)
    return {"CUSTOM_DEVICE_ROOT": str(folder)}


@pytest.mark.vendors
def test_our_declarations_are_paddles(version):
    options = "-fsyntax-only", f"-DTABLE_SIZE={TABLE_SIZES[version]}", f"-I{ROOT}/backends/paddle"
    compile_against(version, *options, ROOT / "tests" / "paddle" / "check_api.cpp")


@pytest.mark.vendors
def test_it_serves_paddles_interface_as_it_is(in_new_process, sample):
    script = """
        paddle = hr
        assert paddle.is_compiled_with_custom_device("FakeCPU")
        assert "fakecpu:0" in paddle.device.get_available_custom_device()
        paddle.device.set_device(paddle.CustomPlace("FakeCPU", 0))
        facts = paddle.device.get_device_properties()
        assert (facts.name, facts.total_memory) == ("FakeCPU V100", 1 << 20)

        side, done = paddle.device.Stream(), paddle.device.Event(enable_timing=True)
        x, y = hr.Buffer(1000), hr.Buffer(1000)
        with paddle.device.stream_guard(side):
            x.fill(7)
            y.copy_from(x)
            done.record()
        done.synchronize()
        assert y.read() == bytes([7]) * 1000 and paddle.device.memory_allocated() == 2048
        with raises(hr.OutOfMemoryError):
            hr.Buffer(1 << 20)
    """
    in_new_process(script, **sample)


@pytest.mark.vendors
def test_conformance(sample):
    output = run_program("headrace-conformance", "fakecpu", SAMPLE_IS_LARGE="1", **sample)
    assert "PASS kernel.call_native" in output
    run_program("test_conflicts_random", TEST_DEVICES="fakecpu,cpu", SAMPLE_IS_LARGE="1", **sample)


@pytest.mark.peers
def test_paddle_and_headrace_use_it_in_one_process(tmp_path):
    peer = ROOT / "build" / "peers" / "paddlepaddle"
    (headers,) = peer.glob("lib/*/site-packages/paddle/include")
    options = "-isystem", headers, "-shared", "-fPIC", "-o", tmp_path / "sample.so", "-xc++", "-"
    subprocess.run(["c++", "-std=c++17", *options], input=ENTRY, text=True, check=True)
    script = f"""if True:
        import sys, paddle
        sys.path.append({sysconfig.get_path("platlib")!r})
        import headrace as hr
        theirs = paddle.to_tensor([1.0, 2.0])._copy_to(paddle.CustomPlace("FakeCPU", 0), True)
        ours = hr.Buffer.wrap(theirs.data_ptr(), 8, "fakecpu")
        ours.copy_from(hr.Array.from_host([3, 4], dtype="float32", device="fakecpu"))
        ours.synchronize()
        assert theirs._copy_to(paddle.CPUPlace(), True).tolist() == [3, 4]
    """
    variables = {**os.environ, "CUSTOM_DEVICE_ROOT": str(tmp_path), "SAMPLE_IS_LARGE": "1"}
    subprocess.run([peer / "bin" / "python", "-c", script], env=variables, cwd=tmp_path, check=True)
