#!/usr/bin/env bash
# Usage: scripts/collect_licenses.sh LIBRARY PYTHON_ENVIRONMENT FOLDER
# For scripts/wheel.sh: writes FOLDER/LICENSE.NAME for each library that the wheel bundles,
# and FOLDER/NOTICE with the versions, from which the sources can be found.
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"
library=$1 environment=$2 folder=$3

echo "This wheel has code from these packages. LICENSE.NAME has the terms of each." >"$folder/NOTICE"

# Usage: add NAME VERSION, with the terms on standard input.
add() {
  [[ ! -f $folder/LICENSE.$1 ]] || return 0
  cat >"$folder/LICENSE.$1"
  echo "$1 $2" >>"$folder/NOTICE"
}

# A header starts with its licence, or names the Apache License, which LICENSE has.
first_comment() { sed '/\*\//q' "$1"; }

add_package_of() {
  local path owner
  path=$(realpath --canonicalize-missing "$1")
  if ! owner=$(dpkg-query --search "$path" 2>/dev/null || dpkg-query --search "${path#/usr}" 2>/dev/null); then
    echo "$1 is from no Debian package, so add its licence before you pass the wheel on." >&2
    return
  fi
  owner=${owner%%: *}
  local terms=/usr/share/doc/${owner%:*}/copyright
  # shellcheck disable=SC2016
  add "${owner%:*}" "$(dpkg-query --show --showformat '(apt-get source ${source:Package}=${source:Version})' "$owner")" <"$terms"
  # Debian refers to the usual licences instead of quoting them.
  for path in /usr/share/common-licenses/*; do
    ! grep -qF "$path" "$terms" || cp "$path" "$folder/LICENSE.text-of-${path##*/}"
  done
}

# Every manylinux system has the others.
while read -r name _ path _; do
  [[ $name =~ ^lib(c|m|z|dl|rt|pthread|gcc_s|stdc\+\+)\.so ]] || add_package_of "$path"
done < <(ldd "$library" | grep ' => ')

# These are compiled in.
add_package_of /usr/include/nlohmann/json.hpp
add_package_of /usr/include/protozero/version.hpp
nanobind=$("$environment/bin/python" -m nanobind --include_dir)/..
add nanobind "$("$environment/bin/python" -m nanobind --version)" \
  < <(cat "$nanobind"/../nanobind-*.dist-info/licenses/LICENSE)
add robin-map "(a part of nanobind)" < <(first_comment "$nanobind/ext/robin_map/include/tsl/robin_map.h")
if grep -q '^MEGALITH_CUDA:BOOL=ON' build/CMakeCache.txt; then
  for header in build/cutlass/include/cutlass/cutlass.h build/cudnn-frontend/include/cudnn_frontend.h; do
    [[ -f $header ]] || continue
    headers=${header%%/include/*}
    add "${headers#build/}" "$(<"$headers/version")" < <(first_comment "$header")
  done
  add cuda-runtime "(libcudart_static.a)" <<<"The CUDA runtime is redistributed under the terms at https://docs.nvidia.com/cuda/eula/"
fi
