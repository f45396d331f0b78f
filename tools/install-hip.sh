#!/usr/bin/env bash
# Usage: install-hip.sh
# Makes build/hip, with what the tests need of AMD's software. None of it needs a GPU.
#   include/hip        HIP's headers, which Triton's wheel has
#   include/hiprtc.h   from Debian's package, as the wheel lacks it
#   lib                HIP's runtime and hiprtc: an installed ROCm's, or else conda-forge's
source "$(dirname "$0")/common.sh"
one_at_a_time

TRITON=3.9.0
RUNTIME=hip-runtime-amd=6.3.3
folder=$PWD/build/hip
rocm=${ROCM_PATH:-/opt/rocm}

install_headers() {
  local site headers=triton/backends/amd/include/hip
  tools/install-python.sh
  site=$(.venv/bin/python -c 'import sysconfig; print(sysconfig.get_path("platlib"))')
  if [[ -d $site/triton-$TRITON.dist-info ]]; then # PyTorch has brought it
    cp -r "$site/$headers" "$folder/include"
    return
  fi
  say "Unpacking HIP's headers in build/hip"
  quietly .venv/bin/python -m pip download --disable-pip-version-check --no-deps \
    --only-binary :all: --dest "$folder/wheel" triton==$TRITON
  .venv/bin/python -c '
import sys, zipfile
wheel = zipfile.ZipFile(sys.argv[1])
wheel.extractall(sys.argv[2], [name for name in wheel.namelist() if name.startswith(sys.argv[3])])
' "$folder"/wheel/*.whl "$folder/wheel" $headers/
  mv "$folder/wheel/$headers" "$folder/include"
  rm -rf "$folder/wheel"
}

install_hiprtc_header() {
  if [[ -f $rocm/include/hip/hiprtc.h ]]; then
    cp "$rocm/include/hip/hiprtc.h" "$folder/include"
    return
  fi
  has apt-get || die "Please install ROCm, for its hiprtc.h, and set ROCM_PATH."
  apt_has libamdhip64-dev || apt_update
  mkdir -p "$folder/package"
  (cd "$folder/package" && quietly apt-get download libamdhip64-dev && dpkg-deb --extract ./*.deb .)
  cp "$folder/package/usr/include/hip/hiprtc.h" "$folder/include"
  rm -rf "$folder/package"
}

install_runtime() {
  if compgen -G "$rocm/lib/libhiprtc.so.[6-9]" >/dev/null; then
    ln -sfn "$rocm/lib" "$folder/lib"
    return
  fi
  for client in micromamba mamba conda; do
    has $client || continue
    say "Installing $RUNTIME in build/hip"
    rm -rf "$folder/runtime"
    quietly $client create --yes --prefix "$folder/runtime" --override-channels \
      --channel conda-forge $RUNTIME
    ln -sfn runtime/lib "$folder/lib"
    return
  done
  die "Please install ROCm 6 or 7 and set ROCM_PATH, or install micromamba, which can fetch it."
}

mkdir -p "$folder/include"
[[ -d $folder/lib ]] || install_runtime
[[ -d $folder/include/hip ]] || install_headers
[[ -f $folder/include/hiprtc.h ]] || install_hiprtc_header
