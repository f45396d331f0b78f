#!/usr/bin/env bash
# Usage: install-python.sh [EXTRA...]
# Brings .venv up to date with this checkout and with those extras of pyproject.toml.
source "$(dirname "$0")/common.sh"
one_at_a_time

tools/install-system.sh python
python=$(find_python)
if [[ $python != .venv/bin/python ]]; then
  [[ ! -e .venv ]] || die "The Python in .venv is missing or unsuitable. Please remove that folder."
  quietly "$python" -m venv .venv
fi

pip_install() { quietly .venv/bin/python -m pip install --disable-pip-version-check "$@"; }

# PyTorch comes as gigabytes, which uv installs many times faster, and keeps once for all
# environments. It reads none of pip's settings, so pip is used if those name an index.
install() {
  if [[ " $* " == *" torch "* && $(.venv/bin/python -m pip config list) != *index* ]]; then
    pip_install uv && quietly .venv/bin/uv pip install --system-certs --python .venv "$@" && return
    say "Trying again with pip"
  fi
  pip_install "$@"
}

# Each step keeps a record of what it last installed, and is skipped while that is still wanted.
is_current() { [[ -f .venv/$1.installed && $(<".venv/$1.installed") == "$2" ]]; }
record() { echo "$2" >".venv/$1.installed"; }

for extra in build "$@"; do
  wanted=$(.venv/bin/python tools/requirements.py "$extra")
  is_current "$extra" "$wanted" && continue
  mapfile -t requirements <<<"$wanted"
  say "Installing ${requirements[*]}"
  install "${requirements[@]}"
  record "$extra" "$wanted"
done

sources=$(find "$PWD"/{CMakeLists.txt,pyproject.toml,backends,cmake,conformance,include,python,src} \
  -name __pycache__ -prune -o -type f -printf '%p %s %T@\n' | sort | cksum)
if ! is_current headrace "$sources"; then
  say "Building the Python package"
  forget_if_moved build/python
  pip_install --no-build-isolation --no-deps --force-reinstall \
    --config-settings=build-dir=build/python .
  record headrace "$sources"
fi
