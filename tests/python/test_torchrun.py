"""Communicators whose ranks meet through torch.distributed."""

import os
import platform
import socket
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from conftest import BUILD, PATIENCE, with_the_double

pytestmark = [pytest.mark.torch, pytest.mark.usefixtures("no_launcher")]

PRELUDE = """
import os, signal, sys, headrace as hr
rank = hr.get_job().rank

def reduce(comm):
    x = hr.Array.from_host([rank + 1.0] * 4, dtype="float32", device=comm.device)
    comm.all_reduce(x)
    return x.tolist()[0]
"""
LOCAL = {"HEADRACE_DEVICE": "cpu", "GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return str(probe.getsockname()[1])


def test_the_cases_pass_on_three_ranks_of_gloo_under_torchrun():
    options = f"--nproc-per-node 3 --master-addr 127.0.0.1 --master-port {free_port()}"
    cases = Path(__file__).with_name("collective_cases.py")
    command = [sys.executable, "-m", "torch.distributed.run", *options.split(), cases, "cpu"]
    environment = os.environ | LOCAL
    result = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=200)
    assert result.returncode == 0, result.stdout + result.stderr
    assert result.stdout.count("all passed") == 3


def on_two_ranks(script, **variables):
    """Starts them with DeepSpeed's variables, and gives the first one's output."""
    job = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free_port(), "CROSS_RANK": "0"}
    job |= {"WORLD_SIZE": "2", "LOCAL_SIZE": "2"}
    ranks = [
        subprocess.Popen(
            [sys.executable, "-c", PRELUDE + textwrap.dedent(script)],
            env=os.environ | LOCAL | job | variables | {"RANK": rank, "LOCAL_RANK": rank},
            stdout=subprocess.PIPE,
            text=True,
        )
        for rank in "01"
    ]
    try:
        output = ranks[0].communicate(timeout=PATIENCE)[0]
        assert ranks[0].returncode == 0
        return output
    finally:
        for each in ranks:
            each.kill()
            each.communicate()


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the double is built for x86-64 only")
def test_the_store_hands_out_the_id_of_the_nccl_double_beside_the_programs_own_group(build_library):
    # PyTorch loads the real NCCL, which then answers to the bare name.
    redirect = build_library(f"""
        #define _GNU_SOURCE
        #include <dlfcn.h>
        #include <string.h>
        void *dlopen(const char *name, int flags) {{
            if (name && !strcmp(name, "libnccl.so.2")) name = "{BUILD}/cuda_double/libnccl.so.2";
            return ((__typeof__(dlopen) *)dlsym(RTLD_NEXT, "dlopen"))(name, flags);
        }}
    """)
    script = """
        import torch, torch.distributed as dist
        torch.cuda.is_available = lambda: False  # the double cannot serve PyTorch itself
        first = hr.Communicator(f"gpu:{hr.get_job().local_rank}")
        dist.init_process_group("gloo")
        for name in "RANK", "LOCAL_RANK":  # as under torch.multiprocessing.spawn
            del os.environ[name]
        second, on_host = hr.Communicator(first.device), hr.Communicator("cpu")
        mixed = hr.Communicator(first.device if rank else "cpu")
        for comm in first, second, on_host, mixed:
            assert (comm.rank, comm.size, reduce(comm)) == (rank, 2, 3)
            assert comm.transport == ("device" if comm in (first, second) else "gloo")
        try:
            hr.Communicator(first.device if rank else "cpu", transport="device")
        except hr.UnsupportedError as error:
            print(error, flush=True)
        dist.all_reduce(x := torch.ones(1))
        assert x.item() == 2
        dist.destroy_process_group()
        with open("/proc/self/maps") as maps:
            assert "libmpi" not in maps.read()
    """
    output = on_two_ranks(script, LD_PRELOAD=str(redirect), **with_the_double())
    assert "has no collectives of its own" in output


def test_a_silent_rank_times_out_and_a_killed_one_is_noticed():
    script = """
        silent, killed = hr.Communicator(), hr.Communicator()
        hr.set_setting("comm_timeout_seconds", 4)
        short = hr.Communicator()
        assert reduce(killed) == 3
        if rank:
            silent.receive(hr.Buffer(0), 0)
            silent.device.synchronize()
            os.kill(os.getpid(), signal.SIGKILL)

        def show_failure(attempt):
            try:
                attempt()
            except (hr.ExecutionError, TimeoutError) as error:
                print(error)
            short.device.communication_stream.clear_error()
            short.device.default_stream.clear_error()

        show_failure(lambda: hr.Communicator(timeout=0.1))
        show_failure(lambda: reduce(short))
        silent.send(hr.Buffer(0), 1)
        show_failure(lambda: reduce(killed))
    """
    absent, silent, killed = on_two_ranks(script).splitlines()
    assert "rank 0 timed out after 0.1 s, waiting for other ranks" in absent
    assert "rank 0 timed out after 4 s, waiting for other ranks" in silent
    assert "a rank has exited" in killed


def test_ranks_that_restart_with_the_same_store_meet_afresh():
    """torchrun counts a restart only on the machines where a rank failed."""
    script = """
        import contextlib, itertools
        from headrace import _torchrun
        pace = hr.Communicator()

        def restart(count):
            assert reduce(pace) == 3
            os.environ["TORCHELASTIC_RESTART_COUNT"] = str(count)
            _torchrun._meetings = itertools.count(1)

        restart(0)
        if rank == 0:
            with contextlib.suppress(TimeoutError):
                hr.Communicator(timeout=0.01)  # which leaves a meeting half full
        for count, checked in (0, True), (0, False), (rank, True):
            restart(count)
            print(reduce(hr.Communicator(timeout=20, checked=checked)))
    """
    assert on_two_ranks(script).split() == ["3.0"] * 3
