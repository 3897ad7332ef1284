# What the scripts share. It is sourced, answers --help with the comment at the top of the script,
# and leaves the shell in the root of the repository.
# shellcheck shell=bash
set -euo pipefail
if [[ ${1:-} == --help || ${1:-} == -h ]]; then
  sed -n '1d; /^# shellcheck/q; /^#/!q; s/^# //p' "$0"
  exit
fi
cd "$(dirname "${BASH_SOURCE[0]}")/.."

step() { printf '\n==> %s\n' "$*" >&2; }

die() {
  printf '%s: %s\n' "$0" "$*" >&2
  exit 1
}

as_root() {
  if ((EUID == 0)); then "$@"; else sudo "$@"; fi
}

is_installed() { [[ $(dpkg-query --show --showformat '${db:Status-Status}' "$1" 2>/dev/null) == installed ]]; }

# Installs those of the Debian packages that are missing.
install_packages() {
  if ! command -v apt-get >/dev/null; then
    echo "There is no apt here, so these must be present under other names: $*" >&2
    return
  fi
  local package missing=()
  for package in "$@"; do is_installed "$package" || missing+=("$package"); done
  ((${#missing[@]} > 0)) || return 0
  ((EUID == 0)) || command -v sudo >/dev/null ||
    die "ask for these packages, or see docs/guides/install.md for a way without root: ${missing[*]}"
  step "Installing ${missing[*]}"
  as_root apt-get update -qq
  as_root env DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends "${missing[@]}"
}

# The same, but first masks the systemd service of each missing package, which Debian would start.
install_without_services() {
  local package
  for package in "$@"; do
    if [[ -d /run/systemd/system ]] && command -v apt-get >/dev/null && ! is_installed "$package"; then
      as_root systemctl mask --quiet "$package.service"
    fi
  done
  install_packages "$@"
}

install_pip() { python3 -m pip --version >/dev/null 2>&1 || install_packages python3-pip; }

# Whether the active conda environment has all of environment.yml. If not, it says what is missing.
has_conda_environment() {
  [[ -n ${CONDA_PREFIX:-} ]] || return 1
  local package missing=()
  while read -r package; do
    compgen -G "$CONDA_PREFIX/conda-meta/$package-[0-9]*" >/dev/null || missing+=("$package")
  done < <(sed -n '/^dependencies:/,$ s/^  - \([a-z0-9_-]*\).*/\1/p' environment.yml)
  ((${#missing[@]} > 0)) || return 0
  echo "Not using the environment $CONDA_PREFIX, which lacks: ${missing[*]}" >&2
  return 1
}

install_build_packages() {
  install_packages ca-certificates ccache cmake g++ ninja-build pkg-config libhwloc-dev \
    libdnnl-dev libfmt-dev libhwy-dev libonig-dev libprotozero-dev libsentencepiece-dev libsimdjson-dev \
    liburing-dev libutf8proc-dev libxxhash-dev libzstd-dev nlohmann-json3-dev zlib1g-dev
}

# Usage: prepare_build [CMAKE_OPTION...]
# Takes what a build needs from an active conda environment, or else installs Debian's packages. It
# leaves CMake's options for that in `options`.
# shellcheck disable=SC2034
prepare_build() {
  options=(-DMEGALITH_CUDA=OFF -DMEGALITH_MPI=ON)
  if has_conda_environment; then
    options+=("-DCMAKE_PREFIX_PATH=$CONDA_PREFIX" "-DCMAKE_CXX_COMPILER=$CONDA_PREFIX/bin/g++")
    # This compiler's linker does not look among the system's libraries for what the site's MPI needs.
    export LDFLAGS="${LDFLAGS:-} -Wl,--allow-shlib-undefined"
    if ! command -v mpicxx >/dev/null; then
      echo "There is no mpicxx on the PATH, so this build is for one process." >&2
      options+=(-DMEGALITH_MPI=OFF)
    fi
  else
    install_build_packages
    # A cluster's own MPI, as its modules put it on the PATH, comes before Debian's.
    if [[ " $* " != *" -DMEGALITH_MPI=OFF "* ]] && ! command -v mpicxx >/dev/null; then
      install_packages libopenmpi-dev openmpi-bin
    fi
  fi
}

# Makes .venv with everything that the tests and benchmarks import, and activates it.
use_python_environment() {
  install_packages python3 python3-dev python3-venv
  if ! cmp -s tests/requirements.txt .venv/requirements.txt; then
    step "Installing the Python packages of the tests"
    [[ -x .venv/bin/pip ]] || python3 -m venv .venv
    .venv/bin/pip install --quiet --requirement tests/requirements.txt
    cp tests/requirements.txt .venv/requirements.txt
  fi
  PATH=$PWD/.venv/bin:$PATH
}
