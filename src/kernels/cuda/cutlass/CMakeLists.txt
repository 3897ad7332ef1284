# CUTLASS compiles slowly, so each of its files is compiled for one architecture only.
find_path(CUTLASS_INCLUDE_DIR cutlass/cutlass.h HINTS ${PROJECT_BINARY_DIR}/cutlass
          PATH_SUFFIXES include NO_DEFAULT_PATH DOC "The folder of the headers of CUTLASS 4.2")

set(hopper OFF)
set(ampere OFF)
if(CUTLASS_INCLUDE_DIR)
  # Kernels that rewrite TMA descriptors came with CUDA 12.3.
  foreach(architecture ${CMAKE_CUDA_ARCHITECTURES})
    if(architecture MATCHES "^(90|all|native)" AND CUDAToolkit_VERSION VERSION_GREATER_EQUAL 12.3)
      set(hopper ON)
    endif()
    if(NOT hopper OR NOT architecture MATCHES "^90a?-real$")
      set(ampere ON)
    endif()
  endforeach()
else()
  message(WARNING "Building without CUTLASS, so 16-bit experts on a GPU will be many times slower: "
                  "its headers were not found. Run scripts/fetch_cuda_headers.sh "
                  "${PROJECT_BINARY_DIR}")
endif()

# The emulation of a GPU links its own in place of this object.
add_library(megalith_cutlass OBJECT grouped.cpp)
set_target_properties(megalith_cutlass PROPERTIES UNITY_BUILD OFF)
target_link_libraries(megalith_cutlass PRIVATE megalith_device CUDA::toolkit)
target_compile_definitions(megalith_cutlass PRIVATE MEGALITH_CUTLASS_HOPPER=$<BOOL:${hopper}>
                                                    MEGALITH_CUTLASS_AMPERE=$<BOOL:${ampere}>)
target_link_libraries(megalith_kernels PRIVATE megalith_cutlass)

# With CMake 3.25's "-isystem=", ccache cannot share these objects between build folders.
set(CMAKE_INCLUDE_SYSTEM_FLAG_CUDA "-isystem ")

function(megalith_cutlass_kernels name)
  set(target megalith_cutlass_${name})
  add_library(${target} OBJECT ${name}.cu)
  target_include_directories(${target} PRIVATE ${PROJECT_SOURCE_DIR}/src)
  target_include_directories(${target} SYSTEM PRIVATE ${CUTLASS_INCLUDE_DIR})
  # With its assertions, ptxas would run CUTLASS's wgmma instructions one at a time.
  target_compile_definitions(${target} PRIVATE NDEBUG)
  target_compile_options(${target} PRIVATE --expt-relaxed-constexpr ${ARGN})
  set_target_properties(${target} PROPERTIES CUDA_ARCHITECTURES OFF EXPORT_COMPILE_COMMANDS OFF)
  target_link_libraries(megalith_kernels PRIVATE ${target})
endfunction()

if(hopper)
  megalith_cutlass_kernels(hopper -gencode=arch=compute_90a,code=sm_90a)
endif()
if(ampere)
  # The PTX is for the GPUs after Hopper.
  megalith_cutlass_kernels(ampere -gencode=arch=compute_80,code=sm_80
                                  -gencode=arch=compute_80,code=compute_80)
endif()
