pkg_check_modules(HIGHWAY REQUIRED IMPORTED_TARGET libhwy>=1.0)
# oneDNN's own CMake package would also ask for OpenCL's headers.
find_path(ONEDNN_INCLUDE_DIR dnnl.hpp REQUIRED)
find_library(ONEDNN_LIBRARY dnnl REQUIRED)

megalith_layer(kernels megalith_device)
file(GLOB cpu_sources CONFIGURE_DEPENDS cpu/*.cpp)
target_link_libraries(megalith_kernels PUBLIC PkgConfig::HIGHWAY PRIVATE ${ONEDNN_LIBRARY})
# Only the fused multiply-adds that the kernels spell out, so that every inlined copy rounds alike.
set_source_files_properties(${cpu_sources} PROPERTIES COMPILE_OPTIONS -ffp-contract=off)
# Only these two depend on which oneDNN the build has.
if(NOT ONEDNN_INCLUDE_DIR IN_LIST CMAKE_CXX_IMPLICIT_INCLUDE_DIRECTORIES)
  set_property(SOURCE cpu/libraries.cpp cpu/onednn.cpp APPEND PROPERTY COMPILE_OPTIONS
               -isystem${ONEDNN_INCLUDE_DIR})
endif()
# Its elementwise loops are plain C++, which GCC vectorises only at this level.
set_property(SOURCE cpu/delta_rule.cpp APPEND PROPERTY COMPILE_OPTIONS $<$<CONFIG:Release>:-O3>)
if(MEGALITH_CUDA)
  add_subdirectory(cuda)
elseif(MEGALITH_XPU)
  add_subdirectory(xpu)
endif()
