// The programs that start ranks, and which of them suits the MPI of this build.
#pragma once

#include <string>
#include <string_view>

namespace megalith {

enum class StarterKind { kOpenMpi, kHydra, kIntel, kPals, kSrun };

struct Starter {
  std::string program;
  StarterKind kind = StarterKind::kOpenMpi;
};

/// `library` is as mpi_library() names it.
bool is_open_mpi(std::string_view library);

/// `wanted` is "srun", "mpiexec" for the first on the PATH that suits `library`, or another
/// program. A program is known by its answer to --version; one that does not suit is refused.
Starter find_starter(const std::string& wanted, std::string_view library);

}  // namespace megalith
