#!/usr/bin/env bash
# Usage: scripts/build_xpu.sh [CMAKE_OPTION...]
# Builds build-xpu/megalith for Intel GPUs, and writes build-xpu/env.sh, which sets a shell up to run
# it. It uses the oneAPI whose icpx is on the PATH. Without one, it installs Intel's compiler,
# libraries and MPI in build-xpu/oneapi (4 GB, under Intel's licences).
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"

own=$PWD/build-xpu/oneapi
# All must be of one release, since they share the SYCL runtime.
compiler=(dpcpp_impl_linux-64=2025.3.2 intel-opencl-rt=2025.3.2)
libraries=({onemkl-sycl-blas,onemkl-sycl-include,mkl,mkl-include}"==2025.3.1"
  onednn{,-devel}"==2025.3.0" {oneccl,oneccl-devel,impi-rt,impi-devel}"==2021.17.2")
# The wheels have copies in place of links, and much that is not needed.
unneeded=('*.a' '*/libccl.so' '*/libccl.so.1.0' '*/libdnnl.so' '*/libdnnl.so.3.9' '*/IMB-*'
  '*/libmkl_'{gf_,gnu_,intel_lp64,intel_thread,tbb_,rt,scalapack,blacs,cdft}'*' '*/libmpi'{_abi,fort}'*')

install_oneapi() {
  local versions="${compiler[*]} ${libraries[*]}" wheel
  [[ -f $own/versions && $(<"$own/versions") == "$versions" ]] && return
  command -v micromamba >/dev/null ||
    die "put oneAPI's icpx on the PATH, or micromamba, which installs it from conda-forge"
  install_pip
  command -v unzip >/dev/null || install_packages unzip
  step "Installing oneAPI in build-xpu/oneapi"
  rm -rf "$own"
  mkdir -p "$own/libraries" "$own/wheels"
  micromamba create --quiet --yes --prefix "$own/compiler" --override-channels \
    --channel conda-forge "${compiler[@]}" &
  # `python3 -m` imports from the current folder, so it gets an empty one.
  (cd "$own/wheels" && python3 -m pip download --quiet --disable-pip-version-check --no-deps \
    --only-binary :all: "${libraries[@]}")
  for wheel in "$own"/wheels/*.whl; do
    unzip -qq "$wheel" '*.data/*' -x "${unneeded[@]}" -d "$own/wheels" 2>/dev/null
  done
  cp --archive --link --force "$own"/wheels/*.data/data/. "$own/libraries"
  rm -rf "$own/wheels"
  wait $!
  # These would hide the ones that the program is built with.
  rm "$own"/compiler/lib/lib{gomp,hwloc,z,zstd}.so*
  echo "$versions" >"$own/versions"
}

own_environment() {
  printf 'export I_MPI_ROOT=%q\n' "$own/libraries"
  printf 'export OCL_ICD_FILENAMES=%q\n' "$own/compiler/lib/intel-ocl-cpu/libintelocl.so"
  printf 'export SYCL_CACHE_PERSISTENT=1 SYCL_CACHE_DIR=%q\n' "$PWD/build-xpu/kernel-cache"
  cat <<'END'
export PATH=$I_MPI_ROOT/bin:$PATH CCL_ROOT=$I_MPI_ROOT FI_PROVIDER_PATH=$I_MPI_ROOT/lib
# Without a GPU, the ranks stay on this host and share its cores.
if [ ! -d /dev/dri ]; then
  export I_MPI_FABRICS=shm I_MPI_HYDRA_IFACE=lo I_MPI_PIN=off I_MPI_THREAD_YIELD=2
  export CCL_KVS_IFACE=lo CCL_YIELD=sleep
fi
END
}

# The site's modules have set everything up, and must be loaded to run the program too.
site_environment() {
  local mpiexec
  if mpiexec=$(command -v mpiexec); then
    printf "command -v mpiexec >/dev/null || export PATH=%q:\$PATH\n" "$(dirname "$mpiexec")"
  fi
}

mkdir -p build-xpu
if icpx=$(command -v icpx); then
  site_environment >build-xpu/env.sh
  xpu=()
else
  install_oneapi
  icpx=$own/compiler/bin/icpx
  own_environment >build-xpu/env.sh
  # shellcheck source=/dev/null
  source build-xpu/env.sh
  # MPI's compiler wrapper would ask for a RUNPATH, which Intel's libraries cannot use.
  xpu=("-DONEAPI_LIBRARIES=$own/libraries"
    -DMPI_CXX_LIB_NAMES=mpi "-DMPI_CXX_COMPILER_INCLUDE_DIRS=$own/libraries/include"
    "-DMPI_mpi_LIBRARY=$own/libraries/lib/libmpi.so")
fi
# Without Intel's offline compiler, each process compiles the kernels as it first launches them.
if command -v ocloc >/dev/null; then xpu+=("-DMEGALITH_SYCL_TARGETS=intel_gpu_pvc,spir64"); fi
prepare_build "$@"

step "Building build-xpu/megalith"
cmake -B build-xpu -G Ninja --log-level=WARNING "${options[@]}" -DMEGALITH_XPU=ON \
  "-DSYCL_COMPILER=$icpx" "${xpu[@]}" "$@"
cmake --build build-xpu --target megalith megalith_library --parallel "$(nproc)"
