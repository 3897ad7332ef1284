// Finds the launcher (mpiexec or srun) for this build's MPI, and writes its command line.
//
// Where a CPU job has its cores to itself, each rank is bound to an equal block of them. Otherwise
// the launcher binds nothing, and the ranks divide the cores themselves (cluster/local_rank.h). The
// exception is PALS with Intel GPUs, whose MPI picks a network card by the binding it starts with.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "cluster/launch/allocation.h"

namespace megalith {

enum class LauncherKind { kOpenMpi, kHydra, kIntel, kPals, kSrun };

struct Launcher {
  std::string program;  ///< Empty for a single rank on this machine, which needs none.
  LauncherKind kind = LauncherKind::kOpenMpi;
  std::string library;                 ///< mpi_library().
  std::vector<std::string> arguments;  ///< The user's. They come last, and so override ours.
};

/// `wanted` is "srun", "mpiexec" for the first on the PATH that matches `library`, or another
/// program. A program whose --version does not match the library is refused.
Launcher find_launcher(const std::string& wanted, const std::string& library);

/// The command line that starts `command` on every rank. It names environment variables, but never
/// contains their values. A list of hosts that is too long for an argument goes into a file in the
/// temporary folder, which stays there.
std::vector<std::string> launcher_command(const Launcher& launcher, const Allocation& allocation,
                                          std::span<const std::string> command);

/// A command line that succeeds if each of these hosts can start a process and see `program`.
std::vector<std::string> probe_command(const Launcher& launcher, const Allocation& allocation,
                                       std::span<const std::string> hosts,
                                       const std::string& program);

}  // namespace megalith
