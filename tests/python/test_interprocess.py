"""Events that processes share. tests/c/test_interprocess.c has the finer points."""

import os
import pickle
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import headrace as hr

# Takes an event, records it behind a gate, and does what the line that opens the gate says.
RECORDER = """
import pickle, sys, headrace as hr
event, stream = pickle.loads(bytes.fromhex(sys.argv[1])), hr.Stream(sys.argv[2])
def gate():
    if sys.stdin.readline() == "fail\\n":
        raise KeyError("told to fail")
stream.launch_host(gate)
event.record(stream)
print("recorded", flush=True)
stream.synchronize()
"""


@pytest.fixture
def record_elsewhere():
    children = []

    def start(event, device):
        command = [sys.executable, "-c", RECORDER, pickle.dumps(event).hex(), device.name]
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        children.append(subprocess.Popen(command, text=True, **pipes))
        assert children[-1].stdout.readline() == "recorded\n", children[-1].stderr.read()
        return children[-1]

    yield start
    for child in children:
        with child:
            child.kill()


def segments_made_by(*processes):
    rows = [line.split() for line in Path("/proc/sysvipc/shm").read_text().splitlines()[1:]]
    return {row[1] for row in rows if int(row[4]) in processes}


def test_a_stream_and_the_host_wait_for_another_process(device, record_elsewhere):
    event, stream = hr.Event(interprocess=True), hr.Stream()
    assert (event.is_recorded, event.query()) == (False, True)
    child = record_elsewhere(event, device)
    assert (event.is_recorded, event.query(), event.device) == (True, False, None)
    stream.wait_event(event)
    for waiter in event, stream:
        with pytest.raises(TimeoutError):
            waiter.synchronize(0.03)
    child.communicate("\n")
    stream.synchronize()
    assert (event.query(), child.returncode) == (True, 0)


@pytest.mark.parametrize("cause", ["told to fail", "the process ended"])
def test_waiters_learn_of_a_failure_or_a_death(device, record_elsewhere, cause):
    event, stream = hr.Event(interprocess=True), hr.Stream()
    child = record_elsewhere(event, device)
    stream.wait_event(event)
    if cause == "told to fail":
        child.communicate("fail\n")
    else:
        child.kill()  # and it stays a zombie
    for wait in stream.synchronize, event.synchronize, event.query:
        with pytest.raises(hr.ExecutionError, match=f"in process {child.pid}, .*{cause}"):
            wait()
    stream.clear_error()
    event.record(stream)
    pickle.loads(pickle.dumps(event)).synchronize()


def test_nothing_is_left_behind_by_a_process_that_is_killed(cpu, record_elsewhere):
    before, event = segments_made_by(os.getpid()), hr.Event(interprocess=True)
    child, handle = record_elsewhere(event, cpu), event.ipc_handle()
    del event
    assert len(segments_made_by(os.getpid(), child.pid) - before) == 2
    assert hr.Event.from_ipc_handle(handle).is_recorded
    child.kill()
    child.wait()
    assert segments_made_by(os.getpid(), child.pid) <= before
    with pytest.raises(ValueError, match="gone"):
        hr.Event.from_ipc_handle(handle)


def test_ctrl_c_ends_a_wait_for_another_process(cpu, record_elsewhere):
    event = hr.Event(interprocess=True)
    record_elsewhere(event, cpu)
    handler = signal.signal(signal.SIGALRM, signal.default_int_handler)  # SIGINT may be ignored
    try:
        with pytest.raises(KeyboardInterrupt):  # noqa: PT012
            signal.setitimer(signal.ITIMER_REAL, 0.02)
            event.synchronize(30)
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, handler)


def test_paddles_event_keeps_its_class_and_device(cpu, sim):
    event = hr.device.Event("sim:0", interprocess=True)
    opened = hr.device.Event.from_ipc_handle("sim:0", event.ipc_handle())
    for other in opened, pickle.loads(pickle.dumps(event)):
        assert (type(other), other.device) == (type(event), event.device)
    opened.record()
    assert event.is_recorded


def test_mindspores_event_can_be_opened_too(cpu):
    event = hr.Event(interprocess=True)
    assert "enable_timing=0" in repr(hr.runtime.Event.from_ipc_handle(event.ipc_handle()))


def test_misuse_is_refused(cpu):
    with pytest.raises(TypeError, match="only an interprocess event"):
        pickle.dumps(hr.Event())
    with pytest.raises(RuntimeError, match="not created as interprocess"):
        hr.Event().ipc_handle()
    with pytest.raises(ValueError, match="64 bytes, not 2"):
        hr.Event.from_ipc_handle(b"no")


def test_a_forked_child_waits_for_its_parents_record(in_new_process):
    in_new_process("""
        import threading, warnings
        warnings.simplefilter("ignore", DeprecationWarning)  # of a fork with threads
        event, stream, gate = hr.Event(interprocess=True), hr.Stream(), threading.Event()
        stream.launch_host(gate.wait)
        event.record(stream)
        has_looked, tell = os.pipe()
        if (child := os.fork()) == 0:
            with raises(TimeoutError):
                event.synchronize(0.03)
            os.write(tell, b"!")
            event.synchronize()
            os._exit(0)
        os.close(tell)
        os.read(has_looked, 1)
        gate.set()
        assert os.waitpid(child, 0)[1] == 0
    """)
