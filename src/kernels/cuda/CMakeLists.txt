file(GLOB sources CONFIGURE_DEPENDS *.cu ../gpu/*.cu)
add_library(megalith_cuda_kernels OBJECT ${sources})
target_link_libraries(megalith_cuda_kernels PRIVATE megalith_device CUDA::toolkit)
target_link_libraries(megalith_kernels PRIVATE megalith_cuda_kernels)
# clang-tidy cannot read nvcc's commands. It takes those of tests/cuda_emulation instead.
set_target_properties(megalith_cuda_kernels PROPERTIES EXPORT_COMPILE_COMMANDS OFF)

add_subdirectory(cutlass)
