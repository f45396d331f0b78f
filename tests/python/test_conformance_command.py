"""`headrace conformance`, and with it that the package carries the program and the simulator."""

import functools
import json

import pytest


@pytest.fixture
def conformance(headrace):
    return functools.partial(headrace, "conformance")


def test_cases_run_on_the_simulator(conformance):
    result = conformance("sim:1", "copy.with_a_peer", "*reuse_blocks", "--seed", "7")
    assert result.stdout.splitlines() == [
        "PASS copy.with_a_peer",
        "PASS random.programs_that_reuse_blocks",
        "2 passed, 0 failed, 0 skipped",
    ]
    assert (result.returncode, result.stderr) == (0, "")


def test_json_has_each_kind_of_result(conformance):
    cases = ("copy.fills_at*", "*plausible", "*.share_streams")
    result = conformance("sim", *cases, "--json", HEADRACE_SIM="fail=fill:1")
    report = json.loads(result.stdout)
    assert (report["passed"], report["failed"], report["skipped"]) == (1, 1, 1)
    assert report["cases"][0]["name"] == "copy.fills_at_any_alignment"
    assert "injected fault in 'fill'" in report["cases"][0]["message"]
    assert result.returncode == 1


def test_the_list(conformance):
    names = json.loads(conformance("--list", "wait", "--json").stdout)
    assert "wait.for_a_stream" in names
    assert all(name.startswith("wait.") for name in names)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ((), "name a device"),
        (("nosuch", "--json"), "'nosuch'"),
        (("cpu", "--timeout", "soon"), "'soon' is not a number"),
    ],
)
def test_bad_input_is_one_line(conformance, arguments, cause):
    result = conformance(*arguments)
    (line,) = result.stderr.splitlines()
    assert cause in line
    assert (result.returncode, result.stdout) == (2, "")
