"""Collectives on real MPI. The ranks' own cases are in collective_cases.py."""

import json
import os
import platform
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import pytest

import headrace as hr
from conftest import BUILD, ROOT, with_the_double

TRAIN = BUILD / "bin" / "headrace-train"
DEVICES = os.environ.get("HEADRACE_TEST_DEVICES", "cpu sim opencl").split()

PRELUDE = """
import os, signal, sys, headrace as hr
rank = int(os.environ["OMPI_COMM_WORLD_RANK"])

def reduce(comm, count=4):
    x = hr.Array.from_host([1.0] * count, dtype="float32")
    comm.all_reduce(x)
    comm.wait()
    return x.tolist()[0]
"""


def mpirun(ranks, *command, **variables):
    return subprocess.run(
        [ROOT / "tools" / "mpirun.sh", str(ranks), *command],
        env={**os.environ, "HEADRACE_DEVICE": "cpu", **variables},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=200,  # less than the communicators' own, so that a wait for that fails
    )


def on_ranks(ranks, script, **variables):
    return mpirun(ranks, sys.executable, "-c", PRELUDE + textwrap.dedent(script), **variables)


def output_of(result):
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def test_the_cases_pass_on_three_ranks():
    cases = Path(__file__).with_name("collective_cases.py")
    assert (
        output_of(mpirun(3, sys.executable, cases, *DEVICES, HEADRACE_CHECK="1")).count(
            "all passed"
        )
        == 3
    )


# ---- Ranks that fail ----


@pytest.mark.parametrize("earlier", ["", "first = hr.Communicator()"], ids=["first", "second"])
def test_ctrl_c_ends_the_wait_for_a_rank_that_has_not_come(tmp_path, earlier):
    os.mkfifo(gate := tmp_path / "gate")
    result = on_ranks(
        2,
        f"""
        {earlier}
        if rank == 1:
            open("{gate}").read()
            os._exit(0)
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        signal.setitimer(signal.ITIMER_REAL, 0.3)
        try:
            hr.Communicator()
        except KeyboardInterrupt:
            print("interrupted", flush=True)
        open("{gate}", "w").close()
        os._exit(0)
        """,
    )
    assert "interrupted" in result.stdout


@pytest.mark.parametrize("other", ["hr.Array((3, 2))", "hr.Array((2, 3), 'int32')"])
def test_ranks_whose_arrays_would_be_scrambled_fail(other):
    result = on_ranks(
        2,
        f"""
        comm, x = hr.Communicator(), hr.Array.from_host([[rank] * 3] * 2, dtype="float32")
        comm.broadcast(x.buffer if rank else x)  # plain bytes go with any array
        assert x.tolist() == [[0] * 3] * 2
        comm.broadcast({other} if rank else x)
        try:
            comm.device.communication_stream.synchronize()
        except hr.ExecutionError as error:
            print(error)
        """,
    )
    assert result.stdout.count("disagree on the shape") == 2, result.stderr


def test_a_message_of_another_shape_is_refused():
    result = on_ranks(
        2,
        """
        comm, x = hr.Communicator(), hr.Array((2, 3))
        for target in x, x.buffer, x.reshape((3, 2)):
            comm.receive(target, 0) if rank else comm.send(x, 1)
            try:
                comm.device.communication_stream.synchronize()
            except hr.ExecutionError as error:
                print(target.shape, error)
        """,
    )
    assert result.stdout.count("disagree on the shape") == 1, result.stderr
    assert result.stdout.startswith("(3, 2)")


def test_ranks_whose_layouts_or_fused_pieces_differ_fail():
    result = on_ranks(
        2,
        """
        def labelled(comm, mine, theirs="NC"):
            comm.all_reduce(hr.Array((2, 2), layout=theirs if rank else mine))

        def fused(comm, sizes=(4, 8)):
            comm.all_reduce(hr.Buffer.contiguous([*(sizes if rank else (8, 4)), 4]), dtype="uint8")

        def grouped(comm, sizes=(4, 8)):
            graph = hr.Graph()
            temps = [graph.temp(str(size), size) for size in (sizes if rank else (8, 4))]
            for temp in temps:
                graph.fill(temp, 1)
            comm.all_reduce(graph.group("bucket", temps), dtype="uint8", graph=graph)
            graph.launch()

        for request in (
            lambda comm: labelled(comm, "CN"),
            lambda comm: labelled(comm, None),
            fused,
            grouped,
            lambda comm: (labelled(comm, "NC"), fused(comm, (8, 4)), grouped(comm, (8, 4))),
        ):
            request(comm := hr.Communicator())
            try:
                comm.device.synchronize()
                outcome = "agreed"
            except hr.ExecutionError as error:
                outcome = "refused" if "disagree on the shape" in str(error) else error
            comm.device.communication_stream.clear_error()
            comm.device.default_stream.clear_error()
            if rank:
                print(outcome)
        """,
    )
    assert result.stdout.split() == ["refused"] * 4 + ["agreed"], result.stderr


