"""The real AddressSanitizer and Valgrind, on a user's program with the library as it ships."""

import os
import subprocess
from pathlib import Path

import pytest

import headrace as hr

SOURCE = Path(__file__).parents[1] / "memory_tools" / "misuse.c"
CASES = [
    "after_free",
    "pinned_after_free",
    "past_the_end",
    "into_the_cache",
    "queued_work",
    "across_a_pause",
    "own_allocator",
    "back_to_back",
]


def build(folder, *options):
    library = Path(hr.get_library())
    command = [*os.environ.get("CC", "cc").split(), "-gdwarf-4", f"-I{hr.get_include()}", *options]
    linking = [library, f"-Wl,-rpath,{library.parent}", "-pthread"]
    subprocess.run([*command, SOURCE, "-o", folder / "misuse", *linking], check=True)
    return folder / "misuse"


@pytest.fixture(scope="module")
def sanitized(tmp_path_factory):
    # Without PIE, since older sanitizers cannot live with newer kernels' address randomisation.
    return build(tmp_path_factory.mktemp("asan"), "-fsanitize=address", "-no-pie")


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    return build(tmp_path_factory.mktemp("plain"))


def run(*command):
    environment = os.environ | {"HEADRACE_CPU_THREADS": "1"}
    return subprocess.run(command, capture_output=True, text=True, timeout=120, env=environment)


@pytest.mark.parametrize("case", CASES)
def test_address_sanitizer_sees_through_the_cache(sanitized, case):
    right, wrong = (run(sanitized, case, manner) for manner in ("right", "wrong"))
    assert (right.returncode, right.stderr) == (0, "")
    assert wrong.returncode == 1
    assert "AddressSanitizer: use-after-poison" in wrong.stderr


@pytest.mark.parametrize(
    ("case", "complaint"),
    [
        ("past_the_end", "Invalid write of size 4"),
        ("queued_work", "Invalid read of size 4"),
        ("stale_contents", "depends on uninitialised value"),
        ("zeroed_pages", "depends on uninitialised value"),
    ],
)
def test_valgrind_sees_through_the_cache(plain, case, complaint):
    valgrind = "valgrind", "--quiet", "--error-exitcode=9", "--read-inline-info=no"
    right, wrong = (run(*valgrind, plain, case, manner) for manner in ("right", "wrong"))
    assert (right.returncode, right.stderr) == (0, "")
    assert wrong.returncode == 9
    assert complaint in wrong.stderr
