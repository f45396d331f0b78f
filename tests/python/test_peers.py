"""Our signatures and argument errors against the packages that `make test-peers` installs.

Each difference is listed here as (theirs, ours), and docs/porting.md explains it.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from conftest import ROOT

pytestmark = pytest.mark.peers

PROBE = Path(__file__).with_name("peer_probe.py")
PEERS = ROOT / "build" / "peers"

MINDSPORE_CALLS = """
    set_device(1)  set_device('TPU')  set_device('CPU',-1)  set_device('CPU','0')
    runtime.dispatch_threads_num('2')  runtime.dispatch_threads_num(True)
    runtime.dispatch_threads_num(None)  runtime.dispatch_threads_num(0)
    runtime.set_kernel_launch_group('2')  runtime.set_kernel_launch_group(None)
    runtime.set_kernel_launch_group(0)  runtime.set_kernel_launch_group(2,0)
    runtime.set_kernel_launch_group(3)  runtime.set_kernel_launch_capture(1)
    runtime.set_kernel_launch_capture(True,'a')  runtime.set_kernel_launch_capture(False,[1])
    runtime.set_memory(2)  runtime.set_memory(None)  runtime.set_memory('2MB')
    runtime.set_memory('0GB')  runtime.set_memory('02GB')  runtime.set_memory(max_size='-1GB')
    runtime.set_memory(optimize_level='O2')  runtime.set_memory(huge_page_reserve_size='1')
    runtime.set_cpu_affinity(True,'0-1')  runtime.set_cpu_affinity(True,[0])
    runtime.set_cpu_affinity(True,['a'])  runtime.set_cpu_affinity(True,None,[])
    runtime.set_cpu_affinity(True,None,{'main':0})
    runtime.set_cpu_affinity(True,None,{'main':[-1]})
    runtime.set_cpu_affinity(True,bind_file=1)  runtime.set_cpu_affinity(True,bind_file='absent')
    runtime.memory_replay(1)  runtime.PluggableAllocator('./absent.so','a','b')
    runtime.PluggableAllocator('libc.so.6','absent','free')  runtime.MemPool(1)
    runtime.use_mem_pool(1).__enter__()  runtime.Stream('1')  runtime.Stream(True)
    runtime.Stream(stream_id='1')  runtime.Event(1)  runtime.Event(False,'no')
    runtime.Event().record(1)  runtime.Event().wait(1)  runtime.Event().elapsed_time(1)
    runtime.Event().query()  runtime.StreamCtx(1)  runtime.StreamCtx(None)
    runtime.set_cur_stream(1)  runtime.set_cur_stream(None)  runtime.get_device_limit('0')
    runtime.set_device_limit(0,'1')  runtime.get_stream_limit(1)  runtime.set_stream_limit(1)
    runtime.reset_stream_limit(1)  runtime.StreamLimitCtx(1)
    hal.is_available('cpu')  hal.is_available(None)  hal.is_initialized('TPU')
    hal.device_count(1)  hal.device_count('TPU')  hal.device_count('Ascend')
    hal.get_device_name('0')  hal.get_device_name(-1)  hal.get_device_name(1)
    hal.get_device_capability(0)  hal.get_device_properties(1)  hal.get_arch_list(1)
    hal.memory_allocated(1)  hal.memory_allocated('TPU')
    hal.contiguous_tensors_handle.combine_tensor_list_contiguous(1)
    hal.contiguous_tensors_handle.combine_tensor_list_contiguous([1])
"""

PADDLE_CALLS = """
    device.set_device('cpu')  device.set_device('CPU')  device.set_device(device.CPUPlace())
    device.set_device('tpu')  device.set_device('gpu:x')  device.set_device('gpu:99')
    device.set_device('xpu')  device.set_device('')  device.set_device(1.5)  device.set_device(99)
    device.device_guard('tpu')  device.device_guard(1.5)  device.device_guard('cpu').__enter__()
    device.device_count()  device.device_count('tpu')  device.cuda.device_count()
    device.xpu.device_count()  device.XPUPlace(-1)  device.get_cudnn_version()
    device.is_compiled_with_custom_device('npu')  device.is_compiled_with_custom_device(1)
    device.get_device_properties('tpu')  device.get_device_properties('cpu')
    device.Stream('tpu')  device.Stream('cpu')  device.Stream(stream_base=1)  device.Event()
    device.current_stream('tpu')  device.current_stream('cpu')  device.set_stream(1)
    device.stream_guard(None).__enter__()  device.stream_guard(1).__enter__()
    device.synchronize('tpu')  device.synchronize('cpu')  device.memory_allocated('tpu')
    device.memory_allocated()  device.empty_cache()  device.cuda.memory_allocated('cpu')
    device.cuda.get_device_properties('cpu')
