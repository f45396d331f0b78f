"""NumPy's own tests give the same results on our pool as on NumPy's allocator."""

import collections
import json
import os
import subprocess
import sys

import pytest

pytestmark = pytest.mark.numpy_suites

# Usage: REPORT MIN_SIZE, where that is "off" for NumPy's allocator.
RUNNER = """
import json, sys, numpy, pytest, headrace

class Outcomes(dict):
    __hash__ = object.__hash__
    def pytest_runtest_logreport(self, report):
        if report.when == "call" or not report.passed:
            self[report.nodeid] = report.outcome

outcomes = Outcomes()
pool = sys.argv[2] != "off" and headrace.allocators.use_for_numpy(min_size=sys.argv[2])
suites = [f"numpy._core.tests.test_{name}" for name in ("multiarray", "numeric")]
pytest.main(["-q", "-p", "no:cacheprovider", "--pyargs", *suites], [outcomes])
if pool:
    pool.verify()
with open(sys.argv[1], "w") as file:
    json.dump([outcomes, pool and pool.memory_stats().allocations], file)
"""


def test_they_give_the_same_results(tmp_path):
    """With every array on the pool, and with the usual division between it and NumPy."""
    # NumPy then skips its one test that takes 18 GB, whatever the machine has free.
    variables = os.environ | {"NPY_AVAILABLE_MEM": "4GB"}
    expected = None
    for size, least_allocations in ("off", 0), ("0", 1_000_000), ("4096", 1_000):
        command = [sys.executable, "-c", RUNNER, f"{size}.json", size]
        result = subprocess.run(
            command, cwd=tmp_path, env=variables, capture_output=True, text=True
        )
        assert result.returncode == 0, result.stdout[-5000:] + result.stderr
        outcomes, allocations = json.loads((tmp_path / f"{size}.json").read_text())
        counts = collections.Counter(outcomes.values())
        print(f"min_size {size}: {dict(counts)}, {allocations:,} allocations from the pool")
        expected = expected or outcomes
        assert counts["passed"] > 10_000
        assert outcomes == expected
        assert allocations >= least_allocations
