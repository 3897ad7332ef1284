#!/usr/bin/env bash
# Usage: scripts/check_wheel.sh WHEEL [ROOT]
# Checks a wheel for Python 3.11 in a Debian 12 that has only Python. ROOT is made with debootstrap
# if it does not exist, and is not changed otherwise. The default is build/bare-debian.
wheel=$(realpath -- "${1:?Usage: $0 WHEEL [ROOT]}")
root=$(realpath --canonicalize-missing -- "${2:-$(dirname "$0")/../build/bare-debian}")
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"

if [[ ! -e $root ]]; then
  install_packages debootstrap
  step "Installing Debian 12 in $root"
  as_root debootstrap --variant=minbase --include=python3,python3-venv bookworm "$root" >/dev/null
fi
[[ -x $root/usr/bin/python3 ]] || die "$root has no Python; remove it, or name another folder"

install_packages git
install_pip

step "Downloading what pip will ask for"
work=$(mktemp -d)
trap 'as_root rm -rf "$work"' EXIT
mkdir "$work/source"
git ls-files -z --cached --others --exclude-standard -- . ':!tests' |
  xargs -0 cp --parents --target-directory "$work/source"
cp tests/cli/python/in_bare_root.sh "$work"
packages=("${wheel}[mpich]" cmake nanobind ninja scikit-build-core)
[[ $(python3 -m zipfile --list "$wheel") != *cuda-runtime* ]] || packages+=(nvidia-nccl-cu13)
python3 -m pip download --quiet --only-binary :all: --python-version 3.11 --dest "$work/wheels" "${packages[@]}"

# The mounts exist only in this namespace.
# shellcheck disable=SC2016
as_root unshare --mount --pid --fork bash -euc '
  mount --bind -o ro "$0" "$0"
  mount --bind "$1" "$0/mnt"
  mount -t proc proc "$0/proc"
  mount -t tmpfs tmpfs "$0/tmp"
  mount --rbind /dev "$0/dev"
  mount --rbind /sys "$0/sys"
  chroot "$0" env -i PATH=/usr/bin:/bin HOME=/mnt LANG=C.UTF-8 bash /mnt/in_bare_root.sh' "$root" "$work"
step "The wheel works"
