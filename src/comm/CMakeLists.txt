megalith_layer(comm megalith_kernels)
set_source_files_properties(host_memory.cpp PROPERTIES COMPILE_OPTIONS -fopenmp-simd)

# megalith_mpi_part(name library) compiles all that depends on which MPI a program links.
function(megalith_mpi_part name library)
  set(sources mpi_link.cpp mpi_world.cpp progress.cpp)
  list(TRANSFORM sources PREPEND ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/mpi/)
  add_library(${name} OBJECT ${sources})
  target_link_libraries(${name} PUBLIC megalith_comm PRIVATE ${library})
  target_compile_definitions(${name} PRIVATE OMPI_SKIP_MPICXX MPICH_SKIP_MPICXX)
endfunction()

if(MEGALITH_MPI)
  find_package(MPI 3.0 REQUIRED COMPONENTS CXX)
  megalith_mpi_part(megalith_mpi MPI::MPI_CXX)
else()
  add_library(megalith_mpi OBJECT mpi/without_mpi.cpp)
  target_link_libraries(megalith_mpi PUBLIC megalith_comm)
endif()
