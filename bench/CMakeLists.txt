add_executable(gemm_bench gemm.cpp)
target_link_libraries(gemm_bench PRIVATE megalith_kernels ${ONEDNN_LIBRARY})
target_include_directories(gemm_bench SYSTEM PRIVATE ${ONEDNN_INCLUDE_DIR})

add_executable(adam_bench adam.cpp)
target_link_libraries(adam_bench PRIVATE megalith_kernels)

add_executable(large_job_bench large_job.cpp)
target_link_libraries(large_job_bench PRIVATE megalith_config megalith_without_mpi)
