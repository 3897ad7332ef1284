// File work that all ranks do in stages, so that it can run in the background. Only the training
// thread communicates, and only between two stages.
#pragma once

#include <functional>
#include <vector>

#include "comm/world.h"

namespace megalith {

struct Stage {
  /// Collective, once all ranks have finished the stage before. Returns on all ranks whether this
  /// stage is needed.
  std::function<bool()> prepare;

  /// It never communicates, so any thread may run it.
  std::function<void()> work;
};

using Stages = std::vector<Stage>;

/// Runs them on this thread. They fail on all ranks together.
inline void run_stages(World& world, const Stages& stages) {
  for (const Stage& stage : stages) {
    if (stage.prepare()) world.together(stage.work);
  }
}

}  // namespace megalith
