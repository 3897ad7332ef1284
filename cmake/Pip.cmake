# For `pip install`, before a compiler is enabled: names all that is missing in one message, and
# chooses whether to build with CUDA.

set(missing "")
include(CheckLanguage)
check_language(CXX)
if(NOT CMAKE_CXX_COMPILER)
  unset(CMAKE_CXX_COMPILER CACHE)
  list(APPEND missing g++)
endif()
find_package(PkgConfig QUIET)
if(NOT PKG_CONFIG_FOUND)
  list(APPEND missing pkg-config)
endif()

# require_library(Debian's package, a header, pkg-config's name)
function(require_library package header module)
  find_path(found ${header} HINTS ${Python_INCLUDE_DIR} ENV CPATH ENV CPLUS_INCLUDE_PATH NO_CACHE)
  if(NOT found AND PKG_CONFIG_FOUND AND module)
    pkg_check_modules(probe_${package} QUIET ${module})
  endif()
  if(NOT found AND NOT probe_${package}_FOUND)
    set(missing ${missing} ${package} PARENT_SCOPE)
  endif()
endfunction()

require_library(python3-dev Python.h "")
require_library(libdnnl-dev dnnl.hpp "")
require_library(libfmt-dev fmt/format.h fmt)
require_library(libhwloc-dev hwloc.h hwloc)
require_library(libhwy-dev hwy/highway.h libhwy)
require_library(libonig-dev oniguruma.h oniguruma)
require_library(libsentencepiece-dev sentencepiece_processor.h sentencepiece)
require_library(libsimdjson-dev simdjson.h simdjson)
require_library(liburing-dev liburing.h liburing)
require_library(libutf8proc-dev utf8proc.h libutf8proc)
require_library(libxxhash-dev xxhash.h libxxhash)
require_library(libzstd-dev zstd.h libzstd)
require_library(nlohmann-json3-dev nlohmann/json.hpp nlohmann_json)
require_library(zlib1g-dev zlib.h zlib)
if(missing)
  require_library(libprotozero-dev protozero/version.hpp "") # Alone, it would be downloaded.
  list(JOIN missing " " missing)
  message(FATAL_ERROR
          "Megalith is compiled from source, and some of what that needs is missing. On Debian or "
          "Ubuntu, run this and then try again:\n  sudo apt-get install ${missing}\n"
          "Without root, use environment.yml, or a wheel from scripts/wheel.sh, which needs no "
          "compiler. See docs/guides/install.md.")
endif()

find_program(CMAKE_CUDA_COMPILER NAMES $ENV{CUDACXX} nvcc PATHS $ENV{CUDA_HOME}/bin /usr/local/cuda/bin)
if(CMAKE_CUDA_COMPILER AND (EXISTS /dev/nvidiactl OR EXISTS /dev/dxg))
  option(MEGALITH_CUDA "Build the CUDA device" ON)
endif()
if(MEGALITH_CUDA)
  if(NOT CMAKE_CUDA_COMPILER)
    message(FATAL_ERROR "MEGALITH_CUDA needs the CUDA toolkit: put its nvcc on the PATH.")
  endif()
  # pip's isolation would hide pip itself. Without these headers, Cuda.cmake warns and goes on.
  execute_process(COMMAND env -u PYTHONPATH -u PYTHONNOUSERSITE PYTHON=${Python_EXECUTABLE}
                          ${PROJECT_SOURCE_DIR}/scripts/fetch_cuda_headers.sh ${PROJECT_BINARY_DIR})
endif()
