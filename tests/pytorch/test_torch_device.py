"""torch.device("headrace"). Registering it lasts, so device_cases.py has processes of its own."""

import subprocess
import sys
from pathlib import Path

import pytest

CASES = Path(__file__).with_name("device_cases.py")


@pytest.mark.parametrize(
    ("backing", "marks"),
    [
        pytest.param("sim", "torch", marks=pytest.mark.torch),
        pytest.param("cpu", "torch or real_models", marks=pytest.mark.real_models),
    ],
)
def test_the_device(backing, marks, monkeypatch):
    monkeypatch.setenv("BACKING", backing)
    command = [sys.executable, "-m", "pytest", "-q", CASES, "-m", marks]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout[-6000:] + done.stderr[-2000:]
