#!/usr/bin/env bash
# Usage: scripts/fetch_cuda_headers.sh [BUILD_FOLDER]
# Puts the headers of cuDNN's front end and of CUTLASS where CMake looks for them. NVIDIA publishes
# them in Python wheels, so this needs pip; nothing is installed.
set -euo pipefail
[[ ${1:-} != --help && ${1:-} != -h ]] || exec sed -n '2,4s/^# //p' "$0"

build=${1:-$(dirname "$0")/../build}
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

# `python3 -m` imports from the current folder, so it gets an empty one.
python=$(realpath --no-symlinks "$(command -v "${PYTHON:-python3}")")
python_module() { (cd "$scratch" && "$python" -m "$@"); }

# Usage: fetch FOLDER PACKAGE VERSION HEADERS_IN_WHEEL
fetch() {
  local target=$build/$1 package=$2 version=$3 headers=$4
  [[ -f $target/version && $(<"$target/version") == "$version" ]] && return
  # Every wheel of a version has the same headers, so one serves all machines.
  python_module pip download --quiet --disable-pip-version-check --no-deps \
    --only-binary :all: --python-version 3.11 --platform manylinux_2_28_x86_64 \
    --dest "$scratch/$package" "$package==$version"
  python_module zipfile --extract "$scratch/$package"/*.whl "$scratch/$package/wheel"
  rm -rf "$target"
  mkdir -p "$target"
  mv "$scratch/$package/wheel/$headers" "$target/include"
  echo "$version" >"$target/version"
}

fetch cudnn-frontend nvidia-cudnn-frontend 1.35.1 include
fetch cutlass nvidia-cutlass 4.2.0.0 cutlass_library/source/include
