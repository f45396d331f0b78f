#!/usr/bin/env bash
# Usage: test-platforms.sh [glibc-2.28|musl|aarch64|free-threaded]...
# Builds Headrace for other platforms than this x86-64 one, and runs the conformance suite there.
# SYSROOT names a root with glibc 2.28, and FREE_THREADED_PYTHON such a Python. Without them, each
# is installed with micromamba.
source "$(dirname "$0")/common.sh"

top=$PWD/build/platforms
mkdir -p "$top"

# Usage: from_conda FOLDER VARIABLE PACKAGE...
from_conda() {
  [[ ! -d $1 ]] || return 0
  has micromamba || die "Please install micromamba, or set $2."
  say "Installing ${*:3}"
  quietly micromamba create --yes --prefix "$1" --channel conda-forge "${@:3}"
}

# Usage: [emulator=COMMAND] check_c NAME COMPILER [OPTION...]
# The one compiler builds the library, and its kernels at run time.
check_c() {
  local folder=$top/$1 run output status=0
  read -ra run <<<"${emulator:-}"
  mkdir -p "$folder"
  # A cross compiler has no native processor.
  cat >"$folder/cc" <<END
#!/usr/bin/env bash
exec $(printf '%q ' "${@:2}")"\${@/#-mcpu=native/-mcpu=generic}"
END
  chmod +x "$folder/cc"
  tools/build.sh "platforms/$1" headrace-conformance -DCMAKE_C_COMPILER="$folder/cc" \
    -DHEADRACE_WERROR=ON -DCMAKE_BUILD_TYPE=None -DCMAKE_C_FLAGS=-O1
  export HEADRACE_CC=$folder/cc HEADRACE_CACHE_DIR=$folder/cache HEADRACE_DEVICE=cpu
  for device in cpu sim; do "${run[@]}" "$folder/bin/headrace-conformance" $device | grep -v ^PASS; done

  "$folder/cc" -Iinclude tests/platforms/libc.c -ldl -o "$folder/libc"
  output=$("${run[@]}" "$folder/libc" "$folder/lib/libheadrace.so" 2>&1) || status=$?
  [[ $status == 1 && $output == *"large stack"* && $output == *"headrace: at exit"* ]] ||
    die "tests/platforms/libc.c gave status $status: $output"
}

check_old_glibc() {
  local root=${SYSROOT:-$top/sysroot/x86_64-conda-linux-gnu/sysroot}
  [[ -n ${SYSROOT:-} ]] || from_conda "$top/sysroot" SYSROOT sysroot_linux-64=2.28
  [[ -e $root/lib64/ld-2.28.so ]] || die "$root/lib64 does not hold glibc 2.28."
  # Programs run on that root's own loader and libraries.
  check_c glibc-2.28 gcc --sysroot="$root" -B"$root/usr/lib64" -L"$root/lib64" \
    -Wl,--dynamic-linker="$root/lib64/ld-2.28.so" -Wl,--disable-new-dtags,-rpath,"$root/lib64"
}

check_free_threaded() {
  local python=${FREE_THREADED_PYTHON:-$top/python/bin/python} venv=$top/free-threaded/venv
  [[ -n ${FREE_THREADED_PYTHON:-} ]] ||
    from_conda "$top/python" FREE_THREADED_PYTHON python-freethreading
  "$python" -c 'import sys; sys.exit(sys._is_gil_enabled())' || die "$python has a GIL."
  quietly "$python" -m venv "$venv"
  quietly "$venv/bin/python" -m pip install --config-settings=cmake.build-type=None . pytest numpy hypothesis
  for device in cpu sim; do "$venv/bin/headrace" conformance $device | grep -v ^PASS; done
  [[ $(PYTHON_GIL=0 "$venv/bin/python" -c 'import headrace' 2>&1) == *"needs the GIL"* ]] ||
    die "Headrace was imported without the GIL."
  # Tests read the stderr of new processes, where Python would say that it has turned the GIL on.
  PYTHONWARNINGS="ignore:The global interpreter lock" HEADRACE_TEST_DEVICES="cpu sim" \
    "$venv/bin/python" -m pytest -q \
    tests/python/test_{allocators,array,callbacks,cycles,graph,scopes,stream}.py
}

(($#)) || set -- glibc-2.28 musl aarch64 free-threaded
for platform; do
  say "Checking $platform"
  tools/install-system.sh "$platform"
  case $platform in
    glibc-2.28) (check_old_glibc) ;;
    musl) (check_c musl musl-gcc) ;;
    aarch64) (emulator="qemu-aarch64 -L /usr/aarch64-linux-gnu" check_c aarch64 aarch64-linux-gnu-gcc) ;;
    free-threaded) (check_free_threaded) ;;
    *) die "There is no platform '$platform'." ;;
  esac
done
