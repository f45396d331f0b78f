"""Each way of installing Headrace runs the first program, with the sources and the build gone."""

import os
import re
import shlex
import shutil
import subprocess
import sys

import pytest

from conftest import ROOT

pytestmark = pytest.mark.install


CONSUMER = """\
cmake_minimum_required(VERSION 3.22)
project(Consumer C)
find_package(Headrace 0.1 REQUIRED)
add_executable(first first.c)
target_link_libraries(first PRIVATE Headrace::headrace)
"""


def run(*command, cwd, **variables):
    leads_to_checkout = ("HEADRACE_", "PYTHONPATH", "LD_LIBRARY_PATH", "GIT_")
    environment = {k: v for k, v in os.environ.items() if not k.startswith(leads_to_checkout)}
    # Unoptimized builds are several times quicker, and .venv already has an optimized one.
    environment |= {"CMAKE_BUILD_TYPE": "None", "SKBUILD_CMAKE_BUILD_TYPE": "None"}
    result = subprocess.run(
        command, cwd=cwd, env=environment | variables, capture_output=True, text=True, check=False
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def assert_first_program_runs(*command, cwd, **variables):
    """The empty cache makes the installed library compile the program's kernel."""
    variables |= {"HEADRACE_DEVICE": "cpu", "HEADRACE_CACHE_DIR": str(cwd / "cache")}
    assert "on cpu" in run(*command, cwd=cwd, **variables)


def copy_sources(folder):
    """Copy what a commit of the working tree would hold."""
    listing = run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT)
    for name in listing.split("\0"):
        if (ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    return folder


def install_with_pip_and_use(requirement, sources, folder):
    run(sys.executable, "-m", "venv", "venv", cwd=folder)
    run("venv/bin/pip", "install", requirement, cwd=folder)
    shutil.rmtree(sources)
    shutil.copy(ROOT / "examples" / "first.py", folder)
    assert_first_program_runs("venv/bin/python", "first.py", cwd=folder)
    assert "cpu" in run("venv/bin/headrace", "devices", cwd=folder)


def build_with_cmake_and_use(search_option, folder):
    shutil.copy(ROOT / "examples" / "first.c", folder)
    (folder / "CMakeLists.txt").write_text(CONSUMER)
    run("cmake", "-B", "build", "-G", "Ninja", search_option, cwd=folder)
    run("cmake", "--build", "build", cwd=folder)
    assert_first_program_runs("build/first", cwd=folder)


def test_pip_installs_a_wheel_built_from_the_source_distribution(tmp_path):
    sources = copy_sources(tmp_path / "sources")
    build_sdist = "from scikit_build_core.build import build_sdist; build_sdist('..')"
    run(sys.executable, "-c", build_sdist, cwd=sources)
    (sdist,) = tmp_path.glob("headrace-*.tar.gz")
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", "--no-cache-dir", sdist, cwd=tmp_path)
    (wheel,) = tmp_path.glob("headrace-*-cp311-abi3-*.whl")
    install_with_pip_and_use(wheel, sources, tmp_path)
    assert " 0 failed" in run("venv/bin/headrace", "conformance", "sim", cwd=tmp_path)
    ask = "import headrace; print(end=headrace.get_cmake_dir())"
    build_with_cmake_and_use(
        f"-DHeadrace_DIR={run('venv/bin/python', '-c', ask, cwd=tmp_path)}", tmp_path
    )


def test_pip_installs_a_git_url(tmp_path):
    sources = copy_sources(tmp_path / "sources")
    run("git", "init", cwd=sources)
    run("git", "add", ".", cwd=sources)
    author = ["-c", "user.name=Test", "-c", "user.email=test@example.invalid"]
    run("git", *author, "-c", "commit.gpgsign=false", "commit", "-m", "Snapshot", cwd=sources)
    install_with_pip_and_use(f"git+{sources.as_uri()}", sources, tmp_path)


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    """A CMake installation, in another place than the one that it was configured for."""
    folder = tmp_path_factory.mktemp("cmake")
    sources = copy_sources(folder / "sources")
    options = "-DCMAKE_INSTALL_LIBDIR=lib", "-DHEADRACE_BUILD_STATIC=ON"
    run("cmake", "-B", "build", "-G", "Ninja", *options, cwd=sources)
    run("cmake", "--build", "build", cwd=sources)
    run("cmake", "--install", "build", "--prefix", folder / "prefix", cwd=sources)
    shutil.rmtree(sources)
    return folder / "prefix"


def test_cmake_finds_the_package(prefix, tmp_path):
    build_with_cmake_and_use(f"-DCMAKE_PREFIX_PATH={prefix}", tmp_path)


def test_the_static_library_holds_the_simulator_and_hides_its_own_names(prefix, tmp_path):
    shutil.copy(ROOT / "examples" / "first.c", tmp_path)
    (tmp_path / "CMakeLists.txt").write_text(CONSUMER.replace("::headrace", "::headrace_static"))
    options = f"-DCMAKE_PREFIX_PATH={prefix}", "-DCMAKE_C_FLAGS=-g"
    run("cmake", "-B", "build", "-G", "Ninja", *options, cwd=tmp_path)
    run("cmake", "--build", "build", cwd=tmp_path)
    assert "libheadrace" not in run("ldd", "build/first", cwd=tmp_path)
    variables = {"HEADRACE_DEVICE": "sim", "HEADRACE_CACHE_DIR": str(tmp_path / "cache")}
    assert "on sim:0" in run("build/first", cwd=tmp_path, HEADRACE_RECORD="trace", **variables)
    # Its call stacks do not take the program's frames for the library's.
    assert b"first.c" in (tmp_path / "trace").read_bytes()

    def names(*options):
        listing = run("nm", "--defined-only", "--format=posix", *options, cwd=prefix / "lib")
        return set(re.findall(r"^(\w+)\S* [B-Z] ", listing, re.MULTILINE))

    extra = names("-g", "libheadrace.a") - names("-D", "libheadrace.so")
    assert {name.rpartition("_")[0] for name in extra} == {"hr_plugin_entry"}


PARENT = f"""\
cmake_minimum_required(VERSION 3.22)
project(Parent C)
add_subdirectory("{ROOT}" headrace)
add_executable(sim "{ROOT}/examples/first.c")
target_link_libraries(sim PRIVATE Headrace::headrace)

function(list_targets folder)
  get_property(targets DIRECTORY "${{folder}}" PROPERTY BUILDSYSTEM_TARGETS)
  file(APPEND ${{CMAKE_BINARY_DIR}}/targets "${{targets}};")
  get_property(folders DIRECTORY "${{folder}}" PROPERTY SUBDIRECTORIES)
  foreach(each IN LISTS folders)
    list_targets("${{each}}")
  endforeach()
endfunction()
list_targets("{ROOT}")
"""


def test_a_subproject_keeps_to_its_own_names_and_installs_only_if_asked(tmp_path):
    (tmp_path / "CMakeLists.txt").write_text(PARENT)
    options = [f"-DHEADRACE_BUILD_{part}=ON" for part in ("STATIC", "EXAMPLES")]
    run("cmake", "-B", "build", "-G", "Ninja", *options, cwd=tmp_path)
    targets = (tmp_path / "build" / "targets").read_text().replace(";", " ").split()
    assert "headrace_sim" in targets
    assert [name for name in targets if not name.startswith("headrace")] == []
    assert "sim.so" in run("ninja", "-C", "build", "-t", "commands", "sim", cwd=tmp_path)
    run("cmake", "--install", "build", "--prefix", "prefix", cwd=tmp_path)
    assert not (tmp_path / "prefix").exists()
    run("cmake", "-B", "build", "-DHEADRACE_INSTALL=ON", cwd=tmp_path)
    assert "HeadraceConfig.cmake" in (tmp_path / "build/headrace/cmake_install.cmake").read_text()


def test_pkg_config_gives_the_flags(prefix, tmp_path):
    shutil.copy(ROOT / "examples" / "first.c", tmp_path)
    search = {"PKG_CONFIG_PATH": str(prefix / "lib" / "pkgconfig")}
    flags = run("pkg-config", "--cflags", "--libs", "headrace", cwd=tmp_path, **search)
    run("cc", "first.c", "-o", "first", *shlex.split(flags), cwd=tmp_path)
    assert_first_program_runs("./first", cwd=tmp_path, LD_LIBRARY_PATH=str(prefix / "lib"))


@pytest.mark.parametrize("compiler", ["cc -xc -std=c11", "c++ -xc++ -std=c++17"])
def test_each_installed_header_compiles_alone(prefix, compiler):
    strict = ["-fsyntax-only", "-Wall", "-Wextra", "-Werror", "-Iinclude"]
    headers = [path.relative_to(ROOT) for path in (ROOT / "include").rglob("*.h")]
    run(*compiler.split(), *strict, *headers, cwd=prefix)