def test_a_rank_that_is_killed_ends_the_job():
    result = on_ranks(
        2,
        """
        comm = hr.Communicator()
        reduce(comm)
        if rank == 1:
            os.kill(os.getpid(), signal.SIGKILL)
        print("got", reduce(comm))
        """,
    )
    assert result.returncode != 0
    assert "got" not in result.stdout


def test_a_rank_that_exits_cleanly_finishes_what_it_queued_and_is_then_named():
    result = on_ranks(
        2,
        """
        import ctypes, time
        comm = hr.Communicator()
        if rank == 1:
            comm.all_reduce(hr.Array.from_host([6], dtype="float32"))
            ctypes.CDLL(None).exit(0)  # as from C, without the second that Python allows
        time.sleep(0.2)  # any order must do, and this is the hard one
        print(reduce(comm, 1), flush=True)
        reduce(comm)
        """,
    )
    assert result.returncode != 0
    assert result.stdout.startswith("7.0")
    assert "rank 1 has exited" in result.stderr


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        ("signal.pause() if rank else hr.Communicator(timeout=0.2)", "all ranks to start MPI"),
        (
            "first = hr.Communicator()\nsignal.pause() if rank else hr.Communicator(timeout=0.2)",
            "timed out after 0.2 s, waiting for other ranks",
        ),
    ],
    ids=["at the start", "at a second communicator"],
)
def test_a_rank_that_never_arrives_times_the_others_out(script, cause):
    result = on_ranks(2, script)
    assert result.returncode != 0
    assert cause in result.stderr


def test_waiting_for_a_rank_that_never_arrives_sleeps_and_then_fails():
    result = on_ranks(
        2,
        """
        import time
        first = hr.Communicator()
        reduce(first)
        hr.set_setting("comm_timeout_seconds", 2)
        comm = hr.Communicator()
        if rank == 1:
            signal.pause()
        start = time.process_time()
        try:
            reduce(comm)
        finally:
            print(time.process_time() - start, flush=True)
        """,
    )
    assert result.returncode != 0
    assert "'all_reduce' failed" in result.stderr
    assert "rank 0 timed out after 2 s" in result.stderr
    assert float(result.stdout.split()[0]) < 0.5  # CPU seconds


# ---- Launchers ----

TORCH = "RANK=5 WORLD_SIZE=8 LOCAL_RANK=1"
SLURM = "SLURM_PROCID=5 SLURM_STEP_NUM_TASKS=8 SLURM_LOCALID=1 SLURM_STEP_TASKS_PER_NODE=4(x2)"
OPEN_MPI = "@RANK=5 @SIZE=8 @LOCAL_RANK=1 @LOCAL_SIZE=4".replace("@", "OMPI_COMM_WORLD_")


@pytest.mark.usefixtures("no_launcher")
@pytest.mark.parametrize(
    ("launcher", "variables"),
    [
        ("torchrun", f"{TORCH} LOCAL_WORLD_SIZE=4"),
        ("torchrun", f"{TORCH} LOCAL_WORLD_SIZE=4 TORCHELASTIC_RUN_ID=none {SLURM}"),
        ("DeepSpeed", f"{TORCH} LOCAL_SIZE=4 CROSS_RANK=1"),
        (
            "Paddle",
            "PADDLE_TRAINER_ID=5 PADDLE_TRAINERS_NUM=8 PADDLE_LOCAL_RANK=1 PADDLE_LOCAL_SIZE=4",
        ),
        ("msrun", "RANK_ID=5 RANK_SIZE=8 DEVICE_ID=1 MS_WORKER_NUM=8"),
        ("Horovod", "HOROVOD_RANK=5 HOROVOD_SIZE=8 HOROVOD_LOCAL_RANK=1 HOROVOD_LOCAL_SIZE=4"),
        ("Open MPI", f"{OPEN_MPI} SLURM_PROCID=1 SLURM_STEP_NUM_TASKS=2"),
        ("Open MPI", f"{OPEN_MPI} {TORCH}"),  # as a script has copied them
        ("Open MPI", f"{OPEN_MPI} RANK=0 WORLD_SIZE=1 DEVICE_ID=3"),
        ("MPICH", "PMI_RANK=5 PMI_SIZE=8 MPI_LOCALRANKID=1 MPI_LOCALNRANKS=4"),
        ("MVAPICH", OPEN_MPI.replace("OMPI", "MV2")),
        ("PALS", "PMI_RANK=5 PMI_SIZE=8 PALS_LOCAL_RANKID=1 PALS_LOCAL_SIZE=4"),
        ("Slurm", SLURM),
        ("Slurm", f"{SLURM} PMI_RANK=5 PMI_SIZE=8 PALS_LOCAL_RANKID=1"),
        ("Slurm", f"{SLURM} PMI_RANK=5 PMI_SIZE=8"),
        ("Slurm", f"{SLURM} {TORCH}"),
    ],
)
def test_each_launcher_gives_a_rank_and_a_size(monkeypatch, launcher, variables):
    alone = {"launcher": None, "rank": 0, "size": 1, "local_rank": 0, "local_size": 1}
    assert vars(hr.get_job()) == alone
    for each in variables.split():
        monkeypatch.setenv(*each.split("="))
    local_size = None if launcher == "msrun" else 4
    assert tuple(vars(hr.get_job()).values()) == (launcher, 5, 8, 1, local_size)


