#!/usr/bin/env bash
# Usage: scripts/build.sh [CMAKE_OPTION...]
# Installs what is missing and builds build/megalith, with CUDA where nvcc is found.
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"

install_build_packages

# A cluster's own MPI, as its modules put it on the PATH, comes before Debian's.
if [[ " $* " != *" -DMEGALITH_MPI=OFF "* ]] && ! command -v mpicxx >/dev/null; then
  install_packages libopenmpi-dev openmpi-bin
fi

options=(-DMEGALITH_CUDA=OFF)
nvcc=$(PATH=$PATH:${CUDA_HOME:-/usr/local/cuda}/bin command -v "${CUDACXX:-nvcc}" || true)
if [[ -n $nvcc && " $* " != *" -DMEGALITH_CUDA=OFF "* ]]; then
  export CUDACXX=$nvcc
  options=(-DMEGALITH_CUDA=ON)
  python3 -m pip --version >/dev/null 2>&1 || install_packages python3-pip
  scripts/fetch_cudnn_frontend.sh build || echo "Going on without cuDNN's front end." >&2
fi

step "Building build/megalith"
cmake -B build -G Ninja --log-level=WARNING -DMEGALITH_MPI=ON "${options[@]}" "$@"
cmake --build build --target megalith --parallel "$(nproc)"
