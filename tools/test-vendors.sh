#!/usr/bin/env bash
# Usage: test-vendors.sh [PYTEST-OPTION...]
# Tests back ends against other vendors' drivers, headers and samples, which it downloads.
source "$(dirname "$0")/common.sh"

tools/install-system.sh test
tools/install-python.sh test
tools/install-cuda.sh
tools/install-vendors.sh intel ascend paddle-2.6 paddle-3.3
tools/build.sh release all -DHEADRACE_BUILD_TESTS=ON
tools/test-hip.sh
HEADRACE_BUILD_DIR=$PWD/build/release .venv/bin/python -m pytest -m vendors "$@"