@pytest.mark.parametrize(
    ("rank", "size"),
    [
        ("RANK", "WORLD_SIZE"),
        ("PMI_RANK", "PMI_SIZE"),
        ("MPI_LOCALRANKID", "MPI_LOCALNRANKS"),
        ("PADDLE_TRAINER_ID", "PADDLE_TRAINERS_NUM"),
        ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
    ],
)
def test_ranks_that_mpi_has_not_joined_are_refused(rank, size):
    script = f"""
        from mpi4py import MPI
        del os.environ["OMPI_COMM_WORLD_SIZE"]  # leaving the world of one that it would make
        if "SLURM" not in "{rank}":
            os.environ.update(RANK="0", WORLD_SIZE="1")  # a default that some script has left
        os.environ.update({rank}="1", {size}="2")
        for parent in None, MPI.COMM_WORLD, MPI.COMM_WORLD.Dup():
            try:
                hr.Communicator(mpi_comm=parent)
            except hr.UnsupportedError as error:
                print(error)
        assert hr.Communicator(mpi_comm=MPI.COMM_SELF).size == 1
        """
    refusal = f"started 2 ranks ({size}), but MPI joined only 1"
    assert output_of(on_ranks(1, script)).count(refusal) == 3


def test_an_outer_launchers_count_is_no_obstacle():
    script = """
        os.environ.update(SLURM_PROCID="0", SLURM_STEP_NUM_TASKS="8")
        assert reduce(hr.Communicator()) == 2
        os.environ.update(RANK="0", WORLD_SIZE="1")  # as Kubernetes operators count machines
        assert reduce(hr.Communicator()) == 2
        """
    output_of(on_ranks(2, script))


# ---- Beside another user of MPI ----


def test_a_communicator_that_may_be_another_mpis_is_refused(build_library):
    """The other MPI is a double. Its own calls must not reach Headrace's MPI either."""
    other = build_library("""
        int PMPI_Init(void) { return 0; }
        int MPI_Comm_size(void) { return 77; }
        int size(void) { return MPI_Comm_size(); }
    """)
    script = f"""
        import ctypes
        assert hr.Communicator.absence() is None  # which loads MPI
        assert ctypes.CDLL({str(other)!r}).size() == 77
        from mpi4py import MPI
        try:
            hr.Communicator(mpi_comm=MPI.COMM_WORLD)
        except hr.UnsupportedError as error:
            print(error)
        assert reduce(hr.Communicator()) == 1
        """
    assert f"may belong to {other}, but Headrace has loaded" in output_of(on_ranks(1, script))


def test_a_clean_exit_receives_every_message(build_library):
    counter = build_library("""
        #define _GNU_SOURCE
        #include <dlfcn.h>
        #include <stdio.h>
        typedef int call(void *, void *, void *, void *, void *, void *, void *);
        static int sent, received;
        #define COUNT(name, tally) \\
            int name(void *a, void *b, void *c, void *d, void *e, void *f, void *g) { \\
                tally++; \\
                return ((call *)dlsym(RTLD_DEFAULT, "P" #name))(a, b, c, d, e, f, g); \\
            }
        COUNT(MPI_Isend, sent)
        COUNT(MPI_Recv, received)
        __attribute__((destructor)) static void report(void) { printf("%d/%d;", received, sent); }
    """)
    script = f"""
        import ctypes
        for library in {str(counter)!r}, "libmpi.so.40":
            ctypes.CDLL(library, ctypes.RTLD_GLOBAL)
        kept = hr.Communicator()
        assert reduce(kept) == reduce(hr.Communicator()) == 3
        """
    assert output_of(on_ranks(3, script)) == "4/4;" * 3


