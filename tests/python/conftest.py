"""Fixtures that the tests of the Python package share."""

import contextlib
import functools
import gc
import os
import pty
import select
import signal
import subprocess
import sys
import textwrap
import threading
from pathlib import Path

import pytest

import headrace as hr

ROOT = Path(__file__).parents[2]
BUILD = Path(os.environ.get("HEADRACE_BUILD_DIR", ROOT / "build" / "release")).absolute()
OTHERS_DATA = ROOT.parent / "shared" / "data"  # files that others published; tests skip without
VENDORS = ROOT / "build" / "vendors"  # see tools/install-vendors.sh
MIB = 1 << 20
PATIENCE = 120  # seconds; only a failing test waits this long
SIM_DEFAULTS = {"capacity": "8GiB", "reorder": "off", "fail": "off"}

KERNELS = """
#include <headrace/kernel.h>

HR_KERNEL(scale, HR_OUT(float, y), HR_IN(float, x), HR_F32(a)) { HR_FOR(i) y[i] = a * x[i]; }

HR_KERNEL(echo, HR_OUT(int64_t, whole), HR_OUT(double, real), HR_I32(a), HR_I64(b), HR_U32(c),
          HR_U64(d), HR_F32(e), HR_F64(f)) {
    whole[0] = a, whole[1] = b, whole[2] = c, whole[3] = (int64_t)d;
    real[0] = e, real[1] = f;
}

HR_KERNEL(give_up, HR_I32(unused)) { HR_FAIL("told to give up"); }
"""

PRELUDE = """
import contextlib, os, headrace as hr
from headrace import runtime

@contextlib.contextmanager
def raises(kind, text=""):  # importing pytest's would take longer than the script
    try:
        yield
    except kind as error:
        assert text in str(error), error
    else:
        raise AssertionError(f"no {kind.__name__} was raised")
"""

# The simulator under a vendor's name.
PLUGIN = """
#include <dlfcn.h>
#include <headrace/backend.h>

const hr_backend *hr_plugin_entry(const hr_core *core) {
    static hr_backend table;
    const hr_backend *(*entry)(const hr_core *) = dlsym(dlopen("%s", RTLD_NOW), "hr_plugin_entry");
    table = *entry(core);
    table.type = "%s";
    return &table;
}
"""


class Gate:
    """Blocks a stream in a host function until the test opens it."""

    def __init__(self, stream):
        self._reached, self._opened = threading.Event(), threading.Event()
        stream.launch_host(self._block)

    def _block(self):
        self._reached.set()
        if not self._opened.wait(PATIENCE):
            raise AssertionError("the gate was never opened")

    def wait_until_reached(self):
        assert self._reached.wait(PATIENCE)

    def open(self):
        self._opened.set()


def floats(*values):
    return hr.Array.from_host(values, dtype="float32")


def this_line():
    return sys._getframe(1).f_lineno


def examples(count):
    """Hypothesis's settings: the same examples in every run, however slow the machine is."""
    from hypothesis import HealthCheck, settings  # which child processes need not import

    checks = [HealthCheck.too_slow]
    return settings(
        max_examples=count, deadline=None, derandomize=True, suppress_health_check=checks
    )


def with_the_double():
    """The variables that give a new process the test double as its CUDA driver."""
    folder = BUILD / "cuda_double"
    assert (folder / "libcuda.so.1").exists(), "see tests/cuda_double/README.md"
    return {
        "LD_LIBRARY_PATH": ":".join(filter(None, [str(folder), os.environ.get("LD_LIBRARY_PATH")])),
        "HEADRACE_CACHE_DIR": str(BUILD / "examples" / "double-cache"),  # its cubins hold host code
    }


