"""That `headrace run --dry` changes no file. tests/pytorch has the rest of its tests."""

import subprocess
import sys

import pytest

FILES = {"log.txt": "old\n", "runs/1/weights": "one", "runs/2/weights": "two"}

PYTHON = """\
import glob, os, pathlib, shutil, tempfile
with open("log.txt", "a") as file:
    file.write("new\\n")
assert pathlib.Path("log.txt").read_text() == "old\\nnew\\n"
os.rename("runs/1", "runs/3")
pathlib.Path("runs/3/weights").write_text("three")
shutil.rmtree("runs/2")
os.makedirs("runs/2/more")
shutil.copy2("log.txt", "runs/2/more")
assert sorted(glob.glob("runs/**/*.*", recursive=True)) == ["runs/2/more/log.txt"]
assert sorted(os.listdir("runs")) == ["2", "3"] and not os.path.exists("runs/2/weights")
descriptor, name = tempfile.mkstemp(dir=".")
os.write(descriptor, b"replaced")
os.replace(name, "log.txt")
os.symlink("log.txt", "latest")
assert open("latest").read() == "replaced"
os.remove("log.txt")
for fails in (lambda: open("log.txt"), lambda: open("no/file", "w"), lambda: os.mkdir("runs")):
    try:
        fails()
    except (FileNotFoundError, FileExistsError):
        continue
    raise AssertionError
"""

THROUGH_A_LINK = """\
import os
os.symlink(os.path.abspath("log.txt"), "link")
os.symlink("runs", "folder")
for name in "link", "folder/1/weights":
    open(name, "w").write("new")
assert open("log.txt").read() == "new"
"""

# The test makes `out` a link to `runs`, as is usual for a folder on another disk.
IN_A_LINKED_FOLDER = """\
import os, shutil
open("out/new", "w").write("new")
os.replace("out/new", "out/1/weights")
assert open("out/1/weights").read() == open("runs/1/weights").read() == "new"
os.symlink("runs/2", "latest")
os.remove("latest/weights")
assert os.listdir("out/2") == [] and os.path.islink("latest")
os.mkdir("out/3")
os.chdir("out/3")
open("../../log.txt", "a").write("new")
assert open("../../log.txt").read() == "old\\nnew" and sorted(os.listdir("..")) == ["1", "2", "3"]
"""

IN_CACHES = """\
import os, shutil
os.chdir(os.environ["HF_HOME"])
open("result.txt", "w").write("made up")
shutil.rmtree("runs")
open("hub/download", "w").write("real")
open("hub/kept/weights", "w").write("made up")
shutil.rmtree("hub/kept")
assert os.listdir("hub") == ["download"]
"""

ANOTHER_PROGRAM = """\
import subprocess
assert subprocess.run("echo new > log.txt || rm -r runs", shell=True).returncode
"""


def dry_run(folder, *words):
    command = [sys.executable, "-m", "headrace", "run", *words]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


@pytest.mark.parametrize(
    "script", [PYTHON, THROUGH_A_LINK, IN_A_LINKED_FOLDER, ANOTHER_PROGRAM], ids=range(4)
)
def test_files_stay_as_they_were(script, tmp_path):
    files = {**FILES, "script.py": script}
    write(tmp_path, files)
    (tmp_path / "out").symlink_to("runs")
    before = sorted(tmp_path.rglob("*"))
    done = dry_run(tmp_path, "--dry", "script.py")
    if script is ANOTHER_PROGRAM and "Landlock" in done.stderr:
        pytest.skip("this kernel has no Landlock")
    assert done.returncode == 0, done.stderr
    assert sorted(tmp_path.rglob("*")) == before
    assert {name: (tmp_path / name).read_text() for name in files} == files
    assert "put no tensor on the GPU" in done.stderr
    assert ("discarded the script's changes to " in done.stderr) != (script is ANOTHER_PROGRAM)


def test_a_cache_gains_downloads_and_loses_nothing(tmp_path, monkeypatch):
    data, files = tmp_path / "data", {**FILES, "hub/kept/weights": "kept"}
    write(data, files)
    write(tmp_path, {"job/script.py": IN_CACHES})
    monkeypatch.setenv("HF_HOME", str(data))
    monkeypatch.delenv("HF_HUB_CACHE", raising=False)
    done = dry_run(tmp_path / "job", "--dry", "script.py")
    assert done.returncode == 0, done.stderr
    found = {str(x.relative_to(data)): x.read_text() for x in data.rglob("*") if x.is_file()}
    assert found == {**files, "hub/download": "real"}


@pytest.mark.parametrize(
    ("words", "message"),
    [(["--steps", "2"], "--steps needs --dry"), (["--dry", "--steps", "0"], "at least 1")],
)
def test_bad_steps_are_refused(words, message, tmp_path):
    done = dry_run(tmp_path, *words, "script.py")
    assert done.returncode == 2
    assert message in done.stderr
