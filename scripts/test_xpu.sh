#!/usr/bin/env bash
# Usage: scripts/test_xpu.sh [--quick] [CMAKE_OPTION...]
# Builds for Intel GPUs, and tests that on SYCL's CPU device: every kernel against fp64 in each type,
# the models against the CPU, and the layouts over oneCCL. --quick runs the part that CI has time for.
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"

marks=
if [[ ${1:-} == --quick ]]; then
  marks=quick
  shift
fi

install_packages fortunes libgmock-dev libgtest-dev librandom123-dev
use_python_environment
scripts/build_xpu.sh -DMEGALITH_TESTS=ON "$@"
cmake --build build-xpu --target kernels_test --parallel "$(nproc)"

# shellcheck source=/dev/null
source build-xpu/env.sh
export MEGALITH=$PWD/build-xpu/megalith ONEAPI_DEVICE_SELECTOR=opencl:cpu OMP_WAIT_POLICY=passive

# Usage: test_kernels FILTER
test_kernels() {
  local report
  report=$(build-xpu/tests/kernels_test --gtest_filter="$1" --gtest_brief=1) || die "$report"
  grep '^\[  PASSED  \] [1-9]' <<<"$report"
}

# Nearly all the time goes into compiling each kernel at its first launch, on one core. Our own
# attention takes minutes for each 16-bit type, unless it is vectorised but not optimised.
test_unoptimised() {
  SYCL_PROGRAM_APPEND_COMPILE_OPTIONS=-cl-opt-disable CL_CONFIG_CPU_O0_VECTORIZATION=1 test_kernels "$1"
}

step "Testing the kernels through SYCL"
if [[ -n $marks ]]; then
  test_kernels '*/XPU_fp32:*Gemm*/XPU_*-AttentionTest.*:DeltaRule*' &
  test_unoptimised '*.TakesRegularBatches/XPU_*:*.WalksWithWideHeads/XPU_bf16'
else
  test_kernels '*/XPU_*-AttentionTest.*' &
  test_kernels 'AttentionTest.*/XPU_fp32'
  test_unoptimised 'AttentionTest.*/XPU_*16'
fi
wait $!
step "Testing the program through SYCL"
pytest --quiet -m "$marks" tests/cli/xpu
