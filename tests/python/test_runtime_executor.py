"""How headrace.runtime has work issued, and on which CPUs. What is set once runs in a process."""

import json
import os
import textwrap

import pytest

import headrace as hr
from headrace import affinity, runtime

CPUS = sorted(os.sched_getaffinity(0))
FIRST, LAST = CPUS[0], CPUS[-1]
needs_two_cpus = pytest.mark.skipif(len(CPUS) < 2, reason="it needs two CPUs")

GRAPH = """
graph = hr.Graph()
result = graph.output("result", 1)
for byte in range(12):
    graph.fill(result, byte)
"""

# Counts the threads that queue a run's commands, as an observer is told of them.
ISSUERS = f"""{GRAPH}
import ctypes, threading
seen = set()
observer = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p)(
    lambda *_: seen.add(threading.get_native_id())
)
library = ctypes.CDLL(hr.get_library())

def issuers():
    seen.clear()
    library.hr_observer_add(observer, None)
    graph.launch()
    library.hr_observer_remove(observer, None)
    assert graph.take(result).read() == bytes([11])
    return len(seen)
"""

# Starts a thread of each kind, and gives their masks by name.
MASKS = f"""{GRAPH}
import pathlib, threading
from concurrent.futures import ThreadPoolExecutor
data = ThreadPoolExecutor(1)
data.submit(hr.affinity.enrol).result()
idle = hr.Module("#include <headrace/kernel.h>\\nHR_KERNEL(idle, HR_I32(n)) {{}}")["idle"]

def masks():
    graph.dispatch = "groups"
    graph.launch()
    idle.launch(1 << 24, 0)
    runtime.synchronize()
    found = dict(main=os.sched_getaffinity(0), data=data.submit(os.sched_getaffinity, 0).result())
    for task in pathlib.Path("/proc/self/task").iterdir():
        if (name := (task / "comm").read_text().strip()).startswith("hr-"):
            found.setdefault(name[3:], set()).update(os.sched_getaffinity(int(task.name)))
    return [sorted(found[name]) for name in ("main", "worker", "dispatch", "stream", "data")]
"""


@pytest.fixture(autouse=True)
def restored_settings(no_launcher):
    before = hr.settings()
    yield
    for name, value in before.items():
        hr.set_setting(name, value)


@pytest.fixture
def after(in_new_process):
    """Runs a script after one of the preludes above."""

    def run(prelude, script, **variables):
        in_new_process(prelude + textwrap.dedent(script), HEADRACE_CPU_THREADS="2", **variables)

    return run


@pytest.mark.parametrize(
    ("call", "error"),
    [
        ("dispatch_threads_num('2')", TypeError),
        ("dispatch_threads_num(True)", TypeError),
        ("dispatch_threads_num(None)", TypeError),
        ("dispatch_threads_num(0)", ValueError),
        ("set_kernel_launch_group(2.0)", TypeError),
        ("set_kernel_launch_group(2, None)", TypeError),
        ("set_kernel_launch_group(0)", ValueError),
        ("set_kernel_launch_group(2, 0)", ValueError),
        ("set_kernel_launch_group(3)", ValueError),
        ("set_kernel_launch_group(65, 65)", ValueError),
        ("set_kernel_launch_group(4, 2**20)", ValueError),
        ("set_kernel_launch_capture(1)", TypeError),
        ("set_kernel_launch_capture(True, 'scale')", TypeError),
        ("set_kernel_launch_capture(True, [1])", TypeError),
        ("set_kernel_launch_capture(True, ['a,b'])", ValueError),
        ("set_cpu_affinity(1)", TypeError),
        ("set_cpu_affinity(True, '0-1')", TypeError),
        ("set_cpu_affinity(True, [0])", TypeError),
        ("set_cpu_affinity(True, ['0-'])", ValueError),
        ("set_cpu_affinity(True, ['0,'])", ValueError),
        ("set_cpu_affinity(True, ['1-0'])", ValueError),
        ("set_cpu_affinity(False, [''])", ValueError),
        ("set_cpu_affinity(True, ['8191'])", RuntimeError),
        ("set_cpu_affinity(True, {'card0': ['0']})", ValueError),
        ("set_cpu_affinity(True, {'device0': '0'})", ValueError),
        ("set_cpu_affinity(True, {'device1': [0]})", ValueError),
        ("set_cpu_affinity(True, None, ['main'])", TypeError),
        ("set_cpu_affinity(True, None, {0: [0]})", TypeError),
        ("set_cpu_affinity(True, None, {'main': 0})", TypeError),
        ("set_cpu_affinity(True, None, {'main': [-1]})", ValueError),
        ("set_cpu_affinity(True, None, {'main': ['0']})", ValueError),
        ("set_cpu_affinity(True, bind_file=1)", TypeError),
        ("set_cpu_affinity(True, bind_file='absent.json')", ValueError),
    ],
)
def test_a_refused_call_changes_nothing(cpu, call, error):
    before = hr.settings()
    with pytest.raises(error) as caught:
        eval(call, dict(vars(runtime)))
    assert "repeatedly" not in str(caught.value)
    assert (hr.settings(), sorted(os.sched_getaffinity(0))) == (before, CPUS)


