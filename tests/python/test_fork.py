"""Child processes: fork, and multiprocessing's three start methods."""

import subprocess
import sys
import textwrap

import pytest

QUIET = {"PYTHONWARNINGS": "ignore::DeprecationWarning"}


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_multiprocessing_works_while_the_parent_is_busy(tmp_path, method):
    script = tmp_path / "program.py"
    script.write_text(
        textwrap.dedent("""
        import multiprocessing, sys, threading
        import headrace as hr

        def echo(number):
            calls = []
            stream = hr.Stream()
            stream.launch_host(lambda: calls.append(number))
            stream.synchronize()
            return hr.Array.from_host(bytes(calls)).read()

        def keep_busy():
            while True:
                echo(0)

        if __name__ == "__main__":
            gate = threading.Event()
            hr.Stream().launch_host(gate.wait)
            threading.Thread(target=keep_busy, daemon=True).start()
            with multiprocessing.get_context(sys.argv[1]).Pool(2) as pool:
                print(b"".join(pool.map_async(echo, b"works").get(60)))
            gate.set()
        """)
    )
    command = [sys.executable, "-W", "ignore::DeprecationWarning", script, method]
    result = subprocess.run(command, capture_output=True, text=True, timeout=120, check=False)
    assert (result.returncode, result.stdout, result.stderr) == (0, "b'works'\n", "")


def test_a_child_reads_what_it_inherits_and_runs_none_of_its_parents_work(run_python):
    script = """
        import os, signal, threading
        import headrace as hr

        array, gate = hr.Array.from_host(b"inherited"), threading.Event()
        array.read()
        stream, event = hr.Stream(), hr.Event()
        stream.launch_host(gate.wait)
        stream.launch_host(lambda: print("once"))
        event.record(stream)
        if os.fork() == 0:
            signal.alarm(60)
            print(array.read())
            try:
                event.synchronize()
            except hr.ExecutionError as error:
                print("only in the parent" in str(error))
            del array
            hr.Stream().launch_host(lambda: None)
            raise SystemExit
        assert os.wait()[1] == 0
        gate.set()
        event.synchronize()
    """
    result = run_python(script, **QUIET)
    expected = "b'inherited'\nTrue\nonce\n"
    assert (result.returncode, result.stdout, result.stderr) == (0, expected, "")
