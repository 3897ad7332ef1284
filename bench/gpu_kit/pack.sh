#!/usr/bin/env bash
# Usage: pack.sh PROGRAM FOLDER_OF_TEST_PROGRAMS ARCHIVE
# The second half of scripts/gpu_kit.sh: packs what is built. Paths start at the repository's root.
set -euo pipefail
cd "$(dirname "$0")/../.."
program=$1 tests=$2 archive=$3
most_bytes=$((40 << 20))

stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT
kit=$stage/gpu-kit
mkdir -p "$kit"/{bin,lib,fortunes,licenses}

# Copies the terms of the Debian package that a file is from, if it is from one.
copy_license() {
  local owner path
  path=$(realpath "$1")
  owner=$(dpkg-query --search "$path" 2>/dev/null || dpkg-query --search "${path#/usr}" 2>/dev/null) || return 0
  cp "/usr/share/doc/${owner%%:*}/copyright" "$kit/licenses/${owner%%:*}"
}

# Copies a program with every library that it loads, but for the C library and NVIDIA's, which must
# be the machine's own.
copy_program() {
  local name path
  cp "$1" "$kit/bin/$2"
  while read -r name _ path _; do
    [[ $name =~ ^lib(c|m|dl|rt|pthread|resolv|util|nccl|cu(da|blas|dnn).*|nv.*)\.so ]] && continue
    [[ -e $kit/lib/$name ]] && continue
    cp "$path" "$kit/lib/$name"
    libraries+=("$path")
  done < <(ldd "$1" | grep ' => ')
}

libraries=()
mpiexec=$(realpath "$(command -v mpiexec.mpich || command -v mpiexec.hydra)")
copy_program "$program" megalith
copy_program "$tests/kernels_test" kernels_test
copy_program "$tests/comm_test" comm_test
copy_program "$mpiexec" mpiexec
copy_program "${mpiexec%/*}/hydra_pmi_proxy" hydra_pmi_proxy
strip "$kit"/bin/*
# Unlike RUNPATH, RPATH comes before LD_LIBRARY_PATH, where a site may have another MPI.
for file in "$kit"/bin/* "$kit"/lib/*; do
  patchelf --remove-rpath "$file"
  # shellcheck disable=SC2016
  patchelf --force-rpath --set-rpath '$ORIGIN/../lib' "$file"
done

# Of each collection there is also an index (.dat) and a link (.u8).
find /usr/share/games/fortunes -maxdepth 1 -type f ! -name '*.*' -exec cp {} "$kit/fortunes" \;
for file in "${libraries[@]}" "$mpiexec" /usr/share/games/fortunes/{science,fortunes}; do
  copy_license "$file"
done
cp LICENSE "$kit/licenses/megalith"

cp --parents bench/*.py bench/gpu_kit/*.py tests/cli/{conftest,support/*,models/test_bert}.py \
  tests/data/bert-shapes.tsv tests/data/megatron/wordpiece_vocab.txt "$kit"
cp bench/gpu_kit/run.sh "$kit/run"
cp scripts/quickstart.args "$kit"
cp docs/internals/gpu-testing.md "$kit/README.md"
printf '{"version": "%s", "commit": "%s", "program_sha256": "%s"}\n' \
  "$("$kit/bin/megalith" --version)" "$(git describe --always --dirty 2>/dev/null || true)" \
  "$(sha256sum <"$kit/bin/megalith" | cut -d ' ' -f 1)" >"$kit/build.json"

# The quick level of xz is enough for most builds, and takes seconds rather than minutes.
for level in 1 9; do
  tar --create --directory "$stage" --owner 0 --group 0 --sort name gpu-kit |
    xz "-$level" --threads 0 >"$stage/archive"
  bytes=$(stat --format %s "$stage/archive")
  ((bytes < most_bytes)) || continue
  mv "$stage/archive" "$archive"
  echo "$archive has $((bytes >> 20)) MiB." >&2
  exit
done
echo "$0: the kit has $((bytes >> 20)) MiB, and must stay under 40; compile for fewer GPUs" >&2
exit 1
