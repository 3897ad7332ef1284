// Automatic recovery: finds the latest intact checkpoint to resume from.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "checkpoint/checkpoint.h"

namespace megalith {

struct Damage {
  Path path;            ///< A checkpoint or the tracker file.
  std::string problem;  ///< It names the file at fault.
};

struct Recovery {
  std::optional<Checkpoint> checkpoint;  ///< Verified. None if the folder has no iter_ folders.
  std::vector<Damage> damage;            ///< The damaged checkpoints that were skipped.
};

/// Tries a --save folder's latest checkpoint, then its ancestors from newest to oldest, then its
/// descendants. Collective: all ranks share the verification and get the same result. It refuses if
/// none is intact, or if one is unreadable without being damaged, as with a newer format.
Recovery recover(World& world, const Path& save, bool needs_optimizer_state);

}  // namespace megalith
