"""The opencl back end on a second driver: Intel's for CPUs, which `make test-vendors` unpacks."""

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


@pytest.mark.parametrize(("memory", "lanes"), [("svm", "128"), ("buffers", "auto")])
def test_conformance(intel, memory, lanes):
    options = {"HEADRACE_OPENCL_MEMORY": memory, "HEADRACE_OPENCL_LANES": lanes}
    output = run_program("headrace-conformance", "opencl", **intel, **options)
    assert "PASS kernel.groups_reduce_and_share" in output
    assert "PASS limit.changes_keep_queued_work_in_order" in output


def test_random_programs_with_no_waits(intel):
    run_program("test_conflicts_random", TEST_DEVICES="opencl,cpu", **intel)


def test_a_module_is_cached_though_the_context_lists_sub_devices(intel, in_new_process, tmp_path):
    cache = tmp_path / "cache"
    script = 'hr.Module("kernel void k(global int *y) { *y = 1; }", device="opencl")'
    in_new_process(script, **intel | {"HEADRACE_CACHE_DIR": str(cache)})
    assert len(list(cache.glob("*.module"))) == 1
