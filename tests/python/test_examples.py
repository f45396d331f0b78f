"""The C examples, as built into the folder that HEADRACE_BUILD_DIR names, by default build/."""

import json
import math
import os
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PROGRAMS = Path(os.environ.get("HEADRACE_BUILD_DIR", ROOT / "build")) / "bin"


def run(program, *arguments, **variables):
    if not (PROGRAMS / program).exists() and "HEADRACE_BUILD_DIR" not in os.environ:
        pytest.skip(f"{program} is not in {PROGRAMS}; build with -DHEADRACE_BUILD_EXAMPLES=ON")
    command, environment = [PROGRAMS / program, *arguments], os.environ | variables
    return subprocess.run(
        command, capture_output=True, text=True, env=environment, timeout=300, check=False
    )


def train(*arguments, **variables):
    result = run("headrace-train", "--json", *arguments, **variables)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def test_the_first_program_is_short():
    assert len((ROOT / "examples" / "first.c").read_text().splitlines()) < 50


def test_the_first_program_runs_on_the_current_device(device):
    result = run("headrace-first", HEADRACE_DEVICE=str(device))
    assert result.returncode == 0, result.stderr
    assert result.stdout.startswith(f"y[999] = 2997 on {device}")


def test_the_first_program_reports_a_failure():
    result = run("headrace-first", HEADRACE_DEVICE="toaster")
    assert result.returncode == 1
    assert "toaster" in result.stderr


def test_training_learns_the_task(device):
    report = train("--device", str(device), "--steps", "300")
    assert report["first_loss"] > math.log(5) - 0.1  # no better than a guess among five classes
    assert report["final_loss"] < 0.1
    assert report["accuracy"] > 0.97
    assert [sample["step"] for sample in report["history"]] == [1, *range(30, 301, 30)]
    assert 0 < report["peak_allocated_bytes"] <= report["peak_reserved_bytes"]


def test_training_gives_the_same_losses_every_time(device):
    expected = train("--device", "cpu", "--steps", "20")["history"]
    once, again = (train("--device", str(device), "--steps", "20")["history"] for _ in range(2))
    assert once == again
    assert [s["loss"] for s in once] == pytest.approx([s["loss"] for s in expected], rel=1e-3)


@pytest.mark.parametrize("steps", [1, 3])
def test_the_table_has_a_row_for_each_step_of_a_short_run(steps):
    result = run("headrace-train", "--steps", str(steps))
    rows = [line.split() for line in result.stdout.splitlines() if line.endswith("#")]
    history = train("--steps", str(steps))["history"]
    assert [(row[0], row[4]) for row in rows] == [
        (str(sample["step"]), f"{sample['loss']:.4f}") for sample in history
    ]
    assert len(rows) == steps


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--device", "toaster"], "toaster"),
        (["--steps", "0"], "'0'"),
        (["--steps", "ten"], "'ten'"),
        (["--steps", "5x"], "'5x'"),
        (["--steps", "9" * 30], "whole number"),
        (["--steps"], "--steps needs a value"),
        (["--colour"], "'--colour'"),
        (["--json", "stray"], "'stray'"),
    ],
)
def test_training_refuses_bad_arguments(arguments, cause):
    result = run("headrace-train", *arguments)
    assert (result.returncode, result.stdout) == (2, "")
    assert cause in result.stderr
    assert result.stderr.count("\n") == 1
