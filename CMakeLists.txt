cmake_minimum_required(VERSION 3.22)
project(megalith VERSION 0.1.0 LANGUAGES CXX)

option(MEGALITH_CUDA "Build the CUDA device" OFF)
set(MPI_CXX_SKIP_MPICXX ON)
find_package(MPI QUIET COMPONENTS CXX)
option(MEGALITH_MPI "Build for many ranks" ${MPI_CXX_FOUND})
option(MEGALITH_TESTS "Build the tests and the micro-benchmarks" OFF)
option(MEGALITH_WERROR "Treat compiler warnings as errors" OFF)

include(cmake/Compiler.cmake)
include(cmake/Layer.cmake)
include(cmake/Protozero.cmake)
if(MEGALITH_CUDA)
  include(cmake/Cuda.cmake)
endif()
find_package(PkgConfig REQUIRED)

# Each folder of src/ is one library, which may use only those that come before it.
foreach(layer base data text device kernels comm cluster params offload tape ops nn checkpoint
              hugging_face models zero pipeline engine optim monitor report infer train plan config
              cli library)
  add_subdirectory(src/${layer})
endforeach()
include(cmake/Install.cmake)

if(MEGALITH_TESTS)
  enable_testing()
  add_subdirectory(tests)
  add_subdirectory(bench)
endif()
