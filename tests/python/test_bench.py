"""What `make bench` writes, on rows that take no time."""

import json

from conftest import BUILD, ROOT


def bench(run_python, folder, *names, **variables):
    done = run_python([ROOT / "bench" / "run.py", "--output", folder, *names], **variables)
    return done, json.loads((folder / "bench.json").read_text())


def test_an_absent_peer_is_named_and_decides_nothing(run_python, tmp_path):
    variables = {"HEADRACE_BUILD_DIR": str(BUILD), "OCL_ICD_VENDORS": str(tmp_path)}
    done, (opencl, library) = bench(run_python, tmp_path, "opencl_launch", "library", **variables)
    assert done.returncode == 0, done.stderr
    assert "opencl is absent" in done.stdout
    assert (opencl["peer"], opencl["met"], opencl["absent"]) == (None, None, ["opencl"])
    assert library.keys() >= {"name", "unit", "headrace", "peer", "peer_name", "floor"}
    assert library["headrace"] > 0


def test_a_row_that_fails_loses_no_other(run_python, tmp_path):
    variables = {"HEADRACE_BUILD_DIR": str(tmp_path)}
    done, (launch, library) = bench(run_python, tmp_path, "launch", "library", **variables)
    assert (done.returncode, done.stderr) == (1, "Could not measure: launch\n")
    assert "bench-native" in launch["error"]
    assert library["headrace"] > 0
