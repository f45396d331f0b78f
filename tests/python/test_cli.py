"""The `headrace` command."""

import json
import os
import re
import subprocess
import sys
import sysconfig

import pytest

import headrace as hr
from conftest import ROOT
from headrace._cli.output import format_size


def test_the_table(headrace):
    result = headrace("devices")
    heading, *rows = result.stdout.splitlines()
    (row,) = (row for row in rows if row.startswith("cpu (default)"))
    assert row[heading.index("NAME") :].startswith(hr.Device("cpu").properties.name)
    assert "host_kernels" in row[heading.index("CAPABILITIES") :]
    assert all(reason in result.stdout for reason in hr.absent_backends().values())
    assert (result.returncode, result.stderr) == (0, "")


def test_json(headrace):
    report = json.loads(headrace("devices", "--json").stdout)
    real = [each.name for each in hr.devices() if each.type != "sim"]  # which other tests named
    assert [each["device"] for each in report["devices"]] == real
    assert {each["type"]: each["reason"] for each in report["absent"]} == hr.absent_backends()
    assert (report["default"], report["version"]) == ("cpu", hr.__version__)
    (cpu,) = (each for each in report["devices"] if each["type"] == "cpu")
    assert cpu["capabilities"] == list(hr.Device("cpu").properties.capabilities)


def test_it_says_what_the_manual_does_of_what_each_back_end_has_run_on(headrace):
    manual = re.sub(r"\[(.*?)\]\(.*?\)|`", r"\1", (ROOT / "docs" / "backends.md").read_text())
    table = manual.partition("| back end | has run on | has not run on |\n")[2].partition("\n\n")[0]
    rows = [line.strip("| ").split(" | ") for line in table.splitlines()[1:]]
    report = json.loads(headrace("devices", "--json").stdout)
    assert [list(each.values()) for each in report["tested"]] == rows
    built_in = {each["type"] for each in report["devices"] + report["absent"]}
    assert built_in <= {name for name, _, _ in rows}
    text = headrace("devices").stdout
    assert all(cell in text for row in rows for cell in row)


def test_a_refused_plugin_is_listed_and_spoils_nothing(headrace, tmp_path):
    (plugin := tmp_path / "broken.so").write_text("not a library")
    result = headrace("devices", HEADRACE_PLUGIN_PATH=str(plugin))
    assert (result.returncode, "cpu" in result.stdout) == (0, True)
    assert "broken.so" in result.stdout.partition("Refused plug-in: ")[2]


@pytest.mark.parametrize(
    ("arguments", "variables", "text"),
    [
        ((), {}, "COMMAND"),
        (("nonsense",), {}, "nonsense"),
        (("devices", "--xml"), {}, "--xml"),
        (("graph", "absent.json"), {}, "absent.json: No such file"),
        (("graph", "g.json", "--streams", "65"), {}, "from 1 to 64"),
        (("devices",), {"HEADRACE_DEVICE": "abacus"}, "abacus"),
        (("devices", "--json"), {"HEADRACE_LAUNCH_BLOCKING": "maybe"}, "HEADRACE_LAUNCH_BLOCKING"),
    ],
)
def test_bad_input_is_one_line_and_status_2(headrace, arguments, variables, text):
    result = headrace(*arguments, **variables)
    assert (result.returncode, result.stdout) == (2, "")
    (line,) = result.stderr.splitlines()
    assert text in line


@pytest.mark.parametrize("name", ["affinity", "devices", "plan"])
def test_a_command_imports_no_other(run_python, name):
    script = f"""
        import atexit, sys
        from headrace._cli import main
        atexit.register(lambda: print(*sys.modules, file=sys.stderr))
        main([{name!r}, "--help"])
    """
    imported = set(run_python(script).stderr.split())
    assert f"headrace._cli.{name}" in imported
    assert not imported & {"headrace.trace", "headrace._cli.graph"}


def test_the_installed_command():
    command = os.path.join(sysconfig.get_path("scripts"), "headrace")
    assert (
        subprocess.check_output([command, "--version"]) == f"headrace {hr.__version__}\n".encode()
    )


def test_a_closed_pipe_gives_no_traceback():
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-m", "headrace", "devices"]
    result = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (result.returncode, result.stderr) == (141, b"")


def test_sizes():
    sizes = [format_size(nbytes) for nbytes in (0, 1023, 1024, 3 << 29, 2**64 - 1)]
    assert sizes == ["0 B", "1023 B", "1.0 KiB", "1.5 GiB", "16.0 EiB"]
