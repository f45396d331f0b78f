"""`headrace run --dry`, as a command. dry_cases.py has what a script sees."""

import json
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from headrace import trace

HERE = Path(__file__).parent

TRAINING = """\
import os, torch
from safetensors.torch import save_file
model = torch.nn.Sequential(*(torch.nn.Linear(32768, 32768, bias=False) for _ in range(6))).cuda()
optimizer = torch.optim.SGD(model.parameters(), momentum=0.9)
while True:
    y = model(torch.randn(8, 32768, device="cuda"))
    if y.max() > 100:
        break
    loss = y[y > 0].mean()
    loss.backward()
    optimizer.step()
    print(loss.item())
    torch.save(model.state_dict(), "last.pt")
    with open("best.pt", "wb") as file:
        torch.save(model.state_dict(), file)
    save_file(model.state_dict(), "new.tmp")
    os.replace("new.tmp", "model.safetensors")
"""

RANKS = """\
import os, torch
torch.distributed.init_process_group("nccl")
torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
model = torch.nn.Sequential(torch.nn.Linear(16384, 16384), torch.nn.SyncBatchNorm(16384)).cuda()
model = torch.nn.parallel.DistributedDataParallel(model, find_unused_parameters=True)
names = ["own"]
torch.distributed.broadcast_object_list(names)
optimizer = torch.optim.SGD(model.parameters())
for _ in range(3):
    loss = model(torch.ones(1, 16384, device="cuda")).sum()
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    torch.distributed.all_reduce(loss.detach())
torch.distributed.barrier()
torch.distributed.destroy_process_group()
"""

# It takes its first step late, on a GPU that is not the first, and then waits for a value.
LATE = """\
import torch
model = torch.nn.Linear(4, 4).to("cuda:2")
optimizer = torch.optim.Adam(model.parameters())
for _ in range(200):
    model(torch.ones(4).cuda().to("cuda:2")).sum().backward()
optimizer.step()
for size in range(1, 20):
    print(torch.randn(3 * size, device="cuda").argmax().item())
while model.weight.sum() > 0:
    pass
"""


def dry_run(*words, folder, status=0):
    command = [sys.executable, "-m", "headrace", "run", "--dry", *words]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    assert done.returncode == status, done.stdout[-6000:] + done.stderr[-3000:]
    return done


@pytest.mark.torch
def test_what_a_script_sees():
    options = "-q", "-p", "no:cacheprovider", "-m", ""
    dry_run("--steps", "1000", "-m", "pytest", *options, "dry_cases.py", folder=HERE)


@pytest.mark.torch
def test_the_verdict_says_what_was_assumed_and_no_checkpoint_is_touched(tmp_path):
    folder, kept = tmp_path / "job", tmp_path / "run.hrtrace"
    files = {"train.py": TRAINING, "last.pt": "1", "best.pt": "2", "model.safetensors": "3"}
    folder.mkdir()
    for name, text in files.items():
        (folder / name).write_text(text)
    done = dry_run("--limit", "40g", "--steps", "3", "--output", kept, "train.py", folder=folder)
    assert {path.name: path.read_text() for path in folder.iterdir()} == files
    assert done.stdout == "1.0\n" * 3
    for text in (
        "36.1 GiB over the limit: it needs 76.1 GiB of 40.0 GiB.",
        "It stopped the script after 3 steps",
        "At train.py:7 it assumed that a condition on values is False.",
        "At train.py:9 it assumed that all 262,144 elements of a mask are true.",
        "It gave made-up numbers, mostly 1, to train.py:12.",
        "It skipped saving last.pt, best.pt, new.tmp, model.safetensors.",
        "the numbers that the script printed mean nothing",
    ):
        assert text in done.stderr
    assert trace.verdict(trace.load(kept)).allocator == "pytorch"


@pytest.mark.torch
def test_it_waits_for_the_first_step_and_not_for_a_value(tmp_path):
    (tmp_path / "late.py").write_text(LATE)
    said = dry_run("--steps", "1", "--limit", "1g", "late.py", folder=tmp_path, status=1).stderr
    assert "It stopped the script in a loop that late.py:9 steers by values" in said
    assert "that is not the whole run" in said
    assert "several GPUs, and the verdict is of their sum" in said
    assert said.count("At late.py:8") == 1


@pytest.mark.real_models
def test_each_rank_gets_a_verdict_with_its_buckets(tmp_path, monkeypatch):
    (tmp_path / "ranks.py").write_text(RANKS)
    variables = {"RANK": "1", "LOCAL_RANK": "1", "WORLD_SIZE": "8", "LOCAL_WORLD_SIZE": "8"}
    variables["PYTORCH_CUDA_ALLOC_CONF"] = "expandable_segments:True,max_split_size_mb:64"
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    done = dry_run("--json", "ranks.py", folder=tmp_path)
    report = json.loads(done.stderr.splitlines()[-1])
    assert (report["rank"], report["allocator"]) == (1, "pytorch-expandable")
    assert report["peak_live_bytes"] == pytest.approx(3 << 30, rel=0.03)
    assert "It left out these settings of the allocator: max_split_size_mb." in report["warnings"]


@pytest.mark.real_models
def test_torchrun_starts_the_ranks(tmp_path):
    (tmp_path / "ranks.py").write_text(RANKS)
    with socket.create_server(("127.0.0.1", 0)) as free:
        options = "--nproc-per-node=2", f"--master-port={free.getsockname()[1]}"
    said = dry_run("-m", "torch.distributed.run", *options, "ranks.py", folder=tmp_path).stderr
    assert all(f"rank {rank}: The peak is 3." in said for rank in range(2))
