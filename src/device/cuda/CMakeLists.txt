# The runtime is linked in. cuBLASLt and cuDNN are loaded when a GPU is opened.
target_sources(megalith_device PRIVATE cublas.cpp cublas_gemm.cpp cuda_device.cpp cuda_queue.cpp
                                       memory.cpp open.cpp runtime.cpp)
target_link_libraries(megalith_device PRIVATE CUDA::cudart_static ${CMAKE_DL_LIBS})

set(folders ${CUDAToolkit_LIBRARY_DIR})
if(MEGALITH_CUDNN)
  target_sources(megalith_device PRIVATE cudnn.cpp)
  target_include_directories(megalith_device SYSTEM PRIVATE ${CUDNN_INCLUDE_DIR}
                                                            ${CUDNN_FRONTEND_INCLUDE_DIR})
  # The front end only describes graphs, and takes minutes to optimise.
  set_source_files_properties(cudnn.cpp TARGET_DIRECTORY megalith_device
                              PROPERTIES COMPILE_OPTIONS -O0)
  cmake_path(GET CUDNN_LIBRARY PARENT_PATH cudnn_folder)
  list(APPEND folders ${cudnn_folder})
else()
  target_sources(megalith_device PRIVATE without_cudnn.cpp)
  # The emulation of a GPU links its own in place of this object.
  set_source_files_properties(without_cudnn.cpp TARGET_DIRECTORY megalith_device
                              PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
endif()
list(REMOVE_DUPLICATES folders)
list(TRANSFORM folders REPLACE "(.+)" "\"\\1/\"")
list(JOIN folders "," folders)
target_compile_definitions(megalith_device PRIVATE MEGALITH_LIBRARY_FOLDERS=${folders})
