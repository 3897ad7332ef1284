#!/usr/bin/env bash
# Usage: scripts/fetch_cudnn_frontend.sh [BUILD_FOLDER]
# Puts the headers of cuDNN's front end where CMake looks for them. NVIDIA publishes them in a
# Python wheel, so this needs pip; nothing is installed.
set -euo pipefail

version=1.35.1
target=${1:-$(dirname "$0")/../build}/cudnn-frontend
[[ -f $target/version && $(<"$target/version") == "$version" ]] && exit 0

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
# `python3 -m` imports from the current folder, so it gets an empty one.
python=$(realpath --no-symlinks "$(command -v "${PYTHON:-python3}")")
in_scratch() { (cd "$scratch" && "$@"); }
# Every wheel of a version has the same headers, so one serves all machines.
in_scratch "$python" -m pip download --quiet --disable-pip-version-check --no-deps \
  --only-binary :all: --python-version 3.11 --platform manylinux_2_28_x86_64 --dest "$scratch" \
  "nvidia-cudnn-frontend==$version"
in_scratch "$python" -m zipfile --extract "$scratch"/*.whl "$scratch/wheel"

rm -rf "$target"
mkdir -p "$target"
mv "$scratch/wheel/include" "$target"
echo "$version" >"$target/version"
