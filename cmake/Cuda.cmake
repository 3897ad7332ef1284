# Finds the CUDA toolkit and cuDNN. MEGALITH_CUDNN says whether attention can use the latter.

if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
  # Machine code for Ampere and Hopper, and PTX that the driver compiles for later GPUs.
  set(CMAKE_CUDA_ARCHITECTURES 80-real 90 CACHE STRING "The GPUs to compile for")
endif()
enable_language(CUDA)
find_package(CUDAToolkit 12 REQUIRED)

# CMake learned nvcc's flag for C++20 only in 3.25.2.
if(NOT DEFINED CMAKE_CUDA20_STANDARD_COMPILE_OPTION)
  set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)
  set(CMAKE_CUDA20_EXTENSION_COMPILE_OPTION -std=c++20)
endif()
set(CMAKE_CUDA_STANDARD 20)
set(CMAKE_CUDA_FLAGS_RELEASE "-O2 -DNDEBUG")
set(nvcc_options --extended-lambda)
if(MEGALITH_WERROR)
  list(APPEND nvcc_options --Werror=all-warnings)
endif()
add_compile_options("$<$<COMPILE_LANGUAGE:CUDA>:${nvcc_options}>")

set(cudnn_hints ${CUDNN_ROOT} $ENV{CUDNN_ROOT} ${CUDAToolkit_BIN_DIR}/..)
find_path(CUDNN_INCLUDE_DIR cudnn_graph.h HINTS ${cudnn_hints} PATH_SUFFIXES include
          DOC "The folder of the headers of cuDNN 9 or later")
find_library(CUDNN_LIBRARY NAMES cudnn libcudnn.so.9 HINTS ${cudnn_hints} PATH_SUFFIXES lib64 lib)
find_path(CUDNN_FRONTEND_INCLUDE_DIR cudnn_frontend.h
          HINTS ${PROJECT_BINARY_DIR}/cudnn-frontend ${cudnn_hints} PATH_SUFFIXES include
          DOC "The folder of the headers of cuDNN's front end")

set(MEGALITH_CUDNN OFF)
if(NOT CUDNN_INCLUDE_DIR OR NOT CUDNN_LIBRARY)
  message(WARNING "Building without cuDNN, so attention on a GPU will be slower: version 9 or "
                  "later was not found. Install it, or name its folder with -DCUDNN_ROOT=.")
elseif(NOT CUDNN_FRONTEND_INCLUDE_DIR)
  message(WARNING "Building without cuDNN, so attention on a GPU will be slower: its front end was "
                  "not found. Run scripts/fetch_cuda_headers.sh ${PROJECT_BINARY_DIR}")
else()
  set(MEGALITH_CUDNN ON)
  message(STATUS "Found cuDNN: ${CUDNN_LIBRARY}, with the front end ${CUDNN_FRONTEND_INCLUDE_DIR}")
endif()
