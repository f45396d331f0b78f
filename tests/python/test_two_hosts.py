"""The data-parallel example on two hosts, which are network namespaces joined by a veth pair."""

import contextlib
import json
import os
import signal
import subprocess
import threading
from pathlib import Path

import pytest

from conftest import BUILD, PATIENCE

pytestmark = [pytest.mark.mpi, pytest.mark.usefixtures("no_launcher")]

TRAIN = BUILD / "bin" / "headrace-train"
NETWORK, ADDRESSES = "192.0.2.0/24", ["192.0.2.1", "192.0.2.2"]  # reserved for examples
GRADIENT_BYTES = 4 * 34053

# In place of ssh. The host's name differs too, so that MPI takes it for another machine.
REMOTE_SHELL = """#!/bin/sh
shift
exec ip netns exec {} unshare --uts sh -c "hostname second; $*"
"""


def ip(words):
    return subprocess.run(["ip", *words.split()], check=True, capture_output=True, text=True).stdout


class Hosts:
    def __init__(self, folder):
        self.names = [f"headrace-{os.getpid()}-{i}" for i in range(2)]
        self.shell = folder / "remote-shell"
        self.shell.write_text(REMOTE_SHELL.format(self.names[1]))
        self.shell.chmod(0o755)

    def connect(self):
        first, second = self.names
        ip(f"-n {first} link add wire type veth peer name wire netns {second}")
        for name, address in zip(self.names, ADDRESSES, strict=True):
            ip(f"-n {name} address add {address}/24 dev wire")
            ip(f"-n {name} link set wire up")
            ip(f"-n {name} link set lo up")

    def processes(self, name):
        return [int(each) for each in ip(f"netns pids {name}").split()]

    def stop(self):
        for process in (each for name in self.names for each in self.processes(name)):
            with contextlib.suppress(ProcessLookupError):
                os.kill(process, signal.SIGKILL)

    def train(self, *options, timeout=PATIENCE):
        parameters = {"plm_rsh_agent": self.shell, "pml": "ob1", "btl": "self,tcp"}
        parameters |= {"btl_tcp_if_include": NETWORK, "oob_tcp_if_include": NETWORK}
        parameters |= {"odls_base_sigkill_timeout": 0, "rtc": "^hwloc"}
        variables = {f"OMPI_MCA_{name}": str(value) for name, value in parameters.items()}
        variables |= {"HEADRACE_DEVICE": "cpu", "HEADRACE_COMM_TIMEOUT_SECONDS": str(timeout)}
        mpirun = f"mpirun --allow-run-as-root --bind-to none --host {','.join(ADDRESSES)}"
        return subprocess.Popen(
            ["ip", "netns", "exec", self.names[0], *mpirun.split(), TRAIN, *options],
            env=os.environ | variables | {"HWLOC_COMPONENTS": "-gl,-opencl"},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )

    def kill_second_rank(self):
        (rank,) = (
            process
            for process in self.processes(self.names[1])
            if Path(f"/proc/{process}/exe").resolve() == TRAIN.resolve()
        )
        os.kill(rank, signal.SIGKILL)


@pytest.fixture
def hosts(tmp_path):
    hosts = Hosts(tmp_path)
    with contextlib.ExitStack() as cleanup:
        for name in hosts.names:
            try:
                ip(f"netns add {name}")
            except subprocess.CalledProcessError as error:
                if "permi" not in error.stderr.lower():
                    raise
                pytest.skip(f"network namespaces cannot be made here: {error.stderr.strip()}")
            cleanup.callback(ip, f"netns delete {name}")
        cleanup.callback(hosts.stop)
        hosts.connect()
        (deadline := threading.Timer(PATIENCE, hosts.stop)).start()  # which ends any read
        cleanup.callback(deadline.cancel)
        yield hosts


def read_until(job, *words):
    """The first line that has all the words."""
    lines = []
    for line in job.stdout:
        if all(word in line.split() for word in words):
            return line
        lines.append(line)
    raise AssertionError("".join(lines))


def test_two_hosts_reach_the_loss_of_one_process(hosts):
    options = "--steps", "10", "--json"
    alone = subprocess.run([TRAIN, "--device", "cpu", *options], capture_output=True, check=True)
    job = hosts.train(*options)
    output = job.communicate(timeout=PATIENCE)[0]
    assert job.returncode == 0, output
    report = json.loads(output[output.index("{") :])
    assert report["ranks"] == 2
    assert report["final_loss"] == pytest.approx(json.loads(alone.stdout)["final_loss"], rel=1e-5)
    (wire,) = json.loads(ip(f"-n {hosts.names[1]} -json -stats link show wire"))
    assert wire["stats64"]["tx"]["bytes"] > 10 * GRADIENT_BYTES


def test_a_rank_that_is_killed_ends_the_job_and_is_named(hosts):
    job = hosts.train("--steps", "100000000")
    read_until(job, "1")  # the first step's line
    hosts.kill_second_rank()
    output = job.communicate(timeout=PATIENCE / 2)[0]
    assert job.returncode != 0
    assert "rank 1" in output
    assert "signal 9" in output


def test_a_host_that_dies_in_silence_times_the_other_out(hosts):
    job = hosts.train("--steps", "100000000", timeout=8)
    read_until(job, "1")
    ip(f"-n {hosts.names[1]} address flush dev wire")
    hosts.kill_second_rank()
    assert "rank 0 timed out after 8 s" in read_until(job, "headrace-train:")
    hosts.stop()  # mpirun itself would wait for the silent host
    job.communicate()
