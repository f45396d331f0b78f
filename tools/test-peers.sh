#!/usr/bin/env bash
# Usage: test-peers.sh [PYTEST-OPTION...]
# Installs the CPU packages of MindSpore and Paddle, each in a virtual environment of its own under
# build/peers, and compares our interfaces with theirs.
source "$(dirname "$0")/common.sh"

tools/install-system.sh test
tools/install-python.sh test
tools/install-cuda.sh
tools/build.sh release ascend_double -DHEADRACE_BUILD_TESTS=ON
for peer in mindspore==2.10.0 paddlepaddle==3.3.1; do
  folder=build/peers/${peer%==*}
  say "Installing $peer"
  [[ -x $folder/bin/python ]] || quietly .venv/bin/python -m venv "$folder"
  quietly "$folder/bin/python" -m pip install --disable-pip-version-check "$peer"
done
.venv/bin/python -m pytest -m peers "$@"
