"""What has shipped still holds; and each guard refuses a break and allows an addition."""

import argparse
import shutil
import sys
import types

import pytest

import baselines
import c_interface
import headrace as hr
import python_interface
from baselines import breaks


@pytest.mark.parametrize("name", baselines.INTERFACES)
def test_nothing_that_was_promised_is_lost(name):
    promised = baselines.read(baselines.FOLDER / f"{name}.txt")
    assert promised
    assert breaks(promised, baselines.INTERFACES[name]()) == []


def assert_verdict(facts_of, text, old, new, complaint):
    assert old in text
    found = "\n".join(breaks(set(facts_of(text)), facts_of(text.replace(old, new))))
    assert complaint in found if complaint else found == ""


# ---- C ----

HEADER = """
#define HR_API
#define HR_MOST 64
typedef enum hr_kind { HR_ONE, HR_TWO, HR_KIND_COUNT } hr_kind;
typedef struct hr_span { int offset; union { int size; } as; } hr_span;
typedef struct hr_backend { long struct_size; int (*open)(int); void (*close)(void); } hr_backend;
typedef void (*hr_callback)(void *user);
HR_API int hr_run(const hr_span *span);
"""


@pytest.mark.parametrize(
    ("old", "new", "complaint"),
    [
        ("(void); }", "(void); void (*reset)(void); }", None),
        ("HR_TWO,", "HR_TWO, HR_THREE,", None),
        ("HR_API int", "HR_API void hr_stop(void);\nHR_API int", None),
        ("*span", "*renamed", None),
        ("void (*close)", "int extra; void (*close)", "hr_backend.close has lost: void ()* at 16"),
        ("(*open)(int)", "(*open)(int, int)", "hr_backend.open"),
        ("int size", "float size", "hr_span.as.size has lost: int at 4"),
        ("} as;", "} as; int more;", "hr_span has lost: 8 bytes"),
        ("HR_ONE,", "HR_ZERO, HR_ONE,", "HR_TWO has lost: 1"),
        ("64", "32", "HR_MOST has lost: 64"),
        ("void *user", "int user", "hr_callback"),
        ("const hr_span", "hr_span", "hr_run has lost: int (hr_span const*)"),
        ("hr_run(void)", "hr_ran(void)", "hr_run has lost: exported"),
    ],
)
def test_the_c_guard(tmp_path, old, new, complaint):
    def facts_of(text):
        header, source = text.split("----")
        (tmp_path / "api.h").write_text(header)
        c_interface.compile_c(source, tmp_path, "-shared", "-o", tmp_path / "library.so")
        return c_interface.facts(tmp_path, tmp_path / "library.so")

    assert_verdict(facts_of, HEADER + "---- void hr_run(void) {}", old, new, complaint)


# ---- Python ----

MODULE = """
class Full(MemoryError): ...
class Stream:
    priority: int
    def __enter__(self): ...
    def wait(self, event, timeout=None, *, spin=True): ...
"""


@pytest.mark.parametrize(
    ("old", "new", "complaint"),
    [
        ("class Stream", "def added(x): ...\nclass Stream", None),
        ("*,", "more=1, *, yet_more=2,", None),
        ("event,", "event=None,", None),
        ("class Stream", "class Queue", "sample.Stream has lost: class"),
        ("priority", "urgency", "sample.Stream.priority has lost: attribute"),
        ("def wait", "def _wait", "sample.Stream.wait has lost: function"),
        ("__enter__", "enter", "sample.Stream.__enter__"),
        ("event,", "fence,", "has lost: event at 0"),
        ("event,", "event, more=1,", "has lost: timeout at 1"),
        ("timeout=None, *", "*, timeout=None", "has lost: timeout at 1"),
        ("spin=True", "spin=False", "has lost: spin=True"),
        ("spin=True", "spin=True, reason", "sample.Stream.wait now needs reason"),
        ("MemoryError", "OSError", "sample.Full has lost: is MemoryError"),
    ],
)
def test_the_python_guard(monkeypatch, old, new, complaint):
    def facts_of(text):
        module = types.ModuleType("sample")
        monkeypatch.setitem(sys.modules, "sample", module)
        exec(text, vars(module))
        return python_interface.package_facts(module)

    assert_verdict(facts_of, MODULE, old, new, complaint)


COMMAND = """
add = parser.add_subparsers().add_parser("plan").add_argument
add("file")
add("-o", "--output")
add("--mode", choices=["fast", "tight"])
"""


@pytest.mark.parametrize(
    ("old", "new", "complaint"),
    [
        ('add("file")', 'add("renamed"); add("--new")', None),
        ('"tight"', '"tight", "best"', None),
        ('"plan"', '"pack"', "tool plan has lost: command"),
        ('"-o", ', "", "tool plan -o has lost"),
        ('"--output"', '"--output", action="store_true"', "has lost: one value"),
        ('"--output"', '"--output", required=True', "tool plan now needs --output"),
        ('add("file")', 'add("file"); add("other")', "tool plan now needs #1"),
        (', "tight"', "", "tool plan --mode has lost: may be tight"),
    ],
)
def test_the_command_guard(old, new, complaint):
    def facts_of(text):
        parser = argparse.ArgumentParser("tool")
        exec(text, {"parser": parser})
        return python_interface.command_facts(parser)

    assert_verdict(facts_of, COMMAND, old, new, complaint)


# ---- Traces ----

VERSION = slice(8, 12)


def assert_each_version_is_stored(recording):
    for version in range(1, int.from_bytes(recording[VERSION], "little") + 1):
        stored = baselines.TRACES / f"format-{version}.hrtrace"
        assert stored.exists(), f"please store a recording as {stored}"
        assert int.from_bytes(stored.read_bytes()[VERSION], "little") == version
        trace = hr.trace.load(stored)
        assert trace.peak_live_bytes > 0
        assert trace.warnings == []


def test_each_version_of_the_format_has_a_file_that_opens(tmp_path):
    with hr.Device("cpu"), hr.trace.record(tmp_path / "new.hrtrace"):
        pass
    recording = bytearray((tmp_path / "new.hrtrace").read_bytes())
    assert_each_version_is_stored(recording)
    recording[VERSION.start] += 1
    with pytest.raises(AssertionError, match="please store"):
        assert_each_version_is_stored(recording)


def test_a_stored_file_may_not_be_written_afresh(tmp_path):
    first = tmp_path / "format-1.hrtrace"
    shutil.copy(baselines.TRACES / first.name, first)
    promised = set(baselines.trace_facts(tmp_path))
    (tmp_path / "format-2.hrtrace").touch()
    assert breaks(promised, baselines.trace_facts(tmp_path)) == []
    first.write_bytes(b"other")
    assert breaks(promised, baselines.trace_facts(tmp_path))


# ---- Refreshing ----


def test_a_refresh_drops_nothing_unless_it_is_told_to(tmp_path):
    def refresh(*names, may_break=False):
        interfaces = {"some": lambda: [(name, "exported") for name in names]}
        broken = baselines.refresh(tmp_path, interfaces, may_break=may_break)
        return broken, sorted(name for name, _ in baselines.read(tmp_path / "some.txt"))

    assert refresh("a") == ([], ["a"])
    assert refresh("a", "b") == ([], ["a", "b"])
    assert refresh("b", "c") == (["a has lost: exported"], ["a", "b"])
    assert refresh("b", "c", may_break=True) == (["a has lost: exported"], ["b", "c"])