def run_program(name, *arguments, **variables):
    """Runs one of the build's C programs, which must succeed, and gives its output."""
    result = subprocess.run(
        [BUILD / "bin" / name, *arguments],
        env={**os.environ, **variables},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    assert result.returncode == 0, result.stdout
    return result.stdout


def interrupt_at_a_terminal(arguments, cue):
    """Runs the interpreter, types Ctrl-C once it shows `cue`, and gives its status and output."""
    ours, terminal = pty.openpty()
    with contextlib.ExitStack() as cleanup:
        cleanup.callback(os.close, ours)
        cleanup.callback(os.close, terminal)
        process = subprocess.Popen(
            [sys.executable, *arguments],
            stdout=subprocess.PIPE,
            stderr=terminal,
            # A test run in the background would pass on that it ignores the signal.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )
        cleanup.enter_context(process)
        cleanup.callback(process.kill)
        seen = b""
        while cue not in seen:
            assert select.select([ours], [], [], PATIENCE)[0]
            seen += os.read(ours, 4096)
        process.send_signal(signal.SIGINT)
        output = process.communicate(timeout=PATIENCE)[0]
    return process.returncode, output


def as_default(name):
    """Makes a device the default, and releases it afterwards, which fails if a buffer leaked."""
    device = hr.Device(name)
    hr.set_device(device)
    yield device
    hr.set_device(None)
    device.default_stream.make_current()
    if device.type == "sim":
        for option, value in SIM_DEFAULTS.items():
            device.configure(option, value)
    try:
        device.release()
    except RuntimeError:
        gc.collect()  # a caught exception's frames form a cycle
        device.release()


def pytest_sessionfinish():
    """Tests fail streams on purpose, and need not wait for them."""
    hr._native._finish(PATIENCE, None)


@pytest.fixture
def cpu():
    yield from as_default("cpu")


@pytest.fixture
def sim():
    yield from as_default("sim:0")


@pytest.fixture(params=os.environ.get("HEADRACE_TEST_DEVICES", "cpu sim opencl").split())
def device(request):
    """Each back end that needs no special hardware. One that is absent fails."""
    yield from as_default(request.param)


@pytest.fixture
def hold():
    """`hold(stream)` queues a Gate."""
    gates = []

    def queue_gate(stream):
        gates.append(Gate(stream))
        return gates[-1]

    yield queue_gate
    for gate in gates:
        gate.open()


@pytest.fixture
def scale(device):
    """The kernel y = a * x, on each back end."""
    return hr.Module(KERNELS, device)["scale"]


@pytest.fixture(scope="session")
def kernels():
    return hr.Module(KERNELS, "cpu", name="tests")


@pytest.fixture
def run_python(tmp_path):
    """Runs a script, or else the interpreter with a list of arguments, outside the checkout."""

    def run(script, **variables):
        arguments = ["-c", textwrap.dedent(script)] if isinstance(script, str) else script
        return subprocess.run(
            [sys.executable, *arguments],
            cwd=tmp_path,
            env={**os.environ, "HEADRACE_DEVICE": "cpu", **variables},
            capture_output=True,
            text=True,
            timeout=PATIENCE,
        )

    return run


@pytest.fixture
def in_new_process(run_python):
    """Runs a script of assertions with `hr`, `os`, `runtime` and `raises`. Warnings are errors."""

    def run(script, **variables):
        warnings = "error,ignore:The global interpreter lock"  # as free-threaded Python turns it on
        result = run_python(PRELUDE + textwrap.dedent(script), PYTHONWARNINGS=warnings, **variables)
        assert (result.returncode, result.stderr) == (0, "")

    return run


@pytest.fixture
def headrace(run_python):
    """Runs the `headrace` command."""
    return lambda *arguments, **variables: run_python(["-m", "headrace", *arguments], **variables)


@pytest.fixture
def headrace_here(capsys):
    """Runs the command in this process, which is quicker. Gives its status, output and errors."""
    from headrace._cli import main

    def run(*arguments):
        try:
            status = main(list(map(str, arguments)))
        except SystemExit as stopped:
            status = stopped.code
        return status, *capsys.readouterr()

    return run


@pytest.fixture
def no_launcher(monkeypatch):
    """Hides the variables that would make the tests a rank of some job."""
    prefixes = "LOCAL_", "OMPI_", "MPI_", "SLURM_", "MSRUN_", "MS_", "PADDLE_", "RANK", "HWLOC_"
    prefixes += "PMI_", "PALS_", "MV2_", "HOROVOD_", "TORCHELASTIC_"
    for name in list(os.environ):
        if name.startswith(prefixes) or name.endswith("_VISIBLE_DEVICES"):
            monkeypatch.delenv(name)


@pytest.fixture(scope="session")
def build_library(tmp_path_factory):
    """Compiles C source, which may include Headrace's headers, and gives the library's path."""

    def build(source):
        library = tmp_path_factory.mktemp("library") / "library.so"
        compiler = os.environ.get("CC", "cc").split()
        options = ["-O1", "-shared", "-fPIC", f"-I{hr.get_include()}", "-o", library]
        subprocess.run([*compiler, *options, "-xc", "-"], input=source, text=True, check=True)
        return library

    return build


@pytest.fixture(scope="session")
def build_plugin(build_library):
    """Gives the path of a plug-in for a device type, which is the simulator underneath."""
    simulator = os.path.join(os.path.dirname(hr.get_library()), "headrace", "sim.so")
    return functools.cache(lambda device_type: build_library(PLUGIN % (simulator, device_type)))
