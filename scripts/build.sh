#!/usr/bin/env bash
# Usage: scripts/build.sh [CMAKE_OPTION...]
# Builds build/megalith and the library, with CUDA where nvcc is found. It takes what it needs from
# an active conda environment, or else installs Debian's packages.
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"

options=(-DMEGALITH_CUDA=OFF -DMEGALITH_MPI=ON)
if has_conda_environment; then
  options+=("-DCMAKE_PREFIX_PATH=$CONDA_PREFIX" "-DCMAKE_CXX_COMPILER=$CONDA_PREFIX/bin/g++")
  # This compiler's linker does not look among the system's libraries for what the site's MPI needs.
  export LDFLAGS="${LDFLAGS:-} -Wl,--allow-shlib-undefined"
  if ! command -v mpicxx >/dev/null; then
    echo "There is no mpicxx on the PATH, so this build is for one process." >&2
    options+=(-DMEGALITH_MPI=OFF)
  fi
else
  install_build_packages
  # A cluster's own MPI, as its modules put it on the PATH, comes before Debian's.
  if [[ " $* " != *" -DMEGALITH_MPI=OFF "* ]] && ! command -v mpicxx >/dev/null; then
    install_packages libopenmpi-dev openmpi-bin
  fi
fi

nvcc=$(PATH=$PATH:${CUDA_HOME:-/usr/local/cuda}/bin command -v "${CUDACXX:-nvcc}" || true)
if [[ -n $nvcc && " $* " != *" -DMEGALITH_CUDA=OFF "* ]]; then
  export CUDACXX=$nvcc
  options+=(-DMEGALITH_CUDA=ON)
  python3 -m pip --version >/dev/null 2>&1 || install_packages python3-pip
  scripts/fetch_cuda_headers.sh build || echo "Going on without some of NVIDIA's headers." >&2
fi

step "Building build/megalith"
cmake -B build -G Ninja --log-level=WARNING "${options[@]}" "$@"
cmake --build build --target megalith megalith_library --parallel "$(nproc)"
