# The real program on the GPU of counts.h, for cli/gpu/test_null_gpu.py. The stand-ins have the
# names of NVIDIA's libraries, and the test puts this folder on LD_LIBRARY_PATH.
find_package(nlohmann_json REQUIRED)

function(null_library name library version)
  add_library(null_${name} SHARED ${name}.cpp)
  target_include_directories(null_${name} SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS}
                             ${CUDNN_INCLUDE_DIR} ${NCCL_INCLUDE_DIR})
  target_link_libraries(null_${name} PRIVATE ${ARGN})
  set_target_properties(null_${name} PROPERTIES OUTPUT_NAME ${library} SOVERSION ${version}
                                                CXX_VISIBILITY_PRESET default)
endfunction()

null_library(runtime cudart ${CUDAToolkit_VERSION_MAJOR} nlohmann_json::nlohmann_json)
null_library(cublas cublasLt ${CUDAToolkit_VERSION_MAJOR} null_runtime)
null_library(cudnn cudnn 9 null_runtime nlohmann_json::nlohmann_json ${CMAKE_DL_LIBS})
null_library(nccl nccl 2 null_runtime)
cmake_path(GET CUDNN_LIBRARY PARENT_PATH cudnn_folder)
target_compile_definitions(null_cudnn PRIVATE CUDNN_FOLDER="${cudnn_folder}")

null_library(driver cuda 1)
execute_process(COMMAND ${CMAKE_NM} --dynamic --defined-only ${CUDA_cuda_driver_LIBRARY}
                OUTPUT_VARIABLE symbols)
string(REGEX MATCHALL " cu[A-Za-z0-9_]+" stubs "${symbols}")
list(TRANSFORM stubs REPLACE "(.+)" "extern \"C\" [[gnu::weak]] int\\1() { return 34@end@ }")
list(JOIN stubs "\n" stubs)
set(end ";")
file(CONFIGURE OUTPUT driver_stubs.cpp CONTENT "${stubs}\n" @ONLY)
target_sources(null_driver PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/driver_stubs.cpp)
set_target_properties(null_driver PROPERTIES UNITY_BUILD OFF)

# The stand-in comes ahead of the real runtime, so the linker takes nothing from that.
add_executable(megalith_null)
target_link_libraries(megalith_null PRIVATE null_runtime megalith_cli megalith_mpi)
target_link_options(megalith_null PRIVATE LINKER:--no-as-needed)
add_dependencies(megalith_null null_cublas null_cudnn null_nccl null_driver)
