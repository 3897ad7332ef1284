#!/usr/bin/env bash
# Usage: scripts/gpu_kit.sh [CMAKE_OPTION...]
# Builds build/gpu-kit.tar.xz, which checks and measures a GPU on a machine that has only a driver
# and PyTorch. See docs/internals/gpu-testing.md.
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"

install_packages fortunes libgmock-dev libgtest-dev librandom123-dev libmpich-dev mpich patchelf xz-utils
scripts/build.sh -DMEGALITH_TESTS=ON "$@"
grep -q '^MEGALITH_CUDA:BOOL=ON' build/CMakeCache.txt ||
  echo "This build has no CUDA, so its kit can only rehearse. Put nvcc on the PATH." >&2

# MPICH is one library and two programs that run from any folder, unlike Open MPI. The build of the
# tests links the program with it, if it is not the build's own MPI.
program=megalith
[[ $(ldd build/megalith) == *libmpich* ]] || program=megalith-mpich
cmake --build build --target "$program" kernels_test comm_test --parallel "$(nproc)"

step "Packing build/gpu-kit.tar.xz"
bench/gpu_kit/pack.sh "build/$program" build/tests build/gpu-kit.tar.xz
