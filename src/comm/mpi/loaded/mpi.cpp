#include "comm/mpi/loaded/mpi.h"

#include <dlfcn.h>

#include "base/error.h"
#include "base/installation.h"
#include "comm/mpi/loaded/find_library.h"

namespace megalith {
namespace {

void* mpi_library_if_any() {
  static void* const library = open_mpi_library();
  return library;
}

/// Converts to a pointer to any function, or to a handle.
class MpiSymbol {
 public:
  explicit MpiSymbol(const char* name) {
    if (mpi_library_if_any() == nullptr)
      refuse("a launcher started this process as a rank, but {}", why_there_is_no_mpi());
    address_ = dlsym(mpi_library_if_any(), name);
    if (address_ == nullptr) refuse("{}; the library must implement MPI 3.0", dlerror());
  }

  template <class Target>
  Target as() const {
    return reinterpret_cast<Target>(address_);
  }

  template <class... Parameters>
  using Function = int (*)(Parameters...);

  template <class... Parameters>
  operator Function<Parameters...>() const {
    return as<Function<Parameters...>>();
  }

 private:
  void* address_ = nullptr;
};

template <class... Parameters>
int call_mpi(const char* name, Parameters... arguments) {
  return MpiSymbol(name).as<int (*)(Parameters...)>()(arguments...);
}

constexpr MpiAbi kMpichAbi{.world = 0x44000000,
                           .null_communicator = 0x04000000,
                           .null_request = 0x2c000000,
                           .byte_type = 0x4c00010d,
                           .char_type = 0x4c000101,
                           .double_type = 0x4c00080b,
                           .int64_type = 0x4c00083a,
                           .sum = 0x58000003,
                           .errors_return = 0x54000001,
                           .in_place = UINTPTR_MAX,
                           .ignored_status = 1,
                           .any_source = -2,
                           .source_field = 2};

MpiAbi open_mpi_abi() {
  const auto handle = [](const char* name) { return MpiSymbol(name).as<MpiHandle>(); };
  return {.world = handle("ompi_mpi_comm_world"),
          .null_communicator = handle("ompi_mpi_comm_null"),
          .null_request = handle("ompi_request_null"),
          .byte_type = handle("ompi_mpi_byte"),
          .char_type = handle("ompi_mpi_char"),
          .double_type = handle("ompi_mpi_double"),
          .int64_type = handle("ompi_mpi_int64_t"),
          .sum = handle("ompi_mpi_op_sum"),
          .errors_return = handle("ompi_mpi_errors_return"),
          .in_place = 1,
          .ignored_status = 0,
          .any_source = -1,
          .source_field = 0};
}

MpiAbi detect_abi() {
  void* library = mpi_library_if_any();
  if (library != nullptr && dlsym(library, "ompi_mpi_comm_world") != nullptr) return open_mpi_abi();
  int major = 0;
  int minor = 0;
  if (library != nullptr && dlsym(library, "MPI_Abi_get_version") != nullptr)
    call_mpi("MPI_Abi_get_version", &major, &minor);
  if (major > 0) refuse("MEGALITH_MPI_LIBRARY must name libmpi.so, and not libmpi_abi.so");
  return kMpichAbi;
}

}  // namespace

int MpiStatus::source() const { return fields.at(loaded_mpi().abi.source_field); }

LoadedMpi& loaded_mpi() {
  static LoadedMpi mpi{};
  return mpi;
}

int get_loaded_mpi_version(char* text, int* length) {
  if (mpi_library_if_any() == nullptr) return MPI_SUCCESS;
  return call_mpi("MPI_Get_library_version", text, length);
}

int initialize_loaded_mpi(int* count, char*** words, int needed, int* granted) {
  loaded_mpi() = {.abi = detect_abi(),
                  .abort = MpiSymbol("MPI_Abort"),
                  .comm_free = MpiSymbol("MPI_Comm_free"),
                  .comm_idup = MpiSymbol("MPI_Comm_idup"),
                  .comm_rank = MpiSymbol("MPI_Comm_rank"),
                  .comm_set_errhandler = MpiSymbol("MPI_Comm_set_errhandler"),
                  .comm_size = MpiSymbol("MPI_Comm_size"),
                  .error_string = MpiSymbol("MPI_Error_string"),
                  .finalize = MpiSymbol("MPI_Finalize"),
                  .get_count = MpiSymbol("MPI_Get_count"),
                  .iallreduce = MpiSymbol("MPI_Iallreduce"),
                  .ibarrier = MpiSymbol("MPI_Ibarrier"),
                  .iprobe = MpiSymbol("MPI_Iprobe"),
                  .irecv = MpiSymbol("MPI_Irecv"),
                  .isend = MpiSymbol("MPI_Isend"),
                  .recv = MpiSymbol("MPI_Recv"),
                  .test = MpiSymbol("MPI_Test")};
  int is_initialized = 0;
  call_mpi("MPI_Initialized", &is_initialized);
  if (is_initialized == 0) return call_mpi("MPI_Init_thread", count, words, needed, granted);
  loaded_mpi().finalize = [] { return MPI_SUCCESS; };
  return call_mpi("MPI_Query_thread", granted);
}

}  // namespace megalith
