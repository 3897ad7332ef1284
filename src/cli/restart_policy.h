// What `launch --max-restarts` needs to know of the run that it restarts.
#pragma once

#include <cstdint>
#include <optional>

#include "cli/commands.h"
#include "cluster/launch/restarts.h"

namespace megalith::cli {

struct RestartFlags {
  int64_t max_restarts = 0;
  std::optional<int64_t> min_ranks;
};

/// Refuses a command that could not resume from its checkpoints. `command` must outlive the policy,
/// and `ranks` is the size of its first start.
RestartPolicy restart_policy(const RestartFlags& restarts, Arguments command, int64_t ranks);

}  // namespace megalith::cli