def test_launch_blocking_has_the_launch_raise(cpu, kernels):
    runtime.launch_blocking()
    runtime.launch_blocking()
    with pytest.raises(hr.ExecutionError, match="give up"):
        kernels["give_up"].launch(1, 0)


def test_capture_can_be_switched_at_any_time(device, scale):
    graph, x = hr.Graph(), hr.Array.from_host([1], dtype="float32")
    graph.add(scale, 1, x, x, 2.0)

    def run(times):
        for _ in range(times):
            graph.launch()
        return graph.stats().captures, graph.stats().replays

    assert run(2) == (0, 0)
    runtime.set_kernel_launch_capture(True)
    assert run(1)[0] <= 1
    captures, replays = run(3)
    assert captures == 1
    assert replays >= 3
    with pytest.raises(RuntimeError, match="capture is on"):
        runtime.set_kernel_launch_group()
    runtime.set_kernel_launch_capture(True, ["SCALE", "unknown"])
    assert hr.get_setting("capture_skip") == "SCALE,unknown"
    assert run(1) == (2, replays + 1)  # captured again, around the kernel
    runtime.set_kernel_launch_capture(False)
    assert run(2) == (2, replays + 1)
    assert (x.tolist(), hr.get_setting("capture_skip")) == ([2**9], "")


def test_launch_groups_have_two_threads_by_default(after):
    script = """
        assert issuers() == 1
        runtime.set_kernel_launch_group()
        assert (issuers(), hr.get_setting("launch_groups")) == (2, "8")
        runtime.dispatch_threads_num(10**9)
        assert issuers() == 2
    """
    after(ISSUERS, script)


def test_launch_groups_and_dispatch_threads_are_set_once(after):
    script = """
        with raises(ValueError):
            runtime.set_kernel_launch_group(4, 6)
        runtime.set_kernel_launch_group(4, 12)
        assert issuers() == 4
        with raises(RuntimeError, "The 'kernel_launch_group' can not be set repeatedly."):
            runtime.set_kernel_launch_group(0, 0)
        with raises(RuntimeError, "launch groups"):
            runtime.set_kernel_launch_capture(False)

        with raises(ValueError):
            runtime.dispatch_threads_num(-1)
        runtime.dispatch_threads_num(3)
        with raises(TypeError):
            runtime.dispatch_threads_num("1")
        with raises(RuntimeError, "The 'dispatch_threads_num' can not be set repeatedly."):
            runtime.dispatch_threads_num(None)
        assert issuers() == 3
    """
    after(ISSUERS, script)


# ---- Affinity ----


@needs_two_cpus
@pytest.mark.parametrize(
    ("arguments", "expected", "variables"),
    [
        (f"True, ['{LAST}'], {{}}", [[LAST]] * 5, {}),
        (f"True, {{'device0': ['{LAST}'], 'device1': ['8191']}}", [[LAST]] * 5, {}),
        ("True, {}", [[LAST]] * 5, {"MSRUN_CPU_LIST": f"['{LAST}']"}),
        (f"False, ['{LAST}']", [CPUS] * 5, {}),
    ],
)
def test_threads_that_start_later_are_bound(after, arguments, expected, variables):
    script = f"""
        assert masks() == {expected}
        with raises(RuntimeError, "set_cpu_affinity' cannot be set repeatedly."):
            runtime.set_cpu_affinity(True)
    """
    after(f"runtime.set_cpu_affinity({arguments})\n{MASKS}", script, **variables)


