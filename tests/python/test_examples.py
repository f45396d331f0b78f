"""The first programs and the training demo, and all the examples on the CUDA test double.

C programs are taken from the folder that HEADRACE_BUILD_DIR names, by default `make test`'s.
"""

import json
import math
import os
import platform
import subprocess
import sys
from pathlib import Path

import pytest

from conftest import BUILD, ROOT, with_the_double


def execute(*command, **variables):
    environment = os.environ | variables
    return subprocess.run(command, capture_output=True, text=True, env=environment, timeout=300)


def run(program, *arguments, **variables):
    return execute(BUILD / "bin" / program, *arguments, **variables)


def train(*arguments, **variables):
    result = run("headrace-train", "--json", *arguments, **variables)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


@pytest.mark.parametrize("name", ["first.c", "first.py"])
def test_the_first_programs_are_short(name):
    assert len((ROOT / "examples" / name).read_text().splitlines()) < 50


def test_the_first_program_in_c(device):
    result = run("headrace-first", HEADRACE_DEVICE=device.name)
    assert result.stdout == f"y[999] = 2997 on {device.name}\n", result.stderr
    assert result.returncode == 0


def test_the_first_program_in_python(device):
    result = execute(sys.executable, ROOT / "examples" / "first.py", HEADRACE_DEVICE=device.name)
    assert result.returncode == 0, result.stderr
    assert result.stdout.startswith("y = [1.0, 3.0, 5.0, 7.0] ... 199999.0\n")
    assert f" on {device.name} in " in result.stdout


def test_the_first_program_reports_a_failure():
    result = run("headrace-first", HEADRACE_DEVICE="toaster")
    assert result.returncode == 1
    assert "toaster" in result.stderr


def test_a_captured_graph_calls_the_devices_blas(device):
    result = run("headrace-blas", HEADRACE_DEVICE=device.name)
    library = {"cpu": "OpenBLAS", "gpu": "cuBLAS"}.get(device.type)
    if library:
        assert result.stdout == f"3 replays with {library} on {device.name} are right\n", (
            result.stderr
        )
    else:
        assert result.stderr == f"this knows no BLAS for {device.name}\n"
    assert result.returncode == (0 if library else 1)


def test_training_learns_the_task():
    report = train("--device", "cpu", "--steps", "200")
    assert report["first_loss"] > math.log(5) - 0.1  # no better than a guess among five classes
    assert report["final_loss"] < 0.1
    assert report["accuracy"] > 0.97
    assert [sample["step"] for sample in report["history"]] == [1, *range(20, 201, 20)]
    assert 0 < report["peak_allocated_bytes"] <= report["peak_reserved_bytes"]


@pytest.fixture(scope="module")
def on_the_cpu():
    return train("--device", "cpu", "--steps", "4")


def test_training_gives_the_same_results_on_every_device_and_in_every_mode(device, on_the_cpu):
    report = train("--device", device.name, "--steps", "4")
    losses, expected = ([s["loss"] for s in r["history"]] for r in (report, on_the_cpu))
    assert losses == pytest.approx(expected, rel=1e-5)  # each device adds in its own order

    modes = report["modes"]
    assert list(modes) == ["eager", "O0", "O1", "captured"]
    assert {mode["loss"] for mode in modes.values()} == {report["final_loss"]}
    assert len({mode["checksum"] for mode in modes.values()}) == 1
    assert report["identical"] is True


def test_the_checksum_follows_the_weights(on_the_cpu):
    earlier = train("--device", "cpu", "--steps", "3")
    assert earlier["modes"]["O1"]["checksum"] != on_the_cpu["modes"]["O1"]["checksum"]


def test_graphs_save_memory_and_plans_save_allocations(on_the_cpu):
    eager, dynamic, planned, captured = on_the_cpu["modes"].values()
    for graph in (dynamic, planned, captured):
        assert 0 < graph["peak_allocated_bytes"] < eager["peak_allocated_bytes"]
    assert eager["allocations_per_step"] == dynamic["allocations_per_step"] > 0
    assert planned["allocations_per_step"] == captured["allocations_per_step"] == 0


@pytest.mark.parametrize("steps", [1, 3])
def test_the_table_has_a_row_for_each_step_of_a_short_run(steps):
    result = run("headrace-train", "--steps", str(steps))
    rows = [line.split() for line in result.stdout.splitlines() if line.endswith("#")]
    history = train("--steps", str(steps))["history"]
    assert [(row[0], row[4]) for row in rows] == [
        (str(sample["step"]), f"{sample['loss']:.4f}") for sample in history
    ]
    assert len(rows) == steps
    *table, _, verdict = result.stdout.splitlines()
    assert [row.split()[0] for row in table[-5:]] == ["mode", "eager", "O0", "O1", "captured"]
    assert verdict.endswith("are identical.")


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


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the double is built for x86-64 only")
@pytest.mark.parametrize(
    "name",
    [
        "test_checker.py",
        "test_examples.py",
        "test_gpt2.py",
        "test_exchange_cuda.py",
        "test_interprocess.py",
    ],
)
def test_on_the_cuda_double(name):
    """A driver is chosen as a process starts, so the cases that take a device run in another."""
    result = execute(
        *(sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "-k", "gpu"),
        Path(__file__).with_name(name),
        HEADRACE_TEST_DEVICES="gpu",
        **with_the_double(),
    )
    assert result.returncode == 0, result.stdout + result.stderr
