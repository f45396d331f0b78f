#!/usr/bin/env bash
# Usage: install-cuda.sh
# Makes build/cuda/include and build/cuda/lib, with the CUDA 13 headers and the NVRTC that the tests
# need: links into a toolkit if there is one, and otherwise NVIDIA's wheels. Neither needs a GPU.
# Likewise build/cuda/nccl/nccl.h.
source "$(dirname "$0")/common.sh"
one_at_a_time

WHEELS=(nvidia-cuda-runtime==13.0.96 nvidia-cuda-nvrtc==13.0.88)
NCCL_WHEEL=nvidia-nccl-cu13==2.28.9
folder=build/cuda
toolkit=$(realpath -m "${CUDA_HOME:-/usr/local/cuda}")

# Usage: suits HEADERS LIBRARIES
suits() {
  grep -qsE '^#define CUDA_VERSION 13[0-9]{3}$' "$1/cuda.h" &&
    [[ -f $1/cudaTypedefs.h && -f $1/nvrtc.h && -f $2/libnvrtc.so.13 ]]
}

# Usage: fetch FOLDER WHEEL...
fetch() {
  tools/install-system.sh python
  say "Installing ${*:2} in $folder"
  quietly "$(find_python)" -m venv $folder/installer
  quietly $folder/installer/bin/python -m pip install --disable-pip-version-check --no-deps \
    --only-binary :all: --target "$@" ||
    die "That failed. Please set CUDA_HOME to a CUDA 13 toolkit that has NCCL."
  rm -rf $folder/installer
}

install_cuda() {
  rm -rf $folder
  mkdir -p $folder
  for libraries in "$toolkit"/{lib64,lib}; do
    if suits "$toolkit/include" "$libraries"; then
      ln -s "$toolkit/include" $folder/include
      ln -s "$libraries" $folder/lib
      return
    fi
  done
  fetch $folder/wheels "${WHEELS[@]}"
  ln -s wheels/nvidia/cu13/{include,lib} $folder
  suits $folder/include $folder/lib || die "The wheels lack cuda.h, nvrtc.h or libnvrtc.so.13."
}

install_nccl_header() {
  mkdir -p $folder/nccl
  for header in {"$toolkit",/usr}/include/nccl.h; do
    if [[ -f $header ]]; then
      cp "$header" $folder/nccl
      return
    fi
  done
  fetch $folder/nccl/wheel $NCCL_WHEEL
  mv $folder/nccl/wheel/nvidia/nccl/include/nccl.h $folder/nccl
  rm -rf $folder/nccl/wheel
}

if ! suits $folder/include $folder/lib; then install_cuda; fi
if [[ ! -f $folder/nccl/nccl.h ]]; then install_nccl_header; fi
