// The checkpoint from which a run goes on when nobody is there to choose: the latest whole one.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "checkpoint/checkpoint.h"

namespace megalith {

struct Damage {
  Path path;            ///< Of a checkpoint, or of the file that names the latest.
  std::string problem;  ///< It names the file at fault.
};

struct Recovery {
  std::optional<Checkpoint> checkpoint;  ///< Verified. None if the folder has no iter_ folders.
  std::vector<Damage> damage;            ///< What was passed over on the way to it.
};

/// Tries a --save folder's latest checkpoint, then its ancestors from the newest down, and last
/// its descendants. All ranks share the checking and get the same answer. They refuse if none
/// is whole, and at one that is not damaged and yet cannot be read, as with a newer format.
Recovery recover(World& world, const Path& save, bool needs_optimizer_state);

}  // namespace megalith
