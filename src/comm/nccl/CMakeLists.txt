# NCCL is loaded when several ranks have opened their GPUs.
set(hints ${NCCL_ROOT} $ENV{NCCL_ROOT} $ENV{NCCL_HOME} ${CUDAToolkit_BIN_DIR}/..)
find_path(NCCL_INCLUDE_DIR nccl.h HINTS ${hints} PATH_SUFFIXES include
          DOC "The folder of the header of NCCL 2.18 or later")
find_library(NCCL_LIBRARY NAMES nccl libnccl.so.2 HINTS ${hints} PATH_SUFFIXES lib64 lib)

target_link_libraries(megalith_comm PRIVATE CUDA::cudart_static)
if(NCCL_INCLUDE_DIR AND NCCL_LIBRARY)
  cmake_path(GET NCCL_LIBRARY PARENT_PATH folder)
  target_sources(megalith_comm PRIVATE channel.cpp communicator.cpp nccl_link.cpp)
  target_include_directories(megalith_comm SYSTEM PRIVATE ${NCCL_INCLUDE_DIR})
  target_compile_definitions(megalith_comm PRIVATE MEGALITH_NCCL_FOLDER="${folder}")
else()
  message(WARNING "Building without NCCL, so GPUs will communicate through host memory: it was not found. "
                  "Install it, or name its folder with -DNCCL_ROOT=.")
  target_sources(megalith_comm PRIVATE without_nccl.cpp)
endif()
