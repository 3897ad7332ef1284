#!/usr/bin/env bash
# Checks the format and the static rules of every source file. Run scripts/test.sh first, which
# leaves the compile commands in build/.
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"

# Formats differ between versions, and earlier ones spend minutes inside the system's headers.
# Debian 12 has this version among its security updates.
llvm=22
install_packages git shellcheck "clang-format-$llvm" "clang-tidy-$llvm" "libomp-$llvm-dev"
use_python_environment

sources() { git ls-files -z --cached --others --exclude-standard "$@"; }

step "clang-format"
sources '*.h' '*.cpp' '*.cuh' '*.cu' | xargs -0 "clang-format-$llvm" --dry-run --Werror
step "ruff, mypy and shellcheck"
ruff format --check .
ruff check .
mypy bench examples
mypy tools src python
sources '*.sh' '*.bash' .ci/run | xargs -0 shellcheck
step "clang-tidy"
# The .cu files are read as the C++ that the emulation compiles. They and their neighbours need the
# toolkit's headers. Only nvcc can read those that hold CUTLASS's kernels.
# Only icpx can read the language of src/kernels/xpu, which it compiles with warnings as errors.
files=('*.cpp' '*.cu' ':!*/cutlass/*.cu' ':!src/*/xpu/*' ':!src/comm/ccl/*')
if ! grep -q '^MEGALITH_CUDA:BOOL=ON' build/CMakeCache.txt; then
  echo "This build has no CUDA, so its files are left out." >&2
  files+=(':!*cuda*' ':!*.cu' ':!*/nccl/*')
fi
if ! grep -q '^MEGALITH_PYTHON:BOOL=ON' build/CMakeCache.txt; then
  echo "scripts/wheel.sh has not run, so the Python package's C++ is left out." >&2
  files+=(':!src/python/*' ':!src/comm/mpi/loaded/*')
fi
[[ -x build/megalith-parquet ]] || files+=(':!src/text/parquet/*') # Arrow is optional.
# Files that the build compiles as one are read as one, which is several times faster.
mapfile -t units < <(sed -n 's|.*"file": "\(.*/Unity/.*\)".*|\1|p' build/compile_commands.json)
joined=$(sed -n "s|^#include \"$PWD/\(.*\)\"|\1|p" "${units[@]}" </dev/null)
{
  ((${#units[@]} == 0)) || printf '%s\0' "${units[@]}"
  sources "${files[@]}" | grep --null-data -vxF -e "$joined"
} | xargs -0 -n 1 -P "$(nproc)" "clang-tidy-$llvm" -p build --quiet

# The host's side of SYCL is plain C++, in the two units that only scripts/test_xpu.sh builds.
if [[ -f build-xpu/compile_commands.json ]]; then
  printf '%s\0' build-xpu/src/{device/xpu,comm/ccl}/CMakeFiles/*/Unity/*.cxx |
    xargs -0 -n 1 -P "$(nproc)" "clang-tidy-$llvm" -p build-xpu --quiet
else
  echo "There is no build-xpu, so SYCL's files are left out." >&2
fi
