find_package(OpenMP REQUIRED COMPONENTS CXX)

megalith_layer(device megalith_base)
target_link_libraries(megalith_device PRIVATE OpenMP::OpenMP_CXX)
target_compile_definitions(megalith_device PUBLIC MEGALITH_CUDA=$<BOOL:${MEGALITH_CUDA}>)
if(MEGALITH_CUDA)
  add_subdirectory(cuda)
endif()
