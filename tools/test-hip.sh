#!/usr/bin/env bash
# Usage: test-hip.sh [CTEST-OPTION...]
# Runs the C tests of the HIP back end, which need AMD's headers, and builds its test double.
source "$(dirname "$0")/common.sh"

if [[ $(uname -m) != x86_64 ]]; then
  say "skipped: the HIP double needs x86-64"
  exit
fi
tools/install-system.sh test
tools/install-cuda.sh
tools/install-hip.sh
tools/build.sh release hip_tests -DHEADRACE_BUILD_TESTS=ON -DHEADRACE_TEST_HIP="$PWD/build/hip"
run_c_tests build/release --label-regex '^hip$' "$@"
