#!/usr/bin/env bash
# Usage: scripts/test.sh [CMAKE_OPTION...]
# Installs what is missing, builds, and runs every test.
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"

install_packages chromium fortunes git libgmock-dev libgtest-dev librandom123-dev \
  iproute2 patchelf xz-utils libmpich-dev mpich libopenmpi-dev openmpi-bin zsh
# The tests start Slurm's daemons themselves, in namespaces of their own.
install_without_services munge slurmctld slurmd
use_python_environment
# Only a machine without micromamba may go on without Arrow. Its tests of Parquet are then skipped.
scripts/fetch_arrow.sh || (($? == 3))
scripts/build.sh -DMEGALITH_TESTS=ON "$@"
cmake --build build --parallel "$(nproc)"

# The tests run more threads than there are cores, and a thread that spins would starve the rest.
export OMP_WAIT_POLICY=passive

step "Running the unit tests"
ctest --test-dir build --output-on-failure --no-tests=error --parallel "$(nproc)"
step "Testing the program"
pytest --quiet
