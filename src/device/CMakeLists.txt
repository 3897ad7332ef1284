find_package(OpenMP REQUIRED COMPONENTS CXX)

megalith_layer(device megalith_base)
target_link_libraries(megalith_device PRIVATE OpenMP::OpenMP_CXX)
target_compile_definitions(megalith_device PUBLIC
                           MEGALITH_GPU=$<OR:$<BOOL:${MEGALITH_CUDA}>,$<BOOL:${MEGALITH_XPU}>>)
if(MEGALITH_CUDA)
  add_subdirectory(cuda)
elseif(MEGALITH_XPU)
  add_subdirectory(xpu)
else()
  target_sources(megalith_device PRIVATE gpu/without_gpu.cpp)
endif()
