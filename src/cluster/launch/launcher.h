// Finds the launcher (mpiexec or srun) for this build's MPI, and writes its command line.
//
// Where the job has its cores to itself, each rank is bound to an equal block of them. Otherwise
// the launcher binds nothing, and the ranks divide the cores themselves (cluster/local_rank.h).
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/files.h"
#include "cluster/launch/allocation.h"

namespace megalith {

enum class LauncherKind { kOpenMpi, kHydra, kIntel, kPals, kSrun };

struct Launcher {
  std::string program;
  LauncherKind kind = LauncherKind::kOpenMpi;
};

/// `wanted` is "srun", "mpiexec" for the first on the PATH that matches `library`, or another
/// program. `library` is mpi_library(). A program whose --version does not match it is refused.
Launcher find_launcher(const std::string& wanted, std::string_view library);

/// The command line up to the program to launch. It names environment variables, but never contains
/// their values.
std::vector<std::string> launcher_command(const Launcher& launcher, const Allocation& allocation,
                                          std::string_view library);

// `launch --max-restarts`: runs a training job as a child, and restarts it when it fails.

struct RestartPolicy {
  int64_t max_restarts = 0;
  std::optional<double> exit_minutes;  ///< --exit-duration-in-mins, counted from the first start.

  /// When the latest checkpoint was written. Unlike its iteration, that always changes with a save.
  std::function<std::optional<std::filesystem::file_time_type>()> last_save_time;
};

/// `command` ends with the flags of `train`. Returns the last exit status. It forwards signals to
/// the child and leaves them blocked, so call it before starting any thread.
int run_with_restarts(const std::vector<std::string>& command, const RestartPolicy& policy);

}  // namespace megalith
