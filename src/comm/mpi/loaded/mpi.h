// Takes the place of <mpi.h> in the Python package, which must run without MPI, and with whichever
// library pip or the site provides. It has only what src/comm/mpi uses, and loads the library when
// it is initialized or asked for its version.
//
// There are two binary interfaces, and each has been stable for many releases: MPICH's, which Intel
// MPI, Cray's MPI and MVAPICH share, and Open MPI's. A handle is an int in the first and a pointer
// in the second. Here it has 64 bits, of which MPICH reads and writes the lower half.
#pragma once

#include <array>
#include <bit>
#include <cstdint>

namespace megalith {

static_assert(sizeof(void*) == 8 && std::endian::native == std::endian::little,
              "an int must be the first half of a handle, in memory and as an argument");

using MpiHandle = uintptr_t;

struct MpiStatus {
  alignas(8) std::array<int, 6> fields{};

  int source() const;
};

/// The constants that differ between the two interfaces.
struct MpiAbi {
  MpiHandle world, null_communicator, null_request;
  MpiHandle byte_type, char_type, double_type, int64_type;
  MpiHandle sum, errors_return;
  uintptr_t in_place, ignored_status;
  int any_source;
  int source_field;  ///< In a status.
};

struct LoadedMpi {
  MpiAbi abi;
  int (*abort)(MpiHandle, int);
  int (*comm_free)(MpiHandle*);
  int (*comm_idup)(MpiHandle, MpiHandle*, MpiHandle*);
  int (*comm_rank)(MpiHandle, int*);
  int (*comm_set_errhandler)(MpiHandle, MpiHandle);
  int (*comm_size)(MpiHandle, int*);
  int (*error_string)(int, char*, int*);
  int (*finalize)();
  int (*get_count)(const MpiStatus*, MpiHandle, int*);
  int (*iallreduce)(uintptr_t, void*, int, MpiHandle, MpiHandle, MpiHandle, MpiHandle*);
  int (*ibarrier)(MpiHandle, MpiHandle*);
  int (*iprobe)(int, int, MpiHandle, int*, MpiStatus*);
  int (*irecv)(void*, int, MpiHandle, int, int, MpiHandle, MpiHandle*);
  int (*isend)(const void*, int, MpiHandle, int, int, MpiHandle, MpiHandle*);
  int (*recv)(void*, int, MpiHandle, int, int, MpiHandle, MpiStatus*);
  int (*test)(MpiHandle*, int*, MpiStatus*);
};

/// It is empty until MPI_Init_thread.
LoadedMpi& loaded_mpi();

/// Leaves the text alone if there is no library.
int get_loaded_mpi_version(char* text, int* length);

/// Refuses if there is no library. If the process has initialized MPI already, as mpi4py does,
/// finalizing is also left to it.
int initialize_loaded_mpi(int* count, char*** words, int needed, int* granted);

}  // namespace megalith

using MPI_Comm = megalith::MpiHandle;
using MPI_Request = megalith::MpiHandle;
using MPI_Status = megalith::MpiStatus;

#define MPICH_NUMVERSION 30100300  // The library may be as old as MPICH's binary interface.
#define MPI_SUCCESS 0
#define MPI_THREAD_SERIALIZED 2
#define MPI_THREAD_MULTIPLE 3
#define MPI_MAX_ERROR_STRING 1024
#define MPI_MAX_LIBRARY_VERSION_STRING 8192
#define MPI_SOURCE source()

#define MPI_ANY_SOURCE loaded_mpi().abi.any_source
#define MPI_BYTE loaded_mpi().abi.byte_type
#define MPI_CHAR loaded_mpi().abi.char_type
#define MPI_COMM_NULL loaded_mpi().abi.null_communicator
#define MPI_COMM_WORLD loaded_mpi().abi.world
#define MPI_DOUBLE loaded_mpi().abi.double_type
#define MPI_ERRORS_RETURN loaded_mpi().abi.errors_return
#define MPI_INT64_T loaded_mpi().abi.int64_type
#define MPI_IN_PLACE loaded_mpi().abi.in_place
#define MPI_REQUEST_NULL loaded_mpi().abi.null_request
#define MPI_STATUS_IGNORE std::bit_cast<MpiStatus*>(loaded_mpi().abi.ignored_status)
#define MPI_SUM loaded_mpi().abi.sum

#define MPI_Abort loaded_mpi().abort
#define MPI_Comm_free loaded_mpi().comm_free
#define MPI_Comm_idup loaded_mpi().comm_idup
#define MPI_Comm_rank loaded_mpi().comm_rank
#define MPI_Comm_set_errhandler loaded_mpi().comm_set_errhandler
#define MPI_Comm_size loaded_mpi().comm_size
#define MPI_Error_string loaded_mpi().error_string
#define MPI_Finalize loaded_mpi().finalize
#define MPI_Get_count loaded_mpi().get_count
#define MPI_Get_library_version get_loaded_mpi_version
#define MPI_Iallreduce loaded_mpi().iallreduce
#define MPI_Ibarrier loaded_mpi().ibarrier
#define MPI_Init_thread initialize_loaded_mpi
#define MPI_Iprobe loaded_mpi().iprobe
#define MPI_Irecv loaded_mpi().irecv
#define MPI_Isend loaded_mpi().isend
#define MPI_Recv loaded_mpi().recv
#define MPI_Test loaded_mpi().test
