"""Each C function that returns a status is called with each argument wrong in turn."""

import os
import re
import subprocess
from pathlib import Path

import pytest

import headrace as hr

HEADERS = "".join(path.read_text("utf-8") for path in Path(hr.get_include()).rglob("*.h"))
SIZED = re.findall(r"typedef struct (\w+) \{\s*(?://.*\s*)*size_t struct_size", HEADERS)
ENUMS = re.findall(r"typedef enum (\w+)", HEADERS)
CALLBACKS = re.findall(r"^typedef [^;{]*\(\*(hr_\w+)\)", HEADERS, re.MULTILINE)
FUNCTIONS = {
    name: [
        re.fullmatch(r"(.*?) ?(\w+)", " ".join(each.split())).groups() for each in listed.split(",")
    ]
    for name, listed in re.findall(r"^HR_API hr_status (\w+)\(([^).]*)\)", HEADERS, re.MULTILINE)
    if listed != "void" and name != "hr_comm_create"  # which would start MPI
}

# How to make an object `it` of each type.
MAKERS = {
    "hr_device *": 'hr_device_find("cpu", &it)',
    "hr_stream *": "hr_stream_create(hr_device_(), 0, &it)",
    "hr_event *": "hr_event_create(0, &it)",
    "hr_pool *": "hr_pool_create(hr_device_(), NULL, &it)",
    "hr_graph *": 'hr_graph_create(hr_device_(), "g", &it)',
    "hr_buffer": "hr_buffer_allocate(hr_stream_(), 64, &it)",
    "hr_module *": 'hr_module_create_from_source(hr_device_(), "int x;", &it)',
    "hr_kernel *": "hr_kernel_create(hr_device_(), &(hr_kernel_desc)HR_KERNEL_DESC(idle), &it)",
    "hr_recording *": 'hr_recording_start("recorded", NULL, &it)',
    "hr_plan_file *": 'hr_plan_file_create("plan.csv", &it)',
    "hr_trace_builder *": "hr_trace_builder_create(&trace_desc, &it)",
    "const hr_trace *": "hr_trace_create(hr_trace_builder_(), &it)",
}
NOT_ON_THE_CPU = {"hr_allocator *", "hr_comm *"}  # or not without MPI

PROGRAM = """
#include <headrace/headrace.h>
#include <headrace/kernel.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#define MUST(call) if (call) puts(hr_error_message()), fflush(stdout), _exit(1)

HR_KERNEL(idle, HR_I32(unused)) {}
static const hr_trace_desc trace_desc = {sizeof trace_desc, "made"};
static int nothing(void) { return 0; }

%s

static hr_buffer released(void) {
    hr_buffer buffer = hr_buffer_();
    MUST(hr_buffer_release(buffer));
    return buffer;
}

static hr_status call(int number) {
    switch (number) { %s }
    abort();
}

int main(void) {
    for (int number = 0, status; number < %d; number++) {
        if (fork() == 0) {
            alarm(30);
            status = call(number);
            printf("%%d %%s", status, status ? hr_error_message() : "");
            _exit(fflush(stdout));
        }
        wait(&status);
        printf("%%s%%c", status ? "crashed" : "", 0);
        fflush(stdout);
    }
}
"""


def bare(kind):
    return re.sub(r"const|\W", "", kind)


def good(kind):
    """An argument that is valid, or at least safe to read and write."""
    if kind in MAKERS or kind.removeprefix("const ") in MAKERS:
        return f"{bare(kind)}_()"
    if kind.count("*") == 1 and bare(kind) in SIZED:
        return f"&({bare(kind)}){{sizeof({bare(kind)})}}"
    if kind in CALLBACKS:
        return f"({kind})nothing"
    if kind in NOT_ON_THE_CPU:
        return "NULL"
    known = {"hr_span": "hr_whole(hr_buffer_())", "const char *": '"x"'}
    return known.get(kind, "calloc(1, 4096)" if "*" in kind else f"({kind}){{0}}")


@pytest.fixture
def outcomes(tmp_path):
    """Given what is wrong for a type, or None, gives each call's status and message."""

    def run(wrong, **variables):
        calls = {
            (name, parameter, kind): ", ".join(
                wrong(kind) if other == parameter else good(its) for its, other in parameters
            )
            for name, parameters in FUNCTIONS.items()
            for kind, parameter in parameters
            if wrong(kind)
        }
        makers = (
            f"static {kind} {bare(kind)}_(void) {{ {kind} it; MUST({maker}); return it; }}"
            for kind, maker in MAKERS.items()
        )
        cases = (f"case {i}: return {key[0]}({calls[key]});" for i, key in enumerate(calls))
        source = PROGRAM % ("\n".join(makers), "\n".join(cases), len(calls))
        library = Path(hr.get_library())
        options = [f"-I{hr.get_include()}", f"-Wl,-rpath,{library.parent}", "-w", "-o", "calls"]
        command = [*os.environ.get("CC", "cc").split(), "-xc", "-", "-xnone", library]
        subprocess.run([*command, *options], input=source, text=True, cwd=tmp_path, check=True)
        (tmp_path / "plan.csv").write_text("id,lower,upper,size\na,0,1,1\n")
        environment = os.environ | {"HEADRACE_DEVICE": "cpu"} | variables
        output = subprocess.check_output("./calls", cwd=tmp_path, env=environment, text=True)
        found = dict(zip(calls, output.split("\0")[:-1], strict=True))
        assert [(*key, text) for key, text in found.items() if text.endswith("crashed")] == []
        assert len(found) > 10
        return found

    return run


def accepted(found):
    return [key[:2] for key, text in found.items() if text.startswith("0")]


def test_null_never_crashes_and_is_refused_for_an_object_that_has_no_default(outcomes):
    found = outcomes(lambda kind: ("*" in kind or kind in CALLBACKS) and "NULL")
    required = {*MAKERS, *NOT_ON_THE_CPU} - {"hr_device *", "hr_stream *", "hr_pool *"}
    for (function, parameter, kind), text in found.items():
        if kind in required and function != "hr_recording_stop":  # which is a release
            assert re.match(f"1 .*{parameter}", text), function


def test_a_struct_without_its_size_is_refused(outcomes):
    def wrong(kind):
        return kind.count("*") == 1 and bare(kind) in SIZED and "calloc(1, 4096)"

    assert accepted(outcomes(wrong)) == []


def test_a_released_buffer_is_refused(outcomes):
    wrong = {"hr_buffer": "released()", "hr_span": "hr_whole(released())"}
    assert accepted(outcomes(wrong.get)) == []


def test_a_number_outside_its_enum_is_refused(outcomes):
    assert accepted(outcomes(lambda kind: kind in ENUMS and "1 << 20")) == []


def test_a_default_device_that_does_not_exist_is_named(outcomes):
    defaults = dict.fromkeys(("hr_device *", "hr_stream *", "hr_pool *"), "NULL")
    found = outcomes(defaults.get, HEADRACE_DEVICE="abacus")
    for function in "hr_stream_create", "hr_buffer_allocate", "hr_device_synchronize":
        assert any("abacus" in text for key, text in found.items() if key[0] == function)
