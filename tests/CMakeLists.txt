find_package(GTest REQUIRED)

add_library(test_support INTERFACE)
target_include_directories(test_support INTERFACE ${CMAKE_CURRENT_SOURCE_DIR})
target_compile_definitions(test_support INTERFACE TEST_DATA="${CMAKE_CURRENT_SOURCE_DIR}/data")
target_link_libraries(test_support INTERFACE GTest::gtest_main)
# The tests' own code needs no speed, and compiles in half the time without.
target_compile_options(test_support INTERFACE -O0)

# unit/<layer>/ becomes the program <layer>_test.
file(GLOB layers RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/unit CONFIGURE_DEPENDS unit/*)
foreach(layer ${layers})
  file(GLOB sources CONFIGURE_DEPENDS unit/${layer}/*.cpp)
  add_executable(${layer}_test ${sources})
  target_link_libraries(${layer}_test PRIVATE megalith_${layer} test_support)
  if(NOT layer MATCHES "^(base|data|text|device|kernels|monitor)$")
    target_link_libraries(${layer}_test PRIVATE megalith_without_mpi)
  endif()
  add_test(NAME ${layer} COMMAND ${layer}_test)
endforeach()

# The kernels' references and comparisons do need speed.
set_source_files_properties(unit/kernels/harness.cpp unit/kernels/matrix.cpp
                            PROPERTIES COMPILE_OPTIONS -O3)
# The emulation of a GPU takes the kernels' tests without this file.
set_source_files_properties(unit/kernels/platforms.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
# They run more threads than a small machine has cores, where spinning wastes whole time slices.
set_tests_properties(kernels PROPERTIES ENVIRONMENT OMP_WAIT_POLICY=passive)

add_subdirectory(fuzz)

add_executable(export_tokenizer support/export_tokenizer.cpp)
target_link_libraries(export_tokenizer PRIVATE megalith_config megalith_without_mpi)

# tests/cli/docs/test_install.py builds it against an installed package. This is for the linters.
add_library(library_example OBJECT ${PROJECT_SOURCE_DIR}/examples/library/early_stopping.cpp)
target_link_libraries(library_example PRIVATE megalith_library)

add_library(rank_probe_main OBJECT support/rank_probe.cpp)
target_link_libraries(rank_probe_main PUBLIC megalith_cluster)
add_executable(rank_probe)
target_link_libraries(rank_probe PRIVATE rank_probe_main megalith_mpi)

# The programs again, as <program>-mpich or <program>-openmpi, with the MPI that the build lacks.
if(MEGALITH_MPI)
  if(MPI_CXX_LIB_NAMES MATCHES mpich)
    set(other openmpi)
    pkg_check_modules(OTHER_MPI IMPORTED_TARGET ompi-c)
  else()
    set(other mpich)
    pkg_check_modules(OTHER_MPI IMPORTED_TARGET mpich)
  endif()
endif()
if(MEGALITH_MPI AND OTHER_MPI_FOUND)
  megalith_mpi_part(other_mpi PkgConfig::OTHER_MPI)
  add_executable(megalith-${other})
  target_link_libraries(megalith-${other} PRIVATE megalith_cli other_mpi)
  set_target_properties(megalith-${other} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
  add_executable(rank_probe-${other})
  target_link_libraries(rank_probe-${other} PRIVATE rank_probe_main other_mpi)
endif()

if(MEGALITH_CUDA)
  add_subdirectory(cuda_emulation)
endif()
# Its stand-ins have the signatures of CUDA 13.
if(MEGALITH_CUDNN AND NCCL_INCLUDE_DIR AND CUDA_cuda_driver_LIBRARY
   AND CMAKE_CUDA_COMPILER_VERSION VERSION_GREATER_EQUAL 13)
  add_subdirectory(null_gpu)
endif()
