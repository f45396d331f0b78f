#!/usr/bin/env bash
# Usage: install-cuda.sh
# Makes build/cuda/include and build/cuda/lib, with the CUDA 13 headers and the NVRTC that the tests
# need: links into a toolkit if there is one, and otherwise NVIDIA's wheels. Neither needs a GPU.
source "$(dirname "$0")/common.sh"

WHEELS=(nvidia-cuda-runtime==13.0.96 nvidia-cuda-nvrtc==13.0.88)
folder=build/cuda

# Usage: suits HEADERS LIBRARIES
suits() {
  grep -qsE '^#define CUDA_VERSION 13[0-9]{3}$' "$1/cuda.h" &&
    [[ -f $1/cudaTypedefs.h && -f $1/nvrtc.h && -f $2/libnvrtc.so.13 ]]
}

if suits $folder/include $folder/lib; then exit; fi
rm -rf $folder
mkdir -p $folder

toolkit=$(realpath -m "${CUDA_HOME:-/usr/local/cuda}")
for libraries in "$toolkit"/{lib64,lib}; do
  if suits "$toolkit/include" "$libraries"; then
    ln -s "$toolkit/include" $folder/include
    ln -s "$libraries" $folder/lib
    exit
  fi
done

tools/install-system.sh python
say "Installing ${WHEELS[*]} in $folder"
quietly "$(find_python)" -m venv $folder/installer
quietly $folder/installer/bin/python -m pip install --disable-pip-version-check --no-deps \
  --only-binary :all: --target $folder/wheels "${WHEELS[@]}" ||
  die "That failed. Please set CUDA_HOME to a CUDA 13 toolkit."
rm -rf $folder/installer
ln -s wheels/nvidia/cu13/{include,lib} $folder
suits $folder/include $folder/lib || die "The wheels lack cuda.h, nvrtc.h or libnvrtc.so.13."
