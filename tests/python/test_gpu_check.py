"""tools/gpu-check.sh on the double, and its runner on steps that fail in each way."""

import os
import platform
import re
import subprocess
import sys

import pytest

from conftest import ROOT, with_the_double

STEPS = """
started_in=$PWD
source "$ROOT/tools/common.sh"
source tools/steps.sh
folder=$started_in/builds python=$PYTHON
export RUNNER=$$
describe_run() { echo "A trial"; }
show_report() { cat "$output/report.txt"; }

step build 60 echo built
after=build step good 60 show_report
step wrong 60 exit 3
after=wrong step behind 60 true
timed=yes step slow 60 exit 3
needs=no_such_module step lacking 60 true
when=false step elsewhere 60 false
step home 60 echo "$HOME/secret"
step endless 1 tail -f /dev/null
step long 60 tail -f /dev/null
step hang 60 "$python" "$started_in/hang.py"
quiet=1 step stall 60 bash -c 'until grep -q "^-- process" "$output/stall.log"; do sleep 0.1; done'
run_steps "$@"
"""

HANG = """
import os, signal, threading
import headrace as hr

def never_returns():
    os.kill(int(os.environ["RUNNER"]), signal.SIGTERM)  # as a limit on the whole run would
    threading.Event().wait()

stream = hr.Stream("cpu")
stream.launch_host(never_returns)
stream.synchronize()
"""


def run(script, folder, *arguments, **variables):
    done = subprocess.run(
        ["bash", script, "--output", "my results", *arguments],
        cwd=folder,
        env={**os.environ, "ROOT": str(ROOT), "PYTHON": sys.executable, **variables},
        capture_output=True,
        text=True,
        timeout=600,
    )
    report = folder / "my results" / "report.txt"
    return done, report.read_text() if report.exists() else ""


def verdicts(report):
    return dict(re.findall(r"^(\S+) +\d+ s  (.*)", report.split("====")[0], re.MULTILINE))


@pytest.fixture
def run_steps(tmp_path):
    (tmp_path / "steps.sh").write_text(STEPS)
    (tmp_path / "hang.py").write_text(HANG)
    return lambda *arguments: run("steps.sh", tmp_path, *arguments)


def test_a_chosen_step_brings_its_builds_and_finds_them_reported(run_steps, tmp_path):
    done, report = run_steps("good")
    assert (done.returncode, verdicts(report)) == (0, {"build": "passed", "good": "passed"})
    meanwhile = (tmp_path / "my results" / "good.log").read_text()
    assert verdicts(meanwhile) == {"build": "passed", "good": "running"}
    assert "==== build\nbuilt\n" in meanwhile


@pytest.mark.parametrize(
    ("names", "status", "expected"),
    [
        (["slow", "lacking"], 3, {"slow": "MISSED", "lacking": "lacks no_such_module"}),
        (["lacking"], 4, {"lacking": "NOT RUN"}),
        (["slow", "behind"], 1, {"wrong": "FAILED (status 3)", "behind": "wrong did not pass"}),
        (["--seconds", "1", "long", "stall"], 4, {"long": "no time", "stall": "no time"}),
        (["endless"], 1, {"endless": "FAILED: still running after 1 s"}),
    ],
)
def test_the_status_tells_the_worst_that_happened(run_steps, names, status, expected):
    done, report = run_steps(*names)
    assert done.returncode == status, done.stderr
    for name, verdict in expected.items():
        assert verdict in verdicts(report)[name]


def test_a_hang_leaves_the_stacks_of_all_threads(run_steps):
    done, report = run_steps("hang")
    assert (done.returncode, verdicts(report)) == (130, {"hang": "NOT RUN to its end: interrupted"})
    assert re.search(r"thread \d+: python.*\n([/~].*\n)+", report)
    assert re.search(r"thread \d+: hr-.*\n([/~].*\n)*.*libheadrace", report)
    assert "in never_returns" in report


def test_a_step_that_falls_silent_shows_its_stacks_and_carries_on(run_steps):
    done, report = run_steps("stall")
    assert (done.returncode, verdicts(report)) == (0, {"stall": "passed"})


def test_a_step_for_another_accelerator_counts_against_nothing(run_steps):
    done, report = run_steps("elsewhere")
    assert (done.returncode, verdicts(report)) == (0, {"elsewhere": "does not apply"})


def test_the_report_does_not_name_the_home_folder(run_steps, monkeypatch):
    monkeypatch.setenv("HOME", "/home/someone")
    _, report = run_steps("home")
    assert "~/secret" in report
    assert "someone" not in report


@pytest.mark.parametrize("arguments", [["absent"], ["--seconds", "soon"], ["--seconds"], ["-x"]])
def test_a_bad_command_line_runs_nothing(tmp_path, arguments):
    done, _ = run(ROOT / "tools" / "gpu-check.sh", tmp_path, *arguments)
    assert (done.returncode, done.stderr.count("\n"), list(tmp_path.iterdir())) == (2, 1, [])


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the double needs x86-64")
def test_on_the_double_it_says_that_it_is_no_gpu(tmp_path):
    variables = with_the_double() | {"CUDA_HOME": str(ROOT / "build" / "cuda")}
    done, report = run(ROOT / "tools" / "gpu-check.sh", tmp_path, "graphs", **variables)
    assert done.returncode == 0, report
    assert verdicts(report) == {"build": "passed", "driver": "passed", "graphs": "passed"}
    assert "DOUBLE" in report.splitlines()[1]
