// Finds the MPI library that belongs to this process's launcher, or else the user's first choice.
#pragma once

namespace megalith {

/// The result of dlopen, or null if there is none. It takes, in this order, MEGALITH_MPI_LIBRARY, a
/// library that the process has loaded, pip's, one on LD_LIBRARY_PATH, one beside an mpiexec on the
/// PATH, and the system's. Libraries of the launcher's own kind come before all others.
void* open_mpi_library();

}  // namespace megalith
