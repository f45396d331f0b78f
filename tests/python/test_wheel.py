"""The wheel in dist/, in a new environment that has no compiler."""

import json
import subprocess
import sys

import pytest

from conftest import ROOT

pytestmark = pytest.mark.wheel


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    (wheel,) = (ROOT / "dist").glob("headrace-*-cp311-abi3-manylinux_2_28_*.whl")
    subprocess.run([sys.executable, "-m", "venv", folder], check=True)
    install = [folder / "bin/pip", "install", "--quiet", "--only-binary", ":all:"]
    subprocess.run([*install, f"{wheel}[mpi]", "numpy"], check=True)
    variables = {"PATH": str(folder / "bin"), "HOME": str(folder), "HEADRACE_DEVICE": "cpu"}
    variables |= {"UCX_TLS": "self,posix", "FI_PROVIDER": "tcp", "FI_TCP_IFACE": "lo"}

    def run(*command, fails=False):
        result = subprocess.run(command, cwd=folder, env=variables, capture_output=True, text=True)
        assert (result.returncode != 0) == fails, result.stdout + result.stderr
        return result.stdout + result.stderr

    return run


def test_a_trace_is_replayed(run):
    assert "over the limit" in run(
        "headrace", "replay", "sample:transformer", "--limit", "900m", fails=True
    )


def test_a_numpy_script_is_run_and_its_memory_is_explained(run, tmp_path):
    (script := tmp_path / "job.py").write_text("import numpy\nkept = numpy.ones(8 << 20)\n")
    report = run("headrace", "run", script)
    assert "64.0 MiB" in report
    assert "job.py:2" in report


def test_affinity_knows_the_numa_nodes(run):
    assert json.loads(run("headrace", "affinity", "--json"))["ranks"][0]["numa_nodes"]


def test_a_graph_of_c_functions_runs(run, build_library):
    library = build_library("""
        #include <headrace/kernel.h>
        void twice(const hr_value *arguments, hr_tile *tile) {
            float *y = arguments[0].pointer, *x = arguments[1].pointer;
            for (int64_t i = tile->begin; i < tile->end; i++) y[i] = 2 * x[i];
        }
    """)
    script = f"""if True:
        import ctypes, headrace as hr
        signature = "out float y[items], in float x[items]"
        twice = hr.Kernel.from_function(ctypes.CDLL("{library}").twice, signature)
        x, graph = hr.Array.from_host([1, 2, 3], dtype="float32"), hr.Graph(memory="planned")
        between = graph.temp("between", x.nbytes)
        graph.add(twice, 3, between, x)
        graph.add(twice, 3, x, between)
        graph.launch()
        print(x.tolist())
    """
    assert run("python", "-c", script) == "[4.0, 8.0, 12.0]\n"


def test_the_mpi_extra_gives_collectives(run):
    script = """if True:
        import headrace as hr
        x = hr.Array.from_host([3], dtype="int32")
        hr.Communicator().all_reduce(x)
        print(x.tolist())
    """
    assert run("mpirun", "-n", "2", "python", "-c", script).count("[6]") == 2
    assert run("python", "-c", script) == "[3]\n"


def test_what_needs_a_compiler_says_so(run):
    assert "install GCC or Clang" in run("python", ROOT / "examples" / "first.py", fails=True)
