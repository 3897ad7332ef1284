// `launch --max-restarts`: runs a training job as a child, and restarts it when it fails.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "base/files.h"

namespace megalith {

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
