#!/usr/bin/env bash
# Usage: gpu-check.sh [REPORT]
# Builds Headrace and tries it on this machine's GPU. It installs nothing, needs no network, carries
# on past failures, ends within 9 minutes, and writes one report (build/gpu-check/report.txt).
# To add a check, add a `step` line at the end.
# shellcheck disable=SC2317 # the steps call functions by name
report=$(realpath -m "${1:-$(dirname "$0")/../build/gpu-check/report.txt}")
source "$(dirname "$0")/common.sh"

BUDGET_SECONDS=520
export folder=$PWD/build/gpu-check
export python=${PYTHON:-python3}
export HEADRACE_DEVICE=gpu HEADRACE_TEST_DEVICES=gpu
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

forget_if_moved "$folder/c"
forget_if_moved "$folder/python"
rm -rf "$folder"/{kernels,logs,site,tests}
mkdir -p "$folder"/{logs,tests} "$(dirname "$report")"

# ---- Steps and the report ----

summary=
logs=()
status=0
needs=

# A step has a process group of its own, which Ctrl-C does not reach.
trap 'kill $!; exit 130' INT TERM

# The first lines of the step "driver" say what the rest ran on.
write_report() {
  local driver compiler
  driver=$(grep -s -m1 '^Ran on' "$folder/logs/driver") || driver="Ran on: no GPU was identified"
  compiler=$(grep -s -m1 '^NVRTC' "$folder/logs/driver") || compiler="NVRTC: none was identified"
  printf 'Headrace GPU check, %s, revision %s\n%s\n%s\n\n%s' "$(date -u '+%F %R UTC')" \
    "$(git describe --always --dirty 2>/dev/null || echo unknown)" "$driver" "$compiler" "$summary" \
    >"$report"
  for log in "${logs[@]}"; do
    printf '\n==== %s\n%s\n' "${log##*/}" "$(<"$log")" >>"$report"
  done
}

# Prints those of the Python modules that are not installed.
missing() {
  "$python" -c '
import importlib.util, sys
print(*(name for name in sys.argv[1:] if not importlib.util.find_spec(name)), sep=", ")' "$@"
}

# Usage: [needs=MODULES] step NAME SECONDS COMMAND...
# The command may be a function of this file. The report is whole after every step.
step() {
  local log=$folder/logs/$1 left=$((BUDGET_SECONDS - SECONDS)) start=$SECONDS verdict=passed
  local limit=$(($2 < left ? $2 : left))
  local lacking=
  # shellcheck disable=SC2086 # a list of words
  if [[ -n ${needs:-} ]]; then lacking=$(missing $needs) || lacking=$needs; fi
  if ((limit <= 0)); then
    verdict="NOT RUN: no time was left"
  elif [[ -n $lacking ]]; then
    verdict="NOT RUN: $python lacks $lacking"
  else
    logs+=("$log")
    timeout --kill-after=5 "$limit" bash -euo pipefail -c "$(declare -f)"$'\n''"$@"' step "${@:3}" \
      >"$log" 2>&1 </dev/null &
    wait $! || verdict="FAILED (status $?)"
    if [[ $verdict != passed ]] && ((SECONDS - start >= limit)); then verdict+=", out of time"; fi
  fi
  [[ $verdict == passed ]] || status=1
  printf -v line '%-14s%4d s  %s' "$1" $((SECONDS - start)) "$verdict"
  say "$line"
  summary+=$line$'\n'
  write_report
}

# ---- What the steps do ----

build_c() {
  quietly cmake -S . -B "$folder/c" -DCMAKE_INSTALL_LIBDIR=lib -DHEADRACE_BUILD_EXAMPLES=ON \
    -DHEADRACE_BUILD_BENCHMARKS=OFF
  quietly cmake --build "$folder/c" --parallel "$(nproc)"
}

# Apart from the rest, so that a peer that does not compile stops no test.
build_benchmarks() {
  quietly cmake -S . -B "$folder/c" -DHEADRACE_BUILD_BENCHMARKS=ON
  quietly cmake --build "$folder/c" --parallel "$(nproc)" --target bench-native bench-alloc
}

build_python() {
  CMAKE_BUILD_PARALLEL_LEVEL=$(nproc) quietly "$python" -m pip install --no-index --no-deps \
    --no-build-isolation --config-settings=build-dir="$folder/python" --target "$folder/site" .
}

# Usage: run_c NAME SOURCE...
run_c() {
  cc -std=gnu11 -D_GNU_SOURCE -O1 -pthread -Iinclude -Itests/c -Itests/cuda/without_cmocka \
    -isystem "${CUDA_HOME:-/usr/local/cuda}/include" "${@:2}" -o "$folder/tests/$1" \
    -L"$folder/c/lib" -Wl,-rpath,"$folder/c/lib" -lheadrace -ldl -lm
  "$folder/tests/$1"
}

describe_driver() {
  run_c identify tests/cuda/identify.c
  if has nvidia-smi; then nvidia-smi; fi
}

run_tests() { run_c "$1" "tests/cuda/test_$1.c" tests/cuda/gpu.c tests/c/support/*.c; }

# The cases that take a `device`.
run_python_tests() { "$python" -m pytest -q -p no:cacheprovider -k gpu "$@"; }

# ---- The checks, each with the most seconds that it may take ----

step build 150 build_c
step driver 30 describe_driver
step conformance 150 headrace-conformance --timeout 20 gpu
step sharing 60 run_tests sharing
step allocator 30 run_tests allocator
step work 60 run_tests work
step graphs 40 run_tests graphs
step limits 40 run_tests limits
step collectives 60 run_tests collectives
step first.c 20 headrace-first
step train 60 headrace-train --device gpu --steps 50
step build-python 150 build_python
step first.py 20 "$python" examples/first.py
needs=pytest step examples 150 run_python_tests tests/python/test_examples.py
needs=pytest step exchange 90 run_python_tests tests/python/test_{exchange_cuda,interprocess}.py
needs='pytest numpy safetensors tokenizers' step gpt2 90 run_python_tests tests/python/test_gpt2.py
needs='torch' step torch-pool 90 "$python" tests/python/allocators_on_gpu.py torch
needs='cupy' step cupy-pool 60 "$python" tests/python/allocators_on_gpu.py cupy
step build-bench 60 build_benchmarks
step bench 300 "$python" bench/run.py --gpu --output "$folder"

say "$(sed -n 2,3p "$report")"
say "The report is $report"
exit "$status"