@needs_two_cpus
def test_running_threads_are_bound_by_their_modules_positions(after):
    script = f"""
        assert masks() == [{CPUS}] * 5
        with raises(UserWarning, "no CPUs are listed for device0"):
            runtime.set_cpu_affinity(True, {{"device1": ["{FIRST}"]}})
        with raises(RuntimeError, "8191"):
            runtime.set_cpu_affinity(True, ["{FIRST}", "8191"], {{"main": [0]}})
        modules = dict(main=[0], runtime=[1, 100], minddata=[2], pynative=[3], other=[0])
        import warnings
        with warnings.catch_warnings(record=True, action="always") as warned:
            runtime.set_cpu_affinity(True, ["{LAST}, {FIRST}", "{LAST}"], modules)
        assert [str(each.message).split("'")[1] for each in warned] == ["pynative", "other"]
        assert masks() == [[{LAST}], [{FIRST}], [{FIRST}], {CPUS}, [{LAST}]]
    """
    after(MASKS, script)


@pytest.mark.skipif(affinity.plan().shares[0].cores < 2, reason="it needs two cores")
def test_by_default_a_rank_gets_its_share(after):
    share = affinity.plan(2).shares[1].cpus
    call = "import warnings; warnings.simplefilter('ignore'); runtime.set_cpu_affinity(True, [])"
    script = f"assert masks() == [{share}] * 5"
    after(f"{call}\n{MASKS}", script, LOCAL_RANK="1", LOCAL_WORLD_SIZE="2")


def test_with_too_few_cores_nothing_is_bound(in_new_process):
    script = f"""
        os.environ["MSRUN_CPU_LIST"] = "['0-1',,]"
        with raises(ValueError, "MSRUN_CPU_LIST: \\"['0-1',,]\\""):
            runtime.set_cpu_affinity(True)
        del os.environ["MSRUN_CPU_LIST"]
        with raises(UserWarning, "no CPUs are bound"):
            runtime.set_cpu_affinity(True)
        assert sorted(os.sched_getaffinity(0)) == {CPUS}
    """
    in_new_process(script, LOCAL_RANK="0", LOCAL_WORLD_SIZE=str(len(CPUS) + 1))


@needs_two_cpus
def test_a_bind_file_overrides_the_other_arguments(after, tmp_path):
    document = {
        "bind_config": {"bind_cpu_mode": "cpu", "bind_memory_mode": "numa"},
        "bind_cpu": {"device_0": {"main": f"{LAST}", "pynative": f"{FIRST}"}},
        "bind_memory": {"device0": 0},
    }
    (tmp_path / "bind.json").write_text(json.dumps(document))
    script = f"""
        import warnings
        with warnings.catch_warnings(action="ignore"):  # a container may refuse a memory policy
            runtime.set_cpu_affinity(True, ["8191"], {{"runtime": [0]}}, "bind.json")
        assert masks() == [[{LAST}], {CPUS}, {CPUS}, [{FIRST}], {CPUS}]
    """
    after(MASKS, script)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("{", "line 1"),
        ("[]", "dict"),
        ("{}", "bind_config"),
        ('{"bind_config": {"bind_cpu_mode": "all"}}', "'all'"),
        ('{"bind_config": {"actor_thread_fix_bind": 1}}', "bool"),
        ('{"bind_config": {"bind_cpu_mode": "cpu"}}', "bind_cpu'"),
        ('{"bind_config": {"bind_cpu_mode": "cpu"}, "bind_cpu": {"device0": {"main": "x"}}}', "x"),
        ('{"bind_config": {"bind_memory_mode": "numa"}, "bind_memory": {"device0": -1}}', "-1"),
    ],
)
def test_a_malformed_bind_file_is_named(cpu, tmp_path, text, cause):
    (tmp_path / "bind.json").write_text(text)
    with pytest.raises(ValueError, match=rf"bind\.json: .*{cause}"):
        runtime.set_cpu_affinity(True, bind_file=str(tmp_path / "bind.json"))
