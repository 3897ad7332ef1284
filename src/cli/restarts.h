// launch --max-restarts: starts a training job again when it fails.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/files.h"
#include "cli/commands.h"
#include "comm/launch/supervisor.h"

namespace megalith::cli {

class Restarts {
 public:
  /// Refuses a command that could not go on from its checkpoints. Like a Supervisor, it must come
  /// before any other thread.
  Restarts(int64_t most, Arguments command);

  /// Runs the line, which ends with the command. Returns the last exit status.
  int run(const std::vector<std::string>& line);

 private:
  /// Tells the latest checkpoint from one that was there before, even at the same iteration.
  std::optional<std::filesystem::file_time_type> time_of_last_save() const;

  Supervisor supervisor_;
  int64_t most_;
  Path save_folder_;
  std::optional<double> exit_minutes_;
};

}  // namespace megalith::cli
