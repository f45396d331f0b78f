# What the scripts in this folder share. Sourcing it moves to the top of the checkout.
# shellcheck shell=bash

set -euo pipefail
cd -P "$(dirname "${BASH_SOURCE[0]}")/.."

say() { echo "$*" >&2; }

die() {
  say "$@"
  exit 1
}

has() { command -v "$1" >/dev/null; }

# Runs a command, and shows its output only if it fails.
quietly() {
  local output
  output=$("$@" 2>&1 </dev/null) && return
  say "$output"
  return 1
}

# Runs a command as root, where that needs no password.
as_root() {
  if ((EUID == 0)); then "$@"; else sudo -n "$@"; fi
}

# Waits until no other run of this script is under way in this checkout.
one_at_a_time() {
  has flock || return 0
  mkdir -p build
  exec 9>"build/$(basename "$0").lock"
  flock 9
}

can_install() { has apt-get && as_root true 2>/dev/null; }

apt_has() { [[ $(LC_ALL=C apt-cache policy "$1" 2>/dev/null) =~ Candidate:\ [0-9] ]]; }

# A failure is left to the installation, which may manage with the lists that there are.
apt_update() { as_root apt-get update >/dev/null 2>&1 || true; }

apt_install() {
  has apt-get || die "Please install what Debian calls: $*"
  can_install || die "Please run: sudo apt-get install $*"
  say "Installing $*"
  apt_update
  quietly as_root env DEBIAN_FRONTEND=noninteractive \
    apt-get install --yes --no-install-recommends -o DPkg::Lock::Timeout=120 "$@" ||
    die "That failed. Please install: $*"
}

# Removes a CMake build folder that was made before the checkout was moved or copied.
forget_if_moved() {
  local cache=$1/CMakeCache.txt
  if [[ -f $cache ]] && ! grep -qxF "CMAKE_HOME_DIRECTORY:INTERNAL=$PWD" "$cache"; then
    rm -rf "$1"
  fi
}

# Starts the calling script again, with these arguments. Older sanitizers cannot place their shadow
# memory under the wider address randomisation of newer kernels. A container may forbid this.
without_address_randomisation() {
  if [[ -z ${RANDOMISATION_IS_OFF:-} ]] && setarch -R true 2>/dev/null; then
    RANDOMISATION_IS_OFF=1 exec setarch -R "tools/${0##*/}" "$@"
  fi
}

# Runs the C tests in a build folder, and then says why any cases were skipped.
run_c_tests() {
  local status=0
  ctest --test-dir "$1" --parallel $(($(nproc) + 1)) --output-on-failure --no-tests=error "${@:2}" ||
    status=$?
  grep -hs '^skipped: ' "$1/Testing/Temporary/LastTest.log" | sort | uniq -c || true
  return "$status"
}

PYTHON_NAMES=(python3 python3.{15..11})

is_new_python() { "$1" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; }

# Prints a Python that can make a virtual environment and build an extension: the one that .venv
# has, else $PYTHON, else the first on the PATH or in /usr/bin.
find_python() {
  local python candidates=("${PYTHON_NAMES[@]}" "${PYTHON_NAMES[@]/#//usr/bin/}")
  if [[ -n ${PYTHON:-} ]]; then candidates=("$PYTHON"); fi
  for python in .venv/bin/python "${candidates[@]}"; do
    if is_new_python "$python" && "$python" -c '
import ensurepip, os, sys, sysconfig
sys.exit(not os.path.exists(sysconfig.get_path("include") + "/Python.h"))' 2>/dev/null; then
      echo "$python"
      return
    fi
  done
  return 1
}
