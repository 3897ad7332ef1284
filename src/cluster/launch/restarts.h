// `launch --max-restarts`: runs a training job as a child, and restarts it when it fails. Before a
// restart it looks for hosts that no longer answer, and goes on with spares or with fewer ranks.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "cluster/launch/launcher.h"

namespace megalith {

struct SmallerJob {
  int64_t ranks = 0;
  std::string flag;  ///< For `train`, so that it keeps its batch sizes.
};

struct RestartPolicy {
  int64_t max_restarts = 0;
  std::optional<double> exit_minutes;  ///< --exit-duration-in-mins, counted from the first start.
  double answer_seconds = 0;           ///< How long a host may take to start a program.

  /// When the latest checkpoint was written. Unlike its iteration, that always changes with a save.
  std::function<std::optional<std::filesystem::file_time_type>()> last_save_time;

  /// The largest job of at most `max_ranks` that can continue the run. Throws if there is none.
  std::function<SmallerJob(int64_t max_ranks, bool has_saved)> shrink;
};

/// `command` is the program, followed by `train` and its flags. Returns the last exit status. Call
/// it before starting any thread.
int run_with_restarts(const Launcher& launcher, Allocation allocation,
                      std::vector<std::string> command, const RestartPolicy& policy);

}  // namespace megalith
