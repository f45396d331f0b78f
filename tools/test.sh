#!/usr/bin/env bash
# Usage: test.sh [PYTEST-OPTION...]
# Runs the C tests and then, whatever came of those, the Python tests.
source "$(dirname "$0")/common.sh"

tools/install-system.sh test browser python
tools/install-python.sh test
tools/install-cuda.sh
tools/build.sh release all -DHEADRACE_BUILD_TESTS=ON -DHEADRACE_BUILD_BENCHMARKS=ON

status=0
run_c_tests build/release --label-exclude '^hip$' || status=$?
HEADRACE_BUILD_DIR=$PWD/build/release .venv/bin/python -m pytest "$@" || status=$?
exit "$status"
