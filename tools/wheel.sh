#!/usr/bin/env bash
# Usage: wheel.sh
# Builds a manylinux_2_28 wheel in dist/, audits it and uses it. The compiler is Zig's, which can
# link for an older glibc than the machine's, so no container is needed.
source "$(dirname "$0")/common.sh"

tools/install-python.sh test wheel
PATH=$PWD/.venv/bin:$PATH
folder=$PWD/build/wheel
machine=$(uname -m)
mkdir -p "$folder"
zig=$(python -c 'import os, ziglang; print(os.path.dirname(ziglang.__file__))')/zig
# Debian keeps a part of Python's headers in /usr/include, which is searched after Zig's own.
cat >"$folder/cc" <<END
#!/usr/bin/env bash
exec $(printf %q "$zig") cc -target $machine-linux-gnu.2.28 -idirafter /usr/include "\$@"
END
chmod +x "$folder/cc"

say "Building the wheel"
forget_if_moved "$folder/cmake"
rm -f "$folder"/headrace-*.whl dist/headrace-*-manylinux*.whl
CC=$folder/cc ZIG_GLOBAL_CACHE_DIR=$folder/zig quietly python -m pip wheel --no-deps \
  --no-build-isolation --config-settings=build-dir="$folder/cmake" --wheel-dir "$folder" .
quietly auditwheel repair --plat "manylinux_2_28_$machine" --only-plat --wheel-dir dist \
  "$folder"/headrace-*.whl
quietly abi3audit --strict dist/headrace-*-manylinux*.whl
python -m pytest -q -m wheel tests/python/test_wheel.py
ls dist/headrace-*-manylinux*.whl
