#!/usr/bin/env bash
# Usage: gpu-check.sh [--list] [--output FOLDER] [--seconds N] [STEP...]
# Builds Headrace and tries it on this machine's accelerator: NVIDIA's, AMD's or an Ascend. It
# installs nothing, needs no network, and carries on past failures. docs/gpu-check.md describes its
# report and its exit status.
# To add a check, add a `step` line at the end.
# shellcheck disable=SC2317 # the steps call functions by name
started_in=$PWD
source "$(dirname "$0")/common.sh"
source tools/steps.sh

export folder=$PWD/build/gpu-check
export python=${PYTHON:-python3}
export HEADRACE_BUILD_DIR=$folder/c HEADRACE_CACHE_DIR=$folder/kernels
export PYTHONUNBUFFERED=1 PYTHONPATH=$folder/site${PYTHONPATH:+:$PYTHONPATH}
export PATH=$folder/c/bin:$PATH

# A toolkit may be known only by its nvcc.
if [[ -z ${CUDA_HOME:-} ]] && has nvcc; then
  CUDA_HOME=$(dirname "$(dirname "$(realpath "$(command -v nvcc)")")")
  export CUDA_HOME
fi

# The library looks for NVIDIA's wheels only beside its own, and this build is not installed.
wheels=$("$python" -c '
import glob, sys
for site in filter(None, sys.path):
    for name in "libnvrtc.so.*", "libnccl.so.2", "libcublas.so.*":
        for found in sorted(glob.glob(glob.escape(site) + "/nvidia/*/lib/" + name)):
            print(found.rpartition("/")[0])' | uniq | paste -sd:) || wheels=
if [[ -n $wheels ]]; then export LD_LIBRARY_PATH=${LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}$wheels; fi

# The first lines of the step "driver" say what the rest ran on.
describe_run() {
  printf 'Headrace GPU check, %s, revision %s\n' "$(date -u '+%F %R UTC')" \
    "$(git describe --always --dirty 2>/dev/null || echo unknown)"
  grep -s -m1 '^Ran on' "$output/driver.log" || echo "Ran on: no accelerator was identified"
  grep -s -m1 '^Compiler' "$output/driver.log" || echo "Compiler: none was identified"
  echo "System: $(sed -nE 's/^PRETTY_NAME="?([^"]*)"?$/\1/p' /etc/os-release 2>/dev/null)," \
    "$(uname -srm), $(nproc) CPUs"
}

# Usage: on DRIVER...
# Whether the step "driver" found one of these, or none, so that the steps can say what is wrong. It
# also has them use that device.
on() {
  local type driver
  read -r _ type driver < <(grep -s -m1 '^Accelerator:' "$output/driver.log") || type=gpu driver=$1
  export HEADRACE_DEVICE=$type HEADRACE_TEST_DEVICES=$type
  [[ " $* " == *" $driver "* ]]
}

# ---- What the steps do ----

build_c() {
  forget_if_moved "$folder/c"
  rm -rf "$folder"/{kernels,tests}
  mkdir "$folder/tests"
  quietly cmake -S . -B "$folder/c" -DCMAKE_INSTALL_LIBDIR=lib -DHEADRACE_BUILD_EXAMPLES=ON \
    -DHEADRACE_BUILD_BENCHMARKS=OFF
  quietly cmake --build "$folder/c" --parallel "$(nproc)"
}

# Apart from the rest, so that a peer that does not compile stops no test.
build_benchmarks() {
  quietly cmake -S . -B "$folder/c" -DHEADRACE_BUILD_BENCHMARKS=ON
  quietly cmake --build "$folder/c" --parallel "$(nproc)" --target bench-native bench-alloc
}

# It is not stripped, so that its stacks have names.
build_python() {
  forget_if_moved "$folder/python"
  rm -rf "$folder/site"
  CMAKE_BUILD_PARALLEL_LEVEL=$(nproc) quietly "$python" -m pip install --no-index --no-deps \
    --no-build-isolation --config-settings=build-dir="$folder/python" \
    --config-settings=install.strip=false --target "$folder/site" .
}

# Usage: run_c NAME SOURCE...
run_c() {
  cc -std=gnu11 -D_GNU_SOURCE -O1 -pthread -Iinclude -Itests/c -Itests/cuda/without_cmocka \
    -isystem "${CUDA_HOME:-/usr/local/cuda}/include" "${@:2}" -o "$folder/tests/$1" \
    -L"$folder/c/lib" -Wl,-rpath,"$folder/c/lib" -lheadrace -ldl -lm
  "$folder/tests/$1"
}

describe_driver() {
  local status=0
  run_c identify tests/cuda/identify.c || status=$?
  if has nvidia-smi; then nvidia-smi || true; fi
  if has rocm-smi; then rocm-smi || true; fi
  if has npu-smi; then npu-smi info || true; fi
  return "$status"
}

run_conformance() { headrace-conformance --timeout 20 "$HEADRACE_DEVICE"; }

run_random_programs() {
  TEST_DEVICES=gpu:0,cpu run_c ordering tests/c/test_conflicts_random.c tests/c/support/*.c
}

run_tests() { run_c "$1" "tests/cuda/test_$1.c" tests/cuda/gpu.c tests/c/support/*.c; }

# The cases that take a `device`.
run_python_tests() { "$python" -m pytest -q -p no:cacheprovider -k gpu "$@"; }

# Usage: run_benchmarks NAME ROW...
run_benchmarks() { "$python" bench/run.py --gpu --output "$output/$1" "${@:2}"; }

# Usage: benchmark NAME SECONDS ROW...
benchmark() { timed=yes step "$1" "$2" run_benchmarks "$1" "${@:3}"; }

# ---- The checks, each with the most seconds that it may take ----
# Time may run out, so those that say most for their seconds come first.

gpus='on cuda hip'
after='' step build 150 build_c
after=build
always=yes step driver 30 describe_driver
when='on cuda hip ascend' quiet=15 step conformance 150 run_conformance
when='on cuda'
step work 60 run_tests work
step sharing 60 run_tests sharing
step allocator 30 run_tests allocator
step graphs 40 run_tests graphs
when=$gpus step build-python 150 build_python
step build-bench 60 build_benchmarks
after='build-python build-bench' benchmark bench-calls 60 gpu_launch gpu_replay

after=build-python
when=$gpus needs=torch step torch-pool 90 "$python" tests/python/allocators_on_gpu.py torch
needs=pytest step exchange 90 run_python_tests tests/python/test_{exchange_cuda,interprocess}.py
when=$gpus needs='pytest numpy safetensors tokenizers' \
  step gpt2 90 run_python_tests tests/python/test_gpt2.py
when=$gpus needs='pytest numpy tokenizers' \
  step serve 90 run_python_tests tests/python/test_serve.py -k served_together
benchmark bench-gpt2 120 gpu_gpt2

after=build
step limits 40 run_tests limits
when=$gpus step collectives 60 run_tests collectives
when=$gpus step first.c 20 headrace-first
when=$gpus step train 60 headrace-train --device gpu --steps 50
when=$gpus step ordering 90 run_random_programs

after=build-python
needs='torch torchvision transformers' step dry-run 150 "$python" tests/pytorch/dry_against_real.py
when=$gpus needs=torch step torch-steps 240 "$python" tests/pytorch/steps_on_gpu.py
after='build-python build-bench' benchmark bench-memory 200 gpu_alloc_{driver,pytorch} gpu_traces
when=$gpus needs=cupy step cupy-pool 60 "$python" tests/python/allocators_on_gpu.py cupy
when=$gpus step first.py 20 "$python" examples/first.py
needs=pytest step examples 150 run_python_tests tests/python/test_examples.py

run_steps "$@"
