#!/usr/bin/env bash
# Usage: lint.sh [--format]
# Runs every static check, carrying on past failures. With --format, rewrites the sources instead.
source "$(dirname "$0")/common.sh"

tools/install-system.sh lint test python
tools/install-python.sh lint test
tools/install-cuda.sh
python=.venv/bin/python

# Tracked or new, and not deleted.
sources() { git ls-files --cached --others --exclude-standard "$@" | xargs -d '\n' ls -d 2>/dev/null; }
mapfile -t c_sources < <(sources '*.c' '*.h' '*.cpp')
mapfile -t scripts < <(sources '*.sh' .ci/run)
((${#c_sources[@]})) || die "The checks need a git checkout."

if [[ ${1:-} == --format ]]; then
  clang-format-14 -i "${c_sources[@]}"
  $python -m ruff check --quiet --select I --fix-only .
  exec $python -m ruff format --quiet .
fi

failed=()
check() {
  say "Checking $1"
  quietly "${@:2}" || failed+=("$1")
}

check clang-format clang-format-14 --dry-run --Werror "${c_sources[@]}"
check "ruff format" $python -m ruff format --diff .
check ruff $python -m ruff check .
check mypy $python -m mypy
check shellcheck shellcheck --external-sources --source-path=tools "${scripts[@]}"
check layers $python tools/check_layers.py .
check "the reference" $python -m tools.reference --check
check "clang's warnings" tools/build.sh lint all -DCMAKE_C_COMPILER=clang-14 \
  -DCMAKE_BUILD_TYPE=Debug -DHEADRACE_WERROR=ON -DHEADRACE_BUILD_TESTS=ON \
  -DHEADRACE_BUILD_BENCHMARKS=ON -DHEADRACE_BUILD_PYTHON=ON \
  -DPython_EXECUTABLE="$PWD/$python"
check exports $python tools/check_exports.py . build/lint/lib/libheadrace.so
check clang-tidy $python "$(command -v run-clang-tidy-14)" -quiet -p build/lint -j "$(nproc)" \
  '^(?!.*/build/lint/)'
check "clang-tidy on what is compiled at run time" clang-tidy-14 -quiet bench/gpt2_floor.c \
  {conformance,examples/*}/kernels.c -- -std=gnu11 -Iinclude

((${#failed[@]} == 0)) || die "Failed: $(IFS=,; echo "${failed[*]}")"