"""

MINDSPORE_DIFFERENCES = {
    # We raise what its documentation says.
    "runtime.set_cpu_affinity(True,[0])": ("ValueError", "TypeError"),
    "runtime.set_cpu_affinity(True,None,{'main':0})": ("ValueError", "TypeError"),
}

EVENT_FLAGS = "enable_timing=False, blocking=False, interprocess=False"
PADDLE_DIFFERENCES = {
    "device.Event": (EVENT_FLAGS, f"device=None, {EVENT_FLAGS}"),
    "device.device_count": ("", "dev_type=None"),
    "device.device_count('tpu')": ("TypeError", "ValueError"),
    "device.get_device": ("input=None", ""),
    "device.cuda.stream_guard": ("stream", "stream=None"),
    # It does not check these arguments.
    "device.set_stream(1)": ("AttributeError", "TypeError"),
    "device.stream_guard(1).__enter__()": ("AttributeError", "TypeError"),
    # Its CPU package cannot make these calls.
    "device.set_device(device.CPUPlace())": ("AttributeError", "accepted"),
    "device.get_device_properties('tpu')": ("NameError", "ValueError"),
    "device.get_device_properties('cpu')": ("NameError", "accepted"),
    "device.Stream('cpu')": ("NameError", "accepted"),
    "device.Event()": ("NameError", "accepted"),
    "device.current_stream('cpu')": ("TypeError", "accepted"),
    "device.synchronize('cpu')": ("TypeError", "accepted"),
    "device.memory_allocated('tpu')": ("AttributeError", "ValueError"),
    "device.memory_allocated()": ("AttributeError", "accepted"),
    "device.empty_cache()": ("AttributeError", "accepted"),
}
ONLY_IN_PADDLE = """BFloat16Tensor BoolTensor ByteTensor CharTensor DoubleTensor FloatTensor
    HalfTensor IntTensor LongTensor ShortTensor get_rng_state set_rng_state ipc_collect
    is_bf16_supported cuda.vmm_compact xpu.set_debug_level manual_seed"""


def probe(python, package, modules, calls, folder):
    result = subprocess.run(
        [python, PROBE, package, *modules.split()],
        input=json.dumps(calls.split()),
        cwd=folder,
        env={**os.environ, "HEADRACE_DEVICE": "cpu"},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stderr
    return json.loads(next(line for line in result.stdout.splitlines() if line.startswith('{"')))


def compare(distribution, package, *how):
    """What both have but not alike, and the exported names that only the peer has."""
    theirs = probe(PEERS / distribution / "bin" / "python", package, *how)
    ours = probe(sys.executable, "headrace", *how)
    both = [key for key in ours if theirs.get(key) is not None]
    assert len(both) > 100
    # Our waits also take a timeout, which changes no call that the peer accepts.
    unlike = {key: (theirs[key], ours[key].removesuffix("timeout=None")) for key in both}
    return {key: pair for key, pair in unlike.items() if pair[0] != pair[1]}, theirs.keys() - ours


def test_mindspore(tmp_path):
    modules = "runtime hal hal.contiguous_tensors_handle"
    unlike, absent = compare("mindspore", "mindspore", modules, MINDSPORE_CALLS, tmp_path)
    assert (unlike, absent) == (MINDSPORE_DIFFERENCES, set())


def test_paddle(tmp_path):
    modules = "device device.cuda device.xpu"
    unlike, absent = compare("paddlepaddle", "paddle", modules, PADDLE_CALLS, tmp_path)
    assert unlike == PADDLE_DIFFERENCES
    assert absent == {f"device.{name}" for name in ONLY_IN_PADDLE.split()}