@pytest.mark.parametrize("level", ["multiple", "single"])
def test_mpi4py_may_start_mpi_and_choose_the_ranks(level):
    script = f"""
        import mpi4py
        mpi4py.rc.thread_level = "{level}"
        from mpi4py import MPI
        world = hr.Communicator()
        part = hr.Communicator(mpi_comm=MPI.COMM_WORLD.Split(rank // 2))
        assert (reduce(world), MPI.COMM_WORLD.allreduce(1)) == (3, 3)
        assert (part.rank, reduce(part)) == [(0, 2), (1, 2), (0, 1)][rank]
        MPI.Finalize()
        try:
            reduce(world)
        except RuntimeError as error:
            print(error)
        """
    assert output_of(on_ranks(3, script)).count("MPI has been finalised") == 3


def test_mpi4py_may_come_second():
    script = """
        comm = hr.Communicator()
        from mpi4py import MPI
        assert (reduce(comm), MPI.COMM_WORLD.allreduce(1)) == (2, 2)
        """
    output_of(on_ranks(2, script))


# ---- What is installed ----


def test_mpi_is_loaded_only_on_request(in_new_process):
    in_new_process("""
        def has_mpi():
            with open("/proc/self/maps") as maps:
                return "libmpi" in maps.read()

        hr.Buffer(16)
        assert not has_mpi()
        assert hr.device.is_compiled_with_distribute() and has_mpi()
        assert "no collectives of its own" in hr.Communicator.absence("cpu", "device")
        with raises(hr.UnsupportedError, "no collectives of its own"):
            hr.Communicator.make_id("cpu")
        with raises(ValueError, "128 bytes"):
            hr.Communicator(id=b"short", size=1)
        with raises(ValueError, "transport is one of"):
            hr.Communicator(transport="nccl")
        with raises(TypeError, "mpi4py"):
            hr.Communicator(mpi_comm=1)
    """)


def test_the_inventory_says_whether_mpi_works(headrace, in_new_process, build_library):
    assert "Collectives on cpu: MPI" in headrace("devices").stdout
    useless = build_library("int nothing;")
    hidden = {"LD_LIBRARY_PATH": str(useless.rename(useless.with_name("libmpi.so.40")).parent)}
    report = json.loads(headrace("devices", "--json", **hidden).stdout)
    assert report["collectives"]["cpu"] == []
    assert "libmpi" in report["collectives_absences"]["on MPI"]
    in_new_process(
        """
        assert hr.device.is_compiled_with_distribute() == (hr.device_count("gpu") > 0)
        with raises(hr.UnsupportedError, "libmpi"):
            hr.Communicator("cpu")
        """,
        **hidden,
    )


def test_an_mpi_that_is_missing_is_explained_and_is_found_once_it_is_there(
    in_new_process, tmp_path
):
    script = f"""
        hr.set_setting("mpi_library", "{tmp_path}/libmpi.so")
        assert "the mpi_library setting" in hr.Communicator.absence("cpu", "mpi")
        hr.set_setting("mpi_library", "libm.so.6")
        assert "lacks MPI_Init_thread" in hr.Communicator.absence("cpu", "mpi")
        hr.set_setting("mpi_library", "libmpi.so.40")
        assert hr.Communicator.absence("cpu", "mpi") is None
        with raises(RuntimeError, "MPI has been loaded"):
            hr.set_setting("mpi_library", "")
    """
    in_new_process(script)


def test_the_communication_stream_is_the_runtimes(cpu):
    assert hr.runtime.communication_stream().id == cpu.communication_stream.id


# ---- The examples ----


@pytest.fixture(scope="module")
def alone(tmp_path_factory):
    path = tmp_path_factory.mktemp("train") / "weights"
    command = [TRAIN, "--device", "cpu", "--steps", "10", "--json", "--save", path]
    report = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    return report, np.fromfile(path, np.float32)


@pytest.mark.parametrize(("ranks", "name"), [(2, "cpu"), (4, "cpu"), (2, "sim")])
def test_ranks_reach_the_weights_of_one_on_the_whole_batch(ranks, name, alone, tmp_path):
    options = ["--steps", "10", "--json", "--save", tmp_path / "weights"]
    report = json.loads(output_of(mpirun(ranks, TRAIN, *options, HEADRACE_DEVICE=name)))
    expected, weights = alone
    assert report["ranks"] == ranks
    assert report["final_loss"] == pytest.approx(expected["final_loss"], rel=1e-5)
    assert len(weights) == 34053
    np.testing.assert_allclose(np.fromfile(tmp_path / "weights", np.float32), weights, atol=1e-6)
    assert [each["kernels_beside"] > 0 for each in report["exchanges"]] == [True] * 5


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the double is built for x86-64 only")
def test_mpi_introduces_ranks_that_train_on_the_nccl_double(alone):
    variables = with_the_double() | {"HEADRACE_DEVICE": "gpu"}
    result = mpirun(2, TRAIN, "--steps", "1", "--json", **variables)
    report = json.loads(output_of(result))
    assert report["transport"] == "device"
    assert report["first_loss"] == pytest.approx(alone[0]["first_loss"], rel=1e-5)
