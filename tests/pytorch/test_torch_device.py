"""torch.device("headrace"). Registering it lasts, so device_cases.py has processes of its own."""

import subprocess
import sys
from pathlib import Path

import pytest

CASES = Path(__file__).with_name("device_cases.py")


@pytest.mark.parametrize(
    ("backing", "mark"),
    [
        pytest.param("sim", "torch", marks=pytest.mark.torch),
        pytest.param("cpu", "torch and not models", marks=pytest.mark.torch),
        pytest.param("cpu", "real_models", marks=pytest.mark.real_models),
    ],
)
def test_the_device(backing, mark, monkeypatch):
    monkeypatch.setenv("BACKING", backing)
    marker, _, names = mark.partition(" and ")
    command = [sys.executable, "-m", "pytest", "-q", CASES, "-m", marker, "-k", names]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout[-6000:] + done.stderr[-2000:]
