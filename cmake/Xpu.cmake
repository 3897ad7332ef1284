# Finds Intel's SYCL compiler, oneMKL, oneDNN and oneCCL, as the targets oneapi_<name>. Only the
# kernels need that compiler: the build's own takes SYCL's headers for the host's code.

set(MEGALITH_SYCL_TARGETS spir64 CACHE STRING
    "For -fsycl-targets: spir64 compiles at run time, and intel_gpu_pvc now, with ocloc")

find_program(SYCL_COMPILER icpx REQUIRED)
file(REAL_PATH ${SYCL_COMPILER} compiler)
cmake_path(SET compiler_root NORMALIZE ${compiler}/../..)

# oneapi_library(name root header libraries...) makes one such target. Intel's Python packages have
# only versioned files, so a library's name may be followed by its file's, as in dnnl:libdnnl.so.3.
function(oneapi_library name root header)
  set(where HINTS ${root} ${ONEAPI_LIBRARIES} NO_DEFAULT_PATH REQUIRED)
  find_path(${name}_INCLUDE_DIR ${header} ${where} PATH_SUFFIXES include)
  add_library(oneapi_${name} INTERFACE IMPORTED)
  target_include_directories(oneapi_${name} INTERFACE ${${name}_INCLUDE_DIR})
  foreach(library ${ARGN})
    string(REPLACE ":" ";" names ${library})
    list(GET names 0 short)
    find_library(${short}_LIBRARY NAMES ${names} ${where} PATH_SUFFIXES lib lib64)
    target_link_libraries(oneapi_${name} INTERFACE ${${short}_LIBRARY})
  endforeach()
endfunction()

oneapi_library(sycl ${compiler_root} sycl/sycl.hpp sycl)
oneapi_library(mkl "$ENV{MKLROOT}" oneapi/mkl/blas.hpp mkl_sycl_blas:libmkl_sycl_blas.so.5
               mkl_intel_ilp64:libmkl_intel_ilp64.so.2 mkl_sequential:libmkl_sequential.so.2
               mkl_core:libmkl_core.so.2)
oneapi_library(dnnl "$ENV{DNNLROOT}" oneapi/dnnl/dnnl_graph_sycl.hpp dnnl:libdnnl.so.3)
# From oneCCL 2022 on, libccl.so may be its C API.
oneapi_library(ccl "$ENV{CCL_ROOT}" oneapi/ccl.hpp libccl.so.1)

target_compile_definitions(oneapi_sycl INTERFACE SYCL_DISABLE_FSYCL_SYCLHPP_WARNING)
# Intel's libraries may need a later C++ library than this compiler's, which they bring along.
target_link_options(oneapi_sycl INTERFACE LINKER:--allow-shlib-undefined,--disable-new-dtags)
target_compile_definitions(oneapi_mkl INTERFACE MKL_ILP64)
# Its parts call each other without naming each other.
target_link_options(oneapi_mkl INTERFACE LINKER:--no-as-needed)
target_compile_definitions(oneapi_ccl INTERFACE CCL_ENABLE_SYCL CCL_ENABLE_ZE)

# A program can have only one oneDNN, so the CPU's kernels get this one too.
set(ONEDNN_INCLUDE_DIR ${dnnl_INCLUDE_DIR})
set(ONEDNN_LIBRARY ${dnnl_LIBRARY})
# CMake leaves the folders of a module's LIBRARY_PATH out of the RPATH, where conda's oneDNN, which
# has no SYCL, would then be found first.
cmake_path(GET dnnl_LIBRARY PARENT_PATH dnnl_folder)
target_link_options(oneapi_dnnl INTERFACE LINKER:-rpath,${dnnl_folder})
