#!/usr/bin/env bash
# Usage: scripts/build.sh [--program-only] [CMAKE_OPTION...]
# Builds build/megalith and the library, with CUDA where nvcc is found. It takes what it needs from
# an active conda environment, or else installs Debian's packages.
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"

targets=(megalith megalith_library)
if [[ ${1:-} == --program-only ]]; then targets=(megalith) && shift; fi
prepare_build "$@"

nvcc=$(PATH=$PATH:${CUDA_HOME:-/usr/local/cuda}/bin command -v "${CUDACXX:-nvcc}" || true)
if [[ -n $nvcc && " $* " != *" -DMEGALITH_CUDA=OFF "* ]]; then
  export CUDACXX=$nvcc
  options+=(-DMEGALITH_CUDA=ON)
  install_pip
  scripts/fetch_cuda_headers.sh build || echo "Going on without some of NVIDIA's headers." >&2
fi

step "Building build/megalith"
cmake -B build -G Ninja --log-level=WARNING "${options[@]}" "$@"
cmake --build build --target "${targets[@]}" --parallel "$(nproc)"
