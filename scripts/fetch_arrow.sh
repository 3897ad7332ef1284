#!/usr/bin/env bash
# Usage: scripts/fetch_arrow.sh [BUILD_FOLDER]
# Installs Apache Arrow from conda-forge (300 MB) where CMake looks for it, so that the next build
# reads Parquet. Nothing outside that folder uses it. Exits with status 3 if micromamba is missing.
set -euo pipefail
[[ ${1:-} != --help && ${1:-} != -h ]] || exec sed -n '2,4s/^# //p' "$0"

version=25.0.0
target=$(realpath --canonicalize-missing "${1:-$(dirname "$0")/../build}/arrow")
[[ -f $target/version && $(<"$target/version") == "$version" ]] && exit 0

if ! command -v micromamba >/dev/null; then
  cat >&2 <<END
Parquet needs Apache Arrow, which micromamba installs from conda-forge. Put micromamba on the PATH
and run this again, or name an Arrow of your own: scripts/build.sh -DARROW_ROOT=FOLDER
END
  exit 3
fi
rm -rf "$target"
micromamba create --quiet --yes --prefix "$target" --override-channels --channel conda-forge \
  "libparquet=$version"
echo "$version" >"$target/version"
