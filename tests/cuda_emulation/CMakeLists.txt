# Runs the kernels' tests, and the whole program, on the GPU of machine.h.

# The engine's own loader finds this by its name, since the test program has already loaded it.
add_library(emulated_cublas SHARED cublas.cpp)
target_link_libraries(emulated_cublas PRIVATE CUDA::toolkit)
target_include_directories(emulated_cublas PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_options(emulated_cublas INTERFACE LINKER:--no-as-needed)
target_compile_options(emulated_cublas PRIVATE -O3)
set_target_properties(emulated_cublas PROPERTIES OUTPUT_NAME cublasLt CXX_VISIBILITY_PRESET default
                                                 SOVERSION ${CUDAToolkit_VERSION_MAJOR})

# These objects come ahead of the engine's libraries, so the linker takes neither the real runtime,
# nor cuDNN, nor nvcc's objects from those. An access that a GPU would find misaligned traps.
file(GLOB kernels CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/kernels/cuda/*.cu
                                    ${PROJECT_SOURCE_DIR}/src/kernels/gpu/*.cu)
add_library(emulated_gpu OBJECT ${kernels} cudnn.cpp cutlass.cpp runtime.cpp fibers.cpp)
target_include_directories(emulated_gpu BEFORE PRIVATE stand_ins .)
target_link_libraries(emulated_gpu PUBLIC megalith_kernels emulated_cublas CUDA::toolkit)
set(options -include ${CMAKE_CURRENT_SOURCE_DIR}/language.h -Wno-unknown-pragmas
            -fno-strict-aliasing -fsanitize=alignment -fsanitize-undefined-trap-on-error)
set_source_files_properties(${kernels} PROPERTIES LANGUAGE CXX COMPILE_OPTIONS "${options}")

add_executable(cuda_emulation_test cudnn_calls_test.cpp device_test.cpp platforms.cpp)
target_link_libraries(cuda_emulation_test PRIVATE emulated_gpu test_support
  "$<FILTER:$<TARGET_OBJECTS:kernels_test>,EXCLUDE,platforms.cpp>")
add_dependencies(cuda_emulation_test kernels_test)
# Attention takes most of the time. Its longest case walks the same tiles in both 16-bit types and
# never reaches cuDNN, which no other kernel uses; a thousand segments are too slow in any type.
# Run the program alone to leave nothing out.
add_test(NAME cuda_emulation
         COMMAND cuda_emulation_test --gtest_filter=-*/WithCudnn*:*TakesAnyLength/*fp16:*AThousand*)
add_test(NAME cuda_emulation_cudnn
         COMMAND cuda_emulation_test --gtest_filter=Attention*/WithCudnn_bf16-*AnyLength*:*AThousand*)

# For cli/gpu/test_cuda.py.
add_executable(megalith_emulated)
target_link_libraries(megalith_emulated PRIVATE emulated_gpu megalith_cli megalith_mpi)
