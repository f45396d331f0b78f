#!/usr/bin/env bash
# Usage: install-system.sh [GROUP...]
# Installs, in one request, what is missing of those groups of system-packages.txt and of the group
# "build". The group "python" stands for an interpreter that Headrace can be built for.
source "$(dirname "$0")/common.sh"
one_at_a_time

is_present() {
  case $1 in
    /*) [[ -e $1 ]] ;;
    \<*) [[ -e /usr/include/${1:1:-1} ]] || cc -E - <<<"#include $1" &>/dev/null ;;
    lib*.so | lib*.so.*) [[ $(cc -print-file-name="$1" 2>/dev/null) == /* ]] ;;
    *) has "$1" ;;
  esac
}

# Prints the name of a new enough Python that apt has.
packaged_python() {
  if has apt-get && is_new_python /usr/bin/python3; then
    echo python3
    return
  fi
  if can_install; then apt_update; fi
  local name
  for name in "${PYTHON_NAMES[@]:1}"; do
    if apt_has "$name-venv"; then
      echo "$name"
      return
    fi
  done
  die "Please install Python 3.11 or later, with its headers and venv; PYTHON=path chooses one."
}

missing=()
while read -r group package sign; do
  if [[ -n $group && " build $* " == *" $group "* ]] && ! is_present "$sign"; then
    missing+=("$package")
  fi
done <tools/system-packages.txt

if [[ " $* " == *" python "* ]] && ! find_python >/dev/null; then
  [[ -z ${PYTHON:-} ]] || die "PYTHON=$PYTHON is not Python 3.11 or later with headers and venv."
  python=$(packaged_python)
  missing+=("$python-venv" "$python-dev")
fi

if ((${#missing[@]})); then apt_install "${missing[@]}"; fi
