"""One build of Headrace on each of MPI's binary interfaces, beside the system's own Open MPI."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from conftest import BUILD, PATIENCE, ROOT

pytestmark = [pytest.mark.mpi, pytest.mark.usefixtures("no_launcher")]

MPICH, OPEN_MPI = ROOT / "build/mpi/mpich", ROOT / "build/mpi/openmpi"
LIBRARIES = {
    "Open MPI": OPEN_MPI / "lib/libmpi.so.40",
    "MPICH": MPICH / "lib/libmpi.so.12",
    "standard": MPICH / "lib/libmpi_abi.so.1",
}
# This machine's shared memory and loopback alone.
LOCAL = {"UCX_TLS": "self,posix", "FI_PROVIDER": "tcp", "FI_TCP_IFACE": "lo"}
LOCAL |= {"OMPI_MCA_pml": "ob1", "OMPI_MCA_btl": "self,sm", "HWLOC_COMPONENTS": "-gl,-opencl"}
LOADED = """
import headrace as hr

def show(comm):
    x = hr.Array.from_host([1], dtype="int32")
    comm.all_reduce(x)
    with open("/proc/self/maps") as maps:
        libraries = {line.split()[-1] for line in maps if "/libmpi" in line}
    if x.tolist() == [comm.size] and comm.rank == 0:
        print(comm.size, *libraries)
"""
each_interface = pytest.mark.parametrize("name", LIBRARIES)


def run(*command, **variables):
    environment = os.environ | LOCAL | {"HEADRACE_DEVICE": "cpu"} | variables
    options = {"stdin": subprocess.DEVNULL, "capture_output": True, "text": True}
    return subprocess.run(command, env=environment, timeout=PATIENCE, **options)


def output_of(result):
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def launch(name, ranks, *command, **variables):
    """Only the standard's library is named. The others must be found from their launchers."""
    if name == "Open MPI":
        options = "--allow-run-as-root", "--oversubscribe", "--bind-to", "none"
        return run(OPEN_MPI / "bin/mpiexec", *options, "-n", str(ranks), *command, **variables)
    if name == "standard":
        variables["HEADRACE_MPI_LIBRARY"] = str(LIBRARIES[name])
    return run(MPICH / "bin/mpiexec", "-n", str(ranks), *command, **variables)


@each_interface
def test_our_declarations_are_those_of_the_header(name, tmp_path):
    library, program = LIBRARIES[name], tmp_path / "declarations"
    options = [f"-I{ROOT}/src", f"-I{library.parent}/../include", f"-Wl,-rpath,{library.parent}"]
    options += ["-D_GNU_SOURCE", *["-DMPI_ABI"] * (name == "standard")]
    output_of(
        run("cc", ROOT / "tests/comm/declarations.c", *options, library, "-ldl", "-o", program)
    )
    assert output_of(run(program)) == f"{name}\n"


@each_interface
def test_the_cases_pass_on_three_ranks(name):
    cases = Path(__file__).with_name("collective_cases.py")
    assert output_of(launch(name, 3, sys.executable, cases, "cpu")).count("all passed") == 3


@pytest.mark.parametrize("name", ["Open MPI", "MPICH"])
def test_the_launchers_own_library_is_chosen(name):
    script = LOADED + "show(hr.Communicator())"
    assert output_of(launch(name, 2, sys.executable, "-c", script)) == f"2 {LIBRARIES[name]}\n"


@pytest.mark.parametrize("scope", ["RTLD_LOCAL", "RTLD_GLOBAL"])
def test_a_library_that_is_loaded_comes_before_the_launchers(scope):
    library = LIBRARIES["standard"]
    script = (
        LOADED + f"import ctypes; ctypes.CDLL('{library}', ctypes.{scope}); show(hr.Communicator())"
    )
    assert output_of(launch("MPICH", 2, sys.executable, "-c", script)) == f"2 {library}\n"


def test_mpi4py_may_choose_the_ranks_by_a_handle_of_mpichs():
    script = LOADED + "from mpi4py import MPI; show(hr.Communicator(mpi_comm=MPI.COMM_WORLD.Dup()))"
    result = launch("MPICH", 2, sys.executable, "-c", script, LD_LIBRARY_PATH=str(MPICH / "lib"))
    assert output_of(result) == f"2 {LIBRARIES['MPICH']}\n"


def test_a_library_that_does_not_know_the_launcher_is_refused():
    script = LOADED + "show(hr.Communicator())"
    other = {"HEADRACE_MPI_LIBRARY": str(LIBRARIES["Open MPI"])}
    result = launch("MPICH", 2, sys.executable, "-c", script, **other)
    assert result.returncode != 0
    assert "started 2 ranks (PMI_SIZE), but MPI joined only 1" in result.stderr


def test_a_program_in_c_trains_on_mpich():
    train = BUILD / "bin/headrace-train", "--steps", "10", "--json"
    alone, pair = (json.loads(output_of(x)) for x in (run(*train), launch("MPICH", 2, *train)))
    assert pair["ranks"] == 2
    assert pair["final_loss"] == pytest.approx(alone["final_loss"], rel=1e-5)
