megalith_layer(comm megalith_kernels)
if(MEGALITH_CUDA)
  add_subdirectory(nccl)
elseif(MEGALITH_XPU)
  add_subdirectory(ccl)
else()
  target_sources(megalith_comm PRIVATE nccl/without_nccl.cpp)
endif()

# megalith_mpi_part(name library) compiles the code that depends on which MPI a program links.
function(megalith_mpi_part name library)
  set(sources direct_transfer.cpp mpi_link.cpp mpi_world.cpp progress.cpp tree_transfer.cpp)
  list(TRANSFORM sources PREPEND ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/mpi/)
  add_library(${name} OBJECT ${sources})
  target_link_libraries(${name} PUBLIC megalith_comm PRIVATE ${library})
  target_compile_definitions(${name} PRIVATE OMPI_SKIP_MPICXX MPICH_SKIP_MPICXX)
endfunction()

# The unit tests always link this one, since their ranks are threads.
add_library(megalith_without_mpi OBJECT mpi/without_mpi.cpp)
target_link_libraries(megalith_without_mpi PUBLIC megalith_comm)

if(MEGALITH_MPI)
  find_package(MPI 3.0 REQUIRED COMPONENTS CXX)
  megalith_mpi_part(megalith_mpi MPI::MPI_CXX)
else()
  add_library(megalith_mpi ALIAS megalith_without_mpi)
endif()
