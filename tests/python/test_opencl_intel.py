"""The opencl back end on a second driver: Intel's for CPUs, which `make test-vendors` unpacks."""

import json

import pytest

from conftest import BUILD, VENDORS, run_program

pytestmark = pytest.mark.vendors


@pytest.fixture
def intel(tmp_path):
    """The variables that make it a process's only driver."""
    (driver,) = (VENDORS / "intel" / "lib").glob("libintelocl.so.*")
    (tmp_path / "intel.icd").write_text(str(driver))
    return {
        "OCL_ICD_VENDORS": str(tmp_path),
        "LD_LIBRARY_PATH": str(driver.parent),
        "HEADRACE_CACHE_DIR": str(BUILD / "intel-cache"),
    }


def test_it_claims_no_limits_since_it_could_not_launch_under_them(headrace, intel):
    devices = json.loads(headrace("devices", "--json", **intel).stdout)["devices"]
    (device,) = (each for each in devices if each["type"] == "opencl")
    assert device["major"] == 3
    assert "limit_units" not in device["capabilities"]


@pytest.mark.parametrize(("memory", "lanes"), [("svm", "128"), ("buffers", "auto")])
def test_conformance(intel, memory, lanes):
    options = {"HEADRACE_OPENCL_MEMORY": memory, "HEADRACE_OPENCL_LANES": lanes}
    output = run_program("headrace-conformance", "opencl", **intel, **options)
    assert "PASS kernel.groups_reduce_and_share" in output


def test_random_programs_with_no_waits(intel):
    run_program("test_conflicts_random", TEST_DEVICES="opencl,cpu", **intel)
