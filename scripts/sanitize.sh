#!/usr/bin/env bash
# Runs the unit tests under AddressSanitizer and UndefinedBehaviorSanitizer, and those of the parts
# that start threads under ThreadSanitizer. Run scripts/test.sh first, which installs the libraries.
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"

# Usage: check FOLDER SANITIZERS LAYER...
check() {
  local folder=$1 sanitizers=$2 layers=("${@:3}")
  step "Testing with -fsanitize=$sanitizers"
  # The kernels are one source for all instruction sets, so this machine's best stands for them.
  cmake -B "$folder" -G Ninja --log-level=WARNING -DMEGALITH_TESTS=ON -DMEGALITH_MPI=OFF \
    -DMEGALITH_SANITIZE="$sanitizers" \
    -DCMAKE_CXX_FLAGS="-march=native -ffp-contract=off -DHWY_COMPILE_ONLY_STATIC"
  cmake --build "$folder" --parallel "$(nproc)" --target "${layers[@]/%/_test}"
  local IFS='|'
  ctest --test-dir "$folder" --output-on-failure --no-tests=error --parallel "$(nproc)" \
    --tests-regex "^(${layers[*]})\$"
}

export OMP_WAIT_POLICY=passive
# These two measure memory, which a sanitizer hands out in its own way. scripts/test.sh runs them.
export GTEST_FILTER='-Trainer.TakesNothingFromTheSystem*:Trainer.MemoryIsLinear*'
mapfile -t all < <(ls tests/unit)
check build-address address,undefined "${all[@]}"
# OpenMP's runtime is not instrumented, so its barriers would look like races. The kernels' threads
# are left to the tests that compare their bits across thread counts.
OMP_THREAD_LIMIT=1 check build-thread thread checkpoint comm data offload text
