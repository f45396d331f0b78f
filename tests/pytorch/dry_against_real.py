"""Compares the peaks of a dry run with those of this machine's GPU.

Usage: dry_against_real.py [JOB...], with names from cuda_jobs.py. It fails if one is 3% out.
"""

import json
import subprocess
import sys
from pathlib import Path

JOBS = Path(__file__).with_name("cuda_jobs.py")
USUAL = ["llama_amp_gqa_pad", "gpt2_fp16", "resnet50_fp32"]
TOLERANCE = 0.03


def start(names, is_dry):
    runner = ["-m", "headrace", "run", "--dry", "--steps", "1000"] * is_dry
    return subprocess.Popen([sys.executable, *runner, JOBS, *names], stdout=subprocess.PIPE)


def peaks_of(process):
    lines = process.communicate()[0].splitlines()
    assert process.returncode == 0, f"{process.args} gave status {process.returncode}"
    found = (json.loads(line) for line in lines if line.startswith(b"{"))
    return {each["name"]: each["peak"] for each in found}


def main():
    names = sys.argv[1:] or USUAL
    real, dry = map(peaks_of, [start(names, is_dry) for is_dry in (False, True)])
    print(f"{'peak bytes':20}{'real':>16}{'dry':>16}")
    errors = [dry[name] / real[name] - 1 for name in names]
    for name, error in zip(names, errors, strict=True):
        print(f"{name:20}{real[name]:16,}{dry[name]:16,}{error:+9.2%}")
    return max(map(abs, errors)) > TOLERANCE


if __name__ == "__main__":
    sys.exit(main())
