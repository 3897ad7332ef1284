#!/usr/bin/env bash
# Usage: [PYTHON=python3.12] scripts/wheel.sh [CMAKE_OPTION...]
# Builds a self-contained wheel in build/wheel/, from the objects in build/. It has CUDA if that
# build has. See docs/guides/install.md.
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"

[[ -f build/build.ninja ]] || scripts/build.sh "$@"
install_packages python3 python3-dev python3-venv

python=${PYTHON:-python3}
tools=$PWD/build/wheel-tools-$("$python" -c 'import sys; print(sys.implementation.cache_tag)')
if ! cmp -s python/requirements.txt "$tools/requirements.txt"; then
  step "Installing the tools that build wheels"
  "$python" -m venv --clear "$tools"
  "$tools/bin/pip" install --quiet --no-compile --requirement python/requirements.txt
  cp python/requirements.txt "$tools"
fi

step "Building the Python package"
cmake -B build --log-level=WARNING -U '*Python_*' -U 'NB_*' \
  -DMEGALITH_PYTHON=ON "-DPython_EXECUTABLE=$tools/bin/python" "$@"
cmake --build build --target megalith_python --parallel "$(nproc)"

step "Packing the wheel"
stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT
cp --recursive CMakeLists.txt LICENSE README.md pyproject.toml python "$stage"
cmake --install build --component python --strip --prefix "$stage/python/megalith" >/dev/null
scripts/collect_licenses.sh "$stage/python/megalith/lib/libmegalith_engine.so" "$tools" "$stage"
"$tools/bin/pip" wheel --quiet --no-deps --no-build-isolation --wheel-dir "$stage/plain" \
  --config-settings wheel.cmake=false --config-settings wheel.platlib=true "$stage"

# auditwheel adds the libraries under names of their own, and finds the oldest tag that fits.
rm -rf build/wheel
PATH=$tools/bin:$PATH auditwheel repair --wheel-dir build/wheel "$stage"/plain/*.whl 2>"$stage/log" ||
  die "auditwheel failed: $(<"$stage/log")"
du --human-readable build/wheel/*.whl >&2
