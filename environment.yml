# The compiler and the libraries, for a machine on which you are not root (docs/guides/install.md):
#
#   micromamba create --file environment.yml && micromamba activate megalith && scripts/build.sh
#
# MPI, CUDA and NCCL are left out on purpose. Only the site's own know its network and its driver.
# conda-forge lacks protozero, so CMake downloads its headers (cmake/Protozero.cmake).
name: megalith
channels:
  - conda-forge
  - nodefaults
dependencies:
  - gxx=13
  - cmake>=3.22
  - ninja
  - pip
  - pkg-config
  - fmt
  - libhwloc
  - libhwy
  - libsentencepiece
  - liburing
  - libutf8proc
  - libxml2-devel # hwloc.pc requires it.
  - nlohmann_json
  - onednn=*=omp*
  - oniguruma>=6.9.10
  - simdjson
  - xxhash
  - zlib
  - zstd
